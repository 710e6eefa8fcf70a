//! A graph as it was declared: names and links, with no code.

use serde::{Deserialize, Serialize};

use crate::frame::is_default;
use crate::schema::label::{FlowMark, Label};
use crate::schema::manifest::{Manifest, Merge};
use crate::schema::name::{END, START};

/// A graph as plain data: its fields, its nodes with what they read and write, and the links between them.
///
/// It can be audited and drawn even if the graph does not build. It has serde, which is how the
/// command line reads it, and every thread points to the description of the code that wrote it.
///
/// Mermaid renders at most 500 edges and 50,000 characters. Past that, `mermaid()` leaves out what
/// it must, and says so in the picture.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let graph = refunds();
/// let description = graph.description();
/// assert!(description.audit().errors.is_empty());
/// assert!(description.mermaid().contains("flowchart") && description.dot().contains("digraph"));
/// let for_the_command_line = serde_json::to_string(description)?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    pub(crate) state: String,
    pub(crate) fields: Vec<FieldSpec>,
    /// How many checks the state has, beside those of its fields.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) checks: usize,
    pub(crate) nodes: Vec<NodeSpec>,
    pub(crate) links: Vec<Link>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) marks: Vec<(Mark, String)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) waivers: Vec<Waiver>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) flow_marks: Vec<(String, FlowMark)>,
    /// What libraries have the audit say, each of a node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) warnings: Vec<(Rule, String, String)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) migrations: Vec<MigrationSpec>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) subgraphs: Vec<SubgraphSpec>,
}

