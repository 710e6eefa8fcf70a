//! Runs that a thread is given at the times of a cron pattern.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::queue::enqueue;
use crate::error::Error;
use crate::frame::is_default;
use crate::journal::row_keys::{self as keys, List};
use crate::journal::run_queue::RunQueue;
use crate::journal::runs::RunInfo;
use crate::journal::segments::Segments;
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;
use crate::schema::json::derive_id;
use crate::session::request::Request;
use crate::store::rows::{Row, RowChanges};

/// An input that a thread is given again and again. `Submission::every` makes one, with the `cron`
/// feature.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schedule {
    /// The id of its thread.
    pub thread: String,
    /// Names it in its thread.
    pub name: String,
    /// The name of the graph whose workers run it.
    pub graph: String,
    /// Its cron pattern.
    pub pattern: String,
    /// The time zone in which the pattern is read.
    pub zone: String,
    /// When it is next due, in milliseconds since the Unix epoch; `None` if never again.
    pub next_at: Option<u64>,
    request: Request,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "course")]
    segments: Segments,
    /// What a server has said of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) note: Value,
}

/// What a server stores together with a schedule.
#[derive(Default)]
pub struct ScheduleNote {
    /// All that the client has said of it.
    pub note: Value,
    /// A schedule that is disabled is never due.
    pub is_disabled: bool,
    /// If set, the schedule that it replaces must have this note, or `null` if there is none.
    pub replaces: Option<Value>,
}

#[cfg(feature = "cron")]
impl super::queue::Submission {
    /// Stores the request as a schedule, in place of any with this name on the thread.
    ///
    /// `pattern` is cron's five fields, or six with seconds first, and `zone` an IANA name such as
    /// `Europe/Berlin`. Times that pass while no worker runs, or while the thread is busy, are made
    /// up by one run as soon as it is free. Workers need the `cron` feature too.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doc/refund.rs"));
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
        self.store_schedule([name, pattern, zone], ScheduleNote::default()).await
    }

    pub(super) async fn store_schedule(
        self,
        [name, pattern, zone]: [&str; 3],
        ScheduleNote { note, is_disabled, replaces }: ScheduleNote,
    ) -> Result<Schedule, Error> {
        let Self { journal, mut run, request, .. } = self;
        let request = request?;
        if run.key.is_some()
            || run.when_busy != Default::default()
            || request.run_options.deadline.is_some()
        {
            return Err(Error::Invalid(
                "a schedule takes no `key`, `when_busy` or `deadline`".into(),
            ));
        }
        let (thread, graph) = (run.thread.clone(), run.graph.clone().unwrap_or_default());
        let (name, pattern, zone, segments) =
            (name.into(), pattern.into(), zone.into(), run.segments.clone());
        let mut schedule =
            Schedule { thread, name, graph, pattern, zone, next_at: None, request, segments, note };
        journal.check_key().await?;
        loop {
            // The time is read after the run queue, so it is past any that has fired there.
            let (run_queue, now) =
                (RunQueue::read(&journal).await?, journal.threads.clock_and_rng.now());
            schedule.next_at =
                schedule.time_after(now.max(run.not_before.unwrap_or(0).saturating_sub(1)))?;
            if schedule.next_at.is_none() {
                return Err(Error::Invalid(format!(
                    "the pattern {:?} names no time to come",
                    schedule.pattern
                )));
            }
            let caller = schedule.request.run_options.caller_name();
            let mut changes = run_queue.admit(&mut run, &schedule.graph, caller, now)?;
            // A deploy that stores its schedules again must not skip a time that is due.
            let (key, mut stored) = (schedule.key(), schedule.clone());
            let earlier = run_queue.row(&key).map(Row::value::<Schedule>).transpose()?;
            if replaces
                .as_ref()
                .is_some_and(|note| note != earlier.as_ref().map_or(&Value::Null, |old| &old.note))
            {
                return Err(Error::LeaseLost { thread: schedule.thread });
            }
            changes.expect(&key, run_queue.row(&key));
            if let Some(same) =
                earlier.filter(|old| (&old.pattern, &old.zone) == (&stored.pattern, &stored.zone))
            {
                stored.next_at = same.next_at.filter(|&at| at <= now).or(stored.next_at);
            }
            stored.next_at.take_if(|_| is_disabled);
            stored.add_to(&mut changes)?;
            if journal.change(changes).await? {
                return Ok(stored);
            }
        }
    }
}

