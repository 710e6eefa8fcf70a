//! What every call on a thread does around its steps: load, refuse or discard, and leave a status.

use std::sync::Arc;

use super::checkpoint::{Checkpoint, Saved};
use super::writer::Ledger;
use crate::drive::driver::Driver;
use crate::error::Error;
use crate::exec::budget::Purse;
use crate::exec::scope::{Place, Scope};
use crate::exec::shared::{Rest, Settings, Shared};
use crate::graph::call::Pause;
use crate::graph::thread::Thread;
use crate::journal::image::Image;
use crate::journal::lease::Lease;
use crate::journal::now;
use crate::journal::record::{Stop, Terms};
use crate::journal::store::{Batch, QuestionQuery, Status, ThreadInfo};
use crate::open_step::notes::{ANNOUNCED, Notes, RESULT, SPENT, STOPS, TASK, TERMS};
use crate::open_step::question::{Answer, Question, Reply};
use crate::schema::author::Author;
use crate::schema::name::listed;
use crate::schema::state::State;
use crate::schema::stored::Stored;
use crate::wiring::description::Description;

/// How many stops of one step are kept.
const STOPS_KEPT: usize = 20;

/// A thread whose lease is held, with what the store has of its open step.
pub(crate) struct Session<'a, S: State> {
    pub thread: &'a Thread<S>,
    pub lease: Arc<Lease>,
    pub info: ThreadInfo,
    pub notes: Notes,
    pub questions: Vec<Question>,
    /// Other processes run tasks of the same step.
    pub remote: bool,
}

impl<S: Stored> Thread<S> {
    pub(crate) async fn restore(
        &self,
        image: Image,
        notes: &Notes,
    ) -> Result<(Checkpoint<S>, Saved<S>), Error> {
        let graph = &self.graph.compiled;
        let mut old = None;
        if image.graph != graph.sealed().0 {
            old = Some(Description::load(self.store()?, &image.graph).await?);
        }
        let results = notes.results("", image.planned())?;
        Checkpoint::restore(graph, image, results, old.as_ref())
            .map_err(|changes| self.misfit(changes))
    }

    pub(crate) fn misfit(&self, changes: Vec<String>) -> Error {
        Error::Misfit { thread: self.id.clone(), changes }
    }
}

impl<'a, S: Stored> Session<'a, S> {
    pub async fn open(
        thread: &'a Thread<S>,
        lease: Arc<Lease>,
        info: ThreadInfo,
    ) -> Result<Self, Error> {
        let mut session = Self {
            thread,
            lease,
            info,
            notes: Notes::default(),
            questions: Vec::new(),
            remote: false,
        };
        if session.info.status != Status::Done && !session.info.steps.is_empty() {
            session.notes = thread.notes("").await?;
            session.load_questions().await?;
        }
        Ok(session)
    }

    pub async fn load_questions(&mut self) -> Result<(), Error> {
        self.questions =
            Question::load(self.thread.store()?, QuestionQuery::Open(&self.info.id)).await?;
        Ok(())
    }

    /// Answers overdue approvals as expired. A person's answer that gets there first wins.
    pub async fn expire_questions(&mut self) -> Result<(), Error> {
        let expiry = Answer { at: now(), ..Answer::new("expiry", Reply::Expired) };
        let overdue: Vec<&Question> =
            self.questions.iter().filter(|q| q.is_pending() && q.is_expired(expiry.at)).collect();
        for question in &overdue {
            question.settle(self.thread.store()?, &expiry).await?;
        }
        if overdue.is_empty() { Ok(()) } else { self.load_questions().await }
    }

    pub async fn image(&self, step: Option<u64>) -> Result<Image, Error> {
        Image::load(self.thread.store()?, &self.info, step).await
    }

    /// The thread at an earlier step, to go on from under the next free number.
    pub async fn branch(&self, step: u64) -> Result<Checkpoint<S>, Error> {
        let (checkpoint, _) =
            self.thread.restore(self.image(Some(step)).await?, &Notes::default()).await?;
        Ok(Checkpoint { step: self.info.steps.end, rebase: true, ..checkpoint })
    }

