//! The many shapes in which real servers send a reply or an error.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use state_agent::Provider;

use crate::kit::*;
use crate::servers::*;

fn hello() -> Request {
    Request::new([Message::user("hi")])
}

async fn reply(connect: Connect, response: Response) -> Result<Message, ModelError> {
    Api::start([response]).await.ask(connect, hello()).await
}

fn calls_in(reply: &Message) -> Value {
    reply.tool_calls.iter().map(|call| json!([call.name, call.arguments])).collect()
}

fn piece(index: Option<u64>, id: &str, name: &str, arguments: &str) -> Value {
    json!({ "tool_calls": [{ "index": index, "id": id, "function": { "name": name, "arguments": arguments } }] })
}

/// The request that follows the reply, once that has been stored and edited.
async fn sent_back(
    connect: Connect,
    responses: Vec<Response>,
    edit: fn(&mut Message),
) -> (Message, Value) {
    let last = responses.len();
    let api = Api::start(responses).await;
    let mut reply: Message =
        serde_json::from_value(json!(api.ask(connect, hello()).await.unwrap())).unwrap();
    edit(&mut reply);
    api.ask(connect, Request::new([Message::user("hi"), reply.clone()])).await.unwrap_err();
    (reply, api.body(last))
}

#[tokio::test]
async fn calls_come_out_as_they_were_meant_however_a_server_numbers_and_splits_them() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let numberings: [fn(u64) -> Option<u64>; 5] =
            [Some, |at| Some(at + 1), |at| Some(at * 7), |_| Some(0), |_| None];
        let (number, has_ids) = (numberings[rng.usize(..5)], rng.bool());
        let (repeats_id, repeats_name) = (rng.bool(), rng.bool());
        let (mut meant, mut pieces) = (Vec::new(), Vec::new());
        for at in 0..rng.u64(1..5) {
            let name = ["cancel", "track"][rng.usize(..2)];
            let arguments = [json!({}), json!({ "order": 7 }), json!({ "a": { "b": "}{" } })]
                [rng.usize(..3)]
            .clone();
            let (id, text) =
                (if has_ids { format!("id{at}") } else { String::new() }, arguments.to_string());
            let (head, tail) = text.split_at(rng.usize(..=text.len()));
            pieces.push(piece(number(at), &id, name, head));
            pieces.push(piece(
                number(at),
                if repeats_id { &id } else { "" },
                if repeats_name { name } else { "" },
                tail,
            ));
            meant.push(json!([name, arguments]));
        }
        let got = reply(compatible, openai(pieces, ["stop", "tool_calls"][rng.usize(..2)])).await;
        assert_eq!(calls_in(&got.unwrap()), json!(meant), "seed {seed}");
    }
}

