use state_core::Threads;
use state_store::Sqlite;

use crate::support::conformance::check_all;

#[tokio::test]
async fn every_case_passes_in_memory() {
    let threads = Threads::in_memory();
    check_all(async || Ok(threads.clone())).await;
}

#[tokio::test]
async fn every_case_passes_on_sqlite_reopened_between_actions() {
    let dir = tempfile::tempdir().unwrap();
    check_all(async || Ok(Threads::new(Sqlite::open(dir.path().join("db"))?))).await;
}
