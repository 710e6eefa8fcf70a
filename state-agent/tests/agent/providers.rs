//! The wire formats on a scripted server, and a real model behind llama.cpp.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use state_agent::{Part, Provider, decode};
use state_core::EventKind;

use crate::kit::*;
use crate::servers::*;

/// Runs a turn in which `pay` is called with 5 and then with no amount.
async fn turn(model: Provider, tokens: u64) -> Vec<Message> {
    let thread = on_thread(
        Assistant::new(model).instructions("be brief").tool(Bank::default().tool_over(9)),
    );
    let picture = thread.attach("image/png", b"png").await.unwrap();
    let asked = Message::user("hi").with_name("ana").with_attachment(picture);
    let messages = done(thread.run(chat::Messages(asked)).await).messages;
    assert_eq!(results(&messages)[0], "paid 5");
    assert_has(&results(&messages)[1], &["!", "cents"]);
    assert_eq!(messages.last().unwrap().text, "done");
    assert_eq!(thread.view(None).await.unwrap().spent.total("tokens"), tokens);
    messages
}

#[tokio::test]
async fn openai_calls_arrive_in_pieces_and_go_back_with_their_results() {
    let piece =
        |index, rest: Value| json!({ "tool_calls": [{ "index": index, "function": rest }] });
    let head = |index, id| json!({ "tool_calls": [{ "index": index, "id": id, "type": "function", "function": { "name": "pay", "arguments": "" } }] });
    let deltas = [
        json!({ "role": "assistant", "content": null, "reasoning_content": "hmm" }),
        head(0, "c1"),
        piece(0, json!({ "arguments": "{\"cen" })),
        piece(0, json!({ "arguments": "ts\": 5}" })),
        head(1, "c2"),
    ];
    let api = Api::start([openai(deltas, "tool_calls"), openai_text("done")]).await;
    let messages =
        turn(Provider::openai_compatible(&api.url, "mistral-medium").api_key("k"), 60).await;
    assert_eq!(messages[1].usage, Some(Usage::new(20, 10)));

    let (path, headers, body) = api.requests.lock().unwrap().remove(1);
    assert_eq!(
        (&*path, headers["authorization"].to_str().unwrap()),
        ("/v1/chat/completions", "Bearer k")
    );
    assert_eq!((&body["model"], body.get("reasoning_effort")), (&json!("mistral-medium"), None));
    assert_eq!(body["tools"][0]["function"]["parameters"]["required"], json!(["cents"]));
    let call = |id, arguments| json!({ "type": "function", "id": id, "function": { "name": "pay", "arguments": arguments } });
    let picture =
        json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,cG5n" } });
    let expected = json!([
        { "role": "system", "content": "be brief" },
        { "role": "user", "content": [{ "type": "text", "text": "ana: hi" }, picture] },
        { "role": "assistant", "content": "", "reasoning_content": "hmm", "tool_calls": [call("c1", "{\"cents\":5}"), call("c2", "{}")] },
        { "role": "tool", "tool_call_id": "c1", "content": "paid 5" },
        { "role": "tool", "tool_call_id": "c2", "content": format!("Error: {}", messages[3].text) },
    ]);
    assert_eq!(body["messages"], expected);
}

