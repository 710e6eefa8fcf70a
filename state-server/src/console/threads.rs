//! The list of threads with its counts, and one thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use serde::Deserialize;
use serde_json::{Value, json};

use super::page::{self, Standing, State};
use super::questions::Review;
use super::wording::{brief, text};
use super::{COUNT_TO, PAGE};
use crate::access::identity::Action;
use crate::api_error::{ApiError, Result, if_readable};
use crate::app::Caller;
use crate::listing::{Listing, Wanted};
use crate::request::{Object, Options};
use crate::thread::{Thread, ThreadStatus};

/// The threads that a search finds. It is part of an id or of a graph's name, or `key=value` for the metadata.
struct Search<'a> {
    listing: Listing<'a>,
    text: String,
    /// Unless the text can be in a graph's name, a thread whose id lacks it need not be read.
    may_name_graph: bool,
}

impl<'a> Search<'a> {
    async fn new(caller: &'a Caller, options: &Options, is_unfinished: bool) -> Result<Self> {
        let search = options.get::<String>("search")?.unwrap_or_default();
        let (mut wanted, mut text) = (Wanted::default(), search.trim().to_lowercase());
        if let Some((key, value)) = search.split_once('=') {
            // What is typed does not say whether `1042` is a number or a text.
            let values = serde_json::from_str(value).into_iter().chain([json!(value.trim())]);
            wanted.metadata =
                values.map(|value| Object::from_iter([(key.trim().into(), value)])).collect();
            text.clear();
        }
        if is_unfinished {
            wanted.statuses =
                vec![ThreadStatus::Busy, ThreadStatus::Interrupted, ThreadStatus::Error];
        }
        let may_name_graph = caller.app.operator.is_some()
            || caller.app.graphs.keys().any(|name| name.to_lowercase().contains(&text));
        Ok(Self { listing: Listing::new(caller, wanted).await?, text, may_name_graph })
    }

    async fn next(&mut self) -> Result<Option<Thread>> {
        let has_text = |name: &str| name.to_lowercase().contains(&self.text);
        while let Some(id) = self.listing.next_id().await? {
            if (self.may_name_graph || has_text(&id))
                && let Some(thread) = self.listing.admit(&id).await?
                && (has_text(&id) || thread.run_queue.graph.as_deref().is_some_and(has_text))
            {
                return Ok(Some(thread));
            }
        }
        Ok(None)
    }
}

impl Thread {
    async fn standing(&self) -> Result<Standing> {
        let read = async {
            self.must_be_readable().await?;
            let run = match self.first_unfinished_run() {
                Some(run) => Some(run.clone()),
                None => self.journal.latest_runs(1).await?.pop(),
            };
            let filter = match &run {
                Some(run) if run.error.is_some() || !run.is_over() => {
                    self.filter_for_messages().await?
                }
                _ => Default::default(),
            };
            Ok::<_, ApiError>(Standing::of_thread(self.info.as_ref(), run.as_ref(), &filter))
        };
        Ok(if_readable(read.await)?.unwrap_or_else(Standing::unreadable))
    }
}

pub async fn list(caller: Caller, options: Options) -> Result<Json<Value>> {
    let state = options.get::<String>("state")?.map(|state| State::deserialize(json!(state)));
    let state = state
        .transpose()
        .map_err(|why| ApiError::invalid(format!("`state` was refused: {why}")))?;
    let mut search =
        Search::new(&caller, &options, state.is_some_and(State::is_unfinished)).await?;
    let (mut to_skip, mut rows) = (options.get::<usize>("offset")?.unwrap_or(0), Vec::new());
    while rows.len() <= PAGE
        && let Some(thread) = search.next().await?
    {
        let standing = thread.standing().await?;
        if state.is_some_and(|state| state != standing.state) {
            continue;
        } else if to_skip > 0 {
            to_skip -= 1;
            continue;
        }
        let mut metadata = thread.metadata_if_readable().await?;
        metadata.retain(|key, _| key != "graph_id" && key != "assistant_id");
        let created = thread.origin().map(|origin| origin.created_at);
        rows.push(json!({
            "id": thread.id,
            "name": text(&thread.id),
            "graph": thread.run_queue.graph.as_ref().map(text),
            "standing": standing,
            "updated": thread.info.as_ref().map(|info| info.updated_at).or(created),
            "metadata": (!metadata.is_empty()).then(|| brief(&metadata.into())),
        }));
    }
    let has_more = rows.len() > PAGE;
    rows.truncate(PAGE);
    Ok(Json(json!({ "threads": rows, "hasMore": has_more })))
}

/// The unfinished threads are counted by themselves, since the newest threads may have none of them.
pub async fn counts(caller: Caller, options: Options) -> Result<Json<Value>> {
    let mut counts = Vec::new();
    for is_unfinished in [true, false] {
        let mut search = Search::new(&caller, &options, is_unfinished).await?;
        let (mut tally, mut read) = (BTreeMap::<State, usize>::new(), 0);
        while read < COUNT_TO
            && let Some(thread) = search.next().await?
        {
            *tally.entry(thread.standing().await?.state).or_default() += 1;
            read += 1;
        }
        let states = State::ALL.into_iter().filter(|state| state.is_unfinished() == is_unfinished);
        counts.extend(states.map(|state| {
            json!({ "state": state, "count": tally.get(&state).unwrap_or(&0), "orMore": read == COUNT_TO })
        }));
    }
    Ok(Json(counts.into()))
}

pub async fn one(caller: Caller, Path(id): Path<String>, options: Options) -> Result<Json<Value>> {
    let thread = caller.open(&id, Action::Read).await?;
    let (from, mut filter) = (options.get("from")?.unwrap_or(0), thread.filter().await?);
    // The page is filtered as it is read. So it is read again if a newer version has written meanwhile.
    let mut shown = loop {
        let review = Review::of(&thread).await?;
        let show = |question: &_, runs: &_| review.show_among(question, runs);
        let shown = page::thread(&thread.journal, &id, &filter, show, from).await?;
        let latest = filter.for_thread(&thread.journal).await?;
        if Arc::ptr_eq(&latest, &filter) {
            break shown;
        }
        filter = latest;
    };
    let (graph, may_run) = (thread.graph().await?, thread.may(Action::Run).await?);
    shown["hosted"] = json!(graph.map(|graph| &graph.name));
    shown["conversation"] = json!(graph.and_then(super::graphs::conversation));
    shown["may"] = json!({
        "run": may_run,
        "cancel": thread.may(Action::Cancel).await?,
        "edit": may_run && thread.may(Action::Edit).await?,
        "signal": caller.may(thread.attempt_to_signal()).await,
    });
    Ok(Json(shown))
}
