//! Names the tasks of each new plan.

use std::sync::Arc;

use super::writer::StepWriter;
use crate::open_step::{InnerNamer, TaskNames};
use crate::schema::json;
use crate::step::{Position, Program};

pub(crate) struct Naming {
    /// Those of the pending tasks.
    pub names: Arc<TaskNames>,
    subgraph: Option<Subgraph>,
}

pub(super) struct Subgraph {
    pub namer: InnerNamer,
    /// By node, its name when the call was first made, so that a rename changes no key.
    pub first_names: Vec<String>,
}

impl Naming {
    pub(super) fn new(names: TaskNames, subgraph: Option<Subgraph>) -> Self {
        Self { names: Arc::new(names), subgraph }
    }

    /// The id of the subgraph call, or nothing for a thread's own graph.
    pub fn call(&self) -> &str {
        self.subgraph.as_ref().map_or("", |subgraph| subgraph.namer.call())
    }

    /// This step of a subgraph is an edit.
    pub(super) fn edit(&mut self, step: u64) {
        self.subgraph.iter_mut().for_each(|subgraph| subgraph.namer.edit(step));
    }

    /// Names the tasks that the step `planned` has left pending.
    pub fn plan<S>(
        &mut self,
        program: &Program<S>,
        position: &Position,
        planned: u64,
        writer: &StepWriter,
    ) {
        let Some(Subgraph { namer, first_names }) = &mut self.subgraph else {
            let nonce = Some(writer.clock_and_rng.nonce());
            self.names = Arc::new(TaskNames { planned, nonce, inner: Vec::new() });
            return;
        };
        let tasks = position.tasks.iter().map(|task| {
            let arg = position.arg(task).map(|arg| program.encode_arg(planned, task.node, arg));
            // Only a run with no thread gets this far with an argument that has no JSON.
            let digest = arg.and_then(Result::ok).map(|arg| json::digest(&arg));
            (&*first_names[task.node], task.item(), digest.unwrap_or_default())
        });
        let inner = namer.name(&Vec::from_iter(tasks));
        self.names = Arc::new(TaskNames { planned, nonce: None, inner });
    }
}
