//! Budgets, deadlines, and the envelope that carries them to another service.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::context::NodeContext;
use super::event::EventKind;
use super::shared::Shared;
use crate::error::Error;
use crate::frame;
use crate::journal::store::Batch;
use crate::open_step::notes::{Notes, SPENT};
use crate::open_step::spending::Spending;
use crate::schema::author::Author;

/// What a run has left, to send to another service. Give it to
/// [`Run::envelope`](crate::Run::envelope) there.
///
/// What is spent there is not seen here: have the service report it, and `charge` that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Envelope {
    /// The `trace_id` field of the run's span.
    pub trace_id: String,
    /// What is left, by unit.
    pub budget: BTreeMap<String, u64>,
    /// In milliseconds since the Unix epoch.
    pub deadline: Option<u64>,
}

/// What a run has spent.
#[derive(Default)]
pub(crate) struct Purse {
    pub committed: Spending,
    pub open_step: Spending,
}

impl Purse {
    fn total(&self, unit: &str) -> u64 {
        self.committed.total(unit).saturating_add(self.open_step.total(unit))
    }
}

impl Shared {
    /// Whether an attempt may start: no unit is used up.
    pub fn check_budget(&self, step: u64, task: impl Fn() -> Author) -> Result<(), Error> {
        self.terms()
            .budget
            .keys()
            .try_for_each(|unit| self.afford(&self.purse(), unit, 1, step, &task))
    }

    fn afford(
        &self,
        purse: &Purse,
        unit: &str,
        amount: u64,
        step: u64,
        task: impl Fn() -> Author,
    ) -> Result<(), Error> {
        let spent = purse.total(unit);
        match self.terms().budget.get(unit) {
            Some(&limit) if spent.saturating_add(amount) > limit => {
                Err(Error::OutOfBudget { step, task: task(), unit: unit.into(), limit, spent })
            }
            _ => Ok(()),
        }
    }
}

impl NodeContext {
    /// Records what was spent, such as the tokens of a reply, even if that overdraws the budget.
    ///
    /// Once a unit is used up no task or retry starts, and the run stops with [`Error::OutOfBudget`].
    pub async fn charge(&self, unit: &str, amount: u64) -> Result<(), Error> {
        self.spend(unit, amount, false).await
    }

    /// Charges before the work, and only if the budget covers it, so that parallel branches
    /// cannot overdraw it together.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfBudget`], which stops the run whatever the node returns.
    pub async fn reserve(&self, unit: &str, amount: u64) -> Result<(), Error> {
        self.spend(unit, amount, true).await
    }

    /// What is left of this unit, or `None` if the run has no budget for it.
    pub fn remaining(&self, unit: &str) -> Option<u64> {
        let shared = self.scope.shared();
        Some(shared.terms().budget.get(unit)?.saturating_sub(shared.purse().total(unit)))
    }

    /// What the run has spent so far, by node.
    pub fn spending(&self) -> Spending {
        let purse = self.scope.shared().purse();
        let mut spending = purse.committed.clone();
        spending.add_all(&purse.open_step);
        spending
    }

    /// The run's trace id, remaining budget and deadline.
    pub fn envelope(&self) -> Envelope {
        let shared = self.scope.shared();
        let budget = shared
            .terms()
            .budget
            .keys()
            .filter_map(|unit| Some((unit.clone(), self.remaining(unit)?)));
        Envelope {
            trace_id: shared.trace_id().into(),
            budget: budget.collect(),
            deadline: shared.terms().deadline,
        }
    }

    async fn spend(&self, unit: &str, amount: u64, ahead: bool) -> Result<(), Error> {
        self.with_work(|_| ())?;
        let shared = self.scope.shared();
        let callers = self.scope.callers().iter().map(|caller| &*caller.node);
        let node =
            callers.chain([self.scope.wiring.name(self.ticket.node)]).collect::<Vec<_>>().join("/");
        let add = |purse: &mut Purse| {
            if ahead {
                shared.afford(purse, unit, amount, self.step(), || self.task())?;
            }
            purse.open_step.add(&node, unit, amount);
            Ok(())
        };
        let spent = match shared.lease() {
            Some(_) if shared.ledger().remote => self.spend_in_store(add).await,
            Some(_) => {
                let mut purse = shared.purse();
                add(&mut purse)
                    .and_then(|()| shared.ledger().put(SPENT, &purse.open_step))
                    .inspect(|()| shared.ledger().flush_soon())
            }
            None => add(&mut shared.purse()),
        };
        spent.map_err(|error| self.halt(error))?;
        self.scope
            .emit(self.step(), || EventKind::Charged {
                task: self.task(),
                unit: unit.into(),
                amount,
            })
            .await;
        Ok(())
    }

    /// Tasks in other processes share the purse, so it is changed by compare and swap.
    async fn spend_in_store(
        &self,
        add: impl Fn(&mut Purse) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (shared, ledger) = (self.scope.shared(), self.scope.shared().ledger());
        let Some(lease) = &ledger.lease else { return Ok(()) };
        let mut refused = None;
        loop {
            let notes = lease.store.notes(&lease.thread, SPENT).await.map_err(Error::store)?;
            let mut notes = Notes(notes.into_iter().collect());
            let open_step = notes.get(SPENT)?.unwrap_or_default();
            let seen = notes.0.remove(SPENT);
            // If the note has not moved, the refusal was the fence's.
            if refused.replace(seen.clone()).is_some_and(|before| before == seen) {
                return Err(lease.lost());
            }
            let mut purse = Purse { committed: shared.purse().committed.clone(), open_step };
            add(&mut purse)?;
            let notes = vec![(SPENT.into(), Some(frame::seal(SPENT, &purse.open_step)?))];
            let batch =
                Batch { expect_notes: vec![(SPENT.into(), seen)], notes, ..Batch::default() };
            if ledger.write_for_task(batch).await? {
                *shared.purse() = purse;
                return Ok(());
            }
        }
    }
}
