//! Declares what follows each node.

use std::any::{Any, TypeId, type_name};

use super::builder::GraphBuilder;
use crate::schema::goto::Goto;
use crate::schema::name::Name;
use crate::schema::state::State;
use crate::step::Router;
use crate::wiring::description::{Link, Mark};

fn names(list: impl IntoIterator<Item: Name>) -> Vec<String> {
    list.into_iter().map(|name| name.name().into()).collect()
}

/// Links. A finished task takes all that its node has.
impl<S: State> GraphBuilder<S> {
    pub(super) fn link(mut self, link: Link, router: Option<Router<S>>) -> Self {
        self.description.links.push(link);
        self.routers.push(router);
        self
    }

    /// Runs `to` in the step after `from`.
    pub fn edge(self, from: impl Name, to: impl Name) -> Self {
        self.link(Link::Edge { from: from.name().into(), to: to.name().into() }, None)
    }

    /// Runs `to` once every source has run. A run that ends with only some of them is an error.
    pub fn join(self, sources: impl IntoIterator<Item: Name>, to: impl Name) -> Self {
        self.link(Link::Join { from: names(sources), to: to.name().into() }, None)
    }

    /// After `from`, runs the one target that `choose` names. `from` may be `START`.
    ///
    /// `choose` sees the step's starting state with that task's own writes, and no sibling's. The
    /// name cannot borrow from the state: return `state.next.clone()`.
    pub fn route<N: Name>(
        self,
        from: impl Name,
        targets: impl IntoIterator<Item: Name>,
        choose: impl Fn(&S) -> N + Send + Sync + 'static,
    ) -> Self {
        let router = Router::One(Box::new(move |state, chosen| chosen(choose(state).name())));
        self.link(
            Link::Route { from: from.name().into(), targets: names(targets), many: false },
            Some(router),
        )
    }

    /// As [`route`](Self::route), but `choose` may name several targets, and make Sends.
    pub fn route_many(
        self,
        from: impl Name,
        targets: impl IntoIterator<Item: Name>,
        choose: impl Fn(&S) -> Goto + Send + Sync + 'static,
    ) -> Self {
        let link = Link::Route { from: from.name().into(), targets: names(targets), many: true };
        self.link(link, Some(Router::Many(Box::new(choose))))
    }

    /// Declares the targets of which the [`Goto`] that `from` returns names one.
    pub fn goto(self, from: impl Name, targets: impl IntoIterator<Item: Name>) -> Self {
        self.link(
            Link::Goto { from: from.name().into(), targets: names(targets), many: false },
            None,
        )
    }

    /// As [`goto`](Self::goto), but it may name several targets, and make Sends.
    pub fn goto_many(self, from: impl Name, targets: impl IntoIterator<Item: Name>) -> Self {
        self.link(
            Link::Goto { from: from.name().into(), targets: names(targets), many: true },
            None,
        )
    }

    /// After `from`, runs `worker` for each item, and then `collector` once, even for no items.
    ///
    /// The collector also waits for whatever follows the workers, such as a nested map.
    pub fn map<A: Any + Send + Sync, I: IntoIterator<Item = A>>(
        mut self,
        from: impl Name,
        items: impl Fn(&S) -> I + Send + Sync + 'static,
        worker: impl Name,
        collector: impl Name,
    ) -> Self {
        let worker = worker.name().to_owned();
        self.mapped.push((worker.clone(), TypeId::of::<A>(), type_name::<A>()));
        let link = Link::Map {
            from: from.name().into(),
            worker: worker.clone(),
            collector: collector.name().into(),
        };
        self.link(
            link,
            Some(Router::Many(Box::new(move |state| Goto::none().send(&worker, items(state))))),
        )
    }

    pub(super) fn mark(mut self, mark: Mark, node: &str) -> Self {
        self.description.marks.push((mark, node.into()));
        self
    }

    /// Holds the node's triggers until nothing else is left to run, and then runs it once.
    pub fn defer(self, node: impl Name) -> Self {
        self.mark(Mark::Defer, node.name())
    }

    /// Pauses the thread before each step in which the node is to run.
    pub fn pause_before(self, node: impl Name) -> Self {
        self.mark(Mark::PauseBefore, node.name())
    }

    /// Pauses the thread after each step in which the node ran.
    pub fn pause_after(self, node: impl Name) -> Self {
        self.mark(Mark::PauseAfter, node.name())
    }
}
