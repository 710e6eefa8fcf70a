//! A progress bar for the commands that go through every thread. Only a terminal gets it.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish};
use state_core::__private::with_progress;
use state_core::Threads;

/// The same threads, with a bar that is cleared when they are dropped.
pub async fn watched(threads: Threads) -> Result<Threads> {
    let bar = ProgressBar::new(0).with_finish(ProgressFinish::AndClear);
    let mut after = None;
    while !bar.is_hidden() {
        let mut page = threads.list(None, after.as_deref(), 4_096).await?;
        bar.inc_length(page.len() as u64);
        let Some(last) = page.pop() else { break };
        after = Some(last.id);
    }
    Ok(with_progress(threads, move || bar.inc(1)))
}
