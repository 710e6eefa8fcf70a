//! Running another graph from a node.

use std::sync::Arc;

use futures_util::future::{BoxFuture, pending};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::commit::Recording;
use super::driver::{Driver, Next};
use crate::error::Error;
use crate::exec::context::NodeContext;
use crate::exec::scope::{Nest, Place, Scope};
use crate::graph::Graph;
use crate::journal::image::Image;
use crate::journal::record::{Record, StepKind};
use crate::open_step::notes::{self, RECORD};
use crate::schema::json::{self, derive_id};
use crate::schema::stored::{Codec, Stored};
use crate::schema::writes::{Output, Writes};
use crate::session::checkpoint::Checkpoint;
use crate::step::{Machine, Position};
use crate::wiring::bits::Bits;
use crate::wiring::description::{Description, MigrationSpec};

/// Each level adds frames to the stack of every poll.
const MAX_DEPTH: usize = 32;

/// The note of a call, which outlives its attempts.
#[derive(Serialize, Deserialize)]
struct Call {
    /// The digest of its input.
    input: Option<String>,
    /// Its graph's nodes when it was first made.
    nodes: Vec<String>,
}

impl NodeContext {
    /// Runs another graph from its default state, and yields its final state. The node then
    /// returns whatever writes it makes of that.
    ///
    /// The subgraph shares the run's budget, deadline, caller, stream and dependencies. It pauses
    /// and resumes with the thread. A retry of this node runs it again, with the same `once`
    /// records, answers and idempotency keys.
    ///
    /// ```
    /// # use state_core::prelude::*;
    /// # #[derive(State, Clone, Default)] struct Coach { plan: String }
    /// # #[derive(State, Clone, Default)] struct Diet { goal: String, advice: String }
    /// async fn nutrition(_: Snapshot<Coach>, cx: NodeContext) -> NodeResult<coach::Plan> {
    ///     let specialist = cx.dependency::<Graph<Diet>>()?;
    ///     let diet = cx.call("diet", specialist, diet::Goal("more protein".into())).await?;
    ///     Ok(coach::Plan(diet.advice))
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// The subgraph's own; or `key` was used before with another input, or in this attempt; or
    /// calls nest more than 32 deep.
    pub fn call<C: Stored>(
        &self,
        key: &str,
        graph: &Graph<C>,
        input: impl Writes<C>,
    ) -> BoxFuture<'static, Result<C, Error>> {
        let mut graph = graph.clone();
        graph.deps = match (&self.scope.deps, graph.deps) {
            (Some(outer), Some(own)) => Some(Arc::new(
                outer.iter().chain(&*own).map(|(id, dep)| (*id, dep.clone())).collect(),
            )),
            (outer, own) => own.or_else(|| outer.clone()),
        };
        self.handoff(key, &graph, input)
    }

    /// As [`call`](Self::call), but the receiving graph has only its own dependencies. It gets
    /// the fields that it is handed, and none of the sender's state or tools.
    pub fn handoff<C: Stored>(
        &self,
        key: &str,
        graph: &Graph<C>,
        input: impl Writes<C>,
    ) -> BoxFuture<'static, Result<C, Error>> {
        let (cx, key, graph, input) =
            (self.clone(), key.to_owned(), graph.clone(), Output::of(input));
        Box::pin(async move {
            cx.use_key(&key)?;
            let call = derive_id(&[&cx.task_id(), &key]);
            let busy = cx.busy()?;
            let turn = Turn::lend(&cx, graph.compiled.max_concurrency.is_none());
            match cx.run_nested(&key, &call, graph, input).await {
                Ok(Some(state)) => {
                    turn.take_back().await;
                    return Ok(state);
                }
                Ok(None) => {}
                Err(error) if error.halts() => drop(cx.halt(error)),
                Err(error) => {
                    cx.stop_waiting_for(&call);
                    turn.take_back().await;
                    return Err(error);
                }
            }
            drop(busy);
            pending().await
        })
    }

    /// `None` if it paused.
    async fn run_nested<C: Stored>(
        &self,
        key: &str,
        call: &str,
        graph: Graph<C>,
        input: Output<C>,
    ) -> Result<Option<C>, Error> {
        let nest = self.nest(key, call, &graph, &input)?;
        let (Graph { compiled, deps }, shared) = (graph, self.scope.shared());
        let scope = Scope::new(&compiled, deps, Place::Nested(nest));
        let records = stored_records(&scope)?;
        let (mut driver, next);
        if shared.lease().is_none() {
            let machine = Machine::new(Arc::default(), Position::default(), 0);
            let recording =
                shared.settings.events.as_ref().map(|_| Box::new(Recording::new(Codec::new())));
            driver = Driver::new(compiled, scope, machine, input, recording);
            next = driver.start().await?;
        } else if records.is_empty() {
            driver = Checkpoint::initial().into_driver(compiled, scope, None);
            driver.results.fresh = input;
            next = driver.start().await?;
        } else {
            driver = restore(compiled, scope, records).await?;
            driver.skip_unanswered()?.iter().for_each(|question| self.wait_for(call, question));
            let first = driver.decide(false)?;
            next = driver.drive(first).await?;
        }
        if next == Next::Done {
            return Ok(Some(driver.into_state()));
        }
        if driver.results.waiting().is_empty() {
            // A breakpoint. No question has this id, so any resume comes back here.
            self.wait_for(call, "");
        }
        Ok(None)
    }

    /// Checks the call against its note, and says where this attempt of it is stored.
    fn nest<C: Stored>(
        &self,
        key: &str,
        call: &str,
        graph: &Graph<C>,
        input: &Output<C>,
    ) -> Result<Nest, Error> {
        let (task, shared) = (self.task(), self.scope.shared());
        let callers: Vec<_> = self.scope.callers().iter().cloned().chain([task.clone()]).collect();
        if callers.len() > MAX_DEPTH {
            return Err(Error::Invalid(format!(
                "`{task}` nests subgraphs more than {MAX_DEPTH} deep; use a loop instead"
            )));
        }
        let writes = input.writes.iter().map(|(_, write)| {
            Codec::new().encode_write(write).map(|(f, v)| Value::Array(vec![f.into(), v]))
        });
        let digest = writes.collect::<Result<Value, _>>().ok().map(|writes| json::digest(&writes));

        let (note, wiring) = (self.note_key("call", key), &graph.compiled.program.wiring);
        let book = &mut *shared.ledger().book();
        let first = match book.notes.get::<Call>(&note)? {
            Some(first)
                if first.input == digest
                    || renamed_fields(graph.description(), input, first.input.as_deref()) =>
            {
                first
            }
            Some(_) => {
                return Err(Error::Invalid(format!(
                    "`{task}` called the subgraph {key:?} with another input than before; \
                     compute the input inside `once`, or in an earlier node"
                )));
            }
            None => {
                let first = Call { input: digest, nodes: wiring.names(0..wiring.nodes.len()) };
                book.put(&note, &first)?;
                first
            }
        };
        let first_names = wiring
            .nodes
            .iter()
            .map(|node| first_name(graph.description(), &node.name, &first.nodes))
            .collect();

        // The attempt is counted within the caller's own, so a restart restarts all below it.
        let counter = format!("{note}/{}", derive_id(&[self.scope.prefix()]));
        let mut attempt: u32 = book.notes.get(&counter)?.unwrap_or(0);
        if !book.called.insert(counter.clone()) {
            attempt += 1;
            book.put(&counter, &attempt)?;
        }
        let prefix = format!("{}/", self.note_key("run", &format!("{counter}/{attempt}")));
        Ok(Nest { caller: self.clone(), callers, call: call.into(), prefix, first_names })
    }

    /// A subgraph that failed is a failure, even if another of its tasks has a question open.
    fn stop_waiting_for(&self, call: &str) {
        let inner = self.with_work(|work| {
            work.waiting.extract_if(.., |(via, _)| via == call).collect::<Vec<_>>()
        });
        for (_, question) in inner.unwrap_or_default() {
            for (cx, _) in self.lineage() {
                let _ = cx.with_work(|work| work.waiting.retain(|(_, waited)| *waited != question));
            }
        }
    }
}

