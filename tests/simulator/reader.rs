//! Awaits a run, or reads it as a stream, slowly at times.

use std::collections::HashSet;

use state_core::prelude::*;
use state_core::{Error, Event, EventKind, Run, ThreadCall};

use crate::ledger::Ledger;
use crate::world::World;

pub async fn read<S: Ledger>(
    world: &World,
    run: Run<S, ThreadCall<S>>,
) -> Result<Outcome<S>, Error> {
    let mut events = match world.below(6) {
        0 => run.stream(),
        1 => run.stream_emitted(),
        _ => return run.await,
    };
    let (mut announced, mut started) = (HashSet::new(), HashSet::new());
    while let Some(Event { callers, calls, step, kind, .. }) = events.next().await {
        let name = |task| format!("{callers:?} {calls:?} {step} {task}");
        let is_in_order = match &kind {
            EventKind::StepStarted { tasks, .. } => {
                announced.extend(tasks.iter().map(name));
                true
            }
            EventKind::TaskStarted { task, .. } => {
                started.insert(name(task));
                announced.contains(&name(task))
            }
            EventKind::TaskFinished { task, .. } => {
                world.saw("streamed task");
                started.remove(&name(task))
            }
            _ => true,
        };
        world.check(is_in_order.then_some(()).ok_or(format!("{kind:?} came out of turn")));
        if world.one_in(8) {
            world.dawdle().await;
        }
    }
    events.finish().await
}
