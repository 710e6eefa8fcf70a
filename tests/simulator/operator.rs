//! The people around a thread, who do all that can be done to it, in any order.

mod answers;
mod index;
mod upkeep;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use state_core::prelude::*;
use state_core::store::{Acquire, Batch, QuestionQuery, QuestionRow, Store};
use state_core::{CallStatus, Error, Export, Journal, RunStatus, Status, StepKind, WhenBusy};

use crate::agent;
use crate::bank::Decision;
use crate::graphs::Shape;
use crate::history::Timeline;
use crate::hosts::{Action, Build, Call, Deployed, Ended, Release};
use crate::ledger::{overwritten, summed};
use crate::process::{Connection, Fuse, Mishap, Pulse};
use crate::world::World;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Version {
    renamed: bool,
    overwrites: bool,
    in_cents: bool,
}

#[derive(Default)]
struct Process {
    pulse: Pulse,
    apps: HashMap<Version, Rc<dyn Deployed>>,
}

/// The last says whether a crash had fixed the keys of its open step.
type Backup = (Export, Timeline, Vec<(String, Decision)>, bool);
type Stored = Option<(Status, Vec<(u64, Vec<u8>)>, Vec<(String, Vec<u8>)>, Vec<QuestionRow>)>;

pub struct Operator {
    world: World,
    store: Arc<dyn Store>,
    journal: Journal,
    shape: Arc<Shape>,
    version: Version,
    builds: HashMap<Version, Box<dyn Build>>,
    processes: [Process; 2],
    /// The process that takes most calls.
    preferred: usize,
    backup: Option<Backup>,
    has_lost_a_worker: bool,
    people: u32,
    key_changes: u8,
}

fn threads(world: &World, store: Arc<dyn Store>) -> Threads {
    let (world, keys) = (world.clone(), world.facts().keys.clone());
    let threads = keys.into_iter().fold(Threads::from(store), Threads::encrypted);
    threads.clock(move || UNIX_EPOCH + Duration::from_millis(world.facts().now))
}

impl Operator {
    pub fn new(world: &World, store: Arc<dyn Store>, id: String) -> Self {
        let (shape, journal) =
            (Arc::new(Shape::random(world, "")), threads(world, store.clone()).journal(id));
        world.log(format!("{shape:?}"));
        let (version, builds, processes, preferred, backup) = Default::default();
        Self {
            world: world.clone(),
            store,
            journal,
            shape,
            version,
            builds,
            processes,
            preferred,
            backup,
            has_lost_a_worker: false,
            people: 0,
            key_changes: 0,
        }
    }

    pub async fn live(mut self) {
        // The lists are then kept by each change, and never made afresh.
        threads(&self.world, self.store.clone()).build_index().await.unwrap();
        if self.world.one_in(4) {
            self.change_key().await;
        }
        for _ in 0..2 + self.world.below(6 * self.world.size()) {
            self.meddle().await;
            self.compare_index().await;
            if self.world.facts().broken.is_some() {
                return;
            }
        }
        self.calm_down().await;
        self.compare_state().await;
        self.compare_memory().await;
        self.compare_index().await;
        self.verify().await;
        // Each later seed on this store would verify and re-encrypt these again.
        self.journal.delete().await.unwrap();
        for id in self.store.owners(String::new(), usize::MAX).await.unwrap() {
            threads(&self.world, self.store.clone()).journal(id).delete().await.unwrap();
        }
    }

