//! The page that shows a thread, as a file and in the console.
//!
//! Values are turned into text here, since JavaScript would round their large integers, and the
//! script only ever sets them as text.

mod cells;
mod layout;
mod question;
mod steps;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use state_core::{Description, Error, Journal, Question, Status, SubgraphRun, ThreadInfo};

use crate::api_error::if_found;
use crate::console::wording::{self, call_title, spending, status, text};
use crate::field_filter::{FieldFilter, Revealed};
use crate::outline::Outline;
pub use cells::cells;
pub use question::{CommandLine, question};
use steps::Steps;

/// How many steps are read at once.
const PAGE: usize = 512;

/// The key of the thread's own graph, beside the digests of its subgraphs.
const OWN_GRAPH: &str = "";

const SHARED_SCRIPTS: [&str; 7] = [
    include_str!("script/dom.js"),
    include_str!("script/history.js"),
    include_str!("script/question.js"),
    include_str!("script/graph.js"),
    include_str!("script/summary.js"),
    include_str!("script/step.js"),
    include_str!("script/viewer.js"),
];

/// The HTML that both share. It may connect only to `connects_to`.
fn html(script: &str, connects_to: &str) -> String {
    include_str!("page.html")
        .replace("/* connects to */", connects_to)
        .replace("/* style */", include_str!("page.css"))
        .replace("/* script */", &(SHARED_SCRIPTS.concat() + script))
}

pub fn console() -> String {
    html(
        concat!(
            include_str!("script/steady.js"),
            include_str!("script/review.js"),
            include_str!("script/console.js")
        ),
        "'self'",
    )
    .replace("/* data */", "")
}

/// One HTML file with all of the thread in it.
pub async fn report(journal: &Journal, command: &CommandLine) -> Result<String, Error> {
    let filter = FieldFilter::new(&Outline::of(&journal.description().await?), Revealed::All);
    let data = thread(
        journal,
        journal.id(),
        &filter,
        |asked| question(asked, journal.id(), Some(command)),
        0,
    )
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
    show: impl Fn(&Question) -> Value,
    from: u64,
) -> Result<Value, Error> {
    let (description, view) = (journal.description().await?, journal.view(None).await?);
    let (info, questions) = (journal.info().await?, journal.questions().await?);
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
    let is_answered = is_answered(&info, &questions);
    let stops = view.stops.iter().filter(|stop| !(is_answered && stop.kind == "paused")).cloned();
    // What a task has saved is at risk only once the step has failed, as in a conflict.
    let saved =
        if info.status == Status::Stopped { journal.saved_writes().await? } else { Vec::new() };
    let open = json!({
        "nodes": Vec::from_iter(view.next.iter().map(|task| text(&task.node))),
        "stops": steps::stops(&Vec::from_iter(stops), filter),
        "calls": graphs.calls(journal.open_calls().await?).await?,
        "uncommitted": steps::uncommitted(&saved, filter),
    });
    if !rendered.is_empty() {
        graphs.shown.insert(OWN_GRAPH.into(), graph(&description, &outline, filter));
    }
    Ok(json!({
        "thread": text(id),
        "edition": format!("{} {}", info.uid, info.steps.start),
        "status": if is_answered { "answered, and not yet resumed".into() } else { status(&info) },
        "caller": view.caller.as_ref().map(caller),
        "spent": text(spending(&view.spent)),
        "questions": Vec::from_iter(questions.iter().map(show)),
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

fn graph(description: &Description, outline: &Outline, filter: &FieldFilter) -> Value {
    let fields = outline.fields.iter().map(|field| {
        json!({ "name": text(&field.name), "merge": field.merge, "owner": field.owner.as_ref().map(text), "hidden": !filter.shows(&field.name) })
    });
    json!({ "name": text(&outline.state), "fields": Vec::from_iter(fields), "picture": layout::lay_out(description) })
}

/// The graphs of the subgraph calls that have been met, by digest.
struct Graphs<'a> {
    journal: &'a Journal,
    filter: &'a FieldFilter,
    known: BTreeMap<String, (Outline, FieldFilter)>,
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
            rendered.push(json!({ "path": text(&call.path), "title": text(call_title(&call)), "graph": digest, "steps": steps }));
        }
        Ok(rendered.into())
    }

    async fn steps_of(&mut self, call: &SubgraphRun, digest: &str) -> Result<Vec<Value>, Error> {
        if !self.known.contains_key(digest) {
            let description = self.journal.description_of(digest).await?;
            let outline = Outline::of(&description);
            let filter = FieldFilter::new(&outline, self.filter.revealed.clone());
            self.shown.insert(digest.into(), graph(&description, &outline, &filter));
            self.known.insert(digest.into(), (outline, filter));
        }
        let (outline, filter) = &self.known[digest];
        let mut steps = Steps::new(outline, filter, &Default::default());
        call.steps.iter().map(|entry| steps.render(entry)).collect()
    }
}
