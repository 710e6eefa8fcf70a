//! The rows of the store in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;

use super::rows::{ListQuery, Row, RowChanges};

#[derive(Default)]
pub(super) struct MemoryRows {
    /// By thread and key.
    rows: BTreeMap<(String, String), Row>,
    /// The list, the rank, the thread and the key of each row that is on a list.
    lists: BTreeSet<(String, u64, String, String)>,
}

/// Sorts after every character of a key.
const LAST: char = '\x7f';

impl MemoryRows {
    pub fn holds(&self, thread: &str, changes: &RowChanges) -> bool {
        let body = |key: &String| Some(&self.rows.get(&(thread.into(), key.clone()))?.body);
        changes.expect.iter().all(|(key, expected)| body(key) == expected.as_ref())
    }

    pub fn apply(&mut self, thread: &str, changes: RowChanges) {
        changes.remove.into_iter().for_each(|keys| _ = self.remove(thread, keys));
        changes.put.into_iter().for_each(|row| self.put(thread, row));
        if let Some(mut row) = changes.append {
            let last =
                self.range(thread, row.key.clone()..format!("{}{LAST}", row.key)).next_back();
            let last = last.and_then(|last| last.key[row.key.len()..].parse::<u64>().ok());
            row.key += &format!("{:010}", last.map_or(0, |last| last + 1));
            self.put(thread, row);
        }
    }

    /// Says whether the thread had any.
    pub fn remove_all(&mut self, thread: &str) -> bool {
        self.remove(thread, String::new()..LAST.into())
    }

    pub fn range(
        &self,
        thread: &str,
        keys: Range<String>,
    ) -> impl DoubleEndedIterator<Item = &Row> {
        let end = keys.end.max(keys.start.clone());
        self.rows.range((thread.into(), keys.start)..(thread.into(), end)).map(|(_, row)| row)
    }

    pub fn listed(&self, query: &ListQuery) -> impl Iterator<Item = &Row> {
        let ListQuery { list, after: (rank, thread), until, limit } = query;
        let after = (list.clone(), *rank, thread.clone(), LAST.to_string());
        let entries = self.lists.range((Excluded(after), Unbounded));
        let entries = entries.take_while(move |entry| entry.0 == *list && entry.1 <= *until);
        entries.take(*limit).map(|(.., thread, key)| &self.rows[&(thread.clone(), key.clone())])
    }

    pub fn owners(&self, after: String) -> impl Iterator<Item = String> {
        let next = |after: &String| {
            let mut later = self.rows.range((after.clone(), LAST.to_string())..);
            later.next().map(|((thread, _), _)| thread.clone())
        };
        std::iter::successors(next(&after), next)
    }

    fn put(&mut self, thread: &str, row: Row) {
        self.remove(thread, row.key.clone()..format!("{} ", row.key));
        let row = Row { thread: thread.into(), embedding: Vec::new(), ..row };
        self.lists.extend(list_entry(&row));
        self.rows.insert((thread.into(), row.key.clone()), row);
    }

    fn remove(&mut self, thread: &str, keys: Range<String>) -> bool {
        let keys = Vec::from_iter(self.range(thread, keys).map(|row| row.key.clone()));
        for key in &keys {
            let removed = self.rows.remove(&(thread.into(), key.clone()));
            removed.as_ref().and_then(list_entry).inspect(|entry| _ = self.lists.remove(entry));
        }
        !keys.is_empty()
    }
}

fn list_entry(row: &Row) -> Option<(String, u64, String, String)> {
    row.list.clone().map(|(list, rank)| (list, rank, row.thread.clone(), row.key.clone()))
}
