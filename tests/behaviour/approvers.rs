//! Gates that require a role, someone other than the caller, or several people.

use state_core::{Approvers, GatePolicy, Question, Thread};

use crate::kit::*;

fn gated(approvers: Approvers) -> GraphBuilder<Doc> {
    single(move |_, cx: NodeContext| {
        let policy = any_edit().approvers(approvers.clone());
        async move {
            Ok(log(match cx.approve_with("refund", 240_u32, policy).await? {
                Ok(ticket) => {
                    format!("paid {}", cx.redeem(ticket, async |cents, _| Ok(cents)).await?)
                }
                Err(rejected) => rejected.to_string(),
            }))
        }
    })
}

async fn question(thread: &Thread<Doc>) -> Question {
    thread.questions().await.unwrap().pop().unwrap()
}

async fn refusal(thread: &Thread<Doc>, answer: Answer) -> String {
    let asked = question(thread).await;
    thread.answer(&asked.id, &asked.digest, answer).await.unwrap_err().to_string()
}

#[tokio::test]
async fn a_role_is_needed_to_approve_and_to_reject() {
    let (thread, _) = on_thread(gated(Approvers::any().with_role("finance")));
    paused(thread.run(()).await);
    for answer in [
        Answer::approve("ana").with_roles(["sales"]),
        Answer::reject("ana", "no"),
        Answer::edit("ana", 1),
    ] {
        assert!(
            refusal(&thread, answer).await.contains("the role \"finance\", which \"ana\" lacks")
        );
    }
    reply(&thread, Answer::approve("bo").with_roles(["finance"])).await;
    assert_eq!(done(thread.resume().await).log, ["paid 240"]);
}

#[tokio::test]
async fn the_caller_may_reject_and_may_not_approve() {
    for caller in [json!("Ana Silva"), json!({ "name": "Ana Silva", "team": 7 })] {
        let (thread, _) = on_thread(gated(Approvers::any().not_the_caller()));
        paused(thread.run(()).caller(caller).await);
        for answer in [Answer::approve(" ana  silva"), Answer::edit("Ana Silva", 1)] {
            assert!(refusal(&thread, answer).await.contains("someone else must approve"));
        }
        reply(&thread, Answer::reject("Ana Silva", "my mistake")).await;
        assert_eq!(done(thread.resume().await).log, ["rejected by Ana Silva: my mistake"]);
    }
}

#[tokio::test]
async fn a_gate_that_bars_an_unnamed_caller_fails() {
    let (thread, _) = on_thread(gated(Approvers::any().not_the_caller()));
    let error = thread.run(()).caller(7).await.unwrap_err().to_string();
    assert!(error.contains("does not say who that is"), "{error}");
}

#[tokio::test]
async fn only_different_people_who_approve_the_same_call_count_together() {
    let threads = Threads::in_memory();
    let thread = gated(Approvers::any().at_least(2)).build().unwrap().thread(&threads, "t");
    paused(thread.run(()).await);
    reply(&thread, Answer::approve("ana")).await;
    assert!(refusal(&thread, Answer::approve("ANA")).await.contains("2 different people"));
    reply(&thread, Answer::edit("bo", 100)).await;
    paused(thread.resume().await);
    assert_eq!(threads.pending(None, 9).await.unwrap()[0].approvals.len(), 2);

    // Her first approval is withdrawn, so the original has only the next one.
    reply(&thread, Answer::edit("ana", 50)).await;
    reply(&thread, Answer::approve("cy")).await;
    paused(thread.resume().await);
    reply(&thread, Answer::edit("di", 100)).await;
    assert_eq!(done(thread.resume().await).log, ["paid 100"]);
    let answer = question(&thread).await.answer.unwrap();
    assert_eq!((&*answer.earlier[0].by, &*answer.by, answer.earlier.len()), ("bo", "di", 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn approvals_at_the_same_moment_are_all_counted() {
    let (thread, _) = on_thread(gated(Approvers::any().at_least(12)));
    let asked = paused(thread.run(()).await).questions.remove(0);
    let people = Vec::from_iter((0..12).map(|person| {
        let (thread, asked) = (thread.clone(), asked.clone());
        tokio::spawn(async move {
            thread.answer(&asked.id, &asked.digest, Answer::approve(format!("p{person}"))).await
        })
    }));
    for person in people {
        person.await.unwrap().unwrap();
    }
    assert_eq!(done(thread.resume().await).log, ["paid 240"]);
}

#[tokio::test]
async fn an_answer_cannot_bring_its_own_seconders() {
    let (thread, _) = on_thread(gated(Approvers::any().at_least(2)));
    paused(thread.run(()).await);
    let mut answer = Answer::approve("ana");
    answer.earlier.push(Answer::approve("bo"));
    reply(&thread, answer).await;
    paused(thread.resume().await);
}

#[tokio::test]
async fn a_deploy_that_asks_for_more_reopens_an_approval_that_is_not_yet_redeemed() {
    let threads = Threads::in_memory();
    let thread = gated(Approvers::any()).build().unwrap().thread(&threads, "t");
    paused(thread.run(()).await);
    reply(&thread, Answer::approve("ana")).await;
    let stricter =
        gated(Approvers::any().at_least(2)).build().unwrap().thread(&threads, thread.id());
    let asked = paused(stricter.resume().await).questions.remove(0);
    assert!(asked.reopened.unwrap().contains("it needs 2 approvers, and has 1"));
    reply(&stricter, Answer::approve("ana")).await;
    paused(stricter.resume().await);
    reply(&stricter, Answer::approve("bo")).await;
    assert_eq!(done(stricter.resume().await).log, ["paid 240"]);
}

#[tokio::test]
async fn an_erasure_takes_the_edits_that_never_had_enough_approvers() {
    let (thread, _) = on_thread(gated(Approvers::any().at_least(2)));
    paused(thread.run(()).await);
    reply(&thread, Answer::edit("ana", "a private note")).await;
    thread.abandon().await.unwrap();
    let export = async || serde_json::to_string(&thread.export().await.unwrap()).unwrap();
    assert!(export().await.contains("a private note"));
    thread.erase().await.unwrap();
    assert!(!export().await.contains("a private note"));
}

#[tokio::test]
async fn whoever_edits_a_subgraph_is_barred_there_and_beside_it_and_after_a_fork() {
    let gate = async |_, cx: NodeContext| {
        let policy = GatePolicy::new().approvers(Approvers::any().not_the_caller());
        Ok(drop(cx.approve_with("pay", 240, policy).await?))
    };
    let inner = loggers("draft").node("gate", gate).paths("START draft gate END").build().unwrap();
    let graph = around_built(inner.clone()).node("beside", gate).paths("START beside END");
    let (thread, _) = on_thread(graph);
    let bars_bo = async |count| {
        let open = pending(&thread).await;
        assert_eq!(open.len(), count);
        for asked in open {
            refused!(thread.answer(&asked.id, &asked.digest, Answer::approve("bo")).await; "someone else");
        }
    };
    paused(thread.run(()).caller("cy").await);
    thread.edit_inside("1/n/inner", &inner, "bo", "draft", log("more")).discard().await.unwrap();
    bars_bo(1).await;
    paused(thread.resume().await);
    bars_bo(2).await;
    reply_to_all(&thread, yes()).await;
    done(thread.resume().await);
    paused(thread.fork_inside("1/n/inner", 2).await);
    bars_bo(2).await;
}
