//! Gives results to the calls of a run that was cancelled or discarded.

use std::borrow::Cow;

use serde::Deserialize;
use state_core::{Error, Message, NodeContext, Uncommitted};

use crate::conversation::{first_gap, mend_with};
use crate::tool::{recorded_result, result_id};

const DROPPED: &str =
    "\nThe run was then stopped, and this call's writes to the state were dropped.";

/// The conversation with a result for every call. One that had finished gets its real result, so
/// that the model does not ask for it again.
pub(super) async fn mended<'a>(
    stored: &'a [Message],
    cx: &NodeContext,
) -> Result<Cow<'a, [Message]>, Error> {
    let Some(gap) = first_gap(stored) else { return Ok(stored.into()) };
    let finished = Vec::from_iter(cx.abandoned().await?.iter().filter_map(result_in));
    let recover = |reply: &Message, index: usize| {
        let id = result_id(reply, index)?;
        finished.iter().find(|result| result.id.as_ref() == Some(&id)).cloned()
    };
    let mended = mend_with(stored[gap..].iter().cloned(), recover);
    Ok(stored[..gap].iter().cloned().chain(mended).collect())
}

fn result_in(work: &Uncommitted) -> Option<Message> {
    let (mut result, had_writes) = match work {
        // The worker writes the result first.
        Uncommitted::Saved { writes, .. } => {
            (Message::deserialize(&writes.first()?.1).ok()?, writes.len() > 1)
        }
        Uncommitted::Redeemed { result, .. } => recorded_result(result)?,
        _ => return None,
    };
    if had_writes {
        result.text += DROPPED;
    }
    Some(result)
}
