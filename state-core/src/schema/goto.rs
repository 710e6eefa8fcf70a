//! A choice of where to go next.

use std::any::{Any, type_name};
use std::sync::Arc;

use super::name::Name;

/// The arguments of a batch of Sends, which share one allocation.
pub(crate) type Args = Arc<dyn ArgList>;

pub(crate) trait ArgList: Send + Sync {
    fn count(&self) -> usize;

    fn arg(&self, index: usize) -> Option<&dyn Any>;

    fn type_name(&self) -> &'static str;
}

impl<A: Any + Send + Sync> ArgList for Vec<A> {
    fn count(&self) -> usize {
        self.len()
    }

    fn arg(&self, index: usize) -> Option<&dyn Any> {
        Some(self.get(index)?)
    }

    fn type_name(&self) -> &'static str {
        type_name::<A>()
    }
}

impl std::fmt::Debug for dyn ArgList {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "[{}; {}]", self.type_name(), self.count())
    }
}

/// The nodes to run next, and the Sends to make.
///
/// A node returns one beside its writes, once [`goto`](crate::GraphBuilder::goto) declares its
/// targets. A [`route_many`](crate::GraphBuilder::route_many) router returns one too.
///
/// ```
/// # use state_core::Goto;
/// let next = Goto::to("log").and("notify").send("fetch", [1_u32, 2, 3]);
/// let picked: Goto = ["nutrition", "workout"].into_iter().collect();
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a `Goto` takes effect only when a node or a router returns it"]
pub struct Goto {
    pub(crate) nodes: Vec<String>,
    pub(crate) sends: Vec<Sends>,
}

#[derive(Clone, Debug)]
pub(crate) struct Sends {
    pub worker: String,
    pub args: Args,
}

impl Goto {
    /// A choice of nothing, to add to. Returned as it is, it needs `END` among the targets.
    pub fn none() -> Self {
        Self::default()
    }

    /// Runs this node next.
    pub fn to(node: impl Name) -> Self {
        Self::none().and(node)
    }

    /// Runs this node too.
    pub fn and(mut self, node: impl Name) -> Self {
        self.nodes.push(node.name().into());
        self
    }

    /// Runs a [worker](crate::GraphBuilder::worker) once for each argument. There may be none.
    pub fn send<A: Any + Send + Sync>(
        mut self,
        worker: impl Name,
        args: impl IntoIterator<Item = A>,
    ) -> Self {
        let args = Arc::new(Vec::from_iter(args));
        self.sends.push(Sends { worker: worker.name().into(), args });
        self
    }
}

impl<N: Name> FromIterator<N> for Goto {
    fn from_iter<I: IntoIterator<Item = N>>(nodes: I) -> Self {
        nodes.into_iter().fold(Self::none(), Self::and)
    }
}
