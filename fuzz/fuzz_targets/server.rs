#![no_main]

use serde_json::{Value, json};
use state_core::{Question, RunInfo};
use state_fuzz::{THREAD, send_edited};

fn requests(asked: &Question, _: &RunInfo) -> Vec<Value> {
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

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| send_edited(bytes, requests));
