//! A store that lasts as long as the process.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use super::clock_and_rng::millis;
use super::contract::{Acquire, Acquired, Batch, QuestionQuery, QuestionRow, Status, Store};
use super::contract::{StoreFuture, ThreadInfo, Written};
use super::memory_rows::MemoryRows;
use super::rows::{Bell, ListQuery, Row, RowChanges};

/// A [`Store`] in memory. Its clones share their threads.
#[derive(Clone)]
pub struct MemoryStore(Arc<Mutex<Tables>>, Arc<Bell>);

impl Default for MemoryStore {
    fn default() -> Self {
        let bell = Bell::default();
        bell.set_hears_all(true);
        Self(Arc::default(), bell.into())
    }
}

#[derive(Default)]
struct Tables {
    threads: BTreeMap<String, Thread>,
    graphs: HashMap<String, Vec<u8>>,
    /// Each result with its expiry, and the keys in the order that they expire.
    cache: HashMap<String, (Vec<u8>, u64)>,
    expiries: BTreeSet<(u64, String)>,
    rows: MemoryRows,
}

impl Tables {
    /// Stores all the answers, or none.
    fn answer(&mut self, thread: &str, answers: Vec<QuestionRow>) -> bool {
        let Some(Thread { questions, .. }) = self.threads.get_mut(thread) else {
            return answers.is_empty();
        };
        let all_fit = answers.iter().all(|given| {
            questions
                .get(&given.id)
                .is_some_and(|row| row.open && row.answer.is_none() && row.digest == given.digest)
        });
        for given in answers.into_iter().filter(|_| all_fit) {
            questions.entry(given.id).and_modify(|row| row.answer = given.answer);
        }
        all_fit
    }

    fn delete(&mut self, thread: &str) -> bool {
        self.threads.remove(thread).is_some() | self.rows.remove_all(thread)
    }
}

#[derive(Default)]
struct Thread {
    info: ThreadInfo,
    token: Option<String>,
    expires: Option<Instant>,
    records: BTreeMap<u64, Vec<u8>>,
    notes: BTreeMap<String, Vec<u8>>,
    questions: BTreeMap<String, QuestionRow>,
    /// So that closing a step does not visit every question ever asked.
    open: BTreeSet<String>,
}

impl std::fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("MemoryStore")
    }
}

impl MemoryStore {
    fn with<'a, T: Send + 'a>(&self, act: impl FnOnce(&mut Tables) -> T) -> StoreFuture<'a, T> {
        let result = act(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
        Box::pin(std::future::ready(Ok(result)))
    }

    fn read<'a, T: Default + Send + 'a>(
        &self,
        id: &str,
        read: impl FnOnce(&mut Thread) -> T,
    ) -> StoreFuture<'a, T> {
        self.with(|tables| tables.threads.get_mut(id).map(read).unwrap_or_default())
    }
}

impl Thread {
    fn info(&self) -> ThreadInfo {
        let held = self.token.is_some() && self.expires.is_none_or(|at| Instant::now() < at);
        let first = self.records.first_key_value().map_or(0, |(step, _)| *step);
        ThreadInfo { held, steps: first..self.end(), ..self.info.clone() }
    }

    fn end(&self) -> u64 {
        self.records.last_key_value().map_or(0, |(step, _)| step + 1)
    }

    fn extend_lease(&mut self, duration: Option<Duration>) {
        self.expires = duration.and_then(|duration| Instant::now().checked_add(duration));
    }

    fn open_questions(&self) -> impl Iterator<Item = &QuestionRow> {
        self.open.iter().filter_map(|id| self.questions.get(id))
    }

