//! A drawing of a graph in no format: the fields, and who writes and reads them, beside the flow.
//!
//! ```
//! # use {refund_example::*, state_core::prelude::*};
//! # fn main() {
//! let picture = state_core::picture::Picture::of(refunds().description());
//! assert!(picture.boxes.iter().any(|(_, label)| label[0] == "draft"));
//! # }
//! ```

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use serde::Serialize;

use super::{Finding, Spread};
use crate::schema::label::{FlowMark, Label};
use crate::schema::manifest::Merge;
use crate::schema::name::{END, START};
use crate::wiring::description::{Description, FieldSpec, Link, Mark};

/// What a box stands for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Shape {
    /// `START` or `END`.
    Terminal,
    /// A node.
    Node,
    /// Where branches meet.
    Join,
    /// A field with no reducer and no owner.
    Plain,
    /// A field with an owner.
    Owned,
    /// A field with a reducer.
    Gather,
    /// A node that the audit finds fault with.
    BrokenNode,
    /// A field that it does.
    BrokenField,
}

/// What a line stands for.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Line {
    /// A link that is always taken.
    Always,
    /// One that a router or a node chooses.
    Chosen,
    /// A write.
    Write,
    /// A write that the audit finds fault with.
    BrokenWrite,
    /// A declared read.
    Read,
    /// A read or a write that can carry untrusted text.
    Untrusted,
    /// One that can carry a secret.
    Secret,
}

impl Line {
    /// Whether it joins a field and a node, and is no error.
    pub(super) fn is_access(self) -> bool {
        matches!(self, Self::Write | Self::Read | Self::Untrusted | Self::Secret)
    }
}

/// By label, where it gets to.
type Spreads = [(Label, Spread); 2];

/// The line of a read or a write, which has the colour of a label that `carries` holds of. A secret comes first.
fn coloured(spreads: &Spreads, plain: Line, carries: impl Fn(&Spread) -> bool) -> Line {
    match spreads.iter().rfind(|(_, spread)| carries(spread)) {
        Some((Label::Untrusted, _)) => Line::Untrusted,
        Some((Label::Secret, _)) => Line::Secret,
        None => plain,
    }
}

fn note_of(mark: &FlowMark) -> &'static str {
    match mark {
        FlowMark::Source(Label::Untrusted) => "untrusted source",
        FlowMark::Source(Label::Secret) => "secret source",
        FlowMark::Sink(Label::Untrusted) => "privileged",
        FlowMark::Sink(Label::Secret) => "discloses",
        FlowMark::Clears(label, _) => label.cleared_by(),
        FlowMark::Gated => "gated",
    }
}

/// Boxes are known by number, so that names are only ever labels.
#[derive(Debug, Default)]
pub struct Picture {
    /// Each with the lines of its label.
    pub boxes: Vec<(Shape, Vec<String>)>,
    /// From one box to another, with a label.
    pub lines: Vec<(usize, usize, Line, &'static str)>,
    /// Each subgraph's title and boxes. One that is inside another comes first.
    pub groups: Vec<(String, Range<usize>)>,
    /// The boxes of the nodes of the graph that is being added.
    nodes: HashMap<String, usize>,
}

impl Picture {
    /// That of a graph and its declared subgraphs.
    pub fn of(description: &Description) -> Self {
        let mut picture = Self::default();
        picture.graph(description, &description.audit().errors);
        picture
    }

    /// A subgraph has no `errors`, since it was built.
    fn graph(&mut self, description: &Description, errors: &[Finding]) {
        self.node(START);
        for node in &description.nodes {
            let marks = description.marks.iter().filter(|(_, name)| *name == node.name);
            let marks = marks.map(|(mark, _)| match mark {
                Mark::Defer => "deferred",
                Mark::Optional => "optional",
                Mark::PauseBefore => "pauses before",
                Mark::PauseAfter => "pauses after",
            });
            let traits =
                [(node.worker, "one task per item"), (node.untyped, "untyped: may write anything")];
            let notes =
                marks.chain(traits.into_iter().filter_map(|(has, note)| has.then_some(note)));
            let broken = errors.iter().any(|e| e.field.is_none() && e.nodes.contains(&node.name));
            let id = self.node(&node.name);
            self.boxes[id].0 = if broken { Shape::BrokenNode } else { Shape::Node };
            self.boxes[id].1.extend(notes.map(|note| format!("({note})")));
        }
        let spreads = Label::ALL.map(|label| (label, description.spread(label, &BTreeSet::new())));
        // Every agent has marks, which would be noise where no label can meet them.
        let has_labels = spreads.iter().any(|(_, spread)| *spread != Spread::default());
        for (node, tool, mark) in description.all_flow_marks().filter(|_| has_labels) {
            let (id, tool) =
                (self.node(node), tool.map(|tool| format!("{tool}: ")).unwrap_or_default());
            self.boxes[id].1.push(format!("({tool}{})", note_of(mark)));
        }
        description.links.iter().for_each(|link| self.link(link));
        // A map's own name has a box, though it is no node.
        for name in description.targets().skip(description.nodes.len()) {
            let (id, is_unknown) = (self.node(name), errors.iter().any(|e| e.nodes == [name]));
            if self.boxes[id].0 == Shape::BrokenNode && !is_unknown {
                self.boxes[id].0 = Shape::Join;
            }
        }
        for field in &description.fields {
            let errors = errors.iter().filter(|error| error.field.as_ref() == Some(&field.name));
            let faults: Vec<String> =
                errors.map(|error| format!("error: {}", error.rule)).collect();
            self.field(description, field, faults, &spreads);
        }
        for subgraph in &description.subgraphs {
            let callers = Vec::from_iter(subgraph.callers.iter().map(|caller| self.node(caller)));
            let (outer, start) = (std::mem::take(&mut self.nodes), self.boxes.len());
            self.graph(&subgraph.graph, &[]);
            self.groups.push((subgraph.graph.state.clone(), start..self.boxes.len()));
            self.lines
                .extend(callers.into_iter().map(|caller| (caller, start, Line::Chosen, "calls")));
            self.nodes = outer;
        }
    }

