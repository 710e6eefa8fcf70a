//! Shares a step's [`OpenStep`] among its tasks, and stores what that has to store.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use futures_util::future::{BoxFuture, Either};

use super::tracker::Tracker;
use crate::error::Error;
use crate::journal::index::Filing;
use crate::journal::lease::Lease;
use crate::journal::record::{CallRecord, Memories};
use crate::journal::{calls, image, questions, row_keys as keys, signals};
use crate::open_step::{Changes, Lookup, OpenStep, Question, Writers};
use crate::schema::panics::lock;
use crate::store::clock_and_rng::ClockAndRng;
use crate::store::contract::{Batch, QuestionQuery, QuestionRow, Status};
use crate::store::rows::Row;

/// The write that is under way. It is kept here, so that if its caller is dropped the next
/// writer finishes it.
type InFlight = Option<BoxFuture<'static, Result<bool, Error>>>;

/// The right to write next. Holding it across each write makes writes land in order.
pub(super) type Turn<'a> = tokio::sync::MutexGuard<'a, InFlight>;

/// Without a lease it only remembers, which is what a retry needs.
#[derive(Default)]
pub(crate) struct StepWriter {
    pub lease: Option<Arc<Lease>>,
    pub clock_and_rng: ClockAndRng,
    open: Mutex<OpenStep>,
    /// As the last commit left them.
    pub memories: Mutex<Arc<Memories>>,
    pub tracker: Mutex<Tracker>,
    pub(super) statuses: Mutex<Statuses>,
    /// It is read before the first question is stored.
    filing: OnceLock<Filing>,
    in_flight: tokio::sync::Mutex<InFlight>,
    /// A flush is waiting for its turn, and will take whatever is unsent by then.
    flush_queued: AtomicBool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Statuses {
    /// The thread's, as the call found it, for as long as the call has committed nothing.
    pub found: Option<Status>,
    /// What the call has made it. A call that is refused before that leaves no trace.
    pub given: Option<Status>,
}

impl StepWriter {
    /// For a run with no thread.
    pub fn unstored(uid: &str) -> Self {
        Self { open: OpenStep::new("", uid).into(), ..Self::default() }
    }

    pub fn new(
        lease: Arc<Lease>,
        clock_and_rng: ClockAndRng,
        open: OpenStep,
        found: Option<Status>,
        tracker: Tracker,
    ) -> Self {
        let (statuses, tracker) = (Statuses { found, given: None }.into(), tracker.into());
        Self {
            lease: Some(lease),
            clock_and_rng,
            open: open.into(),
            statuses,
            tracker,
            ..Self::default()
        }
    }

    pub fn open(&self) -> MutexGuard<'_, OpenStep> {
        lock(&self.open)
    }

    /// The number of the thread's next record.
    pub fn end(&self) -> u64 {
        self.lease.as_ref().map_or(0, |lease| lease.end())
    }

    /// The subgraph calls of the step that is ending. The memories take in those that count.
    pub fn end_calls(&self) -> Result<Vec<CallRecord>, Error> {
        let open = self.open();
        let calls = calls::of_step(&open, true)?;
        if open.uses_memories() {
            let on_memories = calls.iter().filter(|call| call.memory.is_some()).cloned();
            image::remember(Arc::make_mut(&mut lock(&self.memories)), &open.thread, on_memories)?;
        }
        Ok(calls)
    }

    /// From here on the call leaves a status, and a reason if it stops.
    pub fn begin(&self) {
        lock(&self.statuses).given.get_or_insert(Status::Running);
    }

    pub fn has_begun(&self) -> bool {
        lock(&self.statuses).given.is_some()
    }

    /// Starts to write what is unsent. A failure stops the run through its lease.
    pub fn flush_soon(self: &Arc<Self>) {
        if self.lease.is_some()
            && self.open().saves_early()
            && !self.flush_queued.swap(true, SeqCst)
        {
            let writer = self.clone();
            tokio::spawn(async move { writer.write(Batch::default()).await });
        }
    }

    /// Waits until all that the step was told so far is durable.
    pub async fn flush(self: &Arc<Self>) -> Result<(), Error> {
        let Some(lease) = &self.lease else { return Ok(()) };
        if self.in_flight.try_lock().is_ok_and(|idle| idle.is_none() && !self.open().has_changes())
        {
            return lease.check();
        }
        let writer = self.clone();
        detached(lease, async move { writer.write(Batch::default()).await }).await
    }

