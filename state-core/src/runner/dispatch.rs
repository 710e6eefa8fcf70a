//! One look at one thread, and the one action that it needs.
//!
//! The lease is the only lock. A *claim* is a row that says when to check on whoever has the
//! thread, and how many have died on it. The call that leaves the thread removes the claim and makes
//! the thread due again, behind all that are waiting.

use futures_util::future::try_join;
use serde::{Deserialize, Serialize};

use super::engine::attend;
use super::hosted::{Begins, Job};
use super::plan::{NextAction, ThreadSnapshot};
use super::settings::WorkerSettings;
use crate::drive::remote::errors::fetch_error;
use crate::error::Error;
use crate::exec::control::Control;
use crate::journal::lease::Holding;
use crate::journal::row_keys::{self as keys, List};
use crate::journal::run_queue::RunQueue;
use crate::journal::runs::{RunInfo, RunStatus};
use crate::journal::thread::Journal;
use crate::session::writer::lock;
use crate::store::clock_and_rng::{millis_of, random_id};
use crate::store::contract::{Acquire, ThreadInfo};
use crate::store::rows::{Row, RowChanges};

/// How soon to check, in milliseconds, on a holder that is no worker and may not say when it leaves.
const SOON: u64 = 250;

/// After this many unfinished tries at one step, a run is suspected of crashing its workers.
const SUSPECT_AFTER: u32 = 2;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Claim {
    /// Empty if no worker has the thread.
    id: String,
    /// How many workers in a row have tried the step with the number `step`.
    tries: u32,
    step: u64,
}

pub(super) struct Dispatch<'a> {
    pub settings: &'a WorkerSettings,
    pub journal: Journal,
    /// The graph on whose list the thread was.
    pub graph: &'a str,
    pub control: Control,
}