    fn add(&mut self, shape: Shape, text: Vec<String>) -> usize {
        self.boxes.push((shape, text));
        self.boxes.len() - 1
    }

    fn node(&mut self, name: &str) -> usize {
        if let Some(&id) = self.nodes.get(name) {
            return id;
        }
        let shape = if name == START || name == END { Shape::Terminal } else { Shape::BrokenNode };
        let id = self.add(shape, vec![name.into()]);
        self.nodes.insert(name.into(), id);
        id
    }

    fn line(&mut self, from: &str, to: &str, line: Line, label: &'static str) {
        let (from, to) = (self.node(from), self.node(to));
        self.lines.push((from, to, line, label));
    }

    fn link(&mut self, link: &Link) {
        match link {
            Link::Edge { from, to } => self.line(from, to, Line::Always, ""),
            Link::Join { from, to } => {
                let join = self.add(Shape::Join, vec!["all".into()]);
                for source in from {
                    let source = self.node(source);
                    self.lines.push((source, join, Line::Always, ""));
                }
                let target = self.node(to);
                self.lines.push((join, target, Line::Always, ""));
            }
            Link::Route { from, targets, many, .. } | Link::Goto { from, targets, many } => {
                let label = if *many { "any of" } else { "one of" };
                targets.iter().for_each(|to| self.line(from, to, Line::Chosen, label));
            }
            Link::Map { from, worker, collector, .. } => {
                self.line(from, worker, Line::Always, "each item");
                self.line(worker, collector, Line::Always, "when all are done");
            }
            Link::Fallback { from: Some(from), to } => {
                self.line(from, to, Line::Chosen, "on failure")
            }
            Link::Fallback { from: None, to } => {
                let handler = self.node(to);
                self.boxes[handler].1.push("(on any failure)".into());
            }
        }
    }

    fn field(
        &mut self,
        description: &Description,
        field: &FieldSpec,
        faults: Vec<String>,
        spreads: &Spreads,
    ) {
        let (is_broken, is_in) =
            (!faults.is_empty(), |spread: &Spread| spread.fields.contains(&field.name));
        let (shape, rule) = match (&field.owner, field.merge) {
            (Some(owner), _) => (Shape::Owned, format!("owner: {owner}")),
            (None, Merge::Plain | Merge::Overwrite | Merge::LastWriteWins) => {
                (Shape::Plain, field.merge.to_string())
            }
            (None, merge) => (Shape::Gather, format!("gather: {merge}")),
        };
        let shape = if faults.is_empty() { shape } else { Shape::BrokenField };
        let notes = [
            field.per_run.then(|| "for one run".into()),
            (!field.writers.is_empty()).then(|| format!("writers: {}", field.writers.join(", "))),
            (!field.readers.is_empty()).then(|| format!("readers: {}", field.readers.join(", "))),
        ];
        let text = [field.name.clone(), rule].into_iter().chain(notes.into_iter().flatten());
        let labels =
            spreads.iter().filter(|(_, spread)| is_in(spread)).map(|(label, _)| label.to_string());
        let id = self.add(shape, text.chain(labels).chain(faults).collect());
        let readers = description.readers().filter(|(_, reads)| reads.contains(&field.name));
        let read = coloured(spreads, Line::Read, is_in);
        // A node with no read set reads every field, which is worth a line only for a label.
        let read_all = description
            .nodes
            .iter()
            .filter(|node| node.reads.is_none() && !node.worker && !matches!(read, Line::Read));
        for reader in BTreeSet::from_iter(
            readers.map(|(reader, _)| reader).chain(read_all.map(|node| &node.name)),
        ) {
            let reader = self.node(reader);
            self.lines.push((id, reader, read, ""));
        }
        let writers = description.nodes.iter().flat_map(|node| {
            let kinds = [(&node.writes, ""), (&node.resets, "reset")];
            kinds
                .into_iter()
                .filter(|(set, _)| set.contains(&field.name))
                .map(|(_, label)| (&*node.name, label))
        });
        let input = field.limited_to().any(|name| name == START).then_some((START, ""));
        for (writer, label) in writers.chain(input) {
            let carries = |spread: &Spread| {
                is_in(spread) && (writer == START || spread.writers.contains(writer))
            };
            let line =
                if is_broken { Line::BrokenWrite } else { coloured(spreads, Line::Write, carries) };
            let writer = self.node(writer);
            self.lines.push((writer, id, line, label));
        }
    }
}