impl Journal {
    /// Its schedules.
    pub async fn schedules(&self) -> Result<Vec<Schedule>, Error> {
        self.rows(keys::under(keys::SCHEDULES), usize::MAX).await?.iter().map(Row::value).collect()
    }

    /// Removes the schedule with this name, and says whether it was there. Runs that it has made stay.
    pub async fn unschedule(&self, name: &str) -> Result<bool, Error> {
        let key = keys::named(keys::SCHEDULES, &[name]);
        while self.row(&key).await?.is_some() {
            let mut changes = self.waking().await?;
            changes.unset(&key);
            if self.change(changes).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Threads {
    /// Up to `limit` schedules of all threads, in a fixed order, from after `after`.
    pub async fn schedules(
        &self,
        after: Option<&Schedule>,
        limit: usize,
    ) -> Result<Vec<Schedule>, Error> {
        let after = after.map(|schedule| (schedule.rank(), &*schedule.thread));
        self.listed(List::Schedules, after, u64::MAX, limit).await?.iter().map(Row::value).collect()
    }
}

impl Schedule {
    fn key(&self) -> String {
        keys::named(keys::SCHEDULES, &[&self.name])
    }

    /// Tells it from its thread's others in the list of all.
    fn rank(&self) -> u64 {
        u64::from_str_radix(&derive_id(&[&self.name])[..15], 16).unwrap_or(0)
    }

    fn add_to(&self, changes: &mut RowChanges) -> Result<(), Error> {
        changes.set(&self.key(), self, Some((List::Schedules, self.rank())))
    }

    /// The changes that queue its run, and move it on to its next time.
    pub(super) fn fire(self, run_queue: &RunQueue, now: u64) -> Result<RowChanges, Error> {
        // Format 2 could have `next_at` on a day that fits only one of the pattern's two day fields.
        let due = self.time_after(self.next_at.unwrap_or(now).saturating_sub(1))?;
        if due.is_none_or(|due| due > now) {
            let mut changes = RowChanges::default();
            changes.wake(&self.graph, now)?;
            changes.expect(&self.key(), run_queue.row(&self.key()));
            return Self { next_at: due, ..self }.add_to(&mut changes).map(|()| changes);
        }
        let mut run = RunInfo::new(&self.thread, Some(&self.graph), now);
        run.segments.clone_from(&self.segments);
        let mut changes = enqueue(run_queue, &mut run, &self.request)?;
        changes.expect(&self.key(), run_queue.row(&self.key()));
        Self { next_at: self.time_after(now)?, ..self }.add_to(&mut changes)?;
        Ok(changes)
    }

    #[cfg(feature = "cron")]
    fn time_after(&self, time: u64) -> Result<Option<u64>, Error> {
        let Self { pattern, zone, .. } = self;
        // As in cron itself, `30 2,14 * * *` then names fixed times when the clocks change.
        let parser = croner::parser::CronParser::builder()
            .fixed_time_rule(croner::parser::FixedTimeRule::NoWildcard)
            .dom_and_dow(needs_both_days(pattern));
        let cron = parser.build().parse(pattern).map_err(|why| {
            Error::Invalid(format!(
                "{pattern:?} is not a cron pattern, as `30 9 * * MON-FRI` is: {why}"
            ))
        })?;
        let zone = jiff::tz::TimeZone::get(zone.trim()).map_err(|_| {
            Error::Invalid(format!("{zone:?} is not a time zone, as `Europe/Berlin` and `UTC` are"))
        })?;
        let time = i64::try_from(time / 1_000)
            .ok()
            .and_then(|time| jiff::Timestamp::from_second(time).ok());
        let next = time
            .and_then(|time| cron.find_next_occurrence(&time.to_zoned_datetime(zone), false).ok());
        Ok(next.and_then(|next| next.timestamp().as_millisecond().try_into().ok()))
    }

    #[cfg(not(feature = "cron"))]
    fn time_after(&self, _: u64) -> Result<Option<u64>, Error> {
        let change = format!("its schedule {:?} needs a worker with the `cron` feature", self.name);
        Err(Error::misfit(&self.thread, vec![change]))
    }
}

/// In cron, a day may fit either the day of the month or that of the week, unless one of the two
/// fields begins with `*`, as `*/2` does.
#[cfg(feature = "cron")]
fn needs_both_days(pattern: &str) -> bool {
    let fields = Vec::from_iter(pattern.split_whitespace());
    let seconds = usize::from(fields.len() > 5);
    [2, 4].iter().filter_map(|at| fields.get(at + seconds)).any(|days| days.starts_with('*'))
}
