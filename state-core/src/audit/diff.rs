//! Who has gained or lost which right, between two versions of a graph.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use crate::schema::manifest::Merge;
use crate::schema::name::{EVERY_NODE, START, printable};
use crate::wiring::description::{Description, FieldSpec, MigrationSpec, NodeSpec};

/// One difference that [`Description::diff`] has found. It displays as a sentence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RightChange {
    /// Whether someone can now do what they could not.
    pub widens: bool,
    /// The field, under its newest name, or `None` for the state as a whole.
    pub field: Option<String>,
    /// The node or tool, `START` for the input or `*` for any node. `None` for a rule that binds all.
    pub who: Option<String>,
    /// If it is in a subgraph, the nodes that call that, outermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub within: Vec<String>,
    /// What has changed.
    pub message: String,
}

impl fmt::Display for RightChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.within
            .iter()
            .try_for_each(|caller| write!(f, "in the subgraph of `{}`: ", printable(caller)))?;
        f.write_str(&printable(&self.message))
    }
}

/// The manifest says who may, and the types of the nodes say who does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Right {
    MayWrite,
    Writes,
    MayReset,
    MayRead,
    Reads,
}

impl Right {
    fn words(self, is_gained: bool) -> &'static str {
        let (gained, lost) = match self {
            Self::MayWrite => ("may now write", "may no longer write"),
            Self::Writes => ("now writes", "no longer writes"),
            Self::MayReset => ("may now reset", "may no longer reset"),
            Self::MayRead => ("may now read", "may no longer read"),
            Self::Reads => ("now reads", "no longer reads"),
        };
        if is_gained { gained } else { lost }
    }
}

/// Each field, right and holder.
type Rights = BTreeSet<(String, Right, String)>;

/// What the names of an older version are in a newer one.
#[derive(Default)]
pub(super) struct Renames<'a>(Vec<&'a MigrationSpec>);

impl Renames<'_> {
    pub fn field(&self, name: &str) -> String {
        self.0.iter().fold(name.into(), |name, migration| match migration {
            MigrationSpec::RenameField(old, new) if *old == name => new.clone(),
            _ => name,
        })
    }

    pub fn node(&self, name: &str) -> String {
        self.0.iter().fold(name.into(), |name, migration| match migration {
            MigrationSpec::RenameNode(old, new) if *old == name => new.clone(),
            _ => name,
        })
    }
}

