//! The one loop that stores what happens to a run, and the commands that need nothing more.

use serde::Serialize;

use crate::error::Error;
use crate::journal::lease::Lease;
use crate::journal::run_rows::RunRows;
use crate::journal::thread::Journal;
use crate::open_step::Answer;
use crate::run::{Command, GiveAnswer, Signal};
use crate::schema::json;

impl Journal {
    pub(super) async fn apply<C: Command>(&self, command: &C) -> Result<C::Reply, Error> {
        self.apply_under(None, command).await
    }

    /// Reads, applies and compares-and-swaps. A command that rests on the thread itself comes
    /// with its lease.
    pub(super) async fn apply_under<C: Command>(
        &self,
        lease: Option<&Lease>,
        command: &C,
    ) -> Result<C::Reply, Error> {
        loop {
            let read = RunRows::read(self, &command.needs()).await?;
            let (reply, changes) = read.apply(command, self.threads.clock_and_rng.now())?;
            let is_stored = match (changes, lease) {
                (None, _) => true,
                (Some(changes), None) => self.change(changes).await?,
                (Some(changes), Some(lease)) => lease.change(changes).await?,
            };
            if is_stored {
                return Ok(reply);
            }
        }
    }

    /// Stores the answer to a question, for a worker or a later resume to act on. It needs no lease.
    ///
    /// Pass the `digest` that was shown to the person, not one read afresh. If the gate wants
    /// [several approvers](crate::Approvers), the question stays pending until the last has come.
    ///
    /// # Errors
    ///
    /// [`Error::AnswerRefused`] if the question is unknown, closed, answered or expired, or has
    /// another digest, or asks for another type or another person. Nothing is stored then.
    pub async fn answer(&self, question: &str, digest: &str, answer: Answer) -> Result<(), Error> {
        self.apply(&GiveAnswer((question.into(), digest.into(), answer))).await
    }

    /// Sends a signal, for a node's [`signal`](crate::NodeContext::signal). It needs no lease, and
    /// the thread need not exist yet. Signals of one name are delivered in the order sent.
    ///
    /// `id` tells it from the others of its name, as a webhook's delivery id does. One that has
    /// been sent before is not delivered again, and this then yields `false`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if it was sent before with another value.
    pub async fn signal(&self, name: &str, id: &str, value: impl Serialize) -> Result<bool, Error> {
        let value = json::send(&value).map_err(|why| {
            Error::unstorable(format_args!("the signal {name:?} with the id {id:?}"), why)
        })?;
        let at = self.threads.clock_and_rng.now();
        self.apply(&Signal { name: name.into(), id: id.into(), value, at }).await
    }
}
