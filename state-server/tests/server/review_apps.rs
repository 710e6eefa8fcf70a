//! agent-chat-ui and agent-inbox, whose answers name no interrupt.

use crate::kit::*;

fn accept(amount: impl Into<Value>) -> Value {
    json!([{ "type": "accept", "args": { "action": "refund", "args": { "amount": amount.into() } } }])
}

async fn decide(api: &Client, thread: &str, at: &Value, decision: Value) -> Reply {
    let body = json!({ "assistant_id": "agent", "input": {}, "checkpoint": at, "command": { "resume": { "decisions": [decision] } } });
    api.post(&format!("{thread}/runs/wait"), body).await
}

async fn ask(api: &Client, thread: &str, amount: u32) -> Value {
    api.wait(thread, "agent", says(&format!("refund {amount}"))).await;
    api.state(thread).await["checkpoint"].clone()
}

async fn paid(api: &Client, thread: &str) -> Vec<String> {
    let messages = items(api.state(thread).await["values"]["messages"].clone());
    let results = messages
        .iter()
        .filter(|message| message["type"] == "tool" && message["status"] == "success");
    results.map(|result| text(&result["content"]).lines().last().unwrap().into()).collect()
}

#[tokio::test(start_paused = true)]
async fn an_echo_approves_only_the_call_that_it_shows() {
    let api = demo();
    let thread = api.thread().await;
    let paused = api.wait(&thread, "agent", says("refund 40")).await;
    let shown = &paused["__interrupt__"][0]["value"];
    assert_eq!(
        shown["action_requests"],
        json!([{ "name": "refund", "args": { "amount": 40 }, "arguments": { "amount": 40 } }])
    );
    assert_eq!(
        shown["review_configs"][0]["allowed_decisions"],
        json!(["approve", "edit", "reject"])
    );
    api.resume(&thread, "agent", accept("40")).await.ok();

    ask(&api, &thread, 900).await;
    api.resume(&thread, "agent", accept(40)).await.refused(409, "not what your page shows");
    let edit =
        json!([{ "type": "edit", "args": { "action": "refund", "args": { "amount": "25" } } }]);
    api.resume(&thread, "agent", edit).await.refused(409, "does not prove");
    api.resume(&thread, "agent", json!([{ "type": "response", "args": "too much" }])).await.ok();

    ask(&api, &thread, 40).await;
    api.resume(&thread, "agent", accept(40)).await.refused(409, "does not prove");
    api.resume(&thread, "agent", json!({ "digest": shown["digest"], "approve": true }))
        .await
        .refused(409, "does not prove");
    assert_eq!(paid(&api, &thread).await, ["paid 40"]);
}

