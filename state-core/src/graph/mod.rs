//! The handles that users hold: the builder, graphs, runs and threads.

mod builder;
mod edit;
mod flows;
mod handle;
mod keyed;
mod library;
mod links;
mod policies;
pub mod remote;
mod run;
mod stream;
mod subgraph;
mod thread;
mod thread_call;

pub use builder::GraphBuilder;
pub use edit::Edit;
pub use handle::Graph;
pub use run::Run;
pub use stream::Events;
pub use thread::Thread;
pub use thread_call::ThreadCall;
