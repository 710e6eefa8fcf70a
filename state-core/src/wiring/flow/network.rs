//! The places that a label can be in, and the ways from each to the next.

use std::collections::HashMap;
use std::ops::Range;

use super::choices::Choices;
use super::{Flows, Summary};
use crate::schema::label::{FlowMark, Label};
use crate::wiring::bits::Bits;
use crate::wiring::description::{Description, SubgraphSpec, ToolSpec};
use crate::wiring::resolve::field_sets;
use crate::wiring::{INPUT, NodeId, Wiring};

/// An index in [`Network::places`]. The fields come first, in their own order.
pub(super) type PlaceId = usize;

/// An index in [`Network::actors`]. The nodes come first, in their own order.
pub(super) type ActorId = usize;

/// A node, or one of the tools that it runs.
pub(crate) struct Actor {
    pub node: NodeId,
    pub tool: Option<String>,
    /// A tool has those of its node too.
    pub marks: Vec<FlowMark>,
}

pub(super) enum Place {
    Field(usize),
    /// What a function with no read set reads.
    WholeState,
    /// All that an actor is given, and whether it runs at all.
    Given(ActorId),
    /// All that it returns.
    Result(ActorId),
    /// What follows a node, as one of its links picks it from these targets.
    Choice {
        node: NodeId,
        kind: &'static str,
        targets: Vec<NodeId>,
    },
    /// The input of an actor's subgraph. The number is an index in [`Network::subgraphs`].
    Call(ActorId, usize),
    /// What comes back from it.
    Answer(ActorId, usize),
    /// What a subgraph keeps from one call for the next.
    Memory,
}

pub(super) struct Network {
    pub actors: Vec<Actor>,
    pub places: Vec<Place>,
    /// By place. A choice also leads to the nodes that `choices` finds.
    pub next: Vec<Vec<PlaceId>>,
    pub choices: Choices,
    pub subgraphs: Vec<[Summary; 2]>,
    pub field_labels: Vec<Vec<Label>>,
}

impl Actor {
    pub fn clears(&self, label: Label) -> bool {
        label.is_cleared_by(&self.marks)
    }
}

impl Network {
    pub fn new(description: &Description, wiring: &Wiring) -> Self {
        let mut network = Self {
            actors: Vec::new(),
            places: Vec::new(),
            next: Vec::new(),
            choices: Choices::new(wiring),
            subgraphs: Vec::new(),
            field_labels: description.fields.iter().map(|field| field.labels.clone()).collect(),
        };
        (0..wiring.fields.len()).for_each(|field| _ = network.add(Place::Field(field)));
        let whole = network.add(Place::WholeState);
        (0..whole).for_each(|field| network.link(field, whole));
        let tools = network.add_actors(description, wiring);
        for node in 1..wiring.nodes.len() {
            network.add_outcomes(wiring, node);
        }
        for node in INPUT..wiring.nodes.len() {
            network.add_choices(wiring, node);
        }
        network.add_calls(&description.subgraphs, wiring, &tools);
        network
    }

    pub fn given(&self, actor: ActorId) -> PlaceId {
        self.whole_state() + 1 + 2 * actor
    }

    fn result(&self, actor: ActorId) -> PlaceId {
        self.given(actor) + 1
    }

    fn whole_state(&self) -> PlaceId {
        self.field_labels.len()
    }

    fn add(&mut self, place: Place) -> PlaceId {
        self.places.push(place);
        self.next.push(Vec::new());
        self.places.len() - 1
    }

    fn link(&mut self, from: PlaceId, to: PlaceId) {
        self.next[from].push(to);
    }

    fn add_reads(&mut self, reader: PlaceId, fields: Option<&Bits>) {
        match fields {
            Some(fields) => fields.iter().for_each(|field| self.link(field, reader)),
            None => self.link(self.whole_state(), reader),
        }
    }

    fn add_actor(&mut self, actor: Actor, reads: Option<&Bits>, writes: &Bits) -> ActorId {
        let id = self.actors.len();
        self.actors.push(actor);
        let (given, result) = (self.add(Place::Given(id)), self.add(Place::Result(id)));
        self.add_reads(given, reads);
        self.link(given, result);
        writes.iter().for_each(|field| self.link(result, field));
        id
    }

    /// Yields, by node, the actors that are its tools.
    fn add_actors(&mut self, description: &Description, wiring: &Wiring) -> Vec<Range<ActorId>> {
        let set = field_sets(description);
        let specs =
            HashMap::<&str, _>::from_iter(description.nodes.iter().map(|node| (&*node.name, node)));
        let spec = |id| specs.get(wiring.name(id));
        let writable = |id: NodeId, fields: Bits| -> Bits {
            let may_write = |field: &usize| {
                let rule = &wiring.fields[*field];
                rule.allowed.is_empty() || rule.allowed.contains(&id) || rule.reset_by == Some(id)
            };
            fields.iter().filter(may_write).collect()
        };
        let mut marks = vec![Vec::new(); wiring.nodes.len()];
        for (node, mark) in &description.flow_marks {
            wiring.id(node).into_iter().for_each(|id| marks[id].push(mark.clone()));
        }
        for (id, node) in wiring.nodes.iter().enumerate() {
            let (reads, writes) = match spec(id).and_then(|spec| spec.beside_tools.as_ref()) {
                Some(own) => (Some(set(&own.reads)), set(&own.writes)),
                None if node.untyped => (node.reads.clone(), (0..wiring.fields.len()).collect()),
                None => {
                    (node.reads.clone(), node.writes.iter().chain(node.resets.iter()).collect())
                }
            };
            let actor = Actor { node: id, tool: None, marks: marks[id].clone() };
            self.add_actor(actor, reads.as_ref(), &writable(id, writes));
        }
        let add_tools = |id: NodeId| {
            let first = self.actors.len();
            for ToolSpec { name, reads, writes, marks: own } in
                spec(id).iter().flat_map(|spec| &spec.tools)
            {
                let actor = Actor {
                    node: id,
                    tool: Some(name.clone()),
                    marks: [&own[..], &marks[id]].concat(),
                };
                let tool = self.add_actor(actor, Some(&set(reads)), &writable(id, set(writes)));
                self.link(self.given(id), self.given(tool));
                self.link(self.result(tool), self.result(id));
            }
            first..self.actors.len()
        };
        (0..wiring.nodes.len()).map(add_tools).collect()
    }