    /// Writes the batch together with what is unsent.
    pub async fn write(&self, batch: Batch) -> Result<(), Error> {
        self.write_with(batch, |open, _| Ok(open.next_changes())).await
    }

    /// Writes the batch, which ends the open step.
    pub(super) async fn close_step(&self, batch: Batch) -> Result<(), Error> {
        self.open().accept();
        self.open().keep_unfinished_calls();
        self.write_with(batch, |open, batch| {
            lock(&self.statuses).found = None;
            batch.rows.put = signals::returned(open.unseen_signals())?;
            let changes;
            (changes, batch.close_step) = open.close();
            Ok(changes)
        })
        .await
    }

    async fn write_with(
        &self,
        mut batch: Batch,
        take: impl Fn(&mut OpenStep, &mut Batch) -> Result<Changes, Error>,
    ) -> Result<(), Error> {
        let Some(lease) = &self.lease else { return Ok(()) };
        let mut turn = self.turn().await;
        self.flush_queued.store(false, SeqCst);
        let changes = loop {
            // One lock for all, or progress could slip in between and overtake its migration.
            let first = {
                let mut open = self.open();
                let filing =
                    || (self.filing.get().is_none() && open.asks()).then_some(Lookup::Filing);
                let lookup = open.needs_to_store().or_else(filing).map(Either::Left);
                match lookup.or_else(|| open.next_apart().map(Either::Right)) {
                    Some(first) => first,
                    None => break take(&mut open, &mut batch),
                }
            };
            match first {
                Either::Left(lookup) => Box::pin(self.read_to_store(lease, lookup)).await?,
                Either::Right(apart) => self.write_apart(&mut turn, lease, apart).await?,
            }
        };
        if let Some(status) = batch.status {
            lock(&self.statuses).given = Some(status);
        }
        let batch = changes.and_then(|changes| {
            self.list_questions(&mut batch, &changes)?;
            self.tracked(merged(batch, changes)?)
        });
        let batch = batch.map_err(|error| lease.fail(error))?;
        if batch.adds_nothing() {
            return lease.check();
        }
        let settled = lock(&self.tracker).settled(&batch, self.clock_and_rng.now());
        let (settled, lease) = (settled.map_err(|error| lease.fail(error))?, lease.clone());
        let write = async move {
            if let Some(settled) = settled
                && lease.try_write(settled).await?
            {
                return Ok(true);
            }
            lease.write(batch).await.map(|()| true)
        };
        in_turn(&mut turn, Box::pin(write)).await.map(drop)
    }

    fn list_questions(&self, batch: &mut Batch, changes: &Changes) -> Result<(), Error> {
        if batch.close_step {
            batch.rows.remove.push(keys::under(keys::ASKED));
            return Ok(());
        }
        let filing = self.filing.get().cloned().unwrap_or_default();
        let mut unclaimed =
            changes.questions.iter().filter(|(question, _)| question.redeemed_by.is_none());
        unclaimed.try_for_each(|(question, _)| filing.add_asked(&mut batch.rows, question))
    }

    /// A question that is damaged must not keep its step from being discarded.
    pub(super) async fn read_to_store(&self, lease: &Lease, lookup: Lookup) -> Result<(), Error> {
        match (self.read(lease, &lookup).await, &lookup) {
            (Ok(true), _) => {}
            (Ok(false) | Err(Error::Damaged { .. }), Lookup::One(id)) => {
                self.open().has_no_question(id)
            }
            (read, _) => _ = read.map_err(|error| lease.fail(error))?,
        }
        Ok(())
    }

    /// Reads what the step asks for, and says whether that was there.
    pub(super) async fn read(&self, lease: &Lease, lookup: &Lookup) -> Result<bool, Error> {
        let (store, thread) = (&*lease.store, &*lease.thread);
        let query = match lookup {
            Lookup::One(id) => {
                let found = Question::find(store, thread, id).await?;
                return Ok(found.map(|found| self.open().load_question("", Ok(found))).is_some());
            }
            Lookup::EarlierCalls => {
                let rows = store.rows(thread.into(), keys::under(keys::EARLIER_CALLS), usize::MAX);
                let rows = rows.await.map_err(Error::store)?;
                self.open()
                    .load_earlier_calls(rows.iter().map(Row::value).collect::<Result<_, _>>()?);
                return Ok(true);
            }
            Lookup::Filing => {
                let filing = Filing::read(store, thread).await?;
                self.filing.get_or_init(|| filing);
                return Ok(true);
            }
            Lookup::Open => QuestionQuery::Open(thread),
            Lookup::All => QuestionQuery::All(thread),
        };
        let rows = questions::rows(store, query).await?;
        let mut open = self.open();
        questions::load_into(&mut open, &rows);
        open.looked_up(lookup);
        Ok(true)
    }

