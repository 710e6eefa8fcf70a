//! Where two features meet.

use state_core::{Approvers, GatePolicy};

use crate::kit::*;

fn four_eyes(approvers: Approvers) -> Graph<Desk> {
    parallel(&["gate"], move |cx| {
        let policy = GatePolicy::new().approvers(approvers.clone());
        async move {
            let caller = cx.caller::<Identity>()?.name;
            Ok(format!(
                "{caller}, approved by {}",
                cx.approve_with("pay", 240, policy).await??.by()
            ))
        }
    })
}

fn with_people(approvers: Approvers) -> Client {
    serving(|server| {
        server
            .graph("gate", four_eyes(approvers))
            .allow(async |_| true)
            .bearer_tokens(["ana", "bo", "cy"].map(|name| (name, Identity::new(name))))
    })
}

#[tokio::test(start_paused = true)]
async fn whoever_edits_or_forks_a_run_becomes_its_caller_and_neither_may_approve() {
    let api = with_people(Approvers::any().not_the_caller());
    let (ana, bo) = (api.by("ana"), api.by("bo"));
    for is_edit in [true, false] {
        let thread = ana.thread().await;
        ana.wait(&thread, "gate", json!({})).await;
        let first = ana.state(&thread).await["checkpoint_id"].take();
        if is_edit {
            bo.post(&format!("{thread}/state"), json!({ "values": { "log": ["edited"] } }))
                .await
                .ok();
        } else {
            api.by("cy")
                .resume(&thread, "gate", approving(&ana.wait(&thread, "gate", Value::Null).await))
                .await
                .ok();
        }
        let again = json!({ "assistant_id": "gate", "checkpoint_id": (!is_edit).then_some(first) });
        let resume = approving(&bo.post(&format!("{thread}/runs/wait"), again).await.ok());
        for barred in [&ana, &bo] {
            barred
                .resume(&thread, "gate", resume.clone())
                .await
                .refused(409, "someone else must approve");
        }
        let log = items(api.by("cy").resume(&thread, "gate", resume).await.ok()["log"].take());
        assert_eq!(log.last().unwrap(), "bo, approved by cy");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cron_stays_the_run_of_whoever_gave_its_input() {
    let api = with_people(Approvers::any().not_the_caller());
    let cron = text(
        &api.by("ana")
            .post("/runs/crons", json!({ "assistant_id": "gate", "schedule": "* * * * *" }))
            .await
            .ok()["cron_id"],
    );
    api.by("bo")
        .send("PATCH", &format!("/runs/crons/{cron}"), json!({ "metadata": { "a": 1 } }))
        .await
        .ok();
    sleep(61_000).await;
    let thread = format!("/threads/{cron}");
    let resume =
        answering(&api.by("ana").state(&thread).await["interrupts"][0], json!({ "approve": true }));
    api.by("ana").resume(&thread, "gate", resume).await.refused(409, "someone else must approve");
}

#[tokio::test(start_paused = true)]
async fn the_history_keeps_an_approval_that_an_edit_has_voided() {
    let api = with_people(Approvers::any().at_least(2));
    let (ana, thread) = (api.by("ana"), api.by("ana").thread().await);
    let resume = approving(&ana.wait(&thread, "gate", json!({})).await);
    api.by("bo").post(&format!("/console/api{thread}/answers"), resume).await.ok();
    ana.post(&format!("{thread}/state"), json!({})).await.ok();
    assert_eq!(
        ana.state(&thread).await["metadata"]["abandoned"]["interrupts"][0]["answers"],
        json!([{ "by": "bo", "reply": "approved" }])
    );
}

#[tokio::test(start_paused = true)]
async fn a_resume_names_the_graph_and_the_limit_of_its_run() {
    let api = demo();
    let thread = api.thread().await;
    let resume = approving(&api.wait(&thread, "agent", says("refund 5")).await);
    api.resume(&thread, "echo", resume.clone()).await.refused(409, "one of \"agent\"");
    let limited = json!({ "assistant_id": "agent", "command": { "resume": resume }, "config": { "recursion_limit": 9 } });
    api.post(&format!("{thread}/runs"), limited).await.refused(422, "recursion_limit");
    assert_eq!(api.status(&thread).await, "interrupted");
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_run_is_gone_makes_no_other() {
    let asking = Graph::<Desk>::builder()
        .node("ask", async |state, cx| Ok(desk::Log(cx.ask("word", state.log.len()).await?)));
    let api = serving(|server| {
        server.graph(
            "desk",
            asking.edge(START, "ask").route("ask", ["ask", END], |_| "ask").build().unwrap(),
        )
    });
    let (thread, keyed) = (api.thread().await, api.with("idempotency-key", "k"));
    api.wait(&thread, "desk", json!({})).await;
    keyed.resume(&thread, "desk", json!("first")).await.ok();
    for _ in 0..66 {
        api.resume(&thread, "desk", json!("more")).await.ok();
    }
    keyed.resume(&thread, "desk", json!("first")).await.refused(409, "has had its run");

    let (thread, body) = (api.thread().await, json!({ "assistant_id": "slow", "input": {} }));
    let run = keyed.start(&thread, body.clone()).await;
    api.post(&format!("{run}/cancel?wait=1&action=rollback"), json!({})).await.ok();
    keyed.post(&format!("{thread}/runs"), body).await.refused(409, "rolled back");
}

#[tokio::test(start_paused = true)]
async fn after_a_resume_is_rolled_back_its_question_can_be_asked_again() {
    let slow = parallel(&["ask"], async |cx| {
        let word = cx.ask("word", "?").await?;
        sleep(1_000).await;
        Ok(word)
    });
    let api = serving(|server| server.graph("desk", slow));
    let thread = api.thread().await;
    api.wait(&thread, "desk", json!({})).await;
    let run =
        api.start(&thread, json!({ "assistant_id": "desk", "command": { "resume": "yes" } })).await;
    api.post(&format!("{run}/cancel?wait=1&action=rollback"), json!({})).await.ok();
    assert_eq!(
        api.wait(&thread, "desk", Value::Null).await["__interrupt__"][0]["value"]["payload"],
        "?"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approval_that_races_an_edit_is_used_or_refused() {
    let folder = tempfile::tempdir().unwrap();
    let api = Client::of(
        Threads::new(state_store::Sqlite::open(folder.path().join("db")).unwrap()),
        |server| server,
    );
    for lead in 0..24 {
        let thread = api.thread().await;
        let resume = approving(&api.wait(&thread, "refund", json!({ "amount": 240 })).await);
        let edit = async {
            sleep(lead / 4).await;
            api.post(&format!("{thread}/state"), json!({ "values": { "amount": 9 } })).await
        };
        let (approved, edited) = tokio::join!(api.resume(&thread, "refund", resume), edit);
        assert!(
            approved.body["outcome"] == "paid 240"
                || (approved.status, edited.status) == (409, 200),
            "{} {}",
            approved.body,
            edited.body
        );
    }
}

#[tokio::test(start_paused = true)]
async fn ag_ui_takes_each_change_or_refuses_it() {
    let api = demo();
    let run = async |graph: &str, id: &str, mut input: Value| {
        (input["threadId"], input["runId"]) = (graph.into(), id.into());
        api.post(&format!("/ag-ui/{graph}"), input).await
    };
    let user = |id: &str, content: &str| json!({ "id": id, "role": "user", "content": content });
    run("echo", "1", json!({ "messages": [user("a", "10")] })).await.ok();
    run("echo", "2", json!({ "messages": [user("a", "99")] })).await.ok();
    run("echo", "3", json!({ "messages": [user("b", "x"), { "id": "c", "role": "assistant", "content": "y" }, user("d", "z")] })).await.ok();
    assert_eq!(
        contents(&api.state("/threads/echo").await["values"]),
        json!(["99", "you said: 99", "x", "y", "z", "you said: z"])
    );
    run("echo", "4", json!({ "messages": [user("e", "early"), user("d", "z")] }))
        .await
        .refused(409, "lacks message 0");

    run("slow", "1", json!({ "state": { "n": 9 } })).await.ok();
    api.wait("/threads/slow", "slow", json!({ "n": 19 })).await;
    run("slow", "2", json!({ "state": { "n": 5 } }))
        .await
        .refused(409, "someone else has written `n`");
    run("slow", "3", json!({ "state": { "n": 10, "log": ["tick 10"] } })).await.ok();
    assert_eq!(api.state("/threads/slow").await["values"]["n"], 30);
}
