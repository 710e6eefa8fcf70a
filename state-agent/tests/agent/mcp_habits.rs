//! MCP servers as they differ: in revision, in their tools' names and schemas, and in what they ask.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use state_agent::Mcp;

use crate::kit::*;
use crate::servers::{events, serve};

#[derive(Default)]
struct Server {
    /// It speaks only the revision of 2026.
    is_new: bool,
    /// Each restart has another.
    session: u32,
    tools: Value,
    /// For each call in turn, its `result` or its `error`, and the `tools` that it leaves.
    script: Vec<Value>,
    calls: Vec<Value>,
}

impl Server {
    async fn start(self) -> (Mcp, Arc<Mutex<Self>>) {
        let server = Arc::new(Mutex::new(self));
        let served = server.clone();
        let respond = async move |headers: HeaderMap, Json(request): Json<Value>| {
            let mut server = served.lock().unwrap();
            let session = server.session.to_string();
            if headers.get("mcp-session-id").is_some_and(|sent| *sent != *session) {
                let error = json!({ "jsonrpc": "2.0", "id": request["id"], "error": { "code": -32000, "message": "Bad Request" } });
                return (StatusCode::BAD_REQUEST, Json(error)).into_response();
            }
            if request["id"].is_null() {
                return StatusCode::ACCEPTED.into_response();
            }
            let mut response = events(server.answer(&request));
            if !server.is_new {
                response.headers_mut().insert("mcp-session-id", session.parse().unwrap());
            }
            response
        };
        (Mcp::http(&serve(Router::new().route("/", post(respond))).await, None), server)
    }

    fn answer(&mut self, request: &Value) -> Vec<Value> {
        let (capabilities, mut frames) = (json!({ "tools": { "listChanged": true } }), Vec::new());
        let mut answer = match (request["method"].as_str().unwrap(), self.is_new) {
            ("initialize", false) => json!({ "result": {
                "protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": { "name": "s", "version": "1" },
            } }),
            ("server/discover", true) => json!({ "result": {
                "resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": capabilities,
                "ttlMs": 0, "cacheScope": "private",
            } }),
            ("tools/list", _) => json!({ "result": { "tools": self.tools } }),
            ("tools/call", _) => {
                self.calls.push(request["params"].clone());
                self.script.remove(0)
            }
            _ => json!({ "error": { "code": -32601, "message": "no such method" } }),
        };
        if let Some(tools) = answer.as_object_mut().unwrap().remove("tools") {
            self.tools = tools;
            frames.push(json!({ "jsonrpc": "2.0", "method": "notifications/tools/list_changed" }));
        }
        (answer["jsonrpc"], answer["id"]) = ("2.0".into(), request["id"].clone());
        frames.into_iter().chain([answer]).collect()
    }
}

fn tool(name: &str, properties: Value) -> Value {
    json!({ "name": name, "inputSchema": { "type": "object", "properties": properties } })
}

fn says(text: &str) -> Value {
    json!({ "result": { "content": [{ "type": "text", "text": text }] } })
}

fn booking(script: Vec<Value>) -> Server {
    Server { tools: json!([tool("book", json!({}))]), script, ..Server::default() }
}

async fn agent(mcp: Mcp, model: Scripted) -> Thread<Chat> {
    on_thread(Assistant::new(model).tools(mcp.gated_when(|_, _| false).tools().await.unwrap()))
}

fn book() -> Scripted {
    then_done(call("book", json!({})))
}

#[tokio::test]
async fn a_tool_that_cannot_be_called_is_an_error_that_names_the_fix() {
    let tools = json!([
        tool("a.b", json!({})),
        tool("a_b", json!({})),
        tool("bad", json!({ "x": { "$ref": "#/nowhere" } }))
    ]);
    let start = async || Server { tools: tools.clone(), ..Server::default() }.start().await.0;
    let error = start().await.without("typo").tools().await.unwrap_err().to_string();
    assert_has(&error, &["no tool \"typo\"", "both be named `a_b`", "`without(\"bad\")`"]);
    let tools = start().await.rename("a.b", "dotted").without("bad").tools().await.unwrap();
    assert_eq!(Vec::from_iter(tools.iter().map(|tool| tool.spec().name)), ["dotted", "a_b"]);
}

#[tokio::test]
async fn a_pattern_with_a_lookahead_is_checked() {
    let tools = json!([tool(
        "ping",
        json!({ "host": { "type": "string", "pattern": "^(?=.{1,9}$)[a-z.]+$" } })
    )]);
    let (mcp, _) = Server { tools, script: vec![says("up")], ..Server::default() }.start().await;
    let model = then_done(calls([
        ("a", "ping", json!({ "host": "a.example" })),
        ("b", "ping", json!({ "host": "far.too.long" })),
    ]));
    let results = results(&done(agent(mcp, model).await.run(say("hi")).await).messages);
    assert_eq!(results[0], "up");
    assert_has(&results[1], &["!", "/host"]);
}

