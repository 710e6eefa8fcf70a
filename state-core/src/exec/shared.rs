//! What all the tasks of a run share, in its subgraphs too.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture, select_all};

use super::control::{Control, Directive};
use super::event::Event;
use super::outlet::{Interest, Outlet};
use crate::error::Error;
use crate::journal::lease::Lease;
use crate::open_step::RunOptions;
use crate::schema::author::Author;
use crate::schema::json::derive_id;
use crate::schema::panics::lock;
use crate::session::writer::StepWriter;
use crate::step::WriteOrder;
use crate::store::clock_and_rng::{ClockAndRng, random_id};

const DEFAULT_STEP_LIMIT: u32 = 100;

/// What the caller chose for one call.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub step_limit: Option<u32>,
    pub control: Option<Control>,
    /// Cancels a direct call on a submitted run, when the store has an order to stop that run.
    pub cancel: Option<Control>,
    pub events: Option<Arc<Outlet>>,
    /// For the order test.
    pub order: Option<Arc<WriteOrder>>,
}

pub(crate) struct Shared {
    pub settings: Settings,
    /// Whether anyone collects this run's spans.
    pub traced: bool,
    /// Whether earlier calls have crashed in this step, so that a task may have no attempt left.
    pub after_crashes: bool,
    keeps_events: bool,
    /// Most runs have no options, and never need an open step, and then pay for neither.
    run_options: Option<Box<RunOptions>>,
    writer: OnceLock<Arc<StepWriter>>,
}

static NO_RUN_OPTIONS: RunOptions = RunOptions {
    caller: None,
    settings: None,
    front_end: None,
    takes_back: false,
    pause_before: Vec::new(),
    pause_after: Vec::new(),
    others: Vec::new(),
    budget: BTreeMap::new(),
    deadline: None,
    step_limit: None,
    trace: None,
    traceparent: None,
    began: 0,
};

impl Shared {
    #[inline]
    pub fn new(
        settings: Settings,
        run_options: Option<Box<RunOptions>>,
        writer: Option<Arc<StepWriter>>,
    ) -> Self {
        let traced = tracing::span_enabled!(tracing::Level::INFO);
        let after_crashes = writer.as_ref().is_some_and(|writer| writer.open().crashes() > 0);
        let keeps_events =
            writer.as_ref().is_some_and(|writer| lock(&writer.tracker).keeps_events());
        let writer = writer.map(OnceLock::from).unwrap_or_default();
        Self { settings, traced, after_crashes, keeps_events, run_options, writer }
    }

    #[inline]
    pub fn step_limit(&self) -> u32 {
        self.settings.step_limit.unwrap_or(DEFAULT_STEP_LIMIT)
    }

    #[inline]
    pub fn run_options(&self) -> &RunOptions {
        self.run_options.as_deref().unwrap_or(&NO_RUN_OPTIONS)
    }

    pub fn writer(&self) -> &Arc<StepWriter> {
        self.writer.get_or_init(|| Arc::new(StepWriter::unstored(&random_id())))
    }

    #[inline]
    pub fn writer_if_used(&self) -> Option<&Arc<StepWriter>> {
        self.writer.get()
    }

    #[inline]
    pub fn lease(&self) -> Option<&Arc<Lease>> {
        self.writer_if_used()?.lease.as_ref()
    }

    pub fn now(&self) -> u64 {
        self.writer_if_used()
            .map_or_else(|| ClockAndRng::default().now(), |writer| writer.clock_and_rng.now())
    }

    pub fn trace_id(&self) -> String {
        self.run_options()
            .trace
            .clone()
            .unwrap_or_else(|| derive_id(&[&self.writer().open().uid, "trace"]))
    }

    /// Whether the run's events are streamed or stored.
    #[inline]
    pub fn is_heard(&self) -> bool {
        self.settings.events.is_some() || self.keeps_events
    }

    /// Whether it has a reader of every event, and not only of what nodes emit.
    #[inline]
    pub fn streams_steps(&self) -> bool {
        self.settings.events.as_ref().is_some_and(|outlet| outlet.interest == Interest::All)
    }

