//! A thread at one step, as LangGraph's clients know it.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::{Author, Entry, Journal, Question, Status, StepKind, Uncommitted, View};

use super::subgraph_states::asked_within;
use crate::api_error::{ApiError, Result};
use crate::app::Caller;
use crate::field_filter::FieldFilter;
use crate::files::{Files, Shape};
use crate::follow::{replay, task_id};
use crate::ids::{self, Point};
use crate::json_list::JsonList;
use crate::request::{NothingElse, Object};
use crate::segment::Interrupt;
use crate::thread::Thread;

/// How many bytes of files the older states on a page of history share.
const FILES_IN_HISTORY: u64 = 30 << 20;

/// Names one step of a thread.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Checkpoint {
    pub thread_id: Option<String>,
    /// Names a subgraph that is under way. Its state can be read, and no more.
    pub checkpoint_ns: Option<String>,
    pub checkpoint_id: Option<String>,
    #[serde(flatten, skip_serializing)]
    _rest: NothingElse<false>,
}

impl Checkpoint {
    pub fn of(thread: &str, point: Option<Point>) -> Self {
        let checkpoint_id = point.map(Point::id);
        Self {
            thread_id: Some(thread.into()),
            checkpoint_ns: Some(String::new()),
            checkpoint_id,
            _rest: NothingElse,
        }
    }