impl Dispatch<'_> {
    /// Reads the thread and takes its next action. If that fails, the dispatcher skips the thread
    /// for a while.
    pub async fn take(&self) -> Result<(), Error> {
        let snapshot = ThreadSnapshot::read(&self.journal).await?;
        let (run_queue, now) = (&snapshot.run_queue, snapshot.now);
        let claimed = run_queue.row(keys::CLAIM);
        if claimed.is_none() && run_queue.row(keys::DUE).is_none() {
            // It has been deleted since it was listed.
            return Ok(());
        }
        let mut claim: Claim = claimed.map(Row::value).transpose()?.unwrap_or_default();
        let mut changes = run_queue.unless_changed(&[keys::DUE, keys::CLAIM]);
        changes.unset(keys::DUE);
        if claimed.is_some_and(|claim| claim.rank() > now) {
            return self.leave_to_holder(&snapshot, changes).await;
        }
        let engine_has_it = match &self.settings.engine {
            Some(engine) if !snapshot.info.held => engine.is_running(self.journal.id()).await?,
            _ => false,
        };
        if snapshot.info.held || engine_has_it {
            self.check_again(&claim, &mut changes, now)?;
            return self.leave_to_holder(&snapshot, changes).await;
        }

        let (next, graph) = snapshot.plan(&self.journal).await?;
        if graph != self.graph || !needs_lease(&next) {
            return self.settle(&snapshot, next, &graph, changes).await;
        }
        claim.tries = if claim.step >= snapshot.info.steps.end { claim.tries } else { 0 };
        if let (NextAction::Begin(run) | NextAction::Resume(run), true) =
            (&next, claim.tries >= self.settings.tries)
        {
            let error = Error::SetAside {
                thread: run.thread.clone(),
                step: claim.step,
                tries: claim.tries,
            };
            return self
                .unclaim(run_queue, changes, Some((run.id, RunStatus::SetAside, error)))
                .await;
        }
        if claim.tries >= SUSPECT_AFTER && !self.settings.admits_suspect(self.journal.id()) {
            self.check_again(&Claim { id: String::new(), ..claim }, &mut changes, now)?;
            return self.journal.change(changes).await.map(drop);
        }
        // To commit an input is no progress on the step that follows it.
        let begins = matches!(next, NextAction::Begin(_));
        let step = snapshot.info.steps.end + u64::from(begins);
        claim = Claim { id: random_id(), tries: claim.tries.saturating_add(1), step };
        self.check_again(&claim, &mut changes, now)?;
        let own_claim = changes.put.iter().find(|row| row.key == keys::CLAIM).cloned();
        if !self.journal.change(changes).await? {
            return Ok(());
        }
        if claimed.is_none() && self.is_over_cap().await? {
            let mut changes = RowChanges::default();
            changes.expect(keys::CLAIM, own_claim.as_ref());
            changes.unset(keys::CLAIM);
            changes.wake(self.graph, run_queue.row(keys::DUE).map_or(now, Row::rank))?;
            return self.journal.change(changes).await.map(drop);
        }
        let mut subject = next.subject().map(|run| run.id);
        let ended = self.take_action(begins, &mut subject).await;
        self.clean_up(&claim, subject, ended).await
    }

    fn check_again(&self, claim: &Claim, changes: &mut RowChanges, now: u64) -> Result<(), Error> {
        let renewal = millis_of(self.settings.threads.lease) / 3;
        let wait = if claim.id.is_empty() { renewal.min(SOON) } else { renewal };
        changes.set(keys::CLAIM, claim, Some((List::Claimed(self.graph), now + wait)))
    }

    /// Whoever holds the thread makes it due again when it leaves, or else its claim runs out.
    async fn leave_to_holder(
        &self,
        snapshot: &ThreadSnapshot,
        changes: RowChanges,
    ) -> Result<(), Error> {
        if let Some((engine, run)) =
            self.settings.engine.as_ref().zip(snapshot.run_queue.current.as_ref())
            && snapshot.is_halted(run.id)?
        {
            engine.cancel(self.journal.id()).await?;
        }
        self.journal.change(changes).await.map(drop)
    }

    /// Takes an action that changes rows alone, or passes the thread to the workers of another graph.
    async fn settle(
        &self,
        snapshot: &ThreadSnapshot,
        next: NextAction,
        graph: &str,
        mut changes: RowChanges,
    ) -> Result<(), Error> {
        let now = snapshot.now;
        match next {
            NextAction::Wait(None) => {}
            NextAction::Wait(Some(at)) => {
                changes.set(keys::DUE, &random_id(), Some((List::Due(graph), at)))?
            }
            NextAction::Idle => {
                changes.set(keys::DUE, &random_id(), Some((List::Idle(graph), now)))?
            }
            NextAction::Fire(schedule) => {
                let expected = changes.expect;
                changes = schedule.fire(&snapshot.run_queue, now)?;
                changes.expect.extend(expected);
            }
            NextAction::Close(run) => {
                let run = RunInfo {
                    steps: run.steps.start..snapshot.info.steps.end.max(run.steps.end),
                    ..run
                };
                changes.expect(keys::CURRENT, snapshot.run_queue.row(keys::CURRENT));
                changes.set_run(&run.moved(RunStatus::Done, None, now))?;
                changes.wake(graph, now)?;
            }
            _ => changes.wake(graph, now)?,
        }
        changes.unset(keys::CLAIM);
        self.journal.change(changes).await.map(drop)
    }

    /// Each worker claims before it counts, so together they never exceed the cap.
    async fn is_over_cap(&self) -> Result<bool, Error> {
        let Some(&cap) = self.settings.caps.get(self.graph) else { return Ok(false) };
        Ok(self.settings.threads.count(List::Claimed(self.graph), cap.saturating_add(1)).await?
            > cap)
    }

    /// Takes the lease, plans again while holding it, and acts. Says whether this dispatch's claim
    /// may still be stored, for `clean_up` to remove.
    async fn take_action(&self, creates: bool, subject: &mut Option<u64>) -> Result<bool, Error> {
        let request = Acquire { create: creates.then(random_id), ..Acquire::default() };
        let (holding, info) = self.journal.hold(request).await?;
        let planned = async {
            // The run that was to begin nearly always still is, so its input is fetched alongside.
            let foreseen = subject.filter(|_| creates);
            let (run_queue, input) =
                try_join(RunQueue::read(&self.journal), self.input_of(foreseen)).await?;
            let snapshot = ThreadSnapshot {
                run_queue,
                info: info.clone(),
                now: self.settings.threads.clock_and_rng.now(),
            };
            let (next, graph) = snapshot.plan(&self.journal).await?;
            *subject = next.subject().map(|run| run.id);
            Ok(match next {
                _ if graph != self.graph => None,
                NextAction::Begin(run) => {
                    let is_foreseen = foreseen == Some(run.id);
                    let input =
                        if is_foreseen { input } else { self.input_of(Some(run.id)).await? };
                    Some((beginning(&snapshot.run_queue, &run, input)?, snapshot, run))
                }
                NextAction::Resume(run) => Some((None, snapshot, run)),
                NextAction::Abandon { how, .. } => self
                    .journal
                    .abandon_held(holding.lease.clone(), &info, how)
                    .await
                    .map(|()| None)?,
                NextAction::Adopt(_) => {
                    self.journal.adopt(&holding.lease, &info, self.graph).await.map(|_| None)?
                }
                _ => None,
            })
        };
        match planned.await {
            Ok(Some((begins, snapshot, run))) => {
                self.call((holding, info), begins, &snapshot, run.id).await
            }
            moved => holding.end(moved.map(|_| true)).await,
        }
    }

    async fn input_of(&self, run: Option<u64>) -> Result<Option<Row>, Error> {
        let Some(run) = run else { return Ok(None) };
        self.journal.row(&keys::numbered(keys::INPUTS, run)).await
    }

    async fn call(
        &self,
        held: (Holding, ThreadInfo),
        begins: Begins,
        snapshot: &ThreadSnapshot,
        run: u64,
    ) -> Result<bool, Error> {
        let (thread, host) = (self.journal.id(), &self.settings.graphs[self.graph]);
        lock(&self.settings.at_work)
            .entry(thread.into())
            .and_modify(|dispatch| dispatch.run = Some(run));
        // A request that was interrupted while it waited still gets its input into the state.
        let is_halted = snapshot.is_halted(run)?;
        if is_halted {
            self.control.cancel();
        }
        let engine = self.settings.engine.as_deref().filter(|_| !is_halted);
        let control = engine.is_none().then(|| self.control.clone());
        let deploy = self.settings.deploys[self.graph].clone();
        let left = host.call(&self.settings.threads, Job { held, begins, deploy, control }).await?;
        let Some((engine, step_limit)) = engine.zip(left) else { return Ok(false) };
        engine.start((self.graph, host.version()), thread, step_limit).await?;
        match attend(engine, thread, &self.control).await {
            Err(stub) => Err(fetch_error(&self.journal, stub).await?),
            ended => ended,
        }
    }

    /// Removes the claim if the action did not, and stores why the action failed if its call could not.
    async fn clean_up(
        &self,
        claim: &Claim,
        subject: Option<u64>,
        ended: Result<bool, Error>,
    ) -> Result<(), Error> {
        let (verdict, outcome) = match ended {
            Ok(false) => return Ok(()),
            // The claim stays, and counts this as a try.
            Err(error @ Error::Store(_)) => return Err(error),
            Ok(true) | Err(Error::Busy { .. } | Error::LeaseLost { .. }) => (None, Ok(())),
            Err(error @ (Error::Misfit { .. } | Error::NewerFormat { .. })) => {
                (Some(error.clone()), Err(error))
            }
            Err(error) if subject.is_none() => (None, Err(error)),
            Err(error) => (Some(error), Ok(())),
        };
        let run_queue = RunQueue::read(&self.journal).await?;
        if run_queue.row(keys::CLAIM).map(Row::value).transpose()?.as_ref() != Some(claim) {
            return outcome;
        }
        let run = subject.and_then(|id| run_queue.unfinished(id)).map(|(run, _)| run);
        let verdict = run.zip(verdict).map(|(run, error)| {
            (run.id, if outcome.is_err() { run.status } else { RunStatus::Failed }, error)
        });
        self.unclaim(&run_queue, run_queue.unless_changed(&[keys::CLAIM]), verdict)
            .await
            .and(outcome)
    }

    /// Makes the thread due again, and gives a run this status and this error.
    async fn unclaim(
        &self,
        run_queue: &RunQueue,
        mut changes: RowChanges,
        verdict: Option<(u64, RunStatus, Error)>,
    ) -> Result<(), Error> {
        let now = self.settings.threads.clock_and_rng.now();
        if let Some((id, status, error)) = verdict
            && let Some((run, unchanged)) = run_queue.unfinished(id)
        {
            changes.expect.extend(unchanged.expect);
            let pause = run.pause.clone().filter(|_| status == run.status);
            let deadline = run.deadline.filter(|_| status == run.status);
            changes.set_run(&RunInfo { pause, deadline, ..run.moved(status, Some(error), now) })?;
            // A cancel request that cannot be carried out must not be tried for ever.
            changes.remove.extend(
                (status == RunStatus::Failed)
                    .then(|| keys::only(&keys::numbered(keys::CANCEL_REQUESTS, id))),
            );
        }
        changes.unset(keys::CLAIM);
        changes.wake(self.graph, now)?;
        self.journal.change(changes).await.map(drop)
    }
}

fn beginning(run_queue: &RunQueue, run: &RunInfo, input: Option<Row>) -> Result<Begins, Error> {
    // If it is gone, the run was cancelled a moment ago.
    let input = input.ok_or_else(|| Error::LeaseLost { thread: run.thread.clone() })?;
    let queued = keys::numbered(keys::QUEUED, run.id);
    let mut first = run_queue.unless_changed(&[&queued]);
    for key in [&input.key, &queued, &keys::numbered(keys::CANCEL_REQUESTS, run.id)] {
        first.unset(key);
    }
    Ok(Some((run.clone(), input.value()?, first)))
}

fn needs_lease(next: &NextAction) -> bool {
    matches!(
        next,
        NextAction::Begin(_)
            | NextAction::Resume(_)
            | NextAction::Abandon { .. }
            | NextAction::Adopt(_)
    )
}
