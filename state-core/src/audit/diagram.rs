//! Pictures that show the fields, and who writes them, beside the flow.

use std::collections::HashMap;
use std::fmt::Write as _;

use crate::schema::manifest::Merge;
use crate::schema::name::{END, START, printable};
use crate::wiring::description::{Description, FieldSpec, Link, Mark};

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Terminal,
    Node,
    Join,
    Plain,
    Owned,
    Gather,
    BrokenNode,
    BrokenField,
}

#[derive(Clone, Copy)]
enum Line {
    Always,
    Chosen,
    Write,
    BrokenWrite,
}

/// The name of a shape's class, with its fill and its outline.
fn look(shape: Shape) -> (&'static str, &'static str, &'static str) {
    match shape {
        Shape::Terminal | Shape::Join => ("terminal", "#e5e7eb", "#4b5563"),
        Shape::Node => ("task", "#ffffff", "#1f2937"),
        Shape::Plain => ("plain", "#f9fafb", "#6b7280"),
        Shape::Owned => ("owned", "#dbeafe", "#1d4ed8"),
        Shape::Gather => ("gather", "#dcfce7", "#15803d"),
        Shape::BrokenNode | Shape::BrokenField => ("broken", "#fee2e2", "#dc2626"),
    }
}

/// A drawing in no format. Boxes are known by number, so that names are only ever labels.
#[derive(Default)]
struct Picture {
    boxes: Vec<(Shape, Vec<String>)>,
    lines: Vec<(usize, usize, Line, &'static str)>,
    nodes: HashMap<String, usize>,
}

impl Picture {
    fn of(description: &Description) -> Self {
        let errors = description.audit().errors;
        let mut picture = Self::default();
        picture.node(START);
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
            let id = picture.node(&node.name);
            picture.boxes[id].0 = if broken { Shape::BrokenNode } else { Shape::Node };
            picture.boxes[id].1.extend(notes.map(|note| format!("({note})")));
        }
        description.links.iter().for_each(|link| picture.link(link));
        for field in &description.fields {
            let errors = errors.iter().filter(|error| error.field.as_ref() == Some(&field.name));
            let faults: Vec<String> =
                errors.map(|error| format!("error: {}", error.rule)).collect();
            picture.field(description, field, faults);
        }
        picture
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
            Link::Route { from, targets, many } | Link::Goto { from, targets, many } => {
                let label = if *many { "any of" } else { "one of" };
                targets.iter().for_each(|to| self.line(from, to, Line::Chosen, label));
            }
            Link::Map { from, worker, collector } => {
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

    fn field(&mut self, description: &Description, field: &FieldSpec, faults: Vec<String>) {
        let line = if faults.is_empty() { Line::Write } else { Line::BrokenWrite };
        let (shape, rule) = match (&field.owner, field.merge) {
            (Some(owner), _) => (Shape::Owned, format!("owner: {owner}")),
            (None, Merge::Plain | Merge::Overwrite | Merge::LastWriteWins) => {
                (Shape::Plain, field.merge.to_string())
            }
            (None, merge) => (Shape::Gather, format!("gather: {merge}")),
        };
        let shape = if faults.is_empty() { shape } else { Shape::BrokenField };
        let id = self.add(shape, [field.name.clone(), rule].into_iter().chain(faults).collect());
        let writers = description.nodes.iter().flat_map(|node| {
            let kinds = [(&node.writes, ""), (&node.resets, "reset")];
            kinds
                .into_iter()
                .filter(|(set, _)| set.contains(&field.name))
                .map(|(_, label)| (&*node.name, label))
        });
        let input = field.owner.as_deref().filter(|&owner| owner == START).map(|start| (start, ""));
        for (writer, label) in writers.chain(input) {
            let writer = self.node(writer);
            self.lines.push((writer, id, line, label));
        }
    }
}

fn is_field(shape: Shape) -> bool {
    matches!(shape, Shape::Plain | Shape::Owned | Shape::Gather | Shape::BrokenField)
}

fn label(text: &[String], escape: fn(char) -> Option<String>, line_break: &str) -> String {
    let escaped = |line: &String| -> String {
        printable(line).chars().map(|c| escape(c).unwrap_or_else(|| c.into())).collect()
    };
    text.iter().map(escaped).collect::<Vec<_>>().join(line_break)
}

const WRITE_COLOUR: &str = "#2563eb";
const BROKEN_COLOUR: &str = "#dc2626";

impl Description {
    /// A Mermaid flowchart of the flow and the writes, with any error in red.
    pub fn mermaid(&self) -> String {
        let picture = Picture::of(self);
        // Mermaid reads markup, Markdown and its own syntax in labels, so only plain text is spared.
        let escape = |c: char| {
            (c.is_ascii_punctuation() && !",.()".contains(c)).then(|| format!("#{};", c as u32))
        };
        let mut out = String::from("flowchart TD\n");
        let mut classes = Vec::new();
        for (id, (shape, text)) in picture.boxes.iter().enumerate() {
            let (open, close) = match shape {
                Shape::Terminal => ("([", "])"),
                Shape::Join => ("((", "))"),
                shape if is_field(*shape) => ("[(", ")]"),
                _ => ("(", ")"),
            };
            let text = label(text, escape, "<br>");
            let _ = writeln!(out, "  n{id}{open}\"{text}\"{close}:::{}", look(*shape).0);
            if !classes.contains(&look(*shape)) {
                classes.push(look(*shape));
            }
        }
        for (at, (from, to, line, text)) in picture.lines.iter().enumerate() {
            let arrow = if matches!(line, Line::Always) { "-->" } else { "-.->" };
            let text = if text.is_empty() { String::new() } else { format!("|{text}|") };
            let _ = writeln!(out, "  n{from} {arrow}{text} n{to}");
            let _ = match line {
                Line::Write => writeln!(out, "  linkStyle {at} stroke:{WRITE_COLOUR}"),
                Line::BrokenWrite => {
                    writeln!(out, "  linkStyle {at} stroke:{BROKEN_COLOUR},stroke-width:3px")
                }
                _ => Ok(()),
            };
        }
        for (class, fill, stroke) in classes {
            let _ = writeln!(out, "  classDef {class} fill:{fill},stroke:{stroke},color:#111827");
        }
        out
    }

