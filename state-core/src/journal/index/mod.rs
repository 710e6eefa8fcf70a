//! Lists of a tenant's threads and questions, so that a page costs the same however many there are.
//!
//! A list is kept in the transactions that change what it lists. It may still name what has moved
//! on since, so read the thread or the question before you show it.
//!
//! ```
//! # use {refund_example::*, state_core::prelude::*};
//! use state_core::index::{Audience, Index, IndexReader};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let threads = Threads::in_memory();
//! refunds().thread(&threads, "order-7").run(refund::Cents(240)).await?;
//!
//! let mut inbox = IndexReader::new(&threads, &[String::new()], &[Index::Asked(Audience::All)]).await?;
//! assert_eq!(inbox.count(100).await?, 1);
//! let oldest = inbox.next().await?.unwrap();
//! assert_eq!(threads.journal(oldest.thread).question(&oldest.question).await?.unwrap().payload, 240);
//! # Ok(()) }
//! ```

mod build;
mod filing;
mod reader;

use serde_json::Value;

use super::row_keys::{self as keys, List};
use crate::schema::json::{derive_id, digest};
pub(crate) use filing::Filing;
pub use reader::{IndexReader, Listed};

/// One list. Threads come the newest first, and then those that no server has made, by their ids.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Index<'a> {
    /// The threads that servers have made, except the temporary ones.
    Made,
    /// The threads that the person with this name has made through a server.
    MadeBy(&'a str),
    /// The threads that have this key and value in their metadata.
    Tagged(&'a str, &'a Value),
    /// The threads whose run is queued or under way, or waits for a time or a signal.
    Busy,
    /// The threads whose run waits for a person.
    Paused,
    /// The threads whose run has failed or was set aside, and can be resumed.
    Failed,
    /// The questions that wait, the oldest first.
    Asked(Audience<'a>),
    /// The questions that somebody has answered, the latest answer first.
    Answered(Audience<'a>),
}

/// Which of a tenant's questions.
#[derive(Clone, Copy, Debug)]
pub enum Audience<'a> {
    /// Every one.
    All,
    /// Those whose gate names this role.
    Role(&'a str),
    /// Those of the threads that the person with this name has made.
    Creator(&'a str),
}

/// The rank that puts what was made at this time before all that is older.
pub fn newest_first(millis: u64) -> u64 {
    (1_u64 << 62).saturating_sub(millis)
}

/// An erasure keeps only this of a creator's name, so the lists go by it.
pub(super) fn name_digest(name: &str) -> String {
    derive_id(&[name])
}

fn list_name(tenant: &str, parts: &[&str]) -> String {
    keys::named("index/", &[&[tenant], parts].concat())
}

impl Index<'_> {
    /// `tenant` is the prefix of its threads' ids.
    fn name(self, tenant: &str) -> String {
        let of_questions = |kind, audience| match audience {
            Audience::All => list_name(tenant, &[kind]),
            Audience::Role(role) => list_name(tenant, &[kind, "role", role]),
            Audience::Creator(name) => list_name(tenant, &[kind, "creator", &name_digest(name)]),
        };
        match self {
            Self::Made => List::ExtraRow(&format!("{tenant}threads")).name(),
            Self::MadeBy(name) => list_name(tenant, &["creator", &name_digest(name)]),
            Self::Tagged(key, value) => list_name(tenant, &["tagged", key, &digest(value)]),
            Self::Busy => list_name(tenant, &["busy"]),
            Self::Paused => list_name(tenant, &["paused"]),
            Self::Failed => list_name(tenant, &["failed"]),
            Self::Asked(audience) => of_questions(keys::ASKED, audience),
            Self::Answered(audience) => of_questions(keys::ANSWERED, audience),
        }
    }
}
