//! What the server reads from a graph's description.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};
use state_core::{Description, FlowMark, Label, Merge, START};

use crate::request::Fields;

/// Stands for a field's name in the JSON of a removal, or of a write with a version.
pub const ENTRY: &str = "$entry";

#[derive(Default, Deserialize)]
pub struct Outline {
    /// The name of its state's type.
    pub state: String,
    pub fields: Vec<Field>,
    pub nodes: Vec<Node>,
    /// Each has one key, which is its kind.
    links: Vec<BTreeMap<String, Value>>,
    #[serde(default)]
    migrations: Vec<BTreeMap<String, Value>>,
    #[serde(default)]
    flow_marks: Vec<(String, FlowMark)>,
    #[serde(default)]
    subgraphs: Vec<Subgraph>,
    #[serde(skip)]
    pub description: Description,
}

#[derive(Deserialize)]
pub struct Field {
    pub name: String,
    json_name: Option<String>,
    pub merge: Merge,
    pub owner: Option<String>,
    #[serde(default)]
    pub required: bool,
    #[serde(default)]
    pub writers: Vec<String>,
    #[serde(default)]
    pub reporters: Vec<String>,
    #[serde(default)]
    pub readers: Vec<String>,
    #[serde(default)]
    labels: Vec<Label>,
}

#[derive(Deserialize)]
pub struct Node {
    pub name: String,
    pub reads: Option<Vec<String>>,
    writes: Vec<String>,
    /// Whether it chooses its own successor.
    #[serde(default)]
    pub goto: bool,
    /// The tools whose rights it has.
    #[serde(default)]
    tools: Vec<Tool>,
}

#[derive(Deserialize)]
struct Subgraph {
    callers: Vec<String>,
    graph: Outline,
}

#[derive(Deserialize)]
struct Tool {
    name: String,
    writes: Vec<String>,
    #[serde(default)]
    marks: Vec<FlowMark>,
}

impl Field {
    /// Its name for clients.
    pub fn json_name(&self) -> &str {
        self.json_name.as_ref().unwrap_or(&self.name)
    }

    fn names(&self) -> [&str; 2] {
        [&self.name, self.json_name()]
    }
}

