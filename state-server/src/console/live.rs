//! Tells the page of a run's tokens and commits as they come.

use axum::extract::Path;
use axum::response::sse::Event;
use serde_json::json;
use state_core::Error;

use super::wording::{lines, text};
use crate::access::identity::Action;
use crate::api_error::{ApiError, Result};
use crate::app::Caller;
use crate::follow::{Follower, SegmentEvent, Watcher};
use crate::routes::signature::Events;
use crate::stream::{self, Feed};

struct Live(Follower);

impl Feed for Live {
    async fn more(&mut self) -> Result<Option<Vec<Event>>, Error> {
        let Some((_, event)) = self.0.next().await? else { return Ok(None) };
        let told = match event {
            SegmentEvent::Piece { source, id, text: piece, .. } => {
                json!({ "id": id, "task": text(source.task), "text": lines(&piece) })
            }
            SegmentEvent::Checkpoint { step, .. } => json!({ "committed": step }),
            _ => return Ok(Some(Vec::new())),
        };
        Ok(Some(vec![Event::default().data(told.to_string())]))
    }

    fn shut_out(_: &str) -> Option<Event> {
        None
    }
}

pub async fn follow(caller: Caller, Path(id): Path<String>) -> Result<Events> {
    let (thread, place) = (caller.open(&id, Action::Read).await?, caller.admit_stream()?);
    let segment = thread.first_unfinished_run().and_then(|run| run.segments().next_back());
    let segment = segment.ok_or_else(|| ApiError::missing("unfinished run"))?;
    let follower = Follower::new(Watcher::new(&thread, segment).await?, false, true);
    Ok(stream::respond(Live(follower), place, &id))
}