    /// The ways out of a node beside its writes. Nobody vouches for the text of an error.
    fn add_outcomes(&mut self, wiring: &Wiring, id: NodeId) {
        let (node, given, result) = (&wiring.nodes[id], self.given(id), self.result(id));
        node.opens.iter().for_each(|&field| self.link(result, field));
        if node.optional {
            let reports = (0..wiring.fields.len()).filter(|&field| wiring.reports_to(id, field));
            reports.for_each(|field| self.link(given, field));
        }
        if let Some(handler) = node.fallback {
            self.link(given, self.given(handler));
            // Any node can keep its successors from running by failing. That counts as a choice only if
            // the run then goes on without them.
            let targets = if self.choices.meet_after(id) {
                self.choices.successors(id).into()
            } else {
                vec![handler]
            };
            let failure = self.add(Place::Choice { node: id, kind: "failure", targets });
            self.link(result, failure);
        }
    }

    fn add_choices(&mut self, wiring: &Wiring, node: NodeId) {
        let goto = wiring.nodes[node].goto.map(|goto| wiring.choices[goto].link);
        for choice in wiring.choices_of(node) {
            let maps = choice.maps.iter().map(|&(_, map)| &wiring.choices[map]);
            let mapped = maps.flat_map(|map| map.targets.iter().chain(&map.collector));
            let targets = Vec::from_iter(choice.targets.iter().chain(mapped).copied());
            let workers = Vec::from_iter(
                targets.iter().copied().filter(|&target| wiring.nodes[target].worker),
            );
            let is_goto = goto == Some(choice.link);
            let kind = if is_goto {
                "goto"
            } else if choice.is_map {
                "map"
            } else {
                "router"
            };
            let place = self.add(Place::Choice { node, kind, targets });
            workers.into_iter().for_each(|worker| self.link(place, self.given(worker)));
            match is_goto {
                true => self.link(self.result(node), place),
                false => self.add_reads(place, choice.reads.as_ref()),
            }
        }
    }

    fn add_calls(&mut self, subgraphs: &[SubgraphSpec], wiring: &Wiring, tools: &[Range<ActorId>]) {
        let mut calls = HashMap::<ActorId, Vec<(PlaceId, PlaceId)>>::new();
        for subgraph in
            subgraphs.iter().filter(|subgraph| subgraph.remembers || subgraph.graph.has_flows())
        {
            let memory = subgraph.remembers.then(|| self.add(Place::Memory));
            let inner = Wiring::resolve(&subgraph.graph);
            let summary = |returned| {
                Label::ALL
                    .map(|label| Flows::summary(&inner, &subgraph.graph.state, label, returned))
            };
            let (whole, mut callers) = (self.subgraphs.len(), subgraph.callers.clone());
            self.subgraphs.push(summary(None));
            for call in &subgraph.tools {
                let Some(node) = wiring.id(&call.node) else { continue };
                // A tool with no marks and no part in the state is not told from its node.
                let listed = tools[node]
                    .clone()
                    .find(|&tool| self.actors[tool].tool.as_ref() == Some(&call.tool));
                let tool = listed.unwrap_or(node);
                if let Some(at) = callers.iter().position(|caller| *caller == call.node) {
                    callers.remove(at);
                }
                self.subgraphs.push(summary(Some(&call.returned)));
                let (_, answer) = self.add_call(tool, self.subgraphs.len() - 1, memory);
                // A tool that vouches does so for what it hands over, and not for what comes back.
                self.next[answer] = listed
                    .map_or(vec![self.result(node)], |tool| self.next[self.result(tool)].clone());
            }
            for node in callers.iter().filter_map(|caller| wiring.id(caller)) {
                let (call, answer) = self.add_call(node, whole, memory);
                for actor in tools[node].clone() {
                    self.link(self.result(actor), call);
                    self.link(answer, self.given(actor));
                }
                self.link(answer, self.result(node));
                let others = calls.entry(node).or_default();
                for &(other_call, other_answer) in others.iter() {
                    self.link(answer, other_call);
                    self.link(other_answer, call);
                }
                others.push((call, answer));
            }
        }
    }

    fn add_call(
        &mut self,
        caller: ActorId,
        subgraph: usize,
        memory: Option<PlaceId>,
    ) -> (PlaceId, PlaceId) {
        let (call, answer) =
            (self.add(Place::Call(caller, subgraph)), self.add(Place::Answer(caller, subgraph)));
        self.link(self.given(caller), call);
        if let Some(memory) = memory {
            self.link(call, memory);
            self.link(memory, answer);
        }
        (call, answer)
    }
}
