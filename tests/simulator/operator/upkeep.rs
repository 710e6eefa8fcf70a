//! What is done to a thread between its calls, with no graph.

use state_core::{Error, Status};

use super::{Operator, threads};

impl Operator {
    pub(super) async fn prune(&self) {
        let pruned = self.journal.prune(1 + self.world.below(3) as u64).await;
        self.world.log(format!("prune: {pruned:?}"));
        match pruned {
            Err(Error::Busy { .. }) => {}
            pruned => (0..pruned.unwrap().min(1)).for_each(|_| self.world.saw("prune")),
        }
        self.compare_state().await;
    }

    pub(super) async fn back_up(&mut self) {
        self.world.log("back up".into());
        let export = self.journal.export().await.unwrap();
        let facts = self.world.facts();
        self.backup = Some((export, facts.history.timeline.clone(), facts.bank.decisions.clone()));
    }

    pub(super) async fn restore(&mut self) {
        let (export, timeline, decisions) = self.backup.clone().unwrap();
        self.compare_state().await;
        self.world.log("restore".into());
        self.journal.delete().await.unwrap();
        threads(&self.world, self.store.clone()).import(export).await.unwrap();
        let was_running = self.journal.info().await.unwrap().status == Status::Running;
        let mut facts = self.world.facts();
        (facts.history.timeline, facts.bank.decisions) = (timeline, decisions);
        facts.epoch += 1;
        (facts.was_restored, facts.crashed_since_restore) = (true, was_running);
        facts.saw("restore");
    }
}
