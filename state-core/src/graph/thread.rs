//! A thread with its graph.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use super::Graph;
use super::call::{Action, ThreadCall};
use super::edit::Edit;
use super::invoke::Run;
use crate::error::Error;
use crate::journal::thread::Journal;
use crate::schema::name::Name;
use crate::schema::state::State;
use crate::schema::stored::Stored;
use crate::schema::writes::{Output, Writes};
use crate::session::checkpoint::Checkpoint;

/// A durable conversation with a graph: runs, pauses, edits and forks, each step stored before the
/// next starts. One call holds it at a time, across processes.
///
/// It dereferences to its [`Journal`], for history, answers, pruning and deleting.
///
/// ```
/// use state_core::prelude::*;
///
/// #[derive(State, Clone, Default)]
/// struct Booking {
///     seats: u32,
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let graph = Graph::<Booking>::builder()
///     .node("book", async |_, cx| Ok(booking::Seats(cx.ask("seats", "How many?").await?)))
///     .edge(START, "book")
///     .edge("book", END)
///     .build()?;
/// let thread = graph.thread(&Threads::in_memory(), "booking-7");
///
/// let Outcome::Paused(pause) = thread.run(()).await? else { panic!("it asks") };
/// let question = &pause.questions[0];
/// thread.answer(&question.id, &question.digest, Answer::value("ana", 2_u32)).await?;
///
/// let Outcome::Done(state) = thread.resume().await? else { panic!("it was answered") };
/// assert_eq!(state.seats, 2);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Thread<S: State> {
    pub(crate) graph: Graph<S>,
    pub(crate) journal: Journal,
    pub(crate) warm: Arc<Mutex<Warm<S>>>,
}

/// The thread's uid and where its last run ended, so that the next need not load it.
type Warm<S> = Option<(String, Checkpoint<S>)>;

impl<S: State> std::fmt::Debug for Thread<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Thread").field(&self.journal.id).finish()
    }
}

impl<S: State> Deref for Thread<S> {
    type Target = Journal;

    fn deref(&self) -> &Journal {
        &self.journal
    }
}

impl<S: Stored> Thread<S> {
    pub(crate) fn new(graph: Graph<S>, journal: Journal) -> Self {
        Self { graph, journal, warm: Arc::default() }
    }

    /// Starts a run on the state that the last one left, or on the default state.
    ///
    /// If that run is unfinished, this is refused unless it is told to [`discard`](Run::discard) it.
    pub fn run(&self, input: impl Writes<S>) -> Run<S, ThreadCall<S>> {
        self.call(Action::Run, Output::of(input))
    }

    /// Goes on after a pause, an error or a crash. Finished tasks do not run again, and nor do
    /// those whose questions are still unanswered.
    pub fn resume(&self) -> Run<S, ThreadCall<S>> {
        self.call(Action::Resume, Output::new(0))
    }

    /// Goes back to the state and the pending tasks after `step`, and runs on from there.
    ///
    /// History is kept. Tasks run afresh, with new idempotency keys and no answers; an approval
    /// that was redeemed stays redeemed.
    pub fn fork(&self, step: u64) -> Run<S, ThreadCall<S>> {
        self.call(Action::Fork(step), Output::new(0))
    }

    /// Commits `writes` as if the node `as_node` had returned them, under the same checks, and
    /// follows its links. A node with `goto` targets needs a [`Goto`](crate::Goto) among them.
    pub fn edit<N: Name>(
        &self,
        by: impl Into<String>,
        as_node: N,
        writes: impl Writes<S, N>,
    ) -> Edit<S> {
        Edit::new(self.clone(), by.into(), as_node.name().into(), Output::of(writes))
    }

    /// The state as last committed.
    pub async fn state(&self) -> Result<S, Error> {
        self.read(None).await
    }

    /// The state after this step.
    pub async fn state_at(&self, step: u64) -> Result<S, Error> {
        self.read(Some(step)).await
    }

    fn call(&self, action: Action, input: Output<S>) -> Run<S, ThreadCall<S>> {
        Run::new(self.graph.clone(), input, ThreadCall::new(self.clone(), action))
    }

    async fn read(&self, step: Option<u64>) -> Result<S, Error> {
        let mut image = self.image(step).await?;
        // Only the fields have to fit for the state to be read.
        image.plan = Default::default();
        let (checkpoint, _) = self.restore(image, &Default::default()).await?;
        Ok(Arc::unwrap_or_clone(checkpoint.state))
    }
}
