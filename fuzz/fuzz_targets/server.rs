#![no_main]

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use serde_json::{Value, json};
use state_core::{Question, Threads};
use state_fuzz::{GRAPH, block_on, briefly, edits, mutate};
use state_server::Server;
use tower::ServiceExt;

const THREAD: &str = "00000000-0000-4000-8000-000000000001";

/// Sound requests, each as its method, its path and its body.
fn requests(asked: &Question) -> Vec<Value> {
    let at = |path: &str| format!("/threads/{THREAD}{path}");
    let said =
        json!([{ "id": "m", "role": "user", "content": [{ "type": "text", "text": "hi" }] }]);
    let input = json!({ "chat": said, "list": ["a"], "map": { "1": [] }, "sum": 1 });
    let answer = json!({ "digest": asked.digest, "edit": 5 });
    let run = json!({
        "assistant_id": "g", "input": input, "metadata": { "a": 1 }, "config": { "recursion_limit": 9 },
        "multitask_strategy": "rollback", "after_seconds": 0, "stream_mode": ["values", "updates", "messages"],
    });
    let command = |method, params| json!({ "id": 1, "method": method, "params": params });
    let ag_ui =
        json!({ "threadId": THREAD, "runId": "r", "state": { "sum": 1 }, "messages": said });
    let posts = [
        (
            "/threads".into(),
            json!({ "thread_id": THREAD, "metadata": { "a": 1 }, "if_exists": "do_nothing" }),
        ),
        (
            "/threads/search".into(),
            json!({ "metadata": { "a": 1 }, "status": "idle", "limit": 5, "offset": 0 }),
        ),
        (at("/runs/stream"), run.clone()),
        (
            at("/runs/wait"),
            json!({ "assistant_id": "g", "command": { "resume": { &asked.id: answer } } }),
        ),
        ("/runs/wait".into(), run),
        (
            at("/runs/crons"),
            json!({ "assistant_id": "g", "schedule": "0 9 * * *", "timezone": "UTC", "input": input }),
        ),
        (at("/state"), json!({ "values": input, "as_node": "side" })),
        (at("/history"), json!({ "limit": 5, "before": null })),
        (at("/commands"), command("run.start", json!({ "assistant_id": "g", "input": input }))),
        (
            at("/commands"),
            command("input.respond", json!({ "interrupt_id": asked.id, "response": answer })),
        ),
        (at("/stream/events"), json!({ "channels": ["values", "messages", "input"], "since": 0 })),
        ("/ag-ui/g".into(), ag_ui),
        (
            "/store/items/search".into(),
            json!({ "namespace_prefix": ["users"], "filter": { "a": 1 }, "limit": 5 }),
        ),
        ("/store/namespaces".into(), json!({ "prefix": ["users"], "max_depth": 1 })),
        (format!("/console/api/threads/{THREAD}/answers"), json!({ &asked.id: answer })),
    ];
    let others = [
        json!(["PUT", "/store/items", { "namespace": ["users"], "key": "k", "value": { "a": 1 }, "ttl": 1 }]),
        json!(["PATCH", at(""), { "metadata": { "a": 2 } }]),
        json!(["DELETE", at(""), null]),
        json!(["GET", at("/state"), null]),
        json!(["GET", at("/runs?limit=5"), null]),
        json!(["GET", format!("/console/api/threads/{THREAD}"), null]),
        json!(["GET", "/console/api/inbox", null]),
    ];
    posts.into_iter().map(|(path, body)| json!(["POST", path, body])).chain(others).collect()
}

async fn send(routes: &Router, sent: &Value) {
    let text = |at: usize| sent[at].as_str().unwrap_or_default();
    let request = Request::builder().method(text(0)).uri(text(1));
    let request = request.header("host", "localhost").header("content-type", "application/json");
    let Ok(request) = request.body(Body::from(sent[2].to_string())) else { return };
    let exchange = async {
        let Ok(response) = routes.clone().oneshot(request).await;
        assert_ne!(response.status(), StatusCode::INTERNAL_SERVER_ERROR, "{sent}");
        to_bytes(response.into_body(), usize::MAX).await
    };
    briefly(exchange).await;
}

// The first byte of a line picks a request to a paused thread, and the others edit it.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    block_on(async {
        let threads = Threads::in_memory();
        let (routes, background) = Server::new(&threads).graph("g", GRAPH.clone()).mount();
        tokio::spawn(background.run(std::future::pending()));
        threads.journal(THREAD).signal("early", "1", 1).await.expect("it is sound");
        let first = json!({ "assistant_id": "g", "if_not_exists": "create", "input": {} });
        send(&routes, &json!(["POST", format!("/threads/{THREAD}/runs/wait"), first])).await;
        let requests = requests(&threads.pending(None, 1).await.expect("it is sound")[0]);
        for (&pick, edit) in edits(bytes).filter_map(<[u8]>::split_first) {
            let mut request = requests[usize::from(pick) % requests.len()].clone();
            mutate(&mut request, edit);
            send(&routes, &request).await;
        }
    });
});
