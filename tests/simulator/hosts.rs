//! One deployed version in one process, and the two hosts that can run its calls.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use futures_util::future::{BoxFuture, join_all};
use state_core::__private::remote::{self, Cursor, Progress, Remote};
use state_core::prelude::*;
use state_core::{Edit, Error, Migration, Pause, Run, Thread, ThreadCall, WhenBusy};
use state_server::Server;

use crate::client::Client;
use crate::graphs::Shape;
use crate::history::Finish;
use crate::ledger::Ledger;
use crate::nodes::Settings;
use crate::process::Pulse;
use crate::reader::read;
use crate::served::Service;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Run,
    Resume,
    Fork(u64),
    /// Writes as `sweep`, and ends the run.
    Edit,
    /// Has a worker run a new request, or go on.
    Serve(Option<WhenBusy>),
    Abandon,
    /// The same as `Edit` in one of the open calls, by its place among them.
    EditInside(usize),
    /// From the step `at` of one of a step's calls.
    ForkInside {
        step: u64,
        call: usize,
        at: u64,
    },
}

impl Action {
    pub fn is_fork(self) -> bool {
        matches!(self, Self::Fork(_) | Self::ForkInside { .. })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub action: Action,
    pub discard: bool,
    pub take_over: bool,
    pub is_remote: bool,
    pub is_over_http: bool,
}

/// A pause, if the host returns one.
pub type Ended = Result<Option<Pause>, Error>;

pub trait Deployed {
    fn call(&self, call: Call) -> BoxFuture<'_, Ended>;

    /// Runs on an input that breaks a rule, and asks for whatever waits to be discarded.
    fn run_on_bad_input(&self) -> BoxFuture<'_, Ended>;

    fn client(&self) -> &Client;
}

/// It keeps its handle, and so its cache, whatever happens to the thread.
struct App<S: Ledger> {
    thread: Thread<S>,
    release: Release<S>,
    worker: Box<dyn Remote>,
    threads: Threads,
    world: World,
    pulse: Pulse,
    client: OnceLock<Client>,
}

#[derive(Clone)]
pub struct Release<S: Ledger> {
    graph: Graph<S>,
    shape: Arc<Shape>,
    renamed: bool,
    in_cents: bool,
}

impl<S: Ledger> Release<S> {
    pub fn of(shape: &Arc<Shape>, renamed: bool, in_cents: bool) -> Self {
        let to_cents = Migration::to_version(2, |old| {
            old.state()
                .entry("price")
                .and_modify(|price| *price = (price.as_u64().unwrap() * 100).into());
            Ok(())
        });
        let graph = shape.wire(renamed);
        let graph = if in_cents { graph.migrate(to_cents) } else { graph };
        Self { graph: graph.build().unwrap(), shape: shape.clone(), renamed, in_cents }
    }
}

pub trait Build {
    fn deploy(&self, threads: &Threads, id: &str, world: &World, pulse: &Pulse)
    -> Rc<dyn Deployed>;
}

impl<S: Ledger> Build for Release<S> {
    fn deploy(
        &self,
        threads: &Threads,
        id: &str,
        world: &World,
        pulse: &Pulse,
    ) -> Rc<dyn Deployed> {
        let graph = self.graph.clone().provide(world.clone()).provide(pulse.clone());
        let (thread, threads, world) = (graph.thread(threads, id), threads.clone(), world.clone());
        let release = Release { graph: graph.clone(), ..self.clone() };
        let (worker, pulse) = (remote::host(graph, threads.clone()), pulse.clone());
        Rc::new(App { thread, release, worker, threads, world, pulse, client: OnceLock::new() })
    }
}

impl<S: Ledger> App<S> {
    fn input(&self) -> Update<S> {
        self.input_with(self.stamp())
    }

    fn run_on(&self, thread: &Thread<S>) -> Run<S, ThreadCall<S>> {
        let stamp = self.stamp();
        thread.run(self.input_with(stamp)).settings(Settings { stamp: Some(stamp) })
    }

    fn input_with(&self, stamp: u64) -> Update<S> {
        let price = if self.release.in_cents { stamp * 100 } else { stamp };
        S::input("", Some(stamp)).with(S::price(price))
    }

    fn stamp(&self) -> u64 {
        self.world.facts().history.stamp(Finish::default())
    }

    async fn edit(&self, action: Action) -> Result<Edit<S>, Error> {
        let Action::EditInside(call) = action else {
            return Ok(self.thread.edit("ana", "sweep", (self.input(), Goto::to(END))));
        };
        let (call, release) = (self.thread.open_calls().await?.remove(call), &self.release);
        let (caller, key) = (call.callers.last().unwrap(), call.calls.last().unwrap());
        let shape = release.shape.called(&caller.node.replace("_new", ""), key).unwrap();
        let graph = shape.build::<S>(release.renamed);
        Ok(self.thread.edit_inside(&call.path, &graph, "ana", "sweep", Goto::to(END)))
    }