/// A calling task's place under the concurrency cap, lent to the subgraph's tasks.
struct Turn<'a>(Option<&'a NodeContext>);

impl<'a> Turn<'a> {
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

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let _ = self.0.map(|cx| cx.with_work(|work| work.calls -= 1));
    }
}

/// Whether the input is the recorded one under field names that have since been declared renamed.
fn renamed_fields<C: Stored>(
    description: &Description,
    input: &Output<C>,
    recorded: Option<&str>,
) -> bool {
    let writes = input.writes.iter().map(|(_, write)| Codec::new().encode_write(write));
    let Ok(mut writes) = writes.collect::<Result<Vec<_>, _>>() else { return false };
    description.migrations.iter().rev().any(|migration| {
        let MigrationSpec::RenameField(old, new) = migration else { return false };
        writes
            .iter_mut()
            .filter(|(field, _)| field == new)
            .for_each(|(field, _)| field.clone_from(old));
        Some(&*json::digest(&serde_json::json!(writes))) == recorded
    })
}

/// The name that a node had among `nodes`, following declared renames backwards.
fn first_name(description: &Description, name: &str, nodes: &[String]) -> String {
    let earlier =
        description.migrations.iter().rev().fold(name, |name, migration| match migration {
            MigrationSpec::RenameNode(old, new) if new == name && !nodes.contains(new) => old,
            _ => name,
        });
    earlier.into()
}

