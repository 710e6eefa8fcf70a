//! The promise, over HTTP.

use state_core::{Approvers, GatePolicy};

use crate::kit::*;

async fn paused_refund(api: &Client) -> (String, Value) {
    let thread = api.thread().await;
    let paused = api.wait(&thread, "refund", json!({ "amount": 240 })).await;
    (thread, paused)
}

#[tokio::test(start_paused = true)]
async fn a_call_is_approved_rejected_or_edited_once() {
    let api = demo();
    for (answer, outcome) in [
        (json!({ "approve": true }), "paid 240"),
        (json!({ "approve": false }), "rejected"),
        (json!({ "edit": 100 }), "paid 100"),
    ] {
        let (thread, paused) = paused_refund(&api).await;
        let interrupt = &paused["__interrupt__"][0];
        assert_eq!(
            (interrupt["value"]["payload"].clone(), api.status(&thread).await),
            (json!(240), "interrupted".into())
        );
        assert_eq!(&api.state(&thread).await["tasks"][0]["interrupts"][0], interrupt);
        assert_eq!(
            api.resume(&thread, "refund", answering(interrupt, answer)).await.ok(),
            json!({ "amount": 240, "outcome": outcome })
        );
        api.resume(&thread, "refund", approving(&paused))
            .await
            .refused(409, "\"local\" has answered it already");
        assert_eq!(each(&api.runs(&thread).await, "/status"), json!(["success", "success"]));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_approves_a_call_without_its_digest() {
    let api = demo();
    let (thread, paused) = paused_refund(&api).await;
    let interrupt = &paused["__interrupt__"][0];
    let (id, digest) = (text(&interrupt["id"]), &interrupt["value"]["digest"]);
    let unclear = [
        json!({}),
        json!({ "approve": "yes" }),
        json!({ "approve": false, "edit": 1 }),
        json!({ "approve": true, "by": "boss" }),
    ];
    let bare = [
        json!(true),
        json!("yes"),
        json!({}),
        json!({ "approve": true }),
        json!({ "approved": true }),
        json!({ &id: true }),
        json!({ &id: { "approve": true } }),
    ];
    for resume in bare.into_iter().chain(unclear.map(|answer| answering(interrupt, answer))) {
        api.resume(&thread, "refund", resume).await.refused(422, "digest");
    }
    api.resume(&thread, "refund", json!({ &id: { "digest": "0".repeat(64), "approve": true } }))
        .await
        .refused(409, "digest");
    api.resume(
        &thread,
        "refund",
        json!({ "0123456789abcdef": { "digest": digest, "approve": true } }),
    )
    .await
    .refused(409, "no interrupt");
    assert_eq!(api.runs(&thread).await.len(), 1);
    assert_eq!(api.wait(&thread, "refund", Value::Null).await, paused);
}

#[tokio::test(start_paused = true)]
async fn new_input_or_an_edit_voids_the_question_and_the_history_says_so() {
    let api = demo();
    for is_edit in [false, true] {
        let (thread, for_240) = paused_refund(&api).await;
        if is_edit {
            api.post(&format!("{thread}/state"), json!({ "values": { "amount": 720 } })).await.ok();
            api.resume(&thread, "refund", approving(&for_240)).await.refused(409, "closed");
        }
        let input = if is_edit { Value::Null } else { json!({ "amount": 720 }) };
        let for_720 = api.wait(&thread, "refund", input).await;
        api.resume(&thread, "refund", approving(&for_240)).await.refused(409, "closed");
        let stale = json!({ text(&for_720["__interrupt__"][0]["id"]): approving(&for_240).as_object().unwrap().values().next() });
        api.resume(&thread, "refund", stale).await.refused(409, "digest");
        assert_eq!(
            api.resume(&thread, "refund", approving(&for_720)).await.ok()["outcome"],
            "paid 720"
        );
        assert!(
            each(&api.history(&thread).await, "/metadata/abandoned/stops")
                .to_string()
                .contains("for an answer to `refund`")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn several_questions_are_answered_all_or_none_and_a_bare_answer_fits_only_one() {
    let api = serving(|server| {
        server.graph(
            "desk",
            parallel(&["a", "b", "c"], async |cx| Ok(cx.ask("word", cx.task().node).await?)),
        )
    });
    let thread = api.thread().await;
    let asked = items(api.wait(&thread, "desk", json!({})).await["__interrupt__"].take());
    api.resume(&thread, "desk", json!("which?")).await.refused(422, "one open question");
    let (a, b) = (text(&asked[0]["id"]), text(&asked[1]["id"]));
    let both = |digest: &Value| json!({ &a: "A", &b: { "digest": digest, "value": "B" } });
    api.resume(&thread, "desk", both(&json!("stale"))).await.refused(409, "digest");
    let left = api.resume(&thread, "desk", both(&asked[1]["value"]["digest"])).await.ok();
    assert_eq!(left["__interrupt__"], json!([asked[2]]));
    let misfit = api.resume(&thread, "desk", json!(7)).await.ok();
    assert!(text(&misfit["__interrupt__"][0]["value"]["reopened"]).contains("did not fit"));
    assert_eq!(api.resume(&thread, "desk", json!("C")).await.ok()["log"], json!(["A", "B", "C"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn of_simultaneous_answers_one_counts_and_all_with_its_key_share_its_run() {
    let api = demo();
    for (key, accepted) in [(None, 1), (Some("k"), 8)] {
        let (thread, paused) = paused_refund(&api).await;
        let api = key.map_or(api.clone(), |key| api.with("idempotency-key", key));
        let tries = (0..8).map(|_| (api.clone(), thread.clone(), approving(&paused)));
        let tries = tries.map(|(api, thread, resume)| {
            tokio::spawn(async move { api.resume(&thread, "refund", resume).await })
        });
        let replies = futures_util::future::try_join_all(tries).await.unwrap();
        assert_eq!(
            replies.iter().filter(|reply| reply.body["outcome"] == "paid 240").count(),
            accepted
        );
        assert_eq!(replies.iter().filter(|reply| reply.status == 409).count(), 8 - accepted);
        assert_eq!(api.runs(&thread).await.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn the_gate_judges_the_authenticated_people() {
    let gate = parallel(&["gate"], async |cx| {
        let policy = GatePolicy::new()
            .approvers(Approvers::any().with_role("finance").at_least(2).not_the_caller());
        Ok(cx.approve_with("pay", 240, policy).await??.by().to_owned())
    });
    let people =
        ["ana", "bo", "cy"].map(|name| (name, Identity::new(name).with_roles(["finance"])));
    let api = serving(|server| {
        server
            .graph("gate", gate)
            .allow(async |_| true)
            .bearer_tokens(people.into_iter().chain([("di", Identity::new("di"))]))
    });
    let thread = api.by("ana").thread().await;
    let resume = approving(&api.by("ana").wait(&thread, "gate", json!({})).await);
    let approve = async |name| api.by(name).resume(&thread, "gate", resume.clone()).await;
    approve("ana").await.refused(409, "someone else must approve");
    approve("di").await.refused(409, "the role \"finance\"");
    assert_eq!(
        approve("bo").await.ok()["__interrupt__"][0]["value"]["approvers"]["so_far"][0]["by"],
        "bo"
    );
    approve("bo").await.refused(409, "2 different people");
    assert_eq!(approve("cy").await.ok()["log"], json!(["cy"]));
}

#[tokio::test(start_paused = true)]
async fn a_breakpoint_is_passed_with_no_input() {
    let graph = Graph::<Desk>::builder().node("work", async |_, _| Ok(desk::Log("done".into())));
    let api = serving(|server| {
        server.graph(
            "desk",
            graph.edge(START, "work").edge("work", END).pause_before("work").build().unwrap(),
        )
    });
    let thread = api.thread().await;
    assert_eq!(api.wait(&thread, "desk", json!({})).await, json!({ "log": [] }));
    assert_eq!(api.state(&thread).await["next"], json!(["work"]));
    assert_eq!(api.wait(&thread, "desk", Value::Null).await, json!({ "log": ["done"] }));
}

#[tokio::test(start_paused = true)]
async fn new_input_voids_neither_an_approval_nor_a_question_that_it_was_to_leave() {
    let gate = parallel(&["n"], async |cx| {
        let policy =
            state_core::GatePolicy::new().approvers(state_core::Approvers::any().at_least(2));
        Ok(cx.approve_with("pay", 240, policy).await??.by().into())
    });
    let api = serving(|server| server.graph("gate", gate));
    let thread = api.thread().await;
    let (runs, journal) =
        (format!("{thread}/runs"), api.threads.journal(&thread["/threads/".len()..]));
    let input =
        |more: Value| json!({ "assistant_id": "gate", "input": {}, "multitask_strategy": more });
    api.wait(&thread, "gate", json!({})).await;
    api.post(&runs, input(json!("reject"))).await.refused(409, "paused");

    // This one is taken before the approval, and comes due after it.
    let delayed = api
        .start(&thread, json!({ "assistant_id": "gate", "input": {}, "after_seconds": 60 }))
        .await;
    let asked = journal.questions().await.unwrap().remove(0);
    journal.answer(&asked.id, &asked.digest, Answer::approve("ana")).await.unwrap();
    sleep(90_000).await;
    assert_eq!(api.status(&delayed).await, "pending");
    journal.answer(&asked.id, &asked.digest, Answer::approve("bo")).await.unwrap();
    let paused = api.join(&delayed).await;
    assert_eq!(paused["log"], json!(["bo"]));

    api.resume(&thread, "gate", approving(&paused)).await.ok();
    api.post(&runs, input(Value::Null)).await.refused(409, "somebody has approved");
    api.post(&runs, input(json!("interrupt"))).await.ok();
}
