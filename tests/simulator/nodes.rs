//! What the nodes do. They are ordinary programs: they drift, dawdle and fail.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join};
use serde::{Deserialize, Serialize};
use state_core::GatePolicy;
use state_core::prelude::*;
use state_core::{Attachment, Error};

use crate::agent;
use crate::bank::{Payment, STANDING};
use crate::graphs::{Act, Node};
use crate::history::{self, Finish, Recall};
use crate::ledger::{Ledger, Seen};
use crate::process::Pulse;
use crate::world::World;

pub const NAP: Duration = Duration::from_secs(30);

/// Each run's settings have the stamp of its input.
#[derive(Default, Serialize, Deserialize)]
pub struct Settings {
    pub stamp: Option<u64>,
}

/// Where a task is, in the model's terms. It is also a worker's argument.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    /// Differs for any two steps whose states differ, and for any two subgraph calls or items.
    path: String,
    /// At the top level, what it saw of the log.
    saw: Option<(u64, usize)>,
    /// Whether it is a worker's, which cannot see the state.
    is_sent: bool,
}

impl Place {
    pub fn new(caller: &str, log: &[u64]) -> Self {
        let saw = caller.is_empty().then(|| history::seen(log));
        let path = saw.map_or(caller.into(), |(last, _)| format!("@{last}"));
        Self { path, saw, is_sent: false }
    }

    pub fn for_item(&self, item: u32) -> Self {
        Self { path: format!("{}#{item}", self.path), is_sent: true, ..self.clone() }
    }
}

pub struct Script<S: State> {
    node: Node,
    /// By act.
    pub subgraphs: Vec<Option<Graph<S>>>,
}

impl<S: Ledger> Script<S> {
    pub fn new(node: &Node, renamed: bool) -> Self {
        let subgraph =
            |act: &Act| if let Act::Call(shape) = act { Some(shape.build(renamed)) } else { None };
        Self { node: node.clone(), subgraphs: node.acts.iter().map(subgraph).collect() }
    }

    /// Yields the writes, and the place from which the task sends to workers.
    pub fn run(
        self: Arc<Self>,
        Seen { place, ticket, total }: Seen,
        cx: NodeContext,
    ) -> BoxFuture<'static, NodeResult<(Update<S>, Place)>> {
        Box::pin(async move {
            let (world, name) = (cx.dependency::<World>()?.clone(), &self.node.name);
            let path = format!("{}/{name}", place.path);
            let task = Task { world: &world, cx: &cx };
            task.start(&self.node, &path).await;
            let (mut update, mut memories, mut scan) = (Update::new(), Vec::new(), None);
            for (at, (act, subgraph)) in self.node.acts.iter().zip(&self.subgraphs).enumerate() {
                let (key, call) = (format!("k{at}"), format!("{path}:{at}"));
                match act {
                    // A retried subgraph must not come to a recorded effect with another state.
                    Act::Once => task.once(&key, &call, (!place.is_sent).then_some(total)).await?,
                    Act::Race => task.race(&key, &call).await?,
                    Act::Ask => task.ask(&key, &call).await?,
                    Act::Sleep => task.sleep(&key).await?,
                    Act::Signal => task.signal(&key, &call).await?,
                    Act::Attach => scan = Some(task.attach(&key, &call).await?),
                    Act::Remember => task.remember(&key).await?,
                    Act::Consult => agent::consult(&world, &cx, &call).await?,
                    Act::Pay(valid_for) => {
                        if let Some(ticket) = task.approve(&key, &call, *valid_for).await? {
                            task.redeem(ticket).await?;
                        }
                    }
                    Act::PayAgain => {
                        let place =
                            call.trim_start_matches(|c: char| c == '@' || c.is_ascii_digit());
                        if let Some(ticket) =
                            task.approve(&key, &format!("{STANDING}{place}"), None).await?
                        {
                            task.redeem(ticket).await?;
                        }
                    }
                    Act::Promise => {
                        update = update.with(task.approve(&key, &call, None).await?.map(S::keep));
                    }
                    Act::Honour => task.honour(ticket.clone()).await?,
                    Act::Call(_)
                        if self.node.remembers && place.saw.is_some() && !place.is_sent =>
                    {
                        let memory = format!("{name}:{at}");
                        let subgraph = subgraph.clone().unwrap().with_memory(&memory);
                        let callers =
                            cx.call(&key, &subgraph, S::input(&call, None)).await?.callers();
                        memories.push(Recall { memory, call, callers });
                    }
                    Act::Call(_) => {
                        cx.call(&key, subgraph.as_ref().unwrap(), S::input(&call, None)).await?;
                    }
                }
                task.stumble(8).await?;
            }
            task.stumble(30).await?;
            let is_sweep = name == "sweep";
            let finish = Finish {
                task: path.clone(),
                step: cx.step(),
                saw: place.saw.filter(|_| !place.is_sent),
                // A task in a subgraph is cached, and one that asks for its settings would not be.
                settings: if place.saw.is_some() { cx.settings::<Settings>()?.stamp } else { None },
                adds: if self.node.adds { 1 + world.below(9) as u64 } else { 0 },
                resets: is_sweep && world.one_in(2),
                scribbles: !is_sweep,
                unfiles: place.saw.map(|(last, _)| last).filter(|&last| is_sweep && last > 0),
                memories,
            };
            if self
                .node
                .acts
                .iter()
                .any(|act| matches!(act, Act::Ask | Act::Signal | Act::Pay(_) | Act::PayAgain))
            {
                update = update.with(S::receipt(world.facts().rng.u64(..)));
            }
            let stamp = place.saw.map_or(0, |_| world.facts().history.stamp(finish.clone()));
            world.log(format!("    {path} returns {stamp}"));
            let total = (!place.is_sent).then_some(total);
            // A worker's path must tell apart two attempts of its hub, as a plain task's does.
            let sender = if place.saw.is_some() { Place::new("", &[stamp]) } else { place };
            let writes = S::writes(total, stamp, &finish);
            Ok((update.with((writes, scan.map(S::scan))), sender))
        })
    }
}

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub world: &'a World,
    pub cx: &'a NodeContext,
}