/// A graph that nodes have declared that they call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SubgraphSpec {
    pub callers: Vec<String>,
    /// Whether any of them calls it with a memory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remembers: bool,
    /// The calls that a tool of one of those makes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolCallSpec>,
    pub graph: Description,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolCallSpec {
    pub node: String,
    pub tool: String,
    /// The only fields of the subgraph's final state that the tool looks at.
    pub returned: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FieldSpec {
    pub name: String,
    pub merge: Merge,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writers: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reset_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opened_by: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reporters: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub per_run: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub checked: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readers: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Label>,
    /// Its name for clients, if that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub json_name: Option<String>,
    /// The state with rules that its value holds, though it is no part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holds: Option<String>,
    /// Whether a stored thread may lack it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_default: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NodeSpec {
    pub name: String,
    pub writes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resets: Vec<String>,
    /// Fields that one result can write more than once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub may_repeat: Vec<String>,
    /// Fields that every result writes more than once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repeats: Vec<String>,
    /// Fields to which each of its writes says which version it rests on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub versioned: Vec<String>,
    /// Its read set, if it declares one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reads: Option<Vec<String>>,
    /// Fields that a result need not write or reset, though it can. They are listed only in a graph
    /// that declares reads, so that other graphs keep their digests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub may_skip: Vec<String>,
    /// The tools that it runs, of those that have a part in the state or a mark. It has their rights.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolSpec>,
    /// What it reads and writes itself, if it has such tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub beside_tools: Option<ToolSpec>,
    /// It takes back the writes of a task that do not fit those of the tasks before.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub recovers: bool,
    /// The conversation that it carries on, as one of an agent's nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speaks_in: Option<String>,
    /// It is reached by Sends, and reads its argument.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub worker: bool,
    /// Its result can hold an `Update`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub untyped: bool,
    /// Its result can hold a `Goto`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub goto: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolSpec {
    pub name: String,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<FlowMark>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Link {
    Edge {
        from: String,
        to: String,
    },
    Join {
        from: Vec<String>,
        to: String,
    },
    Route {
        from: String,
        targets: Vec<String>,
        many: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reads: Option<Vec<String>>,
    },
    Goto {
        from: String,
        targets: Vec<String>,
        many: bool,
    },
    /// `from` is a node, or else a name by which routers choose the map.
    Map {
        from: String,
        worker: String,
        collector: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reads: Option<Vec<String>>,
    },
    /// With no `from`, it serves every node that has no other and is not downstream of `to`.
    Fallback {
        from: Option<String>,
        to: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mark {
    Defer,
    Optional,
    PauseBefore,
    PauseAfter,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Waiver {
    pub rule: Rule,
    pub subject: String,
    pub reason: String,
}

/// A check that `build()` or the audit makes. Give it to [`waive`](crate::GraphBuilder::waive).
///
/// ```
/// # use state_core::{Rule, prelude::*};
/// #[derive(State, Clone, Default)]
/// struct Note {
///     text: String,
/// }
///
/// let builder = || {
///     Graph::<Note>::builder()
///         .node("draft", async |_, _| Ok(note::Text("a".into())))
///         .node("polish", async |_, _| Ok(None::<note::Text>))
///         .edge(START, "draft")
///         .edge("draft", "polish")
///         .edge("polish", END)
/// };
/// assert_eq!(builder().build().unwrap_err().findings[0].rule, Rule::SecondWriter);
///
/// let graph = builder().waive(Rule::SecondWriter, "text", "polish writes only if draft did not");
/// assert_eq!(graph.build().unwrap().audit().waived.len(), 1);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rule {
    /// Error: a name is unknown, repeated or reserved, or a node is cut off. It cannot be waived.
    Wiring,
    /// Error: two writes that cannot both be kept can meet in one step.
    ParallelWriters,
    /// Error: two nodes can both write a plain field in one run.
    SecondWriter,
    /// Error: a reporter can report outside the round that expects it.
    ReportRound,
    /// Warning: `last_write_wins` drops writes.
    LossyReducer,
    /// Warning: a `with` reducer may lose writes, and is stored whole at each step.
    CustomReducer,
    /// Warning: a node returns an `Update`, so its writes are known only at the commit.
    UntypedNode,
    /// Warning: an owner, or a listed reporter, never writes its field.
    SilentOwner,
    /// Warning: one result can write a field twice, which the commit refuses.
    RepeatedWrite,
    /// Warning: uneven branches meet in a node, which then runs once for each.
    RunsTwice,
    /// Warning: a node has a `goto` and fixed links, and takes both.
    GotoBesideEdge,
    /// Warning: a worker's successors are skipped when it is sent no items.
    SendWithoutCollector,
    /// Warning: nodes in no set order can replace each other's value, key or message.
    UnorderedWriters,
    /// Warning: an opener can run again while a report on its last round is still on its way.
    LateReport,
    /// Error: a node or a router can read a field whose `readers` do not list it.
    UnlistedReader,
    /// Warning: a field is read while a write to it can still be on its way.
    EarlyRead,
    /// Warning: a plain or owned field is read where no path has yet written it.
    UnwrittenRead,
    /// Warning: a path can skip a field's writer, so that its reader sees an earlier run's value.
    StaleRead,
    /// Warning: a write is replaced before anything can read it.
    UnreadWrite,
    /// Error: a `min` or a `max` starts from its type's default, such as 0, which can beat every write.
    DefaultWins,
    /// Warning: a field holds a state whose rules do not apply, since it is not a part.
    NestedState,
    /// Warning: an agent that is another's tool writes a field that does not come back.
    DroppedWrite,
    /// Error: something untrusted can reach a privileged node or tool. In place of a waiver, use
    /// [`vouches`](crate::GraphBuilder::vouches).
    UntrustedFlow,
    /// Error: a secret can reach a node or a tool that discloses. In place of a waiver, use
    /// [`redacts`](crate::GraphBuilder::redacts).
    SecretFlow,
}

impl Rule {
    /// What to do in place of waiving it, if it cannot be waived.
    pub(crate) fn instead_of_a_waiver(self) -> Option<&'static str> {
        match self {
            Self::Wiring => Some("fix the wiring"),
            Self::UntrustedFlow => Some("say which node `vouches`"),
            Self::SecretFlow => Some("say which node `redacts`"),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MigrationSpec {
    RenameField(String, String),
    RenameNode(String, String),
    IntoPart(String),
    NewField(String),
    DropField(String),
    DropNode(String),
    Version(u32),
}

impl Description {
    pub(crate) fn of(manifest: &Manifest) -> Self {
        let fields = manifest.fields.iter().map(|field| FieldSpec {
            name: field.name.into(),
            merge: field.merge,
            owner: field.owner.map(Into::into),
            writers: field.writers.iter().map(|&name| name.into()).collect(),
            reset_by: field.reset_by.map(Into::into),
            opened_by: field.opened_by.map(Into::into),
            reporters: field.reporters.iter().map(|&name| name.into()).collect(),
            reason: field.reason.map(Into::into),
            per_run: field.per_run,
            required: field.required,
            checked: field.checked,
            json_name: (field.json_name != field.name).then(|| field.json_name.into()),
            holds: field.holds.map(Into::into),
            has_default: field.has_default,
            labels: [
                field.untrusted.then_some(Label::Untrusted),
                field.secret.then_some(Label::Secret),
            ]
            .into_iter()
            .flatten()
            .collect(),
            readers: field.readers.iter().map(|&name| name.into()).collect(),
        });
        Self {
            state: manifest.state.into(),
            fields: fields.collect(),
            checks: manifest.checks,
            ..Self::default()
        }
    }

    /// That of its last [`Migration::to_version`](crate::Migration::to_version), or else 1.
    pub fn version(&self) -> u32 {
        let versions = self.migrations.iter().filter_map(|migration| match migration {
            MigrationSpec::Version(version) => Some(*version),
            _ => None,
        });
        versions.max().unwrap_or(1)
    }

    /// Each read set that is declared, with its node, or with where its router or map starts.
    pub(crate) fn readers(&self) -> impl Iterator<Item = (&String, &[String])> {
        let nodes = self.nodes.iter().filter_map(|node| Some((&node.name, node.reads.as_deref()?)));
        nodes.chain(self.links.iter().filter_map(|link| link.sources().first().zip(link.reads())))
    }

    /// The names that links can lead to: those of its nodes, and of its maps.
    pub(crate) fn targets(&self) -> impl Iterator<Item = &str> {
        let maps = self.links.iter().filter(|link| matches!(link, Link::Map { .. }));
        let nodes = self.nodes.iter().map(|node| &node.name);
        nodes.chain(maps.flat_map(Link::sources)).map(String::as_str)
    }

    /// Each mark with its node, and with its tool if it is on one.
    pub(crate) fn all_flow_marks(
        &self,
    ) -> impl Iterator<Item = (&String, Option<&String>, &FlowMark)> {
        let of_tools = self.nodes.iter().flat_map(|node| {
            node.tools
                .iter()
                .flat_map(|tool| tool.marks.iter().map(|mark| (&node.name, Some(&tool.name), mark)))
        });
        self.flow_marks.iter().map(|(node, mark)| (node, None, mark)).chain(of_tools)
    }

    /// Whether it, or a subgraph that it declares, has a label or a mark.
    pub(crate) fn has_flows(&self) -> bool {
        self.fields.iter().any(|field| !field.labels.is_empty())
            || self.all_flow_marks().next().is_some()
            || self.subgraphs.iter().any(|subgraph| subgraph.graph.has_flows())
    }

    pub(crate) fn has_node(&self, name: &str) -> bool {
        self.nodes.iter().any(|node| node.name == name)
    }
}

impl FieldSpec {
    /// The only ones that may write it. Empty if anyone may.
    pub fn limited_to(&self) -> impl Iterator<Item = &String> {
        self.owner.iter().chain(&self.writers).chain(&self.reporters)
    }

    pub fn takes_input(&self) -> bool {
        self.merge.admits(self.limited_to().map(String::as_str), START)
    }
}

impl Link {
    /// The read set of a router or a map, if it declares one.
    pub fn reads(&self) -> Option<&[String]> {
        match self {
            Self::Route { reads, .. } | Self::Map { reads, .. } => reads.as_deref(),
            _ => None,
        }
    }

    pub fn sources(&self) -> &[String] {
        match self {
            Self::Join { from, .. } => from,
            Self::Fallback { from, .. } => from.as_slice(),
            Self::Edge { from, .. }
            | Self::Route { from, .. }
            | Self::Goto { from, .. }
            | Self::Map { from, .. } => std::slice::from_ref(from),
        }
    }

    /// The nodes that it can lead to, without `END`.
    pub fn targets(&self) -> impl Iterator<Item = &String> {
        let (targets, more) = match self {
            Self::Route { targets, .. } | Self::Goto { targets, .. } => (&targets[..], None),
            Self::Map { worker, collector, .. } => (std::slice::from_ref(worker), Some(collector)),
            Self::Edge { to, .. } | Self::Join { to, .. } | Self::Fallback { to, .. } => {
                (std::slice::from_ref(to), None)
            }
        };
        targets.iter().chain(more).filter(|name| *name != END)
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Edge { .. } => "edge",
            Self::Join { .. } => "join",
            Self::Route { .. } => "router",
            Self::Goto { .. } => "goto",
            Self::Map { .. } => "map",
            Self::Fallback { .. } => "fallback",
        }
    }
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
