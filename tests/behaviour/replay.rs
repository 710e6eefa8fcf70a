//! What is stored of a step, and loading it again.

use sha2::{Digest, Sha256};
use state_core::store::{MemoryStore, QuestionRow, RowChanges, Store};

use crate::gates::till;
use crate::kit::*;

/// The length of `FORMAT:CHECKSUM:`.
const HEADER: usize = 11;

/// Changes stored JSON, and gives it the checksum that it then needs.
fn reseal(place: impl ToString, bytes: &mut Vec<u8>, change: impl FnOnce(&mut Value)) {
    let mut json: Value = serde_json::from_slice(&bytes[HEADER..]).unwrap();
    change(&mut json);
    let digest = Sha256::digest(format!("{}:{json}", place.to_string()));
    let checksum = String::from_iter(digest[..4].iter().map(|byte| format!("{byte:02x}")));
    *bytes = format!("2:{checksum}:{json}").into();
}

/// A finished run of `a b c`, whose records were changed on their way to the store.
async fn altered(change: impl Fn(u64, &mut Value) + Send + Sync + 'static) -> Thread<Doc> {
    let store = Hooked::new(move |batch| {
        for (step, bytes) in &mut batch.records {
            reseal(*step, bytes, |record| change(*step, record));
        }
        async { Ok(()) }
    });
    let graph = loggers("a b c").paths("START a b c END").build().unwrap();
    let thread = graph.thread(&Threads::new(store), "t");
    done(thread.run(()).await);
    thread
}

#[tokio::test]
async fn a_record_is_as_the_manual_shows_it() {
    #[derive(State, Clone, Default)]
    struct Gate {
        #[reducer(append)]
        findings: Vec<String>,
    }
    let review = async |_, _| Ok(gate::Findings("2 tests fail".into()));
    let graph = Graph::<Gate>::builder().node("review", review).idle("writer");
    let (graph, store) =
        (graph.paths("START review writer END"), state_core::store::MemoryStore::default());
    done(graph.build().unwrap().thread(&Threads::new(store.clone()), "t").run(()).await);
    let (_, bytes) = store.records("t", 1..2).await.unwrap().remove(0);
    let stored: Value = serde_json::from_slice(&bytes[HEADER..]).unwrap();
    let manual = include_str!("../../docs/format.md").split("```").nth(1).unwrap();
    let mut shown: Value = manual.trim_start_matches("json").parse().unwrap();
    shown["at"] = stored["at"].clone();
    shown["next"]["nonce"] = stored["next"]["nonce"].clone();
    assert_eq!(stored, shown);
}

