//! Lets a worker take back the writes that would fail a step, so that the rest are committed.

use super::commit::Commit;
use super::{Machine, Program};
use crate::error::Error;
use crate::schema::panics::guarded;
use crate::schema::state::State;
use crate::schema::update::Update;
use crate::schema::writes::{Output, Write, of_task};

/// Gets a task's writes with the reason why they are refused, and gives others for them.
pub(crate) type Recovery<S> = Box<dyn Recover<S>>;

/// A trait and not a plain `Fn`, so that a [`Program`] needs no bound on `S`.
pub(crate) trait Recover<S>: Send + Sync {
    fn recover(&self, refused: Update<S>, error: &Error) -> Update<S>
    where
        S: State;
}

impl<S: State, F: Fn(Update<S>, &Error) -> Update<S> + Send + Sync> Recover<S> for F {
    fn recover(&self, refused: Update<S>, error: &Error) -> Update<S> {
        self(refused, error)
    }
}

type TaskWrites<S> = Vec<(usize, Write<S>)>;

impl<S: State> Machine<S> {
    /// Goes through the tasks that can recover, in their order, and replaces the writes of each that
    /// do not fit those before them. If the step would fail even so, `output` stays as it is.
    #[inline(never)]
    pub(super) fn recover(&mut self, output: &mut Output<S>, program: &Program<S>) {
        let recovery = |node| program.recoveries.iter().find(|(worker, _)| *worker == node);
        let tasks = self.position.tasks.iter().enumerate();
        let tasks =
            Vec::from_iter(tasks.filter_map(|(at, task)| Some((at, &recovery(task.node)?.1))));
        if tasks.is_empty() || self.try_writes(output.writes.clone(), program).is_ok() {
            return;
        }
        let is_fixed = |(task, _): &&(usize, Write<S>)| {
            tasks.binary_search_by_key(task, |(at, _)| *at).is_err()
        };
        let mut kept = TaskWrites::from_iter(output.writes.iter().filter(is_fixed).cloned());
        for (task, recovery) in tasks {
            let mut own = of_task(&output.writes, task).to_vec();
            if let Err(error) = self.try_writes([&kept[..], &own].concat(), program) {
                let refused = Update(own.into_iter().map(|(_, write)| write).collect());
                let Ok(instead) = guarded(|| Ok(recovery.recover(refused, &error))) else { return };
                own = instead.0.into_iter().map(|write| (task, write)).collect();
            }
            kept.extend(own);
        }
        if self.try_writes(kept.clone(), program).is_ok() {
            output.writes = kept;
            output.sort();
        }
    }

    fn try_writes(&mut self, writes: TaskWrites<S>, program: &Program<S>) -> Result<(), Error> {
        let mut output = Output { writes, ..Output::new(0) };
        output.sort();
        self.try_out(&mut output, Commit { program, seed: &String::new, log: None, order: None })
    }
}
