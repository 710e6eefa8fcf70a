//! Where labels can go. Nodes are opaque, so this is a question of what can be reached in the wiring.
//!
//! A label is a fact about a field at all times, which is how it gets from one run to the next.

mod choices;
mod network;
mod search;

use std::sync::OnceLock;

use super::bits::Bits;
use super::description::Description;
use super::{INPUT, NodeId, Wiring};
use crate::schema::label::{FlowMark, Label};
pub(crate) use network::Actor;
use network::{Network, Place, PlaceId};
pub(crate) use search::Reach;

/// Each array has one entry for each label.
pub(crate) struct Flows {
    network: Network,
    /// From the graph's own sources.
    own: [Reach; 2],
    /// From a caller that has the label.
    called: [Reach; 2],
    /// For each untrusted field, the nodes that it can reach. Only a question needs that.
    by_field: OnceLock<Vec<(usize, Bits)>>,
}

/// All that a graph needs to know of one label in a subgraph.
#[derive(Default)]
struct Summary {
    /// A path on which it starts there, and comes back.
    from_source: Option<Vec<String>>,
    /// A path from the input to where it must not go.
    to_sink: Option<Vec<String>>,
}

/// A path to where a label must not go.
pub(crate) struct Breach<'a> {
    /// Where the path ends, or leaves for a subgraph.
    pub actor: &'a Actor,
    pub path: Vec<String>,
}

impl Actor {
    pub fn name(&self, wiring: &Wiring) -> String {
        match &self.tool {
            Some(tool) => format!("the tool `{tool}`"),
            None => format!("the node `{}`", wiring.name(self.node)),
        }
    }
}

impl Flows {
    pub fn new(description: &Description, wiring: &Wiring) -> Self {
        let (network, none) = (Network::new(description, wiring), Bits::default());
        let own = Label::ALL.map(|label| network.search(label, network.sources(label), &none));
        let inputs =
            || description.fields.iter().enumerate().filter(|(_, field)| field.takes_input());
        let called = Label::ALL.map(|label| {
            let started =
                network.started_by_a_call(label).into_iter().map(|node| network.given(node));
            network.search(label, inputs().map(|(field, _)| field).chain(started), &none)
        });
        Self { network, own, called, by_field: OnceLock::new() }
    }

    pub fn own(&self, label: Label) -> &Reach {
        &self.own[label as usize]
    }

    pub fn called(&self, label: Label) -> &Reach {
        &self.called[label as usize]
    }

    /// As [`own`](Self::own), if these fields did not have the label.
    pub fn except(&self, label: Label, fields: &Bits) -> Reach {
        self.network.search(label, self.network.sources(label), fields)
    }

    /// The nodes and tools that the label can reach.
    pub fn reached(&self, label: Label) -> impl Iterator<Item = &Actor> {
        let actors = self.network.actors.iter().enumerate();
        actors
            .filter(move |(id, _)| self.own(label).has(self.network.given(*id)))
            .map(|(_, actor)| actor)
    }

    pub fn breaches<'a>(
        &'a self,
        wiring: &'a Wiring,
        label: Label,
    ) -> impl Iterator<Item = Breach<'a>> {
        self.own(label).breaches.iter().filter_map(move |&place| match self.network.places[place] {
            Place::Given(actor) | Place::Answer(actor, _) | Place::Call(actor, _) => {
                let path = self.network.path(wiring, label, self.own(label), place);
                Some(Breach { actor: &self.network.actors[actor], path })
            }
            _ => None,
        })
    }

    /// What a node that calls the graph takes on by doing so.
    pub fn marks(&self) -> Vec<FlowMark> {
        let marks = Label::ALL.map(|label| {
            let own = self.own(label);
            let is_source = !own.fields.is_empty() || !own.readers.is_empty();
            let is_sink = !self.called(label).breaches.is_empty();
            [is_source.then_some(FlowMark::Source(label)), is_sink.then_some(FlowMark::Sink(label))]
        });
        marks.into_iter().flatten().flatten().collect()
    }

    /// Whether the label must not reach this node.
    pub fn is_sink(&self, node: NodeId, label: Label) -> bool {
        label.is_barred_by(&self.network.actors[node].marks)
    }

    /// Whether there is anything that the label must not reach.
    pub fn has_sink(&self, label: Label) -> bool {
        self.network.actors.iter().any(|actor| label.is_barred_by(&actor.marks))
            || self
                .network
                .subgraphs
                .iter()
                .any(|summary| summary[label as usize].to_sink.is_some())
    }

    /// The untrusted fields that can reach the node.
    pub fn untrusted_fields(&self, node: NodeId) -> impl Iterator<Item = usize> {
        let reach = |field| {
            (field, self.network.search(Label::Untrusted, [field], &Bits::default()).readers)
        };
        let by_field = self
            .by_field
            .get_or_init(|| self.own(Label::Untrusted).fields.iter().map(reach).collect());
        by_field.iter().filter(move |(_, nodes)| nodes.has(node)).map(|(field, _)| *field)
    }

    /// Of a subgraph with the state `state`. Its caller gets the `returned` fields, or else all of them.
    fn summary(
        wiring: &Wiring,
        state: &str,
        label: Label,
        returned: Option<&Vec<String>>,
    ) -> Summary {
        let Some(flows) = &wiring.flows else { return Summary::default() };
        let (own, called) = (flows.own(label), flows.called(label));
        let path = |reach, place| {
            let path = flows.network.path(wiring, label, reach, place);
            path.into_iter().map(|hop| format!("{hop} in `{state}`")).collect()
        };
        let comes_back = |&field: &usize| {
            returned.is_none_or(|fields| fields.contains(&wiring.fields[field].name))
        };
        // A node's error comes back too.
        let failed = own
            .readers
            .iter()
            .map(|node| flows.network.given(node))
            .filter(|&place| returned.is_none() && own.has(place));
        Summary {
            from_source: own
                .fields
                .iter()
                .filter(comes_back)
                .chain(failed)
                .next()
                .map(|place| path(own, place)),
            to_sink: called.breaches.first().map(|&place| path(called, place)),
        }
    }
}

impl Network {
    fn sources(&self, label: Label) -> impl Iterator<Item = PlaceId> {
        (0..self.places.len()).filter(move |&place| match self.places[place] {
            Place::Field(field) => self.field_labels[field].contains(&label),
            Place::Given(actor) => self.actors[actor].marks.contains(&FlowMark::Source(label)),
            Place::Answer(_, subgraph) => {
                self.subgraphs[subgraph][label as usize].from_source.is_some()
            }
            _ => false,
        })
    }

    /// A caller chooses whether the graph runs at all. A node that clears the label answers for what follows it,
    /// as it does when an outsider starts a run.
    fn started_by_a_call(&self, label: Label) -> Vec<NodeId> {
        let (mut started, mut todo) = (Bits::default(), vec![INPUT]);
        while let Some(node) = todo.pop() {
            if !self.actors[node].clears(label) {
                todo.extend(
                    self.choices.successors(node).iter().filter(|&&next| started.insert(next)),
                );
            }
        }
        started.iter().collect()
    }
}
