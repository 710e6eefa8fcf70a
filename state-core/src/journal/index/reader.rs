//! Reads several lists as one.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::Index;
use crate::error::Error;
use crate::journal::row_keys::{self as keys, List};
use crate::journal::threads::Threads;
use crate::store::rows::Row;

/// Most readers want one short page, so the first read of a list is short.
const FIRST_PAGE: usize = 16;
const LONGEST_PAGE: usize = 512;

/// A thread or a question, with its place on its list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Listed {
    rank: u64,
    /// The thread's id in the store.
    pub thread: String,
    /// The question's id. It is empty on a list of threads.
    pub question: String,
}

impl From<Row> for Listed {
    fn from(row: Row) -> Self {
        let question = keys::question_in(&row.key).unwrap_or_default().into();
        Self { rank: row.rank(), thread: row.thread, question }
    }
}

#[derive(Debug)]
struct Source {
    list: String,
    unread: VecDeque<Listed>,
    /// Where its next page begins, unless it has been read to its end.
    after: Option<(u64, String)>,
    page: usize,
}

impl Source {
    async fn first(&mut self, threads: &Threads) -> Result<Option<&Listed>, Error> {
        if self.unread.is_empty()
            && let Some((rank, thread)) = self.after.take()
        {
            let after = Some((rank, &*thread));
            let rows = threads.listed(List::Named(&self.list), after, u64::MAX, self.page).await?;
            let mut page = Vec::from_iter(rows.into_iter().map(Listed::from));
            if page.len() == self.page {
                // The store goes on after a rank and a thread, so a page must not end among equals.
                let place = |listed: &Listed| (listed.rank, listed.thread.clone());
                let last = page.last().map(place);
                let before = page.iter().rposition(|listed| Some(place(listed)) != last);
                page.truncate(before.map_or(page.len(), |at| at + 1));
                (self.after, self.page) = (page.last().map(place), LONGEST_PAGE.min(self.page * 4));
            }
            page.sort();
            self.unread = page.into();
        }
        Ok(self.unread.front())
    }
}

/// Goes through all that is on any of some lists, in their order. [The module](super) has an example.
#[derive(Debug)]
pub struct IndexReader {
    threads: Threads,
    sources: Vec<Source>,
    last: Option<Listed>,
}

impl IndexReader {
    /// Reads these lists of each of these tenants, given by the [prefixes](crate::tenant) of their threads.
    ///
    /// A store that an earlier release wrote has no lists, and the first reader waits while they are made.
    pub async fn new(
        threads: &Threads,
        tenants: &[String],
        lists: &[Index<'_>],
    ) -> Result<Self, Error> {
        threads.build_index().await?;
        let names = tenants.iter().flat_map(|tenant| lists.iter().map(|list| list.name(tenant)));
        let sources = names.map(|list| Source {
            list,
            unread: VecDeque::new(),
            after: Some(Default::default()),
            page: FIRST_PAGE,
        });
        Ok(Self { threads: threads.clone(), sources: sources.collect(), last: None })
    }

    /// Goes on from where an earlier reader of the same lists has stopped.
    #[must_use]
    pub fn after(mut self, last: Listed) -> Self {
        for source in &mut self.sources {
            source.after = Some((last.rank, String::new()));
        }
        Self { last: Some(last), ..self }
    }

    /// The next one, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Listed>, Error> {
        loop {
            for source in &mut self.sources {
                source.first(&self.threads).await?;
            }
            self.sources.retain(|source| !source.unread.is_empty());
            let first =
                self.sources.iter_mut().min_by(|a, b| a.unread.front().cmp(&b.unread.front()));
            match first.and_then(|source| source.unread.pop_front()) {
                None => return Ok(None),
                next if next > self.last => {
                    self.last.clone_from(&next);
                    return Ok(next);
                }
                _ => {}
            }
        }
    }

    /// How many the lists have from their start, counting no further than `limit`. Call it before [`next`](Self::next).
    pub async fn count(&self, limit: usize) -> Result<usize, Error> {
        if let [only] = &self.sources[..] {
            return self.threads.count(List::Named(&only.list), limit).await;
        }
        let mut all = BTreeSet::new();
        for source in &self.sources {
            let rows =
                self.threads.listed(List::Named(&source.list), None, u64::MAX, limit).await?;
            all.extend(rows.into_iter().map(Listed::from));
        }
        Ok(all.len().min(limit))
    }
}
