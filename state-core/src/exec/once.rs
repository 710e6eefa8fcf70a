//! Work that must not be repeated, though nodes run at least once.

use std::future::{poll_fn, ready};
use std::pin::pin;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::in_order::{InOrder, within};
use super::scope::NodeContext;
use crate::error::{Error, NodeResult};
use crate::open_step::WorkId;
use crate::schema::json;

impl NodeContext {
    /// As [`once`](Self::once), where `then` runs between a new record and its storing. So a
    /// [charge](Self::charge) made there is stored together with the record.
    pub async fn once_then<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        work: impl Future<Output = NodeResult<T>>,
        then: impl Future<Output = Result<(), Error>>,
    ) -> NodeResult<T> {
        self.check_gate("has an effect")?;
        let key = &self.prefixed(key);
        self.use_key(key)?;
        let id = WorkId::once(&self.task_info(), key);
        self.watched(pin!(self.recorded(&id, key, work, then))).await
    }

    /// Whether any attempt of the task has recorded a result under this key.
    pub fn has_recorded(&self, key: &str) -> bool {
        let id = WorkId::once(&self.task_info(), &self.prefixed(key));
        self.scope.shared().writer().open().replay(&id).is_ok_and(|record| record.is_some())
    }

    /// A context of the same task that puts `prefix` before each of its keys. It is for a node that
    /// runs other code more than once, whose records and questions must stay apart.
    #[must_use]
    pub fn with_key_prefix(&self, prefix: &str) -> Self {
        Self { key_prefix: Some(self.prefixed(prefix).into()), ..self.clone() }
    }

    /// Runs `work` and records its result; after a retry, a pause or a crash, returns the record.
    ///
    /// A crash between the work and its record repeats the work, so give an outside effect an
    /// [`idempotency_key`](Self::idempotency_key) too. An error is not recorded.
    ///
    /// Concurrent calls are replayed in the order in which they finished.
    ///
    /// Concurrent calls replay in the order in which they finished.
    ///
    /// ```
    /// # use state_core::prelude::*;
    /// # async fn send_email(_: &str) -> std::io::Result<String> { Ok("id".into()) }
    /// # async fn node(cx: NodeContext) -> NodeResult {
    /// let key = cx.idempotency_key("welcome");
    /// let receipt: String = cx.once("welcome", async { Ok(send_email(&key).await?) }).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The work's own; or this attempt has used `key` already; or the result cannot be stored.
    pub async fn once<T>(
        &self,
        key: &str,
        work: impl Future<Output = NodeResult<T>>,
    ) -> NodeResult<T>
    where
        T: Serialize + DeserializeOwned,
    {
        self.once_then(key, work, ready(Ok(()))).await
    }

    /// 32 hex digits that are the same for this task and `key` in every attempt, and different for
    /// any other task, run, fork or thread.
    pub fn idempotency_key(&self, key: &str) -> String {
        let key = &self.prefixed(key);
        let (task, is_running) = (self.task_id(), self.with_work(|_| ()).is_ok());
        let writer = self.scope.shared().writer();
        let issue = || {
            if is_running {
                self.check_gate("takes an idempotency key")?;
                self.keep_steps_so_far()?;
                writer.open().issue_key(&task, key)?;
            }
            writer.open().idempotency_key(&task, key)
        };
        // If this fails the run stops, and an empty key is no other call's.
        issue().map_err(|error| self.halt(error)).unwrap_or_default()
    }

    /// Replays the work's record, or does the work and records it. `name` is unique in the task.
    pub(super) async fn recorded<T>(
        &self,
        id: &WorkId,
        name: &str,
        work: impl Future<Output = NodeResult<T>>,
        then: impl Future<Output = Result<(), Error>>,
    ) -> NodeResult<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let (mut busy, writer) = (Some(self.busy()?), self.scope.shared().writer());
        let halt = |error| self.halt_if_fatal(error);
        let mut place = InOrder::begin(self, name).map_err(halt)?;
        let value = if let Some(replayed) = self.replay(id).map_err(halt)? {
            // What the attempt that recorded it drew on is no longer known.
            self.rests_on_more();
            replayed
        } else {
            writer.lease.as_ref().map_or(Ok(()), |lease| lease.check())?;
            let mut work = pin!(within(name, work));
            let obstacles = || {
                self.with_work(|work| {
                    work.waiting.len() + work.blocked_polls + usize::from(work.halt.is_some())
                })
                .unwrap_or(0)
            };
            let polled = poll_fn(|cx| {
                let (before, polled) = (obstacles(), work.as_mut().poll(cx));
                // Work that itself waits for an answer cannot finish first, so the pause must not
                // wait for it.
                busy.take_if(|_| obstacles() > before);
                polled
            });
            let value = polled.await?;
            let unstorable = |why| Error::unstorable(self.result_of(id), why);
            let json = json::encode(&value).map_err(unstorable)?;
            // A replay has nothing that serde skips, and must not differ from the first attempt.
            let value = json::decode(&json).map_err(unstorable)?;
            self.with_work(|_| ())?;
            self.keep_steps_so_far()?;
            writer.open().record(id, json)?;
            then.await?;
            value
        };
        place.finish().await?;
        // A replayed record may be that of an attempt that was dropped before it was stored.
        if writer.open().has_acted() {
            writer.flush().await.map_err(|error| self.halt(error))?;
        }
        place.hand_over().await;
        Ok(value)
    }

    fn replay<T: Serialize + DeserializeOwned>(&self, id: &WorkId) -> Result<Option<T>, Error> {
        let writer = self.scope.shared().writer();
        let Some(json) = writer.open().replay(id)? else { return Ok(None) };
        let reason = match json::decode(&json) {
            Ok(value) => return Ok(Some(value)),
            Err(reason) => reason,
        };
        let mut open = writer.open();
        if open.discard_record(id, json)? {
            return Ok(None);
        }
        let redo =
            if id.is_approval() { "" } else { ", or do the work again with `resume().discard()`" };
        let change = format!(
            "{} no longer decodes: {reason}; convert it with `OldThread::recorded` in a \
             `Migration::to_version`{redo}",
            self.result_of(id)
        );
        Err(Error::misfit(&open.thread, vec![change]))
    }

    fn result_of(&self, id: &WorkId) -> String {
        format!("the result of {:?} in `{}`", id.key, self.task())
    }
}
