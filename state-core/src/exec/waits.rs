//! Waiting for a time, or for a signal from outside.

use std::any::type_name;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::future::{BoxFuture, ready};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::scope::NodeContext;
use crate::error::Error;
use crate::open_step::{Awaited, Listener, WorkId};
use crate::run::Signal;
use crate::schema::json::{Coded, Serde, ValueCodec};
use crate::store::clock_and_rng::{millis, millis_of};

impl NodeContext {
    /// Pauses the thread until `span` after this task first got here. It holds no task, memory or
    /// connection meanwhile, and the node then runs again from the top, as after an
    /// [`ask`](Self::ask).
    ///
    /// A [`Worker`](crate::Worker) resumes the thread in time. With no thread, it simply waits.
    ///
    /// ```
    /// # use state_core::prelude::*;
    /// # async fn node(cx: NodeContext) -> NodeResult {
    /// cx.sleep("trial", std::time::Duration::from_secs(14 * 86_400)).await?;
    /// # Ok(()) }
    /// ```
    pub fn sleep(&self, key: &str, span: Duration) -> BoxFuture<'static, Result<(), Error>> {
        self.wait_until(key, self.scope.shared().now().saturating_add(millis_of(span)))
    }

    /// [`sleep`](Self::sleep), until the time that this task first gave.
    pub fn sleep_until(
        &self,
        key: &str,
        time: SystemTime,
    ) -> BoxFuture<'static, Result<(), Error>> {
        self.wait_until(key, millis(time))
    }

    /// Pauses the thread until it is [sent](crate::Journal::signal) a signal of this name, and
    /// yields its value. One that came early is taken at once.
    ///
    /// A signal goes to one task, which records it under `key` as [`once`](Self::once) would.
    /// Several waits can race in a `select!`, and the signals of those that lose stay in the thread.
    ///
    /// A signal whose value is no `T` is skipped, and the wait goes on. The pause says so in
    /// [`View::stops`](crate::View::stops), and the history keeps the value.
    ///
    /// If several waits have ended by the time that a worker comes, the one that ended first wins.
    /// Two answers are a tie, and so are two signals that were there before the node got to the
    /// `select!`. A signal that is sent after `signal_within` has run out stays for a later wait.
    pub async fn signal<T>(&self, key: &str, name: &str) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned,
    {
        let timed_out =
            || Error::Invalid(format!("the wait for {name:?} timed out before a deploy"));
        self.watched(pin!(self.receive(key, name, None))).await?.ok_or_else(timed_out)
    }

    /// [`signal`](Self::signal), but it yields `None` unless one was sent within `span`. A later one
    /// stays in the thread.
    pub async fn signal_within<T>(
        &self,
        key: &str,
        name: &str,
        span: Duration,
    ) -> Result<Option<T>, Error>
    where
        T: Serialize + DeserializeOwned,
    {
        let until = self.scope.shared().now().saturating_add(millis_of(span));
        self.watched(pin!(self.receive(key, name, Some(until)))).await
    }

    fn wait_until(&self, key: &str, until: u64) -> BoxFuture<'static, Result<(), Error>> {
        let (shared, key) = (self.scope.shared(), &self.prefixed(key));
        let until = match self.meet_gate(key).and_then(|()| self.timer(key, until)) {
            Ok(until) => until,
            Err(error) => return Box::pin(ready(Err(error))),
        };
        self.rests_on_more();
        let (cx, left) = (self.clone(), until.saturating_sub(shared.now()));
        match self.has_passed(until) {
            Err(error) => Box::pin(ready(Err(self.halt_if_fatal(error)))),
            Ok(true) => Box::pin(cx.in_turn(key.into(), ())),
            Ok(false) if shared.lease().is_some() => {
                self.blocked_by(vec![Awaited::Timer { until }])
            }
            Ok(false) => Box::pin(async move {
                tokio::time::sleep(Duration::from_millis(left)).await;
                cx.end_wait();
                Ok(())
            }),
        }
    }

    fn has_passed(&self, time: u64) -> Result<bool, Error> {
        let (root, shared) = (self.task_id().root, self.scope.shared());
        Ok(time <= shared.now() && !shared.writer().open().is_beyond_horizon(root, Some(time))?)
    }

    fn timer(&self, key: &str, until: u64) -> Result<u64, Error> {
        let (task, writer) = (self.task_id(), self.scope.shared().writer());
        let until = writer.open().timer(&task, key, until).map_err(|e| self.halt_if_fatal(e))?;
        // Or a crash would start the timer again.
        writer.flush_soon();
        Ok(until)
    }

    async fn receive<T>(
        &self,
        key: &str,
        name: &str,
        until: Option<u64>,
    ) -> Result<Option<T>, Error>
    where
        T: Serialize + DeserializeOwned,
    {
        let key = &self.prefixed(key);
        self.meet_gate(key)?;
        self.rests_on_more();
        let (work, until) =
            (WorkId::once(&self.task_info(), key), until.map(|at| self.timer(key, at)));
        let (busy, until) = (self.busy()?, until.transpose()?);
        let _listening = self.listen::<T>(&work, name, until).map_err(|e| self.halt_if_fatal(e))?;
        let taken = self.take_signal::<T>(&work, name, until).await;
        let Some(recorded) = taken.map_err(|error| self.halt_if_fatal(error))? else {
            let timer = until.map(|until| Awaited::Timer { until });
            let blocked = self.blocked_by([work.awaiting(name)].into_iter().chain(timer).collect());
            drop(busy);
            return blocked.await;
        };
        let recorded = self.clone().in_turn(key.into(), recorded).await?;
        self.keep_steps_so_far()?;
        let writer = self.scope.shared().writer();
        writer.open().saw_signal(&work).map_err(|error| self.halt_if_fatal(error))?;
        writer.flush_soon();
        self.decode_signal(key, name, recorded)
    }

    fn listen<'a, T: Serialize + DeserializeOwned>(
        &'a self,
        work: &'a WorkId,
        name: &str,
        until: Option<u64>,
    ) -> Result<Listening<'a>, Error> {
        let check = |value: &Value| decode_value::<T>(value).map(drop);
        let (root, listener) = (self.task_id().root, Listener::new(name, check, until));
        let token = self.scope.shared().writer().open().listen(root, work, listener)?;
        Ok(Listening { cx: self, work, token })
    }

    /// The record of the wait, if it is over: a signal, or `null` for a timeout.
    async fn take_signal<T: Serialize + DeserializeOwned>(
        &self,
        work: &WorkId,
        name: &str,
        until: Option<u64>,
    ) -> Result<Option<Value>, Error> {
        let writer = self.scope.shared().writer();
        let replay = || writer.open().replay(work);
        let check = |value: &Value| decode_value::<T>(value).map(drop);
        if let Some(stale) =
            replay()?.filter(|record| !record.is_null() && check(&record["value"]).is_err())
        {
            writer.open().discard_record(work, stale)?;
            writer.flush().await?;
        }
        if replay()?.is_none() {
            // The other branches of a `select!` first get to listen too, or to win on a replay.
            tokio::task::yield_now().await;
            writer.take_signal(work.clone(), name.into()).await?;
        }
        if replay()?.is_none() && until.map_or(Ok(false), |until| self.has_passed(until))? {
            writer.open().record(work, Value::Null)?;
            writer.flush().await?;
        }
        replay()
    }

    fn decode_signal<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        wanted: &str,
        recorded: Value,
    ) -> Result<Option<T>, Error> {
        let Ok(Signal { name, id, value, .. }) = serde_json::from_value(recorded) else {
            return Ok(None);
        };
        if name != wanted {
            let change = format!(
                "`{}` took the signal {name:?} under the key {key:?}, and now waits there for \
                 {wanted:?}; give that wait a key of its own",
                self.task()
            );
            let thread = self.scope.shared().writer().open().thread.clone();
            return Err(self.halt(Error::misfit(&thread, vec![change])));
        }
        // A deploy has changed the type, or format 2 has recorded a signal without checking it.
        decode_value(&value).map(Some).map_err(|why| {
            Error::Invalid(format!(
                "`{}` took the signal {name:?} with the id {id:?}, and {why}; to wait for another, \
                 use `resume().discard()`",
                self.task(),
            ))
        })
    }
}

/// Lives as long as the future of a wait for a signal does.
struct Listening<'a> {
    cx: &'a NodeContext,
    work: &'a WorkId,
    token: u64,
}

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.cx.scope.shared().writer().open().stop_listening(self.work, self.token);
    }
}

/// A sender may add keys to what it sends, and the type says whether it minds.
fn decode_value<T: Serialize + DeserializeOwned>(value: &Value) -> Coded<T> {
    Serde::decode(value).map_err(|why| format!("it is not a `{}`: {why}", type_name::<T>()))
}
