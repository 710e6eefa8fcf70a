//! Follows a finished task's edges, `goto` and routers.

use std::sync::Arc;

use serde_json::Value;

use super::position::{Sent, Task};
use super::{Program, Router};
use crate::schema::goto::{Args, Goto, Sends};
use crate::schema::name::{END, did_you_mean, listed};
use crate::schema::panics::guarded;
use crate::wiring::{Choice, NodeId, Wiring};

/// What a step's tasks lead to, in task order. Nothing here touches the position yet.
#[derive(Default)]
pub(super) struct Routed {
    pub triggers: Vec<NodeId>,
    pub sends: Vec<Task>,
    pub args: Vec<Args>,
    /// The tasks that took a fallback, and so arrive at no join.
    pub diverted: Vec<usize>,
    /// For each task, where its part of `triggers` and of `sends` ends. Kept only if the state has
    /// reports.
    pub ends: Vec<(usize, usize)>,
    /// By worker, how many Sends it has in `sends`.
    items: Vec<(NodeId, u32)>,
}

/// The rest of a sentence that begins "the route from X".
type Refusal = String;

impl Routed {
    /// Gives the Sends their arguments as a load would, from the JSON of each.
    pub fn reload_args<S>(&mut self, program: &Program<S>, mut stored: &[Value]) {
        let batch_of = |task: &Task| task.send.map(|sent| sent.batch as usize);
        for sends in self.sends.chunk_by(|one, next| batch_of(one) == batch_of(next)) {
            let (Some(batch), Some(arg)) = (batch_of(&sends[0]), program.args[sends[0].node])
            else {
                continue;
            };
            if let Some(Ok(args)) = stored.split_off(..sends.len()).map(arg.decode) {
                self.args[batch] = args;
            }
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.triggers.clear();
        self.diverted.clear();
        self.ends.clear();
        if !self.items.is_empty() {
            self.sends.clear();
            self.args.clear();
            self.items.clear();
        }
    }

    #[inline(always)]
    pub fn follow_edges(&mut self, edges: &[NodeId]) {
        for &target in edges {
            self.triggers.push(target);
        }
    }

    /// `state` holds the task's own writes and no sibling's.
    #[inline]
    pub fn follow<S>(
        &mut self,
        program: &Program<S>,
        id: NodeId,
        gotos: &[(usize, Goto)],
        state: &Arc<S>,
    ) -> Result<(), Refusal> {
        let wiring = &*program.wiring;
        let node = &wiring.nodes[id];
        self.follow_edges(&node.edges);
        match node.goto {
            Some(choice) => self.take(
                program,
                &wiring.choices[choice],
                gotos.iter().map(|(_, goto)| goto),
                state,
            )?,
            None if gotos.is_empty() => {}
            None => return Err("is a `Goto`, but the node has no `goto` targets".into()),
        }
        for &choice in &node.routers {
            let choice = &wiring.choices[choice];
            guarded(|| self.ask(program, choice, state))?;
        }
        Ok(())
    }

    #[inline]
    fn ask<S>(
        &mut self,
        program: &Program<S>,
        choice: &Choice,
        state: &Arc<S>,
    ) -> Result<(), Refusal> {
        self.triggers.extend(choice.collector);
        match &program.routers[choice.link] {
            Some(Router::One(router)) => {
                let mut result = Ok(());
                router(state, &mut |name| result = self.choose(program, choice, name, state));
                result
            }
            Some(Router::Many(router)) => {
                self.take(program, choice, [&router(state)].into_iter(), state)
            }
            None => Ok(()),
        }
    }

    fn take<'a, S>(
        &mut self,
        program: &Program<S>,
        choice: &Choice,
        gotos: impl Iterator<Item = &'a Goto> + Clone,
        state: &Arc<S>,
    ) -> Result<(), Refusal> {
        let names = || gotos.clone().flat_map(|goto| &goto.nodes);
        let batches = || gotos.clone().flat_map(|goto| &goto.sends);
        if !choice.many && names().nth(1).is_some() {
            return Err(format!(
                "chose {}, but was declared to choose one; use `goto_many`",
                listed(names())
            ));
        }
        if names().next().is_none() && batches().next().is_none() && !choice.may_end {
            return Err("chose nothing; choose a target, or declare `END` among them".into());
        }
        for (at, name) in names().enumerate() {
            // A map that is named twice runs once, as a node does.
            if choice.maps.is_empty() || !names().take(at).any(|earlier| earlier == name) {
                self.choose(program, choice, name, state)?;
            }
        }
        batches().try_for_each(|batch| self.send(program, choice, batch))
    }