#[tokio::test]
async fn no_call_is_made_of_an_empty_opening_a_repeat_or_an_empty_piece() {
    let (head, whole) = (|arguments| piece(Some(1), "a", "cancel", arguments), r#"{"order":7}"#);
    let cases = [
        vec![head("{}"), piece(Some(1), "", "", whole)],
        vec![head("{}"), head(whole)],
        vec![head(whole), head(whole)],
        vec![head(whole), piece(Some(1), "", "cancel", whole)],
        vec![head(""), piece(Some(2), "", "", &whole[..4]), piece(Some(3), "", "", &whole[4..])],
        vec![head(&whole[..4]), piece(Some(1), "b", "cancel", &whole[4..])],
        vec![piece(Some(1), "a", "can", ""), piece(Some(1), "", "cel", whole)],
        vec![head(whole), piece(Some(1), "", "cancel", "")],
        vec![piece(Some(0), "", "", ""), head(whole)],
        vec![head(""), piece(Some(2), "a", "", whole)],
    ];
    for pieces in cases {
        let got = reply(compatible, openai(pieces.clone(), "tool_calls")).await.unwrap();
        assert_eq!(calls_in(&got), json!([["cancel", { "order": 7 }]]), "{pieces:?}");
    }
}

#[tokio::test]
async fn a_reply_that_cannot_be_understood_is_an_error() {
    let from_gemini = |call| events([gemini(json!([{ "functionCall": call }]), Some("STOP"))]);
    let far = json!({ "name": "f", "partialArgs": [{ "jsonPath": "$.a[999999999]", "boolValue": true }] });
    let cases: [(Connect, _); 6] = [
        (
            compatible,
            openai(
                [piece(Some(0), "a", "cancel", "{}"), piece(Some(1), "", "", "{\"order\":7}")],
                "stop",
            ),
        ),
        (compatible, openai([json!({ "audio": { "data": "AAAA" } })], "stop")),
        (compatible, axum::Json(json!({ "choices": [] })).into_response()),
        (Provider::openai, responses(json!([{ "type": "computer_call", "call_id": "c" }]))),
        (Provider::gemini, from_gemini(json!({ "args": { "order": 7 } }))),
        (Provider::gemini, from_gemini(far)),
    ];
    for (connect, response) in cases {
        let got = reply(connect, response).await;
        assert!(matches!(got, Err(ModelError::Malformed(_))), "{got:?}");
    }
}

#[tokio::test]
async fn reasoning_goes_back_under_its_own_key_and_to_no_other_server() {
    let detail = |text, signature| json!({ "type": "reasoning.text", "index": 0, "text": text, "signature": signature });
    let thinking = json!({ "type": "thinking", "thinking": [{ "type": "text", "text": "hmm" }] });
    let cases = [
        (vec![json!({ "reasoning": "hmm" })], json!({ "content": "ok", "reasoning": "hmm" })),
        (
            vec![json!({ "content": [thinking] })],
            json!({ "content": [thinking, { "type": "text", "text": "ok" }] }),
        ),
        (
            [detail("h", ""), detail("mm", ""), detail("", "c2ln")]
                .map(|one| json!({ "reasoning_details": [one] }))
                .into(),
            json!({ "content": "ok", "reasoning_details": [detail("hmm", "c2ln")] }),
        ),
    ];
    for (deltas, mut expected) in cases {
        let response = openai(deltas.into_iter().chain([json!({ "content": "ok" })]), "stop");
        let (reply, body) = sent_back(compatible, vec![response], |_| ()).await;
        expected["role"] = "assistant".into();
        assert_eq!(body["messages"][1], expected);

        let other = Api::start([]).await;
        other.ask(|_| compatible("other"), Request::new([reply])).await.unwrap_err();
        assert_eq!(other.body(0)["messages"][0], json!({ "role": "assistant", "content": "ok" }));
    }
    let mut signed = piece(None, "a", "f", "{}");
    signed["tool_calls"][0]["extra_content"] = json!({ "google": { "thought_signature": "c2ln" } });
    let (_, body) = sent_back(compatible, vec![openai([signed.clone()], "stop")], |_| ()).await;
    assert_eq!(
        body["messages"][1]["tool_calls"][0]["extra_content"],
        signed["tool_calls"][0]["extra_content"]
    );
}

#[tokio::test]
async fn reasoning_that_format_2_stored_still_goes_back() {
    let stored = json!({ "role": "assistant", "text": "ok", "reasoning": [{ "provider": "openai", "text": "hmm" }] });
    let api = Api::start([]).await;
    api.ask(compatible, Request::new([serde_json::from_value(stored).unwrap()])).await.unwrap_err();
    assert_eq!(api.body(0)["messages"][0]["reasoning_content"], "hmm");
}

#[tokio::test]
async fn anthropics_own_tools_go_on_after_a_pause_and_go_back_in_their_order() {
    let text = |text| json!({ "type": "text", "text": text });
    let search = |input| json!({ "type": "server_tool_use", "id": "s", "name": "web_search", "input": input });
    let found = json!({ "type": "web_search_tool_result", "tool_use_id": "s", "content": [{ "encrypted_content": "eA" }] });
    let citation = json!({ "type": "web_search_result_location", "encrypted_index": "eQ" });
    let responses = || {
        let query = json!({ "type": "input_json_delta", "partial_json": "{\"query\":\"tea\"}" });
        let summary = json!({ "type": "compaction_delta", "content": "so far" });
        let first = vec![
            (json!({ "type": "compaction", "content": null }), vec![summary]),
            (text("PIN 1234. "), vec![]),
            (search(json!({})), vec![query]),
        ];
        let cites = json!({ "type": "citations_delta", "citation": citation });
        let second = vec![
            (found.clone(), vec![]),
            (text(""), vec![cites, json!({ "type": "text_delta", "text": "Tea." })]),
        ];
        vec![events(anthropic(first, "pause_turn")), events(anthropic(second, "end_turn"))]
    };
    let (reply, body) = sent_back(Provider::anthropic, responses(), |_| ()).await;
    assert_eq!(
        (&*reply.text, reply.tool_calls.len(), reply.usage.unwrap().total()),
        ("PIN 1234. Tea.", 0, 60)
    );
    let expected = json!([
        { "type": "compaction", "content": "so far" },
        text("PIN 1234. "),
        search(json!({ "query": "tea" })),
        found,
        { "type": "text", "text": "Tea.", "citations": [citation] },
    ]);
    assert_eq!(body["messages"][1]["content"], expected);

    let (_, body) =
        sent_back(Provider::anthropic, responses(), |reply| reply.text = "Éé".into()).await;
    assert!(!body.to_string().contains("1234") && body.to_string().contains("Éé"));
}

#[tokio::test]
async fn geminis_arguments_can_come_in_pieces_and_its_image_becomes_an_attachment() {
    let partial = |path, key: &str, value: Value| json!({ "partialArgs": [{ "jsonPath": path, key: value }], "willContinue": true });
    let pieces = [
        json!({ "name": "ship", "willContinue": true }),
        partial("$.stops[0].city", "stringValue", "Os".into()),
        partial("$.stops[0].city", "stringValue", "lo".into()),
        partial("$['kg.net']", "numberValue", 2.into()),
        json!({}),
        json!({ "name": "track" }),
    ];
    let frames = pieces.map(|piece| gemini(json!([{ "functionCall": piece }]), None));
    let got = reply(
        Provider::gemini,
        events(frames.into_iter().chain([gemini(json!([]), Some("STOP"))])),
    )
    .await;
    assert_eq!(
        calls_in(&got.unwrap()),
        json!([["ship", { "stops": [{ "city": "Oslo" }], "kg.net": 2 }], ["track", {}]])
    );

    let code = json!({ "executableCode": { "language": "PYTHON", "code": "plot()" } });
    let image = json!({ "inlineData": { "mimeType": "image/png", "data": "cG5n" }, "thoughtSignature": "c2ln" });
    let api = Api::start(
        [json!([code, image]), json!([{ "text": "ok" }])]
            .map(|parts| events([gemini(parts, Some("STOP"))])),
    )
    .await;
    let thread = on_thread(Assistant::new(api.model(Provider::gemini)));
    let drawn = done(thread.run(say("draw")).await).messages.remove(1);
    assert_eq!(thread.load(&drawn.attachments[0]).await.unwrap(), b"png");
    done(thread.run(say("thanks")).await);
    let image = json!({ "inline_data": { "mime_type": "image/png", "data": "cG5n" }, "thoughtSignature": "c2ln" });
    assert_eq!(api.body(1)["contents"][1]["parts"], json!([code, image]));
}

#[tokio::test]
async fn usage_is_what_is_billed_and_tells_its_kinds_apart() {
    let chat = |counts| {
        events([json!({ "choices": [{ "delta": { "content": "ok" } }] }), counts, json!("[DONE]")])
    };
    let only_in_total = json!({
        "prompt_tokens": 20, "completion_tokens": 3, "total_tokens": 50,
        "prompt_tokens_details": { "cached_tokens": 8 }, "completion_tokens_details": { "reasoning_tokens": 27 },
    });
    let mut compacted = anthropic_text("ok", "end_turn");
    compacted[4]["usage"]["iterations"] = json!([
        { "input_tokens": 900, "output_tokens": 40 },
        { "input_tokens": 12, "cache_read_input_tokens": 8, "output_tokens": 10 },
    ]);
    let falls = [
        json!({ "usageMetadata": { "promptTokenCount": 99 } }),
        gemini(json!([{ "text": "ok" }]), Some("STOP")),
    ];
    let cases: [(Connect, _, _); 4] = [
        (compatible, chat(json!({ "usage": only_in_total })), [20, 30, 8, 27]),
        (
            compatible,
            chat(json!({ "x_groq": { "usage": { "prompt_tokens": 2, "completion_tokens": 1 } } })),
            [2, 1, 0, 0],
        ),
        (Provider::anthropic, events(compacted), [920, 50, 8, 0]),
        (Provider::gemini, events(falls), [20, 10, 0, 6]),
    ];
    for (connect, response, expected) in cases {
        let usage = reply(connect, response).await.unwrap().usage.unwrap();
        assert_eq!(
            [usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.reasoning_tokens],
            expected
        );
    }
}

#[tokio::test]
async fn an_error_has_its_kind_and_only_a_busy_server_is_asked_again() {
    let status = |code, error| {
        (StatusCode::from_u16(code).unwrap(), json!({ "error": error }).to_string()).into_response()
    };
    let in_stream = |error| events([json!({ "error": error })]);
    let failed = json!({ "type": "response.failed", "response": { "error": { "code": "context_length_exceeded" } } });
    let daily = json!({ "details": [{ "violations": [{ "quotaId": "GenerateRequestsPerDayPerProject" }] }] });
    let quoted = json!({ "status_code": 400, "failed_generation": "prompt is too long" });
    let cases: [(Connect, _, _); 12] = [
        (compatible, status(429, json!({ "code": "insufficient_quota" })), "NoQuota"),
        (compatible, status(402, json!("pay up")), "NoQuota"),
        (compatible, status(401, json!({})), "BadKey"),
        (compatible, status(400, json!({ "code": "content_filter" })), "Refused"),
        (compatible, in_stream(json!({ "code": 400 })), "Invalid"),
        (compatible, in_stream(quoted), "Invalid"),
        (compatible, in_stream(json!({ "code": 502 })), "Unavailable"),
        (Provider::openai, events([failed]), "TooLong"),
        (
            Provider::anthropic,
            status(400, json!({ "message": "Your credit balance is too low." })),
            "NoQuota",
        ),
        (
            Provider::gemini,
            status(400, json!({ "details": [{ "reason": "API_KEY_INVALID" }] })),
            "BadKey",
        ),
        (Provider::gemini, status(429, daily), "NoQuota"),
        (Provider::gemini, events([gemini(json!([]), Some("MODEL_ARMOR"))]), "Refused"),
    ];
    for (connect, response, kind) in cases {
        let error = format!("{:?}", reply(connect, response).await.unwrap_err());
        assert!(error.starts_with(kind), "{error} is not {kind}");
    }
    let api = Api::start([status(429, json!({ "code": "insufficient_quota" }))]).await;
    on_thread(Assistant::new(api.model(compatible))).run(say("hi")).await.unwrap_err();
    assert_eq!(api.requests.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn what_a_model_says_before_its_json_is_no_part_of_the_value() {
    let message =
        |text| json!({ "type": "message", "content": [{ "type": "output_text", "text": text }] });
    let api =
        Api::start([responses(json!([message("Checking."), message("{\"value\": 4}")]))]).await;
    assert_eq!(decoded::<u8>(api.model(Provider::openai), "hi").await, 4);
}
