//! One thread, without its graph.

use futures_util::future::try_join_all;
use serde_json::{Map, Value};

use super::history::{Entry, View};
use super::image::{self, Image};
use super::lease::Holding;
use super::questions;
use super::threads::Threads;
use crate::error::Error;
use crate::open_step::{OpenStep, Part, Uncommitted};
use crate::store::contract::{Acquire, QuestionQuery, Store, ThreadInfo};
use crate::store::rows::RowChanges;
use crate::wiring::description::Description;

const MAX_ID_BYTES: usize = 512;

/// One thread, read and operated without the types of its graph. Reading takes no lease.
///
/// Get one from [`Threads::journal`]. A typed [`Thread`](crate::Thread) has these methods too.
///
#[doc = include_str!("../../doc/journal.md")]
#[derive(Clone, Debug)]
pub struct Journal {
    pub(crate) threads: Threads,
    pub(crate) id: String,
}

impl Journal {
    /// The thread's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its status and its range of steps.
    ///
    /// # Errors
    ///
    /// [`Error::NotFound`] if it has never run, as from every other method.
    pub async fn info(&self) -> Result<ThreadInfo, Error> {
        let info = self.store()?.thread(&self.id).await.map_err(Error::store)?;
        info.filter(|info| !info.steps.is_empty()).ok_or_else(|| Error::no_thread(&self.id))
    }

    /// The thread at a step, or with `None` at its latest.
    pub async fn view(&self, step: Option<u64>) -> Result<View, Error> {
        self.view_of(self.image(step).await?, step.is_none()).await
    }

    pub(crate) async fn view_of(&self, image: Image, is_latest: bool) -> Result<View, Error> {
        let parts = if is_latest { &[Part::Results, Part::Run][..] } else { &[] };
        let mut open = self.open_step("", parts).await?;
        let planned = image.planned();
        open.spent_before = image.base.spent;
        Ok(View {
            step: image.step,
            state: image.base.state,
            next: open.unfinished(planned, image.plan.tasks),
            spent: open.spending(),
            caller: image.run_options.caller,
            stops: open.stops()?,
            moved_secrets: Default::default(),
        })
    }

    /// Up to `limit` steps, oldest first, from the step `from` or the first that was not pruned.
    pub async fn history(&self, from: u64, limit: usize) -> Result<Vec<Entry>, Error> {
        let records = self.read_beside_prunes(|info| async move {
            let start = from.max(info.steps.start);
            let end = start.saturating_add(limit as u64).min(info.steps.end);
            image::read(self.store()?, &self.id, start..end.max(start)).await
        });
        Ok(records.await?.into_iter().map(|(step, record, _)| Entry::new(step, record)).collect())
    }

    /// The values that a node read in this step: all that the state gave its result to rest on.
    /// `None` unless it ran there with a declared read set, and no deploy came before the commit.
    pub async fn evidence(
        &self,
        step: u64,
        node: &str,
    ) -> Result<Option<Map<String, Value>>, Error> {
        let Some(mut entry) = self.history(step, 1).await?.pop().filter(|entry| entry.step == step)
        else {
            return Err(Error::NotFound { what: format!("step {step} of thread {:?}", self.id) });
        };
        let Some(reads) = entry.reads.remove(node) else { return Ok(None) };
        let mut state = match entry.base {
            Some(state) => state,
            None => self.image(Some(step.saturating_sub(1))).await?.base.state,
        };
        state.retain(|field, _| reads.contains(field));
        Ok(Some(state))
    }

    /// The writes that tasks of the open step have returned, such as the two sides of a conflict.
    pub async fn saved_writes(&self) -> Result<Vec<Uncommitted>, Error> {
        let tasks = self.image(None).await?.plan.tasks;
        Ok(self.open_step("", &[Part::Results]).await?.saved_writes(&tasks))
    }

    /// The description of the graph with this digest, as [`fill_in`](Self::fill_in) yields one.
    pub async fn description_of(&self, digest: &str) -> Result<Description, Error> {
        Description::load(self.store()?, digest).await
    }

    /// The description of the graph that last wrote it.
    pub async fn description(&self) -> Result<Description, Error> {
        Description::load(self.store()?, &self.image(None).await?.graph).await
    }

    /// Deletes the thread. A run that still holds it has its next write refused.
    pub async fn delete(&self) -> Result<(), Error> {
        self.threads.recent.take(&self.id);
        let topics = vec![super::row_keys::thread_topic(&self.id)];
        let found = self.change(RowChanges { topics, ..RowChanges::deletion() }).await?;
        found.then_some(()).ok_or_else(|| Error::no_thread(&self.id))
    }

    /// The store, once the id is known to be one that every store can keep.
    pub(crate) fn store(&self) -> Result<&dyn Store, Error> {
        if self.id.is_empty() || self.id.len() > MAX_ID_BYTES || self.id.contains('\0') {
            return Err(Error::Invalid(format!(
                "a thread's id must have 1 to {MAX_ID_BYTES} bytes, and no NUL"
            )));
        }
        Ok(&*self.threads.store)
    }

    /// As [`hold`](Self::hold), for one who has read the rows that it changes, and so has their key.
    pub(crate) async fn change_and_hold(
        &self,
        changes: RowChanges,
        request: Acquire,
    ) -> Result<(Holding, ThreadInfo), Error> {
        self.store()?;
        let request = Acquire { duration: Some(self.threads.lease), ..request };
        Holding::take(&self.threads.store, &self.id, changes, request).await
    }

    pub(crate) async fn hold(&self, request: Acquire) -> Result<(Holding, ThreadInfo), Error> {
        let (holding, info) = self.change_and_hold(RowChanges::default(), request).await?;
        let checked = async {
            match info.steps.is_empty() && self.lacks_key().await? {
                true => self.check_key().await,
                false => Ok(()),
            }
        };
        match checked.await {
            Ok(()) => Ok((holding, info)),
            Err(refusal) => holding.end(Err(refusal)).await,
        }
    }

    pub(crate) async fn image(&self, step: Option<u64>) -> Result<Image, Error> {
        self.read_beside_prunes(|info| async move { Image::load(self.store()?, &info, step).await })
            .await
    }

    /// A reader has no lease, so records that are missing may just have been pruned.
    async fn read_beside_prunes<T, F: Future<Output = Result<T, Error>>>(
        &self,
        read: impl Fn(ThreadInfo) -> F,
    ) -> Result<T, Error> {
        let mut info = self.info().await?;
        loop {
            let before = (info.uid.clone(), info.steps.start);
            let damage = match read(info).await {
                Err(damage @ Error::Damaged { .. }) => damage,
                read => return read,
            };
            info = self.info().await?;
            if (&info.uid, info.steps.start) == (&before.0, before.1) {
                return Err(damage);
            }
        }
    }

    pub(crate) async fn notes(&self, part: Part<'_>) -> Result<Vec<(String, Vec<u8>)>, Error> {
        self.store()?.notes(&self.id, &part.prefix()).await.map_err(Error::store)
    }

    /// These parts of the open step, without its questions.
    pub(crate) async fn open_step(&self, uid: &str, parts: &[Part<'_>]) -> Result<OpenStep, Error> {
        let mut open = OpenStep::new(&self.id, uid);
        open.load_notes(try_join_all(parts.iter().map(|&part| self.notes(part))).await?.concat())?;
        Ok(open)
    }

    pub(crate) async fn load_questions(
        &self,
        open: &mut OpenStep,
        query: QuestionQuery<'_>,
    ) -> Result<(), Error> {
        let rows = questions::rows(self.store()?, query).await?;
        questions::load_into(open, &rows);
        Ok(())
    }
}
