//! Tells the model of work that was not committed: the calls of a run that was cancelled or discarded,
//! and writes that the commit refuses.

use std::borrow::Cow;

use serde::Deserialize;
use state_core::{Error, Message, NodeContext, Uncommitted, Update};

use crate::conversation::{Conversation, Rewrite, first_gap, mend_with};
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

/// Keeps only the call's result, which its worker writes first, and makes an error of it.
pub(super) fn refused_writes<M: Conversation>(
    writes: Update<M::State>,
    error: &Error,
) -> Update<M::State> {
    let json = serde_json::to_value(&writes).unwrap_or_default();
    let first = json[0].as_object().and_then(|write| write.values().next());
    let Some(mut result) = first.and_then(|result| Message::deserialize(result).ok()) else {
        return writes;
    };
    let why = match error {
        Error::KeyConflict { field, key, .. } => {
            format!("another call has just changed {key} in `{field}`")
        }
        Error::Conflict { field, .. } => format!("another call has just changed `{field}`"),
        Error::StaleWrite { field, key, .. } => {
            format!("{key} in `{field}` has changed since it was read")
        }
        Error::CheckFailed { message: why, .. } | Error::Reducer { reason: why, .. } => why.clone(),
        // The model cannot mend the rest.
        _ => return writes,
    };
    result.text = format!(
        "The call ran, but none of its changes to the state were kept: {why}.\nIt had said: {}",
        result.text
    );
    result.is_error = true;
    Update::new().with(Rewrite::<M>::new(&[], &[result]))
}
