//! A worker looks at a thread that is due, and later lets go of it.
//!
//! The lease is the only lock. A *claim* says when to check on whoever has the thread, and how many
//! have died on it. The call that leaves the thread removes the claim and makes the thread due
//! again, behind all that are waiting, unless it can tell that the thread has no more work.

use serde::{Deserialize, Serialize};

use super::cancel::CancelRequest;
use super::command::{Changes, Command, Entry, Needs, Write};
use super::info::Execution;
use super::plan::NextAction;
use super::state::{Run, RunState};
use super::thread_runs::ThreadRuns;
use crate::error::Error;

/// How soon to check, in milliseconds, on a holder that is no worker and may not say when it leaves.
const SOON: u64 = 250;

/// After this many unfinished tries at one step, a run is suspected of crashing its workers.
const SUSPECT_AFTER: u32 = 2;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// Empty if no worker has the thread.
    id: String,
    /// How many workers in a row have tried the step with the number `step`.
    tries: u32,
    step: u64,
    /// How often the thread was found due meanwhile. Each time changes the claim, which stops a [`Settle`].
    #[serde(default)]
    wakes: u32,
}

/// Has a worker look at the thread, if it is one that workers run.
pub(crate) struct Wake;

impl Command for Wake {
    type Reply = ();

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<(), Error> {
        changes.wake_any(runs, now);
        Ok(())
    }
}

/// Does what needs no lease, or else claims the thread.
pub(crate) struct Take<'w> {
    /// The graph on whose list the thread was.
    pub graph: &'w str,
    pub claim_id: String,
    /// For the run of a schedule.
    pub new_run_id: u64,
    /// How often to check on a worker, in milliseconds.
    pub check_every: u64,
    pub max_tries: u32,
    /// Whether an engine is doing the thread's steps, though it may not hold the lease yet.
    pub engine_has_it: bool,
    pub admits_suspect: &'w (dyn Fn() -> bool + Sync),
}

pub(crate) enum Taken {
    /// Nothing is left for this worker to do.
    Settled,
    /// Someone else has the thread, and its run is to be cancelled.
    ToBeCancelled,
    Claimed(Claimed),
}

pub(crate) struct Claimed {
    pub claim: Claim,
    /// The id of the run that fails if the action does.
    pub subject: Option<u64>,
    /// Set if an engine is to go on with that run.
    pub execution: Option<Execution>,
    /// Whether the action is to begin that run.
    pub begins: bool,
    /// Since when it was due, unless it had a claim and so counted towards its graph's cap.
    pub waited_since: Option<u64>,
}

impl Command for Take<'_> {
    type Reply = Taken;

    fn needs(&self) -> Needs<'_> {
        Needs { queue: true, plan: true, ..Needs::default() }
    }

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<Taken, Error> {
        if runs.claim.is_none() && runs.due.is_none() {
            // Another worker has seen to it, or it has been deleted since it was listed.
            return Ok(Taken::Settled);
        }
        changes.rests_on.extend([Entry::Due, Entry::Claim]);
        changes.writes.extend(runs.due.map(|_| Write::NotDue));
        let (mut claim, check_at) = runs.claim.clone().unwrap_or_default();
        claim.wakes = claim.wakes.wrapping_add(runs.due.is_some().into());
        // Whoever holds the thread makes it due again when it leaves, or else its claim runs out.
        let is_claimed = check_at > now && !claim.id.is_empty();
        if is_claimed || runs.standing.is_held || self.engine_has_it {
            if !is_claimed {
                self.check_again(claim, changes, now);
            } else if runs.due.is_some() {
                changes.write(Write::Claim { graph: self.graph, claim, check_at });
            }
            return Ok(match &runs.current {
                Some(run) if runs.is_cancelled(run.id, now) => Taken::ToBeCancelled,
                _ => Taken::Settled,
            });
        }
        let (next, graph) = runs.plan(now)?;
        match next {
            NextAction::Wait(None) => {}
            NextAction::Wait(Some(until)) => {
                changes.write(Write::Sleep { graph: graph.into(), until });
            }
            NextAction::Idle => changes.write(Write::Idle { graph: graph.into(), since: now }),
            NextAction::Fire(schedule) => schedule.fire(self.new_run_id, runs, changes, now)?,
            NextAction::Stop(run) => {
                let error = Error::Cancelled { step: runs.standing.next_step };
                changes.rest_on(Entry::Current);
                changes.write(Write::DropCancel(CancelRequest::Stop(run.id)));
                changes.put(run.clone().enter(RunState::Failed(error), now));
                changes.wake(graph, now);
            }
            _ if graph != self.graph => changes.wake(graph, now),
            _ => return Ok(self.claim(next, claim, runs, changes, now)),
        }
        changes.write(Write::Unclaim);
        Ok(Taken::Settled)
    }
}

