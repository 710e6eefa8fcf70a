//! A research team under a budget: `cargo run -p state-agent --example research -- --help`.

mod graph;
mod script;
#[path = "../support/mod.rs"]
mod support;

use anyhow::Context;
use clap::Parser;
use state_core::prelude::*;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let flags = support::Flags::parse();
    let [model, _] = flags.models(script::model());
    let thread = graph::graph(model, script::search())?.thread(&Threads::in_memory(), "study");
    let request = flags.request.as_deref().unwrap_or("Should we stock tea or coffee?");
    let run = thread.run(graph::study::Messages(Message::user(request))).budget("tokens", 50_000);
    let study = flags.finish(&thread, run.await?, "Speed.").await?;
    let graph::Report { answer, sources } = study.report.context("it has no report")?;
    println!("{}", state_core::printable(&format!("{answer} ({})", sources.join(", "))));
    Ok(())
}
