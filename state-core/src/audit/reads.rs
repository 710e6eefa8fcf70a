//! Reads that come before the write that they are for. Only declared reads count.

use super::certain::{always_writes, written_before};
use super::paths::{path_through, paths, spell, way};
use super::{Facts, Finding};
use crate::schema::manifest::Merge;
use crate::schema::name::listed;
use crate::wiring::bits::Bits;
use crate::wiring::description::Rule;
use crate::wiring::{INPUT, NodeId, Wiring};

/// A node, or the routers after it, which also see its own writes.
#[derive(Clone, Copy)]
struct Reader {
    node: NodeId,
    is_router: bool,
}

impl Reader {
    fn name(self, wiring: &Wiring) -> String {
        let whose = if self.is_router { "the router after " } else { "" };
        format!("{whose}`{}`", wiring.name(self.node))
    }
}

struct Checks<'a> {
    facts: &'a Facts<'a>,
    /// By node, what it leads to within a lap, and what it leads to at all.
    later: &'a [Bits],
    ever: Vec<Bits>,
    written: Vec<Option<Bits>>,
}

pub(super) fn find(facts: &Facts, later: &[Bits]) -> Vec<Finding> {
    let wiring = facts.wiring;
    let ever = Bits::closure(&facts.successors);
    let checks = Checks { facts, later, ever, written: written_before(wiring) };
    let mut readers = vec![Vec::new(); wiring.fields.len()];
    for (node, spec) in wiring.nodes.iter().enumerate() {
        let routed = wiring.choices_of(node).flat_map(|choice| &choice.reads).flat_map(Bits::iter);
        for (is_router, fields) in
            [(false, spec.reads.clone().unwrap_or_default()), (true, routed.collect())]
        {
            fields.iter().for_each(|field| readers[field].push(Reader { node, is_router }));
        }
    }
    let fields = readers.iter().enumerate();
    let found = fields.map(|(field, readers)| {
        [
            checks.early(field, readers),
            checks.unwritten(field, readers),
            checks.stale(field, readers),
        ]
    });
    found.flatten().flatten().collect()
}

