//! Retries, timeouts and caps.

use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, NodeError};

type Predicate = Arc<dyn Fn(&NodeError) -> bool + Send + Sync>;
type AskedDelay = Arc<dyn Fn(&NodeError) -> Option<Duration> + Send + Sync>;

/// When to run a failed node again. Give it to [`retry`](crate::GraphBuilder::retry).
///
/// ```
/// # use std::time::Duration;
/// # use state_core::Retry;
/// use std::io::{Error, ErrorKind};
///
/// let retry = Retry::attempts(4)
///     .backoff(Duration::from_millis(200), Duration::from_secs(5))
///     .jitter(false)
///     .when(|error| error.downcast_ref::<Error>().is_some())
///     .at_least(|error| {
///         let is_busy = error.downcast_ref::<Error>()?.kind() == ErrorKind::ResourceBusy;
///         is_busy.then_some(Duration::from_secs(30))
///     });
/// ```
#[derive(Clone)]
#[must_use]
pub struct Retry {
    attempts: u32,
    first_delay: Duration,
    longest_delay: Duration,
    jitter: bool,
    when: Option<Predicate>,
    asked: Option<AskedDelay>,
}

impl std::fmt::Debug for Retry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Retry").field("attempts", &self.attempts).finish_non_exhaustive()
    }
}

impl Retry {
    /// At most this many attempts in all, with a backoff from 100 ms to 10 s.
    pub fn attempts(attempts: u32) -> Self {
        let (first_delay, longest_delay) = (Duration::from_millis(100), Duration::from_secs(10));
        Self { attempts, first_delay, longest_delay, jitter: true, when: None, asked: None }
    }

    /// The delay starts at `first`, and doubles up to `longest`.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first_delay: first, longest_delay: longest, ..self }
    }

    /// Whether each delay is cut by a random part of up to a half. It is by default.
    pub fn jitter(self, jitter: bool) -> Self {
        Self { jitter, ..self }
    }

    /// Retries only the errors that this holds of. A timeout is an [`Error::TimedOut`].
    pub fn when(self, retries: impl Fn(&NodeError) -> bool + Send + Sync + 'static) -> Self {
        Self { when: Some(Arc::new(retries)), ..self }
    }

    /// Waits at least as long as this finds in the error, such as a server's `Retry-After`. The
    /// backoff's longest delay does not cap that.
    pub fn at_least(
        self,
        asked: impl Fn(&NodeError) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        Self { asked: Some(Arc::new(asked)), ..self }
    }

    /// Whether so many crashes in a row have used up the attempts. One alone never has, since it
    /// says nothing about the node.
    pub(super) fn gives_up_after(&self, crashes: u32) -> bool {
        crashes >= self.attempts.max(2)
    }

    /// How long to wait after this attempt, if another is to be made.
    pub(crate) fn delay(&self, attempt: u32, error: &NodeError) -> Option<Duration> {
        if attempt >= self.attempts
            || is_final(error)
            || self.when.as_ref().is_some_and(|when| !when(error))
        {
            return None;
        }
        let delay =
            self.first_delay.saturating_mul(1 << (attempt - 1).min(31)).min(self.longest_delay);
        let cut = if self.jitter { getrandom::u32().unwrap_or(0) % 1024 } else { 0 };
        Some(delay - delay / 2048 * cut).max(self.asked.as_ref().and_then(|asked| asked(error)))
    }
}

/// A conflict, a refused approval or a misused key would only happen again.
fn is_final(error: &NodeError) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref::<Error>()).any(|error| {
        !matches!(
            error,
            Error::NodeFailed { .. }
                | Error::TimedOut { .. }
                | Error::Busy { .. }
                | Error::Store(_)
                | Error::ItemChanged { .. }
                | Error::Embedder(_)
        )
    })
}

/// What is set for a node, or for every node of a graph.
#[derive(Clone, Default)]
pub(crate) struct Policy {
    pub retry: Option<Retry>,
    pub timeout: Option<Duration>,
    pub offload: bool,
    /// How many of its tasks may run at once.
    pub cap: Option<usize>,
    pub is_cached: bool,
}

impl Policy {
    pub fn or(&self, outer: &Self) -> Self {
        let retry = self.retry.clone().or_else(|| outer.retry.clone());
        Self {
            retry,
            timeout: self.timeout.or(outer.timeout),
            offload: self.offload || outer.offload,
            cap: self.cap.or(outer.cap),
            is_cached: self.is_cached || outer.is_cached,
        }
    }

    /// Whether something must be set up before the node is first polled.
    #[inline]
    pub fn needs_setup(&self) -> bool {
        self.offload || self.cap.is_some() || self.is_cached
    }
}
