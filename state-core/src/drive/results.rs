//! How the tasks of the open step have ended, and the saving of those that finished.

use std::future::poll_fn;
use std::task::Poll;

use futures_util::stream::{FuturesUnordered, StreamExt};

use crate::error::{Cause, Error};
use crate::exec::task::{Launch, Step, TaskEnd};
use crate::open_step::notes::{RESULT, SavedResult, WAIT, task_id};
use crate::schema::state::State;
use crate::schema::stored::Codec;
use crate::schema::writes::{Output, of_task};

pub(crate) struct Results<S: State> {
    /// What tasks have returned since the last save.
    pub fresh: Output<S>,
    /// On a thread, or once a task has had to wait.
    rest: Option<Box<Rest<S>>>,
}

struct Rest<S: State> {
    /// How to save results, if they are to be saved.
    codec: Option<Codec<S>>,
    saved: Output<S>,
    unsaved: Vec<usize>,
    paused: Vec<usize>,
    failed: Vec<(usize, u32, Cause)>,
    halted: Vec<(usize, Error)>,
}

impl<S: State> Results<S> {
    #[inline]
    pub fn new(fresh: Output<S>) -> Self {
        Self { fresh, rest: None }
    }

    fn rest(&mut self) -> &mut Rest<S> {
        self.rest.get_or_insert_with(|| {
            let (unsaved, paused, failed, halted) = Default::default();
            Box::new(Rest { codec: None, saved: Output::new(0), unsaved, paused, failed, halted })
        })
    }

    /// Results are saved from now on, beside those that were saved before.
    pub fn save_with(&mut self, codec: Codec<S>, saved: Output<S>) {
        (self.rest().codec, self.rest().saved) = (Some(codec), saved);
    }

    #[inline]
    pub fn finished(&mut self, task: usize) {
        if let Some(rest) = self.rest.as_mut().filter(|rest| rest.codec.is_some()) {
            rest.unsaved.push(task);
        }
    }

    pub fn paused(&mut self, task: usize) {
        self.rest().paused.push(task);
    }

    /// All the results, for the commit.
    #[inline]
    pub fn gather(&mut self) -> &mut Output<S> {
        if let Some(rest) = self.rest.as_mut().filter(|rest| rest.codec.is_some()) {
            self.fresh.take_from(&mut rest.saved);
        }
        &mut self.fresh
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.fresh.clear();
        if let Some(rest) = &mut self.rest {
            rest.unsaved.clear();
        }
    }

    /// Runs tasks to their ends. Results are saved whenever it has to wait for the others.
    pub(crate) async fn collect(
        &mut self,
        step: &Step<'_, S>,
        launched: Vec<(usize, Launch<S>)>,
    ) -> Result<(), Error> {
        if launched.is_empty() {
            return Ok(());
        }
        let (shared, turns) = (step.scope.shared(), step.turns(&launched));
        let mut running: FuturesUnordered<_> =
            launched.into_iter().map(|(at, launch)| step.finish(at, launch, &turns)).collect();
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
                shared.ledger().flush_soon();
            }
            interruption
                .as_mut()
                .map_or(Poll::Pending, |interruption| interruption.as_mut().poll(cx).map(Err))
        })
        .await
    }

    fn add(&mut self, step: &Step<'_, S>, task: usize, end: TaskEnd<S>) {
        match end {
            TaskEnd::Done(mut output) => {
                self.fresh.take_from(&mut output);
                self.finished(task);
            }
            TaskEnd::Paused(questions) => {
                let key = format!("{}{WAIT}{}", step.scope.prefix(), task_id(step.planned, task));
                match step.scope.shared().ledger().put(&key, &questions) {
                    Ok(()) => self.paused(task),
                    Err(error) => self.rest().halted.push((task, error)),
                }
            }
            TaskEnd::Failed { attempts, cause } => self.rest().failed.push((task, attempts, cause)),
            TaskEnd::Halted(error) => self.rest().halted.push((task, *error)),
        }
    }

    /// Puts the unsaved results in the ledger, and says whether there were any.
    pub(crate) fn save(&mut self, step: &Step<'_, S>) -> bool {
        let Some(rest) = self.rest.as_mut().filter(|rest| !rest.unsaved.is_empty()) else {
            return false;
        };
        self.fresh.sort();
        for (task, codec) in rest.unsaved.drain(..).filter_map(|task| Some((task, rest.codec?))) {
            let key = format!("{}{RESULT}{}", step.scope.prefix(), task_id(step.planned, task));
            let saved = encode(step, codec, &self.fresh, task);
            if let Err(error) =
                saved.and_then(|saved| step.scope.shared().ledger().put(&key, &saved))
            {
                rest.halted.push((task, error));
            }
        }
        rest.saved.take_from(&mut self.fresh);
        true
    }

    /// Whether every task finished; or else the error of the first, in task order, that has one.
    pub(crate) fn verdict(&mut self, step: &Step<'_, S>) -> Result<bool, Error> {
        let Some(rest) = &mut self.rest else { return Ok(true) };
        if let Some((_, error)) = rest.halted.iter().min_by_key(|(task, _)| *task) {
            return Err(error.clone());
        }
        rest.failed.sort_by_key(|(task, ..)| *task);
        let Some(((task, attempts, cause), others)) = rest.failed.split_first() else {
            return Ok(rest.paused.is_empty());
        };
        let (task, attempts, cause) = (step.author(*task), *attempts, cause.clone());
        let others = others.iter().map(|(task, ..)| step.author(*task)).collect();
        Err(Error::NodeFailed { step: step.machine.step, task, attempts, cause, others })
    }

    /// The tasks that wait for an answer, in task order.
    pub fn waiting(&mut self) -> &[usize] {
        self.rest().paused.sort_unstable();
        &self.rest().paused
    }
}

fn encode<S: State>(
    step: &Step<'_, S>,
    codec: Codec<S>,
    output: &Output<S>,
    task: usize,
) -> Result<SavedResult, Error> {
    let (number, program) = (step.machine.step, &step.graph.program);
    let mut saved = SavedResult::default();
    for (_, write) in of_task(&output.writes, task) {
        let refuse =
            |(field, reason)| Error::unstorable_write(number, field, &step.author(task), reason);
        saved.writes.push(codec.encode_write(write).map_err(refuse)?);
    }
    for (_, goto) in of_task(&output.gotos, task) {
        saved.goto.extend_from_slice(&goto.nodes);
        for sends in &goto.sends {
            let (worker, from) = (&sends.worker, step.author(task));
            let Some(node) = program.wiring.id(worker) else {
                let reason = format!("sent to `{worker}`, which is not among its targets");
                return Err(Error::Route { step: number, from, reason });
            };
            let args = (0..sends.args.count()).filter_map(|index| sends.args.arg(index));
            let args = args.map(|arg| program.encode_arg(number, node, arg));
            saved.sends.push((worker.clone(), args.collect::<Result<_, _>>()?));
        }
    }
    saved.failure = of_task(&output.failures, task).first().map(|(_, reason)| reason.clone());
    Ok(saved)
}
