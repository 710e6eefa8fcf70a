//! Deletes the threads of stateless runs, once no client can still want them.

use std::time::Duration;

use state_core::__private::served::{self, Origin};
use state_core::{Error, Journal, Status, Threads};

use crate::refusal::if_found;
use crate::thread::TEMPORARY;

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
    let (until, mut after) = (served::now(threads).saturating_sub(KEPT_FOR), (0, String::new()));
    loop {
        let page =
            served::listed::<Origin>(threads, TEMPORARY, Some((after.0, &after.1)), PAGE).await?;
        let is_last = page.len() < PAGE;
        for (created_at, id, _) in page {
            if created_at > until {
                return Ok(());
            }
            match delete_if_spent(&threads.journal(&id), until).await {
                Err(error) if served::is_unreadable(&error) => {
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

async fn delete_if_spent(journal: &Journal, until: u64) -> Result<(), Error> {
    let is_waiting =
        !served::agenda(journal).await?.queue.is_empty() || !journal.schedules().await?.is_empty();
    let info = if_found(journal.info().await)?;
    if !is_waiting
        && info.is_none_or(|info| info.status == Status::Done && info.updated_at <= until)
    {
        if_found(journal.delete().await)?;
    }
    Ok(())
}