impl Checks<'_> {
    /// One finding for a field. `nodes` come first in it, and then the other readers concerned.
    fn finding(
        &self,
        rule: Rule,
        field: usize,
        nodes: &[NodeId],
        others: impl Iterator<Item = Reader>,
        mut message: String,
    ) -> Option<Finding> {
        let others =
            Bits::from_iter(others.map(|reader| reader.node).filter(|node| *node != nodes[0]));
        if !others.is_empty() {
            message +=
                &format!(". The same goes for {}", listed(self.facts.wiring.names(others.iter())));
        }
        let others = others.iter().filter(|node| !nodes.contains(node));
        let nodes = Vec::from_iter(nodes.iter().copied().chain(others));
        Some(self.facts.finding(rule, Some(field), &nodes, message))
    }

    fn early(&self, field: usize, readers: &[Reader]) -> Option<Finding> {
        let (facts, wiring) = (self.facts, self.facts.wiring);
        let changes = |node: NodeId| {
            wiring.nodes[node].writes.has(field) || wiring.nodes[node].resets.has(field)
        };
        let writers = Bits::from_iter((0..wiring.nodes.len()).filter(|&node| changes(node)));
        let mut found = readers
            .iter()
            .filter_map(|&reader| Some((reader, self.outrun(field, reader, &writers)?)));
        let (reader, writer) = found.next()?;
        let (when, path) = match facts.together().share_a_step(reader.node, writer) {
            true => {
                ("in the same step, and so misses that write", paths(facts, &[reader.node, writer]))
            }
            false if self.later[reader.node].has(writer) => {
                ("afterwards, too late to count", path_through(facts, reader.node, writer))
            }
            false => ("in a later step, too late to count", paths(facts, &[reader.node, writer])),
        };
        let message = format!(
            "{} can read `{}` while `{}` writes it {when} ({path}); run the reader after the writer, \
             with `join` or `defer`",
            reader.name(wiring),
            wiring.fields[field].name,
            wiring.name(writer),
        );
        self.finding(
            Rule::EarlyRead,
            field,
            &[reader.node, writer],
            found.map(|found| found.0),
            message,
        )
    }

    /// A writer whose write the reader can miss.
    fn outrun(&self, field: usize, reader: Reader, writers: &Bits) -> Option<NodeId> {
        let (together, node) = (self.facts.together(), reader.node);
        // A worker that recovers keeps those of its own tasks apart that touch the same data.
        let orders_itself =
            |writer: NodeId| writer == node && self.facts.wiring.nodes[node].recovers;
        let races =
            |&writer: &NodeId| together.share_a_step(node, writer) && !orders_itself(writer);
        if let Some(writer) = writers.iter().find(races) {
            return Some(writer);
        }
        let mut on_other_branches = together.beside(node);
        together
            .beside(node)
            .iter()
            .for_each(|other| on_other_branches.add_all(&self.later[other]));
        // What follows the reader mostly builds on it. That is a mistake only if it gathers
        // evidence which the reader adds nothing to, and will not come round to see.
        let merge = self.facts.wiring.fields[field].merge;
        let weighs =
            !(merge.replaces() || merge.has_ids() || reader.is_router || writers.has(node));
        writers.iter().filter(|&writer| writer != node).find(|&writer| {
            match self.later[node].has(writer) {
                true => {
                    weighs
                        && self.facts.wiring.nodes[writer].writes.has(field)
                        && !self.ever[writer].has(node)
                }
                false => on_other_branches.has(writer) && !self.facts.only_collects(writer, node),
            }
        })
    }

    /// The nodes that give a plain or owned field its value, and the readers that wait for that.
    /// A plain field that no node writes, or that its reader does, is taken to come from the input.
    fn expecting(&self, field: usize, readers: &[Reader]) -> (Vec<NodeId>, Vec<Reader>) {
        let (wiring, spec) = (self.facts.wiring, &self.facts.wiring.fields[field]);
        let writers = match spec.merge {
            Merge::Plain => self.facts.writers(field),
            Merge::Owned => {
                Vec::from_iter(spec.allowed.iter().copied().filter(|&owner| owner != INPUT))
            }
            _ => Vec::new(),
        };
        let refines = |reader: &Reader| {
            spec.merge == Merge::Plain
                && !reader.is_router
                && wiring.nodes[reader.node].writes.has(field)
        };
        let expects = |reader: &Reader| {
            !writers.is_empty() && !refines(reader) && self.written[reader.node].is_some()
        };
        let readers = readers.iter().copied().filter(expects).collect();
        (writers, readers)
    }

    fn may_be_written(&self, field: usize, reader: Reader, writers: &[NodeId]) -> bool {
        let wiring = self.facts.wiring;
        let untyped = (0..wiring.nodes.len()).filter(|&node| {
            wiring.nodes[node].untyped && wiring.fields[field].merge == Merge::Plain
        });
        writers.iter().copied().chain(untyped).any(|writer| {
            (reader.is_router && writer == reader.node)
                || self.facts.together().follows(writer, reader.node)
        })
    }

    fn unwritten(&self, field: usize, readers: &[Reader]) -> Option<Finding> {
        let (wiring, (writers, readers)) = (self.facts.wiring, self.expecting(field, readers));
        let mut found =
            readers.into_iter().filter(|&reader| !self.may_be_written(field, reader, &writers));
        let reader = found.next()?;
        let message = format!(
            "{} reads `{}` before {} can have written it in this run ({}); run the writer first",
            reader.name(wiring),
            wiring.fields[field].name,
            listed(wiring.names(writers.iter().copied())),
            paths(self.facts, &[reader.node]),
        );
        self.finding(Rule::UnwrittenRead, field, &[reader.node], found, message)
    }

    fn stale(&self, field: usize, readers: &[Reader]) -> Option<Finding> {
        let (wiring, (writers, readers)) = (self.facts.wiring, self.expecting(field, readers));
        let writes = |node: NodeId| always_writes(wiring, node).has(field);
        let mut found = readers.into_iter().filter(|&reader| {
            let is_written =
                self.written[reader.node].as_ref().is_some_and(|written| written.has(field));
            !(wiring.fields[field].per_run
                || is_written
                || (reader.is_router && writes(reader.node)))
                && self.may_be_written(field, reader, &writers)
        });
        let reader = found.next()?;
        let around = way(self.facts, INPUT, reader.node, |node| !writes(node));
        let message = format!(
            "{} can read `{}` in a run in which {} has not written it ({}), and on a thread it then \
             sees the value of an earlier run; mark the field `#[state(per_run)]`, or waive this if \
             the value is meant to last",
            reader.name(wiring),
            wiring.fields[field].name,
            listed(wiring.names(writers.iter().copied())),
            around.map_or_else(|| paths(self.facts, &[reader.node]), |way| spell(self.facts, way)),
        );
        self.finding(Rule::StaleRead, field, &[reader.node], found, message)
    }
}
