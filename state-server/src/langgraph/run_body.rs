//! The options with which clients start a run.

use std::collections::BTreeSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use state_core::WhenBusy;

use super::snapshot::Checkpoint;
use crate::api_error::{ApiError, Result};
use crate::app::Caller;
use crate::hosted::Hosted;
use crate::ids;
use crate::request::{Fields, NothingElse, Object, is_blank};
use crate::run_request::{RunRequest, Work};
use crate::segment::{Label, Mode};

/// Ten years.
const MAX_DELAY_SECONDS: f64 = 315_360_000.0;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    Enqueue,
    Reject,
    Interrupt,
    Rollback,
}

impl From<Strategy> for WhenBusy {
    fn from(strategy: Strategy) -> Self {
        match strategy {
            Strategy::Enqueue => Self::Queue,
            Strategy::Reject => Self::Reject,
            Strategy::Interrupt => Self::Interrupt,
            Strategy::Rollback => Self::RollBack,
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct Config {
    /// The most steps that the run may take. A resume cannot change it.
    pub recursion_limit: Option<u32>,
    pub tags: Option<Vec<String>>,
    pub metadata: Option<Object>,
    /// A checkpoint to go on from, and settings.
    configurable: Option<Object>,
    #[serde(flatten)]
    _rest: NothingElse,
}

/// The keys of `configurable` that are no settings.
const OF_CHECKPOINT: [&str; 3] = ["thread_id", "checkpoint_ns", "checkpoint_id"];

impl Config {
    fn entries(&self, of_checkpoint: bool) -> Object {
        let mut entries = self.configurable.clone().unwrap_or_default();
        entries.retain(|key, _| OF_CHECKPOINT.contains(&&**key) == of_checkpoint);
        entries
    }

    pub fn checkpoint(&self) -> Result<Checkpoint> {
        Checkpoint::deserialize(Value::from(self.entries(true)))
            .map_err(|why| ApiError::invalid(format!("`configurable` was refused: {why}")))
    }

    /// Its own, with those of the `context` over them.
    pub fn settings(&self, context: Option<&Object>) -> Object {
        self.entries(false).into_iter().chain(context.cloned().unwrap_or_default()).collect()
    }
    pub fn label(&self, metadata: &Option<Object>) -> Label {
        let metadata = self
            .metadata
            .iter()
            .chain(metadata)
            .flatten()
            .map(|(key, value)| (key.clone(), value.clone()));
        Label {
            metadata: metadata.collect(),
            tags: self.tags.clone().unwrap_or_default(),
            step_limit: self.recursion_limit,
            ..Label::default()
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected the name of a node, or a list of those")]
enum Nodes {
    One(String),
    Several(Vec<String>),
}

impl Nodes {
    fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        }
    }
}

/// The nodes with these names, where `*` stands for all.
fn breakpoints(given: &Option<Nodes>, graph: &Hosted) -> Result<BTreeSet<String>> {
    let names = given.as_ref().map_or(&[][..], Nodes::names);
    let all = graph.outline.nodes.iter().map(|node| node.name.clone());
    match names.iter().find(|name| graph.outline.node(name).is_none()) {
        None => Ok(names.iter().cloned().collect()),
        Some(_) if names == ["*"] => Ok(all.collect()),
        Some(name) => Err(ApiError::invalid(format!(
            "{:?} has no node {name:.80?} to interrupt at; it has {:.2000}",
            graph.name,
            Vec::from_iter(all).join(", ")
        ))),
    }
}

#[derive(Deserialize, JsonSchema)]
struct Command {
    /// `{INTERRUPT_ID: {"digest": D, "approve": true}}`, or with `false`, an `edit` or a `value`.
    resume: Option<Value>,
    /// Only `__end__`, which drops what is pending.
    goto: Option<Nodes>,
    #[serde(flatten)]
    _rest: NothingElse,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IfNotExists {
    Create,
    Reject,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnDisconnect {
    Continue,
    Cancel,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnCompletion {
    Keep,
    Delete,
}

/// Either way, each step is stored before the next begins.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Durability {
    Sync,
    Async,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it is a schema; `modes` reads the value, with better messages")]
pub enum Modes {
    One(Mode),
    Several(Vec<Mode>),
}

pub fn modes(given: &Value) -> Result<Vec<Mode>> {
    let names = given
        .as_array()
        .map_or(std::slice::from_ref(given), Vec::as_slice)
        .iter()
        .filter(|name| !name.is_null());
    let mode = |name: &Value| {
        let mode = Mode::deserialize(name).ok().filter(|_| name.is_string());
        mode.ok_or_else(|| ApiError::unsupported(format_args!("the `stream_mode` {name}")))
    };
    names.map(mode).collect()
}

#[derive(Deserialize, JsonSchema)]
pub struct RunBody {
    /// The id of an assistant, or the name of a graph.
    assistant_id: String,
    /// Without it, the pending tasks run.
    input: Option<Fields>,
    command: Option<Command>,
    checkpoint: Option<Checkpoint>,
    checkpoint_id: Option<String>,
    config: Option<Config>,
    /// The run's settings.
    context: Option<Object>,
    metadata: Option<Object>,
    multitask_strategy: Option<Strategy>,
    after_seconds: Option<f64>,
    /// A URL that the server allows, to which the run's end is posted.
    webhook: Option<String>,
    interrupt_before: Option<Nodes>,
    interrupt_after: Option<Nodes>,
    pub if_not_exists: Option<IfNotExists>,
    pub on_disconnect: Option<OnDisconnect>,
    /// Only for a run with no thread.
    pub on_completion: Option<OnCompletion>,
    #[serde(default)]
    #[schemars(with = "Option<Modes>")]
    stream_mode: Value,
    stream_subgraphs: Option<bool>,
    /// Every stream can be rejoined.
    #[serde(rename = "stream_resumable")]
    _stream_resumable: Option<bool>,
    /// A resume that names no open interrupt is always refused.
    #[serde(rename = "strict_resume")]
    _strict_resume: Option<bool>,
    #[serde(rename = "durability")]
    _durability: Option<Durability>,
    #[serde(rename = "checkpoint_during")]
    _checkpoint_during: Option<bool>,
    #[serde(flatten)]
    _rest: NothingElse,
}

impl RunBody {
    pub fn modes(&self) -> Result<Vec<Mode>> {
        modes(&self.stream_mode)
    }

    pub fn webhook(&self) -> Option<&str> {
        self.webhook.as_deref().filter(|url| !url.is_empty())
    }

    pub async fn run_request<'a>(
        &self,
        caller: &'a Caller,
        thread: &str,
        key: Option<String>,
    ) -> Result<RunRequest<'a>> {
        let resume = self.command.as_ref().and_then(|command| command.resume.clone());
        let (assistant, graph) = caller.assistant(&self.assistant_id).await?;
        let mut run_request = RunRequest::new(graph, self.input.as_ref(), resume.clone())?;
        let goto = self
            .command
            .as_ref()
            .and_then(|command| command.goto.as_ref())
            .map_or(&[][..], Nodes::names);
        if !goto.is_empty() {
            if goto != ["__end__"]
                || resume.is_some()
                || self.input.as_ref().is_some_and(|input| !input.0.is_empty())
            {
                return Err(ApiError::unsupported(
                    "a `goto` other than to `__end__`, or beside an input or a resume,",
                ));
            }
            run_request.work = Work::End;
        }
        let no_config = Config::default();
        let config = self.config.as_ref().unwrap_or(&no_config);
        let configured = config.checkpoint()?;
        run_request.from = Checkpoint::point_among(
            thread,
            self.checkpoint.iter().chain([&configured]),
            self.checkpoint_id.as_ref(),
        )?;
        run_request.settings = config.settings(self.context.as_ref());
        run_request.when_busy = self.multitask_strategy.map(Into::into).unwrap_or_default();

        run_request.delay = match self.after_seconds {
            None | Some(0.0) => None,
            Some(seconds @ 0.0..=MAX_DELAY_SECONDS) => Some(Duration::from_secs_f64(seconds)),
            Some(_) => {
                return Err(ApiError::invalid(format!(
                    "`after_seconds` must be from 0 to {MAX_DELAY_SECONDS}"
                )));
            }
        };
        let label = config.label(&self.metadata);
        run_request.label = Label {
            modes: self.modes()?,
            subgraphs: self.stream_subgraphs == Some(true),
            pause_before: breakpoints(&self.interrupt_before, run_request.graph)?,
            pause_after: breakpoints(&self.interrupt_after, run_request.graph)?,
            ..label
        };
        let from = run_request.from;
        let Label { pause_before, pause_after, .. } = &run_request.label;
        let newer = json!([
            goto,
            pause_before,
            pause_after,
            run_request.settings,
            assistant.saved_id(),
            self.webhook
        ]);
        self.webhook().map_or(Ok(()), |url| caller.app.check_webhook(url))?;
        // A webhook finds its run by the request's key.
        let key = key.or(self.webhook().map(|_| ids::random()));
        assistant.apply_to(&mut run_request);
        run_request.keyed(key, || {
            let older = json!([
                caller.identity.name,
                self.input.as_ref().map(Fields::sorted),
                resume,
                from,
                self.after_seconds,
                self.metadata
            ]);
            // A key that format 2 has stored must still fit its request.
            if newer.as_array().is_some_and(|options| options.iter().all(is_blank)) {
                older
            } else {
                json!([older, newer])
            }
        });
        Ok(run_request)
    }
}
