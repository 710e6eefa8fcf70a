//! Waits for news of a segment.

use std::sync::Arc;
use std::time::Duration;

use state_core::{Error, Journal, RunInfo, Segment};
use tokio::time::Instant;

use crate::api_error::if_found;
use crate::app::Caller;
use crate::field_filter::FieldFilter;
use crate::hosted::Typed;
use crate::request::Object;
use crate::segment::Ending;
use crate::thread::Thread;

/// How long a run may be refused by workers before its client is told. In a rolling deploy, one
/// with the right code takes it within that time.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Watcher {
    pub caller: Caller,
    pub journal: Journal,
    pub segment: Segment,
    /// The run's graph, if it is hosted here.
    graph: Option<Arc<dyn Typed>>,
    filter: Arc<FieldFilter>,
    /// Whether it waits for a worker that fits for as long as that takes.
    pub is_patient: bool,
    refused_since: Option<Instant>,
}

impl Watcher {
    pub async fn new(thread: &Thread, segment: Segment) -> Result<Self, Error> {
        let hosted = segment.run.graph.as_ref().and_then(|name| thread.caller.app.graphs.get(name));
        let (journal, graph) = (thread.journal.clone(), hosted.map(|graph| graph.typed.clone()));
        Ok(Self {
            caller: thread.caller.clone(),
            journal,
            filter: thread.graph_filter(Some(&segment.run)).await?,
            segment,
            graph,
            is_patient: false,
            refused_since: None,
        })
    }

    /// For what has been read of the thread so far. See [`FieldFilter::for_thread`].
    pub async fn filter(&mut self) -> Result<Arc<FieldFilter>, Error> {
        self.filter = self.filter.for_thread(&self.journal).await?;
        Ok(self.filter.clone())
    }

    /// The state at a step as the graph's migrations make it, and whether another version stored it.
    /// `None` if the thread has no such step.
    pub async fn state_at(&self, step: Option<u64>) -> Result<Option<(Object, bool)>, Error> {
        let view = match &self.graph {
            Some(graph) => graph.view(self.journal.id(), step, &self.filter.revealed).await,
            None => self.journal.view(step).await.map(|view| (view, false)),
        };
        Ok(if_found(view)?.map(|(view, is_migrated)| (view.state, is_migrated)))
    }

    /// Takes in the run as it has just been read, and says how the segment ended if it has.
    pub async fn look_at(&mut self, run: RunInfo) -> Result<Option<Ending>, Error> {
        self.segment.run = run;
        let ending = Ending::of(&self.segment, &self.journal).await?;
        let Some(error) =
            self.segment.run.error.as_ref().filter(|_| ending.is_none() && !self.is_patient)
        else {
            self.refused_since = None;
            return Ok(ending);
        };
        let is_stuck = self.refused_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE;
        let message =
            format!("{error}; the run waits for a worker that can take it, unless it is cancelled");
        Ok(is_stuck.then(|| Ending::Failed { kind: error.kind(), message }))
    }

    pub async fn until_ended(&mut self) -> Result<Ending, Error> {
        let (run, mut watch) = (self.journal.run_handle(self.segment.run.id), self.journal.watch());
        loop {
            match self.look_at(run.info().await?).await? {
                Some(ending) => return Ok(ending),
                None => watch.news_of(&self.segment.run).await,
            }
        }
    }
}
