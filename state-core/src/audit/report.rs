//! The audit's result, for people and as JSON.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::flows::Clearance;
use crate::schema::label::Label;
use crate::schema::manifest::Merge;
use crate::schema::name::{START, listed, printable};
use crate::wiring::description::{Description, Rule, SubgraphSpec, ToolSpec};

/// What is known of a graph before it runs. It displays as a table, and serializes.
///
/// ```
/// # use state_core::prelude::*;
/// #[derive(State, Clone, Default)]
/// struct Tally {
///     #[reducer(sum)]
///     votes: u32,
/// }
///
/// let graph = Graph::<Tally>::builder()
///     .node("vote", async |_, _| Ok(tally::Votes(1)))
///     .edge(START, "vote")
///     .edge("vote", END)
///     .build()?;
/// graph.audit().assert_clean();
/// assert_eq!(graph.audit().fields[0].writers, ["vote"]);
/// # Ok::<(), state_core::BuildError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Audit {
    /// The state's name.
    pub state: String,
    /// Each field, with who writes it.
    pub fields: Vec<FieldAudit>,
    /// What `build()` refuses.
    pub errors: Vec<Finding>,
    /// What builds, but may not do what was meant.
    pub warnings: Vec<Finding>,
    /// Errors and warnings that were waived.
    pub waived: Vec<Finding>,
    /// Each `vouches` and `redacts`, on which the proof about labels rests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clearances: Vec<Clearance>,
}

/// One field in an [`Audit`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FieldAudit {
    /// The field's name.
    pub name: String,
    /// How its writes are merged.
    pub merge: Merge,
    /// Its only writer, if it has one.
    pub owner: Option<String>,
    /// Whether a run's input may write it. The table then lists `START` among its writers.
    pub input: bool,
    /// The nodes whose return type can write it.
    pub writers: Vec<String>,
    /// The nodes that have it in their read set, or in that of a router after them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub readers: Vec<String>,
    /// The tools that can write it. The nodes that run them are among the `writers`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub writing_tools: BTreeSet<String>,
    /// The same for reading.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub reading_tools: BTreeSet<String>,
    /// The labels that it has, or that can spread to it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Label>,
}

/// One error or warning.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The check that found it.
    pub rule: Rule,
    /// The field concerned, if there is one.
    pub field: Option<String>,
    /// The nodes concerned.
    pub nodes: Vec<String>,
    /// If it is in a subgraph, the nodes that call that, outermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub within: Vec<String>,
    /// What is wrong, and what to do.
    pub message: String,
    /// The reason given for waiving it.
    pub waived: Option<String>,
}

/// Everything that is wrong with a graph's wiring.
///
/// [`Rule`] has an example.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct BuildError {
    /// Each fault. There is at least one.
    pub findings: Vec<Finding>,
}

impl Finding {
    pub(crate) fn wiring(nodes: Vec<String>, message: String) -> Self {
        Self { rule: Rule::Wiring, field: None, nodes, within: Vec::new(), message, waived: None }
    }

    /// A waiver names the finding's field or, if it has none, its node.
    pub(crate) fn waiver(&self, description: &Description) -> Option<String> {
        let subject = self.field.as_ref().or(self.nodes.first())?;
        let mut waivers =
            description.waivers.iter().filter(|_| self.rule.instead_of_a_waiver().is_none());
        let waiver =
            waivers.find(|waiver| waiver.rule == self.rule && waiver.subject == *subject)?;
        Some(waiver.reason.clone())
    }
}

impl Audit {
    pub(super) fn new(
        description: &Description,
        mut errors: Vec<Finding>,
        mut warnings: Vec<Finding>,
    ) -> Self {
        let mut waived = Vec::new();
        for findings in [&mut errors, &mut warnings] {
            findings.iter_mut().for_each(|finding| finding.waived = finding.waiver(description));
            waived.extend(findings.extract_if(.., |finding| finding.waived.is_some()));
        }
        let fields = description.fields.iter().map(|field| {
            let writers = description.nodes.iter().filter(|node| node.writes.contains(&field.name));
            let readers = description.readers().filter(|(_, reads)| reads.contains(&field.name));
            let readers = BTreeSet::from_iter(readers.map(|(node, _)| node.clone()));
            let tools = |fields: fn(&ToolSpec) -> &Vec<String>| {
                let tools = description.nodes.iter().flat_map(|node| &node.tools);
                tools
                    .filter(|tool| fields(tool).contains(&field.name))
                    .map(|tool| tool.name.clone())
                    .collect()
            };
            FieldAudit {
                writing_tools: tools(|tool| &tool.writes),
                reading_tools: tools(|tool| &tool.reads),
                readers: readers.into_iter().collect(),
                labels: field.labels.clone(),
                name: field.name.clone(),
                merge: field.merge,
                owner: field.owner.clone(),
                input: field.takes_input(),
                writers: writers.map(|node| node.name.clone()).collect(),
            }
        });
        Self {
            state: description.state.clone(),
            fields: fields.collect(),
            errors,
            warnings,
            waived,
            clearances: description.clearances(),
        }
    }

