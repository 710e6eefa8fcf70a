//! What this process remembers of the threads that it ran last, up to a limit.
//!
//! Nothing here is trusted: whoever takes an entry checks it against the store.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;

const MAX_THREADS: usize = 1_024;
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Recent(Mutex<Entries>);

struct Entries {
    by_thread: LruCache<String, Entry>,
    bytes: usize,
}

struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
}

impl Default for Entries {
    fn default() -> Self {
        Self { by_thread: LruCache::unbounded(), bytes: 0 }
    }
}

impl Entries {
    fn remove(&mut self, thread: &str) -> Option<Entry> {
        self.by_thread.pop(thread).inspect(|entry| self.bytes -= entry.bytes)
    }

    fn remove_excess(&mut self) -> Option<Entry> {
        if self.by_thread.len() <= MAX_THREADS && self.bytes <= MAX_BYTES {
            return None;
        }
        let (_, oldest) = self.by_thread.pop_lru()?;
        self.bytes -= oldest.bytes;
        Some(oldest)
    }
}

// Entries are dropped after the lock is, since that takes long and runs the user's code.
impl Recent {
    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn keep(&self, thread: &str, value: Arc<dyn Any + Send + Sync>, bytes: usize) {
        let mut entries = self.entries();
        let mut dropped = Vec::from_iter(entries.remove(thread));
        if bytes <= MAX_BYTES {
            entries.bytes += bytes;
            entries.by_thread.put(thread.into(), Entry { value, bytes });
            dropped.extend(std::iter::from_fn(|| entries.remove_excess()));
        }
        drop(entries);
    }

    pub fn take(&self, thread: &str) -> Option<Arc<dyn Any + Send + Sync>> {
        Some(self.entries().remove(thread)?.value)
    }

    pub fn clear(&self) {
        let _dropped = std::mem::take(&mut *self.entries());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_when_there_are_too_many_or_they_weigh_too_much() {
        let recent = Recent::default();
        (0..=MAX_THREADS).for_each(|thread| recent.keep(&thread.to_string(), Arc::new(()), 1));
        assert!(recent.take("0").is_none() && recent.take("1").is_some());

        recent.keep("huge", Arc::new(()), MAX_BYTES + 1);
        assert!(recent.take("huge").is_none() && recent.take("2").is_some());

        recent.keep("large", Arc::new(()), MAX_BYTES - 1);
        recent.keep("large", Arc::new(()), MAX_BYTES - 1);
        assert_eq!(recent.entries().by_thread.len(), 2);
        assert_eq!(recent.entries().bytes, MAX_BYTES);
        assert!(recent.take(&MAX_THREADS.to_string()).is_some());
    }
}
