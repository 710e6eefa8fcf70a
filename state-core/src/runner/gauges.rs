//! The metrics that come from the store, and not from a run.

use crate::error::Error;
use crate::journal::questions;
use crate::journal::row_keys::List;
use crate::journal::threads::Threads;
use crate::store::contract::QuestionQuery;

/// No gauge counts further, so that a backlog does not make measuring it dear.
const MAX_COUNT: usize = 10_000;
const PAGE: usize = 500;

impl Threads {
    /// Sets the gauge of open questions, and those of the queues of these graphs. A
    /// [`Worker`](crate::Worker) does this by itself.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let threads = state_core::Threads::in_memory();
    /// // Before each scrape:
    /// threads.record_gauges(&["refunds"]).await?;
    /// # Ok(()) }
    /// ```
    pub async fn record_gauges(&self, graphs: &[&str]) -> Result<(), Error> {
        for &graph in graphs {
            let (depth, now) =
                (self.count(List::Queued(graph), MAX_COUNT).await?, self.clock_and_rng.now());
            let oldest = self.listed(List::Due(graph), None, now, 1).await?.pop();
            let age = oldest.map_or(0, |due| now.saturating_sub(due.rank()));
            let labels = [("graph", graph.to_owned())];
            metrics::gauge!("state_queue_depth", &labels).set(depth as f64);
            metrics::gauge!("state_queue_age_seconds", &labels).set(age as f64 / 1e3);
        }
        let (mut after, mut unanswered) = ((String::new(), String::new()), 0);
        for _ in 0..MAX_COUNT / PAGE {
            let query = QuestionQuery::OpenAfter(&after.0, &after.1, PAGE);
            let mut page = questions::rows(&*self.store, query).await?;
            unanswered += page.iter().filter(|row| row.answer.is_none()).count();
            let Some(last) = page.pop().filter(|_| page.len() + 1 == PAGE) else { break };
            after = (last.thread, last.id);
        }
        metrics::gauge!("state_open_questions").set(unanswered as f64);
        Ok(())
    }
}
