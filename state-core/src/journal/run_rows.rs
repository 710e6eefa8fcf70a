//! Reads from a thread's rows what a command needs.

use std::collections::BTreeSet;

use futures_util::future::{try_join, try_join3};

use super::index::Filing;
use super::row_keys::{self as keys, List};
use super::run_writes::key_of;
use super::thread::Journal;
use crate::error::Error;
use crate::open_step::{Pause, Question};
use crate::run::{Changes, Command, Entry, Needs, Run, RunInfo, Standing, ThreadRuns, Write};
use crate::store::contract::{QuestionQuery, Status, ThreadInfo};
use crate::store::rows::{Row, RowChanges};

/// A thread's runs, with the rows that they were read from.
#[derive(Clone, Default)]
pub(crate) struct RunRows {
    pub runs: ThreadRuns,
    rows: Vec<Row>,
    filing: Filing,
}

impl From<&ThreadInfo> for Standing {
    fn from(info: &ThreadInfo) -> Self {
        Self {
            first_step: info.steps.start,
            next_step: info.steps.end,
            is_unfinished: info.status != Status::Done && !info.steps.is_empty(),
            has_failed: info.status == Status::Stopped,
            is_held: info.held,
        }
    }
}

impl RunRows {
    fn empty(thread: &str) -> Self {
        Self {
            runs: ThreadRuns { thread: thread.into(), ..ThreadRuns::default() },
            ..Self::default()
        }
    }

    /// Reads the run queue first. Changes rest on its rows, so all else that a plan relies on is no older.
    pub async fn read(journal: &Journal, needs: &Needs<'_>) -> Result<Self, Error> {
        let range = if needs.queue { keys::under(keys::RUN_QUEUE) } else { keys::run_queue_head() };
        let check = async { if needs.may_create { journal.check_key().await } else { Ok(()) } };
        let standing = async {
            if needs.standing { journal.standing().await } else { Ok(Standing::default()) }
        };
        let (rows, (), standing) = try_join3(journal.all_rows(range), check, standing).await?;
        let mut read = Self { rows, ..Self::empty(&journal.id) };
        read.runs.standing = standing;
        read.decode(needs.plan)?;
        read.read_beside(journal, needs).await?;
        read.read_named(journal, needs).await?;
        Ok(read)
    }