    pub(super) fn include(&mut self, subgraph: &SubgraphSpec, inner: Self) {
        let located = |mut finding: Finding| {
            finding.within.splice(..0, subgraph.callers.first().cloned());
            let (state, callers) = (&subgraph.graph.state, listed(&subgraph.callers));
            finding.message =
                format!("in the subgraph `{state}` of {callers}: {}", finding.message);
            finding
        };
        self.errors.extend(inner.errors.into_iter().map(located));
        self.warnings.extend(inner.warnings.into_iter().map(located));
        self.waived.extend(inner.waived.into_iter().map(located));
        for mut clearance in inner.clearances {
            clearance.within.splice(..0, subgraph.callers.first().cloned());
            self.clearances.push(clearance);
        }
    }

    /// Whether there is no error and no warning, other than those waived.
    pub fn is_clean(&self) -> bool {
        self.errors.is_empty() && self.warnings.is_empty()
    }

    /// For a test.
    ///
    /// # Panics
    ///
    /// With the whole audit as the message, unless it [is clean](Self::is_clean).
    #[track_caller]
    pub fn assert_clean(&self) {
        assert!(self.is_clean(), "the audit has findings:\n{self}");
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = vec![["field", "merge", "owner", "writers", "readers"].map(String::from)];
        rows.extend(self.fields.iter().map(|field| {
            let owner = field.owner.clone().unwrap_or_default();
            let writers =
                field.input.then(|| START.into()).into_iter().chain(field.writers.clone());
            let writers = with_tools(&Vec::from_iter(writers), &field.writing_tools);
            let readers = with_tools(&field.readers, &field.reading_tools);
            [field.name.clone(), field.merge.to_string(), owner, writers, readers]
                .map(|cell| if cell.is_empty() { "-".into() } else { printable(&cell) })
        }));
        let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
        let [a, b, c, d] = [0, 1, 2, 3].map(|at| width(at).min(60));
        let has_readers = self.fields.iter().any(|field| !field.readers.is_empty());
        for [name, merge, owner, writers, readers] in &rows {
            match has_readers {
                true => writeln!(f, "{name:a$}  {merge:b$}  {owner:c$}  {writers:d$}  {readers}")?,
                false => writeln!(f, "{name:a$}  {merge:b$}  {owner:c$}  {writers}")?,
            }
        }
        for label in Label::ALL {
            let fields = Vec::from_iter(
                self.fields
                    .iter()
                    .filter(|field| field.labels.contains(&label))
                    .map(|field| &field.name),
            );
            if !fields.is_empty() {
                write!(f, "\n{label}: {}\n", printable(&listed(fields)))?;
            }
        }
        for Clearance { label, node, tool, within, reason } in &self.clearances {
            let who = Vec::from_iter(
                within.iter().chain([node]).chain(tool).map(|name| format!("`{name}`")),
            )
            .join(" > ");
            write!(f, "\n{} {}: {}\n", printable(&who), label.cleared_by(), printable(reason))?;
        }
        let groups =
            [("error", &self.errors), ("warning", &self.warnings), ("waived", &self.waived)];
        for (level, findings) in groups {
            for finding in findings {
                write!(f, "\n{level} [{}]: {finding}\n", finding.rule)?;
            }
        }
        Ok(())
    }
}

fn with_tools(nodes: &[String], tools: &BTreeSet<String>) -> String {
    match Vec::from_iter(tools.iter().cloned()).join(", ") {
        tools if tools.is_empty() => nodes.join(", "),
        tools => format!("{} ({tools})", nodes.join(", ")),
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.message))?;
        self.waived.iter().try_for_each(|reason| write!(f, " (waived: {})", printable(reason)))
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the graph does not build:")?;
        self.findings.iter().try_for_each(|finding| write!(f, "\n- {finding}"))
    }
}

/// As `Display`, since this is what `main` and `unwrap` print.
impl fmt::Debug for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for BuildError {}
