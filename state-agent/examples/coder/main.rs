//! A coding agent, whose files live in its thread: `cargo run -p state-agent --example coder -- --help`.

mod graph;
mod script;
#[path = "../support/mod.rs"]
mod support;

use clap::Parser;
use state_core::prelude::*;
use state_core::printable;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let flags = support::Flags::parse();
    let [model, spare] = flags.models(script::model());
    let thread = graph::graph(model, spare)?.thread(&Threads::in_memory(), "project");
    let request = Message::user(flags.request.as_deref().unwrap_or("Add a program that greets."));
    let run =
        thread.run(graph::project::Messages(request)).caller(serde_json::json!({ "name": "you" }));
    let project = flags.finish(&thread, run.await?, "yes").await?;
    for (path, text) in &project.files.contents {
        println!("== {}", printable(path));
        text.lines().for_each(|line| println!("{}", printable(line)));
    }
    println!("{}", printable(project.messages.last().map_or("", |reply| &reply.text)));
    Ok(())
}
