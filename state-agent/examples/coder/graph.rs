//! A lead plans, and an editor changes the files. A person approves each change as a diff.

use serde_json::Value;
use state_agent::parts::{Files, Todos, todos};
use state_agent::{Agent, Model, Shared};
use state_core::BuildError;
use state_core::prelude::*;

#[derive(State, Clone, Default)]
pub struct Project {
    #[reducer(messages)]
    pub messages: Vec<Message>,
    #[state(part)]
    pub files: Files,
    #[state(part)]
    pub todos: Todos,
}

#[derive(State, Clone, Default)]
struct Editing {
    #[reducer(messages)]
    messages: Vec<Message>,
    #[state(part)]
    files: Files,
}

pub fn graph(
    model: impl Model + Clone,
    spare: impl Model + Clone,
) -> Result<Graph<Project>, BuildError> {
    let editor = Agent::<editing::Messages>::new(model.clone())
        .fallback(spare.clone())
        .instructions("You change files as you are told, and then say what you did.")
        .file_tools()
        .gate_when(|call, _: Reads<(), Editing>, _| {
            Ok(["write_file", "edit_file", "remove_file"].contains(&call.name.as_str()))
        })
        .max_turns(20)
        .build()?;
    let files = Shared::new().part::<Files>();
    Agent::<project::Messages>::new(model)
        .fallback(spare)
        .instructions(
            "You lead a project. Keep a list of todos, and have the editor make each change.",
        )
        .todo_tools()
        .tool(Files::list_tool())
        .tool(Files::read_tool())
        .agent_tool_with::<editing::Messages>("editor", "Changes files.", &editor, files)
        .prepare(|turn, seen: Reads<todos::Items>, cx| {
            turn.instruct(format_args!("Your todos: {}", serde_json::json!(seen.items())));
            if cx.caller::<Value>()?["name"] == "guest" {
                turn.tools.retain(|tool| tool.name != "editor");
            }
            Ok(())
        })
        .build()
}
