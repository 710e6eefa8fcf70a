//! How the keys, lists and topics of rows are spelt.
//!
#![doc = include_str!("rows.md")]

use std::ops::Range;

use crate::run::RunStatus;
use crate::schema::json::derive_id;
use crate::store::rows::Row;

/// The rows that say what a thread has to do next. One read gets them all.
pub const RUN_QUEUE: &str = "now/";
pub const CURRENT: &str = "now/current";
/// Stands on the lists for an unfinished run that an earlier format gave no row.
pub const CURRENT_WITHOUT_ROW: &str = "now/current/unrecorded";
pub const DUE: &str = "now/due";
pub const FILING: &str = "now/filing";
pub const CLAIM: &str = "now/claim";
pub const LAST: &str = "now/last";
pub const QUEUED: &str = "now/queue/";
pub const CANCEL_REQUESTS: &str = "now/halt/";
pub const SCHEDULES: &str = "now/schedule/";

pub const RUNS: &str = "run/";
pub const INPUTS: &str = "input/";
pub const REQUEST_KEYS: &str = "key/";
pub const EVENTS: &str = "event/";
pub const SIGNALS_SENT: &str = "sent/";
pub const METADATA: &str = "meta/";
pub const ATTACHMENTS: &str = "attachment/";
pub const ERRORS: &str = "error/";
pub const EXTRA_ROW: &str = "annex/";
pub const APPROVALS: &str = "approval/";
pub const EARLIER_CALLS: &str = "call/";
pub const SECRETS: &str = "secret/";

/// Rows that are there only to be on a list of the [index](super::index).
pub const TAGS: &str = "tag/";
pub const ASKED: &str = "asked/";
pub const ANSWERED: &str = "answered/";

/// The id of the rows about the store as a whole, and the rows that say that it is encrypted and indexed.
pub const STORE: &str = "$store";
pub const ENCRYPTED: &str = "encrypted";
pub const INDEXED: &str = "indexed";

/// The id of the rows that say when each version of each graph was first served.
pub const DEPLOYS: &str = "$deploys";

/// The rows of a namespace of memory: its items, and a receipt for each write that a node has made.
pub const ITEMS: &str = "item/";
pub const RECEIPTS: &str = "wrote/";

/// The id that a namespace's rows are kept under. Those of the namespaces inside it begin with that.
pub fn namespace(tenant: Option<&str>, path: &[String]) -> String {
    let root = tenant.map_or("$memory".into(), |tenant| named("$memory:", &[tenant])) + "/";
    namespace_within(root, path)
}

pub fn namespace_within(outer: String, path: &[String]) -> String {
    path.iter().fold(outer, |id, name| named(&id, &[name]) + "/")
}

/// These sort after all other keys, so that one range leaves them out.
pub const ATTACHED_BYTES: &str = "~bytes/";

pub fn all_but_attached_bytes() -> Range<String> {
    String::new()..ATTACHED_BYTES.into()
}

/// The run queue without its requests and its schedules, which sort last and can be many.
pub fn run_queue_head() -> Range<String> {
    RUN_QUEUE.into()..QUEUED.into()
}

/// Whether the row is on a list of due threads, and not on one of idle threads.
pub fn is_due(row: &Row) -> bool {
    row.list.as_ref().is_some_and(|(list, _)| list.starts_with(DUE_LISTS))
}

/// Tells a schedule from its thread's others, in the list of all.
pub fn schedule_rank(name: &str) -> u64 {
    u64::from_str_radix(&derive_id(&[name])[..15], 16).unwrap_or(0)
}

pub fn approvals(question: &str) -> String {
    format!("{APPROVALS}{question}")
}

/// What the keys of a question's rows under [`ASKED`] or [`ANSWERED`] begin with.
pub fn listed_question(kind: &str, question: &str) -> String {
    format!("{kind}{question}/")
}

pub fn question_in(key: &str) -> Option<&str> {
    key.strip_prefix(ASKED).or(key.strip_prefix(ANSWERED))?.split('/').next()
}

/// What the keys of the rows of an uncommitted call begin with.
pub fn earlier_call(idempotency_key: &str) -> String {
    format!("{EARLIER_CALLS}{idempotency_key}/")
}

pub fn attachment(hash: &str) -> String {
    format!("{ATTACHMENTS}{hash}")
}

pub fn attached_bytes(hash: &str) -> String {
    format!("{ATTACHED_BYTES}{hash}")
}

pub fn numbered(prefix: &str, number: u64) -> String {
    format!("{prefix}{number:020}")
}

pub fn named(prefix: &str, name: &[&str]) -> String {
    format!("{prefix}{}", derive_id(name))
}

/// Rows are appended to this, and to [`signals_named`].
pub fn events_of(step: u64) -> String {
    numbered(EVENTS, step) + "/"
}

pub fn chunk(step: u64, number: u32) -> String {
    format!("{}{number:010}", events_of(step))
}

/// The step and the number in a chunk's key.
pub fn chunk_in(key: &str) -> (u64, u32) {
    let mut parts = key.split('/').skip(1);
    let step = parts.next().and_then(|step| step.parse().ok());
    (step.unwrap_or(0), parts.next().and_then(|number| number.parse().ok()).unwrap_or(0))
}

pub fn signals_named(name: &str) -> String {
    named("signal/", &[name]) + "/"
}

pub fn under(prefix: &str) -> Range<String> {
    prefix.into()..format!("{prefix}\x7f")
}

pub fn only(key: &str) -> Range<String> {
    key.into()..format!("{key} ")
}

/// What a row's checksum covers of its key. An appended row is sealed before it has its number.
pub fn place(key: &str) -> &str {
    match key.rfind('/') {
        Some(at) if key.starts_with(EVENTS) || key.starts_with("signal/") => &key[..=at],
        _ => key,
    }
}

pub fn thread_topic(thread: &str) -> String {
    derive_id(&[thread])
}

const DUE_LISTS: &str = "due/";

/// Each variant with a graph's name is that graph's own list.
#[derive(Clone, Copy)]
pub enum List<'a> {
    /// Threads by when a worker should look at them.
    Due(&'a str),
    /// Threads that a worker has, by when another should check that it lives.
    Claimed(&'a str),
    /// Threads with nothing left to do, by since when.
    Idle(&'a str),
    Queued(&'a str),
    /// Chunks of events, by age.
    Events(&'a str),
    /// Orders to stop runs, by when they take effect.
    CancelRequests,
    Schedules,
    /// Items of memory, and receipts of any kind, by when they expire.
    Expiring,
    Runs(RunStatus),
    /// Threads that have this key, and a value with this digest, in their metadata.
    Tagged(&'a str, &'a str),
    /// A list that a server keeps.
    ExtraRow(&'a str),
    /// A list of the [index](super::index), by its whole name.
    Named(&'a str),
}

impl List<'_> {
    pub fn name(self) -> String {
        match self {
            Self::Due(graph) => named(DUE_LISTS, &[graph]),
            Self::Claimed(graph) => named("claimed/", &[graph]),
            Self::Idle(graph) => named("idle/", &[graph]),
            Self::Queued(graph) => named("queued/", &[graph]),
            Self::Events(graph) => named("events/", &[graph]),
            Self::CancelRequests => "halts".into(),
            Self::Schedules => "schedules".into(),
            Self::Expiring => "expiring".into(),
            Self::Runs(status) => format!("runs/{status}"),
            Self::ExtraRow(list) => named("annex/", &[list]),
            Self::Named(name) => name.into(),
            Self::Tagged(key, value) => named("tagged/", &[key, value]),
        }
    }
}
