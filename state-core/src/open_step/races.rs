//! Which of a task's waits wins, when several have ended while nobody ran the thread.
//!
//! The one that ended first must win, as it would have with a worker at hand. So the task is woken
//! with a *horizon*: the time of the second event. That attempt sees nothing from then on, and if it
//! pauses for such an event, the next attempt follows at once.

use super::OpenStep;
use super::keys::{Key, TaskSlot};
use super::question::{Question, Reply};
use super::tasks::Awaited;
use crate::error::Error;

impl Question {
    pub(super) fn answered_at(&self) -> Option<u64> {
        let answer = self.answer.as_ref().filter(|_| !self.is_claimed())?;
        if answer.reply == Reply::Expired { self.expires_at } else { Some(answer.at) }
    }
}

impl OpenStep {
    fn ended_at(&self, awaited: &Awaited) -> Option<u64> {
        match awaited {
            Awaited::Question(id) => self.questions.get(id)?.answered_at(),
            Awaited::Breakpoint { .. } => None,
            Awaited::Timer { until } => Some(*until),
            Awaited::Signal { signal, .. } => self.signals.get(signal).copied(),
        }
    }

    /// A task that waits only for answers gets them all at once, since it mostly needs them all.
    pub(super) fn set_horizon(
        &mut self,
        task: TaskSlot,
        awaited: &[Awaited],
        now: u64,
    ) -> Result<(), Error> {
        let races =
            awaited.iter().any(|one| matches!(one, Awaited::Timer { .. } | Awaited::Signal { .. }));
        let ended = || {
            awaited
                .iter()
                .filter(|one| self.has_come(one, now))
                .filter_map(|one| self.ended_at(one))
        };
        let first = ended().min();
        match ended().filter(|&at| races && Some(at) > first).min() {
            Some(second) => self.put(Key::horizon(task), &second)?,
            None => self.remove(Key::horizon(task)),
        }
        Ok(())
    }

    pub(super) fn horizon(&self, root: TaskSlot) -> Result<Option<u64>, Error> {
        self.notes.get(&Key::horizon(root))
    }

    pub fn is_beyond_horizon(&self, root: TaskSlot, time: Option<u64>) -> Result<bool, Error> {
        Ok(self.horizon(root)?.zip(time).is_some_and(|(horizon, time)| time >= horizon))
    }
}