fn stored_records(scope: &Scope) -> Result<Vec<Record>, Error> {
    let (book, prefix) = (scope.shared().ledger().book(), format!("{}{RECORD}", scope.prefix()));
    book.notes.under(&prefix).map(|(key, bytes)| notes::unseal(key, bytes)).collect()
}

async fn restore<C: Stored>(
    graph: Arc<crate::exec::Compiled<C>>,
    scope: Arc<Scope>,
    records: Vec<Record>,
) -> Result<Driver<C>, Error> {
    let (shared, wiring) = (scope.shared(), &graph.program.wiring);
    let thread = shared.lease().map(|lease| lease.thread.clone()).unwrap_or_default();
    let (mut image, mut visits) = (Image::default(), vec![0; wiring.nodes.len()]);
    for (step, record) in (0..).zip(records) {
        let today = |name: &'_ str| {
            let renamed =
                graph.description.migrations.iter().fold(name.to_owned(), |name, migration| {
                    match migration {
                        MigrationSpec::RenameNode(old, new) if *old == name => new.clone(),
                        _ => name,
                    }
                });
            wiring.id(&renamed)
        };
        let ran: Bits = record.tasks.iter().filter_map(|task| today(&task.node)).collect();
        ran.iter().for_each(|node| visits[node] += 1);
        image.apply(&thread, step, record, 0)?;
    }
    let mut old = None;
    if let Some(lease) = shared.lease().filter(|_| image.graph != graph.sealed().0) {
        old = Some(Description::load(&*lease.store, &image.graph).await?);
    }
    let results = shared.ledger().book().notes.results(scope.prefix(), image.planned())?;
    let (checkpoint, saved) =
        Checkpoint::restore(&graph, image, results, old.as_ref()).map_err(|changes| {
            let changes = changes
                .iter()
                .map(|change| format!("in the subgraph `{}`, {change}", C::MANIFEST.state));
            Error::Misfit { thread, changes: changes.collect() }
        })?;
    let stored = saved.stored.clone();
    let mut driver = checkpoint.into_driver(graph, scope, Some(saved));
    driver.visits = visits;
    if old.is_some() {
        driver.rewrite_results(&stored)?;
        driver.record_marker(StepKind::Migration).await?;
    }
    Ok(driver)
}
