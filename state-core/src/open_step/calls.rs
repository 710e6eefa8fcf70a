//! Subgraph calls: their attempts, their committed steps and their breakpoints.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::OpenStep;
use super::heads::{CallSite, Ending, Head};
use super::keys::{Key, Kind, Part, RunId, TaskSlot};
use super::notes::unseal;
use super::tasks::Awaited;
use crate::error::Error;
use crate::frame::is_default;
use crate::schema::author::Author;

/// The note of a call, which outlives its attempts.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Called {
    /// The digest of its input.
    pub input: Option<String>,
    /// Its graph's nodes when it was first made.
    pub nodes: Vec<String>,
    #[serde(default)]
    pub latest: Option<RunId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
}

/// Someone has edited the latest run or forked into it, or one of its tasks has had an effect. A
/// retry must not undo that, so every attempt takes up that run, after its first `steps`.
#[derive(Serialize, Deserialize)]
pub(super) struct Pin {
    pub steps: u64,
    /// A fork has no input: it stands in for whatever the call is given.
    pub is_fork: bool,
    /// Whether effects alone have made it, and no edit or fork.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_for_effects: bool,
    /// The attempt that has taken it up.
    pub attempt: Option<RunId>,
}

/// One attempt of a subgraph call.
pub(crate) struct CallAttempt {
    /// The same in every attempt.
    pub id: String,
    pub run: RunId,
    /// The attempt before, if this one is new.
    pub earlier: Option<RunId>,
    /// The graph's nodes when the call was first made.
    pub first_nodes: Vec<String>,
}

/// A breakpoint at which a subgraph waits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Breakpoint {
    /// The tasks that called the subgraph, outermost first.
    pub callers: Vec<Author>,
    /// The key that each of them gave to its call.
    pub calls: Vec<String>,
    /// The subgraph's tasks that a resume will run.
    pub next: Vec<Author>,
}

#[derive(Serialize, Deserialize)]
struct Reached {
    breakpoint: Breakpoint,
    /// Whether a pause has told of it. A sibling's failure can end the call with no pause.
    shown: bool,
}

impl OpenStep {
    /// Decides whether a call goes on where it was or, for a retry, starts again.
    ///
    /// `input` is the digest of the input, and `was_input` says whether a recorded digest stands
    /// for the same under earlier names.
    pub fn enter_call(
        &mut self,
        site: CallSite<'_>,
        input: Option<String>,
        was_input: impl FnOnce(&str) -> bool,
        nodes: Vec<String>,
    ) -> Result<CallAttempt, Error> {
        let CallSite { task, within, key, .. } = site;
        let note = Key::call(&task.id, key);
        let mut called = match self.notes.get::<Called>(&note)? {
            None => Called { input, nodes, ..Called::default() },
            Some(first)
                if first.input == input
                    || first.pin.as_ref().is_some_and(|pin| pin.is_fork)
                    || first.input.as_deref().is_some_and(was_input) =>
            {
                first
            }
            Some(_) => {
                return Err(Error::Invalid(format!(
                    "`{}` called the subgraph {key:?} with another input than before; \
                     compute the input inside `once`, or in an earlier node",
                    task.author
                )));
            }
        };
        let attempts = Key::attempts(&note, within);
        let number: u32 = self.notes.get(&attempts)?.unwrap_or(0);
        let pinned = called.latest.clone().filter(|_| called.pin.is_some());
        let mut attempt = RunId::of(&task.id, &attempts, number);
        let head = self.head(pinned.as_ref().unwrap_or(&attempt))?;
        let is_abandoned = head.is_some_and(|head| head.ending == Ending::Abandoned);
        if !self.calls_made.insert(attempts.clone()) || is_abandoned {
            self.put(attempts.clone(), &number.saturating_add(1))?;
            attempt = RunId::of(&task.id, &attempts, number.saturating_add(1));
        }
        let run = pinned.unwrap_or(attempt.clone());
        let earlier = called.latest.replace(run.clone());
        let takes_up = called.pin.as_mut().filter(|pin| pin.attempt.as_ref() != Some(&attempt));
        let is_new = takes_up.is_some() || earlier.as_ref() != Some(&run);
        match (self.head(&run)?, takes_up) {
            (Some(head), Some(pin)) => {
                self.take_up(site, &run, head, pin)?;
                pin.attempt = Some(attempt);
            }
            // A migration may have renamed the task, and renumbered its step.
            (Some(head), None) if (head.step, &head.task) != (site.step, &task.author) => {
                self.put(
                    Key::head(&run),
                    &Head { step: site.step, task: task.author.clone(), ..head },
                )?;
            }
            (Some(_), None) => {}
            (None, _) => {
                // A run of format 1 is under way, and began from no memory.
                let is_begun = self.notes.under(Part::Records(&run)).next().is_some();
                let site = CallSite { memory: site.memory.filter(|_| !is_begun), ..site };
                self.start_run(site, &run, self.last_on_memory(site, &run)?)?;
            }
        }
        if is_new {
            self.put(note, &called)?;
        }
        let earlier = earlier.filter(|earlier| *earlier != run);
        Ok(CallAttempt { id: task.id.call(key), run, earlier, first_nodes: called.nodes })
    }