    async fn meddle(&mut self) {
        let world = self.world.clone();
        let Ok(info) = self.journal.info().await else {
            return drop(self.call(Action::Run, false).await);
        };
        // A worker that was lost is often followed by others, which count its tries.
        if std::mem::take(&mut self.has_lost_a_worker) && world.one_in(2) {
            for _ in 0..2 {
                drop(self.call(Action::Serve(None), false).await);
            }
            return;
        }
        let any_step = info.steps.start + world.below(info.steps.clone().count()) as u64;
        match world.below(29) {
            0 | 1 => self.deploy(),
            2 | 3 => {
                world.log("two minutes pass".into());
                world.facts().now += 120_000;
            }
            4 => drop(self.call(Action::Fork(any_step), !world.one_in(4)).await),
            5 => {
                drop(self.call([Action::Run, Action::Edit][world.below(2)], world.one_in(2)).await)
            }
            6 => {
                self.prune().await;
                self.copy(info.status).await;
            }
            7..10 if self.backup.is_none() || world.one_in(4) => self.back_up().await,
            7..10 => self.restore().await,
            10 if info.status == Status::Done => self.relive().await,
            11 | 12 if self.reach_inside(info.steps.start).await => {}
            13 | 14 => {
                let policy =
                    [WhenBusy::Queue, WhenBusy::Interrupt, WhenBusy::RollBack][world.below(3)];
                drop(self.call(Action::Serve(Some(policy)), false).await);
                // Its request may be waiting now, and must not run under code that means another thing by it.
                if world.one_in(4) {
                    self.deploy();
                }
            }
            15 if world.one_in(2) => drop(self.call(Action::Abandon, true).await),
            16 => self.erase().await,
            17 if world.one_in(2) => self.change_key().await,
            18 if world.one_in(2) => self.send_bad_input().await,
            _ if info.status == Status::Done => drop(self.call(Action::Run, false).await),
            _ => {
                self.answer().await;
                let was_resumed = world.facts().resumed.is_some();
                match world.one_in(4) || was_resumed && world.one_in(2) {
                    true => drop(self.call(Action::Serve(None), false).await),
                    false => drop(self.call(Action::Resume, world.one_in(20)).await),
                }
            }
        }
    }

    /// It must be refused, and cost the thread none of its questions and saved results.
    async fn send_bad_input(&mut self) {
        let (before, app) = (self.stored().await, self.app(self.preferred));
        let ended = app.run_on_bad_input().await;
        self.world.log(format!("a bad input: {}", describe(&ended)));
        let verdict = match ended {
            Ok(_) => Err("a bad input is taken".into()),
            Err(_) if self.stored().await != before => Err("a bad input changed the store".into()),
            Err(error) => {
                self.world.saw(&error.kind());
                Ok(())
            }
        };
        self.world.check(verdict);
    }

    /// Edits a subgraph or forks from one, if there is one.
    async fn reach_inside(&mut self, first_step: u64) -> bool {
        let mut actions = Vec::new();
        for (at, call) in self.journal.open_calls().await.unwrap().iter().enumerate() {
            let is_editable = call.status == CallStatus::Open
                && call.calls.last().is_some_and(|key| key != agent::KEY);
            actions.extend(is_editable.then_some(Action::EditInside(at)));
        }
        for entry in self.journal.history(first_step + 1, usize::MAX).await.unwrap() {
            for (at, call) in entry.calls.iter().enumerate().filter(|(_, c)| !c.steps.is_empty()) {
                let inner = self.world.below(call.steps.len()) as u64;
                actions.push(Action::ForkInside { step: entry.step, call: at, at: inner });
            }
        }
        let Some(action) = self.world.facts().rng.choice(actions) else { return false };
        drop(self.call(action, !self.world.one_in(4)).await);
        true
    }

    /// Whatever has happened, answers and resumes bring the run to its end.
    async fn calm_down(&mut self) {
        self.world.facts().is_calm = true;
        for _ in 0..300 {
            let action = match self.journal.info().await.map(|info| info.status) {
                _ if self.has_queue().await => Action::Serve(None),
                Ok(Status::Done) => return,
                Ok(_) => Action::Resume,
                Err(_) => Action::Run,
            };
            self.answer().await;
            match self.call(action, false).await {
                Err(error) if is_misfit(&error) => {
                    self.version.overwrites ^= true;
                    // Saved writes of both versions can lie in different subgraphs.
                    if self.world.one_in(8) {
                        drop(self.call(Action::Run, true).await);
                    }
                }
                // The approval was claimed for another amount, and the bank never heard of it.
                Err(Error::CallChanged { .. }) => drop(self.call(Action::Run, true).await),
                _ => {}
            }
        }
        self.world.check(Err("the run never ends".into()));
    }

    async fn has_queue(&self) -> bool {
        let runs = self.journal.runs(None, usize::MAX).await.unwrap();
        let is_waiting = |status| matches!(status, RunStatus::Queued | RunStatus::SetAside);
        runs.iter().any(|run| is_waiting(run.status) && run.steps.is_empty())
    }

    async fn has_order_to_stop(&self) -> bool {
        let runs = self.journal.runs(None, usize::MAX).await.unwrap();
        runs.iter()
            .any(|run| !run.is_over() && run.steps.is_empty() && run.when_busy != WhenBusy::Queue)
    }

