//! Loads a thread whose lease is held, and prepares it for a run, a resume or a fork.

use std::borrow::Cow;
use std::sync::Arc;

use super::blueprint::Blueprint;
use super::checkpoint::{Checkpoint, StoredAs};
use super::naming::Naming;
use super::recorder::Recorder;
use super::results::Saved;
use super::traces::begin_trace;
use super::tracker::Tracker;
use super::writer::StepWriter;
use crate::error::Error;
use crate::journal::image::Image;
use crate::journal::lease::Lease;
use crate::journal::questions;
use crate::journal::record::{Plan, Record};
use crate::journal::thread::Journal;
use crate::open_step::{Carried, OpenStep, Part, Question, RunId, RunOptions};
use crate::run::Start;
use crate::schema::author::Author;
use crate::schema::json::sha256;
use crate::schema::name::listed;
use crate::schema::panics::lock;
use crate::schema::state::State;
use crate::schema::stored::{Codec, Stored};
use crate::store::clock_and_rng::random_id;
use crate::store::contract::{QuestionQuery, Status, ThreadInfo};
use crate::wiring::Wiring;

pub(crate) struct Session<'a, S> {
    pub graph: &'a Blueprint<S>,
    pub journal: &'a Journal,
    pub lease: Arc<Lease>,
    pub info: ThreadInfo,
    pub open: OpenStep,
    pub tracker: Tracker,
    /// What the call that paused the thread has left, for a resume.
    pub cached: Option<Box<Cached<S>>>,
}

/// What the store has of the thread's unfinished run, beyond its records.
pub(crate) async fn load_open_step(
    journal: &Journal,
    info: &ThreadInfo,
) -> Result<(OpenStep, Tracker), Error> {
    let mut open = OpenStep::new(&info.id, &info.uid);
    if info.status == Status::Done || info.steps.is_empty() {
        return Ok((open, Tracker::default()));
    }
    open.load_notes(journal.notes(Part::All).await?)?;
    journal.load_questions(&mut open, QuestionQuery::Open(&info.id)).await?;
    // A damaged note is met again by whoever needs it, and must not stand in the way of a discard.
    open.signals = journal.signals_among(open.awaited_signals().unwrap_or_default()).await?;
    Ok((open, Tracker::load(journal).await?))
}

/// A thread or a subgraph that is ready to be driven.
pub(crate) struct Prepared<S: State> {
    pub checkpoint: Checkpoint<S>,
    pub saved: Saved<S>,
    pub naming: Naming,
    /// A subgraph of a run with no thread has none.
    pub recorder: Option<Recorder<S>>,
    pub writer: Arc<StepWriter>,
}

/// Where a thread's last run ended, so that its next need not load the thread.
pub(crate) struct Cached<S> {
    pub checkpoint: Checkpoint<S>,
    /// The digest of that run's last record. A restored thread can come to the same step another
    /// way, but never with the same record, since each holds a random value.
    pub last_record: String,
    /// Of the graph that ran. Another may number its nodes otherwise, or have migrations to make.
    pub wiring: Arc<Wiring>,
}

impl<'a, S: Stored> Session<'a, S> {
    pub async fn load(
        graph: &'a Blueprint<S>,
        journal: &'a Journal,
        lease: Arc<Lease>,
        info: ThreadInfo,
    ) -> Result<Self, Error> {
        let (open, tracker) = load_open_step(journal, &info).await?;
        Ok(Self { graph, journal, lease, info, open, tracker, cached: None })
    }

    /// Prepares for a new run's input.
    pub async fn start(
        mut self,
        start: Start,
        mut run_options: RunOptions,
        discard: bool,
        cached: Option<Cached<S>>,
    ) -> Result<Prepared<S>, Error> {
        // Chat pages name the latest step with each turn, and that makes no branch.
        let is_at_end = self.info.status == Status::Done
            && self.info.steps.end.checked_sub(1).is_some_and(|last| start == Start::After(last));
        let start = if is_at_end { Start::Latest } else { start };
        let checkpoint = match cached {
            _ if self.info.steps.is_empty() => Checkpoint::default(),
            Some(cached) if start == Start::Latest && self.is_head(&cached).await? => {
                cached.checkpoint
            }
            _ => {
                let mut head = self.image(None).await?;
                let plan = std::mem::take(&mut head.plan);
                match discard {
                    true => self.discard(&plan.tasks, head.run_options.began).await?,
                    false => self.refuse_to_drop(&plan.tasks)?,
                }
                let step = self.info.steps.end;
                match start {
                    Start::Latest => self.restore(head).await?,
                    Start::Afresh | Start::Root => Checkpoint { step, ..Checkpoint::default() },
                    Start::After(from) | Start::Fork(from) => {
                        self.take_back_calls_after(from).await?;
                        let image =
                            Image { plan: Default::default(), ..self.image(Some(from)).await? };
                        Checkpoint {
                            step,
                            stored_as: StoredAs::OtherState,
                            ..self.restore(image).await?
                        }
                    }
                }
            }
        };
        if std::mem::take(&mut run_options.takes_back) || start == Start::Root {
            self.take_back_calls_after(0).await?;
        }
        begin_trace(&mut run_options);
        run_options.trace.get_or_insert_with(random_id);
        run_options.began = checkpoint.step;
        let mut prepared = self.prepare(checkpoint, Saved::default(), Some(run_options));
        match (start, &mut prepared.recorder) {
            (Start::After(from), Some(recorder)) => recorder.from = Some(from),
            (Start::Root, Some(recorder)) => recorder.from_root = true,
            _ => {}
        }
        prepared.writer.open().forget_spending();
        Ok(prepared)
    }

