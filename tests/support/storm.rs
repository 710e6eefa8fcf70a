//! Three worker processes under SIGKILL and SIGSTOP. `REQUESTS=10000` gives the long form.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use state_core::prelude::*;
use state_core::{Error, Queue, RunHandle, RunStatus, Worker};
use state_store::Access;
use tokio::time::sleep;

use super::process::{Running, child, child_task, stdout};

const LEASE: Duration = Duration::from_secs(2);
const NAP: Duration = Duration::from_millis(300);

/// Orders that kill their process five times, and that take a while.
pub const DEADLY: u64 = 7_000_001;
pub const SLOW: u64 = 7_000_002;

#[derive(State, Clone, Default)]
pub struct Orders {
    #[reducer(append)]
    taken: Vec<u64>,
    #[reducer(append)]
    pub served: Vec<u64>,
}

/// Tells the outside world, which is a file, and yields all that it has been told.
fn tell(cx: &NodeContext, line: String) -> NodeResult<&Path> {
    let world = cx.dependency::<PathBuf>()?;
    let mut file = std::fs::File::options().create(true).append(true).open(world)?;
    Ok(file.write_all(format!("{line}\n").as_bytes()).map(|()| world.as_path())?)
}

async fn serve(state: Snapshot<Orders>, cx: NodeContext) -> NodeResult<orders::Served> {
    let order = *state.taken.last().unwrap();
    match order {
        DEADLY if std::fs::read_to_string(tell(&cx, "died".into())?)?.lines().count() <= 5 => {
            std::process::exit(9)
        }
        SLOW => sleep(LEASE).await,
        _ => sleep(Duration::from_millis(order % 40)).await,
    }
    if order.is_multiple_of(7) {
        let began = cx.once("began", async { Ok(SystemTime::now()) }).await?;
        cx.sleep("nap", NAP).await?;
        assert!(began.elapsed()? + Duration::from_millis(1) >= NAP);
    }
    if order % 10 == 3 {
        let pay = async |order: u64, key: String| tell(&cx, format!("{order} {key}")).map(drop);
        cx.redeem(cx.approve("pay", order).await??, pay).await?;
    }
    Ok(orders::Served(order))
}

async fn open(store: &str) -> Threads {
    state_store::open(store, Access::Create).await.unwrap().lease_duration(LEASE)
}

/// The worker of a child process, with its threads and the name of its world.
pub async fn worker() -> ((Threads, String), Worker) {
    let task = child_task();
    let (world, store) = task.split_once('\n').unwrap();
    let graph = Graph::builder().node("serve", serve).edge(START, "serve").edge("serve", END);
    let (threads, graph) =
        (open(store).await, graph.build().unwrap().provide(PathBuf::from(world)));
    let worker = Worker::new(&threads).graph("orders", graph).max_runs(16);
    ((threads, world.into()), worker.poll_every(Duration::from_millis(50)))
}

pub struct Site {
    pub threads: Threads,
    child: (&'static str, String),
    world: tempfile::NamedTempFile,
}

impl Site {
    /// `child` is the test that runs [`worker`].
    pub async fn new(child: &'static str, store: &str) -> Self {
        let world = tempfile::NamedTempFile::new().unwrap();
        let task = format!("{}\n{store}", world.path().display());
        Self { threads: open(store).await, child: (child, task), world }
    }

    pub fn spawn(&self) -> Running {
        Running(child(self.child.0, &self.child.1).spawn().unwrap())
    }

    pub async fn submit(&self, thread: &str, order: u64) -> RunHandle {
        let queue = Queue::<Orders>::new(&self.threads, "orders");
        queue.submit(thread, orders::Taken(order)).key(order.to_string()).await.unwrap()
    }

