//! The page that shows a thread, as a file and in the console.
//!
//! Values are turned into text here, since JavaScript would round their large integers, and the
//! script only ever sets them as text.

mod cells;
mod layout;
mod outcome;
mod question;
mod standing;
mod steps;
mod subject;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use state_core::{CallStatus, Error, Journal, Question, RunInfo, Status, SubgraphRun, ThreadInfo};

use crate::api_error::if_found;
use crate::console::wording::{self, call_title, text};
use crate::field_filter::{FieldFilter, Revealed};
use crate::outline::Outline;
pub use cells::cells;
pub use question::{CommandLine, Reader};
pub use standing::{Standing, State};
use steps::Steps;

/// How many steps are read at once.
const PAGE: usize = 512;

/// How many of a thread's latest runs are shown.
pub const RUNS: usize = 50;

/// The key of the thread's own graph, beside the digests of its subgraphs.
const OWN_GRAPH: &str = "";

macro_rules! scripts {
    ($($name:literal),*) => { concat!($(include_str!(concat!("script/", $name, ".js"))),*) };
}

const SHARED_SCRIPTS: &str = scripts!(
    "dom", "words", "history", "question", "graph", "summary", "step", "runs", "branches",
    "search", "viewer"
);

const CONSOLE_SCRIPTS: &str = scripts!(
    "server", "steady", "schema", "form", "review", "inbox", "threads", "actions", "rerun", "live",
    "thread", "graphs", "console"
);

/// The HTML that both share. It may connect only to `connects_to`.
fn html(script: &str, connects_to: &str) -> String {
    include_str!("page.html")
        .replace("/* connects to */", connects_to)
        .replace("/* style */", include_str!("page.css"))
        .replace("/* script */", &[SHARED_SCRIPTS, script].concat())
}

pub fn console() -> String {
    html(CONSOLE_SCRIPTS, "'self'").replace("/* data */", "")
}

/// One HTML file with all of the thread in it.
pub async fn report(journal: &Journal, command: &CommandLine) -> Result<String, Error> {
    let filter = FieldFilter::new(Outline::of(&journal.description().await?).into(), Revealed::All);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    let reader = Reader {
        thread: journal.id(),
        filter: &filter,
        sees_errors: true,
        command: Some(command),
        now,
    };
    let data =
        thread(journal, journal.id(), &filter, |asked, runs| reader.question(asked, runs), 0)
            .await?;
    // With no `<` in it, the data cannot end its own element.
    let data = data.to_string().replace('<', "\\u003c");
    Ok(html(include_str!("script/report.js"), "'none'").replace("/* data */", &data))
}

/// All that the script needs of the thread, with its steps from `from` on. The reader knows it by `id`.
pub async fn thread(
    journal: &Journal,
    id: &str,
    filter: &FieldFilter,
    show: impl Fn(&Question, &[RunInfo]) -> Value,
    from: u64,
) -> Result<Value, Error> {
    // The runs come first, so that one which is over has all its steps on the page.
    let (runs, queue) = (journal.latest_runs(RUNS).await?, journal.run_queue().await?);
    let info = if_found(journal.info().await)?;
    let questions = if info.is_some() { journal.questions().await? } else { Vec::new() };
    let mut shown = match &info {
        Some(info) => history(journal, info, &questions, filter, from).await?,
        None => json!({ "steps": [], "graphs": {} }),
    };
    // A long queue must not push the run that it waits for off the page.
    let current = queue.current.filter(|current| runs.iter().all(|run| run.id != current.id));
    let runs = Vec::from_iter(runs.into_iter().chain(current));
    let unfinished =
        runs.iter().rev().filter(|run| !run.is_over()).min_by_key(|run| run.steps.is_empty());
    let is_answered = info.as_ref().is_some_and(|info| is_answered(info, &questions));
    let noting_answer = |mut standing: Standing| {
        if is_answered && standing.state == State::Waiting {
            standing.reason = Some("it has been answered, and not yet resumed".into());
        }
        standing
    };
    let standing =
        noting_answer(Standing::of_thread(info.as_ref(), unfinished.or(runs.first()), filter));
    let has_questions = questions.iter().any(Question::is_pending);
    let show_run = |run| {
        let standing = noting_answer(Standing::of_run(run, info.as_ref(), filter));
        standing::run(run, &standing, has_questions, filter)
    };
    shown["runs"] = runs.iter().map(show_run).collect();
    shown["questions"] = questions.iter().map(|question| show(question, &runs)).collect();
    (shown["thread"], shown["standing"]) = (text(id).into(), json!(standing));
    Ok(shown)
}

