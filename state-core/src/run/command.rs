//! What every command has in common: what it needs to know, and what it changes.

use super::cancel::CancelRequest;
use super::request::{Keyed, Request};
use super::resume::Receipt;
use super::schedule::Schedule;
use super::signal::Signal;
use super::state::Run;
use super::take::Claim;
use super::thread_runs::{Last, ThreadRuns};
use crate::error::Error;
use crate::open_step::{Answer, Question};

/// One transition. If its changes are refused, it is applied again to what is stored by then.
pub(crate) trait Command: Sync {
    type Reply: Send;

    fn needs(&self) -> Needs<'_> {
        Needs::default()
    }

    /// After an error, `changes` are dropped.
    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<Self::Reply, Error>;
}

/// The parts of a [`ThreadRuns`] that are read only for a command that asks for them.
#[derive(Default)]
pub(crate) struct Needs<'a> {
    pub queue: bool,
    /// All that [`ThreadRuns::plan`] looks at.
    pub plan: bool,
    pub standing: bool,
    /// Whether the thread has one, if it is stopped.
    pub unused_approval: bool,
    /// A graph, and how far to count its queued requests.
    pub queued_of: Option<(&'a str, usize)>,
    /// A run by its id, even if it is over, and whether it has its input.
    pub run: Option<u64>,
    pub questions: Vec<&'a str>,
    pub schedule: Option<&'a str>,
    pub signal: Option<&'a Signal>,
    /// The key of a request or of a resume, and its run.
    pub key: Option<&'a str>,
    /// Whether it may store a thread's first rows, which a process with no key must not do in an
    /// encrypted store.
    pub may_create: bool,
}

/// One transaction.
#[derive(Default)]
pub(crate) struct Changes<'a> {
    /// It is stored only if these are still as they were read.
    pub rests_on: Vec<Entry<'a>>,
    pub writes: Vec<Write<'a>>,
}

/// Something that is stored of a thread's runs, or is absent.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Entry<'a> {
    Current,
    Queued(u64),
    Run(u64),
    Last,
    Due,
    Claim,
    Key(&'a str),
    Receipt(&'a str),
    Schedule(&'a str),
    /// Of the question with this id.
    Approvals(&'a str),
    Signal(&'a Signal),
}

pub(crate) enum Write<'a> {
    Run(Box<Run>),
    Input(u64, &'a Request),
    /// The request with this id has begun or was cancelled, and waits no more.
    Dequeue(u64),
    Key(&'a str, Keyed),
    /// With when it expires.
    Receipt(&'a str, Receipt, u64),
    Last(Last),
    /// With when it takes effect.
    Cancel(CancelRequest, u64),
    DropCancel(CancelRequest),
    Schedule(Box<Schedule>),
    Unschedule(&'a str),
    /// A question with its answer.
    Answer(Box<Question>),
    /// Somebody has answered it at this time, whether or not that was enough.
    Answered(&'a Question, u64),
    /// Those of a question that needs more, or none once it has enough.
    Approvals(&'a str, Vec<Answer>),
    Signal(&'a Signal),
    /// Tells the graph's workers to look at the thread, as if it had been due since `at`.
    Wake {
        graph: String,
        at: u64,
    },
    /// They find it by themselves at this time.
    Sleep {
        graph: String,
        until: u64,
    },
    Idle {
        graph: String,
        since: u64,
    },
    NotDue,
    Claim {
        graph: &'a str,
        claim: Claim,
        check_at: u64,
    },
    Unclaim,
}

impl<'a> Changes<'a> {
    pub(super) fn rest_on(&mut self, entry: Entry<'a>) {
        self.rests_on.push(entry);
    }

    pub(super) fn write(&mut self, write: Write<'a>) {
        self.writes.push(write);
    }

    pub(super) fn put(&mut self, run: Run) {
        self.write(Write::Run(run.into()));
    }

    /// Whatever may give a thread work does this in the same transaction.
    pub(super) fn wake(&mut self, graph: &str, at: u64) {
        self.write(Write::Wake { graph: graph.into(), at });
    }

    /// Has a worker look at the thread, if it is one that workers run.
    pub(super) fn wake_any(&mut self, runs: &ThreadRuns, now: u64) {
        let execution = runs.current.as_ref().and_then(|run| run.execution.as_ref());
        match (execution, &runs.last) {
            (None, Some(last)) => self.wake(&last.graph, now),
            (Some(execution), _) => {
                self.rest_on(Entry::Current);
                self.wake(&execution.queue, now);
            }
            (None, None) => self.rests_on.extend([Entry::Current, Entry::Last]),
        }
    }
}
