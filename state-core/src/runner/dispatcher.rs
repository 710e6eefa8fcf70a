//! Finds the threads that are due, and dispatches each.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select_all};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::dispatch::Dispatch;
use super::settings::{AtWork, WorkerSettings};
use super::shares::{Due, Room, Shares};
use crate::drive::driver::without_unwinding;
use crate::error::Error;
use crate::exec::control::Control;
use crate::journal::row_keys::List;
use crate::run::CancelRequest;
use crate::schema::panics::lock;

/// How many due threads are read at once, and how many of them all are kept to choose from.
const PAGE: usize = 1_024;

/// After reading a backlog, the worker goes this many times as long without reading it again.
const REST_AFTER_SCAN: u32 = 20;

/// A dispatch's thread, and how it ended.
type Ended = (String, Result<(), Error>);

pub(super) struct Dispatcher {
    settings: Arc<WorkerSettings>,
    max_runs: usize,
    spare_runs: usize,
    poll: Duration,
    dispatches: JoinSet<Ended>,
    shares: Shares,
    /// The first threads of each caller, from the last time that more were due than had room.
    backlog: Vec<Due>,
    next_scan: Instant,
    /// The threads that this worker leaves to others, each until a time.
    shunned: HashMap<String, Instant>,
    next_poll: Instant,
}

impl Dispatcher {
    pub fn new(
        settings: Arc<WorkerSettings>,
        max_runs: usize,
        spare_runs: usize,
        poll: Duration,
    ) -> Self {
        let (dispatches, shares, backlog, shunned) = Default::default();
        let (next_scan, next_poll) = (Instant::now(), Instant::now());
        Self {
            settings,
            max_runs,
            spare_runs,
            poll,
            dispatches,
            shares,
            backlog,
            next_scan,
            shunned,
            next_poll,
        }
    }

    /// It never ends by itself.
    pub async fn serve(&mut self) -> Result<(), Error> {
        let settings = self.settings.clone();
        let bell = settings.threads.store.bell();
        let due = settings.lists().map(|graph| List::Due(graph).name());
        let topics = Vec::from_iter(due.chain([List::CancelRequests.name()]));
        let mut has_cancel_requests = true;
        loop {
            let rings = topics.iter().map(|topic| bell.next_ring(topic).map(|()| None).boxed());
            let mut news: Vec<BoxFuture<'_, Option<Ended>>> = rings.collect();
            // Cancel requests come first, so that frequent news of due threads cannot hide them.
            news.rotate_right(1);
            let is_poll = Instant::now() >= self.next_poll;
            if is_poll {
                self.next_poll = Instant::now() + self.poll;
                self.shunned.retain(|_, until| *until > Instant::now());
            }
            let mut looked = self.start_dispatches(is_poll).await;
            if is_poll || has_cancel_requests {
                looked = looked.and(self.pass_on_cancel_requests().await);
            }
            let _ = looked
                .inspect_err(|error| tracing::warn!(%error, "the worker could not read the store"));

            news.push(tokio::time::sleep_until(self.next_poll).map(|()| None).boxed());
            if !self.dispatches.is_empty() {
                news.push(self.dispatches.join_next().map(|ended| ended?.ok()).boxed());
            }
            let (ended, first, _) = select_all(news).await;
            has_cancel_requests = first == 0;
            ended.into_iter().for_each(|ended| self.end_dispatch(ended));
            while let Some(ended) = self.dispatches.try_join_next() {
                ended.into_iter().for_each(|ended| self.end_dispatch(ended));
            }
        }
    }

    /// Lets each run finish its step.
    pub async fn drain(mut self) {
        lock(&self.settings.at_work).values().for_each(|dispatch| dispatch.control.drain());
        while self.dispatches.join_next().await.is_some() {}
    }

    fn end_dispatch(&mut self, (thread, ended): Ended) {
        lock(&self.settings.at_work).remove(&thread);
        lock(&self.settings.suspects).remove(&thread);
        self.shares.end(&thread);
        if let Err(error) = ended {
            tracing::warn!(%error, thread, "the worker leaves a thread to others");
            let wait = if matches!(error, Error::Store(_)) {
                self.poll
            } else {
                self.settings.threads.lease
            };
            self.shunned.insert(thread, Instant::now() + wait);
        }
    }