async fn history(
    journal: &Journal,
    info: &ThreadInfo,
    questions: &[Question],
    filter: &FieldFilter,
    from: u64,
) -> Result<Value, Error> {
    let (description, view) = (journal.description().await?, journal.view(None).await?);
    let before =
        match from.checked_sub(1).filter(|step| (info.steps.start..view.step).contains(step)) {
            Some(step) => journal.view(Some(step)).await?.state,
            None => Default::default(),
        };
    let (outline, mut graphs) = (Outline::of(&description), Graphs::new(journal, filter));
    let (mut steps, mut rendered, mut next) =
        (Steps::new(&outline, filter, &before), Vec::new(), from);
    while next <= view.step {
        let page = journal.history(next, PAGE).await?;
        next = page.last().map_or(u64::MAX, |last| last.step + 1);
        for entry in page.into_iter().filter(|entry| entry.step <= view.step) {
            let mut step = steps.render(&entry)?;
            step["calls"] = graphs.calls(entry.calls).await?;
            rendered.push(step);
        }
    }
    let is_answered = is_answered(info, questions);
    let stops = view.stops.iter().filter(|stop| !(is_answered && stop.kind == "paused")).cloned();
    // What a task has saved is at risk only once the step has failed, as in a conflict.
    let saved =
        if info.status == Status::Stopped { journal.saved_writes().await? } else { Vec::new() };
    let committed = match info.status != Status::Done && view.spent.iter().next().is_some() {
        true => journal.view(Some(view.step)).await?.spent,
        false => view.spent.clone(),
    };
    let mut uncommitted = steps::totals(&view.spent);
    uncommitted
        .iter_mut()
        .for_each(|(unit, amount)| *amount = amount.saturating_sub(committed.total(unit)));
    let open = json!({
        "totals": uncommitted,
        "nodes": Vec::from_iter(view.next.iter().map(|task| text(&task.node))),
        "stops": steps::stops(&Vec::from_iter(stops), filter),
        "calls": graphs.calls(journal.open_calls().await?).await?,
        "uncommitted": steps::uncommitted(&saved, filter),
    });
    if !rendered.is_empty() {
        graphs.shown.insert(OWN_GRAPH.into(), graph(&outline, filter));
    }
    Ok(json!({
        "edition": format!("{} {}", info.uid, info.steps.start),
        "caller": view.caller.as_ref().map(caller),
        "runTotals": steps::totals(&view.spent),
        "graphs": graphs.shown,
        "steps": rendered,
        "open": open,
    }))
}

pub fn caller(caller: &Value) -> String {
    caller["name"].as_str().or(caller.as_str()).map_or_else(|| wording::json(caller), text)
}

fn is_answered(info: &ThreadInfo, questions: &[Question]) -> bool {
    info.status == Status::Paused
        && questions.iter().any(|asked| asked.open)
        && !questions.iter().any(Question::is_pending)
}

pub fn graph(outline: &Outline, filter: &FieldFilter) -> Value {
    let fields = outline.fields.iter().map(|field| {
        json!({ "name": text(&field.name), "merge": field.merge, "owner": field.owner.as_ref().map(text), "hidden": !filter.shows(&field.name) })
    });
    json!({ "name": text(&outline.state), "fields": Vec::from_iter(fields), "picture": layout::lay_out(&outline.description) })
}

/// The graphs of the subgraph calls that have been met, by digest.
struct Graphs<'a> {
    journal: &'a Journal,
    filter: &'a FieldFilter,
    known: BTreeMap<String, (Arc<Outline>, FieldFilter)>,
    shown: BTreeMap<String, Value>,
}

impl<'a> Graphs<'a> {
    fn new(journal: &'a Journal, filter: &'a FieldFilter) -> Self {
        Self { journal, filter, known: BTreeMap::new(), shown: BTreeMap::new() }
    }

    async fn calls(&mut self, calls: Vec<SubgraphRun>) -> Result<Value, Error> {
        let mut rendered = Vec::new();
        for mut call in calls {
            if !self.filter.shows_inside(&call.callers) {
                continue;
            }
            let digest = if_found(self.journal.fill_in(&mut call).await)?.flatten();
            let steps = match &digest {
                Some(digest) => self.steps_of(&call, digest).await?,
                None => Vec::new(),
            };
            let next = call
                .steps
                .last()
                .into_iter()
                .flat_map(|last| &last.next)
                .map(|task| text(&task.node));
            rendered.push(json!({
                "path": text(&call.path),
                "title": text(call_title(&call)),
                "site": question::site(&call.callers, &call.calls),
                "unfinished": Vec::from_iter(next.filter(|_| call.status != CallStatus::Committed)),
                "graph": digest,
                "steps": steps,
            }));
        }
        Ok(rendered.into())
    }

    async fn steps_of(&mut self, call: &SubgraphRun, digest: &str) -> Result<Vec<Value>, Error> {
        if !self.known.contains_key(digest) {
            let description = self.journal.description_of(digest).await?;
            let outline = Arc::new(Outline::of(&description));
            let filter = FieldFilter::new(outline.clone(), self.filter.revealed.clone());
            self.shown.insert(digest.into(), graph(&outline, &filter));
            self.known.insert(digest.into(), (outline, filter));
        }
        let (outline, filter) = &self.known[digest];
        let mut steps = Steps::new(outline, filter, &Default::default());
        call.steps.iter().map(|entry| steps.render(entry)).collect()
    }
}
