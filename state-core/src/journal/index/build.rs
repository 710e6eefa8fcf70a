//! Lists the threads that were stored before there were lists.
//!
//! The upgrade of the tables cannot do this, since it cannot read what is encrypted.

use futures_util::future::try_join_all;

use super::{Filing, Index};
use crate::error::Error;
use crate::journal::extra_row::{ExtraRow, Origin};
use crate::journal::row_keys::{self as keys, List};
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::open_step::Reply;
use crate::store::contract::{QuestionQuery, Status};
use crate::store::rows::{Row, RowChanges};

/// How many threads are listed at once, so that they share the store's syncs.
const AT_ONCE: usize = 64;

impl Threads {
    /// Puts the threads that an earlier release stored on the [lists](crate::index), unless that has been done.
    pub async fn build_index(&self) -> Result<(), Error> {
        self.is_indexed.get_or_try_init(|| Box::pin(self.index_all())).await.map(drop)
    }

    async fn index_all(&self) -> Result<(), Error> {
        let store = self.journal(keys::STORE);
        if store.row(keys::INDEXED).await?.is_some() {
            return Ok(());
        }
        let (mut ids, mut is_whole) = (self.all_ids(), true);
        loop {
            let mut journals = Vec::new();
            while journals.len() < AT_ONCE
                && let Some(journal) = ids.next().await?
            {
                journals.extend((!journal.id.starts_with('$')).then_some(journal));
            }
            if journals.is_empty() {
                break;
            }
            is_whole &= !try_join_all(journals.iter().map(Journal::index_if_readable))
                .await?
                .contains(&false);
        }
        // A process with another key, or a later one after a repair, may be able to read the rest.
        if is_whole {
            let mut changes = RowChanges::default();
            changes.set(keys::INDEXED, &(), None)?;
            store.change(changes).await?;
        }
        Ok(())
    }
}

impl Journal {
    pub(crate) async fn index_if_readable(&self) -> Result<bool, Error> {
        match self.index().await {
            Err(error) if error.is_unreadable() => {
                tracing::warn!(%error, "a thread could not be put on the lists");
                Ok(false)
            }
            indexed => indexed.map(|()| true),
        }
    }

    /// Works out the thread's place on each list from what it holds.
    pub(in crate::journal) async fn index(&self) -> Result<(), Error> {
        // With no key, it would add plain rows to a thread that is encrypted.
        self.check_key().await?;
        loop {
            let (mut changes, origin) =
                (RowChanges::default(), ExtraRow::<Origin>::read(self, Origin::NAME).await?);
            let filing = origin.value.as_ref().map(Filing::of).unwrap_or_default();
            origin.expect_unchanged(&mut changes);
            filing.add_creator(&mut changes, &self.id)?;
            for row in self.all_rows(keys::under(keys::METADATA)).await? {
                let (key, value): (String, _) = row.value()?;
                changes.expect(&row.key, Some(&row));
                filing.add_tag(&mut changes, &self.id, (&key, &value))?;
            }
            self.index_runs(&filing, &mut changes).await?;
            for question in self.shown_questions(QuestionQuery::All(&self.id)).await? {
                if question.is_pending() {
                    filing.add_asked(&mut changes, &question)?;
                }
                let answer = question.answer.as_ref().or(question.approvals.last());
                if let Some(answer) = answer.filter(|answer| answer.reply != Reply::Expired) {
                    filing.add_answered(&mut changes, &question, answer.at)?;
                }
            }
            if changes.put.is_empty() || self.change(changes).await? {
                return Ok(());
            }
        }
    }

    async fn index_runs(&self, filing: &Filing, changes: &mut RowChanges) -> Result<(), Error> {
        let current = self.row(keys::CURRENT).await?;
        let mut relist = |row: Row, index| {
            changes.expect(&row.key, Some(&row));
            changes.put.push(Row { list: Some(filing.place(&self.id, index)), ..row });
        };
        for input in self.all_rows(keys::under(keys::INPUTS)).await? {
            relist(input, Index::Busy);
        }
        if let Some(current) = current {
            let index = Filing::index_for(&current.value()?);
            relist(current, index);
            return Ok(());
        }
        // Earlier formats gave no row to a run that its caller drove.
        let index = match self.store()?.thread(&self.id).await.map_err(Error::store)? {
            Some(info) if info.status == Status::Running => Index::Busy,
            Some(info) if info.status == Status::Paused => Index::Paused,
            Some(info) if info.status == Status::Stopped => Index::Failed,
            _ => return Ok(()),
        };
        let (list, rank) = filing.place(&self.id, index);
        changes.set(keys::CURRENT_WITHOUT_ROW, &(), Some((List::Named(&list), rank)))
    }
}
