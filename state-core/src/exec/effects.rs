//! Work that must not be repeated, though nodes run at least once.

use std::future::poll_fn;
use std::pin::pin;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::context::NodeContext;
use crate::error::{Error, NodeResult};
use crate::schema::json::{self, derive_id};

impl NodeContext {
    /// Runs `work` and records its result; after a retry, a pause or a crash, returns the record.
    ///
    /// A crash between the work and its record repeats the work, so give an outside effect an
    /// [`idempotency_key`](Self::idempotency_key) too. An error is not recorded.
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
        self.use_key(key)?;
        self.recorded(&self.note_key("once", key), key, work).await
    }

    /// 32 hex digits that are the same for this task and `key` in every attempt, and different for
    /// any other task, run, fork or thread.
    pub fn idempotency_key(&self, key: &str) -> String {
        derive_id(&[self.scope.shared().uid(), &self.task_id(), key])
    }

    pub(crate) async fn recorded<T>(
        &self,
        note: &str,
        key: &str,
        work: impl Future<Output = NodeResult<T>>,
    ) -> NodeResult<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let mut busy = Some(self.busy()?);
        let (shared, ledger) = (self.scope.shared(), self.scope.shared().ledger());
        let what = || format!("the result of {key:?} in `{}`", self.task());
        let recorded = ledger.get::<Value>(note).map_err(|error| self.halt(error))?;
        let value = if let Some(json) = recorded {
            json::decode(&json).map_err(|reason| {
                let thread = shared.lease().map(|lease| lease.thread.clone()).unwrap_or_default();
                self.halt(Error::Misfit {
                    thread,
                    changes: vec![format!("{} no longer decodes: {reason}", what())],
                })
            })?
        } else {
            shared.lease().map_or(Ok(()), |lease| lease.check())?;
            let mut work = pin!(work);
            let blocks = || {
                self.with_work(|work| work.waiting.len() + usize::from(work.halt.is_some()))
                    .unwrap_or(0)
            };
            let polled = poll_fn(|cx| {
                let (before, polled) = (blocks(), work.as_mut().poll(cx));
                // Work that itself waits for an answer cannot finish first, so the pause must not wait for it.
                busy.take_if(|_| blocks() > before);
                polled
            });
            let value = polled.await?;
            let json = json::encode(&value).map_err(|reason| Error::unstorable(what(), reason))?;
            self.with_work(|_| ())?;
            ledger.put(note, &json)?;
            value
        };
        // An earlier attempt may have been dropped before its record was durable.
        ledger.flush().await.map_err(|error| self.halt(error))?;
        Ok(value)
    }
}
