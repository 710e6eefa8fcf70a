//! Times the Rust peers and the hand-written floor. The workloads are defined in `docs/performance.md`.

mod adk;
mod cognis;
mod floor;
mod harness;
mod juncture;
mod langgraph_rs;
mod postgres;

use anyhow::{Result, bail};
use harness::{print_line, report};

const USAGE: &str = "usage: peers SYSTEM WORKLOAD...; `scripts/compare` runs them all";

#[tokio::main]
async fn main() -> Result<()> {
    // Run on a worker thread, so that systems which spawn tasks pay for no extra thread hop.
    tokio::spawn(run(std::env::args().skip(1).collect())).await?
}

async fn run(args: Vec<String>) -> Result<()> {
    let Some((system, workloads)) = args.split_first().filter(|(_, rest)| !rest.is_empty()) else {
        bail!(USAGE);
    };
    for workload in workloads {
        match system.as_str() {
            "floor" if workload == "durable_postgres" => {
                print_line(system, workload, postgres::bare_inserts().await);
            }
            dbos if let Some(settings) = dbos.strip_prefix("dbos-") => {
                print_line(system, workload, postgres::dbos_queue(settings).await);
            }
            "floor" | "floor-spawn" => report::<floor::Floor>(system, workload).await?,
            "cognis" if workload.ends_with("_yield") => {
                report::<cognis::Cognis<true>>(system, workload).await?;
            }
            "cognis" => report::<cognis::Cognis<false>>(system, workload).await?,
            "cognis-arc" => report::<cognis::CognisArc>(system, workload).await?,
            "juncture" => report::<juncture::Juncture>(system, workload).await?,
            "adk" | "adk-delta" | "adk-keep-last" => report::<adk::Adk>(system, workload).await?,
            "langgraph-rs" => report::<langgraph_rs::LanggraphRs>(system, workload).await?,
            _ => bail!("unknown system `{system}`\n{USAGE}"),
        }
    }
    Ok(())
}
