//! Storing, listing and removing schedules.

use crate::error::Error;
use crate::journal::row_keys::{self as keys, List};
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::run::{Schedule, Unschedule};
#[cfg(feature = "cron")]
use crate::run::{ScheduleOptions, SetSchedule, Submit};
use crate::store::rows::Row;

#[cfg(feature = "cron")]
impl super::queue::Submission {
    /// Stores the request as a schedule, in place of any with this name on the thread.
    ///
    /// `pattern` is cron's five fields, or six with seconds first, and `zone` an IANA name such as
    /// `Europe/Berlin`. Times that pass while no worker runs, or while the thread is busy, are made
    /// up by one run as soon as it is free. Workers need the `cron` feature too.
    ///
    /// A fixed time that daylight saving skips runs just after the gap, and one that it repeats
    /// runs once. As in cron, `0 9 1 * MON` means the first of the month and also every Monday, but
    /// a day field that begins with `*` narrows the other: `0 9 */2 * MON` means Mondays with an
    /// odd date.
    ///
    /// ```
    /// # use {refund_example::*, state_core::prelude::*};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let threads = Threads::in_memory();
    /// let queue = state_core::Queue::<Refund>::new(&threads, "refunds");
    /// queue.submit("ana", refund::Cents(5)).every("rebate", "0 9 * * MON", "Europe/Berlin").await?;
    ///
    /// assert_eq!(threads.schedules(None, 10).await?[0].thread, "ana");
    /// assert_eq!(threads.journal("ana").schedules().await?[0].name, "rebate");
    /// assert!(threads.journal("ana").unschedule("rebate").await?);
    /// # Ok(()) }
    /// ```
    pub async fn every(self, name: &str, pattern: &str, zone: &str) -> Result<Schedule, Error> {
        self.every_with(name, pattern, zone, ScheduleOptions::default()).await
    }

    /// As [`every`](Self::every), and the options are stored in the same transaction.
    pub async fn every_with(
        self,
        name: &str,
        pattern: &str,
        zone: &str,
        options: ScheduleOptions,
    ) -> Result<Schedule, Error> {
        let ScheduleOptions { note, is_disabled, replaces } = options;
        let Submit { graph, run, request, .. } = self.submit?;
        if run.key.is_some()
            || run.when_busy != Default::default()
            || request.run_options.deadline.is_some()
        {
            return Err(Error::Invalid(
                "a schedule takes no `key`, `when_busy` or `deadline`".into(),
            ));
        }
        let (name, pattern, zone) = (name.into(), pattern.into(), zone.into());
        let (thread, segments, id, not_before) = (run.thread, run.segments, run.id, run.not_before);
        let schedule =
            Schedule { thread, name, graph, pattern, zone, next_at: None, request, segments, note };
        self.journal.apply(&SetSchedule { schedule, id, not_before, is_disabled, replaces }).await
    }
}

impl Journal {
    /// Its schedules.
    pub async fn schedules(&self) -> Result<Vec<Schedule>, Error> {
        self.rows(keys::under(keys::SCHEDULES), usize::MAX).await?.iter().map(Row::value).collect()
    }

    /// Removes the schedule with this name, and says whether it was there. Runs that it has made stay.
    pub async fn unschedule(&self, name: &str) -> Result<bool, Error> {
        self.apply(&Unschedule(name)).await
    }
}

impl Threads {
    /// Up to `limit` schedules of all threads, in a fixed order, from after `after`.
    pub async fn schedules(
        &self,
        after: Option<&Schedule>,
        limit: usize,
    ) -> Result<Vec<Schedule>, Error> {
        let after = after.map(|schedule| (keys::schedule_rank(&schedule.name), &*schedule.thread));
        self.listed(List::Schedules, after, u64::MAX, limit).await?.iter().map(Row::value).collect()
    }
}
