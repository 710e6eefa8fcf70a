//! What all the tasks of a run share, in its subgraphs too.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select_all};
use tokio::sync::mpsc;

use super::budget::Purse;
use super::control::{Control, Directive};
use super::event::Event;
use super::lock;
use crate::error::Error;
use crate::journal::lease::Lease;
use crate::journal::record::Terms;
use crate::journal::{now, random_id};
use crate::session::writer::Ledger;
use crate::step;

/// What the caller chose for one call.
#[derive(Clone)]
pub(crate) struct Settings {
    pub step_limit: u32,
    pub control: Option<Control>,
    pub events: Option<mpsc::Sender<Event>>,
    /// For the order test.
    pub order: Option<Arc<step::WriteOrder>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { step_limit: 100, control: None, events: None, order: None }
    }
}

pub(crate) struct Shared {
    pub settings: Settings,
    /// Whether anyone collects this run's spans.
    pub traced: bool,
    /// Most runs have no terms, and never ask for the rest, and then pay for neither.
    terms: Option<Box<Terms>>,
    rest: OnceLock<Box<Rest>>,
}

#[derive(Default)]
pub(crate) struct Rest {
    pub purse: Mutex<Purse>,
    pub uid: OnceLock<String>,
    pub trace_id: OnceLock<String>,
    pub ledger: Arc<Ledger>,
}

static NO_TERMS: Terms =
    Terms { caller: None, budget: BTreeMap::new(), deadline: None, trace: None };

impl Shared {
    #[inline]
    pub fn new(settings: Settings, terms: Option<Box<Terms>>, rest: Option<Box<Rest>>) -> Self {
        let traced = tracing::span_enabled!(tracing::Level::INFO);
        Self { settings, traced, terms, rest: rest.map(Into::into).unwrap_or_default() }
    }

    #[inline]
    pub fn terms(&self) -> &Terms {
        self.terms.as_deref().unwrap_or(&NO_TERMS)
    }

    fn rest(&self) -> &Rest {
        self.rest.get_or_init(Box::default)
    }

    pub fn purse(&self) -> MutexGuard<'_, Purse> {
        lock(&self.rest().purse)
    }

    /// The ledger, if anything has used it.
    #[inline]
    pub fn used_ledger(&self) -> Option<&Arc<Ledger>> {
        self.rest.get().map(|rest| &rest.ledger)
    }

    pub fn uid(&self) -> &str {
        self.rest().uid.get_or_init(random_id)
    }

    pub fn trace_id(&self) -> &str {
        self.terms().trace.as_ref().unwrap_or_else(|| self.rest().trace_id.get_or_init(random_id))
    }

    pub fn ledger(&self) -> &Arc<Ledger> {
        &self.rest().ledger
    }

    #[inline]
    pub fn lease(&self) -> Option<&Arc<Lease>> {
        self.used_ledger()?.lease.as_ref()
    }

    /// Whether tasks are watched or checked before they start.
    #[inline]
    pub fn is_observed(&self) -> bool {
        self.traced
            || self.settings.events.is_some()
            || self.terms.as_ref().is_some_and(|terms| !terms.budget.is_empty())
    }

    /// Whether the step may start.
    #[inline]
    pub fn check(&self, step: u64) -> Result<(), Error> {
        if self.settings.control.is_none() && self.terms.is_none() {
            Ok(())
        } else {
            self.check_directive(step)
        }
    }

    fn check_directive(&self, step: u64) -> Result<(), Error> {
        match self.settings.control.as_ref().map_or(Directive::Run, Control::directive) {
            Directive::Cancel => Err(Error::Cancelled { step }),
            Directive::Drain => Err(Error::Drained { step }),
            Directive::Run if self.terms().deadline.is_some_and(|at| at <= now()) => {
                Err(Error::Deadline { step })
            }
            Directive::Run => Ok(()),
        }
    }

    #[inline]
    pub fn can_be_interrupted(&self) -> bool {
        self.settings.control.is_some() || self.terms().deadline.is_some() || self.lease().is_some()
    }

    /// Resolves when the running tasks must be dropped, if anything can make it so.
    pub fn interruption(&self, step: u64) -> Option<BoxFuture<'_, Error>> {
        let mut causes: Vec<BoxFuture<'_, Error>> = Vec::new();
        if let Some(control) = &self.settings.control {
            causes.push(Box::pin(control.cancelled().map(move |()| Error::Cancelled { step })));
        }
        if let Some(deadline) = self.terms().deadline {
            let wait = tokio::time::sleep(Duration::from_millis(deadline.saturating_sub(now())));
            causes.push(Box::pin(wait.map(move |()| Error::Deadline { step })));
        }
        if let Some(lease) = self.lease() {
            causes.push(Box::pin(lease.failed()));
        }
        (!causes.is_empty()).then(|| select_all(causes).map(|(error, ..)| error).boxed())
    }
}
