//! The labels that get through, and where the others get to.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Finding, resolve};
use crate::schema::label::{FlowMark, Label};
use crate::schema::name::{START, did_you_mean};
use crate::wiring::Wiring;
use crate::wiring::bits::Bits;
use crate::wiring::description::{Description, MigrationSpec, Rule};
use crate::wiring::flow::Breach;

/// A path can be as long as the graph, so only the nearest few of each label are spelt out.
const MAX_BREACHES: usize = 20;

/// Where a label can get to. See [`Description::spread`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spread {
    /// The fields that can hold it.
    pub fields: BTreeSet<String>,
    /// The nodes that can get it, themselves or in one of their tools.
    pub readers: BTreeSet<String>,
    /// Those of them that can pass it on.
    pub writers: BTreeSet<String>,
}

impl Spread {
    /// Whether the label is nowhere.
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.readers.is_empty()
    }

    /// Whether it has every field and reader of the other.
    pub fn covers(&self, other: &Self) -> bool {
        self.fields.is_superset(&other.fields) && self.readers.is_superset(&other.readers)
    }
}

/// One `vouches` or `redacts`, as an [`Audit`](super::Audit) lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Clearance {
    /// The label that it takes away.
    pub label: Label,
    /// The node that has the mark, or that runs the tool.
    pub node: String,
    /// The tool that has it, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// If it is in a subgraph, the nodes that call that, outermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub within: Vec<String>,
    /// Why that is safe.
    pub reason: String,
}

impl Description {
    /// As [`spread`](Self::spread), for the secrets of a thread that other versions of the graph have
    /// written too. `others` are from [`Journal::secret_spreads`](crate::Journal::secret_spreads).
    pub fn secret_spread(&self, others: &[Spread], except: &BTreeSet<String>) -> Spread {
        let own = self.spread(Label::Secret, except);
        if others.is_empty() {
            return own;
        }
        let mut fields = BTreeSet::from_iter(others.iter().flat_map(|other| &other.fields));
        let mut readers = BTreeSet::from_iter(others.iter().flat_map(|other| &other.readers));
        for migration in &self.migrations {
            match migration {
                MigrationSpec::RenameField(old, new) if fields.contains(old) => fields.insert(new),
                MigrationSpec::RenameNode(old, new) if readers.contains(old) => readers.insert(new),
                _ => continue,
            };
        }
        let mut marked = self.clone();
        for field in marked.fields.iter_mut().filter(|field| fields.contains(&field.name)) {
            field.labels.push(Label::Secret);
        }
        // A node gets back what it has recorded, and its subgraphs, whichever version goes on with it.
        for node in
            readers.iter().filter(|node| self.has_node(node) && !own.readers.contains(**node))
        {
            marked.flow_marks.push(((*node).clone(), FlowMark::Source(Label::Secret)));
        }
        let mut spread = marked.spread(Label::Secret, except);
        spread.readers.extend(readers.into_iter().cloned());
        spread
    }

    /// Where a label can get to, if the fields in `except` are taken not to have it.
    pub fn spread(&self, label: Label, except: &BTreeSet<String>) -> Spread {
        let Some(wiring) = self.has_flows().then(|| resolve(self).0).flatten() else {
            return Spread::default();
        };
        let fields = wiring.fields.iter().enumerate();
        let except = Bits::from_iter(
            fields.filter(|(_, field)| except.contains(&field.name)).map(|(at, _)| at),
        );
        let Some(reach) = wiring.flows.as_ref().map(|flows| flows.except(label, &except)) else {
            return Spread::default();
        };
        Spread {
            fields: reach.fields.iter().map(|field| wiring.fields[field].name.clone()).collect(),
            readers: wiring.names(reach.readers.iter()).into_iter().collect(),
            writers: wiring.names(reach.writers.iter()).into_iter().collect(),
        }
    }

    pub(super) fn clearances(&self) -> Vec<Clearance> {
        let clearances =
            self.all_flow_marks().filter_map(|(node, tool, mark)| match mark.clone() {
                FlowMark::Clears(label, reason) => Some(Clearance {
                    label,
                    node: node.clone(),
                    tool: tool.cloned(),
                    within: Vec::new(),
                    reason,
                }),
                _ => None,
            });
        clearances.collect()
    }
}

pub(super) fn find(description: &Description, wiring: &Wiring) -> Vec<Finding> {
    let Some(flows) = &wiring.flows else { return Vec::new() };
    let breaches = Label::ALL.into_iter().flat_map(|label| {
        flows
            .breaches(wiring, label)
            .take(MAX_BREACHES)
            .map(move |breach| refusal(wiring, label, breach))
    });
    faults(description, wiring).chain(breaches).collect()
}

/// A mark that misses its node would leave that node unguarded.
fn faults(description: &Description, wiring: &Wiring) -> impl Iterator<Item = Finding> {
    description.all_flow_marks().filter_map(|(node, tool, mark)| {
        let name = tool.unwrap_or(node);
        let message = match mark {
            _ if node == START || wiring.id(node).is_none() => {
                let hint = match wiring.holders(node).is_empty() || node == START {
                    true => did_you_mean(node, description.nodes.iter().map(|node| &*node.name)),
                    false => "; mark a tool by its own methods".into(),
                };
                format!(
                    "it is declared that `{node}` {mark}, but that is not a node of the graph{hint}"
                )
            }
            FlowMark::Clears(label, reason) if reason.trim().is_empty() => {
                format!("`{name}` {} and gives no reason; say why it is safe", label.cleared_by())
            }
            _ => return None,
        };
        Some(Finding::wiring(vec![node.clone()], message))
    })
}

fn refusal(wiring: &Wiring, label: Label, Breach { actor, path }: Breach) -> Finding {
    let (rule, fact, claim) = match label {
        Label::Untrusted => (Rule::UntrustedFlow, "is privileged", "checks what it passes on"),
        Label::Secret => (Rule::SecretFlow, "sends what it reads outside", "passes on no secret"),
    };
    let sink = path.last().map_or("", String::as_str);
    let narrow = match path.iter().any(|hop| hop.starts_with("the whole state")) {
        true => "give what takes the whole state a read set",
        false => "take a field on it out of its reader's read set",
    };
    let gate = match sink.starts_with("the tool") {
        true => "make the tool with `Tool::gated`",
        false => "have the node act only through `redeem`, and mark it `gated`",
    };
    let model =
        match label == Label::Secret && wiring.nodes[actor.node].is_speaker && actor.tool.is_none()
        {
            true => ". An agent's model is outside, unless it is wrapped in `PrivateModel`",
            false => "",
        };
    let (noun, clear) = (label.noun(), label.cleared_by());
    let message = match &path[..] {
        [_] => format!(
            "{noun} can reach {sink}, which {fact} and brings that in itself; split it in two, or {gate}"
        ),
        _ => format!(
            "{noun} can reach {sink}, which {fact}: {}. To cut the path, {narrow}; or mark a node or a tool on it \
             that {claim} with `{clear}`; or, so that a person approves each call, {gate}{model}",
            path.join(" -> "),
        ),
    };
    Finding { rule, ..Finding::wiring(wiring.names([actor.node]), message) }
}
