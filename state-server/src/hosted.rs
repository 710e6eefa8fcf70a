//! A graph that the server runs, with its state's type erased.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use state_core::{
    Error, Field, Goto, Graph, Merge, Queue, RunHandle, START, Start, Stored, Submission, Threads,
    Update, View,
};

use crate::access::identity::Identity;
use crate::api_error::{ApiError, Result};
use crate::field_filter::{FieldFilter, Revealed};
use crate::files::Upload;
use crate::messages;
use crate::outline::{ENTRY, Outline};
use crate::request::{Fields, Object, is_same_in_javascript};
use crate::settings::SettingsType;
use crate::tool_results::{ToolResults, is_made_up};

/// How many writes one input or edit may have. Each is an effect in the step's record.
const MAX_WRITES: usize = 100_000;

/// How many of those a message counts as, since even a bare string becomes several objects.
const PER_MESSAGE: usize = 20;

/// The JSON of an [`Update`], which is known to decode. As text it takes the least memory.
#[derive(Clone, Default)]
pub struct Writes {
    json: String,
    /// Whether it has an `$entry`, which may rest on a version.
    has_entries: bool,
    /// The files that its messages name. They must be stored first.
    pub uploads: Vec<Upload>,
    pub results: ToolResults,
    pub removes_messages: bool,
    /// The fields whose values it replaces, as its sender has seen them.
    pub rests_on: Object,
}

impl Writes {
    pub fn none() -> Self {
        Self { json: "[]".into(), ..Self::default() }
    }
}

/// An edit of a thread's state.
pub struct Edit {
    pub by: Identity,
    pub node: String,
    pub writes: Writes,
    /// Where a node that chooses its successor goes.
    pub goto: Option<Vec<String>>,
    pub at: Option<u64>,
}

pub trait Typed: Send + Sync {
    fn check(&self, update: &str) -> Result<(), Error>;

    /// The default of each field.
    fn defaults(&self) -> Object;

    /// Of the fields that `keep` holds of. So is the next.
    fn writes_schema(&self, keep: &dyn Fn(&Field) -> bool) -> Value;

    fn state_schema(&self, keep: &dyn Fn(&str) -> bool) -> Value;

    /// See [`Thread::check_input`](state_core::Thread::check_input).
    fn check_input<'a>(
        &'a self,
        thread: &'a str,
        writes: &'a Writes,
        start: Option<Start>,
    ) -> BoxFuture<'a, Result<(), Error>>;

    fn submit(&self, thread: &str, writes: &Writes) -> Result<Submission, Error>;

    fn adopt<'a>(&'a self, thread: &'a str) -> BoxFuture<'a, Result<Option<RunHandle>, Error>>;

    fn edit<'a>(&'a self, thread: &'a str, edit: Edit) -> BoxFuture<'a, Result<u64, Error>>;

    fn view<'a>(
        &'a self,
        thread: &'a str,
        step: Option<u64>,
        revealed: &'a Revealed,
    ) -> BoxFuture<'a, Result<(View, bool), Error>>;
}

struct Served<S: Stored> {
    graph: Graph<S>,
    threads: Threads,
    queue: Queue<S>,
}

fn decode<S: Stored>(update: &str) -> Result<Update<S>, Error> {
    serde_json::from_str(update).map_err(|why| {
        // The client has never seen this text, so a place in it would mislead.
        let place = format!(" at line {} column {}", why.line(), why.column());
        Error::Invalid(why.to_string().trim_end_matches(&place).into())
    })
}

impl<S: Stored> Typed for Served<S> {
    fn check(&self, update: &str) -> Result<(), Error> {
        decode::<S>(update).map(drop)
    }

    fn defaults(&self) -> Object {
        state_core::json::defaults::<S>()
    }

    fn writes_schema(&self, keep: &dyn Fn(&Field) -> bool) -> Value {
        state_core::json::writes_schema::<S>(keep)
    }

    fn state_schema(&self, keep: &dyn Fn(&str) -> bool) -> Value {
        state_core::json::state_schema::<S>(|field| keep(field.name))
    }