    async fn is_head(&self, cached: &Cached<S>) -> Result<bool, Error> {
        Ok(self.info.status == Status::Done && self.last_record_of(cached).await?.is_some())
    }

    /// The thread's last record, if the cached checkpoint is the one after that.
    async fn last_record_of(&self, cached: &Cached<S>) -> Result<Option<Cow<'_, [u8]>>, Error> {
        let end = self.info.steps.end;
        if !Arc::ptr_eq(&cached.wiring, &self.graph.program.wiring) || cached.checkpoint.step != end
        {
            return Ok(None);
        }
        let last = match &self.info.last_record {
            Some(last) => Some(Cow::from(last)),
            None => {
                let last = self.journal.store()?.records(&self.info.id, end - 1..end).await;
                last.map_err(Error::store)?.pop().map(|(_, bytes)| bytes.into())
            }
        };
        Ok(last.filter(|last| sha256(last) == cached.last_record))
    }

    /// Prepares to go on with the open step. Nothing is stored but the expiry of approvals.
    pub async fn resume(mut self, given: RunOptions, discard: bool) -> Result<Prepared<S>, Error> {
        let prepared = if let Some(cached) = self.cached.take()
            && let Some(last) = self.last_record_of(&cached).await?
        {
            let plan = Record::unseal(&self.info.id, self.info.steps.end - 1, &last)?.next;
            self.amend(&cached.checkpoint.run_options, &plan.tasks, given, discard)?;
            self.rejoin_cached(*cached, plan)?
        } else {
            let head = self.image(None).await?;
            self.amend(&head.run_options, &head.plan.tasks, given, discard)?;
            self.rejoin(head).await?
        };
        prepared.writer.expire_questions().await?;
        Ok(prepared)
    }

    /// Takes in what a resume says. `stored` and `tasks` are those of the thread's latest step.
    fn amend(
        &mut self,
        stored: &RunOptions,
        tasks: &[Author],
        given: RunOptions,
        discard: bool,
    ) -> Result<(), Error> {
        if let Some(run) = &mut self.tracker.if_none {
            run.steps = stored.began..self.info.steps.end;
        }
        if discard && self.info.status != Status::Done {
            self.open.discard_results(tasks)?;
        }
        let before = self.open.changed_run_options()?.unwrap_or_else(|| stored.clone());
        let run_options = before.clone().amended(given);
        if run_options == before { Ok(()) } else { self.open.change_run_options(&run_options) }
    }

    fn rejoin_cached(self, cached: Cached<S>, plan: Plan) -> Result<Prepared<S>, Error> {
        self.open.check_questions()?;
        let carried = self.open.carried(RunId::TOP, cached.checkpoint.names.planned, None)?;
        let restored = cached.checkpoint.with_plan(self.graph, plan, &carried);
        let (checkpoint, saved) =
            restored.map_err(|changes| Error::misfit(&self.info.id, changes))?;
        let mut prepared = self.continue_from(checkpoint, saved)?;
        if let Some(recorder) = &mut prepared.recorder {
            recorder.last_record = Some(cached.last_record);
        }
        Ok(prepared)
    }

    /// Takes up the open step as it is, and stages a migration if another graph left it.
    pub async fn rejoin(self, head: Image) -> Result<Prepared<S>, Error> {
        self.open.check_questions()?;
        let (graph, planned) = (self.graph, head.planned());
        let mut carried = self.open.carried(RunId::TOP, planned, None)?;
        let (checkpoint, saved) = Checkpoint::load(graph, self.journal, head, &mut carried).await?;
        let migrates = checkpoint.is_deployed_over() && self.info.status != Status::Done;
        let mut prepared = self.continue_from(checkpoint, saved)?;
        if let Some(recorder) = prepared.recorder.as_mut().filter(|_| migrates) {
            prepared.writer.open().stage_carried(RunId::TOP, planned, None, &carried)?;
            recorder.migrate(graph, &prepared.writer, &mut prepared.checkpoint)?;
        }
        Ok(prepared)
    }

    /// Adds to the thread's latest checkpoint what has changed since its record.
    pub fn continue_from(
        mut self,
        mut checkpoint: Checkpoint<S>,
        saved: Saved<S>,
    ) -> Result<Prepared<S>, Error> {
        let wiring = &self.graph.program.wiring;
        checkpoint
            .announced
            .extend(self.open.announced()?.iter().filter_map(|node| wiring.id(node)));
        self.open.fix_keys_after_crash()?;
        let run_options = self.open.changed_run_options()?;
        Ok(self.prepare(checkpoint, saved, run_options))
    }

    pub async fn image(&self, step: Option<u64>) -> Result<Image, Error> {
        Image::load(self.journal.store()?, &self.info, step).await
    }

    /// The image in the user's types, without any work of its open step.
    pub(super) async fn restore(&self, image: Image) -> Result<Checkpoint<S>, Error> {
        Ok(Checkpoint::load(self.graph, self.journal, image, &mut Carried::default()).await?.0)
    }

    /// The thread at an earlier step, to go on from under the next free number.
    pub(super) async fn branch(&self, step: u64) -> Result<Checkpoint<S>, Error> {
        let checkpoint = self.restore(self.image(Some(step)).await?).await?;
        Ok(Checkpoint { step: self.info.steps.end, stored_as: StoredAs::OtherState, ..checkpoint })
    }

    /// Makes way for a branch from `step`.
    pub(super) async fn leave_head_for(&mut self, step: u64, discard: bool) -> Result<(), Error> {
        self.take_back_calls_after(step).await?;
        if self.info.status == Status::Done {
            return Ok(());
        }
        self.tracker.end_run();
        let head = match self.image(None).await {
            // Going back is the way out of damage.
            Err(error) if discard && error.is_refusal() => Image::default(),
            head => head?,
        };
        match discard {
            true => self.discard(&head.plan.tasks, head.run_options.began.max(step + 1)).await,
            false => self.refuse_to_drop(&head.plan.tasks),
        }
    }

    /// A branch from `step` lacks the later steps, so their approved calls no longer count as committed.
    async fn take_back_calls_after(&mut self, step: u64) -> Result<(), Error> {
        let all = questions::rows(self.journal.store()?, QuestionQuery::All(&self.info.id)).await?;
        for question in all.iter().filter_map(|row| Question::from_row(row).ok()) {
            self.open.load_question("", Ok(question));
        }
        self.open.keep_calls_since(step + 1);
        Ok(())
    }

    /// Drops the open step, whose plan is `tasks`, and the approvals given from step `from` on.
    pub(super) async fn discard(&mut self, tasks: &[Author], from: u64) -> Result<(), Error> {
        if self.info.status != Status::Done {
            self.journal.load_questions(&mut self.open, QuestionQuery::All(&self.info.id)).await?;
            self.open.discard(tasks, from);
        }
        Ok(())
    }

    /// Refuses to go on if that would lose the open step's work, or these pending tasks.
    pub(super) fn refuse_to_drop(&self, tasks: &[Author]) -> Result<(), Error> {
        refuse_to_drop(&self.info.id, tasks, self.open.work_at_risk())
    }

    /// `run_options` are the run's, if they are not those of the checkpoint.
    pub(super) fn prepare(
        self,
        mut checkpoint: Checkpoint<S>,
        saved: Saved<S>,
        run_options: Option<RunOptions>,
    ) -> Prepared<S> {
        let Self { graph, journal, lease, info, mut open, mut tracker, .. } = self;
        open.format_1 = checkpoint.names.nonce.is_none();
        open.spent_before = checkpoint.spent.clone();
        let mut recorder = Recorder::new(Codec::new(), RunId::default(), &checkpoint);
        run_options.into_iter().for_each(|run_options| recorder.change_run_options(run_options));
        tracker.deadline = recorder.run_options().deadline;
        let after_deploy = checkpoint.secrets.take().map(|secrets| secrets.spread);
        tracker.secrets = after_deploy.or_else(|| graph.secrets().cloned()).map(Box::new);
        let writer = StepWriter::new(
            lease,
            journal.threads.clock_and_rng.clone(),
            open,
            Some(info.status),
            tracker,
        );
        *lock(&writer.memories) = std::mem::take(&mut checkpoint.memories);
        let naming = Naming::new(checkpoint.names.clone(), None);
        Prepared { checkpoint, saved, naming, recorder: Some(recorder), writer: Arc::new(writer) }
    }
}

pub(super) fn refuse_to_drop(
    thread: &str,
    tasks: &[Author],
    mut work: Vec<String>,
) -> Result<(), Error> {
    if !tasks.is_empty() {
        work.insert(0, format!("{} still to run", listed(tasks)));
    }
    if work.is_empty() { Ok(()) } else { Err(Error::PendingWork { thread: thread.into(), work }) }
}
