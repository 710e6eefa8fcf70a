//! Tells a page's old copy of a message from its user's edit.

use std::collections::HashMap;

use serde_json::Value;
use state_core::{Change, StepKind};

use crate::api_error::Result;
use crate::thread::Thread;

/// How many steps of the history are read at once.
const PAGE: usize = 256;

/// Who has replaced a text.
#[derive(PartialEq)]
pub enum Replacer {
    Client,
    /// Or a node.
    Operator,
}

impl Thread {
    /// Who has replaced one of these texts, if a message has had it. An old page
    /// still has it, and only the history tells that from an edit.
    pub async fn replacer(
        &self,
        field: &str,
        edits: &HashMap<&str, Value>,
    ) -> Result<Option<Replacer>> {
        let steps = self.info.as_ref().map_or(0..0, |info| info.steps.clone());
        let (mut have_had_the_text, mut replacer) = (Vec::new(), None);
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
                    if message["text"] == *text {
                        have_had_the_text.push(id);
                    } else if have_had_the_text.contains(&id) {
                        if entry.kind != StepKind::Input {
                            return Ok(Some(Replacer::Operator));
                        }
                        replacer = Some(Replacer::Client);
                    }
                }
            }
        }
        Ok(replacer)
    }
}
