//! The routes of the ready-made front ends, of A2A and of the console.
#![no_main]

use serde_json::{Value, json};
use state_core::{Question, RunInfo};
use state_fuzz::{THREAD, send_edited};

const FILE: &str = "data:image/png;base64,AAAA";
const ASSISTANT: &str = "00000000-0000-4000-8000-000000000002";

fn of_langgraph_apps(asked: &Question) -> Vec<Value> {
    let post = |path: &str, body| json!(["POST", format!("/threads/{THREAD}{path}"), body]);
    let resume = |answer| {
        post("/runs/wait", json!({ "assistant_id": "g", "command": { "resume": answer } }))
    };
    let call = json!({ "action": asked.key, "args": { "value": "7" } });
    let image = json!({ "type": "image_url", "image_url": { "url": FILE } });
    let said = json!([
        { "id": "m", "type": "human", "content": [{ "type": "text", "text": "hi" }, image] },
        { "id": "r", "type": "tool", "tool_call_id": "c", "content": "done" },
    ]);
    let run = json!({
        "assistant_id": ASSISTANT, "input": { "chat": said, "$entry": [{ "field": "map", "remove": 1 }] },
        "context": { "a": 1 }, "interrupt_before": ["side"], "stream_subgraphs": true,
        "stream_mode": ["messages-tuple", "tasks", "tools", "events"],
    });
    vec![
        resume(json!([{ "type": "accept", "args": call }])),
        resume(json!({ "decisions": [{ "type": "edit", "edited_action": call }] })),
        resume(json!([{ "type": "response", "args": "no" }])),
        post("/runs/wait", json!({ "assistant_id": "g", "command": { "goto": "__end__" } })),
        post("/state", json!({ "values": null, "as_node": "__end__" })),
        post("/runs/stream", run),
        post("/copy", json!({})),
        json!(["GET", format!("/threads/{THREAD}/state?subgraphs=true"), null]),
        json!([
            "GET",
            format!("/threads/{THREAD}/attachments/{}", state_fuzz::sha256("a scan")),
            null
        ]),
        json!(["POST", "/assistants", { "assistant_id": ASSISTANT, "graph_id": "g", "context": { "a": 1 } }]),
        json!(["PATCH", format!("/assistants/{ASSISTANT}"), { "name": "n", "metadata": { "a": 1 } }]),
        json!(["POST", "/assistants/search", { "graph_id": "g", "limit": 5, "offset": 0 }]),
        json!(["POST", "/threads/search", { "sort_by": "updated_at", "sort_order": "asc", "ids": [THREAD] }]),
    ]
}

fn of_chat_pages(asked: &Question) -> Vec<Value> {
    let parts = json!([{ "type": "text", "text": "hi" }, { "type": "file", "mediaType": "image/png", "url": FILE }]);
    let approval = json!({ "id": asked.id, "approved": true });
    let reply = json!([
        { "type": "tool-pay", "toolCallId": "p", "state": "approval-responded", "approval": approval },
        { "type": "tool-tool", "toolCallId": "c", "state": "output-available", "input": {}, "output": 1 },
    ]);
    let chat = |role, parts| {
        let messages = json!([{ "id": "m", "role": role, "parts": parts }]);
        json!(["POST", "/ai-sdk/g", { "id": THREAD, "messages": messages, "messageId": "m", "model": "a" }])
    };
    let answer = json!({ "approved": true, "editedArgs": { "value": "5" } });
    let ag_ui = |resume| {
        json!(["POST", "/ag-ui/g", {
            "threadId": THREAD, "runId": "r", "state": { "$seen": [THREAD, 1] }, "messages": [], "resume": resume,
            "tools": [{ "name": "t", "description": "d", "parameters": { "type": "object" } }],
            "context": [{ "description": "d", "value": "v" }], "forwardedProps": { "a": 1 },
        }])
    };
    vec![
        chat("user", parts),
        chat("assistant", reply),
        ag_ui(json!([{ "interruptId": asked.id, "status": "resolved", "payload": answer }])),
        ag_ui(Value::Null),
    ]
}

fn of_other_agents(asked: &Question, run: &RunInfo) -> Vec<Value> {
    let call = |method, params| json!(["POST", "/a2a/g", { "jsonrpc": "2.0", "id": 1, "method": method, "params": params }]);
    let task = format!("{}:{THREAD}", run.id);
    let envelope =
        json!({ "urn:state-core:envelope:1": { "budget": { "tokens": 9 }, "deadline": 1 } });
    let first = json!({ "messageId": "a", "parts": [{ "text": "hi" }, { "data": { "sum": 1 } }] });
    let answer = json!({ "data": { &asked.id: { "digest": asked.digest, "approve": true } } });
    vec![
        call("SendStreamingMessage", json!({ "message": first, "metadata": envelope })),
        call(
            "SendMessage",
            json!({ "message": { "messageId": "b", "taskId": task, "parts": [answer] } }),
        ),
        call("GetTask", json!({ "id": task })),
        call("SubscribeToTask", json!({ "id": task })),
        call("CancelTask", json!({ "id": task })),
        json!(["GET", "/a2a/g/.well-known/agent-card.json", null]),
    ]
}

fn of_the_console(asked: &Question, run: &RunInfo) -> Vec<Value> {
    let thread = format!("/console/api/threads/{THREAD}");
    let seen = json!({ "updated": run.updated_at });
    let signal = json!({ "updated": run.updated_at, "name": "late", "value": 3 });
    let actions = [("resume", &seen), ("cancel", &seen), ("signal", &signal)];
    let actions = actions
        .map(|(action, body)| json!(["POST", format!("{thread}/runs/{}/{action}", run.id), body]));
    let pages = [
        format!("{thread}/live"),
        format!("{thread}/questions/{}", asked.id),
        format!("{thread}/questions/{}/outcome", asked.id),
        "/console/api/decided".into(),
        "/console/api/counts".into(),
        "/console/api/threads".into(),
        "/console/api/graphs/g".into(),
    ];
    actions.into_iter().chain(pages.map(|path| json!(["GET", path, null]))).collect()
}

fn requests(asked: &Question, run: &RunInfo) -> Vec<Value> {
    [
        of_langgraph_apps(asked),
        of_chat_pages(asked),
        of_other_agents(asked, run),
        of_the_console(asked, run),
    ]
    .concat()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| send_edited(bytes, requests));
