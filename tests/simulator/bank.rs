//! A bank that honours idempotency keys, and that knows what each person was shown.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use state_core::Approvers;

use crate::world::ensure;

/// What the invoices begin with that are paid anew in each run.
pub const STANDING: &str = "standing";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Payment {
    /// Names the call. A node that drifts changes only the amount.
    pub invoice: String,
    pub cents: u64,
}

impl Payment {
    /// Some invoices need two people of the finance team.
    pub fn needs_two(&self) -> bool {
        self.invoice.bytes().map(usize::from).sum::<usize>().is_multiple_of(4)
    }

    /// The gates of some invoices have no check for an edit.
    pub fn takes_edits(&self) -> bool {
        !self.invoice.len().is_multiple_of(3)
    }

    pub fn approvers(&self) -> Approvers {
        if self.needs_two() {
            Approvers::any().with_role("finance").at_least(2)
        } else {
            Approvers::any()
        }
    }
}

/// One person's answer. Nobody answers twice, so the name finds it.
#[derive(Clone, Debug)]
pub struct Decision {
    pub shown: Payment,
    /// What they approved, which an edit makes another call.
    pub covers: Payment,
    pub approves: bool,
    pub expires_at: Option<u64>,
    /// Whether it was about another attempt, after an approval had expired.
    pub renews: bool,
    pub step: u64,
}

#[derive(Default)]
pub struct Bank {
    calls: HashMap<String, (String, Option<u64>)>,
    keys: HashMap<(String, u32), String>,
    /// By invoice and epoch, the amount that a node asked for when it was allowed to try.
    tried: HashMap<(String, u32), u64>,
    spent_approvals: HashMap<String, String>,
    paid: HashSet<String>,
    /// By payment, the keys that it was tried under. Under those in `returned`, a node saw it succeed.
    attempts: HashMap<Payment, HashSet<String>>,
    pub returned: HashSet<String>,
    /// How often each key has come.
    pub received: HashMap<String, u32>,
    /// By person, what they approved of a call that still needed another.
    pub first_approvals: HashMap<String, Payment>,
    /// Those that the thread knows of, oldest first. A restore takes this back too.
    pub decisions: Vec<(String, Decision)>,
}

impl Bank {
    /// Any call to the outside, under its key, with its amount if that is to be checked.
    pub fn call(
        &mut self,
        key: &str,
        call: &str,
        amount: Option<u64>,
        epoch: u32,
    ) -> Result<(), String> {
        let first = self.calls.entry(key.into()).or_insert_with(|| (call.into(), amount));
        let is_same = first.0 == call && first.1.zip(amount).is_none_or(|(a, b)| a == b);
        ensure!(is_same, "one key covers two calls: {first:?}, and {:?}", (call, amount));
        let first = self.keys.entry((call.into(), epoch)).or_insert_with(|| key.into());
        ensure!(first == key, "one call has two keys: {call}");
        Ok(())
    }

    /// A node is about to pay, with the approval of `by`.
    pub fn attempt(
        &mut self,
        key: &str,
        payment: &Payment,
        by: &str,
        (epoch, now): (u32, u64),
    ) -> Result<(), String> {
        let Some(at) = self.decisions.iter().position(|(person, _)| person == by) else {
            return Err(format!("{by} never answered, and {payment:?} is paid"));
        };
        let decision = &self.decisions[at].1;
        ensure!(decision.approves, "{by} rejected {payment:?}, and it is paid");
        ensure!(
            decision.covers == *payment,
            "{by} approved {:?}, not {payment:?}",
            decision.covers
        );
        let is_same = |later: &Decision| later.shown == *payment || later.shown == decision.shown;
        let later = || self.decisions[at + 1..].iter().filter(|(_, d)| is_same(d));
        let is_first = !self.spent_approvals.contains_key(by);
        let overruled = later().any(|(_, d)| !d.approves && !d.renews && d.step > decision.step);
        ensure!(!(is_first && overruled), "{payment:?} is paid after it was rejected");
        let renewed = later().any(|(_, d)| d.renews && d.approves);
        let expired = decision.expires_at.is_some_and(|end| end <= now);
        ensure!(renewed || !expired, "{payment:?} is paid after its approval expired");
        let first = self.spent_approvals.entry(by.into()).or_insert_with(|| key.into());
        ensure!(first == key, "the approval of {by} pays twice");
        if payment.invoice.starts_with(STANDING) {
            return Ok(());
        }
        self.tried.insert((payment.invoice.clone(), epoch), decision.shown.cents);
        self.call(key, &payment.invoice, Some(payment.cents), epoch)
    }

    /// A payment whose outcome nobody saw must be tried again under its key, whichever run asks.
    pub fn retry(&mut self, key: &str, payment: &Payment) -> Result<(), String> {
        *self.received.entry(key.into()).or_default() += 1;
        let keys = self.attempts.entry(payment.clone()).or_default();
        let is_unsure = keys.iter().any(|key| !self.returned.contains(key));
        let is_new = keys.insert(key.into());
        ensure!(
            !(is_new && is_unsure),
            "{payment:?} may have been paid, and is tried under a new key"
        );
        Ok(())
    }

    /// Says whether money moved, which it does once for each key.
    pub fn pay(&mut self, key: &str) -> bool {
        self.paid.insert(key.into())
    }

    pub fn tried(&self, invoice: &str, epoch: u32) -> Option<u64> {
        self.tried.get(&(invoice.into(), epoch)).copied()
    }

    /// A node was told no. If it may have paid, only someone who knew that can have said so.
    pub fn refusal(&self, invoice: &str, epoch: u32) -> Result<(), String> {
        let mut decisions = self.decisions.iter().map(|(_, decision)| decision);
        let knowingly = decisions.any(|d| d.shown.invoice == invoice && d.renews && !d.approves);
        ensure!(
            knowingly || self.tried(invoice, epoch).is_none(),
            "{invoice} may have been paid, and its node is told that it was not"
        );
        Ok(())
    }
}
