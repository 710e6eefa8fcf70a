//! What goes into a request: options, caching, schemas, the choice of a tool, and attachments.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use state_agent::conversation::estimate_tokens;
use state_agent::{Provider, ToolChoice};

use crate::kit::*;
use crate::servers::*;

/// The body that the model sends for an agent with one tool.
async fn body(model: Provider, tool: Tool) -> Value {
    let api = Api::start([]).await;
    let agent =
        Assistant::new(model.base_url(&api.url).api_key("k")).instructions("be brief").tool(tool);
    on_thread(agent).run(say("hi")).await.unwrap_err();
    api.body(0)
}

fn echo() -> Tool {
    Tool::new("echo", "", async |pay: Pay, _| Ok(pay))
}

#[tokio::test]
async fn an_option_is_merged_into_what_is_there() {
    let model =
        Provider::gemini("m").max_tokens(9).option("generationConfig", json!({ "topK": 3 }));
    let sent = body(model.option("tools", json!([{ "googleSearch": {} }])), echo()).await;
    assert_eq!(sent["generationConfig"], json!({ "maxOutputTokens": 9, "topK": 3 }));
    assert_eq!(
        (&sent["tools"][0]["functionDeclarations"][0]["name"], &sent["tools"][1]),
        (&json!("echo"), &json!({ "googleSearch": {} }))
    );
}

#[tokio::test]
async fn caching_is_on_unless_an_option_removes_it() {
    let sent =
        body(Provider::anthropic("m").option("cache_control", json!({ "ttl": "1h" })), echo())
            .await;
    let mark = json!({ "type": "ephemeral", "ttl": "1h" });
    assert_eq!((&sent["cache_control"], &sent["system"][0]["cache_control"]), (&mark, &mark));
    // OpenAI caches unless it is told how.
    for model in [
        Provider::anthropic("m").option("cache_control", Value::Null),
        compatible("gpt-5.6"),
        Provider::openai("gpt-5.6"),
    ] {
        assert!(!body(model, echo()).await.to_string().contains("cache"));
    }
}

#[tokio::test]
async fn no_key_is_made_up_and_none_follows_a_redirect_to_another_server() {
    let other = Api::start([]).await;
    let api = Api::start([Redirect::temporary(&other.url).into_response()]).await;
    let agent = Assistant::new(Provider::openai_compatible(&api.url, "m").header("x-team", "a"));
    assert_has(&on_thread(agent).run(say("hi")).await.unwrap_err().to_string(), &["307"]);
    let headers = api.requests.lock().unwrap().remove(0).1;
    assert!(!headers.contains_key("authorization") && headers["x-team"] == "a");
    assert!(other.requests.lock().unwrap().is_empty());
}