    #[inline(always)]
    fn choose<S>(
        &mut self,
        program: &Program<S>,
        choice: &Choice,
        name: &str,
        state: &Arc<S>,
    ) -> Result<(), Refusal> {
        match choice.maps.iter().find(|(map, _)| map == name) {
            Some(&(_, map)) => self.start_map(program, map, state),
            None => self.trigger(&program.wiring, choice, name),
        }
    }

    #[cold]
    fn start_map<S>(
        &mut self,
        program: &Program<S>,
        map: usize,
        state: &Arc<S>,
    ) -> Result<(), Refusal> {
        guarded(|| self.ask(program, &program.wiring.choices[map], state))
    }

    #[inline(always)]
    fn trigger(&mut self, wiring: &Wiring, choice: &Choice, name: &str) -> Result<(), Refusal> {
        if choice.may_end && name == END {
            return Ok(());
        }
        let target = declared(wiring, choice, name)?;
        if wiring.nodes[target].worker {
            return Err(format!("chose the worker `{name}` with no argument; use `Goto::send`"));
        }
        self.triggers.push(target);
        Ok(())
    }

    fn send<S>(
        &mut self,
        program: &Program<S>,
        choice: &Choice,
        batch: &Sends,
    ) -> Result<(), Refusal> {
        let Sends { worker: name, args } = batch;
        let node = declared(&program.wiring, choice, name)?;
        let Some(wanted) = &program.args[node] else {
            return Err(format!("sent to `{name}`, which takes no argument; add it with `worker`"));
        };
        if args.arg(0).is_some_and(|arg| arg.type_id() != wanted.id) {
            let arg_type = args.type_name();
            return Err(format!(
                "sent a `{arg_type}` to `{name}`, which takes a `{}`",
                wanted.name
            ));
        }
        let at = self.items.iter().position(|&(worker, _)| worker == node).unwrap_or_else(|| {
            self.items.push((node, 0));
            self.items.len() - 1
        });
        let (first, batch) = (self.items[at].1, self.args.len() as u32);
        let end = u32::try_from(args.count()).ok().and_then(|count| count.checked_add(first));
        self.items[at].1 =
            end.ok_or_else(|| format!("sent `{name}` more than {} items", u32::MAX))?;
        let sent = |item: u32| Task { node, send: Some(Sent { item, batch, index: item - first }) };
        self.sends.extend((first..self.items[at].1).map(sent));
        self.args.push(args.clone());
        Ok(())
    }
}

/// Looks only among the choice's own targets.
#[inline(always)]
fn declared(wiring: &Wiring, choice: &Choice, name: &str) -> Result<NodeId, Refusal> {
    let found = match choice.targets.len() {
        // Lengths mostly differ, so a short scan compares fewer bytes than a search.
        ..8 => choice.targets.iter().position(|&target| wiring.name(target) == name),
        _ => choice.targets.binary_search_by(|&target| wiring.name(target).cmp(name)).ok(),
    };
    found.map(|at| choice.targets[at]).ok_or_else(|| undeclared(wiring, choice, name))
}

fn undeclared(wiring: &Wiring, choice: &Choice, name: &str) -> Refusal {
    let targets = || {
        let nodes = choice.targets.iter().map(|&id| wiring.name(id));
        nodes.chain(choice.maps.iter().map(|(map, _)| &**map)).chain(choice.may_end.then_some(END))
    };
    let hint = did_you_mean(name, targets());
    format!("chose `{name}`, which is not among its targets ({}){hint}", listed(targets()))
}
