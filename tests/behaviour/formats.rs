//! What an earlier release stored goes on with the keys and records that it had.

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

/// The graph of `tests/stores/v1_keys.json`. There, each task has noted its keys, and has then
/// failed for want of a bank.
fn graph() -> GraphBuilder<Doc> {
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
    around(inner).node("top", async |_, cx| call_out(cx).await).paths("START top END")
}

#[tokio::test]
async fn an_open_step_keeps_its_keys_and_its_records() {
    let (keys, export): (Vec<String>, state_core::Export) =
        serde_json::from_str(include_str!("../stores/v1_keys.json")).unwrap();
    let (threads, tally) = (Threads::in_memory(), Tally::default());
    threads.import(export).await.unwrap();
    let graph = graph().build().unwrap().provide(tally.clone()).provide("a bank that answers");
    assert_eq!(done(graph.thread(&threads, "t").resume().await).log.len(), 3);
    let mut used = tally.all();
    used.sort();
    assert_eq!((used.len(), used), (6, keys));
}