#[tokio::test]
async fn a_request_can_force_or_forbid_a_tool() {
    let expected = [
        (
            "/tool_choice",
            json!({ "type": "function", "function": { "name": "echo" } }),
            json!("none"),
        ),
        ("/tool_choice", json!({ "type": "function", "name": "echo" }), json!("none")),
        ("/tool_choice", json!({ "type": "tool", "name": "echo" }), json!({ "type": "none" })),
        (
            "/toolConfig/functionCallingConfig",
            json!({ "mode": "ANY", "allowedFunctionNames": ["echo"] }),
            json!({ "mode": "NONE" }),
        ),
    ];
    for ((connect, _), (place, named, forbidden)) in each_api("").into_iter().zip(expected) {
        for (choice, expected) in
            [(ToolChoice::Named("echo".into()), named), (ToolChoice::Forbidden, forbidden)]
        {
            let (api, mut request) = (Api::start([]).await, Request::new([Message::user("hi")]));
            (request.tools, request.tool_choice) = (vec![echo().spec()], choice);
            api.ask(connect, request).await.unwrap_err();
            assert_eq!(api.body(0).pointer(place), Some(&expected));
        }
    }
    // Some servers ignore the choice.
    let bank = Bank::default();
    let agent = Assistant::new(then_done(pay(1))).tool(bank.tool_over(9)).prepare(
        |turn, _: Reads<chat::Topic>, _| {
            turn.tool_choice = ToolChoice::Forbidden;
            Ok(())
        },
    );
    done(on_thread(agent).run(say("hi")).await);
    assert!(bank.paid().is_empty());
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Size {
    /// A cup.
    Small,
    /// A pot.
    Large { litres: u8 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Order {
    minimum: u32,
    sizes: Vec<Size>,
    note: Option<String>,
}

/// Holds a schema to what both OpenAI's strict mode and Anthropic document.
fn assert_enforceable(schema: &Value) {
    assert!(schema.get("oneOf").is_none() && schema["format"] != "uint32", "{schema}");
    let fields = schema["properties"].as_object().cloned().unwrap_or_default();
    if schema["type"] == "object" {
        assert_eq!(
            (&schema["additionalProperties"], &schema["required"]),
            (&json!(false), &json!(Vec::from_iter(fields.keys())))
        );
    }
    let variants = schema["anyOf"].as_array().into_iter().flatten();
    fields.values().chain(variants).chain(schema.get("items")).for_each(assert_enforceable);
}

/// The four requests that `decode` makes, where each API gives `said`.
async fn decodes<T>(said: &str, value: T) -> Vec<Value>
where
    T: Serialize
        + serde::de::DeserializeOwned
        + JsonSchema
        + PartialEq
        + std::fmt::Debug
        + Send
        + 'static,
{
    let mut bodies = Vec::new();
    for (connect, response) in each_api(said) {
        let api = Api::start([response]).await;
        assert_eq!(decoded::<T>(api.model(connect), "hi").await, value);
        bodies.push(api.body(0));
    }
    bodies
}

#[tokio::test]
async fn decode_sends_each_provider_a_schema_that_it_takes() {
    let order =
        || Order { minimum: 2, sizes: vec![Size::Small, Size::Large { litres: 1 }], note: None };
    let of_struct = decodes(&json!(order()).to_string(), order()).await;
    let of_list = decodes(r#"{"value": [1, 2]}"#, vec![1_u32, 2]).await;
    let of_enum = decodes(r#"{"value": "Small"}"#, Size::Small).await;
    for sent in [&of_struct, &of_list, &of_enum] {
        let formats = [
            &sent[0]["response_format"]["json_schema"],
            &sent[1]["text"]["format"],
            &sent[2]["output_config"]["format"],
        ];
        for format in formats {
            assert_eq!(format["schema"]["type"], "object");
            assert_enforceable(&format["schema"]);
        }
        assert!(formats[0]["strict"] == true && !formats[2].to_string().contains("\"minimum\":0"));
        assert!(!sent[3].to_string().contains("\"const\""));
    }
    let of_map =
        decodes("```json\n{\"value\": 1}\n```", BTreeMap::from([("value".to_owned(), 1_u32)]))
            .await;
    assert_eq!(
        (&of_map[1]["text"]["format"]["strict"], of_map[2].get("output_config")),
        (&json!(false), None)
    );
    assert_has(of_map[2]["system"][0]["text"].as_str().unwrap(), &["additionalProperties"]);

    let api = Api::start(
        ["{\"value\": 300}", "{\"value\": 3}"].map(|text| events(anthropic_text(text, "end_turn"))),
    )
    .await;
    assert_eq!(decoded::<u8>(api.model(Provider::anthropic), "hi").await, 3);
}

#[tokio::test]
async fn a_tools_schema_has_no_union_at_its_top() {
    #[derive(Serialize, Deserialize, JsonSchema)]
    #[serde(tag = "kind")]
    enum Change {
        Add { item: String },
        Clear,
    }
    let sent =
        body(Provider::anthropic("m"), Tool::new("change", "", async |_: Change, _| Ok(()))).await;
    let schema = &sent["tools"][0]["input_schema"];
    assert_eq!(
        (&schema["type"], schema.get("oneOf"), &schema["properties"]["item"]["type"]),
        (&json!("object"), None, &json!("string"))
    );
    assert_has(&schema["properties"]["kind"].to_string(), &["Add", "Clear"]);
}

#[tokio::test]
async fn a_refused_attachment_fails_only_the_turn_that_brings_it() {
    let refuse = || (StatusCode::BAD_REQUEST, "could not process image").into_response();
    let api =
        Api::start([openai_text("fine"), refuse(), refuse(), refuse(), openai_text("ok")]).await;
    let thread = on_thread(Assistant::new(api.model(compatible)));
    let show = async |bytes| {
        chat::Messages(
            Message::user("see").with_attachment(thread.attach("image/png", bytes).await.unwrap()),
        )
    };
    done(thread.run(show(b"png").await).await);
    assert_has(
        &thread.run(show(b"bad").await).await.unwrap_err().to_string(),
        &["could not process"],
    );
    done(thread.run(say("never mind")).discard().await);
    let sent = api.body(4).to_string();
    assert!(sent.contains("cG5n") && sent.contains("left out") && !sent.contains("YmFk"), "{sent}");
}

#[tokio::test]
async fn attached_text_counts_as_text_and_is_cut_in_a_result() {
    let dump = Tool::new("pay", "", async |_: Pay, cx: NodeContext| {
        Ok(Output::text("see")
            .with_attachment(cx.attach("application/json", &vec![b'1'; 1 << 20]).await?))
    });
    let api = Api::start([openai_call("pay", json!({ "cents": 1 })), openai_text("ok")]).await;
    let chat =
        done(on_thread(Assistant::new(api.model(compatible)).tool(dump)).run(say("hi")).await);
    let sent = api.body(1).to_string().len() as u64;
    assert!(
        (256 << 10..260 << 10).contains(&sent)
            && estimate_tokens(&chat.messages[2]).abs_diff(sent / 4) < 1_000
    );
}

#[tokio::test]
async fn a_header_replaces_the_usual_one_and_no_error_quotes_the_key() {
    let api =
        Api::start([(StatusCode::UNAUTHORIZED, "wrong key: sk-12345678").into_response()]).await;
    let model =
        api.model(Provider::anthropic).api_key("sk-12345678").header("Anthropic-Version", "2");
    let error = on_thread(Assistant::new(model)).run(say("hi")).await.unwrap_err();
    assert_has(&error.to_string(), &["wrong key: [hidden]"]);
    let headers = api.requests.lock().unwrap().remove(0).1;
    assert_eq!(Vec::from_iter(headers.get_all("anthropic-version")), ["2"]);
}
