//! Answers that are stored, and a run that goes on with them, in one transaction.

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::json;

use super::handle::RunHandle;
use crate::error::Error;
use crate::journal::thread::Journal;
use crate::open_step::Answer;
use crate::run::{Resume, RunInfo, Segment};
use crate::schema::json::digest;

/// A request to answer questions and to go on with the thread's run. It is stored when it is awaited,
/// whole or not at all, and then yields the run's handle.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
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
    resume: Resume,
    invalid: Option<Error>,
}

impl Journal {
    /// Has workers go on with the unfinished run, with the [answers](Resumption::answer) that are added.
    pub fn resume_run(&self) -> Resumption {
        Resumption { journal: self.clone(), resume: Resume::default(), invalid: None }
    }
}

impl Resumption {
    /// Adds an answer, as for [`Journal::answer`]. If one is refused, none is stored.
    pub fn answer(mut self, question: &str, digest: &str, answer: Answer) -> Self {
        self.resume.answers.push((question.into(), digest.into(), answer));
        self
    }

    /// For 30 days, the same request with this key again stores nothing and succeeds. Another
    /// request with the key is an [`Error::KeyReused`].
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.resume.key = Some(key.into());
        self
    }

    /// A digest of the client's whole request. It takes the place of the answers in telling a repeat
    /// from another request with the same key.
    pub fn fingerprint(mut self, digest: impl Into<String>) -> Self {
        self.resume.fingerprint = Some(digest.into());
        self
    }

    /// Gives a value of up to 16 KiB to the [segment](Segment) that this begins. If another has
    /// begun already, the answers go to that one, which keeps its own label.
    pub fn label(mut self, label: impl Serialize) -> Self {
        match Segment::encode_label(&label) {
            Ok(label) => self.resume.label = label,
            Err(error) => self.invalid = Some(error),
        }
        self
    }

    /// Fails with [`Error::Changed`] if the run has come to another stop than the one in `seen`. An
    /// answer names its question, but without this a bare resume could pass a later breakpoint.
    pub fn only_from(mut self, seen: &RunInfo) -> Self {
        self.resume.seen = Some(seen.clone().into());
        self
    }

    /// Stores it as awaiting it does, and yields the segment that acts on it.
    pub async fn segment(self) -> Result<Segment, Error> {
        let journal = self.journal.clone();
        let (run, number) = self.store().await?;
        Ok(Segment { run: journal.run_info(run).await?, number })
    }

    async fn store(self) -> Result<(u64, u32), Error> {
        let Self { journal, mut resume, invalid } = self;
        invalid.map_or(Ok(()), Err)?;
        resume.fingerprint.get_or_insert_with(|| digest(&json!(resume.answers)));
        journal.apply(&resume).await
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
