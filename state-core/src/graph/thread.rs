//! A thread with its graph.

use std::ops::Deref;
use std::sync::Arc;

use super::handle::Graph;
use crate::drive::local::{Cache, PreparedCall};
use crate::error::Error;
use crate::journal::history::View;
use crate::journal::image::Image;
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::run::Start;
use crate::schema::state::State;
use crate::schema::stored::{Codec, Stored};
use crate::schema::writes::{Output, Write, Writes};
use crate::session::checkpoint::Checkpoint;
use crate::step::{Commit, Machine, Position, require_fields};

impl<S: Stored> Graph<S> {
    /// The thread with this id. It comes to exist with its first [`run`](Thread::run).
    pub fn thread(&self, threads: &Threads, id: impl Into<String>) -> Thread<S> {
        Thread { graph: self.clone(), journal: threads.journal(id), cache: Cache::default() }
    }
}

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
///
/// Earlier steps can be read, and a fork runs on from one of them.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let thread = refunds().thread(&Threads::in_memory(), "order-7");
/// thread.run(refund::Cents(5)).await?;
/// assert_eq!(thread.state().await?.log, ["drafted 5", "paid at once"]);
/// assert_eq!(thread.state_at(1).await?.log, ["drafted 5"]);
/// assert_eq!(thread.fork(1).await?.done().unwrap().log, ["drafted 5", "paid at once"]);
/// # Ok(()) }
/// ```
///
/// [`Edit`](crate::Edit) shows how to change the state, and [`SubgraphRun`](crate::SubgraphRun) how to do
/// all this inside a subgraph.
#[derive(Clone)]
pub struct Thread<S: State> {
    pub(crate) graph: Graph<S>,
    pub(crate) journal: Journal,
    cache: Cache<S>,
}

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
    /// The state as last committed.
    pub async fn state(&self) -> Result<S, Error> {
        self.decode(&self.graph, self.image(None).await?).await
    }

    /// The state after this step.
    pub async fn state_at(&self, step: u64) -> Result<S, Error> {
        self.decode(&self.graph, self.image(Some(step)).await?).await
    }

    /// The latest state of the subgraph call with this [path](crate::SubgraphRun::path), which
    /// runs `graph`.
    pub async fn state_inside<C: Stored>(&self, path: &str, graph: &Graph<C>) -> Result<C, Error> {
        let located = self.locate(path).await?;
        self.decode(graph, located.image(located.at, None)?).await
    }

    /// Says whether the commit would refuse this input for a check, a required field or a version, and
    /// stores nothing. `start` is the state that its run will begin from. If that is not known yet,
    /// only the required fields are looked at.
    ///
    /// It is for a server, to refuse a request before it is queued. The commit still decides.
    pub async fn check_input(
        &self,
        input: impl Writes<S>,
        start: Option<Start>,
    ) -> Result<(), Error> {
        let mut input = Output::of(input);
        let rests_on_state = S::MANIFEST.has_checks()
            || input.writes.iter().any(
                |(_, write)| matches!(write, Write::Op(op) if S::__form(op).version.is_some()),
            );
        let image = match start.filter(|_| rests_on_state) {
            Some(Start::Latest) => Some(self.image(None).await),
            Some(Start::After(step)) => Some(self.image(Some(step)).await),
            Some(Start::Afresh | Start::Root) => None,
            _ => return require_fields(&input.writes, 0),
        };
        let (step, state) = match image {
            None | Some(Err(Error::NotFound { .. })) => (0, S::default()),
            Some(image) => {
                let image = image?;
                (image.step + 1, self.decode(&self.graph, image).await?)
            }
        };
        let program = &self.graph.0.blueprint().program;
        let mut trial = Machine::new(Arc::new(state), Position::default(), step);
        match trial
            .start(&mut input, Commit { program, seed: &String::new, log: None, order: None })
        {
            Err(
                error @ (Error::CheckFailed { .. }
                | Error::MissingInput { .. }
                | Error::StaleWrite { .. }),
            ) => Err(error),
            _ => Ok(()),
        }
    }

    async fn decode<C: Stored>(&self, graph: &Graph<C>, image: Image) -> Result<C, Error> {
        Ok(Arc::unwrap_or_clone(self.load_state(graph, image).await?.state))
    }

    async fn load_state<C: Stored>(
        &self,
        graph: &Graph<C>,
        mut image: Image,
    ) -> Result<Checkpoint<C>, Error> {
        // Only the fields have to fit for the state to be read.
        image.plan = Default::default();
        Ok(Checkpoint::load(graph.0.blueprint(), self, image, &mut Default::default()).await?.0)
    }

    /// A call with default settings.
    pub(crate) fn into_call(self, discard: bool, take_over: bool) -> PreparedCall<S> {
        let Self { graph: Graph(graph), journal, cache } = self;
        let (settings, run_options, start) = Default::default();
        PreparedCall {
            graph,
            journal,
            cache,
            settings,
            run_options,
            start,
            discard,
            take_over,
            begins: None,
            is_claimed: false,
            hands_to: None,
        }
    }
}

impl<S: Stored> Thread<S> {
    /// As [`Journal::view`], with the state as this graph's migrations make it. It also says whether
    /// other code stored that state. One that they cannot make fit stays as it is.
    pub async fn migrated_view(&self, step: Option<u64>) -> Result<(View, bool), Error> {
        let mut image = self.image(step).await?;
        let is_foreign = image.graph != self.graph.0.blueprint().sealed().0;
        let mut moved_secrets = Default::default();
        if is_foreign {
            match self.load_state(&self.graph, image.clone()).await {
                Ok(Checkpoint { state, secrets, .. }) => {
                    image.base.state =
                        Codec::new().encode_state(&*state).unwrap_or(image.base.state);
                    moved_secrets = secrets.map(|secrets| secrets.moved).unwrap_or_default();
                }
                Err(error) if error.is_refusal() => {}
                Err(error) => return Err(error),
            }
        }
        Ok((View { moved_secrets, ..self.view_of(image, step.is_none()).await? }, is_foreign))
    }
}