    fn apply(&mut self, batch: Batch) {
        self.records.extend(batch.records);
        if let Some(step) = batch.prune_before {
            self.records = self.records.split_off(&step);
        }
        self.info.base = batch.base.unwrap_or(self.info.base);
        for mut row in batch.questions {
            if std::mem::take(&mut row.keeps_answer) {
                row.answer =
                    self.questions.remove(&row.id).and_then(|old| old.answer).or(row.answer);
            }
            if row.open {
                self.open.insert(row.id.clone());
            } else {
                self.open.remove(&row.id);
            }
            self.questions.insert(row.id.clone(), row);
        }
        if batch.close_step {
            self.notes.clear();
            for id in std::mem::take(&mut self.open) {
                self.questions.entry(id).and_modify(|row| row.open = false);
            }
        }
        for (key, value) in batch.notes {
            match value {
                Some(value) => self.notes.insert(key, value),
                None => self.notes.remove(&key),
            };
        }
        if let Some(status) = batch.status {
            (self.info.status, self.info.updated_at) = (status, millis(SystemTime::now()));
        }
        if batch.renew.is_some() {
            self.extend_lease(batch.renew);
        }
        if batch.release {
            self.token = None;
        }
    }
}

impl Store for MemoryStore {
    fn acquire(&self, request: Acquire) -> StoreFuture<'_, Acquired> {
        self.with(|tables| {
            if let Some(uid) = request.create {
                let info = ThreadInfo {
                    id: request.thread.clone(),
                    uid,
                    updated_at: millis(SystemTime::now()),
                    ..Default::default()
                };
                tables
                    .threads
                    .entry(request.thread.clone())
                    .or_insert(Thread { info, ..Default::default() });
            }
            let Some(thread) = tables.threads.get_mut(&request.thread) else {
                return Acquired::NoThread;
            };
            let own =
                thread.token.as_ref() == Some(&request.token) || thread.token == request.replaces;
            if thread.info().held && !own && !request.take_over {
                return Acquired::Busy;
            }
            thread.token = Some(request.token);
            thread.extend_lease(request.duration);
            Acquired::Granted(thread.info())
        })
    }

    fn write(&self, mut batch: Batch) -> StoreFuture<'_, Written> {
        self.with(|tables| {
            let id = std::mem::take(&mut batch.thread);
            let thread = tables.threads.get_mut(&id);
            let Some(thread) = thread.filter(|thread| thread.token.as_ref() == Some(&batch.token))
            else {
                return Written::LeaseLost;
            };
            if batch.expect_end.is_some_and(|end| end != thread.end())
                || !tables.rows.holds(&id, &batch.rows)
                || batch
                    .expect_notes
                    .iter()
                    .any(|(key, value)| thread.notes.get(key) != value.as_ref())
            {
                return Written::Stale;
            }
            if batch.rows.deletes_thread {
                tables.delete(&id);
                return Written::Done;
            }
            tables.graphs.extend(std::mem::take(&mut batch.graphs));
            batch.rows.topics.iter().for_each(|topic| self.1.ring(topic));
            tables.rows.apply(&id, std::mem::take(&mut batch.rows));
            thread.apply(batch);
            if thread.token.is_none() && thread.records.is_empty() {
                tables.threads.remove(&id);
            }
            Written::Done
        })
    }

    fn thread<'a>(&'a self, thread: &'a str) -> StoreFuture<'a, Option<ThreadInfo>> {
        self.read(thread, |thread| Some(thread.info()))
    }

    fn threads<'a>(
        &'a self,
        after: &'a str,
        status: Option<Status>,
        limit: usize,
    ) -> StoreFuture<'a, Vec<ThreadInfo>> {
        self.with(|tables| {
            let later = tables.threads.range::<str, _>((Excluded(after), Unbounded));
            let infos = later.map(|(_, thread)| thread.info());
            infos
                .filter(|info| status.is_none_or(|status| status == info.status))
                .take(limit)
                .collect()
        })
    }

    fn records<'a>(
        &'a self,
        thread: &'a str,
        steps: Range<u64>,
    ) -> StoreFuture<'a, Vec<(u64, Vec<u8>)>> {
        self.read(thread, |thread| {
            let records =
                thread.records.range(steps.start..).take_while(|(step, _)| **step < steps.end);
            records.map(|(step, bytes)| (*step, bytes.clone())).collect()
        })
    }

    fn notes<'a>(
        &'a self,
        thread: &'a str,
        prefix: &'a str,
    ) -> StoreFuture<'a, Vec<(String, Vec<u8>)>> {
        self.read(thread, |thread| {
            let later = thread.notes.range::<str, _>((Included(prefix), Unbounded));
            let notes = later.take_while(|(key, _)| key.starts_with(prefix));
            notes.map(|(key, bytes)| (key.clone(), bytes.clone())).collect()
        })
    }

    fn questions<'a>(&'a self, query: QuestionQuery<'a>) -> StoreFuture<'a, Vec<QuestionRow>> {
        match query {
            QuestionQuery::All(thread) => {
                self.read(thread, |t| t.questions.values().cloned().collect())
            }
            QuestionQuery::Open(thread) => {
                self.read(thread, |t| t.open_questions().cloned().collect())
            }
            QuestionQuery::One(thread, id) => {
                self.read(thread, |t| Vec::from_iter(t.questions.get(id).cloned()))
            }
            QuestionQuery::OpenAfter(thread, id, limit) => self.with(|tables| {
                let later = tables.threads.range::<str, _>((Included(thread), Unbounded));
                let open = later.flat_map(|(_, thread)| thread.open_questions());
                open.filter(|row| (&*row.thread, &*row.id) > (thread, id))
                    .take(limit)
                    .cloned()
                    .collect()
            }),
        }
    }

    fn graph<'a>(&'a self, digest: &'a str) -> StoreFuture<'a, Option<Vec<u8>>> {
        self.with(|tables| tables.graphs.get(digest).cloned())
    }

    fn scrub(&self) -> StoreFuture<'_, ()> {
        self.with(|tables| (tables.cache, tables.expiries) = Default::default())
    }

    fn cached<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Option<Vec<u8>>> {
        self.with(|tables| tables.cache.get(key).map(|(result, _)| result.clone()))
    }

    fn put_cached<'a>(
        &'a self,
        key: &'a str,
        result: Vec<u8>,
        keep_for: Duration,
    ) -> StoreFuture<'a, ()> {
        let now = millis(SystemTime::now());
        let expiry = now.saturating_add(keep_for.as_millis().try_into().unwrap_or(u64::MAX));
        self.with(|Tables { cache, expiries, .. }| {
            for (_, expired) in expiries.extract_if(..(now, String::new()), |_| true) {
                cache.remove(&expired);
            }
            if let Some((_, earlier)) = cache.insert(key.into(), (result, expiry)) {
                expiries.remove(&(earlier, key.into()));
            }
            expiries.insert((expiry, key.into()));
        })
    }

    fn change(&self, thread: String, mut changes: RowChanges) -> StoreFuture<'_, bool> {
        self.with(|tables| {
            let holds = tables.rows.holds(&thread, &changes)
                && tables.answer(&thread, std::mem::take(&mut changes.answers))
                && (!changes.deletes_thread || tables.delete(&thread));
            if holds {
                changes.topics.iter().for_each(|topic| self.1.ring(topic));
                tables.rows.apply(&thread, changes);
            }
            holds
        })
    }

    fn rows(&self, thread: String, keys: Range<String>, limit: usize) -> StoreFuture<'_, Vec<Row>> {
        self.with(|tables| tables.rows.range(&thread, keys).take(limit).cloned().collect())
    }

    fn last_rows(
        &self,
        thread: String,
        keys: Range<String>,
        limit: usize,
    ) -> StoreFuture<'_, Vec<Row>> {
        self.with(|tables| tables.rows.range(&thread, keys).rev().take(limit).cloned().collect())
    }

    fn listed(&self, query: ListQuery) -> StoreFuture<'_, Vec<Row>> {
        self.with(|tables| tables.rows.listed(&query).cloned().collect())
    }

    fn count(&self, list: String, limit: usize) -> StoreFuture<'_, usize> {
        let query = ListQuery { list, until: u64::MAX, limit, ..ListQuery::default() };
        self.with(|tables| tables.rows.listed(&query).count())
    }

    fn owners(&self, after: String, limit: usize) -> StoreFuture<'_, Vec<String>> {
        self.with(|tables| tables.rows.owners(after).take(limit).collect())
    }

    fn bell(&self) -> &Bell {
        &self.1
    }
}