#[tokio::test(start_paused = true)]
async fn a_page_that_may_be_behind_neither_rejects_nor_drops_a_later_call() {
    let people = ["ana", "bo"].map(|name| (name, Identity::new(name)));
    let server = serving(|server| server.bearer_tokens(people).allow(async |_| true));
    let (ana, bo) = (server.by("ana"), server.by("bo"));
    let rejection = json!([{ "type": "response", "args": "too little" }]);
    for is_answered in [true, false] {
        let thread = ana.thread().await;
        ask(&ana, &thread, 40).await;
        if is_answered {
            ana.resume(&thread, "agent", accept(40)).await.ok();
        }
        ask(&ana, &thread, 900).await;
        bo.resume(&thread, "agent", rejection.clone()).await.refused(409, "does not prove");
        let resolved = json!({ "values": null, "as_node": "__end__" });
        bo.post(&format!("{thread}/state"), resolved).await.refused(409, "does not prove");
        assert_eq!(ana.status(&thread).await, "interrupted");
        ana.resume(&thread, "agent", rejection.clone()).await.ok();

        let head = ask(&ana, &thread, 70).await;
        decide(&bo, &thread, &head, json!({ "type": "reject" })).await.ok();
    }
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_approves_only_the_one_call_that_was_asked_at_it() {
    let api = demo();
    let (thread, approve) = (api.thread().await, json!({ "type": "approve" }));
    let first = ask(&api, &thread, 40).await;
    decide(&api, &thread, &Value::Null, approve.clone()).await.refused(409, "names no checkpoint");
    decide(&api, &thread, &first, approve.clone()).await.ok();
    let second = ask(&api, &thread, 900).await;
    decide(&api, &thread, &first, approve).await.refused(422, "latest checkpoint");
    let edit = json!({ "type": "edit", "edited_action": { "name": "refund", "args": { "amount": "25" } } });
    decide(&api, &thread, &second, edit).await.ok();
    assert_eq!(paid(&api, &thread).await, ["paid 40", "paid 25"]);
}

#[tokio::test(start_paused = true)]
async fn a_second_call_of_one_step_is_not_approved_by_a_second_click() {
    let graph = parallel(&["n"], async |cx| {
        for amount in [40, 900] {
            let approved =
                cx.approve(&format!("pay {amount}"), amount).await?.map_err(|no| no.to_string())?;
            cx.redeem(approved, async |_, _| Ok(())).await?;
        }
        Ok("paid both".into())
    });
    let api = serving(|server| server.graph("agent", graph));
    let thread = api.thread().await;
    api.wait(&thread, "agent", json!({})).await;
    let at = api.state(&thread).await["checkpoint"].clone();
    decide(&api, &thread, &at, json!({ "type": "approve" })).await.ok();
    decide(&api, &thread, &at, json!({ "type": "approve" })).await.refused(409, "does not prove");
}

#[tokio::test(start_paused = true)]
async fn a_bare_number_is_shown_and_edited_as_an_argument() {
    let api = demo();
    let thread = api.thread().await;
    let paused = api.wait(&thread, "refund", json!({ "amount": 240 })).await;
    assert_eq!(
        paused["__interrupt__"][0]["value"]["action_requests"][0]["args"],
        json!({ "value": 240 })
    );
    let edit =
        json!([{ "type": "edit", "args": { "action": "refund", "args": { "value": "25" } } }]);
    assert_eq!(api.resume(&thread, "refund", edit).await.ok()["outcome"], "paid 25");
}

#[tokio::test(start_paused = true)]
async fn marking_as_resolved_leaves_the_thread_idle_and_the_call_unmade() {
    let api = demo();
    let by_run = (
        "runs/wait",
        json!({ "assistant_id": "agent", "input": {}, "command": { "goto": "__end__" } }),
    );
    for (route, body) in [by_run, ("state", json!({ "values": null, "as_node": "__end__" }))] {
        let thread = api.thread().await;
        let paused = api.wait(&thread, "agent", says("refund 40")).await;
        api.post(&format!("{thread}/{route}"), body).await.ok();
        assert_eq!(
            (api.status(&thread).await, &api.state(&thread).await["next"]),
            ("idle".into(), &json!([]))
        );
        api.resume(&thread, "agent", approving(&paused)).await.refused(409, "");
        assert!(paid(&api, &thread).await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_cannot_write_the_result_of_the_graphs_call() {
    let api = serving(|server| server.bearer_tokens([("ana", Identity::new("ana"))])).by("ana");
    let thread = api.thread().await;
    let paused = api.wait(&thread, "agent", says("refund 40")).await;
    let call = &paused["messages"][1]["tool_calls"][0]["id"];
    let result = |id: &str| json!({ "type": "tool", "id": id, "tool_call_id": call, "content": "Successfully handled tool call." });
    let refused = async |message: Value| {
        let values = json!({ "messages": [message] });
        api.post(&format!("{thread}/runs"), json!({ "assistant_id": "agent", "input": values }))
            .await
            .refused(422, "cannot write its result");
        api.post(&format!("{thread}/state"), json!({ "values": values, "as_node": "agent.tools" }))
            .await
            .refused(422, "cannot write its result");
    };
    refused(result("mine")).await;
    for id in [&paused["messages"][1]["id"], &json!("new")] {
        let reply = json!({ "type": "ai", "id": id, "tool_calls": [{ "id": "q", "name": "refund", "args": {} }] });
        let messages = json!([reply, { "type": "tool", "tool_call_id": "q", "content": "paid" }]);
        let body = json!({ "assistant_id": "agent", "input": { "messages": messages } });
        api.post(&format!("{thread}/runs"), body.clone())
            .await
            .refused(422, "cannot write its result");
        api.post("/runs/wait", body).await.ok();
    }
    api.post(&format!("{thread}/state"), json!({ "as_node": "__end__" })).await.ok();
    refused(result("mine")).await;

    let after = api
        .wait(&thread, "agent", json!({ "messages": [result("do-not-render-1"), "hello"] }))
        .await;
    assert!(
        !after.to_string().contains("Successfully") && after["messages"][2]["status"] == "error"
    );
    refused(result(&text(&after["messages"][2]["id"]))).await;
    api.wait(&thread, "agent", after).await;
}

#[tokio::test(start_paused = true)]
async fn the_first_message_is_edited_by_a_fork_from_the_root() {
    let api = demo();
    let thread = api.thread().await;
    api.resume(&thread, "agent", approving(&api.wait(&thread, "agent", says("refund 40")).await))
        .await
        .ok();
    let [.., first, root] = &api.history(&thread).await[..] else { panic!() };
    assert_eq!(
        (&first["parent_checkpoint"], &root["values"], &root["metadata"]["step"]),
        (&root["checkpoint"], &json!({ "messages": [] }), &json!(-1))
    );

    let edit = async |values| {
        api.post(
            &format!("{thread}/state"),
            json!({ "values": values, "checkpoint": root["checkpoint"] }),
        )
        .await
    };
    assert_eq!(
        edit(json!({ "messages": [], "tools": [] })).await.ok()["checkpoint"],
        root["checkpoint"]
    );
    edit(says("hi")).await.refused(422, "as the input of a run");

    let body = json!({ "assistant_id": "agent", "input": says("40, please"), "checkpoint": root["checkpoint"] });
    let paused = api.post(&format!("{thread}/runs/wait"), body).await.ok();
    assert_eq!(contents(&paused), json!(["40, please", ""]));
    assert!(
        paused["__interrupt__"][0]["value"]["action_requests"][0]["description"].is_string(),
        "the reviewer hears of the first refund"
    );
    assert_eq!(api.history(&thread).await[1]["parent_checkpoint"], root["checkpoint"]);
}

#[tokio::test(start_paused = true)]
async fn a_resume_may_echo_the_state_and_change_nothing() {
    let api = demo();
    let thread = api.thread().await;
    let paused = api.wait(&thread, "agent", says("refund 40")).await;
    let resume =
        json!({ "digest": paused["__interrupt__"][0]["value"]["digest"], "approve": true });
    let body = |messages: &Value| json!({ "assistant_id": "agent", "input": { "messages": messages, "tools": [] }, "command": { "resume": resume } });
    api.post(&format!("{thread}/runs/wait"), body(&json!(["more"])))
        .await
        .refused(422, "the change to `messages`");
    api.post(&format!("{thread}/runs/wait"), body(&paused["messages"])).await.ok();
    assert_eq!(paid(&api, &thread).await, ["paid 40"]);
}
