//! A run that has not started, its settings, and running it with no thread.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::Value;
use tracing::Instrument;

use super::handle::Graph;
use crate::drive::driver::{Driver, without_unwinding};
use crate::drive::local::run_span;
use crate::error::Error;
use crate::exec::budget::Envelope;
use crate::exec::control::Control;
use crate::exec::scope::{Place, Scope};
use crate::exec::shared::{Settings, Shared};
use crate::open_step::RunOptions;
use crate::schema::json::{self, Coded};
use crate::schema::state::State;
use crate::schema::stored::Codec;
use crate::schema::writes::{Output, Writes};
use crate::session::meter::run_left;
use crate::session::writer::StepWriter;
use crate::step::{Machine, Position};
use crate::store::clock_and_rng::millis;

impl<S: State> Graph<S> {
    /// A run from the default state, with no thread. Await it for the final state.
    ///
    /// Nothing is stored, so a pause is an error.
    pub fn invoke(&self, input: impl Writes<S>) -> Run<S> {
        Run::new(self.clone(), Output::of(input), ())
    }
}

/// A run that starts when it is awaited or [streamed](Self::stream). Dropping it then stops it.
///
/// [`Graph::invoke`] gives a `Run<S>`, which yields the final state. A [`Thread`](crate::Thread)
/// gives a `Run<S, ThreadCall<S>>`, which yields an [`Outcome`](crate::Outcome). Subgraphs
/// inherit every setting.
///
/// ```
/// # use std::time::{Duration, SystemTime};
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let run = refunds()
///     .invoke(refund::Cents(5))
///     .caller("ana")
///     .step_limit(20)
///     .budget("tokens", 50_000)
///     .deadline(SystemTime::now() + Duration::from_secs(60));
/// assert_eq!(run.await?.log, ["drafted 5", "paid at once"]);
/// # Ok(()) }
/// ```
///
/// A run on a thread has a few more settings. [`Control`](crate::Control) and
/// [`Envelope`](crate::Envelope) show the other two.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let thread = refunds().thread(&Threads::in_memory(), "order-7");
/// assert!(thread.run(refund::Cents(240)).await?.paused().is_some());
///
/// // The open question would be lost, so a new input must say that it may go.
/// assert!(thread.run(refund::Cents(5)).await.is_err());
/// let run = thread.run(refund::Cents(5)).discard().take_over().key("request-2");
/// assert_eq!(run.snapshot().await?.done().unwrap().cents, 5);
/// # Ok(()) }
/// ```
#[must_use = "a run does nothing until it is awaited"]
pub struct Run<S: State, On = ()> {
    pub(crate) graph: Graph<S>,
    pub(crate) input: Output<S>,
    pub(crate) settings: Settings,
    /// Boxed, since most runs set none.
    pub(crate) options: Option<Box<Options<S>>>,
    pub(crate) on: On,
}

pub(crate) struct Options<S: State> {
    pub run_options: RunOptions,
    pub caller: Option<Coded<Value>>,
    pub settings: Option<Coded<Value>>,
    /// For a stream, and so that the order test's runs assign the same ids.
    pub codec: Option<Codec<S>>,
    pub uid: Option<String>,
}

impl<S: State> Default for Options<S> {
    fn default() -> Self {
        Self {
            run_options: RunOptions::default(),
            caller: None,
            settings: None,
            codec: None,
            uid: None,
        }
    }
}

impl<S: State> Options<S> {
    pub fn take_run_options(&mut self) -> Result<RunOptions, Error> {
        let caller = self
            .caller
            .take()
            .transpose()
            .map_err(|reason| Error::unstorable("the caller", reason))?;
        let settings = self.settings.take().transpose();
        let settings = settings.map_err(|reason| Error::unstorable("the settings", reason))?;
        Ok(RunOptions { caller, settings, ..std::mem::take(&mut self.run_options) })
    }
}

