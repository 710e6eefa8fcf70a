//! Using the pool with a bound on every wait, and trying again while the server is away.

use std::error::Error;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use deadpool_postgres::{Object, Pool, PoolError};
use futures_util::future::BoxFuture;
use state_core::BoxError;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::tls;

/// Long enough for a restart or a failover.
pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);

pub type Attempt<'a, T> = BoxFuture<'a, Result<T, tokio_postgres::Error>>;

#[derive(Clone)]
pub struct Connections {
    pool: Pool,
    patience: Duration,
    last_success: Arc<Mutex<Instant>>,
}

enum Failure {
    Silence,
    Error(PoolError),
}

impl Connections {
    pub fn new(pool: Pool, patience: Duration) -> Self {
        Self { pool, patience, last_success: Arc::new(Mutex::new(Instant::now())) }
    }

    /// How long a [`try_once`](Self::try_once) and a [`persist`](Self::persist) after it can take.
    pub fn longest_wait(&self) -> Duration {
        self.patience * 2
    }

    /// Runs `work` until it succeeds, fails for good, or patience runs out. It gets `given` as an
    /// argument because a closure cannot lend what it has captured to its future.
    pub async fn persist<A: Sync, T>(
        &self,
        given: &A,
        work: impl for<'a> Fn(&'a mut Client, &'a A) -> Attempt<'a, T>,
    ) -> Result<T, String> {
        // The first attempt leaves time for another, on a connection that may be better.
        let (mut left, mut limit) = (self.patience, self.patience / 3);
        let mut delay = Duration::from_millis(10);
        loop {
            let mut began = Instant::now();
            let failure = match self.connection(limit).await {
                Ok(connection) => {
                    began = Instant::now();
                    match self.attempt(connection, limit, given, &work).await {
                        Ok(done) => return Ok(done),
                        Err(failure) => failure,
                    }
                }
                Err(failure) => failure,
            };
            left = left.saturating_sub(began.elapsed() + delay);
            if left.is_zero() || !failure.is_transient() {
                return Err(self.describe(&failure));
            }
            sleep(delay).await;
            (limit, delay) = (left, (delay * 2).min(Duration::from_secs(1)));
        }
    }

    /// The first attempt of [`persist`](Self::persist), and no other.
    pub async fn try_once<A: Sync, T>(
        &self,
        given: &A,
        work: impl for<'a> Fn(&'a mut Client, &'a A) -> Attempt<'a, T>,
    ) -> Option<T> {
        let limit = self.patience / 3;
        self.attempt(self.connection(limit).await.ok()?, limit, given, work).await.ok()
    }

    /// Tries only once, so that a wrong address or password is reported at once.
    pub async fn first(&self) -> Result<Object, String> {
        self.connection(self.patience).await.map_err(|failure| self.describe(&failure))
    }

    pub async fn bound<T>(
        &self,
        work: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, String> {
        let done =
            timeout(self.patience, work).await.map_err(|_| self.describe(&Failure::Silence))?;
        done.map_err(|error| with_causes(&*error))
    }

    /// A long queue for the pool is no failure, for as long as those ahead are being served.
    async fn connection(&self, limit: Duration) -> Result<Object, Failure> {
        let (mut got, mut since) = (pin!(self.pool.get()), Instant::now());
        loop {
            if let Ok(got) = timeout_at(since + limit, &mut got).await {
                return got.map_err(Failure::Error);
            }
            let served = *self.last_success.lock().unwrap_or_else(PoisonError::into_inner);
            if served <= since || self.pool.status().size < self.pool.status().max_size {
                return Err(Failure::Silence);
            }
            since = served;
        }
    }

    async fn attempt<A, T>(
        &self,
        mut connection: Object,
        limit: Duration,
        given: &A,
        work: impl for<'a> Fn(&'a mut Client, &'a A) -> Attempt<'a, T>,
    ) -> Result<T, Failure> {
        let failure = match timeout(limit, work(&mut connection, given)).await {
            Ok(Ok(done)) => {
                *self.last_success.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
                return Ok(done);
            }
            Ok(Err(error)) if error.code() != Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => {
                return Err(Failure::Error(error.into()));
            }
            Ok(Err(error)) => Failure::Error(error.into()),
            Err(_) => Failure::Silence,
        };
        // The idle connections lead to the same silent or demoted server.
        drop((Object::take(connection), self.pool.retain(|_, _| false)));
        Err(failure)
    }

    fn describe(&self, failure: &Failure) -> String {
        match failure {
            Failure::Error(error) => with_causes(error),
            Failure::Silence => format!(
                "the server has not answered for {:?}; check the network, or raise `patience`",
                self.patience
            ),
        }
    }
}

impl Failure {
    /// A lost connection, a server that is starting, stopping, full or demoted, or a deadlock.
    fn is_transient(&self) -> bool {
        let error = match self {
            Self::Silence | Self::Error(PoolError::Timeout(_)) => return true,
            Self::Error(PoolError::Backend(error)) => error,
            Self::Error(_) => return false,
        };
        let classes = ["08", "57P", "53300", "40", "25P03", "25006"];
        match error.code() {
            Some(state) => classes.iter().any(|class| state.code().starts_with(class)),
            None => {
                error.is_closed() || error.source().is_some_and(<dyn Error>::is::<std::io::Error>)
            }
        }
    }
}

/// The driver keeps the reason in an error's sources.
fn with_causes(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in
        std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string)
    {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    if text.contains("invalid peer certificate") {
        text = format!("{text}; {}", tls::ADVICE);
    }
    text
}
