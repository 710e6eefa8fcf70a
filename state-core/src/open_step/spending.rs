//! What nodes have charged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::OpenStep;
use super::keys::Key;
use super::outbox::Changes;
use crate::error::Error;
use crate::frame;
use crate::schema::author::Author;

/// Amounts charged, by node and unit. A subgraph's node is named `caller/node`.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let thread = refunds().thread(&Threads::in_memory(), "order-7");
/// thread.run(refund::Cents(5)).await?;
///
/// let spent = thread.view(None).await?.spent;
/// assert_eq!((spent.total("tokens"), spent.of("pay", "tokens")), (12, 0));
/// assert!(spent.iter().eq([("draft", "tokens", 12)]));
/// # Ok(()) }
/// ```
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

/// An amount that a task has spent, or is about to.
pub(crate) struct Charge {
    pub step: u64,
    pub task: Author,
    /// The task's node, after those of its callers.
    pub path: String,
    pub unit: String,
    pub amount: u64,
    /// The budget that must cover it, if it is charged beforehand.
    pub within: Option<u64>,
}

impl OpenStep {
    /// What the run has spent of this unit.
    pub fn spent_of(&self, unit: &str) -> u64 {
        self.spent_before.total(unit).saturating_add(self.spent.total(unit))
    }

    pub fn spending(&self) -> Spending {
        let mut spending = self.spent_before.clone();
        spending.add_all(&self.spent);
        spending
    }

    /// A new run owes nothing to the one before.
    pub fn forget_spending(&mut self) {
        (self.spent_before, self.spent) = Default::default();
    }

    pub fn spend(&mut self, charge: &Charge) -> Result<(), Error> {
        self.add_charge(charge)?;
        if self.thread.is_empty() { Ok(()) } else { self.put(Key::spent(), &self.spent.clone()) }
    }

    /// As [`spend`](Self::spend), where other processes spend too. `stored` is the total as it
    /// was just read, and the changes hold only if it has not moved since.
    pub fn spend_if_unchanged(
        &mut self,
        charge: &Charge,
        stored: Option<Vec<u8>>,
    ) -> Result<Changes, Error> {
        self.notes.set(&Key::spent(), stored.clone());
        self.spent = self.notes.get(&Key::spent())?.unwrap_or_default();
        self.add_charge(charge)?;
        let Key(key) = Key::spent();
        let notes = vec![(key.clone(), Some(frame::seal(&key, &self.spent)?))];
        Ok(Changes { expect: vec![(key, stored)], notes, ..Changes::default() })
    }

    fn add_charge(&mut self, charge: &Charge) -> Result<(), Error> {
        let Charge { step, task, path, unit, amount, within } = charge;
        let spent = self.spent_of(unit);
        if let Some(limit) = within.filter(|&limit| spent.saturating_add(*amount) > limit) {
            let (step, task, unit) = (*step, task.clone(), unit.clone());
            return Err(Error::OutOfBudget { step, task, unit, limit, spent });
        }
        self.spent.add(path, unit, *amount);
        Ok(())
    }
}
