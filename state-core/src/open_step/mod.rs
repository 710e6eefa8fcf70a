//! All that is known of a step before its commit. It is synchronous, and sees no store, clock or
//! runtime.
//!
//! A host loads an [`OpenStep`] from a thread's notes and questions, and tells it facts: a task
//! finished, a `once` returned, a node asks, the time is now T. It gets decisions back. What must
//! be stored collects in an outbox, and the host writes them out before it acts on a decision
//! outside the process. The commit ends with
//! [`OpenStep::close`].
//!
//! The open steps of subgraphs live in the same value as that of their caller, each under its
//! [`RunId`], and follow the same rules.

mod approvers;
mod calls;
mod earlier_calls;
mod failure;
mod gates;
mod heads;
mod identity;
mod keys;
mod memories;
mod notes;
mod order;
mod outbox;
mod pause;
mod pins;
mod precedents;
mod question;
mod question_state;
mod races;
mod recorded;
mod redeem;
mod run_options;
mod sent;
mod signals;
mod spending;
mod tasks;
mod uncommitted;

use std::collections::{BTreeMap, BTreeSet};

pub use approvers::Approvers;
pub(crate) use approvers::Tally;
pub use calls::Breakpoint;
pub(crate) use calls::CallAttempt;
pub(crate) use earlier_calls::EarlierCall;
pub(crate) use failure::step_error;
pub use failure::{ends_every_task, merge_errors};
pub use gates::Rejected;
pub(crate) use gates::{Posed, Request, Wanted};
pub(crate) use heads::{CallSite, Ending};
pub(crate) use identity::{InnerNamer, TaskInfo, TaskNames, outlives_restore};
pub(crate) use keys::{Part, RunId, TaskId, TaskSlot, is_subgraph_record};
pub(crate) use notes::unseal as unseal_note;
pub(crate) use order::{Lane, Rank, Sequence};
pub(crate) use outbox::{Changes, StagedRecord};
pub use pause::Pause;
pub(crate) use question::NO_EDITS;
pub use question::{Answer, Question, Reply};
pub use question_state::QuestionState;
pub(crate) use recorded::{Carried, WorkId};
pub(crate) use redeem::{Grant, Lookup, Presented, Redemption};
pub(crate) use run_options::RunOptions;
pub use run_options::Stop;
pub use sent::{CallOutcome, Sent};
pub(crate) use signals::Listener;
pub(crate) use spending::Charge;
pub use spending::Spending;
pub(crate) use tasks::{Awaited, SavedResult};
pub use uncommitted::Uncommitted;

use crate::error::Error;
use keys::Key;
use notes::Notes;
use outbox::Outbox;

/// Who writes the step's notes.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Writers {
    #[default]
    ThisProcess,
    /// Each task runs in a process of its own. This one runs the task named, or else commits.
    Many(Option<TaskSlot>),
}

#[derive(Default)]
pub(crate) struct OpenStep {
    /// The thread's id, which is empty for a run with no thread.
    pub thread: String,
    pub uid: String,
    pub writers: Writers,
    /// The step was planned in format 1, so its tasks keep the keys that they had there.
    pub format_1: bool,
    notes: Notes,
    /// The step's own questions, and those of earlier steps that have been looked up.
    questions: BTreeMap<String, Question>,
    /// The signals that the thread has been sent, among those that its tasks wait for, and when.
    pub signals: BTreeMap<String, u64>,
    /// By the key of its record, each wait for a signal that a running node has not dropped.
    listeners: BTreeMap<Key, Listener>,
    /// The digest of each question that could not be read, with why.
    damaged: Vec<(String, Error)>,
    precedents: precedents::Precedents,
    /// `None` until the host has read them.
    earlier_calls: Option<Vec<EarlierCall>>,
    /// The subgraph calls made since the step was loaded. One that is made again is a retry's.
    calls_made: BTreeSet<Key>,
    /// What the run spent in its committed steps, and what it has spent in this one.
    pub spent_before: Spending,
    spent: Spending,
    /// The work of a step that is being discarded, for the record that replaces it, and whether it is.
    discarded: Vec<Uncommitted>,
    is_dropped: bool,
    /// What a fork has prepared for the step after this one.
    next: Option<Box<Self>>,
    outbox: Outbox,
}

