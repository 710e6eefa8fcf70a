//! Answers that are stored, and a run that goes on with them, in one transaction.

use std::collections::HashSet;

use futures_util::future::{BoxFuture, try_join};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::handle::RunHandle;
use crate::error::Error;
use crate::journal::extra_row::{ExtraRow, Filed};
use crate::journal::row_keys as keys;
use crate::journal::run_queue::RunQueue;
use crate::journal::runs::{RunInfo, RunStatus};
use crate::journal::thread::Journal;
use crate::open_step::Answer;
use crate::schema::json::digest;
use crate::store::rows::RowChanges;

/// How long a key is remembered, in milliseconds.
const RECEIPT_LIFE: u64 = 30 * 24 * 3_600_000;

/// A request to answer questions and to go on with the thread's run. It is stored when it is awaited,
/// whole or not at all, and then yields the run's handle.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doc/refund.rs"));
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let threads = Threads::in_memory();
/// # tokio::spawn(state_core::Worker::new(&threads).graph("refunds", refunds()).run(std::future::pending()));
/// # let run = state_core::Queue::<Refund>::new(&threads, "refunds").submit("order-7", refund::Cents(240)).await?;
/// let asked = &run.outcome::<Refund>().await?.paused().unwrap().questions[0];
/// let approve = || run.thread().resume_run().answer(&asked.id, &asked.digest, Answer::approve("ana")).key("click-2");
/// assert_eq!(approve().await?.result::<Refund>().await?.log[1], "paid 240");
/// assert_eq!(approve().await?.id(), run.id(), "a repeat gets the result of the first");
/// assert_eq!(run.thread().latest_runs(1).await?[0].id, run.id());
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "nothing is stored until it is awaited"]
pub struct Resumption {
    journal: Journal,
    /// Each with its question's id, and the digest that was shown.
    answers: Vec<(String, String, Answer)>,
    key: Option<String>,
    /// A server's notes on the segment that this begins, and its own digest of the request.
    pub(super) label: Value,
    pub(super) request: Option<String>,
    /// The only run and segment that it may begin or join.
    pub(super) expected: Option<(u64, u32)>,
}

/// Stored under a request's key: the request's digest, and the run and segment that it resumed.
#[derive(Serialize, Deserialize)]
struct Receipt {
    request: Option<String>,
    run: u64,
    #[serde(rename = "leg")]
    segment: u32,
}

/// A run, the number of one of its segments, and the digest of the request that led to that.
pub type Resumed = (RunInfo, u32, Option<String>);

impl Journal {
    /// Has workers go on with the unfinished run, with the [answers](Resumption::answer) that are added.
    pub fn resume_run(&self) -> Resumption {
        Resumption {
            journal: self.clone(),
            answers: Vec::new(),
            key: None,
            label: Value::Null,
            request: None,
            expected: None,
        }
    }

    async fn receipt(&self, key: &str) -> Result<ExtraRow<Receipt>, Error> {
        ExtraRow::read(self, &format!("receipt {key}")).await
    }

    pub(super) async fn resumed_under(&self, key: &str) -> Result<Option<Resumed>, Error> {
        let Some(Receipt { request, run, segment }) = self.receipt(key).await?.value else {
            return Ok(None);
        };
        let run = self.run_info(run).await?;
        // Format 2 stored a receipt before the answers, so its request may never have been carried out.
        Ok(run.segments.has_begun(segment).then_some((run, segment, request)))
    }
}

impl Resumption {
    /// Adds an answer, as for [`Journal::answer`]. If one is refused, none is stored.
    pub fn answer(mut self, question: &str, digest: &str, answer: Answer) -> Self {
        self.answers.push((question.into(), digest.into(), answer));
        self
    }

    /// For 30 days, the same request with this key again stores nothing and succeeds. Another
    /// request with the key is an [`Error::KeyReused`].
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Yields the run's id, and the number of the segment that acts on the answers.
    pub(super) async fn store(mut self) -> Result<(u64, u32), Error> {
        self.request.get_or_insert_with(|| digest(&json!(self.answers)));
        loop {
            let (planned, receipt) = match &self.key {
                Some(key) => {
                    // The receipt is read after the plan is made. If a concurrent request with the
                    // same key made the plan fail, that request's receipt is then found.
                    let planned = self.plan().await;
                    let (receipt, earlier) =
                        try_join(self.journal.receipt(key), self.journal.resumed_under(key))
                            .await?;
                    match earlier {
                        Some((run, segment, request)) if request == self.request => {
                            return Ok((run.id, segment));
                        }
                        Some((run, ..)) => {
                            return Err(Error::KeyReused { thread: run.thread, key: key.clone() });
                        }
                        None => (planned, Some(receipt)),
                    }
                }
                None => (self.plan().await, None),
            };
            let (mut changes, run, segment) = planned?;
            if let Some(receipt) = receipt {
                let expiry = Filed::Until(self.journal.threads.clock_and_rng.now() + RECEIPT_LIFE);
                receipt.add_to(
                    &mut changes,
                    &Receipt { request: self.request.clone(), run, segment },
                    expiry,
                )?;
            }
            if self.journal.change(changes).await? {
                return Ok((run, segment));
            }
        }
    }

    async fn plan(&self) -> Result<(RowChanges, u64, u32), Error> {
        let (journal, mut answered) = (&self.journal, HashSet::new());
        let run_queue = RunQueue::read(journal).await?;
        let mut changes = run_queue.unless_changed(&[keys::CURRENT]);
        for (question, digest, answer) in &self.answers {
            if !answered.insert(question) {
                let reason = "the request answers it twice".into();
                return Err(Error::AnswerRefused { question: question.clone(), reason });
            }
            journal.add_answer(&mut changes, question, digest, answer.clone()).await?;
        }
        let Some((graph, mut run)) =
            run_queue.current.and_then(|run| Some((run.graph.clone()?, run)))
        else {
            return Err(Error::Invalid(format!(
                "workers have no unfinished run on thread {:?}; hand them one that was run directly with `Queue::adopt`",
                journal.id()
            )));
        };
        let (id, segment, now) =
            (run.id, run.segments.segment(), journal.threads.clock_and_rng.now());
        if self.expected.is_some_and(|expected| expected != (id, segment)) {
            return Err(Error::Busy { thread: journal.id().into() });
        }
        changes.wake(&graph, now)?;
        if let Some(stop) = run.segments.stops.last_mut().filter(|stop| stop.resumed_at.is_none()) {
            stop.label.clone_from(&self.label);
            changes.set_run(&run.moved(RunStatus::Running, None, now))?;
        }
        Ok((changes, id, segment))
    }
}

impl IntoFuture for Resumption {
    type Output = Result<RunHandle, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let journal = self.journal.clone();
        Box::pin(async move { Ok(journal.run_handle(self.store().await?.0)) })
    }
}
