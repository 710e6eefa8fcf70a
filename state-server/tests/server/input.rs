//! What a request may hold, and how the rest is refused.

use std::collections::BTreeMap;

use crate::kit::*;

#[derive(State, Clone, Default)]
struct Form {
    #[reducer(append)]
    log: Vec<String>,
    #[reducer(merge_map)]
    notes: BTreeMap<String, u64>,
    #[reducer(sum)]
    total: u64,
}

fn form() -> Graph<Form> {
    Graph::builder()
        .node("idle", async |_, _| Ok(()))
        .edge(START, "idle")
        .edge("idle", END)
        .build()
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_field_takes_the_shape_that_its_rule_has_in_langgraph() {
    let api = serving(|server| server.graph("form", form()));
    let thread = api.thread().await;
    api.wait(
        &thread,
        "form",
        json!({ "log": ["a", "b"], "notes": { "x": u64::MAX, "y": 2 }, "total": 3 }),
    )
    .await;
    let twice = "\u{feff}{\"assistant_id\": \"form\", \"input\": {\"log\": \"c\", \"log\": [\"d\"], \"total\": 4}}\r\n";
    let values = api.send("POST", &format!("{thread}/runs/wait"), twice).await.ok();
    assert_eq!(
        values,
        json!({ "log": ["a", "b", "c", "d"], "notes": { "x": u64::MAX, "y": 2 }, "total": 7 })
    );
}

#[tokio::test(start_paused = true)]
async fn bad_input_is_refused_before_anything_is_stored() {
    let api = demo();
    let cases = [
        ("refund", json!({ "outcome": "paid" }), "`outcome`, which is owned by `gate`"),
        (
            "release_gate",
            json!({ "findings": ["ship"] }),
            "`findings`, whose entries are owned by tests",
        ),
        ("refund", json!({ "amuont": 1 }), "did you mean `amount`"),
        ("refund", json!({ "$reset": "amount" }), "no field `$reset`"),
        ("refund", json!({ "amount": "all" }), "`amount` does not decode"),
        ("refund", json!([240]), "an object with fields"),
        ("echo", json!({ "messages": [{ "role": "boss", "content": "hi" }] }), "its role must be"),
        (
            "echo",
            json!({ "messages": [{ "role": "user", "content": [{ "type": "search_result" }] }] }),
            "`search_result` is not supported",
        ),
        (
            "echo",
            json!({ "messages": [{ "role": "user", "content": "hi", "urgent": true }] }),
            "`urgent` is not supported",
        ),
        ("nothing", json!({}), "there is no graph"),
    ];
    for (graph, input, why) in cases {
        api.post("/runs/wait", json!({ "assistant_id": graph, "input": input }))
            .await
            .refused(422, why);
    }
    assert!(api.threads.list(None, None, 9).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn messages_come_in_every_clients_shape_and_go_back_unchanged() {
    let api = demo();
    let thread = api.thread().await;
    let extras = json!({ "reasoning_blocks": [{ "provider": "p", "text": "hm", "signature": "s" }], "signatures": { "c1": "t" } });
    let messages = json!([
        "one",
        ["system", "two"],
        { "type": "human", "id": "mine", "content": [{ "type": "text", "text": "th" }, { "type": "text", "text": "ree" }] },
        { "role": "assistant", "content": null, "additional_kwargs": extras, "tool_calls": [{ "id": "c1", "function": { "name": "f", "arguments": "{\"a\":1}" } }] },
        { "type": "tool", "content": "four", "tool_call_id": "c1", "status": "error" },
        { "lc": 1, "id": ["langchain_core", "messages", "HumanMessage"], "kwargs": { "content": "five" } },
    ]);
    let values = api.wait(&thread, "echo", json!({ "messages": messages })).await;
    assert_eq!(
        contents(&values),
        json!(["one", "two", "three", "", "four", "five", "you said: five"])
    );
    assert_eq!(
        values["messages"][3]["tool_calls"],
        json!([{ "id": "c1", "name": "f", "args": { "a": 1 }, "type": "tool_call" }])
    );
    let journal = api.threads.journal(&thread["/threads/".len()..]);
    let before = journal.view(None).await.unwrap().state;
    api.post(&format!("{thread}/state"), json!({ "values": values })).await.ok();
    assert_eq!(journal.view(None).await.unwrap().state, before);
    api.post(
        &format!("{thread}/state"),
        json!({ "values": { "messages": [{ "type": "remove", "id": "mine" }] } }),
    )
    .await
    .ok();
    assert_eq!(contents(&api.state(&thread).await["values"])[2], "");
}

#[tokio::test(start_paused = true)]
async fn what_is_not_supported_is_refused_by_name() {
    let api = demo();
    let thread = api.thread().await;
    let options = [
        ("webhook", json!("http://localhost/hook"), "webhook"),
        ("config", json!({ "max_concurrency": 2 }), "max_concurrency"),
        ("command", json!({ "goto": "reply" }), "goto"),
        ("command", json!({ "update": { "n": 0 } }), "update"),
        ("command", json!({ "update": { "done": false } }), "update"),
        ("stream_mode", json!(["values", "debug"]), "debug"),
        ("durability", json!("exit"), "exit"),
        ("multitask_strategy", json!("race"), "race"),
        ("checkpoint", json!({ "checkpoint_ns": "inner:1" }), "checkpoint_ns"),
    ];
    for (option, value, name) in options {
        api.post(&format!("{thread}/runs"), json!({ "assistant_id": "echo", option: value }))
            .await
            .refused(422, name);
    }
    api.get(&format!("{thread}/state?history=true")).await.refused(422, "history");
    api.post("/store/items/search", json!({ "query": "food" })).await.refused(422, "query");
    api.post("/store/items/search", json!({ "filter": { "a": { "$in": [1] } } }))
        .await
        .refused(422, "$in");
    api.post("/runs/batch", json!([])).await.refused(422, "POST /runs/batch is not supported");
    api.send("PUT", "/assistants/echo", "{}")
        .await
        .refused(405, "PUT /assistants/echo is not supported");
    assert!(api.runs(&thread).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn limits_are_stated() {
    let api = serving(|server| server.max_body_bytes(100_000).max_streams(1));
    let thread = api.thread().await;
    let runs = format!("{thread}/runs");
    api.post(&runs, json!({ "assistant_id": "echo", "input": says(&"x".repeat(100_000)) }))
        .await
        .refused(413, "100000 bytes");
    api.send("POST", "/threads", format!("{{\"metadata\":{{\"a\":{}", "[".repeat(9_000)))
        .await
        .refused(422, "recursion limit");
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    api.post(&runs, json!({ "assistant_id": "echo", "metadata": { "deep": deep } }))
        .await
        .refused(422, "64");
    api.post("/threads/search", json!({ "limit": 1001 })).await.refused(422, "1 to 1000");
    let open = api
        .stream("POST", &format!("{thread}/stream/events"), json!({ "channels": ["values"] }))
        .await;
    api.post(&format!("{runs}/wait"), json!({ "assistant_id": "echo" }))
        .await
        .refused(429, "open streams");
    assert!(api.runs(&thread).await.is_empty());
    drop(open);
    api.wait(&thread, "echo", says("hi")).await;
}

#[tokio::test(start_paused = true)]
async fn a_body_of_too_many_parts_is_refused_however_they_are_wrapped() {
    let api = demo();
    let run = async |call: Value| {
        let message = json!({ "role": "assistant", "content": "", "tool_calls": [call] });
        api.post(
            "/runs/wait",
            json!({ "assistant_id": "echo", "input": { "messages": [message] } }),
        )
        .await
    };
    for (item, count) in [
        (json!({ "a": 1 }), 42_000),
        (json!([]), 50_000),
        (json!("a"), 250_000),
        (json!(1), 500_000),
    ] {
        let args = json!({ "rows": vec![item; count] });
        run(json!({ "id": "c", "name": "t", "args": args }))
            .await
            .refused(413, "500000 keys and values");
        let function = json!({ "name": "t", "arguments": args.to_string() });
        run(json!({ "id": "c", "function": function }))
            .await
            .refused(413, "500000 keys and values");
    }
    let many = json!({ "assistant_id": "echo", "input": { "messages": vec!["a"; 5_001] } });
    api.post("/runs/wait", many).await.refused(422, "a message counts as 20");

    let rows =
        Vec::from_iter((0..2_000).map(|id| json!({ "id": id, "share": 0.1, "tags": [null, "é"] })));
    let values = run(json!({ "id": "c", "name": "t", "args": { "rows": rows } })).await.ok();
    assert_eq!(values["messages"][0]["tool_calls"][0]["args"]["rows"], json!(rows));
}