    /// With the run's unsent events, and the changes to its rows.
    pub(super) fn tracked(&self, mut batch: Batch) -> Result<Batch, Error> {
        lock(&self.tracker).add_to(&mut batch, self.end(), self.clock_and_rng.now()).map(|()| batch)
    }

    /// Another process may have stored the same migration first, or claimed the same approval.
    async fn write_apart(
        &self,
        turn: &mut Turn<'_>,
        lease: &Arc<Lease>,
        changes: Changes,
    ) -> Result<(), Error> {
        let has_rivals = self.open().writers != Writers::ThisProcess;
        let claim = changes
            .claims
            .clone()
            .map(|id| (id, changes.notes.iter().map(|(key, _)| key.clone()).collect()));
        // A migration ends its step, so the events that readers have seen in that step go with it.
        let batch = merged(Batch::default(), changes);
        let batch = if has_rivals { batch } else { batch.and_then(|batch| self.tracked(batch)) };
        let batch = batch.map_err(|error| lease.fail(error))?;
        if let (false, Some((id, notes))) = (send(turn, lease, batch, has_rivals).await?, claim) {
            let stored = Question::find(&*lease.store, &lease.thread, &id).await;
            let stored = stored.map_err(|error| lease.fail(error))?;
            // If nobody has claimed it, what refused the write was this attempt's fence.
            let stored =
                stored.filter(|stored| stored.redeemed_by.is_some()).ok_or_else(|| lease.lost())?;
            self.open().lost_claim(stored, notes);
        }
        Ok(())
    }

    pub(super) async fn turn(&self) -> Turn<'_> {
        let mut turn = self.in_flight.lock().await;
        if let Some(dropped) = &mut *turn {
            // A failure stays with the lease.
            let _ = dropped.await;
            *turn = None;
        }
        turn
    }
}

/// Says whether the store took the batch. Unless it `may_be_stale`, a refusal means that the
/// lease is lost.
pub(super) async fn send(
    turn: &mut Turn<'_>,
    lease: &Arc<Lease>,
    batch: Batch,
    may_be_stale: bool,
) -> Result<bool, Error> {
    let lease = lease.clone();
    let write = async move {
        if may_be_stale {
            lease.try_write(batch).await
        } else {
            lease.write(batch).await.map(|()| true)
        }
    };
    in_turn(turn, Box::pin(write)).await
}

async fn in_turn(
    turn: &mut Turn<'_>,
    write: BoxFuture<'static, Result<bool, Error>>,
) -> Result<bool, Error> {
    let written = turn.insert(write).await;
    **turn = None;
    written
}

/// Runs work that takes the turn on a task of its own, since a node's future may be left unpolled.
pub(super) async fn detached<T: Send + 'static>(
    lease: &Lease,
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.unwrap_or_else(|error| Err(lease.fail(Error::store(error.into()))))
}

pub(crate) fn merged(mut batch: Batch, changes: Changes) -> Result<Batch, Error> {
    for (question, keeps_answer) in changes.questions {
        batch.questions.push(QuestionRow { keeps_answer, ..question.to_row()? });
    }
    batch
        .rows
        .remove
        .extend(changes.forget_calls.iter().map(|key| keys::under(&keys::earlier_call(key))));
    for call in &changes.keep_calls {
        // A rollback cannot tell which of its calls finished, so it must not replace a row that can.
        let outcome = if call.finished { "finished" } else { "unknown" };
        batch.rows.set(&(keys::earlier_call(&call.idempotency_key) + outcome), call, None)?;
    }
    if let Some(record) = changes.migration {
        batch.base = record.is_base.then_some(record.step);
        batch.records.push((record.step, record.bytes));
    }
    Ok(Batch {
        expect_notes: changes.expect,
        notes: changes.notes,
        graphs: changes.graphs,
        ..batch
    })
}
