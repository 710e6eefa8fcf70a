//! A small library, and a model that plays everyone who works in it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use state_agent::Tool;
use state_agent::testing::{Scripted, call};
use state_core::{Message, Role, ToolCall};

const LIBRARY: [&str; 2] = [
    "tea.md: Our tea supplier delivers in 3 days, at 18 a kilo.",
    "coffee.md: Our coffee supplier delivers in 9 days, at 24 a kilo.",
];

#[derive(Serialize, Deserialize, JsonSchema)]
struct Search {
    word: String,
}

pub fn search() -> Tool {
    Tool::new(
        "search",
        "Finds the documents that have a word in them.",
        async |Search { word }, _| {
            Ok(Vec::from_iter(
                LIBRARY.into_iter().filter(|page| page.contains(&word.to_lowercase())),
            )
            .join("\n"))
        },
    )
}

pub fn model() -> Scripted {
    Scripted::new(|request| {
        let has = |name: &str| request.tools.iter().any(|tool| tool.name == name);
        let last = &request.messages[request.messages.len() - 1];
        let research = |topic: &str| ToolCall::new("", "researcher", json!({ "task": topic }));
        let report = |answer: &str, sources: &[&str]| {
            call("final_answer", json!({ "result": { "answer": answer, "sources": sources } }))
        };
        Ok(match last.role == Role::Tool {
            _ if request.schema.is_some() => {
                Message::assistant(r#""Compare how soon tea and coffee come.""#)
            }
            _ if request.tools.is_empty() => Message::assistant("Does price or speed matter more?"),
            false if has("search") => call("search", json!({ "word": last.text })),
            true if has("search") => Message::assistant(format!("I found this. {}", last.text)),
            false if has("researcher") => Message::assistant("")
                .with_tool_call(research("tea"))
                .with_tool_call(research("coffee")),
            false => report("The budget allows no research.", &[]),
            true => report("Tea, which comes in 3 days.", &["tea.md", "coffee.md"]),
        })
    })
}
