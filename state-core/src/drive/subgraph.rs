//! Runs another graph inside a task.

use futures_util::future::pending;

use super::brakes::Next;
use super::driver::{Driver, boxed};
use crate::error::Error;
use crate::exec::compiled::Runnable;
use crate::exec::in_order::InOrder;
use crate::exec::open_wait::OpenWait;
use crate::exec::scope::{Nest, NodeContext, Place};
use crate::open_step::{CallAttempt, CallSite, Ending, RunId, TaskInfo};
use crate::schema::stored::Stored;
use crate::schema::writes::Output;
use crate::session::subgraph::SubgraphCall;
use crate::wiring::MAX_DEPTH;

/// Yields the subgraph's final state. If it pauses, or stops the whole run, this never resolves.
pub(crate) fn call<C: Stored>(
    cx: NodeContext,
    key: String,
    graph: Runnable<C>,
    input: Output<C>,
) -> impl Future<Output = Result<C, Error>> {
    cx.clone().watched(Box::pin(call_in_turn(cx, key, graph, input)))
}

async fn call_in_turn<C: Stored>(
    cx: NodeContext,
    key: String,
    graph: Runnable<C>,
    input: Output<C>,
) -> Result<C, Error> {
    cx.check_call(C::MANIFEST.state, &graph.blueprint().program.wiring, graph.memory.is_some())?;
    let key = cx.prefixed(&key);
    cx.use_key(&key)?;
    let (busy, caller) = (cx.busy()?, cx.task_info());
    if caller.callers.len() >= MAX_DEPTH {
        return Err(Error::Invalid(format!(
            "`{}` nests subgraphs more than {MAX_DEPTH} deep; use a loop instead",
            caller.author
        )));
    }
    let mut place = InOrder::begin(&cx, &key).map_err(|error| cx.halt_if_fatal(error))?;
    let _wait = OpenWait::through(&cx, caller.id.call(&key));
    let permit = LentPermit::lend(&cx, graph.compiled.max_concurrency.is_none());
    match run(&cx, &caller, &key, graph, input).await {
        Ok(Some((state, run))) => {
            place.finish().await?;
            place.hand_over().await;
            permit.take_back().await;
            // If the attempt has ended meanwhile, this state returns to nobody.
            cx.with_work(|_| ())?;
            let returned = cx.scope.shared().writer().open().end_run(&run, Ending::Returned);
            returned.map_err(|error| cx.halt(error))?;
            return Ok(state);
        }
        Ok(None) => {}
        Err(error) if error.halts() => drop(cx.halt(error)),
        Err(error) => {
            permit.take_back().await;
            return Err(error);
        }
    }
    drop((busy, place));
    pending().await
}

/// `None` if it paused.
async fn run<C: Stored>(
    cx: &NodeContext,
    caller: &TaskInfo,
    key: &str,
    graph: Runnable<C>,
    input: Output<C>,
) -> Result<Option<(C, RunId)>, Error> {
    let (call, mut driver) = boxed(|| enter(cx, caller, key, graph, input)).await?;
    let was_under_way = driver.machine.step > 0;
    let ended = match was_under_way {
        false => boxed(|| driver.start()).await,
        true => boxed(|| driver.resume_inner()).await,
    };
    match ended {
        Ok(true) if was_under_way => {
            // The waits of its earlier steps are not replayed, so the call ends in their place.
            cx.end_wait();
            Ok(Some((driver.into_state(), call.run)))
        }
        Ok(ended) => Ok(ended.then(|| (driver.into_state(), call.run))),
        Err(error) if error.halts() => Err(error),
        Err(error) => {
            note_failure(cx, &call, &error);
            Err(error)
        }
    }
}

