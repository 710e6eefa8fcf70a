//! Turns a stored thread back into a typed run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::growth::Growth;
use crate::drive::commit::Recording;
use crate::drive::driver::Driver;
use crate::error::Error;
use crate::exec::Compiled;
use crate::exec::scope::Scope;
use crate::journal::image::Image;
use crate::journal::migrate::{Code, fit};
use crate::journal::record::{Plan, Terms};
use crate::open_step::notes::{RESULT, SavedResult, WAIT, task_id};
use crate::open_step::spending::Spending;
use crate::schema::author::Author;
use crate::schema::goto::{Args, Goto, Sends};
use crate::schema::json::Coded;
use crate::schema::manifest::Merge;
use crate::schema::name::END;
use crate::schema::state::State;
use crate::schema::stored::{Codec, Stored, decode_state, decode_write};
use crate::schema::writes::Output;
use crate::step::{Commit, Machine, Position, Program, Task};
use crate::wiring::description::Description;
use crate::wiring::{INPUT, NodeId};

/// A thread after a commit, in the user's types.
#[derive(Clone)]
pub(crate) struct Checkpoint<S> {
    pub state: Arc<S>,
    pub position: Position,
    /// The number of the next commit.
    pub step: u64,
    pub planned: u64,
    pub announced: Vec<NodeId>,
    pub failures: Vec<(Author, String)>,
    pub terms: Terms,
    pub spent: Spending,
    pub growth: Growth,
    /// Whether another graph wrote it, and whether a migration may have changed its state.
    pub new_graph: bool,
    pub rebase: bool,
}

/// The saved results of the open step, as they are stored and decoded.
pub(crate) struct Saved<S: State> {
    pub stored: BTreeMap<usize, SavedResult>,
    pub output: Output<S>,
}

impl<S: Stored> Checkpoint<S> {
    pub fn initial() -> Self {
        let (state, position, announced, failures, terms, spent, growth) = Default::default();
        Self {
            state,
            position,
            step: 0,
            planned: 0,
            announced,
            failures,
            terms,
            spent,
            growth,
            new_graph: true,
            rebase: true,
        }
    }

    /// `old` is the description that the image points to, if that is not this graph's.
    pub fn restore(
        graph: &Compiled<S>,
        mut image: Image,
        mut results: BTreeMap<usize, SavedResult>,
        old: Option<&Description>,
    ) -> Result<(Self, Saved<S>), Vec<String>> {
        if let Some(old) = old {
            let defaults = Codec::new().encode_state(&S::default());
            let defaults = defaults.map_err(|(field, why)| {
                vec![format!("the default of `{field}` cannot be stored: {why}")]
            })?;
            let code = Code { defaults: &defaults, rewrites: &graph.rewrites };
            fit(&mut image, &mut results, old, &graph.description, Some(&code))?;
        }
        let (program, wiring) = (&graph.program, &*graph.program.wiring);
        let state = Arc::new(decode_state::<S>(&image.base.state)?);
        let mut position = position(program, &image.plan).map_err(|change| vec![change])?;
        for (field, spec) in
            wiring.fields.iter().enumerate().filter(|(_, spec)| spec.merge == Merge::Plain)
        {
            if let Some(node) = image.base.writers.get(&spec.name).and_then(|node| wiring.id(node))
            {
                position.set_writer(wiring, field, node);
            }
        }
        let checkpoint = Self {
            state,
            position,
            step: image.step + 1,
            planned: image.planned(),
            announced: image.plan.announced.iter().filter_map(|node| wiring.id(node)).collect(),
            growth: Growth::new(&image.base.state, image.replayed),
            failures: image.plan.failures,
            terms: image.terms,
            spent: image.base.spent,
            new_graph: old.is_some(),
            rebase: old.is_some_and(|old| old.migrations != graph.description.migrations),
        };
        let saved = checkpoint.decode(program, results)?;
        Ok((checkpoint, saved))
    }

    pub fn decode(
        &self,
        program: &Program<S>,
        stored: BTreeMap<usize, SavedResult>,
    ) -> Result<Saved<S>, Vec<String>> {
        let mut output = Output::new(0);
        for (&index, result) in &stored {
            let task = self
                .position
                .tasks
                .get(index)
                .ok_or_else(|| vec![format!("it has a result for no task ({index})")])?;
            let author = task.author(&program.wiring);
            decode_result(program, index, result, &mut output)
                .map_err(|why| vec![format!("in the saved result of `{author}`, {why}")])?;
        }
        Ok(Saved { stored, output })
    }

    /// The tasks that an edit would leave pending, Sends aside, since those may be for other items.
    pub fn rehearse(
        &self,
        graph: &Compiled<S>,
        node: NodeId,
        mut writes: Output<S>,
    ) -> Result<Vec<Author>, Error> {
        let mut machine = Machine::new(self.state.clone(), self.position.clone(), self.step);
        machine.edit(
            node,
            &mut writes,
            Commit { program: &graph.program, seed: &String::new, log: None, order: None },
        )?;
        let tasks = machine.position.tasks.iter().filter(|task| task.send.is_none());
        Ok(tasks.map(|task| task.author(&graph.program.wiring)).collect())
    }

