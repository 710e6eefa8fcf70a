//! A node's function with its types erased.

use std::any::Any;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep};

use super::scope::NodeContext;
use crate::error::{Error, NodeResult};
use crate::schema::panics::{guarded, panic_text};
use crate::schema::state::State;
use crate::schema::writes::{Output, Writes};

pub(crate) type Body<S> =
    Box<dyn Fn(&Arc<S>, Option<&dyn Any>, NodeContext) -> Attempt<S> + Send + Sync>;

/// One call of a node. It writes its result straight into the step's output.
pub(crate) struct Attempt<S>(Option<Pin<Box<dyn Running<S>>>>);

impl<S> Attempt<S> {
    /// Drops the node's future, which runs the `Drop` of all that it holds.
    #[inline]
    pub fn dispose(&mut self) -> Result<(), String> {
        self.0.take().map_or(Ok(()), |future| {
            guarded(|| {
                drop(future);
                Ok(())
            })
        })
    }
}

impl<S> Drop for Attempt<S> {
    /// It is dropped for a timeout or a stop, and that error is the one to report.
    #[inline]
    fn drop(&mut self) {
        let _ = self.dispose();
    }
}

trait Running<S>: Send {
    fn poll_into(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut Output<S>,
    ) -> Poll<NodeResult>
    where
        S: State;
}

/// Writes, with the type of the name that may make them.
struct By<W, N>(W, PhantomData<N>);

impl<S: State, N, W: Writes<S, N>, F: Future<Output = NodeResult<By<W, N>>> + Send> Running<S>
    for F
{
    fn poll_into(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut Output<S>,
    ) -> Poll<NodeResult> {
        self.poll(cx).map_ok(|By(writes, _)| writes.write(out))
    }
}

/// An attempt that fails if it still waits when its timer goes off.
struct Timed<S> {
    attempt: Attempt<S>,
    timer: Pin<Box<Sleep>>,
    after: Duration,
}

impl<S> Drop for Timed<S> {
    /// Lets a panic in the node's `Drop` reach whoever disposes of this.
    fn drop(&mut self) {
        drop(self.attempt.0.take());
    }
}

impl<S: State> Running<S> for Timed<S> {
    fn poll_into(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut Output<S>,
    ) -> Poll<NodeResult> {
        if let Poll::Ready(result) = self.attempt.poll(cx.waker(), out) {
            return Poll::Ready(result);
        }
        // A node that uses up tokio's budget at every poll must not starve its own timer.
        let after = self.after;
        unconstrained(&mut self.timer)
            .poll_unpin(cx)
            .map(|()| Err(Error::TimedOut { after }.into()))
    }
}

impl<S: State> Attempt<S> {
    #[inline]
    pub fn new<N: 'static, W: Writes<S, N>>(
        future: impl Future<Output = NodeResult<W>> + Send + 'static,
    ) -> Self {
        let future = future.map(|result| result.map(|writes| By::<W, N>(writes, PhantomData)));
        Self(Some(Box::pin(future)))
    }

    /// Puts a timeout on an attempt that is under way.
    pub fn timed(self, began: Instant, after: Duration) -> Self {
        let Some(end) = began.checked_add(after) else { return self };
        let timer = Box::pin(tokio::time::sleep_until(end));
        Self(Some(Box::pin(Timed { attempt: self, timer, after })))
    }

    pub fn failed(reason: String) -> Self {
        Self::new::<(), ()>(async move { Err(reason.into()) })
    }

    /// A node can panic before it returns its future, too.
    #[inline]
    pub fn start(
        body: Option<&Body<S>>,
        state: &Arc<S>,
        arg: Option<&dyn Any>,
        cx: NodeContext,
    ) -> Self {
        let Some(body) = body else { return Self::failed("`START` is not a node".into()) };
        let started = catch_unwind(AssertUnwindSafe(|| body(state, arg, cx)));
        started.unwrap_or_else(|panic| Self::failed(panic_text(&*panic)))
    }

    #[inline]
    pub fn poll(&mut self, waker: &Waker, out: &mut Output<S>) -> Poll<NodeResult> {
        let Some(future) = &mut self.0 else { return Poll::Pending };
        let poll = || future.as_mut().poll_into(&mut Context::from_waker(waker), out);
        catch_unwind(AssertUnwindSafe(poll))
            .unwrap_or_else(|panic| Poll::Ready(Err(panic_text(&*panic).into())))
    }
}
