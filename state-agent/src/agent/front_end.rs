//! The context and the tools of the user's page.

use serde_json::json;
use state_core::{FrontEnd, FrontEndTool};

use super::turn::Turn;
use crate::model::ToolSpec;

impl Turn {
    pub(super) fn add_context(&mut self, front_end: &FrontEnd) {
        if !front_end.context.is_empty() {
            let lines =
                front_end.context.iter().map(|(what, value)| format!("\n- {what}: {value}"));
            self.instruct(format_args!(
                "The user's page reports this:{}",
                String::from_iter(lines)
            ));
        }
    }

    /// A page's tool never takes the place of one of the agent's own.
    pub(super) fn add_tools(&mut self, front_end: FrontEnd) {
        for FrontEndTool { name, description, parameters, .. } in front_end.tools {
            if self.tools.iter().all(|own| own.name != name) {
                let has_none = parameters.as_object().is_none_or(|schema| schema.is_empty());
                let schema = if has_none {
                    json!({ "type": "object", "properties": {} })
                } else {
                    parameters
                };
                self.front_end_tools.push(name.clone());
                self.tools.push(ToolSpec { name, description, schema });
            }
        }
    }
}