impl Task<'_> {
    async fn start(self, node: &Node, path: &str) {
        self.breathe().await;
        let mut facts = self.world.facts();
        let verdict = facts.history.starts(path);
        facts.check(verdict);
        if node.has_breakpoint
            && facts.shown.as_ref().is_some_and(|shown| !shown.contains(&node.name))
        {
            facts.check(Err(format!("{path} ran, and no pause had shown its breakpoint")));
        }
    }

    /// A task of a dead process does nothing more.
    pub async fn breathe(self) {
        self.world.dawdle().await;
        self.cx.dependency::<Pulse>().unwrap().while_alive().await;
    }

    pub async fn stumble(self, odds: usize) -> NodeResult {
        self.breathe().await;
        if self.world.trouble(odds) {
            self.world.log(format!("    {} fails", self.cx.task()));
            return Err(std::io::Error::other("bad luck").into());
        }
        Ok(())
    }

    async fn call_out(self, key: &str, call: &str, answer: Option<u64>) -> NodeResult {
        self.breathe().await;
        let key = self.cx.idempotency_key(key);
        self.world.log(format!("    {call} calls out with {answer:?} under {key:.6}"));
        {
            let facts = &mut *self.world.facts();
            let verdict = facts.bank.call(&key, call, answer, facts.epoch);
            facts.check(verdict);
        }
        self.stumble(8).await
    }

    async fn once(self, key: &str, call: &str, total: Option<u64>) -> NodeResult {
        let own = format!("{call} at {total:?}");
        let work = async { self.call_out(key, call, None).await.map(|()| own.clone()) };
        let record: String = self.cx.once(key, work).await?;
        if record != own {
            self.world.check(Err(format!("{own} was given the record of {record}")));
        }
        Ok(())
    }

    async fn race(self, key: &str, call: &str) -> NodeResult {
        let order = Mutex::new(String::new());
        let racer = async |name: char| {
            self.once(&format!("{key}{name}"), &format!("{call}{name}"), None).await?;
            order.lock().unwrap().push(name);
            NodeResult::Ok(())
        };
        try_join(racer('x'), racer('y')).await?;
        let order = order.into_inner().unwrap();
        let first: String = self.cx.once(key, async { Ok(order.clone()) }).await?;
        if first != order {
            self.world.check(Err(format!("{call} finished as {first}, and replays as {order}")));
        }
        Ok(())
    }

    /// What it does next depends on the answer, which after a restore can be another. Its key is
    /// then another too, unless a crash has fixed the step's keys.
    async fn ask(self, key: &str, call: &str) -> NodeResult {
        let answer: u64 = match self.cx.ask(key, call).await {
            Err(state_core::Error::Declined { .. }) => {
                self.world.saw("declined question");
                0
            }
            answer => answer?,
        };
        let is_covered = !self.world.facts().crashed_since_restore;
        self.call_out(&format!("{key} after"), call, is_covered.then_some(answer)).await
    }

    async fn sleep(self, key: &str) -> NodeResult {
        let now = || self.world.facts().now;
        let began: u64 = self.cx.once(&format!("{key} began"), async { Ok(now()) }).await?;
        self.cx.sleep(key, NAP).await?;
        let slept = Duration::from_millis(now() - began);
        self.world.check((slept >= NAP).then_some(()).ok_or(format!("it slept for {slept:?}")));
        self.world.saw("sleep");
        Ok(())
    }

    async fn signal(self, key: &str, call: &str) -> NodeResult {
        // If the sleep still held the task once it had lost, the run would never end.
        let patience = format!("{key} patience");
        let number: u64 = tokio::select! {
            biased;
            number = self.cx.signal(key, "hook") => number?,
            slept = self.cx.sleep(&patience, NAP * 100_000_000), if key != "k0" => {
                return Err(slept.err().map_or("a century has passed".into(), Into::into));
            }
        };
        // The key is the same in every attempt of this wait, and in no other wait.
        let wait = self
            .cx
            .once(&format!("{key} wait"), async { Ok(self.cx.idempotency_key(key)) })
            .await?;
        self.world.log(format!("    {call} takes the signal {number}"));
        let facts = &mut *self.world.facts();
        let verdict = facts.history.deliver(number, wait);
        facts.check(verdict);
        facts.saw("signal");
        Ok(())
    }

    /// A later attempt has only the recorded name, so the bytes must have lasted.
    async fn attach(self, key: &str, call: &str) -> NodeResult<Attachment> {
        let attach = async { Ok(self.cx.attach("text/plain", call.as_bytes()).await?) };
        let scan = self.cx.once(key, attach).await?;
        self.stumble(4).await?;
        match self.cx.load(&scan).await {
            Ok(bytes) if bytes == call.as_bytes() => self.world.saw("attachment"),
            Err(lost @ Error::Store(_)) => return Err(lost.into()),
            other => self.world.check(Err(format!("{call} loads {other:?}"))),
        }
        Ok(scan)
    }

    async fn remember(self, key: &str) -> NodeResult {
        let (write, memory) =
            (self.cx.idempotency_key(key), self.cx.memory(["shared"]).labelled(key));
        let add = |writes: Option<Vec<String>>| {
            [writes.unwrap_or_default(), vec![write.clone()]].concat()
        };
        memory.update("writes", add).await?;
        self.world.log(format!("    {} remembers {write}", self.cx.task()));
        self.world.facts().remembered.push(write);
        self.world.saw("shared memory");
        Ok(())
    }

    async fn approve(
        self,
        key: &str,
        invoice: &str,
        valid_for: Option<Duration>,
    ) -> NodeResult<Option<Approved<Payment>>> {
        let drifts = self.world.trouble(8);
        let cents = {
            let facts = self.world.facts();
            let tried = facts.bank.tried(invoice, facts.epoch);
            if drifts { 960 - tried.unwrap_or(240) } else { tried.unwrap_or(240) }
        };
        let payment = Payment { invoice: invoice.into(), cents };
        self.world.log(format!("    {invoice} asks for {cents}"));
        let mut policy = valid_for.into_iter().fold(GatePolicy::new(), GatePolicy::within);
        if payment.takes_edits() {
            policy = policy.check_edit(|_| Ok(()));
        }
        let answer = self
            .cx
            .approve_with(key, payment.clone(), policy.approvers(payment.approvers()))
            .await?;
        if answer.is_err() {
            let facts = &mut *self.world.facts();
            facts.saw("rejection");
            facts.check(facts.bank.refusal(invoice, facts.epoch));
        }
        Ok(answer.ok())
    }

    async fn redeem(self, ticket: Approved<Payment>) -> NodeResult {
        let (by, is_edited) = (ticket.by().to_owned(), ticket.is_edited());
        let pay = async |payment: Payment, key: String| {
            self.breathe().await;
            self.world.log(format!("    {payment:?} is tried for {by} under {key:.6}"));
            {
                let facts = &mut *self.world.facts();
                let verdict = facts.bank.attempt(&key, &payment, &by, (facts.epoch, facts.now));
                facts.check(verdict);
                // A restore takes the thread back to before it knew of an attempt.
                let verdict = facts.bank.retry(&key, &payment);
                facts.check(if facts.was_restored { Ok(()) } else { verdict });
            }
            self.stumble(8).await?;
            let moved = self.world.facts().bank.pay(&key);
            self.world.saw(if moved { "payment" } else { "repeated payment" });
            is_edited.then(|| self.world.saw("edited payment"));
            self.stumble(5).await?;
            self.world.facts().bank.returned.insert(key);
            Ok(())
        };
        self.cx.redeem(ticket, pay).await
    }

    /// The ticket may be spent or void by now, and that is no fault.
    async fn honour(self, ticket: Option<Approved<Payment>>) -> NodeResult {
        let Some(ticket) = ticket else { return Ok(()) };
        match self.redeem(ticket).await {
            Err(error) if matches!(error.downcast_ref(), Some(Error::NotApproved { .. })) => Ok(()),
            redeemed => redeemed,
        }
    }
}
