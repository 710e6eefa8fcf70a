//! One look at one thread, and the one action that it needs.

use std::sync::Arc;

use super::engine::attend;
use super::hosted::Job;
use super::settings::WorkerSettings;
use crate::drive::remote::errors::fetch_error;
use crate::error::Error;
use crate::exec::control::Control;
use crate::journal::lease::{Holding, Lease};
use crate::journal::row_keys::{self as keys, List};
use crate::journal::run_rows::RunRows;
use crate::journal::thread::Journal;
use crate::run::{Adopter, Claimed, Command, Execution, NextAction, Release, Take, Taken, Verdict};
use crate::schema::panics::lock;
use crate::store::clock_and_rng::{millis_of, random_id, real_micros};
use crate::store::contract::{Acquire, ThreadInfo};
use crate::store::rows::RowChanges;

pub(super) struct Dispatch<'a> {
    pub settings: &'a WorkerSettings,
    pub journal: Journal,
    /// The graph on whose list the thread was.
    pub graph: &'a str,
    pub control: Control,
}

/// What has become of the dispatch's claim, after an action.
#[derive(Clone, Copy)]
enum ClaimAfter {
    /// The call has removed it, or an engine goes on under it.
    SeenTo,
    MayRemain,
}

impl Dispatch<'_> {
    /// Takes the thread's next action. If that fails, the dispatcher skips the thread for a while.
    pub async fn take(&self) -> Result<(), Error> {
        let (thread, engine) = (self.journal.id(), self.settings.engine.as_deref());
        let take = Take {
            graph: self.graph,
            claim_id: random_id(),
            new_run_id: real_micros(),
            check_every: millis_of(self.settings.threads.lease) / 3,
            max_tries: self.settings.tries,
            engine_has_it: match engine {
                Some(engine) => engine.is_running(thread).await?,
                None => false,
            },
            admits_suspect: &|| self.settings.admits_suspect(thread),
        };
        let read = RunRows::read(&self.journal, &take.needs()).await?;
        let (taken, changes) = read.apply(&take, self.settings.threads.clock_and_rng.now())?;
        // If the rows have changed since, the thread stays on its list and gets another dispatch.
        let changes = changes.unwrap_or_default();
        let is_stored = async |changes: RowChanges| {
            Ok::<_, Error>(changes.is_empty() || self.journal.change(changes).await?)
        };
        match taken {
            Taken::Claimed(claimed) => match &claimed.execution {
                None => self.claim_and_act(claimed, read, changes).await,
                Some(execution) if is_stored(changes).await? => {
                    self.hand_to_engine(execution, &claimed).await
                }
                Some(_) => Ok(()),
            },
            Taken::ToBeCancelled => match (is_stored(changes).await?, engine) {
                (true, Some(engine)) => engine.cancel(thread).await,
                _ => Ok(()),
            },
            Taken::Settled => is_stored(changes).await.map(drop),
        }
    }

    /// Has the engine go on with a run, which needs no lease of this worker's.
    async fn hand_to_engine(&self, execution: &Execution, claimed: &Claimed) -> Result<(), Error> {
        if self.is_over_cap(claimed).await? {
            return self.put_back(claimed).await;
        }
        self.is_at_work_on(claimed.subject);
        // Its caller decides what follows, so no error makes this worker skip the thread.
        let ended = self.execute(execution).await.map_err(|error| match error {
            Error::Store(_) => error,
            error => Error::Invalid(error.to_string()),
        });
        self.clean_up(claimed, ended).await
    }

    /// Stores the claim, which is in `changes` to the rows in `read`, and takes the lease with it.
    async fn claim_and_act(
        &self,
        mut claimed: Claimed,
        read: RunRows,
        changes: RowChanges,
    ) -> Result<(), Error> {
        let foreseen = claimed.begins.then(|| read.after(&changes)).transpose()?;
        let create = claimed.begins.then(random_id);
        let request = Acquire { create, wants_last_record: true, ..Acquire::default() };
        let (holding, info) = match self.journal.change_and_hold(changes, request).await {
            Ok(held) => held,
            Err(error) => return self.clean_up(&claimed, Err(error)).await,
        };
        if self.is_over_cap(&claimed).await? {
            holding.end(Ok(())).await?;
            return self.put_back(&claimed).await;
        }
        let ended =
            match self.plan_held(&holding.lease, &info, foreseen, &mut claimed.subject).await {
                Ok(Some(job)) => self.call((holding, info), job).await,
                ended => holding.end(ended.map(|_| ClaimAfter::MayRemain)).await,
            };
        self.clean_up(&claimed, ended).await
    }

    /// Each worker claims before it counts, so together they never exceed the cap.
    async fn is_over_cap(&self, claimed: &Claimed) -> Result<bool, Error> {
        let cap = self.settings.caps.get(self.graph).filter(|_| claimed.waited_since.is_some());
        let Some(&cap) = cap else { return Ok(false) };
        Ok(self.settings.threads.count(List::Claimed(self.graph), cap.saturating_add(1)).await?
            > cap)
    }

    /// Gives the thread its place in the line again.
    async fn put_back(&self, claimed: &Claimed) -> Result<(), Error> {
        let (claim, due_since) = (&claimed.claim, claimed.waited_since);
        self.journal.apply(&Release { graph: self.graph, claim, due_since, verdict: None }).await
    }

    /// Plans under the lease. Takes an action that needs no graph, or else yields the job for one.
    ///
    /// `foreseen` are the rows from before the lease, if the plan then was to begin a run. That plan
    /// holds unless the thread has gained a step, since any new work would have refused the claim.
    async fn plan_held(
        &self,
        lease: &Arc<Lease>,
        info: &ThreadInfo,
        foreseen: Option<RunRows>,
        subject: &mut Option<u64>,
    ) -> Result<Option<Job>, Error> {
        let journal = &self.journal;
        let read = match foreseen.filter(|read| read.runs.standing.next_step == info.steps.end) {
            Some(read) => read,
            None => RunRows::read_held(journal, info).await?,
        };
        let now = self.settings.threads.clock_and_rng.now();
        let (next, graph) = read.runs.plan(now)?;
        *subject = next.subject().map(|run| run.id);
        let (run, begins) = match next {
            _ if graph != self.graph => return Ok(None),
            NextAction::Begin(run) => {
                let input = journal.row(&keys::numbered(keys::INPUTS, run.id)).await?;
                // If it is gone, the run was cancelled a moment ago.
                let input = input.ok_or_else(|| Error::LeaseLost { thread: run.thread.clone() })?;
                (run.id, Some((run.clone(), input.value()?)))
            }
            NextAction::Resume(run) => (run.id, None),
            NextAction::Abandon { how, .. } => {
                let (lease, conditions) = (lease.clone(), read.unless_changed(how.rests_on));
                return journal.abandon_held(lease, info, how, conditions).await.map(|()| None);
            }
            NextAction::Adopt(_) => {
                return journal
                    .adopt_held(lease, info, Adopter::Queue(self.graph))
                    .await
                    .map(|_| None);
            }
            _ => return Ok(None),
        };
        // The workers of an engine's own queue have no graph, and claim the thread anew for it.
        let Some(deploy) = self.settings.deploys.get(self.graph).cloned() else { return Ok(None) };
        self.is_at_work_on(Some(run));
        // A request that was interrupted while it waited still gets its input into the state.
        let is_cancelled = read.runs.is_cancelled(run, now);
        if is_cancelled {
            self.control.cancel();
        }
        let runs_here = self.settings.engine.is_none() || is_cancelled;
        let begins = begins.map(|(run, request)| (run, request, read));
        Ok(Some(Job { begins, deploy, control: runs_here.then(|| self.control.clone()) }))
    }

    /// From here on, the dispatcher passes on the run's cancel requests.
    fn is_at_work_on(&self, run: Option<u64>) {
        lock(&self.settings.at_work).entry(self.journal.id.clone()).and_modify(|at| at.run = run);
    }

    async fn call(&self, held: (Holding, ThreadInfo), job: Job) -> Result<ClaimAfter, Error> {
        let host = &self.settings.graphs[self.graph];
        if !host.call(&self.settings.threads, held, job).await? {
            return Ok(ClaimAfter::SeenTo);
        }
        let (queue, graph) = (self.graph.into(), (self.graph.into(), host.version()));
        self.execute(&Execution { queue, graph, heartbeat_timeout: None }).await
    }

    /// Has the engine do the run's steps, until it pauses or ends.
    async fn execute(&self, execution: &Execution) -> Result<ClaimAfter, Error> {
        let (thread, engine) = (self.journal.id(), self.settings.engine.as_deref());
        let engine = engine.ok_or_else(|| Error::Invalid("its worker has no engine".into()))?;
        engine.start(thread, execution).await?;
        match attend(engine, thread, &self.control).await {
            Ok(true) => Ok(ClaimAfter::MayRemain),
            Ok(false) => Ok(ClaimAfter::SeenTo),
            Err(stub) => Err(fetch_error(&self.journal, stub).await?),
        }
    }

    /// Removes the claim if the action did not, and stores why the action failed if its call could not.
    async fn clean_up(
        &self,
        Claimed { claim, subject, .. }: &Claimed,
        ended: Result<ClaimAfter, Error>,
    ) -> Result<(), Error> {
        let (verdict, outcome) = match ended {
            Ok(ClaimAfter::SeenTo) => return Ok(()),
            // The claim stays, and counts this as a try.
            Err(error @ Error::Store(_)) => return Err(error),
            Ok(_) | Err(Error::Busy { .. } | Error::LeaseLost { .. }) => (None, Ok(())),
            Err(error @ (Error::Misfit { .. } | Error::NewerFormat { .. })) => {
                (Some(Verdict::Refused(error.clone())), Err(error))
            }
            Err(error) if subject.is_none() => (None, Err(error)),
            Err(error) => (Some(Verdict::Failed(error)), Ok(())),
        };
        let verdict = subject.zip(verdict);
        let release = Release { graph: self.graph, claim, due_since: None, verdict };
        self.journal.apply(&release).await.and(outcome)
    }
}
