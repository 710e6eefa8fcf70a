//! Tells a page's old copy of a message from its user's edit.

use std::collections::HashMap;

use serde_json::Value;
use state_core::{Change, StepKind};

use crate::api_error::Result;
use crate::thread::Thread;

/// How many steps of the history are read at once.
const PAGE: usize = 256;

impl Thread {
    /// Whether a node or an operator has replaced one of these texts. An old page
    /// still has it, and only the history tells that from an edit.
    pub async fn has_replaced(&self, field: &str, edits: &HashMap<&str, Value>) -> Result<bool> {
        let steps = self.info.as_ref().map_or(0..0, |info| info.steps.clone());
        let mut have_had_the_text = Vec::new();
        for first in steps.step_by(PAGE) {
            for entry in self.journal.history(first, PAGE).await? {
                for effect in entry.effects.iter().filter(|effect| effect.field == field) {
                    let (Change::Append(message) | Change::Replace(_, message)) = &effect.change
                    else {
                        continue;
                    };
                    let Some((id, text)) =
                        message["id"].as_str().and_then(|id| edits.get_key_value(id))
                    else {
                        continue;
                    };
                    let is_by_client = entry.kind == StepKind::Input;
                    if message["text"] == *text {
                        have_had_the_text.push(id);
                    } else if !is_by_client && have_had_the_text.contains(&id) {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }
}
