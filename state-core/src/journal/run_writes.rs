//! Spells what a command changes as rows.

use super::index::{Filing, Index};
use super::row_keys::{self as keys, List};
use crate::error::Error;
use crate::run::{CancelRequest, Entry, RunInfo, Write};
use crate::schema::json::digest;
use crate::store::clock_and_rng::random_id;
use crate::store::rows::{Row, RowChanges};

pub(super) fn key_of(entry: Entry<'_>) -> String {
    match entry {
        Entry::Current => keys::CURRENT.into(),
        Entry::Queued(id) => keys::numbered(keys::QUEUED, id),
        Entry::Run(id) => keys::numbered(keys::RUNS, id),
        Entry::Last => keys::LAST.into(),
        Entry::Due => keys::DUE.into(),
        Entry::Claim => keys::CLAIM.into(),
        Entry::Key(key) => keys::named(keys::REQUEST_KEYS, &[key]),
        Entry::Receipt(key) => keys::named(keys::EXTRA_ROW, &[&format!("receipt {key}")]),
        Entry::Schedule(name) => keys::named(keys::SCHEDULES, &[name]),
        Entry::Approvals(question) => keys::approvals(question),
        Entry::Signal(signal) => keys::named(keys::SIGNALS_SENT, &[&signal.name, &signal.id]),
    }
}

/// A stop has a row of its own, since it is dropped by one who cannot see whether a cancel has come.
fn cancel_key(request: CancelRequest) -> String {
    let suffix = if matches!(request, CancelRequest::Stop(_)) { "/stop" } else { "" };
    keys::numbered(keys::CANCEL_REQUESTS, request.run()) + suffix
}

impl Row {
    /// The digest of the caller whose request has made a thread due. Workers are shared by it, and
    /// find it here without a read for each thread.
    pub(crate) fn due_caller(&self) -> Option<String> {
        // A row that cannot be read is reported by the thread's dispatch.
        Some(self.value::<String>().ok()?.split_once(' ')?.1.into())
    }
}

impl RowChanges {
    /// `caller` is that of the thread's latest request.
    pub(super) fn add(
        &mut self,
        write: Write<'_>,
        thread: &str,
        caller: Option<&str>,
        filing: &Filing,
    ) -> Result<(), Error> {
        match write {
            Write::Run(run) => self.set_run(&(*run).into(), filing)?,
            Write::Input(id, input) => {
                let (list, rank) = filing.place(thread, Index::Busy);
                self.set(
                    &keys::numbered(keys::INPUTS, id),
                    input,
                    Some((List::Named(&list), rank)),
                )?;
            }
            Write::Dequeue(id) => {
                for prefix in [keys::INPUTS, keys::QUEUED, keys::CANCEL_REQUESTS] {
                    self.unset(&keys::numbered(prefix, id));
                }
            }
            Write::Key(key, keyed) => self.set(&key_of(Entry::Key(key)), &keyed, None)?,
            Write::Receipt(key, receipt, until) => {
                self.set(&key_of(Entry::Receipt(key)), &receipt, Some((List::Expiring, until)))?;
            }
            Write::Last(last) => self.set(keys::LAST, &last, None)?,
            Write::Cancel(request, at) => {
                self.topics.push(List::CancelRequests.name());
                self.set(&cancel_key(request), &request, Some((List::CancelRequests, at)))?;
            }
            Write::DropCancel(request) => self.unset(&cancel_key(request)),
            Write::Schedule(schedule) => {
                let list = (List::Schedules, keys::schedule_rank(&schedule.name));
                self.set(&key_of(Entry::Schedule(&schedule.name)), &schedule, Some(list))?;
            }
            Write::Unschedule(name) => self.unset(&key_of(Entry::Schedule(name))),
            Write::Answer(question) => {
                filing.add_asked(self, &question)?;
                self.answers.push(question.to_row()?);
            }
            Write::Answered(question, at) => filing.add_answered(self, question, at)?,
            Write::Approvals(id, given) if given.is_empty() => self.unset(&keys::approvals(id)),
            Write::Approvals(id, given) => self.set(&keys::approvals(id), &given, None)?,
            Write::Signal(signal) => {
                self.set(&key_of(Entry::Signal(signal)), &digest(&signal.value), None)?;
                self.append = Some(Row::sealed(&keys::signals_named(&signal.name), signal, None)?);
            }
            Write::Wake { graph, at } => {
                self.topics.push(List::Due(&graph).name());
                self.set_due(List::Due(&graph), at, caller)?;
            }
            Write::Sleep { graph, until } => self.set_due(List::Due(&graph), until, caller)?,
            Write::Idle { graph, since } => self.set_due(List::Idle(&graph), since, None)?,
            Write::NotDue => self.unset(keys::DUE),
            Write::Claim { graph, claim, check_at } => {
                self.set(keys::CLAIM, &claim, Some((List::Claimed(graph), check_at)))?;
            }
            Write::Unclaim => self.unset(keys::CLAIM),
        }
        Ok(())
    }

    /// Takes a [`Write::Wake`] out again.
    pub(crate) fn drop_wake(&mut self) {
        for due in self.put.extract_if(.., |row| row.key == keys::DUE) {
            self.topics.retain(|topic| due.list.as_ref().is_none_or(|(list, _)| list != topic));
        }
    }

    /// The random value makes stale whatever a worker has decided without seeing this change.
    fn set_due(&mut self, list: List<'_>, at: u64, caller: Option<&str>) -> Result<(), Error> {
        let value = caller.map_or_else(random_id, |caller| format!("{} {caller}", random_id()));
        self.set(keys::DUE, &value, Some((list, at)))
    }

    /// Stores a run, and its copy in the run queue for as long as it is not over.
    fn set_run(&mut self, run: &RunInfo, filing: &Filing) -> Result<(), Error> {
        self.topics.push(keys::thread_topic(&run.thread));
        self.set(&key_of(Entry::Run(run.id)), run, Some((List::Runs(run.status), run.id)))?;
        let queued = key_of(Entry::Queued(run.id));
        match (run.has_begun(), run.is_over) {
            (false, false) => {
                let list = run.graph.as_deref().map(|graph| (List::Queued(graph), run.id));
                self.set(&queued, run, list)?;
            }
            (false, true) => self.unset(&queued),
            (true, false) => {
                let (list, rank) = filing.place(&run.thread, Filing::index_for(run));
                self.set(keys::CURRENT, run, Some((List::Named(&list), rank)))?;
            }
            (true, true) => {
                self.put.retain(|row| row.key != keys::CURRENT);
                self.remove.push(keys::under(keys::CURRENT));
            }
        }
        if run.is_over && run.graph.is_some() {
            self.remove.push(keys::under(&keys::numbered(keys::CANCEL_REQUESTS, run.id)));
        }
        Ok(())
    }
}
