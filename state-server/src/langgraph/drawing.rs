//! A graph's nodes and edges, as clients draw them.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use state_core::{END, START};

use crate::outline::Outline;

/// No further subgraph is opened past this many nodes, since each is drawn once for each caller.
const MAX_NODES: usize = 20_000;

#[derive(Default, Serialize, JsonSchema)]
pub struct Drawing {
    nodes: Vec<Value>,
    edges: Vec<Value>,
}

fn name(node: &str) -> &str {
    match node {
        START => "__start__",
        END => "__end__",
        node => node,
    }
}

impl Drawing {
    /// With the subgraphs of so many levels beside their callers, under names that begin with the caller's.
    pub fn of(outline: &Outline, levels: u32) -> Self {
        let mut drawing = Self::default();
        drawing.add(outline, "", levels);
        drawing
    }

    fn add(&mut self, outline: &Outline, prefix: &str, levels: u32) {
        let (edges, id) = (outline.edges(), |node: &str| format!("{prefix}{}", name(node)));
        // A map that routers choose by a name of its own is no node, and edges lead through it.
        let maps = BTreeSet::from_iter(
            edges
                .iter()
                .map(|edge| edge.0)
                .filter(|from| *from != START && outline.node(from).is_none()),
        );
        let nodes = [START]
            .into_iter()
            .chain(outline.nodes.iter().map(|node| node.name.as_str()))
            .chain(maps)
            .chain([END]);
        self.nodes.extend(nodes.map(
            |node| json!({ "id": id(node), "type": "runnable", "data": { "name": id(node) } }),
        ));
        for (from, to, is_conditional) in edges {
            self.add_edge(id(from), id(to), is_conditional);
        }
        for node in outline.nodes.iter().filter(|_| levels > 0) {
            for (at, inner) in outline.called_by(&node.name).enumerate() {
                if self.nodes.len() > MAX_NODES {
                    return;
                }
                let caller = id(&node.name);
                let prefix =
                    if at == 0 { format!("{caller}:") } else { format!("{caller} {}:", at + 1) };
                self.add(inner, &prefix, levels - 1);
                self.add_edge(caller.clone(), format!("{prefix}{}", name(START)), true);
                self.add_edge(format!("{prefix}{}", name(END)), caller, false);
            }
        }
    }

    fn add_edge(&mut self, from: String, to: String, is_conditional: bool) {
        let mut edge = json!({ "source": from, "target": to });
        if is_conditional {
            edge["conditional"] = true.into();
        }
        self.edges.push(edge);
    }
}
