//! Destroying all that a thread no longer needs.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::prune::{strike_marked, strike_mentioned};
use crate::error::Error;
use crate::journal::extra_row::Origin;
use crate::journal::image::{self, Image};
use crate::journal::questions;
use crate::journal::record::{Record, StepKind};
use crate::journal::row_keys as keys;
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::open_step::{CallOutcome, Part, Question, Reply, Sent, Uncommitted};
use crate::run::RunInfo;
use crate::store::contract::{Acquire, Batch, QuestionQuery, QuestionRow, ThreadInfo};
use crate::store::rows::RowChanges;

/// The key under which a ticket's JSON names its question.
const TICKET: &str = "\"question";

impl Threads {
    /// Empties the cache of nodes' results, and destroys what the database still has of deleted,
    /// expired, pruned and re-encrypted data. SQLite rewrites its whole file for that, and writers wait.
    /// Postgres leaves it to its own vacuum.
    pub async fn scrub(&self) -> Result<(), Error> {
        self.recent.clear();
        self.drop_expired().await?;
        self.store.scrub().await.map_err(Error::store)
    }
}

/// [`Journal::erase`] without the scrub, for a tool that erases many threads and scrubs once.
pub async fn erase_unscrubbed(journal: &Journal) -> Result<(), Error> {
    let (holding, info) = journal.hold(Acquire::default()).await?;
    let erased = async {
        let (step, record) = journal.bare_record(&info).await?;
        let batch = Batch {
            records: vec![(step, record.seal(step)?)],
            prune_before: Some(step),
            base: Some(step),
            questions: journal.bare_questions(&record).await?,
            rows: journal.bare_rows(info.steps.end).await?,
            ..Batch::default()
        };
        if !holding.lease.try_write(batch).await? {
            return Err(Error::Busy { thread: journal.id.clone() });
        }
        journal.drop_attachments(&holding.lease, u64::MAX).await
    };
    let erased = erased.await;
    holding.end(erased).await
}

impl Journal {
    /// Destroys the thread's past, and then [scrubs](Threads::scrub) the store.
    ///
    /// What stays is the state, the unfinished run with its caller, waiting requests and signals, the
    /// metadata, and who answered each question how. So first take the text out of the state, with an edit.
    ///
    /// Of request keys, callers and the thread's creator it keeps digests. With those a repeated
    /// request is still known, a caller still cannot approve their own call, and the creator still
    /// reaches the thread. A digest confirms a name to someone who guesses it.
    ///
    /// Of each old question it keeps the key, the digest, who answered, when, and whether they
    /// approved. An approval whose ticket is still in the state keeps its call too. Any other
    /// ticket for an erased call is refused.
    ///
    /// Another process may still have the old state in memory. It never uses it, and drops it at
    /// its own next `scrub`. A `Thread` that you keep, in any process, holds its state until you
    /// drop it.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] while a run holds the thread.
    pub async fn erase(&self) -> Result<(), Error> {
        erase_unscrubbed(self).await?;
        self.threads.scrub().await
    }

    /// The last record, with the state that it leaves and none of the values that led there.
    async fn bare_record(&self, info: &ThreadInfo) -> Result<(u64, Record), Error> {
        let Image { step, base, graph, run_options, .. } =
            Image::load(self.store()?, info, None).await?;
        self.refuse_to_round(info, step).await?;
        let last = image::read(self.store()?, &self.id, step..step + 1).await?.pop();
        let Record { kind, at, by, tasks, spent, next, .. } =
            last.map(|(_, record, _)| record).unwrap_or_default();
        // This run and the next must still be able to learn that an approved call may have gone out.
        let mut undone = self.undone_up_to(step).await?;
        if !next.is_finished() {
            undone.extend(self.undone_up_to(run_options.began).await?);
        }
        let mut uncommitted = Vec::from_iter(undone.into_values().flatten());
        uncommitted.retain_mut(|work| match work {
            Uncommitted::Redeemed { result, .. } => {
                *result = Value::Null;
                true
            }
            _ => false,
        });
        // Replaying an input forgets what the base has spent.
        let spent = if kind == StepKind::Input { spent } else { Default::default() };
        let (run_options, by) = if next.is_finished() {
            (run_options.without_names(), None)
        } else {
            (run_options, by)
        };
        let (base, graph, run_options) = (Some(base), Some(graph), Some(run_options));
        let bare = Record { base, hollow: true, graph, run_options, ..Record::default() };
        Ok((step, Record { kind, at, by, tasks, spent, uncommitted, next, ..bare }))
    }

