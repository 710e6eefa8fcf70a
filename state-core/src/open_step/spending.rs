//! What nodes have charged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Amounts charged, by node and unit. A subgraph's node is named `caller/node`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Spending(BTreeMap<String, BTreeMap<String, u64>>);

impl Spending {
    /// What all nodes have charged in this unit.
    pub fn total(&self, unit: &str) -> u64 {
        self.0.values().filter_map(|units| units.get(unit).copied()).fold(0, u64::saturating_add)
    }

    /// What this node, and the subgraphs that it called, have charged in this unit.
    pub fn of(&self, node: &str, unit: &str) -> u64 {
        let under = |name: &str| {
            name.strip_prefix(node).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let charges = self.iter().filter(|&(name, charged, _)| charged == unit && under(name));
        charges.map(|(.., amount)| amount).fold(0, u64::saturating_add)
    }

    /// Each node, unit and amount.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, u64)> {
        self.0.iter().flat_map(|(node, units)| {
            units.iter().map(move |(unit, amount)| (&**node, &**unit, *amount))
        })
    }

    pub(crate) fn add(&mut self, node: &str, unit: &str, amount: u64) {
        let total = self.0.entry(node.into()).or_default().entry(unit.into()).or_default();
        *total = total.saturating_add(amount);
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        other.iter().for_each(|(node, unit, amount)| self.add(node, unit, amount));
    }
}
