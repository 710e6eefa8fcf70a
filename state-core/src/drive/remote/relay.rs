//! Watches paused threads in the store, so that their coordinators need not poll.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::select;

use super::idle::{Found, look};
use crate::error::Error;
use crate::journal::parked::Parked;
use crate::journal::row_keys::List;
use crate::journal::threads::Threads;
use crate::store::clock_and_rng::ClockAndRng;
use crate::store::rows::{Row, RowChanges};

/// How long a thread goes without a look, at first and at most. An answer or a signal cuts it short.
const FIRST_PAUSE_MS: u64 = 1_000;
const LONGEST_PAUSE_MS: u64 = 60_000;

const POLL: Duration = Duration::from_millis(250);
const PAGE: usize = 64;

/// The real time, since a test's clock may stand still.
fn now() -> u64 {
    ClockAndRng::default().now()
}

/// As `look`. If there is nothing to do, the workers of `queue` take over the watch.
pub async fn look_or_park(threads: &Threads, thread: &str, queue: &str) -> Result<Found, Error> {
    let found = look(threads, thread).await?;
    if found != Found::Nothing {
        return Ok(found);
    }
    let entry = Parked::new(thread, queue, FIRST_PAUSE_MS).listed_for(now() + FIRST_PAUSE_MS)?;
    let changes = RowChanges { put: vec![entry], ..RowChanges::default() };
    threads.journal(thread).parking().change(changes).await.map(|_| Found::Parked)
}

/// Calls `wake` for each parked thread that has news, until that says that the coordinator has
/// been told or is gone.
pub async fn relay(threads: &Threads, queue: &str, wake: impl AsyncFn(&str) -> bool) -> Infallible {
    loop {
        let rung = threads.store.bell().next_ring(&List::Parked(queue).name());
        let page = threads.listed(List::Parked(queue), None, now(), PAGE).await.unwrap_or_default();
        let mut has_more = page.len() == PAGE;
        for row in &page {
            if let Err(error) = visit(threads, row, &wake).await {
                tracing::warn!(%error, "a paused thread could not be looked at");
                has_more = false;
            }
        }
        if !has_more {
            select(pin!(rung), pin!(tokio::time::sleep(POLL))).await;
        }
    }
}

async fn visit(
    threads: &Threads,
    row: &Row,
    wake: impl AsyncFn(&str) -> bool,
) -> Result<(), Error> {
    let (Parked { thread, queue, pause_ms, .. }, parking) =
        (row.value()?, threads.journal(&row.thread));
    // Putting it off comes first, so that of several workers only one looks.
    let pause_ms = pause_ms.saturating_mul(2).clamp(FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    let later = Parked::new(&thread, &queue, pause_ms).listed_for(now() + pause_ms)?;
    let mut changes = RowChanges { put: vec![later.clone()], ..RowChanges::default() };
    changes.expect(&row.key, Some(row));
    if !parking.change(changes).await? {
        return Ok(());
    }
    match look(threads, &thread).await {
        Ok(Found::Nothing) => Ok(()),
        Err(error @ Error::Store(_)) => Err(error),
        _ if wake(&thread).await => {
            let mut changes = RowChanges::default();
            changes.expect(&row.key, Some(&later));
            changes.unset(&row.key);
            parking.change(changes).await.map(drop)
        }
        _ => Ok(()),
    }
}