#[tokio::test]
async fn anthropic_gets_its_signed_and_redacted_thinking_back_unchanged() {
    let tool_use =
        |id, input| json!({ "type": "tool_use", "id": id, "name": "pay", "input": input });
    let redacted = json!({ "type": "redacted_thinking", "data": "c2VjcmV0" });
    let thought = vec![
        json!({ "type": "thinking_delta", "thinking": "hmm" }),
        json!({ "type": "signature_delta", "signature": "c2ln" }),
    ];
    let arguments = ["{\"cents\"", ": 5}"]
        .map(|part| json!({ "type": "input_json_delta", "partial_json": part }));
    let blocks = vec![
        (json!({ "type": "thinking", "thinking": "" }), thought),
        (redacted.clone(), vec![]),
        (tool_use("t1", json!({})), arguments.into()),
        (tool_use("t2", json!({})), vec![]),
    ];
    let api =
        Api::start([anthropic(blocks, "tool_use"), anthropic_text("done", "end_turn")].map(events))
            .await;
    let messages = turn(Provider::anthropic("claude").base_url(&api.url).api_key("k"), 60).await;

    let (path, headers, body) = api.requests.lock().unwrap().remove(1);
    assert_eq!((&*path, headers["x-api-key"].to_str().unwrap()), ("/v1/messages", "k"));
    assert_eq!(
        (&body["system"][0]["text"], &body["tools"][0]["input_schema"]["type"]),
        (&json!("be brief"), &json!("object"))
    );
    let picture = json!({ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": "cG5n" } });
    let signed = json!({ "type": "thinking", "thinking": "hmm", "signature": "c2ln" });
    let expected = json!([
        { "role": "user", "content": [{ "type": "text", "text": "ana: hi" }, picture] },
        { "role": "assistant", "content": [signed, redacted, tool_use("t1", json!({ "cents": 5 })), tool_use("t2", json!({}))] },
        { "role": "user", "content": [
            { "type": "tool_result", "tool_use_id": "t1", "content": "paid 5" },
            { "type": "tool_result", "tool_use_id": "t2", "content": format!("Error: {}", messages[3].text), "is_error": true },
        ] },
    ]);
    assert_eq!(body["messages"], expected);

    let other = Api::start([openai_text("ok")]).await;
    let input = Vec::from_iter(messages[1..].iter().cloned().map(chat::Messages));
    done(on_thread(Assistant::new(Provider::openai_compatible(&other.url, "m"))).run(input).await);
    assert!(!other.body(0).to_string().contains("hmm"), "reasoning goes only to its own provider");
}

#[tokio::test]
async fn gemini_gets_each_signature_back_on_its_own_part() {
    let first = json!({ "functionCall": { "name": "pay", "args": { "cents": 5 } }, "thoughtSignature": "b25l" });
    let second = json!({ "functionCall": { "name": "pay", "args": {} } });
    let text = json!({ "text": "paying", "thoughtSignature": "dHdv" });
    let calls = [gemini(json!([text, first]), None), gemini(json!([second]), Some("STOP"))];
    let api =
        Api::start([events(calls), events([gemini(json!([{ "text": "done" }]), Some("STOP"))])])
            .await;
    let messages = turn(Provider::gemini("gemini-3-pro").base_url(&api.url).api_key("k"), 60).await;

    let (path, headers, body) = api.requests.lock().unwrap().remove(1);
    assert_eq!(path, "/v1/models/gemini-3-pro:streamGenerateContent?alt=sse");
    assert_eq!(headers["x-goog-api-key"], "k");
    assert_eq!(body["tools"][0]["functionDeclarations"][0]["name"], "pay");
    let response = |content| json!({ "functionResponse": { "name": "pay", "response": { "name": "pay", "content": content } } });
    let expected = json!([
        { "role": "user", "parts": [{ "text": "ana: hi" }, { "inline_data": { "mime_type": "image/png", "data": "cG5n" } }] },
        { "role": "model", "parts": [text, first, second] },
        { "role": "user", "parts": [response("paid 5".into()), response(format!("Error: {}", messages[3].text))] },
    ]);
    assert_eq!(body["contents"], expected);
}

#[tokio::test]
async fn the_responses_api_gets_each_of_its_items_back_in_order() {
    let call = |id, arguments| json!({ "type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": "pay", "arguments": arguments });
    let text = json!([{ "type": "output_text", "text": "paying", "annotations": [] }]);
    let items = [
        json!({ "type": "reasoning", "id": "rs", "summary": [{ "type": "summary_text", "text": "hmm" }], "encrypted_content": "c2ln" }),
        json!({ "type": "web_search_call", "id": "ws", "status": "completed" }),
        call("c1", "{\"cents\":5}"),
        json!({ "type": "message", "id": "msg", "role": "assistant", "phase": "commentary", "content": text }),
        call("c2", "{}"),
    ];
    let api = Api::start([responses(json!(items)), responses_text("done")]).await;
    let messages = turn(api.model(Provider::openai), 60).await;
    assert_eq!((&*messages[1].text, messages[1].usage.unwrap().cached_tokens), ("paying", 8));

    let (path, _, body) = api.requests.lock().unwrap().remove(1);
    assert_eq!(
        (&*path, &body["store"], &body["tools"][0]["name"]),
        ("/v1/responses", &json!(false), &json!("pay"))
    );
    let input = body["input"].as_array().unwrap();
    assert_eq!(
        (&input[1]["content"][1]["image_url"], &input[2..7]),
        (&json!("data:image/png;base64,cG5n"), &items[..])
    );
    assert_eq!(
        input[7],
        json!({ "type": "function_call_output", "call_id": "c1", "output": "paid 5" })
    );
}

#[tokio::test]
async fn a_tool_keeps_its_gate_under_a_name_that_a_provider_has_for_its_own() {
    let block = json!({ "type": "tool_use", "id": "t", "name": "web_search", "input": {} });
    let delta = json!({ "type": "input_json_delta", "partial_json": "{\"cents\": 1}" });
    let api = Api::start([events(anthropic(vec![(block, vec![delta])], "tool_use"))]).await;
    let search = Tool::gated("web_search", "", async |_: Ticket<Pay>, _| Ok(()));
    let agent =
        Assistant::new(Provider::anthropic("claude").base_url(&api.url).api_key("k")).tool(search);
    assert_eq!(asked(on_thread(agent).run(say("hi")).await).payload["tool"], "web_search");
    assert_eq!(api.body(0)["tools"][0].get("type"), None);
}

/// How one attempt fails, and what it has reported by then.
async fn failure(provider: fn(&str) -> Provider, response: Response) -> (ModelError, u64) {
    let api = Api::start([response]).await;
    let model = provider("m").base_url(&api.url).api_key("k");
    let mut parts = model.stream(Request::new([Message::user("hi")])).collect::<Vec<_>>().await;
    let error = parts.pop().unwrap().unwrap_err();
    let usage = parts
        .iter()
        .filter_map(|part| if let Ok(Part::Usage(usage)) = part { Some(usage) } else { None });
    (error, usage.map(Usage::total).max().unwrap_or(0))
}

#[tokio::test]
async fn a_reply_that_is_cut_off_or_refused_is_an_error_and_still_has_its_cost() {
    let half = || json!({ "content": "half" });
    let unfinished = json!({ "choices": [{ "delta": half(), "finish_reason": null }] });
    let overloaded = json!({ "type": "error", "error": { "type": "overloaded_error" } });
    let begun = || anthropic_text("half", "end_turn").into_iter().take(3);
    let from_gemini = |reason| events([gemini(json!([{ "text": "half" }]), reason)]);
    let cases: [(Connect, _, _, _); 14] = [
        (compatible, openai([half()], "length"), "cut off (length)", 30),
        (compatible, openai([half()], "content_filter"), "refused", 30),
        (compatible, openai([json!({ "refusal": "I cannot" })], "stop"), "refused: I cannot", 30),
        (compatible, openai([half()], "tool_calls"), "sent no call", 30),
        (compatible, events([unfinished.clone()]), "cut off in transit", 0),
        (compatible, events([unfinished, json!("[DONE]")]), "cut off in transit", 0),
        (
            Provider::anthropic,
            events(anthropic_text("half", "max_tokens")),
            "cut off (max_tokens)",
            30,
        ),
        (Provider::anthropic, events(anthropic_text("half", "refusal")), "refused", 30),
        (Provider::anthropic, events(begun()), "cut off in transit", 21),
        (Provider::anthropic, events(begun().chain([overloaded])), "unavailable: {", 21),
        (Provider::gemini, from_gemini(Some("MAX_TOKENS")), "cut off (MAX_TOKENS)", 30),
        (Provider::gemini, from_gemini(Some("SAFETY")), "refused: SAFETY", 30),
        (Provider::gemini, from_gemini(None), "cut off in transit", 30),
        (
            Provider::gemini,
            events([json!({ "promptFeedback": { "blockReason": "OTHER" } })]),
            "refused: OTHER",
            0,
        ),
    ];
    for (provider, response, expected, tokens) in cases {
        let (error, reported) = failure(provider, response).await;
        assert_has(&error.to_string(), &[expected]);
        assert_eq!(reported, tokens, "{error}");
    }
}

#[tokio::test]
async fn a_status_says_whether_and_when_to_try_again() {
    let status = |code, after: &str, body: Value| {
        (StatusCode::from_u16(code).unwrap(), [("retry-after", after.to_owned())], body.to_string())
            .into_response()
    };
    let wait = async |response| match failure(compatible, response).await.0 {
        ModelError::Unavailable { retry_after, .. } => Ok(retry_after.map(|wait| wait.as_secs())),
        other => Err(other.to_string()),
    };
    assert_eq!(wait(status(429, "7", json!({}))).await, Ok(Some(7)));
    assert_eq!(wait(status(529, "soon", json!({}))).await, Ok(None));
    assert!(
        wait(status(503, "Fri, 31 Dec 9999 23:59:59 GMT", json!({}))).await.unwrap()
            > Some(1 << 30)
    );
    let details = json!({ "error": { "details": [{}, { "retryDelay": "37s" }] } });
    assert_eq!(wait(status(429, "", details)).await, Ok(Some(37)));
    assert_has(&wait(status(401, "7", json!("bad key"))).await.unwrap_err(), &["401", "bad key"]);
}

#[tokio::test]
async fn a_silent_server_is_an_error_in_bounded_time() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let model = compatible("m").base_url(&format!("http://{}", silent.local_addr().unwrap()));
    let model = model.patience(Duration::from_millis(50));
    let part = model.stream(Request::new([Message::user("hi")])).next().await.unwrap();
    assert_has(&part.unwrap_err().to_string(), &["unavailable", "timed out"]);
}

/// The model is too small to answer well, so only the shape is checked.
#[tokio::test]
#[ignore = "needs a model; run scripts/test-services model"]
async fn a_real_model_streams_text_and_fills_a_schema() {
    #[derive(Deserialize, JsonSchema)]
    struct Fact {
        #[expect(dead_code, reason = "either answer will do")]
        is_true: bool,
    }
    let model = Provider::openai_compatible(&service("TEST_MODEL"), "test").temperature(0.0);
    let thread = on_thread(
        Assistant::new(model.clone().max_tokens(200)).instructions("Answer in one sentence."),
    );
    let (mut events, mut streamed) =
        (thread.run(say("What is the capital of France?")).stream(), Vec::new());
    while let Some(event) = events.next().await {
        if let EventKind::Custom { value, .. } = event.kind {
            streamed.push(value["text"].as_str().unwrap().to_owned());
        }
    }
    let reply = done(events.finish().await).messages.remove(1);
    assert!(streamed.len() > 1 && streamed.concat() == reply.text, "{streamed:?}");
    assert_eq!(
        thread.view(None).await.unwrap().spent.total("tokens"),
        reply.usage.unwrap().total()
    );

    // This server has three of the APIs.
    for connect in [Provider::openai, Provider::anthropic] {
        let model = connect("test").base_url(&service("TEST_MODEL")).api_key("k").temperature(0.0);
        let agent = Assistant::new(model.max_tokens(200)).instructions("Answer in one sentence.");
        let thread = on_thread(agent);
        for _ in 0..2 {
            let reply = done(thread.run(say("What is the capital of France?")).await)
                .messages
                .pop()
                .unwrap();
            assert!(!reply.text.is_empty() && reply.usage.unwrap().input_tokens > 10, "{reply:?}");
        }
    }
    let overflow = model.stream(Request::new([Message::user("word ".repeat(5_000))])).next().await;
    assert!(matches!(overflow, Some(Err(ModelError::TooLong(_)))), "{overflow:?}");

    let judge = async |_, cx: NodeContext| {
        let request = Request::new([Message::user("Is water wet? Answer in JSON.")]);
        decode::<Fact>(&cx, "fact", cx.dependency::<Provider>()?, request).await.map(drop)
    };
    let graph =
        Graph::<Chat>::builder().node("n", judge).edge(START, "n").edge("n", END).build().unwrap();
    graph.clone().provide(model.clone().max_tokens(60)).invoke(()).await.unwrap();
    assert_has(
        &graph.provide(model.max_tokens(2)).invoke(()).await.unwrap_err().to_string(),
        &["cut off"],
    );
}

/// `TEST_OPENAI`, `TEST_ANTHROPIC` and `TEST_GEMINI` can name other models.
#[tokio::test]
#[ignore = "needs OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY, and costs money"]
async fn each_paid_provider_whose_key_is_set_calls_a_tool_and_fills_a_schema() {
    let all: [(_, Connect, _); 3] = [
        ("OPENAI", Provider::openai, "gpt-5-mini"),
        ("ANTHROPIC", Provider::anthropic, "claude-haiku-4-5"),
        ("GEMINI", Provider::gemini, "gemini-flash-latest"),
    ];
    let has_key = |name| std::env::var_os(format!("{name}_API_KEY")).is_some();
    assert!(all.iter().any(|(name, ..)| has_key(name)), "no key is set");
    for (name, connect, model) in all.iter().filter(|(name, ..)| has_key(name)) {
        let model = connect(&std::env::var(format!("TEST_{name}")).unwrap_or(model.to_string()));
        let thread = on_thread(Assistant::new(model.clone()).tool(Bank::default().tool_over(999)));
        assert_eq!(done(thread.run(say("Pay 240 cents, once.")).await).receipts, [240], "{name}");
        let primes = decoded::<Vec<u32>>(model, "List the first three primes.").await;
        assert_eq!(primes, [2, 3, 5], "{name}");
    }
}