    /// Lets a dead process's lease and claim run out, since a worker takes over from nobody.
    async fn outlast_holder(&self) {
        let (mut request, mut batch) = (Acquire::default(), Batch::default());
        (request.thread, request.token, request.take_over) =
            (self.journal.id().into(), "x".into(), true);
        (batch.thread, batch.token, batch.release) = (self.journal.id().into(), "x".into(), true);
        self.store.acquire(request).await.unwrap();
        self.store.write(batch).await.unwrap();
        self.world.facts().now += 11_000;
    }

    /// Brings a restored thread to the same step by another way, behind the first process's back.
    async fn relive(&mut self) {
        self.back_up().await;
        for lap in 0..3 {
            self.preferred = lap % 2;
            drop(self.call(Action::Run, false).await);
            self.answer().await;
            drop(self.call(Action::Resume, false).await);
            if lap == 0 {
                self.restore().await;
            }
        }
    }

    fn deploy(&mut self) {
        match self.world.below(4) {
            0 => self.version.renamed = true,
            1 => self.version.in_cents = true,
            _ => self.version.overwrites ^= true,
        }
        self.world.log(format!("deploy {:?}", self.version));
    }

    fn app(&mut self, process: usize) -> Rc<dyn Deployed> {
        let Self { world, shape, version, journal, builds, .. } = self;
        let Process { pulse, apps } = &mut self.processes[process];
        let app = apps.entry(*version).or_insert_with(|| {
            let connection = Connection { store: self.store.clone(), pulse: pulse.clone() };
            let build = builds.entry(*version).or_insert_with(|| match version.overwrites {
                true => Box::new(Release::<overwritten::Books>::of(
                    shape,
                    version.renamed,
                    version.in_cents,
                )),
                false => {
                    Box::new(Release::<summed::Books>::of(shape, version.renamed, version.in_cents))
                }
            });
            build.deploy(&threads(world, Arc::new(connection)), journal.id(), world, pulse)
        });
        app.clone()
    }

    /// Tries again with `take_over` if a dead process holds the thread.
    async fn call(&mut self, action: Action, discard: bool) -> Ended {
        if action.is_fork() {
            self.compare_state().await;
        }
        let has_own_host = matches!(action, Action::Serve(_) | Action::Abandon);
        if has_own_host {
            self.outlast_holder().await;
        }
        // A request abandons a run that has failed, if no other.
        let is_request =
            matches!(action, Action::Serve(policy) if policy.is_some() || self.has_queue().await);
        let (discard, is_remote) = (discard || is_request, !has_own_host && self.world.one_in(4));
        let is_over_http = match action {
            Action::Serve(None) => self.world.facts().resumed.is_some(),
            Action::Serve(Some(_)) => self.world.one_in(4),
            _ => false,
        };
        self.world.facts().resumed.take_if(|_| action != Action::Serve(None));
        let call = Call { action, discard, take_over: false, is_remote, is_over_http };
        match self.try_call(call).await {
            Err(Error::Busy { .. }) => self.try_call(Call { take_over: true, ..call }).await,
            ended => ended,
        }
    }