#[tokio::test]
async fn a_clock_that_is_behind_reorders_nothing() {
    let thread = altered(|step, record| record["at"] = json!(1_000_000 - 5_000 * step)).await;
    let history = thread.history(0, 9).await.unwrap();
    assert!(history.is_sorted_by(|a, b| a.at > b.at && a.step < b.step));
    assert_eq!(thread.state().await.unwrap().log, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_record_that_does_not_apply_is_damaged() {
    let changes = [
        (2, "/effects/0/change", json!({ "replace": [1, "past the end"] }), "write to `log`"),
        (2, "/effects/0/change", json!({ "remove": [1, "past the end"] }), "write to `log`"),
        (2, "/effects/0/field", json!("unknown"), "no such field"),
        (2, "/next/tasks/0", json!(["c", 0]), "arguments"),
        (0, "/base", Value::Null, "should hold the whole state"),
    ];
    for (at, path, value, message) in changes {
        let thread = altered(move |step, record| {
            if step == at {
                *record.pointer_mut(path).unwrap() = value.clone();
            }
        });
        refused!(thread.await.state().await, Damaged; &format!("step {at} "), message);
    }
}

#[tokio::test]
async fn an_old_step_loads_from_the_nearest_whole_state() {
    let thread = altered(|step, record| {
        if step == 2 {
            record["effects"][0]["field"] = json!("unknown");
        }
    })
    .await;
    for _ in 0..2 {
        done(thread.fork(0).await);
    }
    assert!(thread.state_at(4).await.unwrap().log.is_empty());
    assert_eq!(thread.state_at(6).await.unwrap().log, ["a", "b"]);
}

#[tokio::test]
async fn loading_reads_the_state_and_not_the_threads_age() {
    let store = Hooked::new(|_| async { Ok(()) });
    let rewrite = single::<Doc, _, _>(async |s, _| {
        Ok((
            doc::Title("x".repeat(1_000)),
            doc::Notes("k".into(), "y".repeat(1_000)),
            doc::Count(s.count + 1),
        ))
    });
    let graph = rewrite
        .route("n", ["n", END], |state| if state.count < 1_000 { "n" } else { END })
        .build()
        .unwrap();
    let thread = graph.thread(&Threads::new(store.clone()), "t");
    done(thread.run(()).step_limit(1_000).await);
    assert_eq!(
        (thread.state().await.unwrap().count, thread.state_at(517).await.unwrap().count),
        (1_000, 517)
    );
    let bases =
        thread.history(0, 1_001).await.unwrap().iter().filter(|entry| entry.base.is_some()).count();
    *store.bytes_read.lock().unwrap() = 0;
    thread.state().await.unwrap();
    assert!(*store.bytes_read.lock().unwrap() < 80_000 && bases < 50, "{bases}");
}

#[tokio::test]
async fn a_thread_that_is_reopened_for_each_run_is_still_stored_whole_in_time() {
    let (graph, threads) = (single::<Doc, _, _>(async |_, _| Ok(())), Threads::in_memory());
    let graph = graph.build().unwrap();
    for _ in 0..10 {
        done(graph.thread(&threads, "t").run(doc::Title("x".repeat(10_000))).await);
    }
    assert!(threads.journal("t").info().await.unwrap().base > 0);
}

#[tokio::test]
async fn a_question_whose_parts_disagree_is_never_shown() {
    let changes: [fn(&mut QuestionRow); 3] = [
        |row| reseal(&row.id, &mut row.body, |question| question["payload"] = json!(720)),
        |row| reseal(&row.id, &mut row.body, |question| question["digest"] = json!("other")),
        |row| reseal(&row.id, &mut row.body, |question| question["id"] = json!("other")),
    ];
    for change in changes {
        let store = Hooked::new(move |batch| {
            batch.questions.iter_mut().for_each(change);
            async { Ok(()) }
        });
        let thread = till().build().unwrap().thread(&Threads::new(store), "t");
        paused(thread.run(()).await);
        refused!(thread.questions().await, Damaged; "does not match its digest");
    }
}

#[tokio::test]
async fn a_request_is_refused_if_no_id_can_follow_the_last() {
    let store = MemoryStore::default();
    let queue = state_core::Queue::<Doc>::new(&Threads::new(store.clone()), "g");
    queue.submit("t", ()).await.unwrap();
    let (rows, mut changes) = (store, RowChanges::default());
    changes.put = rows.rows("t".into(), String::new().."~".into(), 99).await.unwrap();
    changes.put.retain(|row| row.key.ends_with("last"));
    for row in &mut changes.put {
        reseal(&row.key, &mut row.body, |last| last["id"] = json!(u64::MAX));
    }
    rows.change("t".into(), changes).await.unwrap();
    refused!(queue.submit("t", ()).await, Damaged; "impossible id");
}

#[tokio::test]
async fn a_call_can_follow_one_with_the_highest_number() {
    let store = Hooked::new(|batch| {
        for (key, note) in batch.notes.iter_mut().filter(|(key, _)| key.contains("/order/")) {
            reseal(key, note.as_mut().unwrap(), |rank| rank["number"] = json!(u32::MAX));
        }
        async { Ok(()) }
    });
    let graph = single::<Doc, _, _>(async |_, cx| {
        cx.once("quote", async { Ok(()) }).await?;
        Ok(drop(cx.approve("go", ()).await?))
    });
    let thread = graph.build().unwrap().thread(&Threads::new(store), "t");
    paused(thread.run(()).await);
    reply(&thread, yes()).await;
    done(thread.resume().await);
}