    pub fn into_driver(
        self,
        graph: Arc<Compiled<S>>,
        scope: Arc<Scope>,
        saved: Option<Saved<S>>,
    ) -> Driver<S> {
        let Self {
            state,
            position,
            step,
            planned,
            announced,
            failures,
            growth,
            new_graph,
            rebase,
            ..
        } = self;
        scope.live().failures = failures;

        let recording = Recording {
            growth,
            new_graph,
            rebase,
            new_terms: false,
            ..Recording::new(Codec::new())
        };
        let machine = Machine::new(state, position, step);
        let mut driver = Driver::new(graph, scope, machine, Output::new(0), Some(recording.into()));
        (driver.planned, driver.announced) = (planned, announced);
        let Saved { stored, output } =
            saved.unwrap_or(Saved { stored: BTreeMap::new(), output: Output::new(0) });
        driver.results.save_with(Codec::new(), output);
        driver.skipped = stored.into_keys().collect();
        driver
    }
}

impl<S: State> Driver<S> {
    /// The run as its last commit left it.
    pub fn checkpoint(&self) -> Checkpoint<S> {
        let shared = self.scope.shared();
        Checkpoint {
            state: self.machine.state.clone(),
            position: self.machine.position.clone(),
            step: self.machine.step,
            planned: self.planned,
            announced: self.announced.clone(),
            failures: self.scope.live().failures.clone(),
            terms: shared.terms().clone(),
            spent: shared.purse().committed.clone(),
            growth: self
                .recording
                .as_ref()
                .map(|recording| recording.growth.clone())
                .unwrap_or_default(),
            new_graph: false,
            rebase: false,
        }
    }

    /// Leaves out the tasks whose questions are all still unanswered, and returns those questions.
    pub fn skip_unanswered(&mut self) -> Result<BTreeSet<String>, Error> {
        let book = self.scope.shared().ledger().book();
        let mut unanswered = BTreeSet::new();
        for task in (0..self.machine.position.tasks.len())
            .filter(|task| !self.skipped.has(*task))
            .collect::<Vec<_>>()
        {
            let key = format!("{}{WAIT}{}", self.scope.prefix(), task_id(self.planned, task));
            let Some(questions) = book.notes.get::<Vec<String>>(&key)? else { continue };
            if !questions.is_empty()
                && questions.iter().all(|id| book.questions.get(id).is_some_and(|q| q.is_pending()))
            {
                self.skipped.insert(task);
                self.results.paused(task);
                unanswered.extend(questions);
            }
        }
        Ok(unanswered)
    }

    /// Stores saved results again, as a migration left them.
    pub fn rewrite_results(&self, results: &BTreeMap<usize, SavedResult>) -> Result<(), Error> {
        let key =
            |task: usize| format!("{}{RESULT}{}", self.scope.prefix(), task_id(self.planned, task));
        results
            .iter()
            .try_for_each(|(&task, result)| self.scope.shared().ledger().put(&key(task), result))
    }
}

fn node_id<S>(program: &Program<S>, name: &str) -> Coded<NodeId> {
    program
        .wiring
        .id(name)
        .filter(|&id| id != INPUT)
        .ok_or_else(|| format!("the node `{name}` is gone"))
}

fn decode_args<S>(program: &Program<S>, worker: NodeId, args: &[serde_json::Value]) -> Coded<Args> {
    let decoded = program.args[worker]
        .ok_or_else(|| "it is no longer a worker".into())
        .and_then(|of| (of.decode)(args));
    decoded.map_err(|why| {
        format!("a Send to `{}` does not decode: {why}", program.wiring.name(worker))
    })
}

fn position<S>(program: &Program<S>, plan: &Plan) -> Coded<Position> {
    let (wiring, mut position, mut args) =
        (&*program.wiring, Position::default(), plan.args.chunks(1));
    for Author { node: name, item } in &plan.tasks {
        let node = node_id(program, name)?;
        match item.and_then(|item| Some((u32::try_from(item).ok()?, args.next()?))) {
            Some((item, arg)) => position.send(node, item, decode_args(program, node, arg)?),
            None if wiring.nodes[node].worker => {
                return Err(format!(
                    "it waits to run `{name}`, which is now a worker and needs an argument"
                ));
            }
            None => position.tasks.push(Task::of(node)),
        }
    }
    for name in &plan.held {
        let node = node_id(program, name)?;
        if wiring.nodes[node].hold.is_none() {
            return Err(format!(
                "it holds `{name}` back, which is no longer deferred or a collector"
            ));
        }
        position.held.push(node);
    }
    position.held.sort_unstable();
    for stored in &plan.joins {
        let sources: BTreeSet<Option<NodeId>> =
            stored.from.iter().map(|name| wiring.id(name)).collect();
        let same = wiring.joins.iter().enumerate().filter(|(_, join)| {
            join.target.map_or(END, |target| wiring.name(target)) == stored.to
                && join.sources.iter().copied().map(Some).eq(sources.iter().copied())
        });
        for (index, join) in same {
            let arrived = |(_, source): &(usize, &NodeId)| {
                stored.arrived.iter().any(|name| name == wiring.name(**source))
            };
            for (offset, _) in join.sources.iter().enumerate().filter(arrived) {
                position.arrivals.add(wiring, index, join.first_slot + offset);
            }
        }
    }
    Ok(position)
}

fn decode_result<S: Stored>(
    program: &Program<S>,
    task: usize,
    result: &SavedResult,
    output: &mut Output<S>,
) -> Coded<()> {
    for (field, value) in &result.writes {
        output.writes.push((task, decode_write(field, value)?));
    }
    let mut goto = Goto { nodes: result.goto.clone(), sends: Vec::new() };
    for (worker, args) in &result.sends {
        let node = node_id(program, worker)?;
        let args = decode_args(program, node, args)?;
        goto.sends.push(Sends { worker: worker.clone(), args });
    }
    if !goto.nodes.is_empty() || !goto.sends.is_empty() {
        output.gotos.push((task, goto));
    }
    output.failures.extend(result.failure.clone().map(|failure| (task, failure)));
    Ok(())
}
