//! Where labels can get to in one version of a graph, and not in another.

use std::collections::BTreeSet;

use super::diff::{Renames, RightChange};
use super::resolve;
use crate::schema::label::{FlowMark, Label};
use crate::wiring::description::Description;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fact {
    Declared(String, Label),
    ReachesField(String, Label),
    /// A node or a tool.
    Reaches(String, Label),
    Marked(String, FlowMark),
}

pub(super) fn changes(old: &Description, new: &Description, renames: &Renames) -> Vec<RightChange> {
    let (before, after) = (facts(old, renames), facts(new, &Renames::default()));
    let gained = after.difference(&before).map(|fact| fact.change(true));
    gained.chain(before.difference(&after).map(|fact| fact.change(false))).collect()
}

fn facts(description: &Description, renames: &Renames) -> BTreeSet<Fact> {
    let actor =
        |node: &str, tool: Option<&String>| tool.cloned().unwrap_or_else(|| renames.node(node));
    let marks = description.all_flow_marks();
    let mut facts = BTreeSet::from_iter(
        marks.map(|(node, tool, mark)| Fact::Marked(actor(node, tool), mark.clone())),
    );
    let Some(wiring) = description.has_flows().then(|| resolve(description).0).flatten() else {
        return facts;
    };
    for (flows, label) in
        wiring.flows.iter().flat_map(|flows| Label::ALL.map(|label| (flows, label)))
    {
        for field in flows.own(label).fields.iter().map(|field| &description.fields[field]) {
            let fact =
                if field.labels.contains(&label) { Fact::Declared } else { Fact::ReachesField };
            facts.insert(fact(renames.field(&field.name), label));
        }
        let reached = flows
            .reached(label)
            .map(|reached| actor(wiring.name(reached.node), reached.tool.as_ref()));
        facts.extend(reached.map(|name| Fact::Reaches(name, label)));
    }
    facts
}

impl Fact {
    fn change(&self, is_gained: bool) -> RightChange {
        let now = if is_gained { "now" } else { "no longer" };
        let (field, who, message) = match self {
            Self::Declared(field, label) => {
                (Some(field), None, format!("`{field}` is {now} {label}"))
            }
            Self::ReachesField(field, label) => {
                (Some(field), None, format!("{} can {now} reach the field `{field}`", label.noun()))
            }
            Self::Reaches(who, label) => {
                (None, Some(who), format!("{} can {now} reach `{who}`", label.noun()))
            }
            Self::Marked(who, mark) => {
                (None, Some(who), format!("it is {now} declared that `{who}` {mark}"))
            }
        };
        if let (Self::ReachesField(field, Label::Secret), false) = (self, is_gained) {
            let message =
                format!("{message}, so clients get it, also where an older thread has one there");
            return RightChange {
                widens: true,
                field: Some(field.clone()),
                who: None,
                within: Vec::new(),
                message,
            };
        }
        // A label, a sink and a gate each forbid something.
        let permits = matches!(
            self,
            Self::ReachesField(..) | Self::Reaches(..) | Self::Marked(_, FlowMark::Clears(..))
        );
        RightChange {
            widens: is_gained == permits,
            field: field.cloned(),
            who: who.cloned(),
            within: Vec::new(),
            message,
        }
    }
}
