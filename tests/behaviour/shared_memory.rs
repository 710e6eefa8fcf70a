//! Memory across threads. The Postgres suite runs `check` too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::try_join_all;
use state_core::Memory;

use crate::kit::*;

pub async fn check(threads: Threads) {
    let now = Arc::new(AtomicU64::new(1_000));
    let clock = now.clone();
    let threads = threads.clock(move || UNIX_EPOCH + Duration::from_secs(clock.load(SeqCst)));
    no_write_is_lost(&threads).await;
    lists_filter_and_erase(&threads).await;
    items_expire(&threads, &now).await;
    search_is_exact(&threads, &now).await;
    assert!(threads.verify().await.unwrap().is_empty());
}

async fn no_write_is_lost(threads: &Threads) {
    let counts = threads.memory::<u64>(["counts"]);
    counts.create("n", 0).await.unwrap();
    refused!(counts.create("n", 9).await, ItemChanged; "\"n\"", "[\"counts\"]", "`update`");
    let seen = counts.get("n").await.unwrap().unwrap();
    let graph = single(async |_, cx: NodeContext| {
        cx.memory::<u64>(["counts"]).update("n", |n| n.unwrap() + 1).await?;
        Ok(doc::Count(cx.ask("k", "?").await?))
    });
    let graph = graph.build().unwrap();
    let visit = async |id: u8| {
        let thread = graph.thread(threads, id.to_string());
        paused(thread.run(()).await);
        reply(&thread, Answer::value("ana", 1_u64)).await;
        thread.resume().await
    };
    try_join_all((0..12).map(visit)).await.unwrap();
    refused!(counts.replace(&seen, 99).await, ItemChanged;);
    refused!(counts.remove(&seen).await, ItemChanged;);
    let seen = counts.get("n").await.unwrap().unwrap();
    assert_eq!(seen.value, 12);
    refused!(threads.memory::<String>(["counts"]).update("n", |_| "x".into()).await; "is no `", "convert");
    counts.remove(&seen).await.unwrap();
    assert!(counts.get("n").await.unwrap().is_none());
}

async fn lists_filter_and_erase(threads: &Threads) {
    let of = |path: &[&str]| threads.memory::<u32>(path.iter().copied());
    for number in 0..30 {
        of(&["users", "ana"]).create(&format!("é\0/{number}"), number).await.unwrap();
    }
    for path in [&["users", "ana", "work"][..], &["users", "anabel"], &["users/ana"]] {
        of(path).create("k", 0).await.unwrap();
    }
    let (even, mut found) = (of(&["users", "ana"]).matching(|number| number % 2 == 0), Vec::new());
    while let page @ [_, ..] = &even
        .list(found.last().map(|item: &state_core::Item<u32>| &*item.key), 4)
        .await
        .unwrap()[..]
    {
        found.extend_from_slice(page);
    }
    found.sort_by_key(|item| item.value);
    assert!(found.iter().map(|item| item.value).eq((0..30).step_by(2)));
    assert_eq!(of(&["users"]).namespaces().await.unwrap().len(), 3);
    of(&["users", "ana"]).erase().await.unwrap();
    assert_eq!(
        json!(of(&[]).namespaces().await.unwrap()),
        json!([["users", "anabel"], ["users/ana"]])
    );
    refused!(of(&["x"; 13]).get("k").await; "12 levels");
}

async fn items_expire(threads: &Threads, now: &AtomicU64) {
    let codes = threads.memory::<u8>(["codes"]).time_to_live(Duration::from_secs(60));
    try_join_all(["old", "renewed"].map(|key| codes.create(key, 1))).await.unwrap();
    let seen = codes.get("old").await.unwrap().unwrap();
    now.fetch_add(59, SeqCst);
    codes.update("renewed", |n| n.unwrap() + 1).await.unwrap();
    now.fetch_add(1, SeqCst);
    assert_eq!(
        Vec::from_iter(codes.list(None, 9).await.unwrap().iter().map(|item| item.value)),
        [2]
    );
    refused!(codes.replace(&seen, 2).await, ItemChanged;);
    threads.memory::<u8>(["codes"]).update("renewed", |_| 3).await.unwrap();
    assert_eq!(codes.get("renewed").await.unwrap().unwrap().expires_at, Some(1_119_000));
    now.fetch_add(60, SeqCst);
    threads.scrub().await.unwrap();
    now.fetch_sub(120, SeqCst);
    assert!(codes.list(None, 9).await.unwrap().is_empty(), "they are deleted, and not just hidden");
}

/// Angles in degrees, whose meaning is their direction.
pub fn compass(threads: &Threads, extra_dimensions: usize) -> Memory<u32> {
    threads.memory(["compass"]).searchable(u32::to_string, move |text: String| async move {
        let (sin, cos) = text.parse::<f32>()?.to_radians().sin_cos();
        Ok([vec![3.0 * cos, 3.0 * sin], vec![0.0; extra_dimensions]].concat())
    })
}

async fn search_is_exact(threads: &Threads, now: &AtomicU64) {
    let angles = compass(threads, 0);
    for angle in (0..360).step_by(10) {
        angles.create(&angle.to_string(), angle).await.unwrap();
    }
    threads.memory(["compass"]).create("unindexed", 92).await.unwrap();
    angles.time_to_live(Duration::from_secs(1)).create("expired", 92).await.unwrap();
    now.fetch_add(1, SeqCst);
    let nearest = async |angles: &Memory<u32>, limit| {
        Vec::from_iter(angles.search("92", limit).await.unwrap().iter().map(|(_, item)| item.value))
    };
    assert_eq!(nearest(&angles, 3).await, [90, 100, 80]);
    assert_eq!(nearest(&angles.matching(|angle| *angle > 240), 2).await, [350, 340]);
    assert_eq!(
        (nearest(&angles, usize::MAX).await.len(), nearest(&angles, 0).await.len()),
        (36, 0)
    );
    assert!((angles.search("5", 1).await.unwrap()[0].0 - 5_f32.to_radians().cos()).abs() < 1e-5);
    // A handle with no embedder moves one item near, moves one away, and leaves one as it is.
    for (key, angle) in [("270", 93), ("90", 275), ("100", 100)] {
        threads.memory(["compass"]).update(key, |_| angle).await.unwrap();
    }
    let moved = angles.get("270").await.unwrap().unwrap();
    for _ in 0..2 {
        assert_eq!(nearest(&angles, 3).await, [93, 100, 80]);
    }
    angles.replace(&moved, 270).await.unwrap();
    refused!(angles.search("north", 1).await, Embedder; "invalid float");
    refused!(angles.search("NaN", 1).await, Embedder; "not finite");
    refused!(compass(threads, 1).search("92", 1).await; "of 2 numbers", "gives 3");
    refused!(threads.memory::<u32>(["compass"]).search("92", 1).await; "`searchable`");
}
