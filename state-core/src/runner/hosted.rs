//! A graph that a worker serves, with its state's type erased.

use futures_util::future::BoxFuture;

use super::versions::Deploy;
use crate::drive::local::{Action, PreparedCall};
use crate::drive::remote::protocol::Remote;
use crate::error::Error;
use crate::exec::control::Control;
use crate::graph::{Graph, Thread, remote};
use crate::journal::lease::Holding;
use crate::journal::run_rows::RunRows;
use crate::journal::threads::Threads;
use crate::run::{Beginning, Request, Run, Start};
use crate::schema::json;
use crate::schema::stored::Stored;
use crate::store::contract::ThreadInfo;

/// One call on a thread whose lease a worker holds.
pub(super) struct Job {
    /// The request that it begins, and the rows in which this is queued. Otherwise it resumes.
    pub begins: Option<(Run, Request, RunRows)>,
    pub deploy: Deploy,
    /// With none, the call only prepares the thread for an engine.
    pub control: Option<Control>,
}

pub(super) trait Hosted: Send + Sync {
    /// Says whether it has left steps for an engine to do.
    fn call(
        &self,
        threads: &Threads,
        held: (Holding, ThreadInfo),
        job: Job,
    ) -> BoxFuture<'static, Result<bool, Error>>;

    /// Differs between two versions of the graph.
    fn version(&self) -> u32;

    fn remote(&self, threads: &Threads) -> Box<dyn Remote>;
}

async fn check_unchanged<S: Stored>(
    request: &Request,
    thread: &Thread<S>,
    info: &ThreadInfo,
) -> Result<(), Error> {
    match (request.rests_on.is_empty(), info.steps.is_empty()) {
        (true, _) => Ok(()),
        (false, true) => request.check_unchanged(&json::public::defaults::<S>()),
        (false, false) => request.check_unchanged(&thread.migrated_view(None).await?.0.state),
    }
}

impl<S: Stored> Hosted for Graph<S> {
    fn call(
        &self,
        threads: &Threads,
        held: (Holding, ThreadInfo),
        job: Job,
    ) -> BoxFuture<'static, Result<bool, Error>> {
        let Job { begins, deploy, control } = job;
        let thread = self.thread(threads, &held.1.id);
        let mut call = PreparedCall { is_claimed: true, ..thread.clone().into_call(false, false) };
        call.settings.control = control;
        Box::pin(async move {
            let mut action = Action::Resume;
            if let Some((run, request, rows)) = begins {
                let checked = async {
                    deploy.check(call.graph.blueprint(), &request, &call.journal, &held.1).await?;
                    let input = request.input(&run.thread)?;
                    check_unchanged(&request, &thread, &held.1).await.map(|()| input)
                };
                let input = checked.await;
                (call.run_options, call.start) = request.without_input();
                call.begins = Some(Box::new((Beginning { run, keyed: None }, rows)));
                action = match (input, call.start) {
                    (Err(refusal), _) => return held.0.end(Err(refusal)).await,
                    (Ok(_), Start::Fork(step)) => Action::Fork { step, inside: None },
                    (Ok(input), _) => Action::Run(input),
                };
            }
            if call.settings.control.is_some() {
                return call.run_under(held, action).await.map(|_| false);
            }
            Ok(!call.hand_over_under(held, action).await?)
        })
    }

    fn version(&self) -> u32 {
        u32::from_str_radix(&self.0.blueprint().sealed().0[..8], 16).unwrap_or(0)
    }

    fn remote(&self, threads: &Threads) -> Box<dyn Remote> {
        remote::host(self.clone(), threads.clone())
    }
}
