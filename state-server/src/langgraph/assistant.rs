//! An assistant is a graph with saved settings. Each graph has one with none, and clients make others.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use state_core::extra_row::ExtraRow;

use super::run_body::Config;
use crate::access::identity::{Action, Attempt};
use crate::api_error::{ApiError, Result};
use crate::app::{Caller, assistant_id};
use crate::hosted::Hosted;
use crate::ids;
use crate::request::Object;
use crate::run_request::{RunRequest, Work};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Assistant {
    pub assistant_id: String,
    pub graph_id: String,
    pub name: String,
    pub description: Option<String>,
    pub config: Object,
    pub context: Object,
    pub metadata: Object,
    pub version: u32,
    pub created_at: String,
    pub updated_at: String,
}

/// The row of an assistant that a client has made.
#[derive(Clone, Serialize, Deserialize)]
pub struct Saved {
    pub assistant: Assistant,
    pub creator: String,
    /// Its place on its tenant's list, the newest first.
    pub rank: u64,
}

impl Assistant {
    pub fn of(graph: &Hosted) -> Self {
        Self {
            assistant_id: assistant_id(&graph.name),
            graph_id: graph.name.clone(),
            name: graph.name.clone(),
            description: graph.purpose.clone(),
            config: Object::new(),
            context: Object::new(),
            metadata: Object::from_iter([("created_by".into(), "system".into())]),
            version: 1,
            created_at: ids::time(0),
            updated_at: ids::time(0),
        }
    }

    /// `None` for a graph's own.
    pub fn saved_id(&self) -> Option<&str> {
        Some(&*self.assistant_id).filter(|id| *id != assistant_id(&self.graph_id))
    }

    pub fn config(&self) -> Result<Config> {
        Config::deserialize(Value::from(self.config.clone()))
            .map_err(|why| ApiError::invalid(format!("`config` was refused: {why}")))
    }

    pub fn settings(&self) -> Object {
        self.config().unwrap_or_default().settings(Some(&self.context))
    }

    /// Gives the request what it does not say itself.
    pub fn apply_to(&self, run_request: &mut RunRequest<'_>) {
        let (label, own) = (&mut run_request.label, self.config().unwrap_or_default().label(&None));
        run_request.settings =
            self.settings().into_iter().chain(std::mem::take(&mut run_request.settings)).collect();
        label.metadata =
            own.metadata.into_iter().chain(std::mem::take(&mut label.metadata)).collect();
        label.tags.splice(..0, own.tags);
        label.assistant = self.saved_id().map(String::from);
        // A run that goes on has its limit, though the assistant may have been changed since.
        if matches!(run_request.work, Work::Input(_)) {
            label.step_limit = label.step_limit.or(own.step_limit);
        }
    }
}

impl Saved {
    pub fn attempt(&self, caller: &Caller, action: Action) -> Attempt {
        Attempt {
            creator: Some(self.creator.clone()),
            metadata: self.assistant.metadata.clone(),
            graph: Some(self.assistant.graph_id.clone()),
            ..Attempt::new(&caller.identity, action)
        }
    }
}

impl Caller {
    /// Nothing is authorized yet. No client can name a thread with this id, and so none can delete the row with one.
    pub async fn assistant_row(&self, id: &str) -> Result<ExtraRow<Saved>> {
        let owner =
            self.identity.stored_id(&format!("$assistant {}", ids::parse("an assistant", id)?));
        Ok(ExtraRow::read(&self.app.threads.journal(owner), "assistant").await?)
    }

    /// The assistant with this id, or that of the graph with this name.
    pub async fn assistant(&self, name: &str) -> Result<(Assistant, &Hosted)> {
        let unknown = match self.app.graph(name) {
            Ok(graph) => return Ok((Assistant::of(graph), graph)),
            Err(api_error) if ids::parse("", name).is_ok() => api_error,
            Err(api_error) => return Err(api_error),
        };
        let saved = self.assistant_row(name).await?.value.ok_or(unknown)?;
        self.permit(saved.attempt(self, Action::ReadAssistant)).await?;
        let graph = self.app.graph(&saved.assistant.graph_id)?;
        Ok((saved.assistant, graph))
    }
}