    async fn try_call(&mut self, call: Call) -> Ended {
        let (world, process) =
            (self.world.clone(), self.preferred ^ usize::from(self.world.one_in(6)));
        let fuse = world.trouble(3).then(|| Fuse {
            mishap: [Mishap::Crash, Mishap::Crash, Mishap::Outage, Mishap::Freeze][world.below(4)],
            calls_left: world.below(8),
            lands: world.one_in(2),
        });
        world.log(format!("process {process}: {call:?}, {fuse:?}"));
        let (app, pulse) = (self.app(process), self.processes[process].pulse.clone());
        let before = self.stored().await;
        let was = self.expect(call);
        pulse.set_fuse(fuse);
        let mut running = app.call(call);
        let ended = tokio::select! {
            biased;
            () = pulse.halted() => None,
            ended = &mut running => Some(ended),
        };
        let mishap = fuse.filter(|_| pulse.set_fuse(None).is_none()).map(|fuse| fuse.mishap);
        self.has_lost_a_worker = mishap.is_some() && matches!(call.action, Action::Serve(_));
        world.facts().lost_workers += u32::from(self.has_lost_a_worker);
        let ended = match (mishap, ended) {
            (Some(Mishap::Crash), _) => {
                world.saw("crash");
                drop(running);
                self.processes[process] = Process::default();
                Ok(None)
            }
            (_, Some(ended)) => ended,
            (_, None) => {
                world.saw("second holder");
                let second =
                    Call { action: Action::Resume, discard: false, take_over: true, ..call };
                world.facts().shown = None;
                let ended = self.app(1 - process).call(second).await;
                world.log(format!("  the second holder: {}", describe(&ended)));
                // A fork that froze before it was stored is still to come.
                world.facts().epoch += u32::from(call.action.is_fork());
                pulse.thaw();
                running.await
            }
        };
        world.log(format!("  {mishap:?}: {}", describe(&ended)));
        match &ended {
            Err(Error::Cancelled { .. }) if self.has_order_to_stop().await => {
                world.facts().history.end_call(true);
                world.saw("halted resume");
            }
            _ => self.note_end(call, mishap, &ended),
        }
        if let (None, Err(error)) = (mishap, &ended)
            && matches!(
                error,
                Error::Busy { .. } | Error::PendingWork { .. } | Error::Misfit { .. }
            )
        {
            self.check_refusal(call, error, before, was).await;
        }
        self.catch_up().await;
        // A call that was frozen can make its discard after the second holder's steps.
        self.world.facts().history.timeline.may_discard |=
            call.discard && mishap == Some(Mishap::Freeze);
        ended
    }

    /// Tells the model what the call allows. Returns the epoch before.
    fn expect(&self, call: Call) -> u32 {
        let mut facts = self.world.facts();
        let was = facts.epoch;
        facts.epoch += u32::from(call.action.is_fork());
        facts.history.timeline.may_discard |= call.discard;
        let timeline = &mut facts.history.timeline;
        timeline.must_roll_back = call.action == Action::Serve(Some(WhenBusy::RollBack));
        match call.action {
            Action::Fork(step) => timeline.fork_from = step,
            Action::ForkInside { step, .. } => {
                timeline.fork_from = step - 1;
                timeline.receipts.clear();
            }
            _ => {}
        }
        // Only the local host returns its pause.
        facts.shown.take_if(|_| call.is_remote || matches!(call.action, Action::Serve(_)));
        was
    }

    fn note_end(&self, call: Call, mishap: Option<Mishap>, ended: &Ended) {
        let mut facts = self.world.facts();
        // These two stop every task where it stands, even one that is about to return.
        let halted = matches!(ended, Err(Error::Misfit { .. } | Error::CallChanged { .. }));
        facts.history.end_call(mishap.is_some() || halted);
        facts.history.timeline.must_roll_back &= mishap.is_none();
        facts.crashed_since_restore |= facts.was_restored && mishap.is_some();
        facts.shown.take_if(|_| mishap.is_some());
        let noted = [
            (mishap == Some(Mishap::Outage), "outage"),
            (call.is_remote, "remote call"),
            (matches!(call.action, Action::Serve(_)), "served call"),
            (ended.is_ok() && call.action.is_fork(), "fork"),
            (ended.is_ok() && call.action == Action::Edit, "edit"),
            (ended.is_ok() && matches!(call.action, Action::EditInside(_)), "inner edit"),
            (ended.is_ok() && matches!(call.action, Action::ForkInside { .. }), "inner fork"),
        ];
        noted.into_iter().filter(|note| note.0).for_each(|(_, what)| facts.saw(what));
        match ended {
            Ok(Some(pause)) => {
                let inner = pause.breakpoints.iter().flat_map(|at| &at.next);
                let nodes =
                    pause.next.iter().chain(inner).map(|task| task.node.replace("_new", ""));
                facts.shown.iter_mut().for_each(|shown| shown.extend(nodes.clone()));
                pause.breakpoints.iter().for_each(|_| facts.saw("breakpoint"));
            }
            Ok(None) => {}
            Err(error) => {
                facts.saw(&error.kind());
                let is_lost = matches!(
                    error,
                    Error::Store(_) | Error::LeaseLost { .. } | Error::NotFound { .. }
                );
                // A second holder that fails too takes away the text of the first one's error.
                let is_superseded = error.to_string().contains("whose text is in the thread's row");
                let causes = [
                    "bad luck",
                    "rejected another attempt",
                    "its process died",
                    "is over",
                    "before a deploy renamed",
                ];
                let is_fair =
                    matches!(&*error.kind(), "busy" | "pending_work" | "call_changed" | "changed")
                        || is_misfit(error)
                        || causes.iter().any(|cause| error.to_string().contains(cause))
                        || (is_lost || is_superseded) && mishap.is_some();
                facts.check(if is_fair { Ok(()) } else { Err(format!("no cause for: {error}")) });
            }
        }
    }

