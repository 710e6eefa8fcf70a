//! What an earlier release stored goes on with the keys and records that it had.

use std::collections::BTreeSet;

use state_core::index::{Audience, Index, IndexReader};

use crate::kit::*;
use crate::stores::{FORMATS, finish_as_released, fixture};

#[tokio::test]
async fn the_paused_threads_of_each_format_finish_as_they_did_in_its_release() {
    for format in FORMATS {
        let copy = tempfile::tempdir().unwrap();
        let path = copy.path().join("threads.db");
        std::fs::copy(fixture(format, "db"), &path).unwrap();
        let threads = Threads::new(state_store::Sqlite::open(path).unwrap());
        finish_as_released(format, "sqlite", &threads).await;
    }
}

#[tokio::test]
async fn the_threads_and_questions_of_each_format_are_found_on_the_lists() {
    for format in FORMATS {
        let copy = tempfile::tempdir().unwrap();
        let path = copy.path().join("threads.db");
        std::fs::copy(fixture(format, "db"), &path).unwrap();
        let keys = state_store::Keys::new([7; 32]).accept_plain();
        let threads = Threads::new(state_store::Sqlite::open(path).unwrap()).encrypted(keys);
        let tenants = ["", "tenant:north/", "tenant:south/"].map(String::from);
        let listed = async |lists: &[Index<'_>]| {
            let (mut reader, mut all) =
                (IndexReader::new(&threads, &tenants, lists).await.unwrap(), BTreeSet::new());
            while let Some(listed) = reader.next().await.unwrap() {
                all.insert((listed.thread, listed.question));
            }
            all
        };
        let open = threads.pending(None, 99).await.unwrap();
        let those = |keep: fn(&&state_core::Question) -> bool| {
            BTreeSet::from_iter(
                open.iter().filter(keep).map(|asked| (asked.thread.clone(), asked.id.clone())),
            )
        };
        assert!(!open.is_empty());
        assert_eq!(
            listed(&[Index::Asked(Audience::All)]).await,
            those(|asked| asked.is_pending()),
            "{format}"
        );
        assert!(
            listed(&[Index::Answered(Audience::All)])
                .await
                .is_superset(&those(|asked| asked.answer.is_some()))
        );
        let unfinished = listed(&[Index::Busy, Index::Paused, Index::Failed]).await;
        for info in threads.list(None, None, 99).await.unwrap() {
            assert!(
                info.status == state_core::Status::Done
                    || unfinished.contains(&(info.id, String::new()))
            );
        }
        assert!(threads.verify().await.unwrap().is_empty());
    }
}

/// The graph of `tests/stores/v1_keys.json`. There, each task has noted its keys, and has then
/// failed for want of a bank.
fn graph(change: impl FnOnce(GraphBuilder<Doc>) -> Graph<Doc>) -> GraphBuilder<Doc> {
    async fn call_out(cx: NodeContext) -> NodeResult<doc::Log> {
        let draft: usize = cx.once("draft", async { Ok(note(&cx, "draft")) }).await?;
        note(&cx, format!("{} {}", cx.task(), cx.idempotency_key("mail")));
        let ticket = cx.approve("pay", 240).await??;
        let bank = async |_, key| {
            note(&cx, format!("{} {key}", cx.task()));
            Ok(cx.dependency::<&str>()?.len())
        };
        cx.redeem(ticket, bank).await?;
        Ok(log(draft))
    }
    let inner = Graph::<Doc>::builder().worker("w", async |_: u8, cx| call_out(cx).await);
    let inner = inner.route_many(START, ["w"], |_| Goto::none().send("w", [7_u8, 8]));
    around_built(change(inner)).node("top", async |_, cx| call_out(cx).await).paths("START top END")
}

/// That thread under this graph, with the keys that its tasks noted.
async fn taken_over(graph: GraphBuilder<Doc>) -> (Thread<Doc>, Tally, Vec<String>) {
    let (keys, export): (Vec<String>, state_core::Export) =
        serde_json::from_str(include_str!("../stores/v1_keys.json")).unwrap();
    let (threads, tally) = (Threads::in_memory(), Tally::default());
    threads.import(export).await.unwrap();
    let graph = graph.build().unwrap().provide(tally.clone()).provide("a bank that answers");
    (graph.thread(&threads, "t"), tally, keys)
}

#[tokio::test]
async fn an_open_step_keeps_its_keys_and_its_records() {
    let (thread, tally, keys) = taken_over(graph(|inner| inner.build().unwrap())).await;
    assert_eq!(done(thread.resume().await).log.len(), 3);
    let mut used = tally.all();
    used.sort();
    assert_eq!((used.len(), used), (6, keys));
}

#[tokio::test]
async fn a_migration_finds_a_record_that_does_not_name_its_task() {
    let rewrite = state_core::Migration::to_version(2, |old| {
        Ok(old.recorded("top", "draft").for_each(|draft| *draft = json!(99)))
    });
    let (thread, ..) = taken_over(graph(|inner| inner.build().unwrap()).migrate(rewrite)).await;
    assert_eq!(done(thread.resume().await).log[2], "99");
}

#[tokio::test]
async fn a_worker_that_runs_again_in_its_subgraph_needs_a_new_approval() {
    let again = |inner: GraphBuilder<Doc>| {
        let inner = inner.idle("again").paths("w again");
        inner.route_many("again", ["w", END], |_| Goto::none().send("w", [7_u8])).build().unwrap()
    };
    let (thread, ..) = taken_over(graph(again)).await;
    assert_eq!(paused(thread.resume().await).questions.len(), 1);
}

#[tokio::test]
async fn a_call_that_began_with_no_memory_leaves_none() {
    let (thread, ..) = taken_over(graph(|inner| inner.build().unwrap().with_memory("m"))).await;
    done(thread.resume().await);
    paused(thread.run(()).await);
    let path = thread.open_calls().await.unwrap().remove(0).path;
    assert_eq!(thread.view_inside(&path, Some(0)).await.unwrap().state["log"], json!([]));
}

/// Format 1 showed the keys of every map sorted.
#[tokio::test]
async fn an_approval_of_an_ordered_map_still_covers_it() {
    #[derive(State, Clone, Default)]
    struct Ledger {
        #[reducer(append)]
        booked: Vec<String>,
    }
    let graph = single(async |_, cx: NodeContext| {
        let call = indexmap::IndexMap::from([("debit".to_owned(), 1), ("credit".to_owned(), 2)]);
        cx.redeem(cx.approve("book", call).await??, async |_, _| Ok(())).await?;
        Ok(ledger::Booked("done".into()))
    });
    let (threads, export) = (Threads::in_memory(), include_str!("../stores/v1_ordered_call.json"));
    threads.import(serde_json::from_str(export).unwrap()).await.unwrap();
    assert_eq!(done(graph.build().unwrap().thread(&threads, "t").resume().await).booked, ["done"]);
}
