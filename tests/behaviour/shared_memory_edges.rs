//! Memory across threads on the stores that need no server, and where it meets retries and the cache.

use std::time::Duration;

use state_core::testing::crash_test;

use crate::kit::*;
use crate::shared_memory::check;

#[tokio::test]
async fn in_memory_on_sqlite_and_encrypted() {
    let dir = tempfile::tempdir().unwrap();
    check(Threads::in_memory()).await;
    check(Threads::new(state_store::Sqlite::open(dir.path().join("db")).unwrap())).await;
    check(Threads::in_memory().encrypted(state_store::Keys::new([1; 32]))).await;
}

#[tokio::test]
async fn no_crash_makes_a_node_write_twice_or_conflict_with_itself() {
    let node = async |_, cx: NodeContext| {
        let counts = cx.memory::<u64>(["counts"]);
        counts.create("n", 1).await?;
        counts.labelled("again").update("n", |n| n.unwrap() + 1).await?;
        Ok(doc::Count(counts.get("n").await?.unwrap().value))
    };
    let crashes =
        crash_test(|| single(node).build().unwrap(), |thread| thread.run(()), |_| unreachable!());
    assert!(crashes.await.unwrap() >= 12);
}

#[tokio::test]
async fn a_conflict_can_be_retried_and_a_second_write_needs_a_label() {
    let (graph, threads) = (
        single(async |_, cx: NodeContext| {
            let counts = cx.memory::<u64>(["counts"]);
            let seen = counts.get("n").await?.unwrap();
            if cx.attempt() == 1 {
                cx.dependency::<Threads>()?.memory(["counts"]).replace(&seen, 10).await?;
                refused!(counts.remove(&seen).await, ItemChanged;);
            }
            counts.replace(&seen, seen.value + 1).await?;
            refused!(counts.update("n", |_| 0).await; "twice", "`labelled`");
            Ok(log("done"))
        }),
        Threads::in_memory(),
    );
    threads.memory(["counts"]).create("n", 0).await.unwrap();
    let graph = graph.retry("n", at_once(2)).build().unwrap().provide(threads.clone());
    done(graph.thread(&threads, "t").run(()).await);
    assert_eq!(threads.memory::<u64>(["counts"]).get("n").await.unwrap().unwrap().value, 11);
    refused!(graph.invoke(()).await; "uses a memory", "only a thread");
}

#[tokio::test]
async fn a_node_that_reads_memory_is_not_served_from_the_cache() {
    let read = async |_: Reads<(), Doc>, cx: NodeContext| {
        Ok(doc::Count(cx.memory::<u64>(["counts"]).list(None, 9).await?.len() as u64))
    };
    let graph =
        Graph::builder().node_reading("n", read).paths("START n END").cache("n", "", Duration::MAX);
    let (graph, threads) = (graph.build().unwrap(), Threads::in_memory());
    for count in 0..2 {
        assert_eq!(done(graph.thread(&threads, "t").run(()).await).count, count);
        threads.memory(["counts"]).create(&count.to_string(), 0).await.unwrap();
    }
}

#[tokio::test]
async fn a_value_with_an_attachment_is_refused() {
    let threads = Threads::in_memory();
    let scan = threads.journal("t").attach("image/png", b"png").await.unwrap();
    refused!(threads.memory(["scans"]).create("k", scan).await, Unstorable; "only one thread");
}
