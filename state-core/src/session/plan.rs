//! Where a run stands, from the indexes that it runs by to the names that it is stored by, and back.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::results::{decode_args, node_id};
use crate::error::Error;
use crate::journal::record::{LateWork, Plan, WaitingJoin};
use crate::open_step::TaskNames;
use crate::schema::author::Author;
use crate::schema::json::Coded;
use crate::schema::name::END;
use crate::step::{Position, Program, Task};
use crate::wiring::{NodeId, Wiring};

/// All that a plan is made from.
pub(crate) struct Standing<'a> {
    pub position: &'a Position,
    /// What the step before handed to a fallback.
    pub failures: Vec<(Author, String)>,
    pub names: &'a TaskNames,
}

impl Standing<'_> {
    /// `args` are those of the pending Sends, in order.
    pub fn into_plan(self, wiring: &Wiring, args: Vec<Value>) -> Plan {
        let Self { position, failures, names } = self;
        let joins = position.arrivals.waiting(wiring).map(|(join, arrived)| WaitingJoin {
            to: join.target.map_or(END, |target| wiring.name(target)).into(),
            from: wiring.names(join.sources.iter().copied()),
            arrived: wiring.names(arrived),
        });
        Plan {
            tasks: position.authors(wiring),
            args,
            held: wiring.names(position.held.iter().copied()),
            joins: joins.collect(),
            late: late_work(wiring, position),
            announced: Vec::new(),
            failures,
            planned: None,
            nonce: names.nonce.clone(),
            names: names.inner.clone(),
        }
    }
}

fn late_work(wiring: &Wiring, position: &Position) -> BTreeMap<String, LateWork> {
    let work = position.late.iter().enumerate().map(|(field, late)| {
        let waiting =
            position.tasks.iter().copied().chain(position.held.iter().map(|&n| Task::of(n)));
        let tasks = waiting.filter(|task| position.is_late(field, task));
        let arrived = position.arrivals.waiting(wiring).flat_map(|(_, arrived)| arrived);
        let work = LateWork {
            tasks: tasks.map(|task| task.author(wiring)).collect(),
            arrived: wiring.names(arrived.filter(|&source| late.arrivals.has(source))),
        };
        (&wiring.fields[field].name, work)
    });
    let work = work.filter(|(_, work)| *work != LateWork::default());
    work.map(|(field, work)| (field.clone(), work)).collect()
}

pub(super) fn encode_args<S>(
    program: &Program<S>,
    position: &Position,
    step: u64,
) -> Result<Vec<Value>, Error> {
    let sends = position.tasks.iter().filter_map(|task| Some((task.node, position.arg(task)?)));
    sends.map(|(worker, arg)| program.encode_arg(step, worker, arg)).collect()
}

pub(super) fn position<S>(program: &Program<S>, plan: &Plan) -> Coded<Position> {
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
    for (field, rule) in wiring.fields.iter().enumerate() {
        let Some(stored) = plan.late.get(&rule.name).filter(|_| rule.opened_by.is_some()) else {
            continue;
        };
        let late = position.late_mut(wiring, field);
        for task in &stored.tasks {
            late.insert(node_id(program, &task.node)?, task.item);
        }
        late.arrivals = stored.arrived.iter().filter_map(|name| wiring.id(name)).collect();
    }
    Ok(position)
}
