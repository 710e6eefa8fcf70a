//! Declares what follows each node.

use std::any::{Any, TypeId, type_name};
use std::sync::Arc;

use super::builder::GraphBuilder;
use crate::schema::access::read_set;
use crate::schema::goto::Goto;
use crate::schema::name::Name;
use crate::schema::part::PartOf;
use crate::schema::reads::{ReadSet, Reads};
use crate::schema::state::State;
use crate::step::Router;
use crate::wiring::description::{Link, Mark};

fn names(list: impl IntoIterator<Item: Name>) -> Vec<String> {
    list.into_iter().map(|name| name.name().into()).collect()
}

/// Links. A finished task takes all that its node has.
impl<S: State> GraphBuilder<S> {
    pub(super) fn link(mut self, link: Link, router: Option<Router<S>>) -> Self {
        self.declares_reads |= link.reads().is_some();
        self.description.links.push(link);
        self.routers.push(router);
        self.describe_skips()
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
        self.router(from.name(), names(targets), None, router)
    }

    /// As [`route`](Self::route), for a router whose argument is its read set. It reads as `from`.
    pub fn route_reading<From: Name, R: ReadSet<S, From>, P: PartOf<S>, N: Name>(
        self,
        from: From,
        targets: impl IntoIterator<Item: Name>,
        choose: impl Fn(Reads<R, P>) -> N + Send + Sync + 'static,
    ) -> Self {
        let router =
            Router::One(Box::new(move |state, chosen| chosen(choose(Reads::of(state)).name())));
        self.router(from.name(), names(targets), Some(read_set::<S, From, R>()), router)
    }

    /// As [`route`](Self::route), but `choose` may name several targets, and make Sends.
    pub fn route_many(
        self,
        from: impl Name,
        targets: impl IntoIterator<Item: Name>,
        choose: impl Fn(&S) -> Goto + Send + Sync + 'static,
    ) -> Self {
        let router = Router::Many(Box::new(move |state| choose(state)));
        self.router(from.name(), names(targets), None, router)
    }

    /// As [`route_many`](Self::route_many), for a router whose argument is its read set.
    pub fn route_many_reading<From: Name, R: ReadSet<S, From>, P: PartOf<S>>(
        self,
        from: From,
        targets: impl IntoIterator<Item: Name>,
        choose: impl Fn(Reads<R, P>) -> Goto + Send + Sync + 'static,
    ) -> Self {
        let router = Router::Many(Box::new(move |state| choose(Reads::of(state))));
        self.router(from.name(), names(targets), Some(read_set::<S, From, R>()), router)
    }

    fn router(
        self,
        from: &str,
        targets: Vec<String>,
        reads: Option<Vec<String>>,
        router: Router<S>,
    ) -> Self {
        let many = matches!(router, Router::Many(_));
        self.link(Link::Route { from: from.into(), targets, many, reads }, Some(router))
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
    ///
    /// To make the map one choice among others, give `from` a name that no node has, and list that
    /// among the targets of a router or a `goto`.
    pub fn map<A: Any + Send + Sync, I: IntoIterator<Item = A>>(
        self,
        from: impl Name,
        items: impl Fn(&S) -> I + Send + Sync + 'static,
        worker: impl Name,
        collector: impl Name,
    ) -> Self {
        self.mapper(from.name(), None, move |state| items(state), worker.name(), collector.name())
    }

    /// As [`map`](Self::map), where the argument of `items` is its read set.
    pub fn map_reading<From, R, P, A, I>(
        self,
        from: From,
        items: impl Fn(Reads<R, P>) -> I + Send + Sync + 'static,
        worker: impl Name,
        collector: impl Name,
    ) -> Self
    where
        From: Name,
        R: ReadSet<S, From>,
        P: PartOf<S>,
        A: Any + Send + Sync,
        I: IntoIterator<Item = A>,
    {
        let (reads, items) =
            (read_set::<S, From, R>(), move |state: &Arc<S>| items(Reads::of(state)));
        self.mapper(from.name(), Some(reads), items, worker.name(), collector.name())
    }

    fn mapper<A: Any + Send + Sync, I: IntoIterator<Item = A>>(
        mut self,
        from: &str,
        reads: Option<Vec<String>>,
        items: impl Fn(&Arc<S>) -> I + Send + Sync + 'static,
        worker: &str,
        collector: &str,
    ) -> Self {
        let (from, worker, collector) = (from.into(), worker.to_owned(), collector.into());
        self.mapped.push((worker.clone(), TypeId::of::<A>(), type_name::<A>()));
        let link = Link::Map { from, worker: worker.clone(), collector, reads };
        let sends = move |state: &_| Goto::none().send(&worker, items(state));
        self.link(link, Some(Router::Many(Box::new(sends))))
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
