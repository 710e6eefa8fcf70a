//! Stores for the durable threads of `state-core`.
//!
//! | Store | Feature | For |
//! |---|---|---|
//! | `Sqlite` | `bundled` (the default), or `sqlite` to link the system's | the processes of one machine |
//! | `Postgres` | `postgres` | many machines |
//!
//! With the `encryption` feature, `Keys` encrypts any of them.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! use state_store::Access;
//!
//! let threads = state_store::open("threads.db", Access::Create).await?;
//! assert!(threads.pending(None, 10).await?.is_empty());
//! # Ok(()) }
//! ```

#[cfg(feature = "encryption")]
mod keys;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

/// The pool crate that [`Postgres::with_pool`] takes its pool from.
#[cfg(feature = "postgres")]
pub use deadpool_postgres;
#[cfg(feature = "encryption")]
pub use keys::Keys;
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;

use state_core::Threads;

/// What opening a store may do to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Read and write it, and make it if it is not there.
    Create,
    /// Read and write it, if it is there.
    Write,
    /// Only read it.
    Read,
}

/// Why a store could not be opened. It never shows a password.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("cannot open {store}: {reason}")]
pub struct OpenError {
    store: String,
    reason: String,
}

/// As `Display`, since this is what `main` and `unwrap` print.
impl std::fmt::Debug for OpenError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

/// The threads at a location: a Postgres URL or `host=... dbname=...`, or else the path of a SQLite file.
pub async fn open(location: &str, access: Access) -> Result<Threads, OpenError> {
    let refuse = |reason: &str| Err(OpenError { store: "the store".into(), reason: reason.into() });
    match (location.split_once("://"), access) {
        #[cfg(feature = "postgres")]
        (Some(("postgres" | "postgresql", _)), _) => {
            Postgres::connect_with(location, access).await.map(Threads::new)
        }
        #[cfg(feature = "postgres")]
        _ if postgres::has_keywords(location) && !std::path::Path::new(location).exists() => {
            Postgres::connect_with(location, access).await.map(Threads::new)
        }
        #[cfg(feature = "sqlite")]
        (None, _) if !location.contains("password=") => {
            Sqlite::open_with(location, access).map(Threads::new)
        }
        _ => refuse("give a path (feature `sqlite`) or a postgres:// URL (feature `postgres`)"),
    }
}

/// What opening a store must do to its tables.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
#[derive(Clone, Copy, PartialEq)]
enum Setup {
    Nothing,
    Create,
    Upgrade { from: i64 },
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
impl Setup {
    /// The layout of the tables. Each record states the format of its own contents.
    const VERSION: i64 = 3;

    /// Of the scripts that lead to format 2, to format 3 and so on, those that follow this format.
    fn upgrades(from: i64, scripts: &'static [&'static str]) -> &'static [&'static str] {
        &scripts[from as usize - 1..]
    }

    /// `version` is that of the tables, if they are there.
    fn needed(version: Option<i64>, access: Access) -> Result<Self, String> {
        match version {
            Some(Self::VERSION) => Ok(Self::Nothing),
            Some(1..Self::VERSION) if access == Access::Read => Ok(Self::Nothing),
            Some(from @ 1..Self::VERSION) => Ok(Self::Upgrade { from }),
            Some(other) => Err(format!(
                "it is in format {other}, and this release reads formats up to {}; upgrade state-store",
                Self::VERSION
            )),
            None if access == Access::Create => Ok(Self::Create),
            None => Err("it holds no threads; check the location".into()),
        }
    }
}
