//! The decisions of the open step that depend on what others have stored meanwhile.

use std::sync::Arc;

use super::writer::{StepWriter, detached, merged, send};
use crate::error::Error;
use crate::journal::lease::Lease;
use crate::journal::questions;
use crate::open_step::{Answer, Charge, Grant, Lookup, Part, Presented, Question, Redemption};
use crate::open_step::{TaskInfo, Writers};
use crate::store::contract::{Batch, QuestionQuery};

impl StepWriter {
    /// Claims an approval durably. Yields the call to run, or else the question to wait for.
    pub async fn authorize(
        self: &Arc<Self>,
        task: &TaskInfo,
        ticket: &Presented,
    ) -> Result<Result<Grant, String>, Error> {
        let unknown = || {
            let reason = "this thread never gave it".into();
            Error::NotApproved { task: task.author.clone(), reason }
        };
        let lease = self.lease.as_ref().ok_or_else(unknown)?;
        loop {
            // The claim may be this attempt's, or that of one that was dropped before it was stored.
            if self.open().has_acted() {
                self.flush().await?;
            }
            let redemption = self.open().redeem(task, ticket, self.clock_and_rng.now())?;
            match redemption {
                Redemption::Run(grant) => return Ok(Ok(grant)),
                Redemption::Wait(question) => return Ok(Err(question)),
                Redemption::StoreClaim => {}
                Redemption::LookUp(lookup) => {
                    if !detached(lease, self.clone().look_up(lease.clone(), lookup)).await? {
                        return Err(unknown());
                    }
                }
            }
        }
    }

    /// Says whether the step now has what it asked for.
    async fn look_up(self: Arc<Self>, lease: Arc<Lease>, lookup: Lookup) -> Result<bool, Error> {
        // Under the turn, so that of many tasks that want the same only the first reads it.
        let _turn = match lookup {
            Lookup::One(_) => None,
            _ => Some(self.turn().await),
        };
        let is_known = self.open().knows(&lookup);
        Ok(is_known || self.read(&lease, &lookup).await?)
    }

    /// Records a charge, and if it `must_last`, stores it before returning.
    pub async fn spend(self: &Arc<Self>, charge: Charge, must_last: bool) -> Result<(), Error> {
        let has_rivals = self.open().writers != Writers::ThisProcess;
        if let Some(lease) = self.lease.as_ref().filter(|_| has_rivals) {
            return detached(lease, self.clone().spend_in_store(lease.clone(), charge)).await;
        }
        self.open().spend(&charge)?;
        if must_last {
            return self.flush().await;
        }
        self.flush_soon();
        Ok(())
    }

    /// Tasks in other processes share the total, so it is changed by compare and swap.
    async fn spend_in_store(
        self: Arc<Self>,
        lease: Arc<Lease>,
        charge: Charge,
    ) -> Result<(), Error> {
        let (mut turn, mut refused) = (self.turn().await, None);
        loop {
            let notes = lease.store.notes(&lease.thread, &Part::Spent.prefix()).await;
            let stored = notes.map_err(Error::store)?.pop().map(|(_, bytes)| bytes);
            // If the total has not moved, what refused the write was this attempt's fence.
            if refused.replace(stored.clone()).is_some_and(|before| before == stored) {
                return Err(lease.lost());
            }
            let changes = self.open().spend_if_unchanged(&charge, stored)?;
            if send(&mut turn, &lease, merged(Batch::default(), changes)?, true).await? {
                return Ok(());
            }
        }
    }

    /// Reads the answers that have come since the step was loaded. Storing one needs no lease.
    pub async fn refresh_answers(&self) -> Result<(), Error> {
        let Some(lease) = self.lease.as_ref().filter(|_| !self.open().pending().is_empty()) else {
            return Ok(());
        };
        let _turn = self.turn().await;
        let rows = questions::rows(&*lease.store, QuestionQuery::Open(&lease.thread)).await?;
        let answered = rows.iter().filter(|row| row.answer.is_some());
        answered
            .map(Question::from_row)
            .try_for_each(|stored| stored.map(|q| self.open().load_answer(q)))
    }

    /// Answers overdue approvals as expired. A person's answer that gets there first wins.
    pub(super) async fn expire_questions(&self) -> Result<(), Error> {
        let (Some(lease), expiry) = (&self.lease, Answer::expiry(self.clock_and_rng.now())) else {
            return Ok(());
        };
        let mut overdue = self.open().pending();
        overdue.retain(|question| question.is_expired(expiry.at));
        for question in &overdue {
            question.settle(&*lease.store, &expiry).await?;
        }
        if overdue.is_empty() { Ok(()) } else { self.refresh_answers().await }
    }
}