    /// Schedules activities as Temporal may: in any order, and some of them twice.
    async fn coordinate(&self, run: Run<S, ThreadCall<S>>) -> Result<(), Error> {
        let paused = remote::hand_over(run).await?;
        let token = format!("w{}", self.world.below(usize::MAX));
        let mut at = Cursor { thread: self.thread.id().into(), token, ..Cursor::default() };
        let ended = if paused { Ok(()) } else { self.schedule(&mut at).await };
        let Err(error) = ended else { return Ok(()) };
        let stub = remote::stow_error(&self.thread, error).await;
        remote::stop(&self.threads, &at, &stub).await?;
        Err(remote::fetch_error(&self.thread, stub).await?)
    }

    async fn schedule(&self, at: &mut Cursor) -> Result<(), Error> {
        let (worker, world) = (&self.worker, &self.world);
        let mut progress = worker.begin(at).await?;
        while let Progress::Step { step, tasks, waiting, .. } = progress {
            at.step = step;
            let tasks = Vec::from_iter(tasks.into_iter().flat_map(|(_, run)| run));
            if let ([task], false) = (&tasks[..], waiting) {
                let mut next = worker.run_and_commit(at, *task, false).await?;
                if matches!(next, Some(Progress::Step { .. } | Progress::Paused)) && world.one_in(6)
                {
                    next = worker.run_and_commit(at, *task, true).await?;
                }
                at.committed += u32::from(next.is_some());
                progress = next.unwrap_or(Progress::Paused);
                continue;
            }
            let task = async |task: usize| {
                world.dawdle().await;
                let finished = worker.run_task(at, task).await?;
                if finished && world.one_in(6) {
                    worker.run_task(at, task).await
                } else {
                    Ok(finished)
                }
            };
            let ended = join_all(tasks.into_iter().map(task)).await;
            if ended.into_iter().collect::<Result<Vec<_>, _>>()?.contains(&false) || waiting {
                return worker.pause(at).await;
            }
            progress = worker.commit(at).await?;
            if world.one_in(6) && !matches!(progress, Progress::Done(_)) {
                progress = worker.commit(at).await?;
            }
            at.committed += 1;
        }
        if matches!(progress, Progress::Paused) { worker.pause(at).await } else { Ok(()) }
    }
}

impl<S: Ledger> Deployed for App<S> {
    fn client(&self) -> &Client {
        self.client.get_or_init(|| {
            let server =
                Server::new(&self.threads).graph(self.thread.id(), self.release.graph.clone());
            Client::new(server, self.threads.journal(self.thread.id()), &self.pulse, &self.world)
        })
    }

    fn run_on_bad_input(&self) -> BoxFuture<'_, Ended> {
        let run = self.thread.run(S::bad_input(self.world.below(4))).discard();
        Box::pin(async { run.await.map(Outcome::paused) })
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Ended> {
        let Call { action, discard, take_over, is_remote, is_over_http } = call;
        Box::pin(async move {
            let run = match action {
                Action::Run if self.world.one_in(2) => self.run_on(&self.thread),
                Action::Run => {
                    self.run_on(&self.release.graph.thread(&self.threads, self.thread.id()))
                }
                Action::Serve(policy) => {
                    let Self {
                        threads, thread, release: Release { graph, .. }, pulse, world, ..
                    } = self;
                    let (thread, client) = (thread.id(), is_over_http.then(|| self.client()));
                    let request = policy.map(|policy| (self.stamp(), policy));
                    if let Some((stamp, WhenBusy::RollBack)) = request {
                        world.facts().history.timeline.rollbacks.insert(stamp, is_over_http);
                    }
                    let request =
                        request.map(|(stamp, policy)| (self.input_with(stamp), stamp, policy));
                    return Service { threads, thread, graph, pulse, world, client }
                        .serve(request)
                        .await;
                }
                Action::Abandon => return self.thread.abandon().await.map(|()| None),
                Action::Resume => self.thread.resume(),
                Action::Fork(step) => self.thread.fork(step),
                Action::ForkInside { step, call, at } => {
                    let call = self.thread.history(step, 1).await?.remove(0).calls.remove(call);
                    self.thread.fork_inside(&call.path, at)
                }
                Action::Edit | Action::EditInside(_) => {
                    let edit = self.edit(action).await?;
                    let edit = if discard { edit.discard() } else { edit };
                    return if take_over { edit.take_over() } else { edit }.await.map(|_| None);
                }
            };
            let run = if discard { run.discard() } else { run };
            let run = if take_over { run.take_over() } else { run };
            match is_remote {
                true => self.coordinate(run).await.map(|()| None),
                false => read(&self.world, run).await.map(Outcome::paused),
            }
        })
    }
}
