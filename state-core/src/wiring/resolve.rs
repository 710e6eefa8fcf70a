//! Resolves a description's names. Unknown ones are skipped here and reported by the audit.

use std::collections::HashMap;

use super::bits::Bits;
use super::description::{Description, Link, Mark};
use super::flow::Flows;
use super::laps::forward_links;
use super::{Choice, Field, INPUT, Join, Node, NodeId, Wiring};
use crate::schema::label::FlowMark;
use crate::schema::name::{END, START};

impl Wiring {
    pub fn resolve(description: &Description) -> Self {
        let mut wiring = Self::default();
        wiring.add_nodes(description);
        wiring.add_fields(description);
        for (index, link) in description.links.iter().enumerate() {
            wiring.add_link(index, link);
        }
        wiring.add_chosen_maps(description);
        wiring.add_router_reads(description);
        for (mark, name) in &description.marks {
            let Some(id) = wiring.target(name) else { continue };
            let node = &mut wiring.nodes[id];
            match mark {
                Mark::Defer => node.hold.get_or_insert_default().deferred = true,
                Mark::Optional => node.optional = true,
                Mark::PauseBefore => node.pause_before = true,
                Mark::PauseAfter => node.pause_after = true,
            }
            wiring.has_breakpoints |= matches!(mark, Mark::PauseBefore | Mark::PauseAfter);
        }
        wiring.add_default_fallback(description);
        wiring.order_holds();
        wiring.find_rounds();
        for (name, _) in description.flow_marks.iter().filter(|(_, mark)| *mark == FlowMark::Gated)
        {
            if let Some(id) = wiring.target(name) {
                wiring.nodes[id].is_gated = true;
            }
        }
        wiring.flows = description.has_flows().then(|| Flows::new(description, &wiring).into());
        wiring
    }

    fn target(&self, name: &str) -> Option<NodeId> {
        self.id(name).filter(|&id| id != INPUT)
    }

    fn add_nodes(&mut self, description: &Description) {
        let set = field_sets(description);
        let named = description.nodes.iter().filter(|node| node.name != START && node.name != END);
        self.nodes.extend(named.map(|node| Node {
            name: node.name.clone(),
            worker: node.worker,
            untyped: node.untyped,
            tools: node.tools.iter().map(|tool| tool.name.clone()).collect(),
            tools_read: node.worker && node.reads.is_some(),
            recovers: node.recovers,
            is_speaker: node.speaks_in.is_some(),
            writes: set(&node.writes),
            resets: set(&node.resets),
            may_skip: set(&node.may_skip),
            versioned: set(&node.versioned),
            reads: node.reads.as_deref().map(&set).or(node.worker.then(Bits::default)),
            ..Node::default()
        }));
        self.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        self.nodes.dedup_by(|a, b| a.name == b.name);
        let reads = Some(Bits::default());
        self.nodes.insert(INPUT, Node { name: START.into(), reads, ..Node::default() });
    }

    fn add_fields(&mut self, description: &Description) {
        for (index, field) in description.fields.iter().enumerate() {
            let id = |name: &String| self.id(name);
            let holders = |name: &String| self.holders(name);
            let resolved = Field {
                name: field.name.clone(),
                merge: field.merge,
                allowed: field.limited_to().flat_map(holders).collect(),
                reset_by: field.reset_by.iter().flat_map(holders).next(),
                opened_by: field.opened_by.as_ref().and_then(id),
                in_round: Bits::default(),
                per_run: field.per_run,
                readers: (!field.readers.is_empty())
                    .then(|| field.readers.iter().flat_map(holders).collect()),
            };
            if let Some(opener) = resolved.opened_by {
                self.nodes[opener].opens.push(index);
            }
            self.fields.push(resolved);
        }
    }

    fn find_rounds(&mut self) {
        if self.fields.iter().all(|field| field.opened_by.is_none()) {
            return;
        }
        let forward = forward_links(&self.successors());
        for field in &mut self.fields {
            if let Some(opener) = field.opened_by {
                field.in_round = Bits::reach(opener, &forward, None);
            }
        }
    }

    fn add_link(&mut self, index: usize, link: &Link) {
        let sources = sorted(link.sources().iter().filter_map(|name| self.id(name)));
        let Some(&from) = sources.first() else { return };
        match link {
            Link::Edge { to, .. } => {
                let target = self.target(to);
                self.nodes[from].edges.extend(target);
                self.nodes[from].ends |= to == END;
            }
            Link::Join { to, .. } => self.add_join(sources, to),
            Link::Route { .. } | Link::Map { .. } | Link::Goto { .. } => {
                let choice = self.add_choice(index, link);
                let node = &mut self.nodes[from];
                match link {
                    Link::Goto { .. } => node.goto = Some(choice),
                    _ => node.routers.push(choice),
                }
            }
            Link::Fallback { to, .. } => self.nodes[from].fallback = self.target(to),
        }
    }

