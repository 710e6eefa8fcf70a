//! Reads conformance cases from standard input, one a line, and prints their results.

use std::io::Write;

use anyhow::Result;
use clap::Parser;
use serde_json::json;
use state_conformance::{Case, run_case};
use state_core::Threads;
use state_store::Access;

#[derive(Parser)]
struct Options {
    /// `memory`, the path of a SQLite file, or a postgres:// URL. A thread with a case's name is replaced.
    #[arg(long, default_value = "memory")]
    store: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let (options, memory) = (Options::parse(), Threads::in_memory());
    let open = async || match options.store.as_str() {
        "memory" => Ok(memory.clone()),
        location => Ok(state_store::open(location, Access::Create).await?),
    };
    for case in serde_json::Deserializer::from_reader(std::io::stdin().lock()).into_iter::<Case>() {
        let case = case?;
        let results = run_case(&case, &open).await.unwrap_or_else(|error| {
            eprintln!("{}: {error:#}", case.name);
            Vec::new()
        });
        writeln!(std::io::stdout(), "{}", json!({ "name": case.name, "results": results }))?;
    }
    Ok(())
}