/// What the record that ends a step keeps of it.
pub(crate) struct Summary {
    pub stops: Vec<Stop>,
    pub spent: Spending,
    pub uncommitted: Vec<Uncommitted>,
}

impl OpenStep {
    pub fn new(thread: &str, uid: &str) -> Self {
        Self { thread: thread.into(), uid: uid.into(), ..Self::default() }
    }

    /// Takes in notes as a store gave them.
    pub fn load_notes(&mut self, stored: Vec<(String, Vec<u8>)>) -> Result<(), Error> {
        self.outbox.store_has_notes |= !stored.is_empty();
        self.notes.extend(stored);
        self.spent = self.notes.get(&Key::spent())?.unwrap_or_default();
        Ok(())
    }

    /// Takes in a note that the host has stored itself.
    pub fn load_note(&mut self, key: String, bytes: Vec<u8>) {
        self.outbox.store_has_notes = true;
        self.notes.set(&Key(key), Some(bytes));
    }

    /// Takes in a question as a store gave it, unless this step knows it better.
    pub fn load_question(&mut self, digest: &str, question: Result<Question, Error>) {
        match question {
            Ok(question) => {
                self.outbox.store_has_notes |= question.open;
                self.precedents.note(&question);
                self.questions.entry(question.id.clone()).or_insert(question);
            }
            Err(error) => {
                self.outbox.store_has_notes = true;
                self.damaged.push((digest.into(), error));
            }
        }
    }

    /// Fails if a question could not be read, since its answer or its claim may matter.
    pub fn check_questions(&self) -> Result<(), Error> {
        self.damaged.first().map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    /// What would be lost if the step were dropped, in words.
    pub fn work_at_risk(&self) -> Vec<String> {
        let count = |kinds: &[keys::Kind]| self.notes.of_kinds(Part::All, kinds).count();
        count_of([
            self.questions.values().filter(|q| q.open).count() + self.damaged.len(),
            self.notes.under(Part::Results).count(),
            count(&[keys::Kind::Once, keys::Kind::Redeem]),
            count(&[keys::Kind::Call]),
        ])
    }

    /// Whether the step ends without its commit.
    pub fn is_dropped(&self) -> bool {
        self.is_dropped
    }

    pub fn summary(&self) -> Result<Summary, Error> {
        let (stops, spent) = (self.stops()?, self.spent.clone());
        Ok(Summary { stops, spent, uncommitted: self.uncommitted() })
    }

    /// Ends the step and opens the next. Returns what to store with the step's record, and
    /// whether the store has notes or open questions to clear.
    pub fn close(&mut self) -> (Changes, bool) {
        let mut changes = self.last_changes();
        let must_clear = self.outbox.store_has_notes
            || !changes.questions.is_empty()
            || self.writers != Writers::ThisProcess;
        let closed = std::mem::take(self);
        (self.thread, self.uid, self.writers) = (closed.thread, closed.uid, closed.writers);
        self.spent_before = closed.spent_before;
        self.spent_before.add_all(&closed.spent);
        if let Some(mut next) = closed.next {
            changes.notes = next.next_changes().notes;
            (self.notes, self.outbox.store_has_notes) = (next.notes, true);
        }
        (changes, must_clear)
    }
}

fn count_of(counts: [usize; 4]) -> Vec<String> {
    let kinds = ["open question", "saved result", "recorded effect", "subgraph call"];
    let present = counts.into_iter().zip(kinds).filter(|(count, _)| *count > 0);
    present
        .map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" }))
        .collect()
}