    fn decode(&mut self, with_schedules: bool) -> Result<(), Error> {
        let runs = &mut self.runs;
        for row in &self.rows {
            match &*row.key {
                keys::CURRENT => runs.current = Some(row.value()?),
                keys::FILING => self.filing = Filing::in_row(Some(row)),
                keys::LAST => runs.last = Some(row.value()?),
                keys::CLAIM => runs.claim = Some((row.value()?, row.rank())),
                keys::DUE => runs.due = keys::is_due(row).then(|| row.rank()),
                key if key.starts_with(keys::QUEUED) => runs.queue.push(row.value()?),
                key if key.starts_with(keys::CANCEL_REQUESTS) => {
                    runs.cancels.push((row.value()?, row.rank()));
                }
                key if key.starts_with(keys::SCHEDULES) && with_schedules => {
                    runs.schedules.push(row.value());
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// What the thread, its questions and the graph's queue say.
    async fn read_beside(&mut self, journal: &Journal, needs: &Needs<'_>) -> Result<(), Error> {
        let runs = &mut self.runs;
        if needs.plan {
            runs.standing = journal.standing().await?;
            self.read_wakes(journal).await?;
        } else if needs.unused_approval && runs.is_stopped() {
            runs.has_unused_approval = journal.has_unused_approval().await?;
        }
        if let Some((graph, limit)) = needs.queued_of {
            self.runs.queued_of_graph = journal.threads.count(List::Queued(graph), limit).await?;
        }
        for &id in &needs.questions {
            let Some(mut question) = Question::find(journal.store()?, &journal.id, id).await?
            else {
                continue;
            };
            if question.approvers.count > 1 {
                let approvals = self.fetch(journal, Entry::Approvals(id)).await?;
                question.approvals = approvals.unwrap_or_default();
            }
            self.runs.questions.insert(id.into(), question);
        }
        Ok(())
    }

    /// The rows of the run queue, once these changes to them are stored.
    pub fn after(self, changes: &RowChanges) -> Result<Self, Error> {
        let is_replaced = |row: &Row| {
            changes.remove.iter().any(|keys| keys.contains(&row.key))
                || changes.put.iter().any(|put| put.key == row.key)
        };
        let kept = self.rows.into_iter().filter(|row| !is_replaced(row));
        let rows = kept.chain(changes.put.iter().cloned()).collect();
        let mut read = Self { rows, ..Self::empty(&self.runs.thread) };
        read.runs.standing = self.runs.standing;
        read.decode(true).map(|()| read)
    }

    /// All that a plan needs, for one who holds the thread and so knows how it stands.
    pub async fn read_held(journal: &Journal, info: &ThreadInfo) -> Result<Self, Error> {
        let rows = journal.all_rows(keys::under(keys::RUN_QUEUE)).await?;
        let mut read = Self { rows, ..Self::empty(&journal.id) };
        read.decode(true)?;
        read.runs.standing = info.into();
        read.read_wakes(journal).await.map(|()| read)
    }

    async fn read_wakes(&mut self, journal: &Journal) -> Result<(), Error> {
        let runs = &mut self.runs;
        if let Some(pause) = runs.current.as_ref().and_then(|run| run.state.pause()) {
            runs.pause_can_end = journal.can_end(pause).await?;
        }
        if runs.displacement_time().is_some() {
            runs.has_unused_approval = journal.has_unused_approval().await?;
        }
        Ok(())
    }

    /// A key is read last. If a concurrent request with the same key has filled the queue or given
    /// the answers, that request is then found, and this one is not refused for it.
    async fn read_named(&mut self, journal: &Journal, needs: &Needs<'_>) -> Result<(), Error> {
        if let Some(name) = needs.schedule {
            let row = journal.row(&key_of(Entry::Schedule(name))).await?;
            self.runs.schedules.extend(row.as_ref().map(Row::value));
            self.rows.extend(row);
        }
        if let Some(signal) = needs.signal {
            self.runs.signal_digest = self.fetch(journal, Entry::Signal(signal)).await?;
        }
        if let Some(key) = needs.key {
            let [keyed, receipt] = [Entry::Key(key), Entry::Receipt(key)].map(key_of);
            let (keyed, receipt) = try_join(journal.row(&keyed), journal.row(&receipt)).await?;
            self.runs.keyed = keyed.as_ref().map(Row::value).transpose()?;
            self.runs.receipt = receipt.as_ref().map(Row::value).transpose()?;
            self.rows.extend(keyed.into_iter().chain(receipt));
        }
        let ThreadRuns { keyed, receipt, .. } = &self.runs;
        let by_key = keyed.as_ref().map(|keyed| keyed.run).or(receipt.as_ref().map(|by| by.run));
        if let Some(id) = needs.run.or(by_key) {
            let run: Option<Run> = self.fetch(journal, Entry::Run(id)).await?;
            if needs.run.is_some() && run.as_ref().is_some_and(|run| !run.has_begun()) {
                let input = journal.row(&keys::numbered(keys::INPUTS, id)).await?;
                self.runs.named_has_input = input.is_some();
            }
            self.runs.named = run;
        }
        Ok(())
    }

    async fn fetch<T: serde::de::DeserializeOwned>(
        &mut self,
        journal: &Journal,
        entry: Entry<'_>,
    ) -> Result<Option<T>, Error> {
        let row = journal.row(&key_of(entry)).await?;
        let value = row.as_ref().map(Row::value).transpose();
        self.rows.extend(row);
        value
    }

    pub fn has_schedules(&self) -> bool {
        self.rows.iter().any(|row| row.key.starts_with(keys::SCHEDULES))
    }

    /// Takes in what the thread's holder is about to store: the run, and the rows that have it.
    pub fn set_current(&mut self, run: Option<Run>, changes: &RowChanges) {
        self.runs.current = run;
        self.rows = changes.put.iter().filter(|row| row.key == keys::CURRENT).cloned().collect();
    }

    /// Changes that are made only if these entries are still as they were read.
    pub fn unless_changed<'a>(&self, entries: impl IntoIterator<Item = Entry<'a>>) -> RowChanges {
        let mut changes = RowChanges::default();
        for key in entries.into_iter().map(key_of) {
            changes.expect(&key, self.rows.iter().find(|row| row.key == key));
        }
        changes
    }

    /// The command's reply, and its transaction unless it changes nothing.
    pub fn apply<C: Command>(
        &self,
        command: &C,
        now: u64,
    ) -> Result<(C::Reply, Option<RowChanges>), Error> {
        let mut changes = Changes::default();
        let reply = command.apply(&self.runs, &mut changes, now)?;
        if changes.writes.is_empty() {
            return Ok((reply, None));
        }
        let mut rows = self.unless_changed(changes.rests_on);
        let mut last = self.runs.last.clone();
        for write in changes.writes {
            if let Write::Last(new) = &write {
                last = Some(new.clone());
            }
            let caller = last.as_ref().and_then(|last| last.caller.as_deref());
            rows.add(write, &self.runs.thread, caller, &self.filing)?;
        }
        Ok((reply, Some(rows)))
    }
}

impl Journal {
    async fn standing(&self) -> Result<Standing, Error> {
        let info = self.store()?.thread(&self.id).await.map_err(Error::store)?;
        Ok(Standing::from(&info.unwrap_or_default()))
    }

    pub(crate) async fn run_info(&self, id: u64) -> Result<RunInfo, Error> {
        let row = self.row(&key_of(Entry::Run(id))).await?;
        row.ok_or_else(|| Error::no_run(&self.id, id))?.value()
    }

    /// Looks up what [`Pause::can_end`] needs to know.
    pub(crate) async fn can_end(&self, pause: &Pause) -> Result<bool, Error> {
        let now = self.threads.clock_and_rng.now();
        if pause.can_end(now, false, &BTreeSet::new()) {
            return Ok(true);
        }
        let signals = self.signals_among(pause.signals.clone()).await?;
        let mut open = Vec::new();
        if !pause.questions.is_empty() {
            open = super::questions::rows(self.store()?, QuestionQuery::Open(&self.id)).await?;
        }
        let answered = open.iter().filter(|row| row.answer.is_some()).map(|row| &*row.id).collect();
        Ok(pause.can_end(now, !signals.is_empty(), &answered))
    }
}