/// A driver that has its input, or that stands where the call was left.
async fn enter<C: Stored>(
    cx: &NodeContext,
    caller: &TaskInfo,
    key: &str,
    graph: Runnable<C>,
    input: Output<C>,
) -> Result<(CallAttempt, Box<Driver<C>>), Error> {
    let (writer, memory) = (cx.scope.shared().writer(), graph.memory.as_deref());
    let site = CallSite { task: caller, within: cx.scope.run(), step: cx.step(), key, memory };
    let session = SubgraphCall {
        graph: graph.blueprint(),
        writer,
        site,
        may_be_retried: cx.may_be_retried(),
    };
    let call = session.enter(&input)?;
    let prepared = session.prepare(&call).await?;
    // What the earlier steps of a resumed call drew on is no longer known.
    if memory.is_some() || prepared.checkpoint.step > 0 {
        cx.rests_on_more();
    }
    let deployed = prepared.checkpoint.is_deployed_over();
    let mut driver = Driver::prepared(graph, Place::Nested(nest(cx, caller, key, &call)), prepared);
    if driver.machine.step == 0 {
        driver.results.fresh = input;
    } else {
        driver.skip_waiting(deployed)?.iter().for_each(|awaited| cx.wait_for(&call.id, awaited));
    }
    Ok((call, Box::new(driver)))
}

fn nest(cx: &NodeContext, caller: &TaskInfo, key: &str, call: &CallAttempt) -> Nest {
    Nest {
        caller: cx.clone(),
        callers: caller.callers.iter().chain([&caller.author]).cloned().collect(),
        calls: caller.calls.iter().cloned().chain([key.into()]).collect(),
        root: caller.id.root,
        call: call.id.clone(),
        run: call.run.clone(),
    }
}

impl<C: Stored> Driver<C> {
    /// Goes on inside a subgraph. It passes a breakpoint only once a pause has shown that.
    async fn resume_inner(&mut self) -> Result<bool, Error> {
        let writer = self.scope.shared().writer();
        let shown = writer.open().breakpoint_shown(self.scope.run(), self.planned())?;
        if shown == Some(true) {
            self.brakes.announce(&self.scope, &self.machine.position, true);
        }
        let next = if shown == Some(false) { Next::Paused } else { self.decide(false)? };
        if next == Next::Paused {
            self.reach_breakpoint()?;
        }
        self.drive(next).await
    }
}

/// A subgraph that failed is a failure, even if another of its tasks has a question open. Its
/// callers stop waiting for that, and learn whether the failure has been retried.
fn note_failure(cx: &NodeContext, call: &CallAttempt, error: &Error) {
    cx.stop_waiting_through(&call.id);
    let retried =
        matches!(error, Error::NodeFailed { attempts: 2.., .. }).then(|| error.to_string());
    for (cx, _) in cx.lineage() {
        let _ = cx.with_work(|work| work.retried.extend(retried.clone()));
    }
}

/// A calling task's permit under the concurrency cap. The task only waits while its subgraph runs,
/// so it gives the permit up, or callers could hold them all and no inner task could start.
struct LentPermit<'a>(Option<&'a NodeContext>);

impl<'a> LentPermit<'a> {
    fn lend(cx: &'a NodeContext, shares_cap: bool) -> Self {
        let lend = |cx: &&NodeContext| {
            cx.with_work(|work| (work.calls, work.permit) = (work.calls + 1, None)).is_ok()
        };
        Self(Some(cx).filter(|cx| shares_cap && cx.scope.cap.is_some()).filter(lend))
    }

    async fn take_back(self) {
        let Some((cx, cap)) = self.0.and_then(|cx| Some((cx, cx.scope.cap.clone()?))) else {
            return;
        };
        drop(self);
        if cx.with_work(|work| work.calls == 0).unwrap_or(false) {
            let permit = cap.acquire_owned().await.ok();
            let _ = cx.with_work(|work| work.permit = permit.filter(|_| work.calls == 0));
        }
    }
}

impl Drop for LentPermit<'_> {
    fn drop(&mut self) {
        let _ = self.0.map(|cx| cx.with_work(|work| work.calls -= 1));
    }
}