    async fn check_refusal(&self, call: Call, error: &Error, before: Stored, epoch: u32) {
        let mut after = self.stored().await;
        // A subgraph is found not to fit only once its caller runs, and by then the call has begun.
        let has_begun = matches!(error, Error::Misfit { changes, .. } if changes.iter().any(|c| c.contains("subgraph")));
        if has_begun || matches!(call.action, Action::Serve(_)) {
            return;
        }
        // A remote call is taken in first, and a worker refuses it later.
        if let (Some(after), Some(before), true) = (&mut after, &before, call.is_remote) {
            after.0 = before.0;
        }
        self.world.facts().epoch = epoch;
        self.world.check(match before == after {
            true => Ok(()),
            false => Err(format!("a refused call changed the store: {error}")),
        });
    }

    async fn stored(&self) -> Stored {
        let (store, id) = (&self.store, self.journal.id());
        let info = store.thread(id).await.unwrap().filter(|info| !info.steps.is_empty())?;
        let mut notes = store.notes(id, "").await.unwrap();
        notes.sort();
        let newest = store.records(id, info.steps.end - 1..info.steps.end).await.unwrap();
        Some((info.status, newest, notes, store.questions(QuestionQuery::All(id)).await.unwrap()))
    }

    /// Shows the model the steps that it has not seen.
    async fn catch_up(&self) {
        let from = self.world.facts().history.timeline.next_step;
        let entries = match self.journal.history(from, usize::MAX).await {
            Err(Error::NotFound { .. }) => return,
            entries => entries.unwrap(),
        };
        for entry in &entries {
            let log = match entry.kind {
                StepKind::Abandon => {
                    self.journal.view(Some(entry.step)).await.unwrap().state["log"].clone()
                }
                _ => Default::default(),
            };
            if entry.kind == StepKind::Abandon {
                // A rollback fails if a prune or an erasure has taken the step that it needs.
                let runs = self.journal.runs(None, usize::MAX).await.unwrap();
                let has_failed = runs
                    .last()
                    .is_some_and(|run| matches!(run.error, Some(Error::NotFound { .. })));
                self.world.facts().history.timeline.must_roll_back &= !has_failed;
            }
            let cents = if self.version.in_cents { 100 } else { 1 };
            let followed = self.world.facts().history.follow(entry, &log, cents);
            match followed {
                Ok(noted) => noted.into_iter().for_each(|what| self.world.saw(what)),
                Err(complaint) => return self.world.check(Err(complaint)),
            }
            for node in entry.reads.keys() {
                let read = self.journal.evidence(entry.step, node).await.unwrap().unwrap();
                let verdict = self.world.facts().history.compare_evidence(entry, &read);
                self.world.check(verdict);
                self.world.saw("evidence");
            }
        }
        if entries.iter().any(|entry| entry.kind != StepKind::Migration) {
            self.world.facts().history.timeline.may_discard = false;
        }
    }

    /// A wrong value stays wrong, so this need only come before a step is lost from sight.
    async fn compare_state(&self) {
        let view = self.journal.view(None).await.unwrap();
        let verdict = self.world.facts().history.compare(&view.state);
        self.world.check(verdict);
    }

    async fn compare_memory(&self) {
        let memory = threads(&self.world, self.store.clone()).memory::<Vec<String>>(["shared"]);
        let mut stored = memory.get("writes").await.unwrap().map_or(Vec::new(), |item| item.value);
        let (count, facts) = (stored.len(), &mut *self.world.facts());
        stored.sort();
        stored.dedup();
        let is_sound =
            stored.len() == count && facts.remembered.iter().all(|write| stored.contains(write));
        facts.check(is_sound.then_some(()).ok_or(format!("memory has {count} writes: {stored:?}")));
    }
}

fn is_misfit(error: &Error) -> bool {
    matches!(error, Error::Misfit { .. })
}

fn describe(ended: &Ended) -> String {
    match ended {
        Ok(Some(pause)) => format!("paused, with {} questions", pause.questions.len()),
        Ok(None) => "ended".into(),
        Err(error) => error.to_string(),
    }
}
