//! Runs that a thread is given at the times of a cron pattern.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::command::{Changes, Command, Entry, Needs, Write};
use super::request::Request;
use super::segments::Segments;
use super::state::Run;
use super::thread_runs::ThreadRuns;
use crate::error::Error;
use crate::frame::is_default;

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
    pub(crate) request: Request,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "course")]
    pub(crate) segments: Segments,
    /// The [note](ScheduleOptions::note) that it was stored with, or `null`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub note: Value,
}

/// What `Submission::every_with` stores together with a schedule.
#[derive(Clone, Debug, Default)]
pub struct ScheduleOptions {
    /// Whatever its sender wants to read back, such as the request that a client sent.
    pub note: Value,
    /// A schedule that is disabled is never due.
    pub is_disabled: bool,
    /// If set, the schedule that it replaces must have this note, or `null` if there is none.
    /// Otherwise storing fails with [`Error::Changed`].
    pub replaces: Option<Value>,
}

/// Stores a schedule in place of any with its name, and yields it with its next time.
#[cfg(feature = "cron")]
pub(crate) struct SetSchedule {
    pub schedule: Schedule,
    /// The id and the earliest time that its request would have had.
    pub id: u64,
    pub not_before: Option<u64>,
    pub is_disabled: bool,
    /// If set, the schedule that it replaces must have this note, or `null` if there is none.
    pub replaces: Option<Value>,
}

#[cfg(feature = "cron")]
impl Command for SetSchedule {
    type Reply = Schedule;

    fn needs(&self) -> Needs<'_> {
        Needs { schedule: Some(&self.schedule.name), may_create: true, ..Needs::default() }
    }

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<Schedule, Error> {
        let Schedule { name, graph, pattern, zone, request, .. } = &self.schedule;
        let from = now.max(self.not_before.unwrap_or(0).saturating_sub(1));
        let next_at = self.schedule.time_after(from)?.ok_or_else(|| {
            Error::Invalid(format!("the pattern {pattern:?} names no time to come"))
        })?;
        let earlier = runs.schedules.first().cloned().transpose()?;
        let earlier_note = earlier.as_ref().map_or(&Value::Null, |earlier| &earlier.note);
        if self.replaces.as_ref().is_some_and(|note| note != earlier_note) {
            return Err(Error::Changed { what: format!("the schedule {name:?}") });
        }
        // A deploy that stores its schedules again must not skip a time that is due.
        let same = earlier.filter(|earlier| earlier.pattern == *pattern && earlier.zone == *zone);
        let due = same.and_then(|same| same.next_at).filter(|&at| at <= now);
        let next_at = (!self.is_disabled).then_some(due.unwrap_or(next_at));
        let stored = Schedule { next_at, ..self.schedule.clone() };
        runs.admit(self.id, graph, request.run_options.caller_name(), changes, now)?;
        changes.rest_on(Entry::Schedule(name));
        changes.write(Write::Schedule(stored.clone().into()));
        Ok(stored)
    }
}

/// Removes the schedule with this name, and says whether it was there.
pub(crate) struct Unschedule<'n>(pub &'n str);

impl Command for Unschedule<'_> {
    type Reply = bool;

    fn needs(&self) -> Needs<'_> {
        Needs { schedule: Some(self.0), ..Needs::default() }
    }

    fn apply<'a>(
        &'a self,
        runs: &'a ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<bool, Error> {
        let is_there = !runs.schedules.is_empty();
        if is_there {
            changes.write(Write::Unschedule(self.0));
            changes.wake_any(runs, now);
        }
        Ok(is_there)
    }
}

impl Schedule {
    /// Queues its run under this id or a later one, and moves on to its next time.
    pub(super) fn fire<'a>(
        &'a self,
        id: u64,
        runs: &ThreadRuns,
        changes: &mut Changes<'a>,
        now: u64,
    ) -> Result<(), Error> {
        // Format 2 could have `next_at` on a day that fits only one of the pattern's two day fields.
        let mut next_at = self.time_after(self.next_at.unwrap_or(now).saturating_sub(1))?;
        if next_at.is_some_and(|due| due <= now) {
            let run = Run { segments: self.segments.clone(), ..Run::new(&self.thread, id, now) };
            runs.enqueue(run, &self.graph, &self.request, changes)?;
            next_at = self.time_after(now)?;
        } else {
            changes.wake(&self.graph, now);
        }
        changes.rest_on(Entry::Schedule(&self.name));
        changes.write(Write::Schedule(Self { next_at, ..self.clone() }.into()));
        Ok(())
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
