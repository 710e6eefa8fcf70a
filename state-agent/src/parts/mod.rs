//! Ready-made [parts](state_core::State) of a state, each with its tools.
//!
//! ```
//! use state_agent::parts::{Files, Todos};
//! # use state_agent::{Agent, testing::Scripted};
//! # use state_core::prelude::*;
//!
//! #[derive(State, Clone, Default)]
//! struct Desk {
//!     #[reducer(messages)]
//!     messages: Vec<Message>,
//!     #[state(part)]
//!     files: Files,
//!     #[state(part)]
//!     todos: Todos,
//! }
//!
//! # let model = Scripted::replies([]);
//! let agent = Agent::<desk::Messages>::new(model).todo_tools().file_tools();
//! agent.build()?.audit().assert_clean();
//! # Ok::<(), state_core::BuildError>(())
//! ```

mod file_tools;
mod todo_tools;

pub use file_tools::{Files, files};
pub use todo_tools::{Status, Todo, Todos, todos};

/// Both of the others, as one part.
#[derive(state_core::State, Clone, Debug, Default, PartialEq, Eq)]
pub struct Workspace {
    /// What the agent works on.
    #[state(part)]
    pub files: Files,
    /// What it plans to do.
    #[state(part)]
    pub todos: Todos,
}