    fn check_input<'a>(
        &'a self,
        thread: &'a str,
        writes: &'a Writes,
        start: Option<Start>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            // Decoding a large input once more is worth it only if something could refuse it.
            let has_rules = S::MANIFEST.checks > 0
                || S::MANIFEST.fields.iter().any(|field| field.checked || field.required);
            if !has_rules && !writes.has_entries {
                return Ok(());
            }
            self.graph
                .thread(&self.threads, thread)
                .check_input(decode::<S>(&writes.json)?, start)
                .await
        })
    }

    fn submit(&self, thread: &str, writes: &Writes) -> Result<Submission, Error> {
        Ok(self.queue.submit(thread, decode::<S>(&writes.json)?))
    }

    fn adopt<'a>(&'a self, thread: &'a str) -> BoxFuture<'a, Result<Option<RunHandle>, Error>> {
        Box::pin(self.queue.adopt(thread))
    }

    fn edit<'a>(&'a self, thread: &'a str, edit: Edit) -> BoxFuture<'a, Result<u64, Error>> {
        Box::pin(async move {
            let goto = edit.goto.map(|nodes| nodes.into_iter().fold(Goto::none(), Goto::and));
            let writes = (decode::<S>(&edit.writes.json)?, goto);
            let made = self
                .graph
                .thread(&self.threads, thread)
                .edit(&edit.by.name, edit.node, writes)
                .discard();
            edit.at.into_iter().fold(made, state_core::Edit::at).for_caller(&edit.by).await
        })
    }

    fn view<'a>(
        &'a self,
        thread: &'a str,
        step: Option<u64>,
        revealed: &'a Revealed,
    ) -> BoxFuture<'a, Result<(View, bool), Error>> {
        Box::pin(async move {
            let (mut view, is_migrated) =
                self.graph.thread(&self.threads, thread).migrated_view(step).await?;
            // No filter knows of these until the migration is stored.
            if let Revealed::Only(names) = revealed {
                view.moved_secrets.difference(names).for_each(|field| _ = view.state.remove(field));
            }
            Ok((view, is_migrated))
        })
    }
}

pub struct Hosted {
    pub name: String,
    /// What its A2A card says of it.
    pub purpose: Option<String>,
    pub settings_type: Option<SettingsType>,
    pub outline: Arc<Outline>,
    /// For what concerns no thread. See [`FieldFilter::for_thread`].
    pub filter: Arc<FieldFilter>,
    pub typed: Arc<dyn Typed>,
}

impl Hosted {
    pub fn new<S: Stored>(name: &str, graph: Graph<S>, threads: &Threads) -> Self {
        let (outline, queue) = (
            Arc::new(Outline::of(graph.description())),
            Queue::new(threads, name).version(graph.description().version()),
        );
        let filter = Arc::new(FieldFilter::new(outline.clone(), Revealed::default()));
        Self {
            name: name.into(),
            purpose: None,
            settings_type: None,
            outline,
            filter,
            typed: Arc::new(Served { graph, threads: threads.clone(), queue }),
        }
    }

    /// Turns a client's values into the writes of `writer`. A list for a field that gathers is a
    /// write for each item, and an object for a map one for each key.
    pub fn writes(&self, values: &Fields, writer: &str) -> Result<Writes> {
        let (mut writes, mut count) = (Vec::new(), 0);
        let mut all = Writes {
            has_entries: values.0.iter().any(|(name, _)| name == ENTRY),
            ..Writes::none()
        };
        for (ref name, value) in self.outline.flatten(values) {
            let Some(field) = self.outline.target(name, value) else {
                // This has the hint at a field with a similar name.
                self.typed.check(&entry(name, value))?;
                return Err(ApiError::invalid(format!(
                    "`{}` has no field `{name}`",
                    self.outline.state
                )));
            };
            if let Some(objection) = self.outline.objection(field, writer) {
                return Err(ApiError::invalid(objection));
            }
            // Whether the write is taken would confirm a guess at the value.
            if name == ENTRY && value.get("version").is_some() && !self.filter.shows(&field.name) {
                return Err(ApiError::invalid(format!(
                    "`{}` is private, so a write to it cannot have a `version`",
                    field.json_name()
                )));
            }
            count += match (field.merge, value) {
                (Merge::Messages, Value::Array(items)) => PER_MESSAGE * items.len(),
                (Merge::Append | Merge::Union | Merge::ById, Value::Array(items)) => items.len(),
                (Merge::MergeMap, Value::Object(entries)) if name != ENTRY => entries.len(),
                _ => 1,
            };
            if count > MAX_WRITES {
                return Err(ApiError::invalid(format!(
                    "one request may add {MAX_WRITES} items to the state, where a message counts as \
                     {PER_MESSAGE}; send the rest of `{name}` in another"
                )));
            }
            match (field.merge, value) {
                _ if name == ENTRY => {
                    if field.merge == Merge::Messages {
                        all.results.add(&field.name, &value["write"]);
                    }
                    writes.push(entry(name, value))
                }
                (Merge::Messages, Value::Array(items)) => {
                    for item in items.iter().filter(|item| !is_made_up(item)) {
                        writes.push(self.message(&field.name, item, &mut all)?);
                    }
                }
                (Merge::Messages, item) => {
                    writes.push(self.message(&field.name, item, &mut all)?)
                }
                (Merge::Append | Merge::Union | Merge::ById, Value::Array(items)) => {
                    writes.extend(items.iter().map(|item| entry(name, item)));
                }
                (Merge::MergeMap, Value::Object(entries)) => {
                    writes
                        .extend(entries.iter().map(|(key, value)| entry(name, entry(key, value))));
                }
                _ => writes.push(entry(name, value)),
            }
        }
        let json = format!("[{}]", writes.join(","));
        self.typed.check(&json)?;
        Ok(Writes { json, ..all })
    }