    #[inline]
    pub fn steps_are_heard(&self) -> bool {
        self.keeps_events || self.streams_steps()
    }

    /// Passes an event on, and returns what the sender must wait for, if anything.
    pub fn tell(&self, event: Event) -> Option<BoxFuture<'_, ()>> {
        if !self.keeps_events || event.is_in_the_journal() {
            return self.stream(event);
        }
        Some(Box::pin(async move {
            self.writer().log(serde_json::json!(event)).await;
            OptionFuture::from(self.stream(event)).await;
        }))
    }

    fn stream(&self, event: Event) -> Option<BoxFuture<'_, ()>> {
        self.settings.events.as_ref()?.send(event)
    }

    /// Whether every task needs more around it than a launch in place gives.
    #[inline]
    pub fn is_observed(&self) -> bool {
        self.traced || self.after_crashes || self.keeps_events
    }

    /// Whether the step may start.
    #[inline]
    pub fn check(&self, step: u64) -> Result<(), Error> {
        if self.controls().next().is_none() && self.run_options.is_none() {
            Ok(())
        } else {
            self.check_directive(step)
        }
    }

    fn controls(&self) -> impl Iterator<Item = &Control> {
        self.settings.control.iter().chain(&self.settings.cancel)
    }

    fn check_directive(&self, step: u64) -> Result<(), Error> {
        match self.controls().map(Control::directive).max().unwrap_or_default() {
            Directive::Cancel => Err(Error::Cancelled { step }),
            Directive::Drain => Err(Error::Drained { step }),
            Directive::Run if self.run_options().deadline.is_some_and(|at| at <= self.now()) => {
                Err(Error::Deadline { step })
            }
            Directive::Run => Ok(()),
        }
    }

    /// The first unit that is used up, with its limit and what was spent.
    fn spent_unit(&self) -> Option<(&String, u64, u64)> {
        self.run_options().budget.iter().find_map(|(unit, &limit)| {
            let spent = self.writer_if_used().map_or(0, |writer| writer.open().spent_of(unit));
            (spent >= limit).then_some((unit, limit, spent))
        })
    }

    #[inline]
    pub fn has_budget(&self) -> bool {
        self.run_options.as_ref().is_some_and(|run_options| !run_options.budget.is_empty())
    }

    /// Whether there is a reason to start no task: a unit is used up, or the lease is lost.
    #[inline]
    pub fn must_halt(&self) -> bool {
        self.has_budget() && self.spent_unit().is_some()
            || self.lease().is_some_and(|lease| lease.check().is_err())
    }

    /// Whether an attempt may start.
    pub fn check_budget(&self, step: u64, task: impl Fn() -> Author) -> Result<(), Error> {
        let Some((unit, limit, spent)) = self.spent_unit() else { return Ok(()) };
        Err(Error::OutOfBudget { step, task: task(), unit: unit.clone(), limit, spent })
    }

    #[inline]
    pub fn can_be_interrupted(&self) -> bool {
        self.settings.control.is_some()
            || self.run_options().deadline.is_some()
            || self.lease().is_some()
    }

    /// Resolves when the running tasks must be dropped, if anything can make it so.
    pub fn interruption(&self, step: u64) -> Option<BoxFuture<'_, Error>> {
        let mut causes: Vec<BoxFuture<'_, Error>> = Vec::new();
        for control in self.controls() {
            causes.push(Box::pin(control.cancelled().map(move |()| Error::Cancelled { step })));
        }
        if let Some(deadline) = self.run_options().deadline {
            let wait =
                tokio::time::sleep(Duration::from_millis(deadline.saturating_sub(self.now())));
            causes.push(Box::pin(wait.map(move |()| Error::Deadline { step })));
        }
        if let Some(lease) = self.lease() {
            causes.push(Box::pin(lease.failed()));
        }
        (!causes.is_empty()).then(|| select_all(causes).map(|(error, ..)| error).boxed())
    }
}
