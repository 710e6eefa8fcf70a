//! Following, answering and cancelling a run. All of that goes through the store.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use state_core::__private::engine;
use state_core::{Answer, RunInfo, RunStatus, State, Status, Stored, Thread};

use crate::Error;

/// How often to look whether a worker has taken over a run that an earlier release began.
const POLL: Duration = Duration::from_millis(250);

/// Where a run on Temporal stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// Its tasks are running, or are about to.
    #[default]
    Running,
    /// It waits for an answer, a time, a signal or a resume, and has no workflow meanwhile.
    Paused,
    /// It failed, met a limit or was cancelled. Its thread can be resumed.
    Stopped,
    /// It ended.
    Done,
}

/// A run on Temporal. Dropping the handle does not stop it.
///
/// [`Temporal`](crate::Temporal) has an example.
pub struct Handle<S: State> {
    thread: Thread<S>,
    /// With none, it stands for whichever run is the thread's latest.
    run: Option<u64>,
}

impl<S: State> std::fmt::Debug for Handle<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Handle").field(&self.thread).finish()
    }
}

impl<S: State> Handle<S> {
    pub(crate) fn new(thread: Thread<S>) -> Self {
        Self { thread, run: None }
    }
}

impl<S: Stored> Handle<S> {
    pub(crate) async fn of_latest(thread: Thread<S>) -> Result<Self, Error> {
        let handle = Self::new(thread);
        Ok(Self { run: handle.run().await?.map(|run| run.id), ..handle })
    }

    /// `None` if an earlier release ran the thread last, and no worker has taken it over.
    async fn run(&self) -> Result<Option<RunInfo>, Error> {
        if let Some(id) = self.run {
            return Ok(Some(self.thread.run_handle(id).info().await?));
        }
        let end = self.thread.info().await?.steps.end;
        if let Some(run) = self.thread.run_queue().await?.current {
            return Ok(Some(run));
        }
        Ok(self.thread.latest_runs(1).await?.pop().filter(|run| run.steps.end >= end))
    }

    /// Waits for the run's end, through any pauses, and yields its final state.
    pub async fn result(&self) -> Result<S, Error> {
        loop {
            if let Some(run) = self.run().await? {
                return Ok(self.thread.run_handle(run.id).result().await?);
            }
            let info = self.thread.info().await?;
            match info.status {
                Status::Done => return Ok(self.thread.state_at(info.steps.end - 1).await?),
                Status::Stopped => {
                    let stop = self.thread.view(None).await?.stops.pop();
                    let why = stop.map_or("the run has stopped".into(), |stop| stop.message);
                    return Err(state_core::Error::Invalid(why).into());
                }
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// Where it stands.
    pub async fn phase(&self) -> Result<Phase, Error> {
        let Some(run) = self.run().await? else {
            return Ok(match self.thread.info().await?.status {
                Status::Done => Phase::Done,
                Status::Paused => Phase::Paused,
                Status::Stopped => Phase::Stopped,
                _ => Phase::Running,
            });
        };
        Ok(match run.status {
            RunStatus::Done => Phase::Done,
            RunStatus::Paused if engine::is_waiting(&self.thread, &run).await? => Phase::Paused,
            RunStatus::Queued | RunStatus::Running | RunStatus::Paused => Phase::Running,
            _ => Phase::Stopped,
        })
    }

    /// As [`Journal::answer`](state_core::Journal::answer). The answer does not pass through Temporal.
    pub async fn answer(&self, question: &str, digest: &str, answer: Answer) -> Result<(), Error> {
        Ok(self.thread.answer(question, digest, answer).await?)
    }

    /// Asks it to stop. Finished tasks stay saved, and the thread can be resumed.
    ///
    /// # Errors
    ///
    /// If the run is unfinished, and no worker has it.
    pub async fn cancel(&self) -> Result<(), Error> {
        match self.run().await?.filter(|run| run.graph.is_some()) {
            Some(run) => Ok(engine::stop(&self.thread, run.id).await?),
            None if matches!(self.phase().await?, Phase::Done | Phase::Stopped) => Ok(()),
            None => Err(Error::Run(state_core::Error::Invalid(format!(
                "no worker has the run of thread {:?}; start a worker, or abandon the thread",
                self.thread.id()
            )))),
        }
    }
}
