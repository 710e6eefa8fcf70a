//! A list of things to do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use state_core::prelude::*;
use state_core::{Identified, PartOf};

use crate::{Agent, Conversation, Output, Tool};

/// An agent's plan.
#[derive(State, Clone, Debug, Default, PartialEq, Eq)]
pub struct Todos {
    /// In the order in which they were added.
    #[reducer(by_id)]
    pub items: Vec<Todo>,
}

/// One thing to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Todo {
    /// A short name of your choice. Use it again to change this item.
    pub id: String,
    /// What is to be done.
    pub text: String,
    /// How far it is.
    pub status: Status,
}

/// How far a [`Todo`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "with doc comments, its schema is one that some providers refuse")]
pub enum Status {
    Pending,
    InProgress,
    Done,
}

impl Identified for Todo {
    fn id(&self) -> Option<&str> {
        Some(&self.id)
    }

    fn set_id(&mut self, id: String) {
        self.id = id;
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Search {
    /// Lists only the items whose text has this in it.
    #[serde(default)]
    containing: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Items {
    items: Vec<Todo>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Id {
    id: String,
}

impl Todos {
    /// `list_todos`, which reads and searches them.
    pub fn list_tool() -> Tool<(), Reads<todos::Items>> {
        Tool::reading(
            "list_todos",
            "Lists your todos.",
            async |search: Search, seen: Reads<todos::Items>, _| {
                Ok(Vec::from_iter(
                    seen.items()
                        .iter()
                        .filter(|todo| todo.text.contains(&search.containing))
                        .cloned(),
                ))
            },
        )
    }

    /// `write_todos`, which adds and edits them.
    pub fn write_tool() -> Tool<Vec<todos::Items>> {
        let description = "Adds todos, or replaces those with the same ids. The others stay.";
        Tool::new("write_todos", description, async |Items { items }, _| {
            Ok(Output::text("Written.").writing(items.into_iter().map(todos::Items).collect()))
        })
    }

    /// `remove_todo`.
    pub fn remove_tool() -> Tool<todos::remove::Items> {
        Tool::new("remove_todo", "Removes a todo.", async |Id { id }, _| {
            Ok(Output::text("Removed.").writing(todos::remove::Items(id)))
        })
    }
}

impl<M: Conversation> Agent<M> {
    /// Adds all the tools of the state's [`Todos`].
    pub fn todo_tools(self) -> Self
    where
        Todos: PartOf<M::State>,
    {
        self.tool(Todos::list_tool()).tool(Todos::write_tool()).tool(Todos::remove_tool())
    }
}
