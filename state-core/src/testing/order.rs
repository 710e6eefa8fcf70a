//! Applies each step's writes in other orders, and looks for a difference.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::{Failure, trace};
use crate::schema::json::sorted;
use crate::schema::stored::Codec;
use crate::step::WriteOrder;
use crate::{Change, EventKind, Run, Stored};

/// Enough for every order of four tasks. Larger steps get their reverse and a fixed sample.
const ORDERS: usize = 24;

/// What a run had done by the end of each step: by step and by what, a value to compare.
type Story = BTreeMap<(u64, String), Value>;

/// Runs the graph again and again, applying each step's writes in another order, and names the
/// first field or route that depends on it. The order of a gather's items does not count, nor
/// that of a list that a node has copied from a subgraph's gather.
///
/// The executor always uses task order, so this finds what a rename of a node would change: a
/// reducer that keeps the newest write, or a node that reads `findings.last()`.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let graph = refunds();
/// state_core::testing::order_test(|| graph.invoke(refund::Cents(5))).await?;
/// # Ok(()) }
/// ```
pub async fn order_test<S: Stored>(run: impl Fn() -> Run<S>) -> Result<(), Failure> {
    let calls_subgraphs = trace(run().stream()).await.events.iter().any(|e| !e.callers.is_empty());
    compare(&run, false).await?;
    if calls_subgraphs { compare(&run, true).await } else { Ok(()) }
}

async fn compare<S: Stored>(run: &impl Fn() -> Run<S>, in_subgraphs: bool) -> Result<(), Failure> {
    let usual = story(run(), 0, in_subgraphs).await?;
    for order in 0..ORDERS {
        let other = story(run(), order, in_subgraphs).await;
        let other = other.map_err(|error| {
            Failure(format!("with the writes of a step in another order, {error}"))
        })?;
        let differs = |key: &&(u64, String)| usual.get(key) != other.get(key);
        if let Some(key @ (step, what)) = usual.keys().chain(other.keys()).filter(differs).min() {
            let [first, second] = [&usual, &other]
                .map(|story| story.get(key).map_or("nothing".into(), Value::to_string));
            let cause = match order {
                0 => {
                    "differs between two runs in the same order; make the nodes deterministic for this test"
                }
                _ => "depends on the order in which parallel writes are applied",
            };
            return Err(Failure(format!("step {step}: {what} {cause}: {first}, or {second}")));
        }
    }
    Ok(())
}

async fn story<S: Stored>(
    mut run: Run<S>,
    order: usize,
    in_subgraphs: bool,
) -> Result<Story, Failure> {
    run.settings.order = Some(Arc::new(WriteOrder {
        turns: Box::new(move |tasks| turns(tasks, order)),
        in_subgraphs,
    }));
    run.options().uid = Some("order test".into());
    let trace = trace(run.stream()).await;
    if let Err(error) = &trace.result {
        return Err(Failure(format!("the run failed: {error}")));
    }
    let mut state = Codec::new().encode_state(&S::default()).unwrap_or_default();
    let (mut story, mut written) = (Story::new(), BTreeMap::new());
    for event in trace.events.into_iter().filter(|event| event.callers.is_empty()) {
        match event.kind {
            EventKind::Write(effect) => {
                let field = state.entry(&effect.field).or_insert(Value::Null);
                if let Change::Opaque(reason) = &effect.change {
                    return Err(Failure(format!(
                        "`{}` cannot be compared: {reason}",
                        effect.field
                    )));
                }
                effect.change.replay(field).map_err(|reason| Failure(reason.into()))?;
                written.extend(
                    S::MANIFEST.field(&effect.field).map(|field| (field.name, field.merge)),
                );
            }
            EventKind::Routed(route) => {
                let mut to: Vec<String> = route.to.into_iter().map(|task| task.node).collect();
                to.sort_unstable();
                story.insert((event.step, format!("the route from `{}`", route.from)), to.into());
            }
            EventKind::StepCommitted { .. } => {
                for (field, merge) in std::mem::take(&mut written) {
                    let is_whole = merge.replaces();
                    let value = match &state[field] {
                        // A caller can copy a subgraph's gather to any place in its own state.
                        value if in_subgraphs => unordered_throughout(value),
                        Value::Array(items) if !is_whole => unordered(items),
                        value => value.clone(),
                    };
                    story.insert((event.step, format!("the field `{field}`")), value);
                }
            }
            _ => {}
        }
    }
    Ok(story)
}

fn unordered(items: &[Value]) -> Value {
    sorted(items).iter().filter_map(|text| text.parse::<Value>().ok()).collect()
}

fn unordered_throughout(value: &Value) -> Value {
    match value {
        Value::Array(items) => unordered(&Vec::from_iter(items.iter().map(unordered_throughout))),
        Value::Object(map) => {
            map.iter().map(|(key, value)| (key, unordered_throughout(value))).collect()
        }
        value => value.clone(),
    }
}

/// Each task's turn. Order 0 is task order.
fn turns(tasks: usize, order: usize) -> Vec<usize> {
    let mut turns: Vec<usize> = (0..tasks).collect();
    if tasks > 4 && order == 1 {
        turns.reverse();
        return turns;
    }
    // The digits of `order` in the factorial base pick the swaps; past four tasks, a hash of it does.
    let mut digits = order as u64;
    for at in 0..tasks {
        let choices = (tasks - at) as u64;
        if tasks > 4 && order > 0 {
            digits = (digits ^ order as u64 ^ at as u64)
                .wrapping_add(1)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                >> 24;
        }
        turns.swap(at, at + (digits % choices) as usize);
        digits /= choices;
    }
    turns
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn four_tasks_get_every_order_and_more_get_a_sample() {
        let distinct =
            |tasks| (0..ORDERS).map(|order| turns(tasks, order)).collect::<BTreeSet<_>>().len();
        assert_eq!([distinct(2), distinct(3), distinct(4), distinct(9)], [2, 6, 24, 24]);
        assert_eq!(turns(6, 0), [0, 1, 2, 3, 4, 5]);
    }
}
