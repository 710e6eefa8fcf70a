//! Questions are answered, and a run that has stopped goes on.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::command::{Changes, Command, Entry, Needs, Write};
use super::request::Request;
use super::state::{Run, RunState};
use super::thread_runs::ThreadRuns;
use crate::error::Error;
use crate::open_step::{Answer, Tally};

/// How long the key of a resume is remembered, in milliseconds.
const RECEIPT_LIFE: u64 = 30 * 24 * 3_600_000;

/// A question's id, the digest that was shown, and the answer.
pub(crate) type GivenAnswer = (String, String, Answer);

fn refusal(question: &str, reason: String) -> Error {
    Error::AnswerRefused { question: question.into(), reason }
}

/// The store itself refuses an answer to a question that has been answered or closed meanwhile.
fn add_answer<'a>(
    (id, digest, answer): &'a GivenAnswer,
    runs: &'a ThreadRuns,
    changes: &mut Changes<'a>,
    now: u64,
) -> Result<(), Error> {
    let refuse = |reason| refusal(id, reason);
    let unknown = || refuse(format!("thread {:?} has no such question", runs.thread));
    let asked = runs.questions.get(id).ok_or_else(unknown)?;
    changes.write(Write::Answered(asked, now));
    let mut question = asked.clone();
    let answer = question.accept(digest, Answer { at: now, ..answer.clone() }).map_err(refuse)?;
    let (given, needs_several) =
        (std::mem::take(&mut question.approvals), question.approvers.count > 1);
    let so_far = match question.approvers.tally(given, answer).map_err(refuse)? {
        Tally::Partial(given) => given,
        Tally::Final(answer) => {
            changes.write(Write::Answer(question.answered(answer).into()));
            Vec::new()
        }
    };
    if needs_several {
        changes.rest_on(Entry::Approvals(id));
        changes.write(Write::Approvals(id, so_far));
    }
    Ok(())
}

/// Stores one answer. Whether the run can go on is then for a worker or a caller to see.
pub(crate) struct GiveAnswer(pub GivenAnswer);

impl Command for GiveAnswer {
    type Reply = ();

    fn needs(&self) -> Needs<'_> {
        Needs { questions: vec![&self.0.0], ..Needs::default() }
    }

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<(), Error> {
        changes.wake_any(runs, now);
        add_answer(&self.0, runs, changes, now)
    }
}

/// Stores answers, and has the current run go on. It yields the run's id, and the number of the
/// segment that acts on the answers.
#[derive(Debug, Default)]
pub(crate) struct Resume {
    pub answers: Vec<GivenAnswer>,
    pub key: Option<String>,
    /// The digest of all that must be the same when the key comes again.
    pub fingerprint: Option<String>,
    /// For the segment that this begins.
    pub label: Value,
    /// If set, the run must be at the stop that it has here, or in the segment after that.
    pub seen: Option<Run>,
}

/// Stored under the key of a [`Resume`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Receipt {
    #[serde(rename = "request")]
    pub fingerprint: Option<String>,
    pub run: u64,
    #[serde(rename = "leg")]
    pub segment: u32,
}

impl ThreadRuns {
    /// The receipt under the key that was asked for, and its run.
    pub fn resumed(&self) -> Option<(&Receipt, &Run)> {
        // Format 2 stored a receipt before the answers, so its request may never have been carried out.
        let found = self.receipt.as_ref().zip(self.named.as_ref());
        found.filter(|(receipt, run)| {
            run.id == receipt.run && run.segments.has_begun(receipt.segment)
        })
    }

    /// The run that this request has begun before, under the key that was asked for.
    pub fn run_with_key(&self, request: &Request, key: &str) -> Result<Option<&Run>, Error> {
        match &self.keyed {
            Some(keyed) if request.is_that_of(keyed) => self.named(keyed.run).map(Some),
            None if self.resumed().is_none() => Ok(None),
            _ => Err(Error::KeyReused { thread: self.thread.clone(), key: key.into() }),
        }
    }
}

/// An edit takes a stopped run to another step or pause, and begins no segment.
fn has_moved_on(run: &Run, seen: &Run) -> bool {
    let is_elsewhere = run.steps != seen.steps || run.state.pause() != seen.state.pause();
    (run.id, run.segments.segment()) != (seen.id, seen.segments.segment())
        || run.segments.is_stopped() && is_elsewhere
}

impl Command for Resume {
    type Reply = (u64, u32);

    fn needs(&self) -> Needs<'_> {
        let questions = self.answers.iter().map(|(id, ..)| &**id).collect();
        Needs { questions, key: self.key.as_deref(), ..Needs::default() }
    }

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<(u64, u32), Error> {
        let thread = runs.thread.clone();
        if let Some((key, (receipt, _))) = self.key.clone().zip(runs.resumed()) {
            return match receipt.fingerprint == self.fingerprint {
                true => Ok((receipt.run, receipt.segment)),
                false => Err(Error::KeyReused { thread, key }),
            };
        }
        if let Some(key) = self.key.clone().filter(|_| runs.keyed.is_some()) {
            return Err(Error::KeyReused { thread, key });
        }
        let mut answered = HashSet::new();
        for given @ (question, ..) in &self.answers {
            if !answered.insert(question) {
                return Err(refusal(question, "the request answers it twice".into()));
            }
            add_answer(given, runs, changes, now)?;
        }
        let Some(run @ Run { graph: Some(graph), .. }) = &runs.current else {
            return Err(Error::Invalid(format!(
                "workers have no unfinished run on thread {thread:?}; hand them one that was run directly with `Queue::adopt`"
            )));
        };
        let segment = run.segments.segment();
        if self.seen.as_ref().is_some_and(|seen| has_moved_on(run, seen)) {
            return Err(Error::Changed { what: format!("the run of thread {thread:?}") });
        }
        changes.rest_on(Entry::Current);
        changes.wake(graph, now);
        if run.segments.is_stopped() {
            let mut run = run.clone();
            run.segments.label_next(self.label.clone());
            changes.put(run.enter(RunState::RUNNING, now));
        }
        if let Some(key) = &self.key {
            let receipt = Receipt { fingerprint: self.fingerprint.clone(), run: run.id, segment };
            changes.rests_on.extend([Entry::Key(key), Entry::Receipt(key)]);
            changes.write(Write::Receipt(key, receipt, now.saturating_add(RECEIPT_LIFE)));
        }
        Ok((run.id, segment))
    }
}

/// Has workers go on with the run with this id, whatever stopped it, and even if it never began.
pub(crate) struct Retry(pub u64);

impl Command for Retry {
    type Reply = ();

    fn needs(&self) -> Needs<'_> {
        Needs { run: Some(self.0), ..Needs::default() }
    }

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<(), Error> {
        let run = runs.named(self.0)?;
        let why = match (&run.graph, &run.state) {
            // One that failed before it began has its input, unless an erasure has taken that.
            (Some(graph), state) if !state.is_over() || runs.named_has_input => {
                let state = if run.has_begun() { RunState::RUNNING } else { RunState::QUEUED };
                changes.rest_on(Entry::Run(run.id));
                changes.put(run.clone().enter(state, now));
                changes.wake(graph, now);
                return Ok(());
            }
            (_, state) if state.is_over() => "it is over; submit its input again",
            _ => "no worker has it; use `Queue::adopt`",
        };
        let Run { id, thread, .. } = run;
        Err(Error::Invalid(format!("run {id} of thread {thread:?} cannot be resumed, since {why}")))
    }
}
