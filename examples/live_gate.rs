//! The release gate with a real model as each reviewer, on any OpenAI-compatible endpoint:
//!
//! ```text
//! cargo run --features live --example live_gate -- --url http://127.0.0.1:8080/v1 --model NAME [FOLDER]
//! ```
//!
//! A reply that is refused, cut off or malformed is a failed report, so the gate holds.

#[path = "release_gate/graph.rs"]
mod graph;

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::types::chat::{CreateChatCompletionRequest, FinishReason};
use clap::Parser;
use futures_util::StreamExt;
use serde_json::json;
use state_core::EventKind;
use state_core::prelude::*;

use graph::{Finding, gate};

#[derive(Parser)]
struct Options {
    /// The API's base, such as http://127.0.0.1:8080/v1. A key is read from OPENAI_API_KEY.
    #[arg(long)]
    url: String,
    #[arg(long)]
    model: String,
    /// The most that one reply may have.
    #[arg(long, default_value_t = 200)]
    max_tokens: u32,
    /// The most tokens that the run may spend.
    #[arg(long, default_value_t = 20_000)]
    budget: u64,
    #[arg(default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/release_gate/release"))]
    folder: PathBuf,
}

struct Model {
    client: Client<OpenAIConfig>,
    name: String,
    max_tokens: u32,
}

impl Model {
    fn request(
        &self,
        subject: &str,
        text: &str,
    ) -> serde_json::Result<CreateChatCompletionRequest> {
        let properties = json!({ "verdict": { "enum": ["ship", "hold", "roll_back"] }, "reason": { "type": "string", "maxLength": 80 } });
        let schema = json!({ "type": "object", "properties": properties, "required": ["verdict", "reason"], "additionalProperties": false });
        serde_json::from_value(json!({
            "model": self.name,
            "max_completion_tokens": self.max_tokens,
            "stream_options": { "include_usage": true },
            "response_format": { "type": "json_schema", "json_schema": { "name": "finding", "strict": true, "schema": schema } },
            "messages": [
                { "role": "system", "content": format!("You review the {subject} of a release. Give a verdict and a short reason.") },
                { "role": "user", "content": text },
            ],
        }))
    }
}

async fn review(text: String, cx: NodeContext) -> NodeResult<Finding> {
    let model = cx.dependency::<Model>()?;
    let mut chunks =
        model.client.chat().create_stream(model.request(&cx.task().node, &text)?).await?;
    let (mut reply, mut refusal, mut finish, mut tokens) = (String::new(), String::new(), None, 0);
    while let Some(chunk) = chunks.next().await.transpose()? {
        tokens = chunk.usage.map_or(tokens, |usage| usage.total_tokens);
        for choice in chunk.choices {
            finish = choice.finish_reason.or(finish);
            refusal.extend(choice.delta.refusal);
            if let Some(token) = choice.delta.content {
                cx.emit(&token).await?;
                reply += &token;
            }
        }
    }
    cx.charge("tokens", tokens.into()).await?;
    match finish {
        _ if !refusal.is_empty() => Err(format!("the model refused: {refusal}").into()),
        Some(FinishReason::Stop) => Ok(serde_json::from_str(&reply)
            .map_err(|error| format!("the reply is malformed: {error}"))?),
        other => Err(format!("the reply was cut off ({other:?})").into()),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let client =
        Client::with_config(OpenAIConfig::new().with_api_base(options.url.trim_end_matches('/')));
    let graph = graph::graph(review)?.provide(Model {
        client,
        name: options.model,
        max_tokens: options.max_tokens,
    });
    let run = graph.invoke(gate::Folder(options.folder)).budget("tokens", options.budget);
    let mut events = run.deadline(SystemTime::now() + Duration::from_secs(900)).stream();
    while let Some(event) = events.next().await {
        match event.kind {
            EventKind::Custom { task, value, .. } => eprintln!("{task}: {value}"),
            EventKind::Charged { task, amount, unit, .. } => {
                println!("{task} used {amount} {unit}")
            }
            _ => {}
        }
    }
    println!("{}", events.finish().await?);
    Ok(())
}
