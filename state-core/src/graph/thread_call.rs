//! Running, resuming and forking a thread.

use std::sync::Arc;

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;

use super::run::Run;
use super::thread::Thread;
use crate::drive::local::{Action, PreparedCall};
use crate::error::Error;
use crate::open_step::RunOptions;
use crate::schema::state::{Snapshot, State};
use crate::schema::stored::Stored;
use crate::schema::writes::{Output, Writes};
use crate::session::leave::Outcome;

/// The second parameter of a [`Run`] that is on a thread.
#[derive(Debug)]
pub struct ThreadCall<S: State> {
    pub(crate) thread: Thread<S>,
    kind: Kind,
    discard: bool,
    take_over: bool,
    key: Option<String>,
}

#[derive(Debug)]
enum Kind {
    Run,
    Resume,
    Fork(u64, Option<String>),
}

impl<S: Stored> Thread<S> {
    /// Starts a run on the state that the last one left, or on the default state.
    ///
    /// If that run is unfinished, this is refused unless it is told to [`discard`](Run::discard) it.
    pub fn run(&self, input: impl Writes<S>) -> Run<S, ThreadCall<S>> {
        self.call(Kind::Run, Output::of(input))
    }

    /// Goes on after a pause, an error or a crash. Finished tasks do not run again, and nor do
    /// those whose questions are still unanswered.
    pub fn resume(&self) -> Run<S, ThreadCall<S>> {
        self.call(Kind::Resume, Output::new(0))
    }

    /// Goes back to the state and the pending tasks after `step`, and runs on from there.
    ///
    /// History is kept. Tasks run afresh, with new idempotency keys and no answers; an approval
    /// that was redeemed stays redeemed.
    pub fn fork(&self, step: u64) -> Run<S, ThreadCall<S>> {
        self.call(Kind::Fork(step, None), Output::new(0))
    }

    /// Goes back to this step of the subgraph call with this [path](crate::SubgraphRun::path), and
    /// runs on from there.
    ///
    /// It is a [`fork`](Self::fork) to just before the calling task, which runs afresh with its
    /// siblings. When that task makes the call, the subgraph goes on after `step`, whatever its
    /// input is.
    ///
    /// It is refused if it would keep a memory as an earlier call left it while running that call
    /// again.
    pub fn fork_inside(&self, path: &str, step: u64) -> Run<S, ThreadCall<S>> {
        self.call(Kind::Fork(step, Some(path.into())), Output::new(0))
    }

    fn call(&self, kind: Kind, input: Output<S>) -> Run<S, ThreadCall<S>> {
        let on =
            ThreadCall { thread: self.clone(), kind, discard: false, take_over: false, key: None };
        Run::new(self.graph.clone(), input, on)
    }
}

impl<S: Stored> Run<S, ThreadCall<S>> {
    /// Lets a new run or a fork drop the thread's unfinished work: pending tasks, open questions,
    /// saved results and `once` records. The history keeps what was done, as
    /// [`Uncommitted`](crate::Uncommitted), and the run's unclaimed approvals become void.
    ///
    /// For a resume it drops only what stands in the way: the saved results, so that their tasks
    /// run again, and any `once` record that no longer decodes.
    pub fn discard(mut self) -> Self {
        self.on.discard = true;
        self
    }

    /// Takes the thread from whoever holds it, without waiting for their lease to expire. Their
    /// next write is refused.
    pub fn take_over(mut self) -> Self {
        self.on.take_over = true;
        self
    }

    /// Gives a new run a request key. The same key twice on a thread is one run, and both callers
    /// get its outcome; if the first caller is gone, the second goes on with it.
    ///
    /// The same key with another input or caller is an [`Error::KeyReused`].
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.on.key = Some(key.into());
        self
    }

    /// Runs it, and yields the final state without the copy that awaiting it makes. That copy is
    /// most of a turn's cost on a long thread. Drop the snapshot before the thread's next run.
    pub async fn snapshot(self) -> Result<Outcome<Snapshot<S>>, Error> {
        Ok(self.run_shared().await?.map(Snapshot))
    }

    async fn run_shared(mut self) -> Result<Outcome<Arc<S>>, Error> {
        let key = self.on.key.take_if(|_| matches!(self.on.kind, Kind::Run));
        let keyed = key.map(|key| (key, self.on.thread.clone()));
        match (self.into_call()?, keyed) {
            ((call, Action::Run(input)), Some((key, thread))) => {
                Box::pin(thread.run_once(call, input, key)).await
            }
            ((call, action), _) => call.run(action).await,
        }
    }

    pub(crate) fn into_call(self) -> Result<(PreparedCall<S>, Action<S>), Error> {
        if self.on.key.is_some() {
            return Err(Error::Invalid(
                "a request key is for a new run in this process, or for `Queue::submit`".into(),
            ));
        }
        let Self { input, settings, options, on, .. } = self;
        let run_options = RunOptions {
            step_limit: settings.step_limit,
            ..options.unwrap_or_default().take_run_options()?
        };
        let action = match on.kind {
            Kind::Run => Action::Run(input),
            Kind::Resume => Action::Resume,
            Kind::Fork(step, inside) => Action::Fork { step, inside },
        };
        Ok((
            PreparedCall { settings, run_options, ..on.thread.into_call(on.discard, on.take_over) },
            action,
        ))
    }
}

impl<S: Stored> IntoFuture for Run<S, ThreadCall<S>> {
    type Output = Result<Outcome<S>, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        // The run and its handle are gone by then, so a state that no cache holds is moved out.
        Box::pin(self.run_shared().map_ok(|outcome| outcome.map(Arc::unwrap_or_clone)))
    }
}