impl<S: State, On> std::fmt::Debug for Run<S, On> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run").field("graph", &self.graph).finish_non_exhaustive()
    }
}

impl<S: State, On> Run<S, On> {
    pub(crate) fn new(graph: Graph<S>, input: Output<S>, on: On) -> Self {
        Self { graph, input, settings: Settings::default(), options: None, on }
    }

    pub(crate) fn options(&mut self) -> &mut Options<S> {
        self.options.get_or_insert_default()
    }

    /// How many steps this call may commit: 100 by default. Each subgraph call counts its own.
    ///
    /// A thread keeps it for the run, so each resume may commit as many. Given to a resume, it
    /// replaces the old one.
    pub fn step_limit(mut self, steps: u32) -> Self {
        self.settings.step_limit = Some(steps);
        self
    }

    /// How much of a unit, such as tokens, calls or cents, the whole run may spend.
    ///
    /// A thread keeps it through pauses. Given to a resume, it replaces that unit's limit.
    pub fn budget(mut self, unit: impl Into<String>, limit: u64) -> Self {
        self.options().run_options.budget.insert(unit.into(), limit);
        self
    }

    /// When to stop the run and drop its nodes.
    ///
    /// A thread keeps it through pauses. Given to a resume, it replaces the old one.
    pub fn deadline(mut self, at: SystemTime) -> Self {
        self.options().run_options.deadline = Some(millis(at));
        self
    }

    /// Who the run acts for. It is stored with the run, and only its start can set it.
    pub fn caller(mut self, caller: impl Serialize) -> Self {
        self.options().caller = Some(json::send(&caller));
        self
    }

    /// A value for this run alone, such as a model's name or a limit, which nodes get from
    /// [`settings`](crate::NodeContext::settings). It is stored with the run and is no part of the
    /// state. Only the run's start can set it.
    pub fn settings(mut self, settings: impl Serialize) -> Self {
        self.options().settings = Some(json::send(&settings));
        self
    }

    /// Continues another service's trace, with the budget and deadline that it had left.
    pub fn envelope(mut self, envelope: Envelope) -> Self {
        envelope.add_to(&mut self.options().run_options);
        self
    }

    /// Lets `control` cancel or drain the run.
    pub fn control(mut self, control: &Control) -> Self {
        self.settings.control = Some(control.clone());
        self
    }
}

impl<S: State> Run<S> {
    /// The part of starting that can fail. It is apart, since a `Result` would copy a whole driver.
    pub(crate) fn open_scope(&mut self) -> Result<Arc<Scope>, Error> {
        let (mut run_options, mut writer) = (None, None);
        if let Some(options) = &mut self.options {
            writer = options.uid.as_deref().map(|uid| Arc::new(StepWriter::unstored(uid)));
            run_options = Some(Box::new(options.take_run_options()?));
        }
        let shared = Shared::new(std::mem::take(&mut self.settings), run_options, writer);
        Ok(self.graph.0.open_scope(Place::Top(shared)))
    }

    #[inline(always)]
    pub(crate) fn into_driver(self, scope: Arc<Scope>) -> Driver<S> {
        let machine = Machine::new(Arc::default(), Position::default(), 0);
        let codec = self.options.and_then(|options| options.codec);
        Driver::new(self.graph.0.compiled, scope, machine, self.input, codec)
    }
}

impl<S: State> IntoFuture for Run<S> {
    type Output = Result<S, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        Box::pin(without_unwinding(async move {
            let scope = self.open_scope()?;
            let mut driver = self.into_driver(scope);
            let ended =
                match driver.scope.shared().traced.then(|| run_span::<S>(driver.scope.shared())) {
                    Some(span) => Box::pin(driver.start().instrument(span)).await,
                    None => driver.start().await,
                };
            run_left(
                ended
                    .as_ref()
                    .map(|&is_done| if is_done { "done" } else { "paused_without_thread" }),
            );
            if ended? { Ok(driver.into_state()) } else { Err(driver.paused_without_thread()) }
        }))
    }
}
