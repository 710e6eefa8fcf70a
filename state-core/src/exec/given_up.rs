//! Tells when work that a task has started outside is no longer wanted.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::scope::NodeContext;
use crate::error::Error;
use crate::journal::record::StepKind;
use crate::journal::thread::Journal;

/// How often a run with no thread is looked at, and a thread that another process may change.
const LOOK_AT_RUN: Duration = Duration::from_millis(50);
const LOOK_AT_THREAD: Duration = Duration::from_secs(5);

impl NodeContext {
    /// Resolves at once if the run is being cancelled, and otherwise once this task's step has been
    /// committed or discarded. Until then a retry or a resume may come back for the task's work.
    ///
    /// Call it when your future is dropped, to stop a job outside that you would otherwise leave behind. It
    /// outlasts the task, and ends with the process.
    pub fn given_up(&self) -> BoxFuture<'static, ()> {
        let (shared, top) =
            (self.scope.shared(), self.lineage().last().map_or(self, |(top, _)| top));
        let (step, scope) = (top.step(), Arc::downgrade(&top.scope));
        let is_cancelled = matches!(shared.check(step), Err(Error::Cancelled { .. }));
        let journal = shared.writer().journal();
        Box::pin(async move {
            match journal {
                _ if is_cancelled => {}
                Some(journal) => until_closed(&journal, step).await,
                None => {
                    while scope.upgrade().is_some_and(|scope| scope.is_open(step)) {
                        tokio::time::sleep(LOOK_AT_RUN).await;
                    }
                }
            }
        })
    }
}

async fn until_closed(journal: &Journal, mut step: u64) {
    let mut watch = journal.watch().poll_every(LOOK_AT_THREAD);
    loop {
        match journal.history(step, 1).await.as_deref() {
            // A deploy moves the open step on, with all its tasks.
            Ok([entry]) if entry.kind == StepKind::Migration => step = entry.step + 1,
            Ok([_]) | Err(Error::NotFound { .. }) => return,
            _ => watch.changed().await,
        }
    }
}