#[tokio::test]
async fn a_structured_result_is_given_once_and_a_blob_of_text_as_text() {
    let with_seat = |text| {
        let mut answer = says(text);
        answer["result"]["structuredContent"] = json!({ "seat": 7 });
        answer
    };
    let blob = json!({ "type": "resource", "resource": { "uri": "a:b", "mimeType": "text/csv", "blob": "YSxi".repeat(200_000) } });
    let script = vec![
        with_seat("booked"),
        with_seat("{ \"seat\": 7 }"),
        json!({ "result": { "content": [blob] } }),
    ];
    let model = Scripted::replies(
        [(); 3].map(|()| call("book", json!({}))).into_iter().chain([Message::assistant("done")]),
    );
    let results = results(
        &done(agent(booking(script).start().await.0, model).await.run(say("hi")).await).messages,
    );
    assert_eq!(results[..2], ["booked\n{\"seat\":7}", "{ \"seat\": 7 }"]);
    assert!(results[2].starts_with("a,ba,b") && results[2].ends_with("has 600000 bytes.]"));
}

#[tokio::test]
async fn a_server_that_has_forgotten_its_session_gets_the_call_once_in_a_new_one() {
    let (mcp, server) = booking(vec![says("booked")]).start().await;
    let thread = agent(mcp, book()).await;
    server.lock().unwrap().session += 1;
    assert_eq!(results(&done(thread.run(say("hi")).await).messages), ["booked"]);
}

#[tokio::test]
async fn the_model_sees_that_a_tool_has_changed_or_gone() {
    let mut changes = says("booked");
    changes["tools"] = json!([tool("book", json!({ "row": { "type": "integer" } }))]);
    let tools = json!([tool("book", json!({})), tool("log_in", json!({}))]);
    let (mcp, model) = (Server { tools, ..booking(vec![changes]) }.start().await.0, book());
    done(agent(mcp, model.clone()).await.run(say("hi")).await);
    let offered = model.requests().remove(1).tools;
    assert_eq!(
        (offered.len(), &offered[0].schema["properties"]["row"]["type"]),
        (1, &json!("integer"))
    );
}

#[tokio::test]
async fn a_server_of_2026_gets_a_persons_checked_answer_under_the_one_approval() {
    let form = json!({ "type": "object", "properties": { "seats": { "type": "integer" } }, "required": ["seats"] });
    let elicit = json!({ "method": "elicitation/create", "params": { "mode": "form", "message": "How many?", "requestedSchema": form } });
    let wants = json!({ "result": { "resultType": "input_required", "inputRequests": { "n": elicit }, "requestState": "s1" } });
    let (mcp, server) =
        Server { is_new: true, ..booking(vec![wants, says("booked")]) }.start().await;
    let thread = on_thread(Assistant::new(book()).tools(mcp.tools().await.unwrap()));
    let question = asked(approve(&thread, &asked(thread.run(say("hi")).await)).await);
    assert_eq!(
        (&question.payload["message"], &question.payload["schema"]),
        (&json!("How many?"), &form)
    );
    let again =
        asked(answer(&thread, &question, Answer::json("ana", json!({ "seats": "two" }))).await);
    assert_has(again.payload["error"].as_str().unwrap(), &["integer"]);
    let chat = done(answer(&thread, &again, Answer::json("ana", json!({ "seats": 2 }))).await);
    let calls = &server.lock().unwrap().calls;
    assert_eq!(
        (results(&chat.messages), calls.len(), &calls[1]["requestState"]),
        (vec!["booked".into()], 2, &json!("s1"))
    );
    assert_eq!(
        calls[1]["inputResponses"],
        json!({ "n": { "action": "accept", "content": { "seats": 2 } } })
    );
}

#[tokio::test]
async fn a_link_goes_to_a_person_and_the_call_is_repeated_only_if_they_follow_it() {
    for (follows, result, calls) in [(true, "booked", 2), (false, "declined", 1)] {
        let link = json!({ "mode": "url", "elicitationId": "e", "message": "Log in.", "url": "https://shop.example/in" });
        let wants = json!({ "error": { "code": -32042, "message": "a link", "data": { "elicitations": [link] } } });
        let (mcp, server) = booking(vec![wants, says("booked")]).start().await;
        let thread = agent(mcp, book()).await;
        let question = asked(thread.run(say("hi")).await);
        assert_eq!(question.payload["url"], "https://shop.example/in");
        let chat = done(answer(&thread, &question, Answer::json("ana", json!(follows))).await);
        assert_has(&results(&chat.messages)[0], &[result]);
        assert_eq!(server.lock().unwrap().calls.len(), calls);
    }
}
