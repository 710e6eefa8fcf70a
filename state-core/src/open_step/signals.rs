//! Which wait gets a signal, and what becomes of one that no node was handed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde_json::Value;

use super::OpenStep;
use super::keys::{Key, Kind, Part, TaskSlot};
use super::recorded::{Recorded, WorkId};
use super::tasks::Awaited;
use super::uncommitted::Uncommitted;
use crate::error::Error;
use crate::frame;
use crate::schema::json::{Coded, derive_id};

/// One wait for a signal.
pub(crate) struct Listener {
    name: String,
    /// Says why a value is not of the type that the node waits for.
    check: fn(&Value) -> Coded<()>,
    /// It takes no signal that was sent after this time.
    until: u64,
    /// Tells it from the same wait in an earlier attempt, whose future may be dropped later.
    token: u64,
}

impl Listener {
    pub fn new(name: &str, check: fn(&Value) -> Coded<()>, until: Option<u64>) -> Self {
        static TOKENS: AtomicU64 = AtomicU64::new(0);
        let (until, token) = (until.unwrap_or(u64::MAX), TOKENS.fetch_add(1, Relaxed));
        Self { name: name.into(), check, until, token }
    }
}

impl OpenStep {
    /// Yields the token with which to stop listening.
    pub fn listen(
        &mut self,
        root: TaskSlot,
        work: &WorkId,
        mut listener: Listener,
    ) -> Result<u64, Error> {
        if let Some(horizon) = self.horizon(root)? {
            listener.until = listener.until.min(horizon.saturating_sub(1));
        }
        let token = listener.token;
        self.listeners.insert(work.note.clone(), listener);
        Ok(token)
    }

    pub fn is_listening(&self, work: &WorkId) -> bool {
        self.listeners.contains_key(&work.note)
    }

    pub fn stop_listening(&mut self, work: &WorkId, token: u64) {
        if self.listeners.get(&work.note).is_some_and(|listener| listener.token == token) {
            self.listeners.remove(&work.note);
        }
    }

    /// Whether the wait takes a signal that was sent at this time, or else why it skips it. With
    /// `None` it leaves the signal alone, as one that came too late or that fits another wait.
    pub fn offer(&self, work: &WorkId, value: &Value, sent_at: u64) -> Option<Coded<()>> {
        let own = self.listeners.get(&work.note).filter(|own| sent_at <= own.until)?;
        let fits = (own.check)(value);
        let mut others = self.listeners.values().filter(|other| other.name == own.name);
        (fits.is_ok() || others.all(|other| (other.check)(value).is_err())).then_some(fits)
    }

    /// Why the step's waits have skipped the signals that they have.
    pub fn skipped_signals(&self) -> Vec<String> {
        let reasons = self.kept_uncommitted().filter_map(|work| match work {
            Uncommitted::Skipped { name, id, reason, .. } => {
                Some(format!("the signal {name:?} with the id {id:?} was skipped, since {reason}"))
            }
            _ => None,
        });
        reasons.collect()
    }

    /// The node is handed the signal that this work has recorded.
    pub fn saw_signal(&mut self, work: &WorkId) -> Result<(), Error> {
        let recorded =
            self.notes.bytes(&work.note).map(|bytes| Recorded::unseal(&work.note, bytes));
        match recorded.transpose()?.filter(|record| record.unseen.is_some()) {
            Some(record) => self.put(work.note.clone(), &Recorded { unseen: None, ..record }),
            None => Ok(()),
        }
    }

    /// The records of the signals that waits took and no node was handed.
    fn unseen(&self, part: Part<'_>) -> impl Iterator<Item = (&Key, (String, Value))> {
        // Most records are no signal's, and some are large.
        let records = self.notes.of_kinds(part, &[Kind::Once]).filter(|(_, bytes)| {
            str::from_utf8(bytes).is_ok_and(|text| text.contains("\"unseen\""))
        });
        records.filter_map(|(note, bytes)| {
            let record = Recorded::unseal(note, bytes).ok()?;
            Some((note, (record.unseen?, record.value)))
        })
    }

    /// Those signals, each with the row that it came from, for the commit to put back. Those of a
    /// step that is dropped go into the history.
    pub fn unseen_signals(&self) -> Vec<(String, Value)> {
        self.unseen(Part::All).filter(|_| !self.is_dropped).map(|(_, signal)| signal).collect()
    }

    fn lost(&self) -> impl Iterator<Item = (&Key, (String, Value))> {
        let own = self.unseen(self.own_task().map_or(Part::All, Part::Task));
        own.filter(|(note, _)| !self.listeners.contains_key(note))
    }

    pub fn has_lost_signals(&self) -> bool {
        self.lost().next().is_some()
    }

    /// Forgets those whose waits have been dropped, as when a `select!` went another way. Yields
    /// the keys of their notes, which the host removes as it puts the signals' rows back.
    pub fn take_lost_signals(&mut self) -> (Vec<String>, Vec<(String, Value)>) {
        let (notes, signals): (Vec<Key>, _) =
            self.lost().map(|(note, signal)| (note.clone(), signal)).unzip();
        notes.iter().for_each(|note| _ = self.notes.set(note, None));
        (notes.into_iter().map(|Key(note)| note).collect(), signals)
    }
}

impl WorkId {
    /// The wait for a signal that this work will record.
    pub fn awaiting(&self, signal: &str) -> Awaited {
        Awaited::Signal { signal: signal.into(), record: self.note.clone() }
    }

    /// The note that keeps a signal of another type for the history, to be stored together with
    /// the removal of that signal.
    pub fn skipping(
        &self,
        name: String,
        id: String,
        value: Value,
        reason: String,
    ) -> Result<(String, Vec<u8>), Error> {
        let Key(note) = Key::uncommitted(&format!("signal{}", derive_id(&[&name, &id])));
        let skipped = Uncommitted::Skipped { task: self.task.clone(), name, id, value, reason };
        frame::seal(&note, &[skipped]).map(|bytes| (note, bytes))
    }

    /// Its record as a note, to be stored together with the removal of the signal.
    pub fn sealed(&self, row: &str, value: Value) -> Result<(String, Vec<u8>), Error> {
        let record = Recorded {
            unfinished: false,
            unseen: Some(row.into()),
            value,
            ..Recorded::started(self)
        };
        Ok((self.note.0.clone(), frame::seal(&self.note.0, &record)?))
    }
}
