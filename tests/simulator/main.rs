//! Whole threads, simulated from a seed: random graphs, nodes that drift and fail, and an operator
//! who crashes, deploys, forks and restores. A bank and a model of the history check the promise.
//!
//! `SEEDS=17..18 cargo test --test simulator memory` repeats one seed.

mod agent;
mod bank;
mod client;
mod graphs;
mod history;
mod hosts;
mod ledger;
mod nodes;
mod operator;
mod process;
mod reader;
mod secrets;
mod served;
mod stalls;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use operator::Operator;
use state_core::store::{MemoryStore, Store};
use state_store::{Postgres, Sqlite};
use world::World;

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return default };
    let (from, to) = text.split_once("..").expect("SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

/// Returns how often each thing of note happened.
async fn simulate(
    seeds: impl Iterator<Item = u64>,
    store: impl Fn() -> Arc<dyn Store>,
) -> BTreeMap<String, u64> {
    let mut seen = BTreeMap::new();
    for seed in seeds {
        let world = World::new(seed);
        let life = async { Operator::new(&world, store(), format!("t{seed}")).live().await };
        let panicked = AssertUnwindSafe(life).catch_unwind().await.is_err();
        let facts = world.facts();
        if let Some(broken) = facts.broken.as_deref().or(panicked.then_some("a panic")) {
            panic!("seed {seed}: {broken}\n{}", facts.short_trace());
        }
        facts.seen.iter().for_each(|(what, count)| *seen.entry(what.clone()).or_default() += count);
    }
    println!("{seen:#?}");
    seen
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn simulate_in_memory(seeds: impl Iterator<Item = u64>) -> BTreeMap<String, u64> {
    simulate(seeds, || Arc::new(MemoryStore::default())).await
}

#[test]
fn in_memory() {
    let seeds = seeds(0..1_000);
    let many = seeds.end - seeds.start >= 1_000;
    let cores = std::thread::available_parallelism().unwrap().get();
    let shares = Vec::from_iter((0..cores).map(|core| {
        let share = seeds.clone().skip(core).step_by(cores);
        std::thread::spawn(|| simulate_in_memory(share))
    }));
    let seen = BTreeMap::from_iter(shares.into_iter().flat_map(|share| share.join().unwrap()));
    // A change that keeps the simulation from these would leave its checks with nothing to find.
    let expected = "payment, repeated payment, rejection, renewal, call_changed, misfit, busy, \
        pending_work, crash, outage, second holder, fork, edit, prune, restore, discarded write, \
        dropped write, reset, breakpoint, remote call, evidence, memory, inner edit, inner fork, \
        served call, abandon, roll back, sleep, signal, halted resume, attachment, erase, \
        encryption, rotation, edited payment, shared memory, tool call, edited tool call, \
        unknown outcome, partial approval, seconded approval, request over HTTP, streamed state, \
        streamed task, refused edit, mistyped signal, resume over HTTP, resumed stream, dropped request, \
        lost race, set aside, outdated input, removal, check_failed, stale_write, missing_input, ordered tool calls, \
        answer over A2A, stale page, declined question, copy, unchanged field, changed field";
    for what in expected.split(", ").filter(|_| many) {
        assert!(seen.contains_key(what), "no seed came to this: {what}");
    }
}

#[test]
fn a_signal_that_is_put_back_during_a_deploy_is_taken_once() {
    simulate_in_memory([865_768].into_iter());
}

#[tokio::test(start_paused = true)]
async fn no_version_of_the_server_sends_a_secret() {
    let (seeds, mut seen) = (seeds(0..24), BTreeSet::new());
    for seed in seeds.clone() {
        seen.extend(secrets::simulate(seed).await);
    }
    let expected =
        "run, resume, request, remote task, fork, prune, erase, copy, restore, withheld, shown";
    for what in expected.split(", ").filter(|_| seeds.end - seeds.start >= 24) {
        assert!(seen.contains(what), "no seed came to this: {what}");
    }
}

#[tokio::test]
async fn on_sqlite() {
    let dir = tempfile::tempdir().unwrap();
    let store: Arc<dyn Store> = Arc::new(Sqlite::open(dir.path().join("t.db")).unwrap());
    simulate(seeds(1_000..1_060), || store.clone()).await;
}

#[tokio::test]
#[ignore = "needs Postgres; run scripts/test-services postgres"]
async fn on_postgres() {
    let server = std::env::var("TEST_POSTGRES").expect("TEST_POSTGRES is not set");
    let url = format!("{server}&schema=t{}", fastrand::u64(..));
    let store: Arc<dyn Store> = Arc::new(Postgres::connect(&url).await.unwrap());
    simulate(seeds(2_000..2_100), || store.clone()).await;
}
