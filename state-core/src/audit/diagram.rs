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
