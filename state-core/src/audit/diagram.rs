//! A picture as Mermaid and as DOT.

use std::fmt::Write as _;

use super::picture::{Line, Picture, Shape};
use crate::schema::name::printable;
use crate::wiring::description::Description;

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
const READ_COLOUR: &str = "#9333ea";
const UNTRUSTED_COLOUR: &str = "#d97706";
const SECRET_COLOUR: &str = "#db2777";
const BROKEN_COLOUR: &str = "#dc2626";

/// What Mermaid's renderer takes by default: edges, and UTF-16 units of text.
const MERMAID_EDGES: usize = 500;
const MERMAID_TEXT: usize = 50_000;

impl Picture {
    /// The titles of the subgraphs that begin at this box, outermost first, and how many end there.
    fn groups_at(&self, id: usize) -> (impl Iterator<Item = (usize, &String)>, usize) {
        let groups = self.groups.iter().enumerate().rev();
        let opened = groups.filter(move |(_, (_, boxes))| boxes.start == id);
        let closed = self.groups.iter().filter(|(_, boxes)| boxes.end == id + 1).count();
        (opened.map(|(at, (title, _))| (at, title)), closed)
    }

    /// `None` if the renderer would refuse it.
    fn mermaid(&self) -> Option<String> {
        if self.lines.len() > MERMAID_EDGES {
            return None;
        }
        // Mermaid reads markup, Markdown and its own syntax in labels, so only plain text is spared.
        let escape = |c: char| {
            (c.is_ascii_punctuation() && !",.()".contains(c)).then(|| format!("#{};", c as u32))
        };
        let mut out = String::from("flowchart TD\n");
        let mut classes = Vec::new();
        for (id, (shape, text)) in self.boxes.iter().enumerate() {
            let (open, close) = match shape {
                Shape::Terminal => ("([", "])"),
                Shape::Join => ("((", "))"),
                shape if is_field(*shape) => ("[(", ")]"),
                _ => ("(", ")"),
            };
            let (opened, closed) = self.groups_at(id);
            for (group, title) in opened {
                let title = label(std::slice::from_ref(title), escape, "");
                let _ = writeln!(out, "  subgraph g{group}[\"{title}\"]");
            }
            let text = label(text, escape, "<br>");
            let _ = writeln!(out, "  n{id}{open}\"{text}\"{close}:::{}", look(*shape).0);
            out += &"  end\n".repeat(closed);
            if !classes.contains(&look(*shape)) {
                classes.push(look(*shape));
            }
        }
        for (at, (from, to, line, text)) in self.lines.iter().enumerate() {
            let arrow = if matches!(line, Line::Always) { "-->" } else { "-.->" };
            let text = if text.is_empty() { String::new() } else { format!("|{text}|") };
            let _ = writeln!(out, "  n{from} {arrow}{text} n{to}");
            let _ = match line {
                Line::Write => writeln!(out, "  linkStyle {at} stroke:{WRITE_COLOUR}"),
                Line::Read => writeln!(out, "  linkStyle {at} stroke:{READ_COLOUR}"),
                Line::Untrusted => {
                    writeln!(out, "  linkStyle {at} stroke:{UNTRUSTED_COLOUR},stroke-width:2px")
                }
                Line::Secret => {
                    writeln!(out, "  linkStyle {at} stroke:{SECRET_COLOUR},stroke-width:2px")
                }
                Line::BrokenWrite => {
                    writeln!(out, "  linkStyle {at} stroke:{BROKEN_COLOUR},stroke-width:3px")
                }
                _ => Ok(()),
            };
        }
        for (class, fill, stroke) in classes {
            let _ = writeln!(out, "  classDef {class} fill:{fill},stroke:{stroke},color:#111827");
        }
        (out.encode_utf16().count() <= MERMAID_TEXT).then_some(out)
    }
}

impl Description {
    /// A Mermaid flowchart of the flow, the writes and the reads, with any error in red. Untrusted text flows in
    /// orange, and secrets in pink.
    ///
    /// Mermaid draws at most 500 edges and 50,000 characters. Past that this leaves out the reads
    /// and writes, and then the whole graph, and a box in the chart says so.
    pub fn mermaid(&self) -> String {
        let mut picture = Picture::of(self);
        let why = format!(
            "Mermaid draws at most {MERMAID_EDGES} edges and {MERMAID_TEXT} characters, and this graph has {} edges.",
            picture.lines.len()
        );
        let note = |what: &str| {
            (Shape::Terminal, vec![why.clone(), format!("{what}. The DOT format draws it all.")])
        };
        let flow_only = |picture: &mut Picture| {
            picture.lines.retain(|(.., line, _)| !line.is_access());
            picture.boxes.push(note("Reads and writes are left out"));
            picture.mermaid()
        };
        picture.mermaid().or_else(|| flow_only(&mut picture)).unwrap_or_else(|| {
            let mut alone = Picture::default();
            alone.boxes.push(note("So it is left out"));
            alone.mermaid().unwrap_or_default()
        })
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
            let (opened, closed) = picture.groups_at(id);
            for (group, title) in opened {
                let title = label(std::slice::from_ref(title), escape, "");
                let _ = writeln!(out, "  subgraph cluster_{group} {{\n  label=\"{title}\"");
            }
            let _ = writeln!(
                out,
                "  n{id} [label=\"{text}\", shape={form}, fillcolor=\"{fill}\", color=\"{stroke}\"]"
            );
            out += &"  }\n".repeat(closed);
        }
        for (from, to, line, text) in &picture.lines {
            let style = match line {
                Line::Always => String::new(),
                Line::Chosen => ", style=dashed".into(),
                Line::Write => format!(", style=dotted, color=\"{WRITE_COLOUR}\""),
                Line::Read => format!(", style=dotted, color=\"{READ_COLOUR}\""),
                Line::Untrusted => {
                    format!(", style=dashed, penwidth=2, color=\"{UNTRUSTED_COLOUR}\"")
                }
                Line::Secret => format!(", style=dashed, penwidth=2, color=\"{SECRET_COLOUR}\""),
                Line::BrokenWrite => format!(", style=bold, color=\"{BROKEN_COLOUR}\""),
            };
            let _ = writeln!(out, "  n{from} -> n{to} [label=\"{text}\"{style}]");
        }
        out + "}\n"
    }
}
