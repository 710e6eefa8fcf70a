//! The stores that workloads write to.

use anyhow::{Context, Result, bail};
use state_core::Threads;
use state_store::{Access, Sqlite};
use tempfile::TempDir;

pub struct Scratch {
    pub threads: Threads,
    _files: TempDir,
}

impl Scratch {
    /// A new SQLite file, or the database in `BENCH_POSTGRES`.
    pub async fn open(kind: &str) -> Result<Self> {
        let files = tempfile::tempdir()?;
        let threads = match kind {
            "sqlite" => Threads::new(Sqlite::open(files.path().join("bench.db"))?),
            "postgres" => {
                let url = std::env::var("BENCH_POSTGRES");
                let url = url.context("set BENCH_POSTGRES to the URL of a scratch database")?;
                state_store::open(&url, Access::Create).await?
            }
            _ => bail!("no store is named `{kind}`; they are `sqlite` and `postgres`"),
        };
        Ok(Self { threads, _files: files })
    }
}

pub fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}