impl Description {
    /// Says who has gained or lost the right to write or read what in `new`, which checks have come
    /// or gone, and where labels can now get to. It follows the renames that `new` declares. Every right to a new field is a gain.
    pub fn diff(&self, new: &Self) -> Vec<RightChange> {
        let is_new = |migration: &&MigrationSpec| !self.migrations.contains(migration);
        let renames = Renames(new.migrations.iter().filter(is_new).collect());
        let (before, after) = (self.rights(&renames), new.rights(&Renames::default()));
        let mut changes =
            Vec::from_iter(beyond(&after, &before, true).chain(beyond(&before, &after, false)));
        changes.extend(self.changed_rules(new, &renames));
        changes.extend(super::flow_diff::changes(self, new, &renames));

        let (old, new, none) = (
            self.subgraphs_by_caller(&renames),
            new.subgraphs_by_caller(&Renames::default()),
            Self::default(),
        );
        for key in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            let [old, new] = [&old, &new].map(|graphs| graphs.get(key).copied().unwrap_or(&none));
            changes.extend(old.diff(new).into_iter().map(|mut change| {
                change.within.insert(0, key.0.clone());
                change
            }));
        }
        changes.sort_by_key(|change| (!change.widens, change.within.clone(), change.field.clone()));
        changes
    }

    /// A caller's subgraphs are told apart by the order in which it declares them.
    fn subgraphs_by_caller(&self, renames: &Renames) -> BTreeMap<(String, usize), &Self> {
        let (mut graphs, mut counts) = (BTreeMap::new(), BTreeMap::new());
        for subgraph in &self.subgraphs {
            // One caller is enough to show a change, and all would take time by the power of the depth.
            let Some(caller) = subgraph.callers.iter().map(|caller| renames.node(caller)).min()
            else {
                continue;
            };
            let count = counts.entry(caller.clone()).or_insert(0);
            *count += 1;
            graphs.insert((caller, *count), &subgraph.graph);
        }
        graphs
    }

    fn rights(&self, renames: &Renames) -> Rights {
        let mut rights = Rights::new();
        for field in &self.fields {
            let name = renames.field(&field.name);
            let mut give =
                |right, who: &str| _ = rights.insert((name.clone(), right, renames.node(who)));
            let is_open = field.limited_to().next().is_none();
            let anyone = |is_open: bool| is_open.then_some(EVERY_NODE);
            let writers = field.limited_to().map(String::as_str).chain(anyone(is_open));
            writers
                .chain(field.takes_input().then_some(START))
                .for_each(|who| give(Right::MayWrite, who));
            field
                .reset_by
                .iter()
                .chain(&field.opened_by)
                .for_each(|who| give(Right::MayReset, who));
            let readers =
                field.readers.iter().map(String::as_str).chain(anyone(field.readers.is_empty()));
            readers.for_each(|who| give(Right::MayRead, who));
            for node in &self.nodes {
                if writes(node, field) {
                    give(Right::Writes, &node.name);
                }
                for tool in &node.tools {
                    let uses = [(Right::Writes, &tool.writes), (Right::Reads, &tool.reads)];
                    for (right, _) in uses.iter().filter(|(_, fields)| fields.contains(&field.name))
                    {
                        give(*right, &tool.name);
                    }
                }
                if node.reads.as_ref().map_or(!node.worker, |reads| reads.contains(&field.name)) {
                    give(Right::Reads, &node.name);
                }
            }
            for link in self.links.iter().filter(|link| matches!(link.kind(), "router" | "map")) {
                if link.reads().is_none_or(|reads| reads.contains(&field.name)) {
                    link.sources().iter().for_each(|who| give(Right::Reads, who));
                }
            }
        }
        rights
    }

    fn changed_rules(&self, new: &Self, renames: &Renames) -> Vec<RightChange> {
        let mut changes = Vec::new();
        let mut add = |widens, field: Option<&String>, message| {
            changes.push(RightChange {
                widens,
                field: field.cloned(),
                who: None,
                within: Vec::new(),
                message,
            });
        };
        if self.checks != new.checks {
            let message = format!(
                "the number of the state's checks goes from {} to {}",
                self.checks, new.checks
            );
            add(new.checks < self.checks, None, message);
        }
        let old_fields = BTreeMap::from_iter(
            self.fields.iter().map(|field| (renames.field(&field.name), field)),
        );
        for field in &new.fields {
            let (name, Some(old)) = (&field.name, old_fields.get(&field.name)) else { continue };
            let rules = [
                ("checked", old.checked, field.checked),
                ("reset with each run", old.per_run, field.per_run),
                ("required of the input", old.required, field.required),
            ];
            if old.merge != field.merge {
                let message = format!("`{name}` goes from `{}` to `{}`", old.merge, field.merge);
                add(!is_narrower(field.merge, old.merge), Some(name), message);
            }
            let reporters = old.reporters.iter().map(|reporter| renames.node(reporter));
            for gone in reporters.filter(|reporter| !field.reporters.contains(reporter)) {
                add(
                    true,
                    Some(name),
                    format!("`{name}` is complete without a report from `{gone}` now"),
                );
            }
            for (rule, was, _) in rules.into_iter().filter(|(_, was, is)| was != is) {
                add(
                    was,
                    Some(name),
                    format!("`{name}` is {} {rule}", if was { "no longer" } else { "now" }),
                );
            }
        }
        changes
    }
}

/// Whether a writer can do nothing under the rule `new` that it could not under `old`.
fn is_narrower(new: Merge, old: Merge) -> bool {
    match new {
        Merge::Owned | Merge::Plain => old.replaces(),
        Merge::Overwrite => old == Merge::LastWriteWins,
        Merge::OwnKey => old == Merge::MergeMap,
        Merge::Append | Merge::Messages | Merge::ById => old.has_ids(),
        _ => false,
    }
}

/// A node that returns an `Update` can write whatever the manifest lets it.
fn writes(node: &NodeSpec, field: &FieldSpec) -> bool {
    let limited = || field.limited_to().map(String::as_str);
    node.writes.contains(&field.name) || node.untyped && field.merge.admits(limited(), &node.name)
}

/// The rights in `own` that `other` does not give, by name or to any node.
fn beyond<'a>(
    own: &'a Rights,
    other: &'a Rights,
    widens: bool,
) -> impl Iterator<Item = RightChange> + 'a {
    let is_covered = |(field, right, who): &(String, Right, String)| {
        who != START && other.contains(&(field.clone(), *right, EVERY_NODE.into()))
    };
    own.difference(other).filter(move |right| !is_covered(right)).map(move |(field, right, who)| {
        let subject = match who.as_str() {
            START => "the input".into(),
            EVERY_NODE => "any node".into(),
            who => format!("`{who}`"),
        };
        let message = match (who.as_str(), widens) {
            (EVERY_NODE, false) => format!(
                "not every node {} `{field}` now",
                if *right == Right::MayRead { "may read" } else { "may write" }
            ),
            _ => format!("{subject} {} `{field}`", right.words(widens)),
        };
        RightChange {
            widens,
            field: Some(field.clone()),
            who: Some(who.clone()),
            within: Vec::new(),
            message,
        }
    })
}