    /// One thread's customer, who sends a fifth of the orders twice.
    async fn order(&self, thread: u64, orders: Vec<u64>) {
        let (thread, mut last) = (thread.to_string(), None);
        for &order in &orders {
            let run = last.insert(self.submit(&thread, order).await);
            if order % 5 == 0 {
                assert_eq!(self.submit(&thread, order).await.id(), run.id());
            }
        }
        let last = last.unwrap();
        let state: Orders = last.result().await.unwrap();
        assert_eq!([&state.taken, &state.served], [&orders; 2]);
        let runs = last.thread().runs(None, usize::MAX).await.unwrap();
        assert_eq!(
            Vec::from_iter(runs.iter().map(|run| run.status)),
            vec![RunStatus::Done; orders.len()]
        );
    }

    async fn approve_all(&self) {
        loop {
            for asked in self.threads.pending(None, 1_000).await.unwrap() {
                if asked.is_pending() {
                    let journal = self.threads.journal(&asked.thread);
                    journal.answer(&asked.id, &asked.digest, Answer::approve("ana")).await.unwrap();
                }
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn harm_workers(&self, restart_store: impl Fn(), harms: &mut usize) {
        let (mut workers, mut rng) = ([(); 3].map(|()| self.spawn()), fastrand::Rng::with_seed(14));
        let send = |signal: &str, to: &Running| {
            stdout(Command::new("sh").args(["-c", &format!("kill -{signal} {}", to.0.id())]))
        };
        loop {
            // The first come early, so that even a fast machine meets each kind.
            sleep(Duration::from_millis(rng.u64(if *harms < 2 { 100..200 } else { 300..1_500 })))
                .await;
            let victim = &mut workers[rng.usize(..3)];
            *harms += 1;
            match *harms % 3 {
                2 => {
                    send("STOP", victim);
                    sleep(LEASE * 3 / 2).await;
                    send("CONT", victim);
                }
                _ => *victim = self.spawn(),
            }
            if *harms == 1 {
                restart_store();
            }
        }
    }
}

pub async fn weather(child: &'static str, store: &str, requests: u64, restart_store: impl Fn()) {
    let requests = std::env::var("REQUESTS").map_or(requests, |given| given.parse().unwrap());
    let (site, threads, mut harms) = (Site::new(child, store).await, (requests / 25).min(100), 0);
    let orders =
        |thread: u64| (0..requests).filter(|order| order / 2 % threads == thread).collect();
    let customers = join_all((0..threads).map(|thread| site.order(thread, orders(thread))));
    tokio::select! {
        () = site.approve_all() => {}
        () = site.harm_workers(restart_store, &mut harms) => {}
        served = tokio::time::timeout(Duration::from_secs(300 + requests / 4), customers) => drop(served.unwrap()),
    }
    let told = std::fs::read_to_string(site.world.path()).unwrap();
    let mut keys = BTreeMap::<u64, BTreeSet<&str>>::new();
    for (order, key) in told.lines().map(|line| line.split_once(' ').unwrap()) {
        keys.entry(order.parse().unwrap()).or_default().insert(key);
    }
    let payments = Vec::from_iter(keys.iter().map(|(order, keys)| (*order, keys.len())));
    assert_eq!(payments, Vec::from_iter((3..requests).step_by(10).map(|order| (order, 1))));
    let repeats = told.lines().count() - keys.len();
    println!(
        "{requests} requests, {harms} kills and stops, {repeats} payments repeated under their key"
    );
    assert!(harms >= 2);
}

/// The caller's runtime has one thread, and a node blocks it for several leases.
pub async fn block_the_runtime(threads: Threads) {
    let threads = threads.lease_duration(Duration::from_millis(900));
    let rival = threads.journal("t");
    let block = move |_, _| {
        let rival = rival.clone();
        let take_the_thread = move || {
            std::thread::sleep(Duration::from_secs(2));
            tokio::runtime::Runtime::new().unwrap().block_on(rival.abandon())
        };
        let tried = std::thread::spawn(take_the_thread).join().unwrap();
        async move { Ok(orders::Served(matches!(tried, Err(Error::Busy { .. })).into())) }
    };
    let graph = Graph::<Orders>::builder().node("n", block).edge(START, "n").edge("n", END);
    let outcome = graph.build().unwrap().thread(&threads, "t").run(()).await.unwrap();
    assert_eq!(outcome.done().unwrap().served, [1]);
}