    /// As [`writes`](Self::writes), for the input of a page that has changed its copy of the `stored`
    /// state. Another page's request can come before it, so what it replaces must still be as it was.
    pub fn writes_on(&self, values: &Fields, stored: Option<&Object>) -> Result<Writes> {
        let mut writes = self.writes(values, START)?;
        let state = stored.map_or_else(|| Cow::Owned(self.typed.defaults()), Cow::Borrowed);
        for (name, value) in self.outline.flatten(values) {
            let Some(field) = self.outline.field(&name) else { continue };
            let replaces = match (field.merge, value) {
                (Merge::Messages, Value::Array(sent)) => {
                    let known = messages::by_id(messages::in_field(stored, &field.name));
                    let is_known =
                        |item: &Value| item["id"].as_str().is_some_and(|id| known.contains_key(id));
                    sent.iter().any(|item| item["type"] != "remove" && is_known(item))
                }
                _ => field.merge.replaces(),
            };
            let seen = state.get(&field.name).filter(|_| replaces);
            writes.rests_on.extend(seen.map(|seen| (field.name.clone(), seen.clone())));
        }
        Ok(writes)
    }

    /// The first field whose value is more than an echo of what clients are shown of this state. A page
    /// may echo a part of a conversation, and add results of its own for the calls that it has answered.
    pub fn first_change<'a>(
        &self,
        values: &'a Fields,
        state: &Object,
        filter: &FieldFilter,
    ) -> Option<&'a str> {
        let shown = filter.values(state);
        let is_echo = |name: &str, value: &Value| match (self.outline.field(name), value) {
            (Some(field), Value::Array(sent)) if filter.is_conversation(&field.name) => {
                let stored = messages::by_id(messages::in_field(Some(state), &field.name));
                sent.iter().all(|item| {
                    messages::from_client(item).is_ok_and(|(message, _)| {
                        let known = message["id"].as_str().and_then(|id| stored.get(id));
                        known.map_or(message["role"] == "tool", |known| {
                            messages::is_copy(&message, known)
                        })
                    })
                })
            }
            _ => shown.get(name).is_some_and(|known| is_same_in_javascript(known, value)),
        };
        values.0.iter().find(|(name, value)| !is_echo(name, value)).map(|(name, _)| &**name)
    }

    /// A field of the user's own message type takes that type's own JSON.
    fn message(&self, field: &str, item: &Value, all: &mut Writes) -> Result<String> {
        let fits = |write: &Value| self.typed.check(&entry(field, write)).is_ok();
        let write = match messages::from_client(item) {
            Ok((write, uploads)) if fits(&write) => {
                all.uploads.extend(uploads);
                write
            }
            Err(why) if !fits(item) => {
                return Err(ApiError::invalid(format!(
                    "a message for `{field}` was refused: {why}"
                )));
            }
            _ => item.clone(),
        };
        all.results.add(field, &write);
        all.removes_messages |= write.get("$remove").is_some();
        Ok(entry(field, write))
    }
}

/// The text of an object with this one entry.
fn entry(key: &str, json: impl Display) -> String {
    format!("{{{}:{json}}}", json!(key))
}
