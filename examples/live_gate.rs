//! The release gate with a real model as each reviewer, on any OpenAI-compatible endpoint:
//!
//! ```text
//! cargo run --features live --example live_gate -- --url http://127.0.0.1:8080/v1 --model NAME [FOLDER]
//! ```
//!
//! A reply that is refused, cut off or malformed is a failed report, so the gate holds.

#[path = "release_gate/src/graph.rs"]
mod graph;

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::Parser;
use schemars::JsonSchema;
use serde::Deserialize;
use state_agent::{Provider, Request, decode};
use state_core::EventKind;
use state_core::prelude::*;

use graph::{Finding, Verdict, gate};

#[derive(Parser)]
struct Options {
    /// The API's base, such as http://127.0.0.1:8080/v1.
    #[arg(long)]
    url: String,
    #[arg(long, env = "OPENAI_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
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

/// A finding, as the model is asked for it.
#[derive(Deserialize, JsonSchema)]
struct Judgement {
    #[schemars(extend("enum" = ["ship", "hold", "roll_back"]), with = "String")]
    verdict: Verdict,
    #[schemars(length(max = 80))]
    reason: String,
}

async fn review(text: String, cx: NodeContext) -> NodeResult<Finding> {
    let subject = cx.task().node;
    let task = format!("You review the {subject} of a release. Give a verdict and a short reason.");
    let request =
        Request::new([Message::system(task), Message::user(text)]).repairs(1).for_user(true);
    let Judgement { verdict, reason } =
        decode(&cx, "judgement", cx.dependency::<Provider>()?, request).await?;
    Ok(Finding { verdict, reason })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let model =
        Provider::openai_compatible(&options.url, &options.model).max_tokens(options.max_tokens);
    let model = options.api_key.iter().fold(model, |model, key| model.api_key(key));
    let graph = graph::graph(review)?.provide(model);
    let run = graph.invoke(gate::Folder(options.folder)).budget("tokens", options.budget);
    let mut events = run.deadline(SystemTime::now() + Duration::from_secs(900)).stream();
    while let Some(event) = events.next().await {
        match event.kind {
            EventKind::Custom { task, value, .. } => eprintln!("{task}: {}", value["text"]),
            EventKind::Charged { task, amount, unit, .. } => {
                println!("{task} used {amount} {unit}")
            }
            _ => {}
        }
    }
    println!("{}", events.finish().await?);
    Ok(())
}
