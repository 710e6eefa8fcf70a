//! Waits for news of a leg.

use std::time::Duration;

use state_core::__private::served;
use state_core::{Error, Journal};
use tokio::time::{Instant, timeout};

use crate::leg::{Ending, Leg};

/// How long to go without looking, at first and at most, if the store announces nothing.
const FIRST_LOOK: Duration = Duration::from_millis(10);
const LONGEST_LOOK: Duration = Duration::from_millis(250);

/// How long a run may be refused by workers before its client is told. In a rolling deploy, one
/// with the right code takes it within that time.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Vigil {
    pub journal: Journal,
    pub leg: Leg,
    pause: Duration,
    refused_since: Option<Instant>,
}

impl Vigil {
    pub fn new(journal: &Journal, leg: Leg) -> Self {
        Self { journal: journal.clone(), leg, pause: FIRST_LOOK, refused_since: None }
    }

    /// Reads the leg again, and says how it ended if it has.
    pub async fn look(&mut self) -> Result<Option<Ending>, Error> {
        self.leg.refresh(&self.journal).await?;
        let ending = self.leg.ending(&self.journal).await?;
        let Some(error) = self.leg.run.error.as_ref().filter(|_| ending.is_none()) else {
            self.refused_since = None;
            return Ok(ending);
        };
        let is_stuck = self.refused_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE;
        let message =
            format!("{error}; the run waits for a worker that can take it, unless it is cancelled");
        Ok(is_stuck.then(|| Ending::Failed { kind: error.kind(), message }))
    }

    /// `change` must have been asked for before the last look.
    pub async fn rest(&mut self, change: impl Future<Output = ()>) {
        self.pause = match timeout(self.pause, change).await {
            Ok(()) => FIRST_LOOK,
            Err(_) => LONGEST_LOOK.min(self.pause * 2),
        };
    }

    pub async fn until_ended(&mut self) -> Result<Ending, Error> {
        loop {
            let change = served::next_change(&self.journal)?;
            match self.look().await? {
                Some(ending) => return Ok(ending),
                None => self.rest(change).await,
            }
        }
    }
}