    /// An approval whose ticket the thread still holds keeps its call, which is in that ticket too.
    async fn bare_questions(&self, kept: &Record) -> Result<Vec<QuestionRow>, Error> {
        let rows = questions::rows(self.store()?, QuestionQuery::All(&self.id)).await?;
        let closed = rows.iter().filter(|row| !row.open);
        let mut unused = HashSet::from_iter(closed.map(|row| row.id.clone()));
        for (_, bytes) in self.notes(Part::All).await? {
            strike_mentioned(&mut unused, &bytes)?;
        }
        let mut without_ticket = unused.clone();
        let held = [json!([kept.base, kept.next]).to_string().into_bytes()];
        for bytes in held.into_iter().chain(self.lasting_rows().await?) {
            strike_marked(&mut without_ticket, TICKET, &bytes)?;
        }
        let mut bare = Vec::new();
        for row in rows.iter().filter(|row| unused.contains(&row.id)) {
            let mut question = Question::from_row(row)?;
            question.approvers = question.approvers.without_names();
            if let Some(Sent { outcome: CallOutcome::Failed(why), .. }) = &mut question.sent {
                why.clear();
            }
            match question.answer.as_mut().map(|answer| &mut answer.reply) {
                Some(reply) if reply.approves() && !without_ticket.contains(&row.id) => {
                    bare.push(question.to_row()?);
                    continue;
                }
                Some(Reply::Rejected(reason)) => reason.clear(),
                Some(Reply::Value(value) | Reply::Edited(value)) => *value = Value::Null,
                _ => {}
            }
            let blank = Question { payload: Value::Null, reopened: None, erased: true, ..question };
            bare.push(blank.to_row()?);
        }
        Ok(bare)
    }

    async fn bare_rows(&self, open_step: u64) -> Result<RowChanges, Error> {
        let mut changes = RowChanges::default();
        self.bare_runs(&mut changes).await?;
        if let Some(row) = self.row(&keys::named(keys::EXTRA_ROW, &[Origin::NAME])).await? {
            let mut origin: Origin = row.value()?;
            origin.erase_name();
            changes.rewrite(&row, &origin)?;
        }
        let open = questions::rows(self.store()?, QuestionQuery::Open(&self.id)).await?;
        let wanted = HashSet::<String>::from_iter(open.iter().map(|row| keys::approvals(&row.id)));
        for row in self.rows(keys::under(keys::APPROVALS), usize::MAX).await? {
            changes.remove.extend((!wanted.contains(&row.key)).then(|| keys::only(&row.key)));
        }
        let events = keys::EVENTS.into()..keys::events_of(open_step);
        // An empty chunk tells a reader that it has missed those before it.
        if let Some(last) = self.rows(events.clone(), usize::MAX).await?.last() {
            changes.set(&last.key, &(), None)?;
        }
        changes.remove.extend([events, keys::under(keys::ERRORS)]);
        Ok(changes)
    }

    /// A repeated request is still known, since the row of a key has only digests.
    async fn bare_runs(&self, changes: &mut RowChanges) -> Result<(), Error> {
        for keys in [keys::under(keys::RUNS), keys::under(keys::QUEUED), keys::only(keys::CURRENT)]
        {
            for row in self.rows(keys, usize::MAX).await? {
                let mut run = RunInfo { key: None, ..row.value()? };
                if run.is_over {
                    run.segments.erase_labels();
                }
                if run.is_over && !matches!(run.error, None | Some(Error::Cancelled { .. })) {
                    run.error = Some(Error::Invalid("the run's error was erased".into()));
                    // One that failed before it began has kept its input, and may be resumed meanwhile.
                    changes.unset(&keys::numbered(keys::INPUTS, run.id));
                }
                changes.rewrite(&row, &run)?;
            }
        }
        Ok(())
    }
}
