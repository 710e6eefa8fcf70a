//! One thread, as a caller finds it.

use std::sync::Arc;

use futures_util::future::join3;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use state_core::extra_row::{ExtraRow, Origin};
use state_core::{
    Error, Journal, Question, RunInfo, RunQueue, RunStatus, Status, ThreadInfo, View,
};

use crate::access::identity::{Action, Attempt};
use crate::api_error::{ApiError, Result, if_found, if_readable};
use crate::app::Caller;
use crate::field_filter::FieldFilter;
use crate::hosted::Hosted;
use crate::ids;
use crate::outline::Outline;
use crate::request::Object;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ThreadStatus {
    Idle,
    Busy,
    Interrupted,
    Error,
}

pub struct Thread {
    pub caller: Caller,
    /// As the caller knows it.
    pub id: String,
    pub journal: Journal,
    /// `None` if it cannot be read.
    origin: Option<ExtraRow<Origin>>,
    /// `None` until it has a step.
    pub info: Option<ThreadInfo>,
    pub run_queue: RunQueue,
    /// Whether this request has made it.
    pub is_new: bool,
    /// Whether its origin or its run queue cannot be read. It can still be listed and deleted.
    is_unreadable: bool,
}

impl Caller {
    /// The thread with this id, which need not exist. Nothing is authorized yet.
    pub async fn look_up(&self, id: &str) -> Result<Thread> {
        let journal = self.journal(id)?;
        let info = async { if_found(journal.info().await) };
        let (origin, info, run_queue) =
            join3(ExtraRow::read(&journal, Origin::NAME), info, journal.run_queue()).await;
        let (origin, info, run_queue) = (if_readable(origin)?, info?, if_readable(run_queue)?);
        Ok(Thread {
            caller: self.clone(),
            id: id.into(),
            journal,
            is_unreadable: origin.is_none() || run_queue.is_none(),
            origin,
            info,
            run_queue: run_queue.unwrap_or_default(),
            is_new: false,
        })
    }

    /// The thread with this id, if it exists and they may do this to it.
    pub async fn open(&self, id: &str, action: Action) -> Result<Thread> {
        let thread = self.look_up(id).await?;
        thread.must_exist()?;
        thread.permit(action).await?;
        if action != Action::Delete {
            thread.must_be_readable().await?;
        }
        Ok(thread)
    }
}

impl Thread {
    pub fn exists(&self) -> bool {
        self.origin().is_some()
            || self.info.is_some()
            || self.run_queue.graph.is_some()
            || self.is_unreadable
    }

    /// Reads again what could not be read, for the error that says why.
    pub async fn must_be_readable(&self) -> Result<()> {
        if self.is_unreadable {
            ExtraRow::<Origin>::read(&self.journal, Origin::NAME).await?;
            self.journal.run_queue().await?;
        }
        Ok(())
    }

    pub fn must_exist(&self) -> Result<()> {
        if self.exists() {
            return Ok(());
        }
        Err(ApiError::missing(format_args!("thread {}", ids::parse("a thread", &self.id)?)))
    }