    /// The one state that these checkpoints and this id name, if they name any.
    pub fn point_among<'a>(
        thread: &str,
        given: impl IntoIterator<Item = &'a Self>,
        id: Option<&'a String>,
    ) -> Result<Option<Point>> {
        let mut ids = Vec::from_iter(id);
        for Self { thread_id, checkpoint_ns, checkpoint_id, .. } in given {
            if checkpoint_ns.as_ref().is_some_and(|namespace| !namespace.is_empty()) {
                return Err(ApiError::unsupported("`checkpoint_ns`"));
            } else if thread_id.as_ref().is_some_and(|other| other != thread) {
                return Err(ApiError::invalid(
                    "the `thread_id` in the body is not that of the route",
                ));
            }
            ids.extend(checkpoint_id);
        }
        ids.dedup();
        match ids[..] {
            [] => Ok(None),
            [id] => Point::parse(id).map(Some),
            _ => Err(ApiError::invalid("the request names two checkpoints")),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Task {
    pub id: String,
    name: String,
    path: Vec<String>,
    error: Option<String>,
    pub interrupts: Vec<Interrupt>,
    /// With `subgraphs`, that of the subgraph that it has called. So is the next.
    pub checkpoint: Option<Checkpoint>,
    pub state: Option<Box<Snapshot>>,
    result: (),
}

impl Task {
    /// The task at the end of this path, which is pending in this step of the thread.
    pub fn new(journal: &Journal, step: u64, path: &[Author], questions: &[Question]) -> Self {
        let name = path.last().map(|task| task.node.clone()).unwrap_or_default();
        Self {
            id: task_id(journal, step, path),
            path: vec!["__pregel_pull".into(), name.clone()],
            name,
            error: None,
            interrupts: asked_within(path, questions),
            checkpoint: None,
            state: None,
            result: (),
        }
    }
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Snapshot {
    pub values: Object,
    pub next: Vec<String>,
    pub tasks: Vec<Task>,
    pub interrupts: Vec<Interrupt>,
    pub checkpoint: Checkpoint,
    parent_checkpoint: Option<Checkpoint>,
    checkpoint_id: Option<String>,
    parent_checkpoint_id: Option<String>,
    /// It has `abandoned` if this step left work behind.
    metadata: Object,
    created_at: Option<String>,
}

pub fn source_of(kind: StepKind) -> &'static str {
    match kind {
        StepKind::Input => "input",
        StepKind::Step => "loop",
        StepKind::Fork => "fork",
        _ => "update",
    }
}

/// What a `once` or an approved call returned is the node's own, and is not shown.
fn abandoned(entry: &Entry, filter: &FieldFilter, asked: &[Question], caller: &Caller) -> Value {
    let work = entry.uncommitted.iter().map(|work| match work {
        Uncommitted::Saved { task, writes, .. } => {
            json!({ "task": task, "writes": Vec::from_iter(writes.iter().filter(|(field, _)| filter.shows(field))) })
        }
        Uncommitted::Redeemed { task, key, question, finished, .. } => {
            json!({ "task": task, "approved_call": filter.key(key), "interrupt_id": question, "finished": finished })
        }
        Uncommitted::Once { task, key, .. } => json!({ "task": task, "effect": filter.key(key) }),
        Uncommitted::Skipped { task, name, id, .. } => json!({ "task": task, "signal": filter.key(name), "id": filter.key(id) }),
        _ => Value::Null,
    });
    let stops = Vec::from_iter(
        entry
            .stops
            .iter()
            .map(|stop| format!("{}: {}", stop.kind, filter.failure(&stop.kind, &stop.message))),
    );
    let unused = asked.iter().filter(|question| question.step == entry.step && question.redeemed_by.is_none()).map(|question| {
        let question = filter.screen(question.clone(), caller);
        let answers = question.approvals.iter().chain(question.answer.iter().flat_map(|answer| answer.with_earlier()));
        let answers = answers.map(|answer| json!({ "by": answer.by, "reply": answer.reply }));
        json!({ "id": question.id, "key": question.key, "payload": question.payload, "answers": Vec::from_iter(answers) })
    });
    json!({ "stops": stops, "work": Vec::from_iter(work), "interrupts": Vec::from_iter(unused) })
}

fn has_abandoned(entry: &Entry) -> bool {
    entry.kind == StepKind::Abandon
        || entry.kind != StepKind::Step && !entry.stops.is_empty()
        || entry.uncommitted.iter().any(|work| !matches!(work, Uncommitted::Skipped { .. }))
}

impl Thread {
    /// The default state, from which clients fork to edit the first message.
    async fn root(&self) -> Result<Snapshot> {
        let graph = self.graph().await?;
        let first = self.journal.history(0, 1).await?.pop();
        Ok(Snapshot {
            values: graph
                .map(|graph| graph.filter.values(&graph.typed.defaults()))
                .unwrap_or_default(),
            next: vec!["__start__".into()],
            checkpoint: Checkpoint::of(&self.id, Some(Point::Root)),
            checkpoint_id: Some(Point::Root.id()),
            metadata: Object::from_iter([
                ("step".into(), json!(Point::Root)),
                ("source".into(), "input".into()),
            ]),
            created_at: first.map(|entry| ids::time(entry.at)),
            ..Snapshot::default()
        })
    }

    /// At this checkpoint or, with `None`, as it is now.
    pub async fn snapshot(&self, point: Option<Point>) -> Result<Snapshot> {
        let step = match point {
            Some(Point::Root) => return self.root().await,
            None if self.info.is_none() => {
                return Ok(Snapshot {
                    checkpoint: Checkpoint::of(&self.id, None),
                    ..Snapshot::default()
                });
            }
            _ => point.and_then(Point::step),
        };
        let (mut view, _) = self.view(step.filter(|_| step != self.last_step())).await?;
        if step.is_some_and(|step| step != view.step) {
            view = self.view(step).await?.0;
        }
        let entry =
            self.journal.history(view.step, 1).await?.pop().filter(|entry| entry.step == view.step);
        let entry = entry.ok_or_else(|| {
            ApiError::missing(format_args!("checkpoint {}", Point::Step(view.step).id()))
        })?;
        let questions =
            if Some(view.step) >= self.last_step() { self.pending().await? } else { Vec::new() };
        let asked = self.asked_before(std::slice::from_ref(&entry)).await?;
        Ok(self.compose(
            &entry,
            &view.state,
            &*self.filter().await?,
            &asked,
            Some((&view, &questions)),
        ))
    }

    pub async fn snapshot_with_files(&self, point: Option<Point>) -> Result<Snapshot> {
        let mut snapshot = self.snapshot(point).await?;
        Files::new(&self.caller.app, &self.journal)
            .inline(Shape::LangChain, snapshot.values.values_mut())
            .await?;
        Ok(snapshot)
    }

    async fn asked_before(&self, entries: &[Entry]) -> Result<Vec<Question>> {
        Ok(if entries.iter().any(has_abandoned) {
            self.journal.questions().await?
        } else {
            Vec::new()
        })
    }

    /// The newest first.
    pub async fn snapshots(
        &self,
        steps: Range<u64>,
        with_root: bool,
    ) -> Result<JsonList<Snapshot>> {
        let mut found = JsonList::default();
        if with_root {
            found.push(&self.root().await?)?;
        }
        let Some(newest) = steps.clone().next_back() else { return Ok(found) };
        let filter = self.filter().await?;
        let (mut before, mut files) = (None, Files::new(&self.caller.app, &self.journal));
        files.room = files.room.min(FILES_IN_HISTORY / (steps.end - steps.start));
        let entries = self.journal.history(steps.start, (newest - steps.start) as usize).await?;
        let asked = self.asked_before(&entries).await?;
        for entry in entries {
            let (state, is_migrated) = match before.take() {
                Some(mut state) => replay(&mut state, &entry).map(|()| (state, false))?,
                None => self
                    .view(Some(entry.step))
                    .await
                    .map(|(view, is_migrated)| (view.state, is_migrated))?,
            };
            if entry.step < newest {
                let mut snapshot = self.compose(&entry, &state, &filter, &asked, None);
                files.inline(Shape::LangChain, snapshot.values.values_mut()).await?;
                found.push(&snapshot)?;
            }
            // The writes of the next step would be in the old code's terms.
            before = (!is_migrated).then_some(state);
        }
        drop(before);
        found.push(&self.snapshot_with_files(Some(Point::Step(newest))).await?)?;
        Ok(found.reversed())
    }

    /// `asked` has the questions that the step abandoned, and `open` what has happened since.
    fn compose(
        &self,
        entry: &Entry,
        state: &Object,
        filter: &FieldFilter,
        asked: &[Question],
        open: Option<(&View, &[Question])>,
    ) -> Snapshot {
        let (next, questions) =
            open.map_or((&entry.next, &[][..]), |(view, questions)| (&view.next, questions));
        let questions = Vec::from_iter(
            questions.iter().map(|question| filter.screen(question.clone(), &self.caller)),
        );
        let has_stopped = self.info.as_ref().is_some_and(|info| info.status == Status::Stopped);
        let stop = open.and_then(|(view, _)| view.stops.last()).filter(|_| has_stopped);
        let task = |task: &Author| Task {
            error: stop.map(|stop| filter.failure(&stop.kind, &stop.message)),
            ..Task::new(&self.journal, entry.step + 1, std::slice::from_ref(task), &questions)
        };
        let first = self.info.as_ref().map_or(0, |info| info.steps.start);
        let parent = Point::before(entry).filter(|parent| parent.step().unwrap_or(0) >= first);
        let facts = [
            ("step", json!(entry.step)),
            ("source", json!(source_of(entry.kind))),
            ("kind", json!(entry.kind)),
            ("by", json!(entry.by)),
            (
                "abandoned",
                json!(has_abandoned(entry).then(|| abandoned(entry, filter, asked, &self.caller))),
            ),
        ];
        Snapshot {
            values: filter.values(state),
            next: next.iter().map(|task| task.node.clone()).collect(),
            tasks: next.iter().map(task).collect(),
            interrupts: Interrupt::all(&questions),
            checkpoint: Checkpoint::of(&self.id, Some(Point::Step(entry.step))),
            parent_checkpoint: parent.map(|parent| Checkpoint::of(&self.id, Some(parent))),
            checkpoint_id: Some(Point::Step(entry.step).id()),
            parent_checkpoint_id: parent.map(Point::id),
            metadata: facts
                .into_iter()
                .filter(|(_, fact)| !fact.is_null())
                .map(|(name, fact)| (name.into(), fact))
                .collect(),
            created_at: Some(ids::time(entry.at)),
        }
    }
}
