//! A process stops at each of its calls to the store in turn, for so long that it loses its lease.
//! What it had read is stale when it goes on, and must not undo what others have done meanwhile.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use state_core::prelude::*;
use state_core::store::{Acquire, Acquired, Batch, MemoryStore, Store};
use state_core::{Attachment, Queue, RunStatus, Thread, Worker};
use tokio::time::{Instant, sleep};

use crate::process::{Connection, Fuse, Mishap, Pulse};

/// Long enough for a claim to run out and a worker to do all that it can.
const A_WHILE: Duration = Duration::from_secs(50);
const POLL: Duration = Duration::from_secs(20);

#[derive(State, Clone, Default)]
struct Case {
    listens: bool,
    asks: bool,
    scan: Option<Attachment>,
}

fn graph() -> Graph<Case> {
    let node = async |state: Snapshot<Case>, cx: NodeContext| {
        if state.listens {
            cx.signal::<u8>("k", "hook").await?;
        }
        if state.asks {
            cx.redeem(cx.approve("pay", 240).await??, async |_: u64, _| Ok(())).await?;
        }
        Ok(())
    };
    Graph::builder().node("n", node).edge(START, "n").edge("n", END).build().unwrap()
}

struct Scene {
    store: Arc<dyn Store>,
    pulse: Pulse,
    slow: Threads,
    others: Threads,
}

impl Scene {
    fn new(calls_left: usize, lands: bool) -> Self {
        let (store, pulse) = (Arc::new(MemoryStore::default()), Pulse::default());
        pulse.set_fuse(Some(Fuse { mishap: Mishap::Stall, calls_left, lands }));
        let (epoch, began) = (SystemTime::now(), Instant::now());
        let [slow, others] = [pulse.clone(), Pulse::default()].map(|pulse| {
            let connection = Connection { store: store.clone(), pulse };
            Threads::new(connection).clock(move || epoch + began.elapsed())
        });
        Self { store, pulse, slow, others }
    }

    fn thread(&self) -> Thread<Case> {
        graph().thread(&self.others, "t")
    }

    fn worker(threads: &Threads) -> Worker {
        Worker::new(threads).graph("g", graph()).poll_every(POLL)
    }

    async fn submit(&self, asks: bool) {
        Queue::<Case>::new(&self.others, "g").submit("t", case::Asks(asks)).await.unwrap();
    }

    /// The store's leases run on real time, so this ends one by hand.
    async fn expire_lease(&self) {
        let (mut request, mut batch) = (Acquire::default(), Batch::default());
        (request.thread, request.token, request.take_over) = ("t".into(), "time".into(), true);
        (batch.thread, batch.token, batch.release) = ("t".into(), "time".into(), true);
        if let Acquired::Granted(_) = self.store.acquire(request).await.unwrap() {
            self.store.write(batch).await.unwrap();
        }
    }
}