impl Take<'_> {
    fn claim<'a>(
        &'a self,
        next: NextAction<'a>,
        earlier: Claim,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Taken {
        let tries = if earlier.step >= runs.standing.next_step { earlier.tries } else { 0 };
        if let NextAction::Begin(run) | NextAction::Resume(run) = next
            && tries >= self.max_tries
        {
            let error = Error::SetAside { thread: run.thread.clone(), step: earlier.step, tries };
            changes.rests_on.extend(runs.unfinished(run.id).map(|(_, entry)| entry));
            changes.put(run.clone().enter(RunState::SetAside(error), now));
            changes.write(Write::Unclaim);
            changes.wake(self.graph, now);
            return Taken::Settled;
        }
        if tries >= SUSPECT_AFTER && !(self.admits_suspect)() {
            self.check_again(Claim { id: String::new(), ..earlier }, changes, now);
            return Taken::Settled;
        }
        // To commit an input is no progress on the step that follows it.
        let begins = matches!(next, NextAction::Begin(_));
        let step = runs.standing.next_step + u64::from(begins);
        let claim =
            Claim { id: self.claim_id.clone(), tries: tries.saturating_add(1), step, wakes: 0 };
        self.check_again(claim.clone(), changes, now);
        let waited_since = runs.due.filter(|_| runs.claim.is_none());
        let execution = match next {
            NextAction::Resume(run @ Run { execution: Some(execution), .. }) => {
                changes.rest_on(Entry::Current);
                changes.put(run.clone().enter(RunState::RUNNING, now));
                Some(execution.clone())
            }
            _ => None,
        };
        let subject = next.subject().map(|run| run.id);
        Taken::Claimed(Claimed { claim, subject, execution, begins, waited_since })
    }

    fn check_again<'a>(&'a self, claim: Claim, changes: &mut Changes<'a>, now: u64) {
        let wait = if claim.id.is_empty() { self.check_every.min(SOON) } else { self.check_every };
        changes.write(Write::Claim { graph: self.graph, claim, check_at: now + wait });
    }
}

/// Leaves a thread idle once its only request has run, which spares it another look by a worker.
///
/// It is applied to the rows from before that run, and so is refused if any work has come since.
pub(crate) struct Settle;

impl Settle {
    pub fn suits(runs: &ThreadRuns) -> bool {
        runs.claim.is_some()
            && runs.queue.len() == 1
            && runs.current.is_none()
            && runs.due.is_none()
            && runs.schedules.is_empty()
            && runs.cancels.is_empty()
    }
}

impl Command for Settle {
    type Reply = ();

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<(), Error> {
        changes.rests_on.extend([Entry::Due, Entry::Claim]);
        let idle =
            runs.last.as_ref().map(|last| Write::Idle { graph: last.graph.clone(), since: now });
        changes.writes.extend(idle);
        Ok(())
    }
}

/// Removes a claim that the worker's call has not removed, and makes the thread due again.
pub(crate) struct Release<'w> {
    pub graph: &'w str,
    pub claim: &'w Claim,
    /// Its place in the line, if not the last.
    pub due_since: Option<u64>,
    /// A run's id, and why the action on it failed, if its call could not store that.
    pub verdict: Option<(u64, Verdict)>,
}

pub(crate) enum Verdict {
    /// Another worker may be able to take the run.
    Refused(Error),
    Failed(Error),
}

impl Command for Release<'_> {
    type Reply = ();

    fn needs(&self) -> Needs<'_> {
        Needs { queue: self.verdict.is_some(), ..Needs::default() }
    }

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<(), Error> {
        if runs.claim.as_ref().is_none_or(|(claim, _)| claim.id != self.claim.id) {
            return Ok(());
        }
        changes.rest_on(Entry::Claim);
        changes.write(Write::Unclaim);
        changes.wake(self.graph, self.due_since.unwrap_or(now));
        let Some((id, verdict)) = &self.verdict else { return Ok(()) };
        let Some((run, entry)) = runs.unfinished(*id) else { return Ok(()) };
        let mut run = Run { updated_at: now, ..run.clone() };
        match (verdict, &mut run.state) {
            (
                Verdict::Refused(error),
                RunState::Queued { refusal }
                | RunState::Running { refusal }
                | RunState::Paused { refusal, .. },
            ) => *refusal = Some(error.clone()),
            (Verdict::Refused(_), _) => return Ok(()),
            (Verdict::Failed(error), _) => {
                // A cancel request that cannot be carried out must not be tried for ever.
                changes.write(Write::DropCancel(CancelRequest::Cancel(*id)));
                run = run.enter(RunState::Failed(error.clone()), now);
            }
        }
        changes.rest_on(entry);
        changes.put(run);
        Ok(())
    }
}