    /// Takes a pinned run back to its pin, for a new attempt.
    fn take_up(
        &mut self,
        site: CallSite<'_>,
        run: &RunId,
        head: Head,
        pin: &Pin,
    ) -> Result<(), Error> {
        if pin.attempt.is_some() {
            let kept = Key::record(run, 0)..Key::record(run, pin.steps);
            let mut later =
                Vec::from_iter(self.notes.under(Part::Inside(run)).map(|(key, _)| key.clone()));
            later.retain(|key| !kept.contains(key) && *key != Key::head(run));
            later.into_iter().for_each(|key| self.remove(key));
            for call in self
                .calls()?
                .iter()
                .filter(|call| call.head.within == *run && call.head.step >= pin.steps)
            {
                self.end_run(&call.run, Ending::Abandoned)?;
            }
        }
        let site = CallSite { memory: head.memory.as_deref(), ..site };
        self.start_run(site, run, head.after.clone())
    }

    /// The calls that a resume can go on with.
    pub fn unfinished_runs(&self) -> Result<Vec<(TaskSlot, String, RunId)>, Error> {
        let mut runs = Vec::new();
        for (note, _) in self.notes.of_kinds(Part::Tasks, &[Kind::Call]) {
            let latest = self.notes.get::<Called>(note)?.and_then(|called| called.latest);
            let Some((root, run)) = note.slot().zip(latest) else { continue };
            let mut is_over = self.has_result(RunId::TOP, root);
            for (_, head) in self.lineage(&run)? {
                is_over |= head.ending == Ending::Abandoned || self.has_moved_on(&head)?;
            }
            if !is_over {
                runs.push((root, note.name().into(), run));
            }
        }
        Ok(runs)
    }

    /// Whether the subgraph that made this call has committed the step in which it did.
    fn has_moved_on(&self, head: &Head) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Step {
            kind: String,
        }
        let first = Key::record(&head.within, head.step);
        for (key, bytes) in
            self.notes.under(Part::Records(&head.within)).filter(|(key, _)| **key >= first)
        {
            if unseal::<Step>(&key.0, bytes)?.kind != "migration" {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The task that started a run, unless that was in format 1.
    pub fn caller_of(&self, run: &RunId) -> Result<Option<Author>, Error> {
        Ok(self.head(run)?.map(|head| head.task))
    }

    /// How many bytes the records of a subgraph's steps take.
    pub fn inner_bytes(&self, run: &RunId) -> usize {
        self.notes.under(Part::Records(run)).map(|(_, bytes)| bytes.len()).sum()
    }

    /// The records of a subgraph's committed steps, oldest first.
    pub fn inner_records<R: DeserializeOwned>(&self, run: &RunId) -> Result<Vec<R>, Error> {
        Ok(self.notes.all(Part::Records(run))?.into_iter().map(|(_, record)| record).collect())
    }

    pub fn commit_inner(
        &mut self,
        run: &RunId,
        step: u64,
        record: &impl Serialize,
    ) -> Result<(), Error> {
        self.made_progress();
        self.put(Key::record(run, step), record)
    }

    /// Stages the record of a subgraph's migration.
    pub fn stage_inner(
        &mut self,
        run: &RunId,
        step: u64,
        record: &impl Serialize,
    ) -> Result<(), Error> {
        self.stage(Key::record(run, step), record)
    }

    /// A subgraph has come to a breakpoint before the tasks of this plan.
    pub fn reach_breakpoint(
        &mut self,
        run: &RunId,
        planned: u64,
        breakpoint: Breakpoint,
    ) -> Result<Awaited, Error> {
        let key = Key::breakpoint(run, planned);
        self.put(key.clone(), &Reached { breakpoint, shown: false })?;
        Ok(Awaited::Breakpoint { breakpoint: key })
    }

    /// Whether a pause has shown the breakpoint before this plan, if the subgraph reached one.
    pub fn breakpoint_shown(&self, run: &RunId, planned: u64) -> Result<Option<bool>, Error> {
        Ok(self.notes.get::<Reached>(&Key::breakpoint(run, planned))?.map(|reached| reached.shown))
    }

    /// The breakpoints that a pause is about to show. The next resume passes them.
    pub fn show_breakpoints(&mut self) -> Result<Vec<Breakpoint>, Error> {
        let mut waits = self.waits(RunId::TOP, Part::Waits)?;
        waits.sort_by_key(|(task, _)| task.index);
        let mut shown = Vec::new();
        for awaited in waits.into_iter().flat_map(|(_, awaited)| awaited) {
            if let Awaited::Breakpoint { breakpoint: key } = awaited
                && let Some(Reached { breakpoint, .. }) = self.notes.get(&key)?
            {
                self.put(key, &Reached { breakpoint: breakpoint.clone(), shown: true })?;
                shown.push(breakpoint);
            }
        }
        Ok(shown)
    }
}