    /// Refuses to go on if that would lose the open step's work, or these pending tasks.
    pub fn refuse_to_drop(&self, tasks: &[Author]) -> Result<(), Error> {
        let count = |prefix: &str, part: &str| {
            self.notes.under(prefix).filter(|(key, _)| key.contains(part)).count()
        };
        let counts = [
            (self.questions.len(), "open question"),
            (count(RESULT, ""), "saved result"),
            (count(TASK, "/once/") + count(TASK, "/redeem/"), "recorded effect"),
            (count(TASK, "/call/"), "subgraph call"),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let mut work: Vec<String> = counts
            .map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" }))
            .collect();
        if !tasks.is_empty() {
            work.insert(0, format!("{} still to run", listed(tasks)));
        }
        if work.is_empty() {
            Ok(())
        } else {
            Err(Error::PendingWork { thread: self.info.id.clone(), work })
        }
    }

    /// The run's terms, with what resumes have changed.
    pub fn terms(&self, checkpoint: &Checkpoint<S>) -> Result<Terms, Error> {
        Ok(self.notes.get(TERMS)?.unwrap_or_else(|| checkpoint.terms.clone()))
    }

    /// Adds the breakpoints that were shown after the last record was written.
    pub fn announce(&self, checkpoint: &mut Checkpoint<S>) -> Result<(), Error> {
        let late: Vec<String> = self.notes.get(ANNOUNCED)?.unwrap_or_default();
        checkpoint.announced.extend(
            late.iter().filter_map(|node| self.thread.graph.compiled.program.wiring.id(node)),
        );
        Ok(())
    }

    pub fn into_driver(
        self,
        mut checkpoint: Checkpoint<S>,
        saved: Option<Saved<S>>,
        settings: Settings,
        terms: Terms,
    ) -> Result<Driver<S>, Error> {
        let (graph, new_terms) =
            (&self.thread.graph, terms != checkpoint.terms || self.notes.0.contains_key(TERMS));
        let purse = Purse {
            committed: std::mem::take(&mut checkpoint.spent),
            open_step: self.notes.get(SPENT)?.unwrap_or_default(),
        };
        let mut ledger = Ledger::new(self.lease, self.notes, self.questions);
        ledger.remote = self.remote;
        let rest = Rest {
            purse: purse.into(),
            uid: self.info.uid.into(),
            ledger: ledger.into(),
            ..Rest::default()
        };
        let shared = Shared::new(settings, Some(terms.into()), Some(rest.into()));
        let scope = Scope::new(&graph.compiled, graph.deps.clone(), Place::Top(shared));
        let mut driver = checkpoint.into_driver(graph.compiled.clone(), scope, saved);
        driver.recording.iter_mut().for_each(|recording| recording.new_terms = new_terms);
        Ok(driver)
    }
}

impl<S: State> Driver<S> {
    pub(crate) fn has_begun(&self) -> bool {
        self.recording.as_ref().is_some_and(|recording| recording.begun)
    }

    /// A run's last commit does this itself, but a fork can end with no step.
    pub(crate) async fn leave_done(&self) -> Result<(), Error> {
        let shared = self.scope.shared();
        if shared.lease().is_some_and(|lease| !lease.is_released()) {
            shared
                .ledger()
                .write(Batch {
                    close_step: true,
                    status: Some(Status::Done),
                    release: true,
                    ..Batch::default()
                })
                .await?;
        }
        Ok(())
    }

    /// Stores the pause, and gives up the lease.
    pub(crate) async fn leave_paused(&mut self) -> Result<Pause, Error> {
        let next = self.paused_tasks();
        let ledger = self.scope.shared().ledger();
        let mut questions: Vec<Question> =
            ledger.book().questions.values().filter(|q| q.is_pending()).cloned().collect();
        Question::sort(&mut questions);
        if !self.announced.is_empty() {
            ledger.put(ANNOUNCED, &self.scope.wiring.names(self.announced.iter().copied()))?;
        }
        let message = match questions.is_empty() {
            true => format!("at a breakpoint, before {}", listed(&next)),
            false => format!(
                "for an answer to {}",
                listed(questions.iter().map(|question| &question.key))
            ),
        };
        leave(ledger, Status::Paused, "paused".into(), message).await?;
        Ok(Pause { next, questions })
    }

    /// Stores why the run stopped, if it had begun and the store still takes writes.
    pub(crate) async fn leave_stopped(&self, error: Error) -> Error {
        if !self.has_begun() {
            return error;
        }
        // Results that could not be saved matter more than why the run stopped.
        leave(self.scope.shared().ledger(), Status::Stopped, error.kind(), error.to_string())
            .await
            .err()
            .unwrap_or(error)
    }
}

pub(crate) async fn leave(
    ledger: &Ledger,
    status: Status,
    kind: String,
    mut message: String,
) -> Result<(), Error> {
    message.truncate(message.floor_char_boundary(16 << 10));
    let mut stops: Vec<Stop> = ledger.get(STOPS)?.unwrap_or_default();
    if stops.last().is_none_or(|last| last.message != message) {
        stops.drain(..stops.len().saturating_sub(STOPS_KEPT - 1));
        stops.push(Stop { at: now(), kind, message });
        ledger.put(STOPS, &stops)?;
    }
    ledger.write(Batch { status: Some(status), release: true, ..Batch::default() }).await.map(drop)
}
