//! `live_gate` on a scripted endpoint, and on a real model.

mod support;

use std::process::Command;

use serde_json::{Value, json};
use support::process::{example, service, stdout};

fn live_gate(url: &str, options: &[&str]) -> Command {
    let mut command = Command::new(example("live_gate"));
    command.args(["--url", url, "--model", "test"]).args(options).env("OPENAI_API_KEY", "none");
    command
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_or_cut_off_or_malformed_reply_holds_the_gate() {
    let ship = json!({ "content": r#"{"verdict": "ship", "reason": "fine"}"# });
    let replies = [
        (ship.clone(), "stop", "decision: ship"),
        (ship, "length", "cut off"),
        (json!({ "content": r#"{"verdict": "yes"}"# }), "stop", "malformed"),
        (json!({ "refusal": "I cannot" }), "stop", "refused: I cannot"),
    ];
    for (delta, finish, expected) in replies {
        let usage = json!({ "prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7 });
        let choices = json!([{ "index": 0, "delta": delta, "finish_reason": finish }]);
        let chunk = json!({ "id": "1", "object": "chat.completion.chunk", "created": 0, "model": "test", "choices": choices, "usage": usage });
        let reply = async move |axum::Json(request): axum::Json<Value>| {
            assert_eq!(request["response_format"]["type"], "json_schema");
            ([("content-type", "text/event-stream")], format!("data: {chunk}\n\ndata: [DONE]\n\n"))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(
                listener,
                axum::Router::new().route("/v1/chat/completions", axum::routing::post(reply)),
            )
            .into_future(),
        );
        let printed = stdout(&mut live_gate(&url, &[]));
        assert!(printed.contains(expected) && printed.contains("tests used 7 tokens"), "{printed}");
        assert_eq!(printed.ends_with("decision: hold\n"), expected != "decision: ship");
    }
}

/// The model is too small to judge well, so only the shape is checked.
#[test]
#[ignore = "needs a model; run scripts/test-services model"]
fn a_real_model_streams_verdicts_and_is_charged() {
    let output = live_gate(&service("TEST_MODEL"), &[]).output().unwrap();
    let [printed, tokens] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && tokens.lines().count() > 9, "{tokens}");
    let judged = printed.lines().filter(|line| {
        ["tests: ", "metrics: ", "changelog: "].iter().any(|name| line.starts_with(name))
    });
    assert!(
        judged.count() > 0
            && printed.matches(" tokens\n").count() >= 3
            && printed.contains("decision: "),
        "{printed}"
    );
    let cut = stdout(&mut live_gate(&service("TEST_MODEL"), &["--max-tokens", "2"]));
    assert!(cut.matches("cut off").count() == 3 && cut.ends_with("decision: hold\n"), "{cut}");
}