    pub fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()?.value.as_ref()
    }

    pub fn creator(&self) -> Option<&str> {
        self.origin()?.creator_as_known_to(&self.caller.identity.name)
    }

    /// Whether the caller made it.
    pub fn is_own(&self) -> bool {
        self.creator() == Some(&self.caller.identity.name)
    }

    pub fn last_step(&self) -> Option<u64> {
        self.info.as_ref().map(|info| info.steps.end - 1)
    }

    /// Makes it unless it exists, and says whether this call did.
    pub async fn create(&mut self, metadata: &Object, is_temporary: bool) -> Result<bool> {
        if self.exists() {
            return Ok(false);
        }
        // A program that has labelled the id has made the thread, though that has no step yet.
        if !self.caller.may_do_anything() && !self.journal.metadata().await?.is_empty() {
            *self = self.caller.look_up(&self.id).await?;
            if self.exists() {
                return Ok(false);
            }
            self.permit(Action::Read).await?;
        }
        let Caller { app, identity, .. } = &self.caller;
        let (thread, creator) = (Some(self.id.clone()), Some(identity.name.clone()));
        let graph = metadata.get("graph_id").and_then(|graph| graph.as_str()).map(String::from);
        let attempt = Attempt::new(identity, Action::Create);
        self.caller
            .permit(Attempt { thread, creator, metadata: metadata.clone(), graph, ..attempt })
            .await?;

        let origin = Origin::new(app.now(), &identity.name, is_temporary);
        let Some(extra_row) = &mut self.origin else { return Ok(false) };
        let is_made = extra_row.set_origin(&origin, metadata).await?;
        match is_made {
            true => (extra_row.value, self.is_new) = (Some(origin), true),
            false => *self = self.caller.look_up(&self.id).await?,
        }
        Ok(is_made)
    }

    pub async fn metadata_if_readable(&self) -> Result<Object> {
        Ok(if_readable(self.journal.metadata().await)?.unwrap_or_default())
    }

    /// As [`permit`](Self::permit), for something that this graph is to do on the thread.
    pub async fn permit_with(&self, action: Action, graph: &Hosted) -> Result<()> {
        let attempt = Attempt { graph: Some(graph.name.clone()), ..self.attempt(action).await? };
        self.caller.permit(attempt).await?;
        self.must_fit(graph).await
    }

    pub async fn must_fit(&self, graph: &Hosted) -> Result<()> {
        self.must_be_readable().await?;
        // Each graph withholds only what its own secrets can reach.
        if self.info.is_some()
            && let Some(own) = self.graph().await?.filter(|own| own.name != graph.name)
            && (own.filter.secrets.is_some() || graph.filter.secrets.is_some())
        {
            return Err(ApiError::conflict(format!(
                "the thread has run {:?}, and one of the two graphs has a secret; give {:?} a thread of its own",
                own.name, graph.name
            )));
        }
        let state =
            match self.run_queue.graph.as_ref().and_then(|name| self.caller.app.graphs.get(name)) {
                Some(own) => own.outline.state.clone(),
                None if self.info.is_some() => self.stored_outline().await?.state,
                None => return Ok(()),
            };
        // A worker would take the other state for that of another version, and leave the run waiting.
        if state == graph.outline.state {
            return Ok(());
        }
        let (name, own) = (&graph.name, &graph.outline.state);
        Err(ApiError::conflict(format!(
            "the thread holds a `{state}`, and {name:?} runs on a `{own}`; give it a thread of its own"
        )))
    }

    async fn stored_outline(&self) -> Result<Outline, Error> {
        Ok(Outline::of(&self.journal.description().await?))
    }

    /// The hosted graph that it last ran, or that it was made for.
    pub async fn graph(&self) -> Result<Option<&Hosted>, Error> {
        let graphs = &self.caller.app.graphs;
        if let Some(name) = &self.run_queue.graph {
            return Ok(graphs.get(name));
        } else if graphs.is_empty() {
            return Ok(None);
        }
        let metadata = self.journal.metadata().await?;
        let named = metadata.get("graph_id").and_then(|name| graphs.get(name.as_str()?));
        if self.info.is_none() {
            return Ok(named);
        }
        // Clients set the metadata, so it must not choose which fields are shown.
        let state = self.stored_outline().await?.state;
        let fitting =
            named.into_iter().chain(graphs.values()).filter(|graph| graph.outline.state == state);
        Ok(fitting.min_by_key(|graph| graph.filter.secrets.is_none()))
    }

    /// The thread at a step, in the terms of the graph that is hosted now, and whether another
    /// version of it stored that step.
    pub async fn view(&self, step: Option<u64>) -> Result<(View, bool)> {
        Ok(match self.graph().await? {
            Some(graph) => {
                graph.typed.view(self.journal.id(), step, &graph.filter.revealed).await?
            }
            None => (self.journal.view(step).await?, false),
        })
    }

    /// The same in the terms of this graph, or `None` if the thread has no such step.
    pub async fn view_as(&self, graph: &Hosted, step: Option<u64>) -> Result<Option<View>> {
        let view = graph.typed.view(self.journal.id(), step, &graph.filter.revealed).await;
        Ok(if_found(view)?.map(|(view, _)| view))
    }

    /// For what has been read of the thread so far. See [`FieldFilter::for_thread`].
    pub async fn filter(&self) -> Result<Arc<FieldFilter>> {
        Ok(self.graph_filter(None).await?.for_thread(&self.journal).await?)
    }

    /// The same in the terms of this graph.
    pub async fn filter_of(&self, graph: &Hosted) -> Result<Arc<FieldFilter>> {
        Ok(graph.filter.for_thread(&self.journal).await?)
    }

    /// That of the run's graph, which may not be the thread's yet, or else of the thread's. It covers no other version.
    pub async fn graph_filter(&self, run: Option<&RunInfo>) -> Result<Arc<FieldFilter>, Error> {
        let graph = match run.and_then(|run| self.caller.app.graphs.get(run.graph.as_ref()?)) {
            None => self.graph().await?,
            of_run => of_run,
        };
        Ok(match graph {
            Some(graph) => graph.filter.clone(),
            None if self.info.is_none() => Arc::default(),
            None => {
                let outline = self.stored_outline().await?.into();
                FieldFilter::new(outline, self.caller.app.revealed()).into()
            }
        })
    }

    /// One that serves only for errors and questions. An operator sees all of those, so no graph is read.
    pub async fn filter_for_messages(&self) -> Result<Arc<FieldFilter>> {
        if self.caller.app.operator.is_some() { Ok(Arc::default()) } else { self.filter().await }
    }

    pub fn first_unfinished_run(&self) -> Option<&RunInfo> {
        self.run_queue.current.as_ref().or(self.run_queue.queue.first())
    }

    pub fn status(&self) -> ThreadStatus {
        let current = self.run_queue.current.as_ref().filter(|run| !run.is_direct());
        let is_at_work = current.is_some_and(|run| !run.is_stopped());
        match self.info.as_ref().map(|info| info.status) {
            _ if self.is_unreadable => ThreadStatus::Error,
            _ if is_at_work
                || self.run_queue.queue.iter().any(|run| run.status == RunStatus::Queued) =>
            {
                ThreadStatus::Busy
            }
            _ if current.is_some_and(|run| run.status == RunStatus::SetAside) => {
                ThreadStatus::Error
            }
            Some(Status::Running) => ThreadStatus::Busy,
            Some(Status::Paused) => ThreadStatus::Interrupted,
            Some(Status::Stopped) => ThreadStatus::Error,
            _ => ThreadStatus::Idle,
        }
    }

    pub async fn pending(&self) -> Result<Vec<Question>> {
        match &self.info {
            Some(info) if info.status != Status::Done => {
                Ok(self.journal.pending_questions().await?)
            }
            _ => Ok(Vec::new()),
        }
    }
}
