//! What the console is told of a thread, against what the thread holds and what the bank has seen.

use std::collections::BTreeSet;

use state_core::index::{Audience, Index, IndexReader};
use state_core::{Question, Reply, Status};

use super::{Operator, threads};
use crate::world::ensure;

impl Operator {
    /// The ids of the thread's questions on these lists, or an empty one for the thread itself.
    async fn listed(&self, lists: &[Index<'_>]) -> BTreeSet<String> {
        let threads = threads(&self.world, self.store.clone());
        let mut reader = IndexReader::new(&threads, &[String::new()], lists).await.unwrap();
        let mut found = BTreeSet::new();
        while let Some(listed) = reader.next().await.unwrap() {
            found.extend((listed.thread == self.journal.id()).then_some(listed.question));
        }
        found
    }

    pub(super) async fn compare_index(&self) {
        let Ok(info) = self.journal.info().await else { return };
        let questions = self.journal.questions().await.unwrap();
        let asked = self.listed(&[Index::Asked(Audience::All)]).await;
        let of_finance = self.listed(&[Index::Asked(Audience::Role("finance"))]).await;
        let answered = self.listed(&[Index::Answered(Audience::All)]).await;
        let unfinished = self.listed(&[Index::Busy, Index::Paused, Index::Failed]).await;
        let check = || {
            ensure!(
                info.status == Status::Done || !unfinished.is_empty(),
                "an unfinished thread is on no list"
            );
            for question @ Question { id, .. } in &questions {
                let is_listed = asked.contains(id)
                    && of_finance.contains(id) == question.approvers.role.is_some();
                ensure!(is_listed || !question.is_pending(), "{question:?} is not in the inbox");
                ensure!(question.open || !asked.contains(id), "{question:?} stays in the inbox");
                let answer = question.answer.as_ref().or(question.approvals.last());
                let is_decided = answer.is_some_and(|answer| answer.reply != Reply::Expired);
                ensure!(!is_decided || answered.contains(id), "{question:?} is not under Decided");
            }
            let facts = self.world.facts();
            for (key, received) in facts.bank.received.iter().filter(|_| !facts.was_restored) {
                let sent = questions.iter().filter_map(|question| question.sent.as_ref());
                let counted: u32 =
                    sent.filter(|sent| sent.idempotency_key == *key).map(|sent| sent.count).sum();
                ensure!(
                    counted >= *received,
                    "{key} has come {received} times, and is counted {counted}"
                );
            }
            Ok(())
        };
        self.world.check(check());
    }
}