    fn add_choice(&mut self, index: usize, link: &Link) -> usize {
        let (targets, many, collector) = match link {
            Link::Map { worker, collector, .. } => {
                (std::slice::from_ref(worker), true, Some(collector))
            }
            Link::Route { targets, many, .. } | Link::Goto { targets, many, .. } => {
                (&targets[..], *many, None)
            }
            _ => (&[][..], false, None),
        };
        self.choices.push(Choice {
            link: index,
            targets: sorted(targets.iter().filter_map(|name| self.target(name))),
            may_end: targets.iter().chain(collector).any(|name| name == END),
            many,
            is_map: collector.is_some(),
            collector: collector.and_then(|name| self.target(name)),
            reads: None,
            maps: Vec::new(),
        });
        self.choices.len() - 1
    }

    /// A map that starts at no node runs when a router or a `goto` chooses its name.
    fn add_chosen_maps(&mut self, description: &Description) {
        let choosers = self.choices.len();
        let mut maps: HashMap<&String, usize> = HashMap::new();
        for (index, link) in description.links.iter().enumerate() {
            if let Link::Map { from, .. } = link
                && self.id(from).is_none()
            {
                maps.insert(from, self.add_choice(index, link));
            }
        }
        for choice in self.choices[..choosers].iter_mut().filter(|choice| !choice.is_map) {
            for name in description.links[choice.link].targets() {
                choice.maps.extend(maps.get(name).map(|&map| (name.clone(), map)));
            }
        }
        for id in 0..self.nodes.len() {
            let ends = self.choices_of(id).any(|choice| choice.may_end);
            self.nodes[id].ends |= ends;
        }
    }

    fn add_router_reads(&mut self, description: &Description) {
        let set = field_sets(description);
        self.declares_reads = description.readers().next().is_some();
        for choice in &mut self.choices {
            choice.reads = match &description.links[choice.link] {
                Link::Goto { .. } => Some(Bits::default()),
                link => link.reads().map(&set),
            };
        }
        for id in 0..self.nodes.len() {
            let has_routers = self.choices_of(id).count() > self.nodes[id].goto.iter().count();
            let reads = self.choices_of(id).try_fold(Bits::default(), |mut reads, choice| {
                reads.add_all(choice.reads.as_ref()?);
                Some(reads)
            });
            (self.nodes[id].has_routers, self.nodes[id].router_reads) = (has_routers, reads);
        }
    }

    fn add_join(&mut self, sources: Vec<NodeId>, to: &str) {
        let (index, target, first_slot) = (self.joins.len(), self.target(to), self.join_slots);
        for (offset, &source) in sources.iter().enumerate() {
            self.nodes[source].arrivals.push((index, first_slot + offset));
            self.nodes[source].ends |= to == END;
        }
        if let Some(target) = target {
            self.nodes[target].joins.push(index);
        }
        self.join_slots += sources.len();
        self.joins.push(Join { sources, target, first_slot });
    }

    fn add_default_fallback(&mut self, description: &Description) {
        let handler = description.links.iter().find_map(|link| match link {
            Link::Fallback { from: None, to } => self.target(to),
            _ => None,
        });
        let Some(handler) = handler else { return };
        // A failure in the handler's own branch must not lead back to it for ever.
        let downstream = Bits::reach(handler, &self.successors(), None);
        for (id, node) in self.nodes.iter_mut().enumerate().skip(1) {
            if id != handler && !downstream.has(id) && !node.optional {
                node.fallback.get_or_insert(handler);
            }
        }
    }

    fn order_holds(&mut self) {
        let successors = self.successors();
        for collector in self.choices.iter().filter_map(|choice| choice.collector) {
            self.nodes[collector].hold.get_or_insert_default();
        }
        let reach = Bits::reach_by(&successors);
        for (worker, collector) in self.maps().collect::<Vec<_>>() {
            let region = &mut self.nodes[collector].hold.get_or_insert_default().region;
            region.insert(worker);
            region.add_all(&reach(worker, Some(collector)));
        }

        let holds =
            self.nodes.iter().enumerate().filter_map(|(id, n)| Some((id, n.hold.as_ref()?)));
        let mut waits = vec![Bits::default(); self.nodes.len()];
        let holds = Vec::from_iter(holds);
        let downstream = if holds.is_empty() { Vec::new() } else { Bits::closure(&successors) };
        for &(second, hold) in &holds {
            for &(first, first_hold) in &holds {
                // A deferred node also lets any collector go first that is not waiting for it.
                let yields = downstream[first].has(second)
                    || !(first_hold.deferred || first_hold.region.has(second));
                if hold.region.has(first) || (hold.deferred && yields) {
                    waits[second].insert(first);
                }
            }
        }
        let waits = Bits::closure(&waits);
        for (id, node) in self.nodes.iter_mut().enumerate() {
            if let Some(hold) = &mut node.hold {
                hold.after = waits[id].iter().filter(|&other| !waits[other].has(id)).collect();
            }
        }
    }
}

/// Turns the names of fields into a set of their indexes.
pub(super) fn field_sets(description: &Description) -> impl Fn(&[String]) -> Bits {
    let fields: HashMap<&str, usize> =
        description.fields.iter().enumerate().map(|(at, field)| (&*field.name, at)).collect();
    move |names| names.iter().filter_map(|name| fields.get(&**name).copied()).collect()
}

fn sorted(ids: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
    ids.collect::<Bits>().iter().collect()
}
