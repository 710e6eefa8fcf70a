//! Subgraph calls: their attempts, their committed steps and their breakpoints.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::OpenStep;
use super::identity::TaskInfo;
use super::keys::{Key, Part, RunId};
use super::tasks::Awaited;
use crate::error::Error;
use crate::schema::author::Author;

/// The note of a call, which outlives its attempts.
#[derive(Serialize, Deserialize)]
struct Called {
    /// The digest of its input.
    input: Option<String>,
    /// Its graph's nodes when it was first made.
    nodes: Vec<String>,
    #[serde(default)]
    latest: Option<RunId>,
}

/// One attempt of a subgraph call.
pub(crate) struct Call {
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
    /// `within` is the caller's own run. `input` is the digest of the input, and `was_input` says
    /// whether a recorded digest stands for the same under earlier names.
    pub fn enter_call(
        &mut self,
        task: &TaskInfo,
        within: &RunId,
        key: &str,
        input: Option<String>,
        was_input: impl FnOnce(&str) -> bool,
        nodes: Vec<String>,
    ) -> Result<Call, Error> {
        let note = Key::call(&task.id, key);
        let called = match self.notes.get::<Called>(&note)? {
            None => Called { input, nodes, latest: None },
            Some(first)
                if first.input == input || first.input.as_deref().is_some_and(was_input) =>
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
        let mut attempt: u32 = self.notes.get(&attempts)?.unwrap_or(0);
        if !self.calls_made.insert(attempts.clone()) {
            attempt = attempt.saturating_add(1);
            self.put(attempts.clone(), &attempt)?;
        }
        let run = RunId::of(&task.id, &attempts, attempt);
        let (earlier, first_nodes) = (called.latest.clone(), called.nodes.clone());
        if earlier.as_ref() != Some(&run) {
            self.put(note, &Called { latest: Some(run.clone()), ..called })?;
        }
        let earlier = earlier.filter(|earlier| *earlier != run);
        Ok(Call { id: task.id.call(key), run, earlier, first_nodes })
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
