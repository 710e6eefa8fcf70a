//! Forgetting a thread's old steps.

use super::image::{self, Image};
use super::store::{Acquire, Batch, ThreadInfo};
use super::thread::Journal;
use crate::error::Error;
use crate::schema::json::numbers;

impl Journal {
    /// Forgets all but the last `keep` steps (at least one), and says how many went.
    ///
    /// The state, pending tasks, questions and approvals stay.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] while a run holds the thread.
    pub async fn prune(&self, keep: u64) -> Result<u64, Error> {
        let (holding, info) = self.hold(Acquire::default()).await?;
        let first = info.steps.end.saturating_sub(keep.max(1));
        let pruned = async {
            if first <= info.steps.start {
                return Ok(0);
            }
            let mut records = Vec::new();
            let kept = image::read(self.store()?, &self.id, first..first + 1).await?;
            for (step, mut record, _) in
                kept.into_iter().filter(|(_, record, _)| record.base.is_none())
            {
                self.refuse_to_round(&info, step).await?;
                let before = Image::load(self.store()?, &info, Some(step - 1)).await?;
                record.base = Some(before.base);
                record.graph.get_or_insert(before.graph);
                record.terms.get_or_insert(before.terms);
                records.push((step, record.seal(step)?));
            }
            let base = Some(info.base.max(first));
            holding
                .lease
                .write(Batch { records, prune_before: Some(first), base, ..Batch::default() })
                .await?;
            Ok(first - info.steps.start)
        };
        let pruned = pruned.await;
        holding.end(pruned).await
    }

    /// Format 1 took numbers of any length from a build with serde_json's `arbitrary_precision`.
    /// A prune rewrites what leads up to `step`, and any other build would round them.
    async fn refuse_to_round(&self, info: &ThreadInfo, step: u64) -> Result<(), Error> {
        let base = image::base_of(self.store()?, info, step).await?;
        for page in image::pages(base..step + 1) {
            for (at, bytes) in self.store()?.records(&self.id, page).await.map_err(Error::store)? {
                let json = bytes.splitn(3, |&byte| byte == b':').last().unwrap_or_default();
                if let Some(number) = numbers::first_rounded(json) {
                    return Err(Error::Invalid(format!(
                        "step {at} of thread {:?} holds the number {number:.40}, which this program \
                         would round; prune it from one that has serde_json's `arbitrary_precision`",
                        self.id
                    )));
                }
            }
        }
        Ok(())
    }
}
