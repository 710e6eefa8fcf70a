//! Lists the threads of earlier releases, and deletes those of stateless runs once no client can still want them.

use std::time::Duration;

use state_core::extra_row::{self, ExtraRow, Origin};
use state_core::{Error, Journal, Threads};

use crate::api_error::if_found;

/// How long such a thread outlasts its run, in milliseconds. Until then the run can be rejoined, and
/// its key is known.
const KEPT_FOR: u64 = 24 * 3_600_000;
const EVERY: Duration = Duration::from_secs(600);
const PAGE: usize = 128;

pub async fn keep_up(threads: &Threads) {
    loop {
        if let Err(error) = threads.build_index().await {
            tracing::warn!(%error, "the threads of an earlier release were not listed");
        }
        let _ = sweep(threads)
            .await
            .inspect_err(|error| tracing::warn!(%error, "temporary threads were not cleared"));
        tokio::time::sleep(EVERY).await;
    }
}

/// A thread that has asked for an approval is the record of who gave it, so it becomes an ordinary one.
async fn delete_or_keep(journal: &Journal, until: u64) -> Result<(), Error> {
    let questions = if_found(journal.questions().await)?.unwrap_or_default();
    if questions.iter().all(|question| question.expects.is_some()) {
        return journal.delete_if_done_by(until).await;
    }
    let row = ExtraRow::<Origin>::read(journal, Origin::NAME).await?;
    let Some(mut origin) = row.value.clone() else { return Ok(()) };
    origin.is_temporary = false;
    row.set_origin(&origin, &Default::default()).await.map(drop)
}

/// One that has paused or failed stays, since a person has yet to decide about it.
async fn sweep(threads: &Threads) -> Result<(), Error> {
    let (until, mut after) = (threads.now().saturating_sub(KEPT_FOR), (0, String::new()));
    loop {
        let page = extra_row::listed::<Origin>(
            threads,
            Origin::TEMPORARY,
            Some((after.0, &after.1)),
            PAGE,
        )
        .await?;
        let is_last = page.len() < PAGE;
        for (created_at, id, _) in page {
            if created_at > until {
                return Ok(());
            }
            match delete_or_keep(&threads.journal(&id), until).await {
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