impl Outline {
    /// The field that has this name, in Rust or for clients.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.names().contains(&name))
    }

    /// The values, with each of a part's object under its own path, and each `$entry` by itself.
    pub fn flatten<'a>(&self, values: &'a Fields) -> Vec<(String, &'a Value)> {
        let one = |(name, value): &'a (String, Value)| match value {
            Value::Array(entries) if name == ENTRY => {
                entries.iter().map(|entry| (name.clone(), entry)).collect()
            }
            _ => self.by_path(name.clone(), value),
        };
        values.0.iter().flat_map(one).collect()
    }

    /// The field that one of those is for.
    pub fn target(&self, name: &str, value: &Value) -> Option<&Field> {
        self.field(if name == ENTRY { value["field"].as_str()? } else { name })
    }

    fn has_part(&self, path: &str) -> bool {
        let is_inside =
            |name: &str| name.strip_prefix(path).is_some_and(|rest| rest.starts_with('.'));
        self.fields.iter().flat_map(Field::names).any(is_inside)
    }

    pub fn has_field_or_part(&self, name: &str) -> bool {
        self.field(name).is_some() || self.has_part(name)
    }

    fn by_path<'a>(&self, path: String, value: &'a Value) -> Vec<(String, &'a Value)> {
        match value.as_object().filter(|_| self.has_part(&path)) {
            Some(part) => part
                .iter()
                .flat_map(|(name, value)| self.by_path(format!("{path}.{name}"), value))
                .collect(),
            None => vec![(path, value)],
        }
    }

    pub fn of(description: &Description) -> Self {
        Self {
            description: description.clone(),
            ..serde_json::from_value(json!(description)).unwrap_or_default()
        }
    }

    /// The field that a user's words go to, whether or not clients see it.
    pub fn conversation(&self) -> Option<&str> {
        let lists = self.fields.iter().filter(|field| {
            field.merge == Merge::Messages && self.objection(field, START).is_none()
        });
        lists.map(|field| &*field.name).min_by_key(|&name| (name != "messages", name))
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == name)
    }

    /// The graphs that this node has declared that it calls.
    pub fn called_by(&self, node: &str) -> impl Iterator<Item = &Self> {
        self.subgraphs
            .iter()
            .filter(move |subgraph| subgraph.callers.iter().any(|caller| caller == node))
            .map(|subgraph| &subgraph.graph)
    }

    /// Each name that a field has had, with the name that it has now. A name that two fields have had is left out.
    pub fn former_names(&self) -> BTreeMap<String, String> {
        let mut now =
            BTreeMap::from_iter(self.fields.iter().map(|field| (&*field.name, Some(&*field.name))));
        for (kind, names) in self.migrations.iter().rev().flatten() {
            let (old, field) =
                match (kind.as_str(), names[0].as_str(), names[1].as_str(), names.as_str()) {
                    ("rename_field", Some(old), Some(new), _) => {
                        (old, now.get(new).copied().flatten())
                    }
                    ("drop_field", .., Some(old)) => (old, None),
                    _ => continue,
                };
            now.entry(old).and_modify(|later| *later = None).or_insert(field);
        }
        let renamed =
            now.into_iter().filter_map(|(old, new)| Some((old, new.filter(|new| *new != old)?)));
        renamed.map(|(old, new)| (old.into(), new.into())).collect()
    }

    /// Whether this node, or the input, has the rights that the manifest gives to `name`.
    fn acts_as(&self, writer: &str, name: &String) -> bool {
        writer == name
            || self
                .node(writer)
                .is_some_and(|node| node.tools.iter().any(|tool| tool.name == *name))
    }

    /// Each node or tool that vouches, with the fields that it writes.
    fn vouchers(&self) -> impl Iterator<Item = (&String, &Vec<String>)> {
        let vouches = |mark: &FlowMark| matches!(mark, FlowMark::Clears(Label::Untrusted, _));
        let marked = self.flow_marks.iter().filter(move |(_, mark)| vouches(mark));
        let nodes = marked.filter_map(|(name, _)| Some((name, &self.node(name)?.writes)));
        let tools = self
            .nodes
            .iter()
            .flat_map(|node| &node.tools)
            .filter(move |tool| tool.marks.iter().any(vouches));
        nodes.chain(tools.map(|tool| (&tool.name, &tool.writes)))
    }

    /// What the commit would say of this write. Said now, it reaches a client that does not wait. The commit
    /// would take a field that is trusted because a node vouches for it, but a client is an outsider.
    pub fn objection(&self, field: &Field, writer: &str) -> Option<String> {
        let is_listed = field.writers.iter().any(|name| self.acts_as(writer, name));
        let is_open = writer != START
            || is_listed
            || field.merge == Merge::Messages
            || field.labels.contains(&Label::Untrusted);
        let voucher = self.vouchers().find(|(_, writes)| !is_open && writes.contains(&field.name));
        let why = match (&field.owner, field.merge) {
            (Some(owner), _) if !self.acts_as(writer, owner) => {
                format!("which is owned by `{owner}`")
            }
            _ if !field.writers.is_empty() && !is_listed => {
                format!("whose writers are {}", field.writers.join(", "))
            }
            (_, Merge::Reports | Merge::OwnKey) if writer == START && !is_listed => {
                let owners = field.reporters.join(", ");
                format!(
                    "whose entries are owned by {}",
                    if owners.is_empty() { "nodes" } else { &owners }
                )
            }
            _ => format!("for which `{}` vouches", voucher?.0),
        };
        let who = if writer == START { "an input".into() } else { format!("`{writer}`") };
        Some(format!("{who} may not write `{}`, {why}; leave it out", field.name))
    }

    /// Whether an edit with these values would use a right that this node has and an input has not.
    /// Even with no values, an edit as an owner lets the run go on as if the owner had decided.
    pub fn has_rights_of_owner(&self, node: &str, values: &Fields) -> bool {
        let owners =
            self.fields.iter().flat_map(|field| field.owner.iter().chain(&field.reporters));
        let mut owners = owners.chain(self.vouchers().map(|(name, _)| name));
        let mut written =
            self.flatten(values).into_iter().filter_map(|(name, value)| self.target(&name, value));
        node != START
            && (owners.any(|owner| self.acts_as(node, owner))
                || written.any(|field| self.objection(field, START).is_some()))
    }

    /// Each way from one node to another, and whether it is taken only sometimes.
    pub fn edges(&self) -> BTreeSet<(&str, &str, bool)> {
        fn names(value: &Value) -> impl Iterator<Item = &str> {
            value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice)
                .iter()
                .filter_map(Value::as_str)
        }
        let mut edges = BTreeSet::new();
        for (kind, link) in self.links.iter().flatten() {
            let is_conditional = !matches!(kind.as_str(), "edge" | "join");
            for from in names(&link["from"]) {
                let targets =
                    ["to", "targets", "worker"].into_iter().flat_map(|key| names(&link[key]));
                edges.extend(targets.map(|to| (from, to, is_conditional)));
            }
            let collected = link["worker"].as_str().zip(link["collector"].as_str());
            edges.extend(collected.map(|(worker, collector)| (worker, collector, false)));
        }
        edges
    }
}
