//! Deletes the threads of stateless runs, once no client can still want them.

use std::time::Duration;

use crate::thread::TEMPORARY;
use state_core::extra_row::{self, Origin};
use state_core::{Error, Threads};

/// How long such a thread outlasts its run, in milliseconds. Until then the run can be rejoined, and
/// its key is known.
const KEPT_FOR: u64 = 24 * 3_600_000;
const EVERY: Duration = Duration::from_secs(600);
const PAGE: usize = 128;

pub async fn keep_up(threads: &Threads) {
    loop {
        let _ = sweep(threads)
            .await
            .inspect_err(|error| tracing::warn!(%error, "temporary threads were not cleared"));
        tokio::time::sleep(EVERY).await;
    }
}

/// One that has paused or failed stays, since a person has yet to decide about it.
async fn sweep(threads: &Threads) -> Result<(), Error> {
    let (until, mut after) = (threads.now().saturating_sub(KEPT_FOR), (0, String::new()));
    loop {
        let page = extra_row::listed::<Origin>(threads, TEMPORARY, Some((after.0, &after.1)), PAGE)
            .await?;
        let is_last = page.len() < PAGE;
        for (created_at, id, _) in page {
            if created_at > until {
                return Ok(());
            }
            match threads.journal(&id).delete_if_done_by(until).await {
                Err(Error::Busy { .. } | Error::LeaseLost { .. }) => {}
                Err(error) if error.is_unreadable() => {
                    tracing::warn!(%error, "a temporary thread stays")
                }
                deleted => deleted?,
            }
            after = (created_at, id);
        }
        if is_last {
            return Ok(());
        }
    }
}
