//! The tools and the context that a page sends with a run.

use serde::Deserialize;
use serde_json::Value;
use state_core::{FrontEnd, FrontEndTool};

use crate::api_error::{ApiError, Result};
use crate::hosted::Hosted;
use crate::messages::as_text;
use crate::request::{Fields, is_blank};

/// The least that the providers all take.
const MAX_TOOLS: usize = 128;
const MAX_NAME_BYTES: usize = 64;

/// What a page has offered so far.
#[derive(Default)]
pub struct Offer(FrontEnd);

impl Offer {
    /// Takes it out of an input, in which `@ag-ui/langgraph` and agent-chat-ui send it as if it were fields.
    pub fn take_from(input: &mut Fields, graph: &Hosted) -> Result<Self> {
        let mut offer = Self::default();
        let is_offer = |key: &str| match key {
            "tools" | "copilotkit" | "ag-ui" => true,
            // With no conversation, it can only be a misspelt field.
            "context" => graph.outline.conversation().is_some(),
            _ => false,
        };
        for (key, value) in input
            .0
            .extract_if(.., |(key, _)| is_offer(key) && !graph.outline.has_field_or_part(key))
        {
            let (tools, context) = match &*key {
                "tools" => (&value, &Value::Null),
                "context" => (&Value::Null, &value),
                _ => (value.get("actions").unwrap_or(&value["tools"]), &value["context"]),
            };
            offer.add(tools, context)?;
        }
        Ok(offer)
    }

    pub fn add(&mut self, tools: &Value, context: &Value) -> Result<()> {
        let refuse = |why: &dyn std::fmt::Display| {
            ApiError::invalid(format!("the page's `tools` were refused: {why}"))
        };
        let tools = Option::<Vec<Value>>::deserialize(tools).map_err(|why| refuse(&why))?;
        for tool in tools.into_iter().flatten() {
            let tool = FrontEndTool::deserialize(tool.get("function").unwrap_or(&tool))
                .map_err(|why| refuse(&why))?;
            let is_plain =
                tool.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
            if !is_plain || !(1..=MAX_NAME_BYTES).contains(&tool.name.len()) {
                return Err(refuse(&format_args!(
                    "a name has 1 to {MAX_NAME_BYTES} letters, digits, `_` or `-`, unlike {:.80?}",
                    tool.name
                )));
            }
            self.0.tools.retain(|known| known.name != tool.name);
            self.0.tools.push(tool);
            if self.0.tools.len() > MAX_TOOLS {
                return Err(refuse(&format_args!("there may be {MAX_TOOLS}")));
            }
        }
        let item = |item: &Value| match item["description"].as_str().zip(item.get("value")) {
            Some((description, value)) => (description.into(), as_text(value)),
            None => ("context".into(), as_text(item)),
        };
        // CopilotKit sends the same under two keys.
        self.0.context = match context {
            _ if is_blank(context) => return Ok(()),
            Value::Array(items) => items.iter().map(item).collect(),
            Value::Object(entries) => {
                entries.iter().map(|(key, value)| (key.clone(), as_text(value))).collect()
            }
            other => vec![item(other)],
        };
        Ok(())
    }

    /// `None` if it is empty, or the graph has no conversation with the page.
    pub fn to(&self, graph: &Hosted) -> Option<FrontEnd> {
        let mut front_end = Some(self.0.clone()).filter(|own| *own != FrontEnd::default())?;
        front_end.conversation = graph.outline.conversation()?.into();
        Some(front_end)
    }
}
