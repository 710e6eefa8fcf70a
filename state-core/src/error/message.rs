//! What each error says.

use std::fmt;

use super::Error;
use crate::schema::author::Author;
use crate::schema::name::listed;

const GATHER: &str = "gather them in one field with a reducer such as `append`, \
    and give the decision an owner";

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Conflict { step, field, writers } => write!(
                f,
                "step {step}: {}, so nothing was committed; {GATHER}",
                clash(field, writers)
            ),
            Self::KeyConflict { step, field, key, writers } => write!(
                f,
                "step {step}: {} both wrote the key {key} of `{field}`, so nothing was committed; \
                 give each its own key",
                listed(writers)
            ),
            Self::StaleWrite { step, field, key, writer } => write!(
                f,
                "step {step}: the key {key} of `{field}` has changed since the version that `{writer}` \
                 rests its write on, so nothing was committed; read it again, and make the write anew"
            ),
            Self::MemoryConflict { step, memory, callers } => write!(
                f,
                "step {step}: the calls of {} conflict on the memory {memory:?}, since they ran in \
                 parallel, so nothing was committed; make them one after the other, or give each a \
                 memory of its own",
                listed(callers)
            ),
            Self::ItemChanged { namespace, key } => write!(
                f,
                "another writer got to the item {key:?} of the memory {namespace:?} first, so nothing \
                 was written; read it again, or merge the two with `update`"
            ),
            Self::Embedder(cause) => write!(f, "the embedder failed: {cause}"),
            Self::SecondWriter { step, field, first, second } => write!(
                f,
                "step {step}: `{second}` would erase what `{first}` wrote to `{field}` in this run; \
                 {GATHER}, or mark it `#[state(overwrite)]` if each write is meant to replace the last"
            ),
            Self::NotOwner { step, field, writer, allowed, reset } => write!(
                f,
                "step {step}: `{writer}` may not {} `{field}`, only {} may; write to a field of its own",
                if *reset { "reset" } else { "write" },
                listed(allowed)
            ),
            Self::Reducer { step, field, writer, reason } => {
                write!(f, "step {step}: `{field}` refused the write from `{writer}`: {reason}")
            }
            Self::CheckFailed { step, field, writers, message } => write!(
                f,
                "step {step}: the writes of {} fail {}, so nothing was committed: {message}",
                listed(writers),
                field.as_ref().map_or("a check of the state".into(), |field| format!(
                    "the check of `{field}`"
                ))
            ),
            Self::MissingInput { step, fields } => write!(
                f,
                "step {step}: the input leaves out {}, which each run must be given; add a value, or at least one item",
                listed(fields)
            ),
            Self::Route { step, from, reason } => {
                write!(f, "step {step}: the route from `{from}` {reason}")
            }
            Self::JoinIncomplete { step, join, missing } => write!(
                f,
                "step {step}: the run ended while the join into `{join}` was still waiting for {}; \
                 route to every source, or defer `{join}` so that it takes whoever ran",
                listed(missing)
            ),
            Self::NodeFailed { step, task, attempts, cause, others } => write!(
                f,
                "step {step}: `{task}` failed{}: {cause}{}",
                if *attempts > 1 { format!(" after {attempts} attempts") } else { String::new() },
                if others.is_empty() {
                    String::new()
                } else {
                    format!(" (so did {})", listed(others))
                }
            ),
            Self::TimedOut { after } => write!(f, "timed out after {after:?}"),
            Self::StepLimit { step, limit, nodes } => write!(
                f,
                "step {step}: stopped at the limit of {limit} steps, while running {}; \
                 give the loop a way out, or raise `step_limit`",
                listed(nodes)
            ),
            Self::OutOfBudget { step, task, unit, limit, spent } => write!(
                f,
                "step {step}: the budget of {limit} {unit} ran out before `{task}` could finish ({spent} spent); resume with a larger one"
            ),
            Self::Deadline { step } => {
                write!(f, "step {step}: the deadline passed; resume with a later one")
            }
            Self::Cancelled { step } => write!(f, "step {step}: the run was cancelled"),
            Self::Drained { step } => write!(f, "the run was drained before step {step}"),
            Self::PausedWithoutThread { step, tasks } => write!(
                f,
                "step {step}: the run paused at {}, but `invoke` has no thread to keep it on; \
                 run it with `graph.thread(..)`",
                listed(tasks)
            ),
            Self::Unstorable { what, reason } => write!(f, "{what} cannot be stored: {reason}"),
            Self::Busy { thread } => write!(
                f,
                "thread {thread:?} is held by another run; wait for it to end or its lease to expire, or use `take_over` if it is dead"
            ),
            Self::LeaseLost { thread } => write!(
                f,
                "thread {thread:?} was taken over or deleted, so this run's write was refused"
            ),
            Self::NotFound { what } => write!(f, "{what} is not in the store"),
            Self::PendingWork { thread, work } => write!(
                f,
                "thread {thread:?} has {}; resume it first, or add `discard()` to drop that",
                work.join(", and ")
            ),
            Self::Misfit { thread, changes } => write!(
                f,
                "thread {thread:?} does not fit this code, and was left as it is: {}",
                changes.join("; ")
            ),
            Self::KeyReused { thread, key } => write!(
                f,
                "thread {thread:?} has a run with the key {key:?} and another input or caller; \
                 give each request a key of its own"
            ),
            Self::Changed { what } => {
                write!(
                    f,
                    "{what} has changed since it was read, so nothing was stored; read it again"
                )
            }
            Self::RunInProgress { thread } => write!(
                f,
                "thread {thread:?} has an unfinished run; wait for that, or submit with another `WhenBusy`"
            ),
            Self::QueueFull { what, limit } => write!(
                f,
                "{what} has {limit} requests waiting, which is its limit; submit again later, or add workers"
            ),
            Self::SetAside { thread, step, tries } => write!(
                f,
                "thread {thread:?} was set aside, since its worker died or lost the store {tries} times \
                 in a row at step {step}; fix the cause, and resume or cancel its run"
            ),
            Self::AnswerRefused { question, reason } => {
                write!(f, "the answer to question {question:?} was refused: {reason}")
            }
            Self::Declined { task, key, by, reason } => {
                write!(f, "{by:?} declined to answer {key:?} for `{task}`: {reason}")
            }
            Self::NotApproved { task, reason } => {
                write!(f, "`{task}` cannot redeem this approval: {reason}")
            }
            Self::CallChanged { task, key, approved, asked } => write!(
                f,
                "`{task}` has redeemed the approval {key:?} for {approved:.1000}, and now asks for \
                 {asked:.1000}; compute the call inside `once` so that it cannot change, or `discard()` the run"
            ),
            Self::Panicked { message } => write!(f, "code that the run called {message}"),
            Self::Damaged { what, reason } => {
                write!(f, "{what} is damaged: {reason}; restore it from a backup")
            }
            Self::NewerFormat { what, found } => write!(
                f,
                "{what} is in format {found}, which is newer than this release reads; upgrade state-core"
            ),
            Self::Store(cause) => write!(f, "the store failed: {cause}"),
            Self::Invalid(message) => f.write_str(message),
        }
    }
}

/// The message with its advice, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} [{}]", self.kind())
    }
}

fn clash(field: &str, writers: &[Author]) -> String {
    match writers {
        [only] => format!("`{only}` wrote `{field}` more than once"),
        [_, _] => format!("{} both wrote `{field}`", listed(writers)),
        _ => format!("{} all wrote `{field}`", listed(writers)),
    }
}
