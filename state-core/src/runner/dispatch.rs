//! Finds the threads that are due, and gives each a turn.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select_all};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::staff::{AtWork, Staff};
use super::turn::Turn;
use crate::drive::driver::without_unwinding;
use crate::error::Error;
use crate::exec::control::Control;
use crate::journal::docket::Halt;
use crate::journal::row_keys::List;
use crate::session::writer::lock;

/// A turn's thread, and how it ended.
type Ended = (String, Result<(), Error>);

pub(super) struct Dispatcher {
    staff: Arc<Staff>,
    max_runs: usize,
    poll: Duration,
    turns: JoinSet<Ended>,
    /// The threads that this worker leaves to others, each until a time.
    shunned: HashMap<String, Instant>,
    next_poll: Instant,
}

impl Dispatcher {
    pub fn new(staff: Arc<Staff>, max_runs: usize, poll: Duration) -> Self {
        let (turns, shunned) = Default::default();
        Self { staff, max_runs, poll, turns, shunned, next_poll: Instant::now() }
    }

    /// It never ends by itself.
    pub async fn serve(&mut self) -> Result<(), Error> {
        let staff = self.staff.clone();
        let bell = staff.threads.row_store()?.bell();
        let due = staff.graphs.keys().map(|graph| List::Due(graph).name());
        let topics = Vec::from_iter(due.chain([List::Halts.name()]));
        let mut has_halts = true;
        loop {
            let rings = topics.iter().map(|topic| bell.next_ring(topic).map(|()| None).boxed());
            let mut news: Vec<BoxFuture<'_, Option<Ended>>> = rings.collect();
            // First, so that a stream of other news cannot hide it.
            news.rotate_right(1);
            let is_poll = Instant::now() >= self.next_poll;
            if is_poll {
                self.next_poll = Instant::now() + self.poll;
                self.shunned.retain(|_, until| *until > Instant::now());
            }
            let mut looked = self.start_turns(is_poll).await;
            if is_poll || has_halts {
                looked = looked.and(self.pass_on_halts().await);
            }
            let _ = looked
                .inspect_err(|error| tracing::warn!(%error, "the worker could not read the store"));

            news.push(tokio::time::sleep_until(self.next_poll).map(|()| None).boxed());
            if !self.turns.is_empty() {
                news.push(self.turns.join_next().map(|ended| ended?.ok()).boxed());
            }
            let (ended, first, _) = select_all(news).await;
            has_halts = first == 0;
            ended.into_iter().for_each(|ended| self.end_turn(ended));
            while let Some(ended) = self.turns.try_join_next() {
                ended.into_iter().for_each(|ended| self.end_turn(ended));
            }
        }
    }

    /// Lets each run finish its step.
    pub async fn drain(mut self) {
        lock(&self.staff.at_work).values().for_each(|turn| turn.control.drain());
        while self.turns.join_next().await.is_some() {}
    }

    fn end_turn(&mut self, (thread, ended): Ended) {
        lock(&self.staff.at_work).remove(&thread);
        if let Err(error) = ended {
            tracing::warn!(%error, thread, "the worker leaves a thread to others");
            let wait =
                if matches!(error, Error::Store(_)) { self.poll } else { self.staff.threads.lease };
            self.shunned.insert(thread, Instant::now() + wait);
        }
    }

    /// Those that have waited longest go first, whichever graph they are of.
    async fn start_turns(&mut self, checks_claims: bool) -> Result<(), Error> {
        let (staff, free) = (self.staff.clone(), self.max_runs.saturating_sub(self.turns.len()));
        let (threads, mut due) = (&staff.threads, Vec::new());
        for graph in staff.graphs.keys().filter(|_| free > 0) {
            let room = match staff.caps.get(graph) {
                Some(&cap) => (cap - threads.count(List::Claimed(graph), cap).await?).min(free),
                None => free,
            };
            let checks = if checks_claims { free } else { 0 };
            for (list, wanted) in [(List::Due(graph), room), (List::Claimed(graph), checks)] {
                if wanted == 0 {
                    continue;
                }
                let limit = wanted.saturating_add(self.turns.len() + self.shunned.len());
                let mut rows = threads.listed(list, None, threads.ambient.now(), limit).await?;
                let at_work = lock(&staff.at_work);
                rows.retain(|row| {
                    !at_work.contains_key(&row.thread) && !self.shunned.contains_key(&row.thread)
                });
                due.extend(
                    rows.into_iter().take(wanted).map(|row| (row.rank(), row.thread, graph)),
                );
            }
        }
        due.sort();
        for (_, thread, graph) in due.into_iter().take(free) {
            self.start_turn(thread, graph.clone());
        }
        Ok(())
    }

    fn start_turn(&mut self, thread: String, graph: String) {
        let (staff, control) = (self.staff.clone(), Control::new());
        match lock(&self.staff.at_work).entry(thread.clone()) {
            Occupied(_) => return,
            Vacant(place) => place.insert(AtWork { control: control.clone(), run: None }),
        };
        self.turns.spawn(async move {
            let turn = Turn {
                staff: &staff,
                journal: staff.threads.journal(&thread),
                graph: &graph,
                control,
            };
            (thread, without_unwinding(turn.take()).await)
        });
    }

    async fn pass_on_halts(&self) -> Result<(), Error> {
        let threads = &self.staff.threads;
        if self.turns.is_empty() {
            return Ok(());
        }
        for row in threads.listed(List::Halts, None, threads.ambient.now(), usize::MAX).await? {
            if let Some(AtWork { control, run: Some(run) }) =
                lock(&self.staff.at_work).get(&row.thread)
                && row.value::<Halt>().is_ok_and(|halt| halt.stops(*run))
            {
                control.cancel();
            }
        }
        Ok(())
    }
}
