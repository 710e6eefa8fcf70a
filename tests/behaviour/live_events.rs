//! What a node emits reaches a reader in its process at once, and the store a little later.

use std::future::pending as forever;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use state_core::store::MemoryStore;
use state_core::{Event, EventKind, Position, Queue, RunEvents, RunHandle, Worker};
use tokio::time::Instant;

use crate::kit::*;

const TOKENS: u64 = 100;

/// It emits the numbers up to `TOKENS`, one every 20 ms.
fn talking() -> Graph<Doc> {
    let node = async |_, cx: NodeContext| {
        for token in 0..TOKENS {
            sleep(20).await;
            cx.emit(token).await?;
        }
        Ok(log("said"))
    };
    single::<Doc, _, _>(node).build().unwrap()
}

async fn start(threads: &Threads) -> RunHandle {
    tokio::spawn(Worker::new(threads).graph("g", talking()).run(forever()));
    Queue::<Doc>::new(threads, "g").submit("t", ()).await.unwrap()
}

fn token_in(event: &Event) -> Option<u64> {
    if let EventKind::Custom { value, .. } = &event.kind { value.as_u64() } else { None }
}

async fn next_token(events: &mut RunEvents) -> (Position, u64) {
    loop {
        let (position, event) = events.next().await.unwrap().unwrap();
        if let Some(token) = token_in(&event) {
            return (position, token);
        }
    }
}

/// The tokens that follow, with `None` where the reader is told that it has missed some.
async fn rest(mut events: RunEvents) -> Vec<Option<u64>> {
    let mut seen = Vec::new();
    while let Some(next) = events.next().await {
        let (_, event) = next.unwrap();
        if token_in(&event).is_some() || matches!(event.kind, EventKind::Missed) {
            seen.push(token_in(&event));
        }
    }
    seen
}

#[tokio::test(start_paused = true)]
async fn tokens_wait_for_no_write_and_any_process_can_rejoin_after_any_of_them() {
    let (synced, unsynced) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let counts = (synced.clone(), unsynced.clone());
    let store = Hooked::new(move |batch| {
        if batch.needs_no_sync { &counts.1 } else { &counts.0 }.fetch_add(1, SeqCst);
        async { Ok(()) }
    });
    let (run, elsewhere) = (start(&Threads::new(store.clone())).await, Threads::new(store));
    let (mut events, mut rejoined, mut last) = (run.events(None), Vec::new(), None::<Instant>);
    for expected in 0..TOKENS {
        let (position, token) = next_token(&mut events).await;
        assert_eq!(token, expected);
        assert!(
            last.replace(Instant::now())
                .is_none_or(|last| last.elapsed() == Duration::from_millis(20))
        );
        rejoined.push(tokio::spawn(rest(
            elsewhere.journal("t").run_handle(run.id()).events(Some(position)),
        )));
    }
    assert_eq!(rest(events).await, []);
    for (after, reader) in (0..).zip(rejoined) {
        assert_eq!(reader.await.unwrap(), Vec::from_iter((after + 1..TOKENS).map(Some)));
    }
    assert!(synced.load(SeqCst) <= 3 && unsynced.load(SeqCst) <= 6, "{synced:?} and {unsynced:?}");
}

/// Another process's handle of a run whose worker has died, and the position of a token that was never stored.
async fn after_a_crash() -> (Threads, RunHandle, Position) {
    let (is_down, lease) = (Arc::new(AtomicBool::new(false)), Duration::from_millis(300));
    let flag = is_down.clone();
    let dying = Hooked::new(move |_| {
        let is_down = flag.load(SeqCst);
        async move { if is_down { forever().await } else { Ok(()) } }
    });
    let store: MemoryStore = dying.store.clone();
    let run = start(&Threads::new(dying).lease_duration(lease)).await;
    let mut events = run.events(None);
    next_token(&mut events).await;
    is_down.store(true, SeqCst);
    next_token(&mut events).await;
    let (position, _) = next_token(&mut events).await;

    let survivor = Threads::new(store).lease_duration(lease);
    let run = survivor.journal("t").run_handle(run.id());
    (survivor, run, position)
}

#[tokio::test]
async fn a_reader_is_told_of_a_crash_and_misses_nothing_of_the_next_attempt() {
    let (survivor, run, position) = after_a_crash().await;
    tokio::spawn(Worker::new(&survivor).graph("g", talking()).run(forever()));
    let seen = rest(run.events(Some(position))).await;
    assert_eq!(seen, Vec::from_iter([None].into_iter().chain((0..TOKENS).map(Some))));
}

#[tokio::test]
async fn a_reader_is_told_of_a_crash_though_the_run_is_then_given_up() {
    for is_discarded in [false, true] {
        let (survivor, run, position) = after_a_crash().await;
        while run.thread().info().await.unwrap().held {
            sleep(20).await;
        }
        if is_discarded {
            let other = single::<Doc, _, _>(async |_, _| Ok(log("new"))).build().unwrap();
            done(other.thread(&survivor, "t").run(()).discard().await);
        } else {
            run.thread().abandon().await.unwrap();
        }
        assert_eq!(rest(run.events(Some(position))).await, [None], "discarded: {is_discarded}");
    }
}

#[tokio::test]
async fn a_resume_in_the_process_that_paused_reads_no_history() {
    let store = Hooked::new(|_| async { Ok(()) });
    let node = async |_, cx: NodeContext| Ok(log(cx.ask::<String>("name", "?").await?));
    let (graph, threads) =
        (single::<Doc, _, _>(node).build().unwrap(), Threads::new(store.clone()));
    for (turn, input) in ["x".repeat(100_000), "short".into()].into_iter().enumerate() {
        paused(graph.thread(&threads, "t").run(log(input)).await);
        reply(&threads.journal("t"), Answer::value("ana", "Ada".to_owned())).await;
        *store.bytes_read.lock().unwrap() = 0;
        assert_eq!(done(graph.thread(&threads, "t").resume().await).log.len(), 2 * turn + 2);
    }
    assert!(*store.bytes_read.lock().unwrap() < 2_000);
}
