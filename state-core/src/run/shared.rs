//! What all the tasks of a run share, in its subgraphs too.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select_all};
use tokio::sync::mpsc;

use super::budget::Purse;
use super::control::{Control, Order};
use super::event::Event;
use super::ledger::Ledger;
use crate::error::Error;
use crate::journal::lease::Lease;
use crate::journal::record::Terms;
use crate::journal::{now, random_id};
use crate::step;

/// What the caller chose for one call.
#[derive(Clone)]
pub(crate) struct Settings {
    pub step_limit: u32,
    pub control: Option<Control>,
    pub events: Option<mpsc::Sender<Event>>,
    /// For the order test.
    pub order: Option<Arc<step::Order>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { step_limit: 100, control: None, events: None, order: None }
    }
}

#[derive(Default)]
pub(crate) struct Shared {
    pub settings: Settings,
    pub terms: Terms,
    /// Whether anyone collects this run's spans.
    pub traced: bool,
    pub purse: Mutex<Purse>,
    /// These cost nothing until a node asks for them, unless the run is on a thread.
    pub uid: OnceLock<String>,
    pub trace_id: OnceLock<String>,
    pub ledger: OnceLock<Arc<Ledger>>,
}

impl Shared {
    #[inline]
    pub fn new(settings: Settings, terms: Terms) -> Self {
        let traced = tracing::span_enabled!(tracing::Level::INFO);
        Self { settings, terms, traced, ..Self::default() }
    }

    pub fn uid(&self) -> &str {
        self.uid.get_or_init(random_id)
    }

    pub fn trace_id(&self) -> &str {
        self.terms.trace.as_ref().unwrap_or_else(|| self.trace_id.get_or_init(random_id))
    }

    pub fn ledger(&self) -> &Arc<Ledger> {
        self.ledger.get_or_init(Arc::default)
    }

    pub fn lease(&self) -> Option<&Arc<Lease>> {
        self.ledger.get()?.lease.as_ref()
    }

    /// Whether tasks are watched or checked before they start.
    #[inline]
    pub fn is_observed(&self) -> bool {
        self.traced || self.settings.events.is_some() || !self.terms.budget.is_empty()
    }

    /// Whether the step may start.
    #[inline]
    pub fn check(&self, step: u64) -> Result<(), Error> {
        match self.settings.control.as_ref().map_or(Order::Run, Control::order) {
            Order::Cancel => Err(Error::Cancelled { step }),
            Order::Drain => Err(Error::Drained { step }),
            Order::Run if self.terms.deadline.is_some_and(|at| at <= now()) => {
                Err(Error::Deadline { step })
            }
            Order::Run => Ok(()),
        }
    }

    /// Resolves when the running tasks must be dropped, if anything can make it so.
    pub fn interruption(&self, step: u64) -> Option<BoxFuture<'_, Error>> {
        let mut causes: Vec<BoxFuture<'_, Error>> = Vec::new();
        if let Some(control) = &self.settings.control {
            causes.push(Box::pin(control.cancelled().map(move |()| Error::Cancelled { step })));
        }
        if let Some(deadline) = self.terms.deadline {
            let wait = tokio::time::sleep(Duration::from_millis(deadline.saturating_sub(now())));
            causes.push(Box::pin(wait.map(move |()| Error::Deadline { step })));
        }
        if let Some(lease) = self.lease() {
            causes.push(Box::pin(lease.failed()));
        }
        (!causes.is_empty()).then(|| select_all(causes).map(|(error, ..)| error).boxed())
    }
}
