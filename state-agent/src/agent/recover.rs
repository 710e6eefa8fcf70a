//! Gives results to the calls of a run that was cancelled or discarded.

use std::borrow::Cow;

use serde::Deserialize;
use state_core::{Error, Message, NodeContext, ToolCall, Uncommitted};

use crate::conversation::{first_gap, mend_with};
use crate::tool::recorded_result;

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
    let recover = |index: usize, call: &ToolCall| {
        let is_its = |(item, result): &&(usize, Message)| {
            *item == index
                && result.tool_call_id.as_ref() == Some(&call.id)
                && result.name.as_ref() == Some(&call.name)
        };
        finished.iter().find(is_its).map(|(_, result)| result.clone())
    };
    let mended = mend_with(stored[gap..].iter().cloned(), recover);
    Ok(stored[..gap].iter().cloned().chain(mended).collect())
}

/// A tool's result, with the place of its call in the model's reply.
fn result_in(work: &Uncommitted) -> Option<(usize, Message)> {
    let (task, (mut result, had_writes)) = match work {
        // The worker writes the result first.
        Uncommitted::Saved { task, writes, .. } => {
            (task, (Message::deserialize(&writes.first()?.1).ok()?, writes.len() > 1))
        }
        Uncommitted::Redeemed { task, result, .. } => (task, recorded_result(result)?),
        _ => return None,
    };
    if had_writes {
        result.text += DROPPED;
    }
    Some((task.item?, result))
}
