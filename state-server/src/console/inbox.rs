//! The questions that wait, and those that have been answered.

use axum::Json;
use serde_json::{Value, json};
use state_core::Question;
use state_core::index::{Audience, Index, Listed};

use super::questions::Review;
use super::{COUNT_TO, PAGE};
use crate::access::Reach;
use crate::api_error::{ApiError, Result, if_readable};
use crate::app::Caller;
use crate::request::Options;

/// How far a list is counted when none of its questions has to be read for that.
const COUNT_LIST_TO: usize = 10_000;

struct Wanted {
    is_waiting: bool,
    /// Only what the caller may answer or, of the answered, has answered.
    is_mine: bool,
    graph: String,
    /// In lower case.
    text: String,
}

impl Wanted {
    fn lists<'a>(&self, caller: &'a Caller) -> Vec<Index<'a>> {
        let roles = caller.identity.roles.iter().map(|role| Audience::Role(role));
        let audiences = match caller.reach() {
            Reach::Own => roles.chain([Audience::Creator(&caller.identity.name)]).collect(),
            Reach::All | Reach::Unknown => vec![Audience::All],
        };
        audiences
            .into_iter()
            .map(if self.is_waiting { Index::Asked } else { Index::Answered })
            .collect()
    }

    fn is_everything(&self) -> bool {
        !self.is_mine && self.graph.is_empty() && self.text.is_empty()
    }

    fn is_for_caller(&self, review: &Review<'_>, question: &Question) -> bool {
        if self.is_waiting {
            return review.objections(question)[0].is_none();
        }
        let answers = question.answer.iter().flat_map(|last| last.with_earlier());
        answers
            .chain(&question.approvals)
            .any(|answer| answer.by == review.thread.caller.identity.name)
    }

    /// The question as the page shows it, if it is wanted and they may see it.
    async fn show(&self, caller: &Caller, listed: &Listed) -> Result<Option<Value>> {
        let Some(id) = caller.id_of(&listed.thread) else { return Ok(None) };
        let thread = caller.look_up(id).await?;
        if !self.graph.is_empty() && thread.run_queue.graph.as_ref() != Some(&self.graph) {
            return Ok(None);
        }
        let question = thread.journal.question(&listed.question).await?;
        let Some(question) = question.filter(|question| !self.is_waiting || question.is_pending())
        else {
            return Ok(None);
        };
        let review = Review::of(&thread).await?;
        if !review.shows(&question) || self.is_mine && !self.is_for_caller(&review, &question) {
            return Ok(None);
        }
        let mut shown = review.show(&question).await?;
        if !self.is_waiting && question.answer.is_none() && question.approvals.is_empty() {
            shown["verdict"] = "an answer was given, and not accepted".into();
        }
        Ok(Some(shown).filter(|shown| self.is_found_in(shown)))
    }

    /// It looks only at what the page shows, so a search cannot test what is withheld.
    fn is_found_in(&self, shown: &Value) -> bool {
        fn has(value: &Value, text: &str) -> bool {
            match value {
                Value::String(own) => own.to_lowercase().contains(text),
                Value::Array(items) => items.iter().any(|item| has(item, text)),
                Value::Object(entries) => entries.values().any(|value| has(value, text)),
                _ => false,
            }
        }
        let parts =
            ["threadName", "graph", "asker", "key", "subject", "edited", "verdict", "outcome"];
        parts.iter().any(|part| has(&shown[part], &self.text))
    }
}

pub async fn waiting(caller: Caller, options: Options) -> Result<Json<Value>> {
    page(&caller, &options, true).await
}

pub async fn decided(caller: Caller, options: Options) -> Result<Json<Value>> {
    page(&caller, &options, false).await
}

/// With a filter, only the first page has the total.
async fn page(caller: &Caller, options: &Options, is_waiting: bool) -> Result<Json<Value>> {
    let given = |name| options.get::<String>(name).map(Option::unwrap_or_default);
    let (graph, text) = (given("graph")?, given("search")?.trim().to_lowercase());
    let wanted = Wanted { is_waiting, is_mine: options.flag("mine")?, graph, text };
    let after = options.get::<String>("after")?.map(|after| serde_json::from_str::<Listed>(&after));
    let after = after.transpose().map_err(|_| ApiError::invalid("`after` names no page"))?;

    let mut reader = caller.index(&wanted.lists(caller)).await?;
    let is_whole_list = wanted.is_everything() && caller.reach() != Reach::Unknown;
    let listed = if is_whole_list { Some(reader.count(COUNT_LIST_TO).await?) } else { None };
    let mut to_count = if after.is_none() && !is_whole_list { COUNT_TO } else { 0 };
    if let Some(after) = &after {
        reader = reader.after(after.clone());
    }
    let (mut shown, mut last, mut found, mut has_ended) = (Vec::new(), None, 0, false);
    while found <= PAGE || to_count > 0 {
        let Some(listed) = reader.next().await? else {
            has_ended = true;
            break;
        };
        to_count = to_count.saturating_sub(1);
        if let Some(question) = if_readable(wanted.show(caller, &listed).await)?.flatten() {
            found += 1;
            if found <= PAGE {
                shown.push(question);
                last = Some(listed);
            }
        }
    }
    let total = match listed {
        _ if has_ended && after.is_none() => json!({ "count": found, "orMore": false }),
        Some(count) => json!({ "count": count, "orMore": count == COUNT_LIST_TO }),
        None => json!(after.is_none().then(|| json!({ "count": found, "orMore": true }))),
    };
    let next = last.filter(|_| found > PAGE).map(|last| json!(last).to_string());
    Ok(Json(json!({ "questions": shown, "total": total, "next": next })))
}
