//! What the official client does not try of A2A: access, bad requests, and tasks that are left behind.

use crate::kit::*;

async fn call(client: &Client, graph: &str, method: &str, params: Value) -> Reply {
    client
        .post(
            &format!("/a2a/{graph}"),
            json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params }),
        )
        .await
}

async fn send(client: &Client, id: &str, part: Value, ids: Value) -> Value {
    let mut message = ids;
    (message["messageId"], message["parts"]) = (id.into(), json!([part]));
    call(client, "agent", "SendMessage", json!({ "message": message })).await.body
}

fn approval_of(task: &Value) -> Value {
    json!({ "data": answering(&task["status"]["message"]["parts"][1]["data"]["interrupts"][0], json!({ "approve": true })) })
}

#[tokio::test(start_paused = true)]
async fn a_task_is_its_makers_and_the_card_needs_credentials() {
    let server = serving(|server| {
        server
            .describe("agent", "Refunds.")
            .bearer_tokens(["ana", "bo"].map(|name| (name, Identity::new(name))))
    });
    let (ana, bo, card) = (
        server.by("ana").with("host", "shop.example"),
        server.by("bo"),
        "/a2a/agent/.well-known/agent-card.json",
    );
    assert_eq!(server.get(card).await.status, 401);
    let card = ana.with("x-forwarded-proto", "https").get(card).await.ok();
    assert_eq!(
        (&card["supportedInterfaces"][0]["url"], &card["description"]),
        (&json!("https://shop.example/a2a/agent"), &json!("Refunds."))
    );
    ana.get("/.well-known/agent-card.json").await.refused(404, "final slash");

    let task = &send(&ana, "m", json!({ "text": "refund 40" }), json!({})).await["result"]["task"];
    for method in ["GetTask", "CancelTask", "SubscribeToTask"] {
        assert_eq!(call(&bo, "agent", method, json!({ "id": task["id"] })).await.status, 403);
    }
    assert!(
        send(&bo, "n", approval_of(task), json!({ "taskId": task["id"] })).await["error"]
            .is_object()
    );
    assert!(send(&bo, "n", json!({ "text": "hi" }), json!({ "contextId": task["contextId"] })).await["error"].is_object());
    let own = send(&bo, "m", json!({ "text": "refund 40" }), json!({})).await;
    assert_ne!(own["result"]["task"]["contextId"], task["contextId"]);
    assert_eq!(
        call(&ana, "echo", "GetTask", json!({ "id": task["id"] })).await.ok()["error"]["code"],
        -32001
    );
}

#[tokio::test(start_paused = true)]
async fn an_answer_to_a_task_that_was_left_behind_reaches_no_later_one() {
    let (client, context) = (demo(), json!({ "contextId": "c" }));
    let first = send(&client, "1", json!({ "text": "refund 40" }), context.clone()).await["result"]
        ["task"]
        .take();
    let second = send(&client, "2", json!({ "text": "refund 900" }), context.clone()).await["result"]["task"].take();
    let seen = call(&client, "agent", "GetTask", json!({ "id": first["id"] })).await.ok();
    assert_eq!(seen["result"]["status"]["state"], "TASK_STATE_CANCELED");
    for answer in [approval_of(&first), approval_of(&second)] {
        assert_eq!(
            send(&client, "3", answer, json!({ "taskId": first["id"] })).await["error"]["code"],
            -32004
        );
    }
    assert_eq!(
        send(&client, "2", json!({ "text": "refund 1" }), context).await["error"]["code"],
        -32602
    );
    for _ in 0..2 {
        let paid =
            send(&client, "4", approval_of(&second), json!({ "taskId": second["id"] })).await;
        assert_eq!(
            paid["result"]["task"]["artifacts"][0]["parts"][0]["text"],
            "Here is what happened: paid 900"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_gets_the_code_that_the_protocol_has_for_it() {
    let client = demo();
    let message = |part: Value| json!({ "message": { "messageId": "m", "parts": [part] } });
    let mut overdrawn = message(json!({ "text": "hi" }));
    overdrawn["metadata"] = json!({ "urn:state-core:envelope:1": { "budget": { "tokens": -1 } } });
    for (graph, method, params, code) in [
        ("echo", "message/send", json!({}), -32601),
        ("echo", "SendMessage", json!({}), -32602),
        ("echo", "SendMessage", overdrawn, -32602),
        ("echo", "SendMessage", message(json!({ "data": { "mesages": [] } })), -32602),
        ("refund", "SendMessage", message(json!({ "data": { "outcome": "paid" } })), -32602),
        ("refund", "SendMessage", message(json!({ "text": "hi" })), -32005),
        ("echo", "GetTask", json!({ "id": "nonsense" }), -32001),
        ("echo", "CreateTaskPushNotificationConfig", json!({}), -32003),
    ] {
        let reply = call(&client, graph, method, params).await.ok();
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&json!(7), &json!(code)), "{reply}");
    }
    assert_eq!(client.send("POST", "/a2a/echo", "{").await.body["error"]["code"], -32700);
    assert_eq!(
        call(&client.with("a2a-version", "0.3"), "echo", "GetTask", json!({})).await.ok()["error"]
            ["code"],
        -32009
    );
    assert_eq!(client.post("/threads/search", json!({})).await.ok(), json!([]));
}