/// Plays the scene with a stall before and after each call, until none is left to stall at.
async fn at_every_call(play: impl AsyncFn(&Scene)) {
    for (calls, lands) in (0..).flat_map(|calls| [(calls, false), (calls, true)]) {
        println!("a stall at call {calls}, which lands first: {lands}");
        let scene = Scene::new(calls, lands);
        play(&scene).await;
        if scene.pulse.has_fuse() {
            return assert!(calls > 2);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_neither_ends_a_run_early_nor_makes_one_up() {
    use RunStatus::{Done, Paused};
    for wakes_after_next_move in [false, true] {
        at_every_call(async |scene| {
            let slow = tokio::spawn(Scene::worker(&scene.slow).run(pending()));
            let (thread, mut has_stalled) = (scene.thread(), false);
            for expected in [&[Paused][..], &[Done], &[Done, Paused], &[Done, Done]] {
                match scene.others.pending(None, 1).await.unwrap().pop() {
                    Some(asked) => {
                        thread
                            .answer(&asked.id, &asked.digest, Answer::approve("ana"))
                            .await
                            .unwrap();
                    }
                    None => scene.submit(true).await,
                }
                if has_stalled {
                    scene.pulse.thaw();
                }
                sleep(A_WHILE).await;
                if !has_stalled && !scene.pulse.has_fuse() {
                    has_stalled = true;
                    scene.expire_lease().await;
                    Scene::worker(&scene.others).run(sleep(A_WHILE)).await.unwrap();
                    if !wakes_after_next_move {
                        scene.pulse.thaw();
                        sleep(A_WHILE).await;
                    }
                }
                let runs = thread.runs(None, 9).await.unwrap();
                assert_eq!(Vec::from_iter(runs.iter().map(|run| run.status)), expected);
            }
            slow.abort();
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn retention_leaves_a_thread_that_has_been_taken_up_again() {
    at_every_call(async |scene| {
        scene.submit(false).await;
        Scene::worker(&scene.others).run(sleep(A_WHILE)).await.unwrap();
        let worker = Scene::worker(&scene.slow).keep_threads(Duration::from_secs(1));
        let slow = tokio::spawn(worker.poll_every(POLL / 10).run(pending()));
        sleep(A_WHILE).await;
        assert!(!scene.pulse.has_fuse() || scene.thread().state().await.is_err());
        scene.expire_lease().await;
        assert!(scene.thread().run(case::Asks(true)).await.unwrap().paused().is_some());
        scene.pulse.thaw();
        sleep(POLL).await;
        slow.abort();
        assert_eq!(scene.others.pending(None, 9).await.unwrap().len(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_prune_leaves_an_attachment_that_has_been_put_to_use() {
    at_every_call(async |scene| {
        let (thread, slow) = (scene.thread(), scene.slow.journal("t"));
        let scan = thread.attach("image/png", b"scan").await.unwrap();
        for _ in 0..2 {
            thread.run(()).await.unwrap().done().unwrap();
        }
        let pruning = tokio::spawn(async move { slow.prune(3).await });
        sleep(POLL).await;
        scene.expire_lease().await;
        let was_there = thread.load(&scan).await.is_ok();
        if was_there {
            thread.run(case::Scan(Some(scan.clone()))).await.unwrap().done().unwrap();
        }
        scene.pulse.thaw();
        let _ = pruning.await.unwrap();
        assert_eq!(thread.load(&scan).await.is_ok(), was_there);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_worker_leaves_nothing_behind_of_a_deleted_thread() {
    at_every_call(async |scene| {
        let thread = scene.thread();
        thread.run(()).await.unwrap().done().unwrap();
        let export = thread.export().await.unwrap();
        scene.submit(false).await;
        let slow = tokio::spawn(Scene::worker(&scene.slow).run(pending()));
        sleep(POLL / 2).await;
        thread.delete().await.unwrap();
        scene.pulse.thaw();
        sleep(POLL / 4).await;
        slow.abort();
        scene.others.import(export).await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_export_has_a_signal_that_is_taken_meanwhile() {
    at_every_call(async |scene| {
        let (thread, slow) = (scene.thread(), scene.slow.journal("t"));
        thread.run((case::Listens(true), case::Asks(true))).await.unwrap().paused().unwrap();
        thread.signal("hook", "1", 1).await.unwrap();
        let exporting = tokio::spawn(async move { slow.export().await });
        sleep(POLL).await;
        thread.resume().await.unwrap().paused().unwrap();
        scene.pulse.thaw();
        let elsewhere = Threads::in_memory();
        elsewhere.import(exporting.await.unwrap().unwrap()).await.unwrap();
        let pause = graph().thread(&elsewhere, "t").resume().await.unwrap().paused().unwrap();
        assert_eq!(pause.questions.len(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_import_does_not_replace_a_signal_that_comes_meanwhile() {
    at_every_call(async |scene| {
        let (thread, slow) = (scene.thread(), scene.slow.clone());
        thread.run(()).await.unwrap().done().unwrap();
        thread.signal("hook", "1", "exported").await.unwrap();
        let export = thread.export().await.unwrap();
        thread.delete().await.unwrap();
        let importing = tokio::spawn(async move { slow.import(export).await.map(drop) });
        sleep(POLL).await;
        thread.signal("hook", "2", "meanwhile").await.unwrap();
        scene.pulse.thaw();
        let imported = importing.await.unwrap();
        let rows = &scene.store;
        let signals = rows.rows("t".into(), "signal/".into().."signal0".into(), 9).await.unwrap();
        assert_eq!(signals.len(), 1 + usize::from(imported.is_ok()));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_sweep_leaves_a_thread_that_accepts_a_run_meanwhile() {
    at_every_call(async |scene| {
        scene.thread().run(()).await.unwrap().done().unwrap();
        let slow = scene.slow.journal("t");
        let sweeping = tokio::spawn(async move { slow.delete_if_done_by(u64::MAX).await });
        sleep(POLL).await;
        scene.submit(true).await;
        scene.pulse.thaw();
        sweeping.await.unwrap().unwrap();
        assert_eq!(scene.thread().run_queue().await.unwrap().queue.len(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_a_signal_wakes_does_not_overwrite_a_resume() {
    let graph = Graph::<Case>::builder()
        .node("ask", async |_, cx| Ok(cx.ask::<()>("k", "?").await?))
        .node("listen", async |_, cx| Ok(cx.signal::<()>("k", "hook").await?));
    let graph = graph.edge(START, "ask").edge(START, "listen").edge("ask", END).edge("listen", END);
    let graph = graph.build().unwrap();
    let worker = |threads| Worker::new(&threads).graph("g", graph.clone()).poll_every(POLL);
    at_every_call(async |scene| {
        let run = Queue::<Case>::new(&scene.others, "g").submit("t", ()).await.unwrap();
        worker(scene.others.clone()).run(sleep(POLL)).await.unwrap();
        let asked = run.thread().pending_questions().await.unwrap().remove(0);
        run.thread().signal("hook", "1", ()).await.unwrap();
        let slow = tokio::spawn(worker(scene.slow.clone()).run(pending()));
        sleep(POLL / 2).await;
        let resume = run.thread().resume_run().label("mine");
        let told = resume.answer(&asked.id, &asked.digest, Answer::value("ana", ())).segment();
        let told = told.await.unwrap();
        scene.pulse.thaw();
        sleep(POLL / 4).await;
        slow.abort();
        let stored = run.info().await.unwrap().segment(told.number).unwrap();
        assert_eq!(stored.label(), told.label());
    })
    .await;
}
