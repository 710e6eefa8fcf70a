//! Edited streams of each provider's API, from a server on loopback.
#![no_main]

use std::sync::{LazyLock, Mutex};

use futures_util::StreamExt;
use serde_json::{Value, json};
use state_agent::{Model, ModelError, Part, Provider, Request};
use state_core::{Message, json};
use state_fuzz::{edits, mutate};
use tokio::runtime::{Builder, Runtime};

/// What the server answers every request with.
static BODY: Mutex<String> = Mutex::new(String::new());

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().expect("a runtime"));

/// Each provider, with the frames of a sound reply.
static APIS: LazyLock<[(Provider, Value); 4]> = LazyLock::new(|| {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).expect("a port");
    let url = format!("http://{}", listener.local_addr().expect("an address"));
    let routes =
        axum::Router::new().fallback(async |_: String| BODY.lock().expect("no panic").clone());
    RUNTIME.spawn(axum::serve(listener, routes).into_future());
    let apis = [
        (Provider::openai_compatible("", "m"), chat()),
        (Provider::openai("m"), responses()),
        (Provider::anthropic("m"), anthropic()),
        (Provider::gemini("m"), gemini()),
    ];
    apis.map(|(provider, frames)| {
        let provider = provider.base_url(&url).api_key("k");
        assert!(
            ask(&provider, &frames, Vec::new()).is_ok_and(|reply| !reply.tool_calls.is_empty())
        );
        (provider, frames)
    })
});

fn chat() -> Value {
    let chunk =
        |delta| json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": null }] });
    let call = |id, name, arguments| json!({ "index": 0, "id": id, "function": { "name": name, "arguments": arguments } });
    let detail = json!({ "type": "reasoning.text", "index": 0, "text": "so", "signature": "s" });
    json!([
        chunk(json!({ "reasoning_content": "so", "reasoning_details": [detail], "refusal": null })),
        chunk(json!({ "content": "hi", "images": [{ "image_url": { "url": "data:image/png;base64,AAAA" } }] })),
        chunk(json!({ "content": [{ "type": "thinking", "thinking": [{ "type": "text", "text": "hm" }] }] })),
        chunk(json!({ "tool_calls": [call("c", "pay", "{\"a\":")] })),
        chunk(json!({ "tool_calls": [call("", "", "1}"), call("d", "pay", "{}")] })),
        { "choices": [{ "delta": {}, "finish_reason": "tool_calls" }], "usage": { "prompt_tokens": 2, "completion_tokens": 1 } },
        "[DONE]",
    ])
}

fn responses() -> Value {
    let done = |item| json!({ "type": "response.output_item.done", "item": item });
    json!([
        { "type": "response.reasoning_summary_text.delta", "delta": "so" },
        done(json!({ "type": "reasoning", "id": "r", "summary": [{ "text": "so" }], "encrypted_content": "e" })),
        { "type": "response.output_item.added", "item": { "type": "message" } },
        { "type": "response.output_text.delta", "delta": "hi" },
        done(json!({ "type": "message", "content": [{ "type": "output_text", "text": "hi" }] })),
        done(json!({ "type": "image_generation_call", "result": "AAAA", "output_format": "png" })),
        done(json!({ "type": "function_call", "call_id": "c", "name": "pay", "arguments": "{}" })),
        { "type": "response.completed", "response": { "output": [], "usage": { "input_tokens": 2, "output_tokens": 1 } } },
    ])
}

fn anthropic() -> Value {
    let start = |index, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let delta =
        |index, delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
    json!([
        { "type": "message_start", "message": { "usage": { "input_tokens": 2, "cache_read_input_tokens": 1 } } },
        start(0, json!({ "type": "thinking", "thinking": "" })),
        delta(0, json!({ "thinking": "so", "signature": "s" })),
        start(1, json!({ "type": "text", "text": "" })),
        delta(1, json!({ "text": "hi", "citation": { "url": "u" } })),
        start(2, json!({ "type": "server_tool_use", "id": "s", "name": "search", "input": {} })),
        start(3, json!({ "type": "tool_use", "id": "c", "name": "pay", "input": {} })),
        delta(3, json!({ "partial_json": "{\"a\":1}" })),
        { "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": { "output_tokens": 1, "iterations": [] } },
        { "type": "message_stop" },
    ])
}

fn gemini() -> Value {
    let part = |part| json!({ "candidates": [{ "index": 0, "content": { "parts": [part] } }] });
    let pieces = json!([{ "jsonPath": "$.a[0].b", "stringValue": "x", "willContinue": true }, { "jsonPath": "$.n", "numberValue": 1 }]);
    json!([
        part(json!({ "text": "so", "thought": true })),
        part(json!({ "text": "hi", "thoughtSignature": "s" })),
        part(json!({ "inlineData": { "mimeType": "image/png", "data": "AAAA" } })),
        part(json!({ "functionCall": { "name": "pay", "willContinue": true } })),
        part(json!({ "functionCall": { "partialArgs": pieces } })),
        part(json!({ "functionCall": { "id": "d", "name": "pay", "args": { "a": 1 } } })),
        { "candidates": [{ "finishReason": "STOP" }], "usageMetadata": { "promptTokenCount": 2, "candidatesTokenCount": 1 } },
    ])
}

/// A stream must end with its reply or its error, and have neither before that.
fn ask(provider: &Provider, frames: &Value, said: Vec<Message>) -> Result<Message, ModelError> {
    let event = |frame: &Value| match frame.as_str() {
        Some(raw) => format!("data: {raw}\n\n"),
        None => format!("data: {frame}\n\n"),
    };
    let body = frames.as_array().map(|frames| frames.iter().map(event).collect());
    *BODY.lock().expect("no panic") =
        body.unwrap_or_else(|| frames.as_str().unwrap_or_default().into());
    let request = Request::new([Message::user("hi")].into_iter().chain(said));
    let mut parts: Vec<_> = RUNTIME.block_on(provider.stream(request).collect());
    let last = parts.pop().expect("a stream is never empty");
    assert!(!parts.iter().any(|part| matches!(part, Ok(Part::Done(_)) | Err(_))));
    match last? {
        Part::Done(reply) => Ok(*reply),
        other => panic!("it ends with {other:?}"),
    }
}

// The first byte picks an API, and the others edit its frames. A reply must be fit to store, and to send back.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&pick, bytes)) = bytes.split_first() else { return };
    let (provider, sound) = &APIS[usize::from(pick) % APIS.len()];
    let mut frames = sound.clone();
    edits(bytes).for_each(|edit| mutate(&mut frames, edit));
    if let Ok(reply) = ask(provider, &frames, Vec::new()) {
        json::encode(&reply).expect("a reply can be stored");
        let results =
            Vec::from_iter(reply.tool_calls.iter().map(|call| Message::tool_result(call, "ok")));
        ask(provider, sound, [vec![reply], results].concat()).expect("the conversation goes on");
    }
});
