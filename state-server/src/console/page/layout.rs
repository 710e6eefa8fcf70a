//! Places the boxes and lines of a graph's picture.

use dagre::graph::{Graph, GraphOptions};
use dagre::{EdgeLabel, LayoutOptions, NodeLabel};
use serde_json::{Value, json};
use state_core::Description;
use state_core::picture::Picture;

use crate::console::wording::text;

/// Past these a drawing is slow to place, and no use to look at.
const MAX_BOXES: usize = 200;
const MAX_LINES: usize = 500;

/// The page's labels are in a monospace font of this size.
const CHAR_WIDTH: f64 = 7.9;
const LINE_HEIGHT: f64 = 16.0;

/// `None` if the graph is too large to draw.
pub fn lay_out(description: &Description) -> Option<Value> {
    let picture = Picture::of(description);
    if picture.boxes.len() > MAX_BOXES || picture.lines.len() > MAX_LINES {
        return None;
    }
    let mut labels: Vec<Vec<String>> =
        picture.boxes.iter().map(|(_, lines)| lines.iter().map(text).collect()).collect();
    for (title, boxes) in &picture.groups {
        labels[boxes.start].push(text(format_args!("(of {title})")));
    }
    let is_inner = |id: usize| picture.groups.iter().any(|(_, boxes)| boxes.contains(&id));
    let mut graph =
        Graph::with_options(GraphOptions { directed: true, multigraph: true, compound: false });
    for (id, lines) in labels.iter().enumerate() {
        let columns = lines.iter().map(|line| line.chars().count()).max().unwrap_or(0);
        let (width, height) =
            (columns as f64 * CHAR_WIDTH + 20.0, lines.len() as f64 * LINE_HEIGHT + 14.0);
        graph.set_node(id.to_string(), Some(NodeLabel { width, height, ..NodeLabel::default() }));
    }
    for (name, (from, to, ..)) in picture.lines.iter().enumerate() {
        graph.set_edge(
            from.to_string(),
            to.to_string(),
            Some(EdgeLabel::default()),
            Some(&name.to_string()),
        );
    }
    dagre::layout(
        &mut graph,
        Some(LayoutOptions {
            nodesep: 18.0,
            ranksep: 46.0,
            edgesep: 12.0,
            ..LayoutOptions::default()
        }),
    );

    let boxes = picture.boxes.iter().zip(&labels).enumerate().filter_map(|(id, ((shape, _), lines))| {
        let placed = graph.node(&id.to_string())?;
        Some(json!({ "shape": shape, "inner": is_inner(id), "lines": lines, "x": placed.x, "y": placed.y, "width": placed.width, "height": placed.height }))
    });
    let lines = picture.lines.iter().enumerate().filter_map(|(name, (from, to, line, label))| {
        let placed = graph.edge(&from.to_string(), &to.to_string(), Some(&name.to_string()))?;
        let mut points = Vec::from_iter(placed.points.iter().map(|point| [point.x, point.y]));
        if from != to
            && let [start, bends @ .., end] = &mut points[..]
        {
            *start = port(graph.node(&from.to_string())?, *bends.first()?)?;
            *end = port(graph.node(&to.to_string())?, *bends.last()?)?;
        }
        Some(json!({ "from": from, "to": to, "line": line, "label": label, "points": points }))
    });
    Some(json!({ "boxes": Vec::from_iter(boxes), "lines": Vec::from_iter(lines) }))
}

/// Where a line meets a box: on its top or bottom, since from a side it would cross the next box.
fn port(placed: &NodeLabel, [toward_x, toward_y]: [f64; 2]) -> Option<[f64; 2]> {
    let (x, y, reach) = (placed.x?, placed.y?, placed.width / 4.0);
    Some([
        x + ((toward_x - x) / 4.0).clamp(-reach, reach),
        y + (placed.height / 2.0).copysign(toward_y - y),
    ])
}
