//! A finished task's result, to its saved form and back.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::error::Error;
use crate::journal::migrate::changed_rule;
use crate::open_step::SavedResult;
use crate::schema::author::Author;
use crate::schema::goto::{Args, Goto, Sends};
use crate::schema::json::Coded;
use crate::schema::state::State;
use crate::schema::stored::{Codec, Stored, decode_write};
use crate::schema::writes::{Output, Write, of_task};
use crate::step::{Position, Program};
use crate::wiring::bits::Bits;
use crate::wiring::{INPUT, NodeId};

/// The results that a plan's tasks have saved, in the user's types.
pub(crate) struct Saved<S: State> {
    pub tasks: Bits,
    pub output: Output<S>,
}

impl<S: State> Default for Saved<S> {
    fn default() -> Self {
        Self { tasks: Bits::default(), output: Output::new(0) }
    }
}

impl<S: Stored> Saved<S> {
    pub fn decode(
        program: &Program<S>,
        position: &Position,
        results: &BTreeMap<usize, SavedResult>,
    ) -> Result<Self, Vec<String>> {
        let mut saved = Self::default();
        for (&index, result) in results {
            let task = position.tasks.get(index);
            let task =
                task.ok_or_else(|| vec![format!("it has a result for no task ({index})")])?;
            decode(program, index, result, &mut saved.output).map_err(|why| {
                vec![format!("in the saved result of `{}`, {why}", task.author(&program.wiring))]
            })?;
            saved.tasks.insert(index);
        }
        Ok(saved)
    }
}

/// The result of the task with this index and name, from among those in `output`.
pub(crate) fn encode<S: State>(
    program: &Program<S>,
    codec: Codec<S>,
    step: u64,
    (task, author): (usize, &Author),
    output: &Output<S>,
) -> Result<SavedResult, Error> {
    let mut saved = SavedResult::default();
    for (_, write) in of_task(&output.writes, task) {
        let refuse = |(field, reason)| Error::unstorable_write(step, field, author, reason);
        saved.writes.push(codec.encode_write(write).map_err(refuse)?);
        let field = &S::MANIFEST.fields[write.field()];
        if let (Write::Op(_), Some(reducer)) = (write, field.reducer) {
            saved.reducers.insert(field.name.into(), reducer.into());
        }
    }
    for (_, goto) in of_task(&output.gotos, task) {
        saved.goto.extend_from_slice(&goto.nodes);
        for Sends { worker, args } in &goto.sends {
            let Some(node) = program.wiring.id(worker) else {
                let reason = format!("sent to `{worker}`, which is not among its targets");
                return Err(Error::Route { step, from: author.clone(), reason });
            };
            let args = (0..args.count()).filter_map(|index| args.arg(index));
            let args = args.map(|arg| program.encode_arg(step, node, arg));
            saved.sends.push((worker.clone(), args.collect::<Result<_, _>>()?));
        }
    }
    saved.failure = of_task(&output.failures, task).first().map(|(_, reason)| reason.clone());
    Ok(saved)
}

pub(crate) fn decode<S: Stored>(
    program: &Program<S>,
    task: usize,
    result: &SavedResult,
    output: &mut Output<S>,
) -> Coded<()> {
    for (field, old) in &result.reducers {
        let new = S::MANIFEST.field(field).and_then(|field| field.reducer);
        if let Some(new) = new.filter(|new| new != old) {
            return Err(changed_rule(field, format!("with = {old}"), format!("with = {new}")));
        }
    }
    for (field, value) in &result.writes {
        output.writes.push((task, decode_write(field, value)?));
    }
    let mut goto = Goto { nodes: result.goto.clone(), sends: Vec::new() };
    for (worker, args) in &result.sends {
        let args = decode_args(program, node_id(program, worker)?, args)?;
        goto.sends.push(Sends { worker: worker.clone(), args });
    }
    if !goto.nodes.is_empty() || !goto.sends.is_empty() {
        output.gotos.push((task, goto));
    }
    output.failures.extend(result.failure.clone().map(|failure| (task, failure)));
    Ok(())
}

pub(super) fn node_id<S>(program: &Program<S>, name: &str) -> Coded<NodeId> {
    let id = program.wiring.id(name).filter(|&id| id != INPUT);
    id.ok_or_else(|| format!("the node `{name}` is gone"))
}

pub(super) fn decode_args<S>(program: &Program<S>, worker: NodeId, args: &[Value]) -> Coded<Args> {
    let decoded = program.args[worker]
        .ok_or_else(|| "it is no longer a worker".into())
        .and_then(|of| (of.decode)(args));
    decoded.map_err(|why| {
        format!("a Send to `{}` does not decode: {why}", program.wiring.name(worker))
    })
}
