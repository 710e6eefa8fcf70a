//! A run with a request key, which happens once however often it is asked for.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::thread::Thread;
use crate::drive::local::{Action, PreparedCall};
use crate::error::Error;
use crate::journal::lease::Holding;
use crate::journal::run_rows::RunRows;
use crate::run::{Beginning, Needs, Request, Run, RunInfo, RunStatus};
use crate::schema::stored::Stored;
use crate::schema::writes::Output;
use crate::session::leave::Outcome;
use crate::store::clock_and_rng::real_micros;
use crate::store::contract::ThreadInfo;

/// How long a holder of the thread may take to show that it has the same key.
const PATIENCE: Duration = Duration::from_secs(2);

/// What a caller with a key does next.
enum NextAction<S> {
    /// With the rows that were read under that lease.
    Begin((Holding, ThreadInfo), Box<RunRows>),
    /// The run's first caller is gone.
    GoOn((Holding, ThreadInfo)),
    Share(Outcome<S>),
}

impl<S: Stored> Thread<S> {
    pub(super) async fn run_once(
        &self,
        mut call: PreparedCall<S>,
        input: Output<S>,
        key: String,
    ) -> Result<Outcome<Arc<S>>, Error> {
        Request::check_key(&key)?;
        let request = Request::new(&input, call.run_options.clone(), real_micros())?;
        let since = Instant::now();
        match self.until(|| self.next_action(&call, &request, &key, since)).await? {
            NextAction::Share(outcome) => Ok(outcome.map(Arc::new)),
            NextAction::GoOn(held) => {
                (call.run_options.caller, call.run_options.settings) = (None, None);
                PreparedCall { discard: false, ..call }.run_under(held, Action::Resume).await
            }
            NextAction::Begin(held, rows) => {
                let run = Run::new(self.id(), real_micros(), self.threads.clock_and_rng.now());
                let keyed = Some(request.keyed(run.id));
                let beginning = Beginning { run: Run { key: Some(key), ..run }, keyed };
                call.begins = Some(Box::new((beginning, *rows)));
                call.run_under(held, Action::Run(input)).await
            }
        }
    }

    /// `None` while another call is at work.
    async fn next_action(
        &self,
        call: &PreparedCall<S>,
        request: &Request,
        key: &str,
        since: Instant,
    ) -> Result<Option<NextAction<S>>, Error> {
        let find = async || {
            let needs = Needs { key: Some(key), ..Needs::default() };
            let rows = RunRows::read(self, &needs).await?;
            Ok::<_, Error>((
                rows.runs.run_with_key(request, key)?.cloned().map(RunInfo::from),
                rows,
            ))
        };
        let is_left_to_callers =
            |run: &RunInfo| run.status == RunStatus::Running && run.graph.is_none();
        let (known, _) = find().await?;
        if let Some(run) = known.as_ref().filter(|run| !is_left_to_callers(run)) {
            return Ok(match self.outcome_of(run).await? {
                Some(Outcome::Done(step)) => Some(Outcome::Done(self.state_at(step).await?)),
                other => other.and_then(Outcome::paused).map(Outcome::Paused),
            }
            .map(NextAction::Share));
        }
        let held = match call.hold(&Action::Run(Output::new(0))).await {
            Err(Error::Busy { .. }) if known.is_some() || since.elapsed() < PATIENCE => {
                return Ok(None);
            }
            held => held?,
        };
        match find().await {
            Ok((None, rows)) => Ok(Some(NextAction::Begin(held, rows.into()))),
            Ok((Some(run), _)) if is_left_to_callers(&run) => Ok(Some(NextAction::GoOn(held))),
            found => held.0.end(found.map(|_| None)).await,
        }
    }
}