    async fn start_dispatches(&mut self, checks_claims: bool) -> Result<(), Error> {
        let (settings, free) =
            (self.settings.clone(), self.max_runs.saturating_sub(self.dispatches.len()));
        if free == 0 {
            return Ok(());
        }
        let mut room = Room { free, spare: self.spare_runs, under_caps: HashMap::new() };
        for (graph, &cap) in &settings.caps {
            let claimed = settings.threads.count(List::Claimed(graph), cap).await?;
            room.under_caps.insert(graph, cap - claimed);
        }
        // A claim counts towards its graph's cap already, and its run has had its place.
        for graph in settings.lists().filter(|_| checks_claims) {
            let claims = self.first_on(List::Claimed(graph), graph, room.free).await?;
            room.free -= claims.len();
            claims.into_iter().for_each(|due| self.start_dispatch(due));
        }
        let (mut due, mut is_crowded) = (Vec::new(), false);
        for graph in settings.lists() {
            let wanted = room.for_graph(graph);
            if wanted > 0 {
                let first =
                    self.first_on(List::Due(graph), graph, wanted.saturating_add(1)).await?;
                is_crowded |= first.len() > wanted;
                due.extend(first);
            }
        }
        if is_crowded || due.len() > room.free.saturating_sub(room.spare) {
            due = self.share_out(due, room).await?;
        }
        due.into_iter().for_each(|due| self.start_dispatch(due));
        Ok(())
    }

    fn may_take(&self, thread: &str) -> bool {
        !lock(&self.settings.at_work).contains_key(thread) && !self.shunned.contains_key(thread)
    }

    /// The threads on a list that have waited longest, among those that this worker may take.
    async fn first_on(
        &self,
        list: List<'_>,
        graph: &str,
        wanted: usize,
    ) -> Result<Vec<Due>, Error> {
        let threads = &self.settings.threads;
        let limit = wanted.saturating_add(self.dispatches.len() + self.shunned.len());
        let rows = threads.listed(list, None, threads.clock_and_rng.now(), limit).await?;
        let rows = rows.into_iter().filter(|row| self.may_take(&row.thread)).take(wanted);
        Ok(rows.map(|row| Due::of(row, graph)).collect())
    }

    /// Chooses among the threads at the head of the lists, and the first of each caller behind them.
    async fn share_out(&mut self, first: Vec<Due>, room: Room<'_>) -> Result<Vec<Due>, Error> {
        if Instant::now() >= self.next_scan {
            self.scan_backlog().await?;
        }
        let mut waiting = first;
        waiting.append(&mut self.backlog);
        let mut seen = HashSet::new();
        waiting.retain(|due| self.may_take(&due.thread) && seen.insert(due.thread.clone()));
        let chosen = self.shares.choose(&mut waiting, room, self.settings.threads.now());
        self.backlog = waiting;
        Ok(chosen)
    }

    async fn scan_backlog(&mut self) -> Result<(), Error> {
        let (threads, began, mut all) = (&self.settings.threads, Instant::now(), Vec::<Due>::new());
        let now = threads.clock_and_rng.now();
        for graph in self.settings.lists() {
            let mut after = None;
            loop {
                let page = threads.listed(List::Due(graph), after, now, PAGE).await?;
                let is_last = page.len() < PAGE;
                all.extend(page.into_iter().map(|row| Due::of(row, graph)));
                if is_last {
                    break;
                }
                after = all.last().map(|due| (due.since, &*due.thread));
            }
        }
        all.sort();
        self.shares.keep_only(&all);
        self.backlog = Shares::shortlist(all, self.max_runs, PAGE);
        self.next_scan = Instant::now() + began.elapsed() * REST_AFTER_SCAN;
        Ok(())
    }

    fn start_dispatch(&mut self, due: Due) {
        let (settings, control) = (self.settings.clone(), Control::new());
        match lock(&self.settings.at_work).entry(due.thread.clone()) {
            Occupied(_) => return,
            Vacant(place) => place.insert(AtWork { control: control.clone(), run: None }),
        };
        self.shares.start(&due);
        let Due { thread, graph, .. } = due;
        self.dispatches.spawn(async move {
            let dispatch = Dispatch {
                settings: &settings,
                journal: settings.threads.journal(&thread),
                graph: &graph,
                control,
            };
            (thread, without_unwinding(dispatch.take()).await)
        });
    }

    async fn pass_on_cancel_requests(&self) -> Result<(), Error> {
        let threads = &self.settings.threads;
        if self.dispatches.is_empty() {
            return Ok(());
        }
        for row in threads
            .listed(List::CancelRequests, None, threads.clock_and_rng.now(), usize::MAX)
            .await?
        {
            if let Some(AtWork { control, run: Some(run) }) =
                lock(&self.settings.at_work).get(&row.thread)
                && row.value::<CancelRequest>().is_ok_and(|cancel| cancel.stops(*run))
            {
                control.cancel();
            }
        }
        Ok(())
    }
}
