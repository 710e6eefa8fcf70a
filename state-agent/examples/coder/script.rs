//! Plays the lead and the editor, who add a greeting to the project.

use serde_json::json;
use state_agent::testing::{Scripted, call};
use state_core::{Message, Role};

pub fn model() -> Scripted {
    Scripted::new(|request| {
        let has = |name: &str| request.tools.iter().any(|tool| tool.name == name);
        let todo = |status| {
            call(
                "write_todos",
                json!({ "items": [{ "id": "greet", "text": "Add a greeting", "status": status }] }),
            )
        };
        let results =
            request.messages.iter().rev().take_while(|message| message.role != Role::User);
        let results = Vec::from_iter(results.filter(|message| message.role == Role::Tool));
        Ok(match (has("write_file"), results.len()) {
            (true, 0) => {
                call("write_file", json!({ "path": "hello.py", "text": "print('hello')\n" }))
            }
            (true, _) => Message::assistant(format!("hello.py: {}", results[0].text)),
            _ if !has("editor") => Message::assistant("Guests can only read."),
            (false, 0) => todo("in_progress"),
            (false, 1) => call("editor", json!({ "task": "Write hello.py, which greets." })),
            (false, 2) if results[0].text.contains("Written") => todo("done"),
            (false, 2) => Message::assistant(&results[0].text),
            (false, _) => Message::assistant("I have added hello.py."),
        })
    })
}
