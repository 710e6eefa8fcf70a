//! What is done to a thread between its calls, with no graph.

use state_core::{Error, Status};
use state_store::Keys;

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

    pub(super) async fn erase(&self) {
        let erased = self.journal.erase().await;
        self.world.log(format!("erase: {erased:?}"));
        match erased {
            Err(Error::Busy { .. }) => {}
            erased => erased.map(|()| self.world.saw("erase")).unwrap(),
        }
        self.compare_state().await;
        self.verify().await;
    }

    /// A finished thread's copy has its state and its files. An unfinished one could redeem an approval twice.
    pub(super) async fn copy(&self, status: Status) {
        let copy = match self.journal.copy_to(&format!("{} copy", self.journal.id())).await {
            Err(Error::RunInProgress { .. }) if status != Status::Done => return,
            copied => copied.unwrap(),
        };
        assert_eq!(status, Status::Done, "an unfinished thread was copied");
        let state = copy.view(None).await.unwrap().state;
        let verdict = self.world.facts().history.compare(&state);
        self.world.check(verdict);
        if let Some(scan) = serde_json::from_value(state["scan"].clone()).unwrap() {
            assert_eq!(copy.load(&scan).await.unwrap(), self.journal.load(&scan).await.unwrap());
        }
        self.verify().await;
        copy.delete().await.unwrap();
        self.world.saw("copy");
    }

    /// Encrypts a plain store, or rotates its key. The old ones go once nothing needs them.
    pub(super) async fn change_key(&mut self) {
        self.key_changes += 1;
        let newest = self.key_changes;
        let all = (0..newest).fold(Keys::new([newest; 32]), |keys, old| keys.and([old; 32]));
        let left = self.restart_with(all.accept_plain()).reencrypt().await.unwrap().pop();
        self.world.log(format!("key {newest}: {left:?}"));
        match left {
            None => drop(self.restart_with(Keys::new([newest; 32]))),
            Some((_, error)) => assert!(matches!(error, Error::Busy { .. }), "{error}"),
        }
        self.world.saw(if newest == 1 { "encryption" } else { "rotation" });
        self.verify().await;
    }

    fn restart_with(&mut self, keys: Keys) -> state_core::Threads {
        self.world.facts().keys = Some(keys);
        let threads = threads(&self.world, self.store.clone());
        (self.journal, self.processes) = (threads.journal(self.journal.id()), Default::default());
        threads
    }

    pub(super) async fn verify(&self) {
        let faults = threads(&self.world, self.store.clone()).verify().await.unwrap();
        self.world.check(faults.first().map_or(Ok(()), |(_, fault)| Err(fault.to_string())));
    }

    pub(super) async fn back_up(&mut self) {
        self.world.log("back up".into());
        let export = self.journal.export().await.unwrap();
        let facts = self.world.facts();
        let (timeline, decisions) = (facts.history.timeline.clone(), facts.bank.decisions.clone());
        self.backup = Some((export, timeline, decisions, facts.crashed_since_restore));
    }

    pub(super) async fn restore(&mut self) {
        let (export, timeline, decisions, had_crashed) = self.backup.clone().unwrap();
        self.compare_state().await;
        self.world.log("restore".into());
        self.journal.delete().await.unwrap();
        threads(&self.world, self.store.clone()).import(export).await.unwrap();
        let was_running = self.journal.info().await.unwrap().status == Status::Running;
        let mut facts = self.world.facts();
        (facts.history.timeline, facts.bank.decisions) = (timeline, decisions);
        facts.epoch += 1;
        (facts.was_restored, facts.crashed_since_restore) = (true, was_running || had_crashed);
        facts.saw("restore");
    }
}
