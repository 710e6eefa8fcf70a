//! The one route of AG-UI.

mod conversation;
mod input;
mod stream;

use axum::extract::Path;
use axum::http::Method;
use serde_json::json;
use state_core::Segment;

use self::input::{AgUiInput, LOOK_BACK};
use self::stream::{AgUiStream, unanswered};
use crate::access::identity::Action;
use crate::api_error::Result;
use crate::app::Caller;
use crate::follow::{Follower, Watcher};
use crate::request::{Body, Object};
use crate::routes::signature::Events;
use crate::routes::table::{Route, Table};
use crate::run_request::{RunRequest, tags_of};
use crate::stream::{CancelOnDrop, respond, respond_with};
use crate::thread::{Thread, ThreadStatus};

/// Marks the runs that came by this route.
const TAG: &str = "ag-ui";

/// A key that is added to the state: the thread, and the last step of which the client has everything.
/// Nothing else tells a client's change from its old copy. The first message's metadata has it too, for
/// an app that replaces its whole state.
///
/// A page that sends it in neither place is taken to have the last snapshot that any page got.
const SEEN: &str = "$seen";

pub fn add(table: &mut Table) {
    table
        .add(Route::new(Method::POST, "/ag-ui/{graph}", "Runs a graph for a client of AG-UI"), run);
}

async fn run(
    caller: Caller,
    Path(graph): Path<String>,
    Body(sent): Body<AgUiInput>,
) -> Result<Events> {
    let (place, (assistant, graph)) = (caller.admit_stream()?, caller.assistant(&graph).await?);
    let (mut thread, mut run_request) =
        (caller.look_up(&sent.thread_id).await?, RunRequest::new(graph, None, None)?);
    run_request.offer.add(&sent.tools, &sent.context)?;
    thread.create(&tags_of(graph), false).await?;
    thread.permit_with(Action::Read, graph).await?;
    run_request.keyed(Some(format!("ag-ui {}", sent.run_id)), || {
        json!([caller.identity.name, sent.messages, sent.state, sent.resume])
    });
    let answers = sent.answers()?;
    let earlier = match thread.repeated(&run_request).await? {
        None => resumed_with(&thread, &answers).await?,
        repeated => repeated,
    };
    if earlier.is_none() && answers.is_empty() && thread.status() == ThreadStatus::Interrupted {
        let (pending, filter) = (thread.pending().await?, thread.filter_of(graph).await?);
        let pending =
            Vec::from_iter(pending.into_iter().map(|question| filter.screen(question, &caller)));
        if !pending.is_empty() {
            return Ok(respond_with(unanswered(&sent, &pending)));
        }
    }
    // A client stops its run by closing the connection. One that only hears a run again does not.
    let cancels = earlier.is_none() && thread.may(Action::Cancel).await?;
    let segment = match earlier {
        Some(segment) => segment,
        None => {
            (run_request.work, run_request.label.tags) =
                (sent.work(&thread, graph).await?, vec![TAG.into()]);
            run_request.settings = sent.forwarded_props.clone().unwrap_or_default();
            assistant.apply_to(&mut run_request);
            thread.start(&run_request).await?
        }
    };
    let cancel_on_drop = CancelOnDrop::new(&thread.journal, &segment, cancels);
    let follower = Follower::new(Watcher::new(&thread, segment).await?, true, false);
    Ok(respond(AgUiStream::new(follower, cancel_on_drop, sent), place, &thread.id))
}

/// The segment that followed these answers, if this caller has given just them before.
async fn resumed_with(thread: &Thread, answers: &Object) -> Result<Option<Segment>> {
    let Some(first) = answers.keys().next() else { return Ok(None) };
    for (id, given) in answers {
        let Some(question) =
            thread.journal.question(id).await?.filter(|question| !question.is_pending())
        else {
            return Ok(None);
        };
        let (_, digest, again) = thread.answer_to(&question, given)?;
        let mut known = question.answer.iter().flat_map(|answer| answer.with_earlier());
        if digest != question.digest
            || !known.any(|known| (&known.by, &known.reply) == (&again.by, &again.reply))
        {
            return Ok(None);
        }
    }
    let runs = thread.journal.latest_runs(LOOK_BACK).await?;
    let paused = runs
        .iter()
        .flat_map(|run| run.segments().rev())
        .find(|segment| segment.questions().contains(first));
    Ok(paused.and_then(|paused| paused.run.segment(paused.number + 1)))
}
