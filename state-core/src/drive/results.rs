//! Collects how the tasks of a step end, and tells the open step.

use std::future::poll_fn;
use std::task::Poll;

use futures_util::stream::{FuturesUnordered, StreamExt};

use crate::error::Error;
use crate::exec::task::{Launch, StepTasks, TaskEnd};
use crate::open_step::{OpenStep, RunId, TaskSlot, step_error};
use crate::schema::state::State;
use crate::schema::stored::Codec;
use crate::schema::writes::Output;
use crate::session::results::encode;

pub(crate) struct Results<S: State> {
    /// What tasks have returned since the last save.
    pub fresh: Output<S>,
    /// A run with no thread needs these only once a task does not finish.
    endings: Option<Box<Endings<S>>>,
}

struct Endings<S: State> {
    /// How to save results, if they are to be saved.
    codec: Option<Codec<S>>,
    saved: Output<S>,
    unsaved: Vec<usize>,
    paused: Vec<usize>,
    errors: Vec<(usize, Error)>,
}

impl<S: State> Results<S> {
    pub fn new(fresh: Output<S>) -> Self {
        Self { fresh, endings: None }
    }

    fn endings(&mut self) -> &mut Endings<S> {
        self.endings.get_or_insert_with(|| {
            let (unsaved, paused, errors) = Default::default();
            Box::new(Endings { codec: None, saved: Output::new(0), unsaved, paused, errors })
        })
    }

    /// Results are saved from now on, beside those that were saved before.
    pub fn save_with(&mut self, codec: Codec<S>, saved: Output<S>) {
        (self.endings().codec, self.endings().saved) = (Some(codec), saved);
    }

    pub fn finished(&mut self, task: usize) {
        if let Some(endings) = self.endings.as_mut().filter(|endings| endings.codec.is_some()) {
            endings.unsaved.push(task);
        }
    }

    pub fn paused(&mut self, task: usize) {
        self.endings().paused.push(task);
    }

    /// All the results, for the commit.
    pub fn gather(&mut self) -> &mut Output<S> {
        if let Some(endings) = self.endings.as_mut().filter(|endings| endings.codec.is_some()) {
            self.fresh.take_from(&mut endings.saved);
        }
        &mut self.fresh
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.fresh.clear();
        if let Some(endings) = &mut self.endings {
            endings.unsaved.clear();
        }
    }

    /// Runs tasks to their ends. Results are saved whenever it has to wait for the others.
    pub async fn collect(
        &mut self,
        step: &StepTasks<'_, S>,
        launched: Vec<(usize, Launch<S>)>,
    ) -> Result<(), Error> {
        if launched.is_empty() {
            return Ok(());
        }
        let (shared, caps) = (step.scope.shared(), step.caps(&launched));
        let mut running: FuturesUnordered<_> =
            launched.into_iter().map(|(at, launch)| step.finish(at, launch, &caps)).collect();
        // A subgraph is dropped with the task that called it.
        let mut interruption =
            step.scope.nest().is_none().then(|| shared.interruption(step.machine.step)).flatten();
        poll_fn(|cx| {
            let mut news = false;
            while let Poll::Ready(end) = running.poll_next_unpin(cx) {
                let Some((task, end)) = end else { return Poll::Ready(Ok(())) };
                self.add(step, task, end);
                news = true;
            }
            if (self.save(step) || news) && shared.lease().is_some() {
                shared.writer().flush_soon();
            }
            interruption
                .as_mut()
                .map_or(Poll::Pending, |interruption| interruption.as_mut().poll(cx).map(Err))
        })
        .await
    }

    fn add(&mut self, step: &StepTasks<'_, S>, task: usize, end: TaskEnd<S>) {
        let told = match end {
            TaskEnd::Done(mut output) => {
                self.fresh.take_from(&mut output);
                return self.finished(task);
            }
            TaskEnd::Paused(awaited) => {
                self.paused(task);
                tell(step, task, |open, run, task| open.paused(run, task, &awaited))
            }
            TaskEnd::Stopped(error) => {
                self.endings().errors.push((task, *error));
                tell(step, task, OpenStep::stopped)
            }
        };
        self.endings().errors.extend(told.err().map(|error| (task, error)));
    }

    /// Hands the open step the results that it has not got, and says whether there were any.
    pub fn save(&mut self, step: &StepTasks<'_, S>) -> bool {
        let Some(endings) = self.endings.as_mut().filter(|endings| !endings.unsaved.is_empty())
        else {
            return false;
        };
        self.fresh.sort();
        let program = &step.graph.blueprint.program;
        for (task, codec) in
            endings.unsaved.drain(..).filter_map(|task| Some((task, endings.codec?)))
        {
            let result =
                encode(program, codec, step.machine.step, (task, &step.author(task)), &self.fresh);
            let told = result.and_then(|result| {
                tell(step, task, |open, run, task| open.finished(run, task, &result))
            });
            endings.errors.extend(told.err().map(|error| (task, error)));
        }
        endings.saved.take_from(&mut self.fresh);
        true
    }

    pub fn are_complete(&self) -> bool {
        self.endings
            .as_ref()
            .is_none_or(|endings| endings.paused.is_empty() && endings.errors.is_empty())
    }

    pub fn take_error(&mut self) -> Result<(), Error> {
        let errors = self.endings.as_mut().map(|endings| std::mem::take(&mut endings.errors));
        errors.and_then(step_error).map_or(Ok(()), |(_, error)| Err(error))
    }

    /// The tasks that wait for a person, in task order.
    pub fn waiting(&mut self) -> &[usize] {
        self.endings().paused.sort_unstable();
        &self.endings().paused
    }
}

/// Tells the open step how a task ended. A run with no thread has nothing to resume from.
fn tell<S: State>(
    step: &StepTasks<'_, S>,
    index: usize,
    fact: impl FnOnce(&mut OpenStep, &RunId, TaskSlot) -> Result<(), Error>,
) -> Result<(), Error> {
    let shared = step.scope.shared();
    let Some(names) = step.names.filter(|_| shared.lease().is_some()) else { return Ok(()) };
    fact(&mut shared.writer().open(), step.scope.run(), TaskSlot { planned: names.planned, index })
}
