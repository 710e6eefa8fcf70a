//! An event from outside reaches a thread.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::command::{Changes, Command, Entry, Needs, Write};
use super::thread_runs::ThreadRuns;
use crate::error::Error;
use crate::schema::json::digest;

/// It says whether it is new.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Signal {
    pub name: String,
    pub id: String,
    pub value: Value,
    /// When it was sent. Format 2 does not say.
    #[serde(default)]
    pub at: u64,
}

impl Command for Signal {
    type Reply = bool;

    fn needs(&self) -> Needs<'_> {
        Needs { signal: Some(self), may_create: true, ..Needs::default() }
    }

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<bool, Error> {
        match &runs.signal_digest {
            Some(earlier) if *earlier == digest(&self.value) => Ok(false),
            Some(_) => Err(Error::Invalid(format!(
                "the signal {:?} with the id {:?} was sent before with another value; give each an id of its own",
                self.name, self.id
            ))),
            None => {
                changes.rest_on(Entry::Signal(self));
                changes.write(Write::Signal(self));
                changes.wake_any(runs, now);
                Ok(true)
            }
        }
    }
}