    /// The same picture as [`mermaid`](Self::mermaid), for Graphviz.
    pub fn dot(&self) -> String {
        let picture = Picture::of(self);
        let escape = |c: char| match c {
            '"' | '\\' => Some(format!("\\{c}")),
            '&' => Some("&amp;".into()),
            _ => None,
        };
        let mut out = String::from(
            "digraph {\n  node [fontname=\"Helvetica\", style=\"filled,rounded\"]\n  \
             edge [fontname=\"Helvetica\", fontsize=10]\n",
        );
        for (id, (shape, text)) in picture.boxes.iter().enumerate() {
            let form = match shape {
                Shape::Terminal | Shape::Join => "ellipse",
                shape if is_field(*shape) => "cylinder",
                _ => "box",
            };
            let ((_, fill, stroke), text) = (look(*shape), label(text, escape, "\\n"));
            let _ = writeln!(
                out,
                "  n{id} [label=\"{text}\", shape={form}, fillcolor=\"{fill}\", color=\"{stroke}\"]"
            );
        }
        for (from, to, line, text) in &picture.lines {
            let style = match line {
                Line::Always => String::new(),
                Line::Chosen => ", style=dashed".into(),
                Line::Write => format!(", style=dotted, color=\"{WRITE_COLOUR}\""),
                Line::BrokenWrite => format!(", style=bold, color=\"{BROKEN_COLOUR}\""),
            };
            let _ = writeln!(out, "  n{from} -> n{to} [label=\"{text}\"{style}]");
        }
        out + "}\n"
    }
}
