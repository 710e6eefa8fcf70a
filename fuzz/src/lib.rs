//! What the fuzz targets share. Random bytes would never pass a checksum, so they steer edits to
//! sound JSON, which is then sealed again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use state_core::prelude::*;

#[derive(State, Clone, Default)]
pub struct All {
    plain: Option<u8>,
    #[reducer(append)]
    #[state(reset_by = "ask")]
    list: Vec<String>,
    #[reducer(merge_map)]
    map: BTreeMap<i8, Value>,
    #[reducer(messages)]
    chat: Vec<Message>,
    #[reducer(reports)]
    #[state(opened_by = START)]
    votes: Reports<f32>,
    #[reducer(sum)]
    sum: u8,
    #[reducer(union)]
    set: BTreeSet<u8>,
}

pub static GRAPH: LazyLock<Graph<All>> = LazyLock::new(|| {
    let ask = async |_, cx: NodeContext| {
        let amount = cx.once("draft", async { Ok(7) }).await?;
        Ok(all::Sum(
            cx.redeem(cx.approve("pay", amount).await??, async |amount, _| Ok(amount)).await?,
        ))
    };
    let vote = async |n: u8, _| {
        Ok((
            all::Votes(0.5),
            all::Set(n),
            all::Map(n as i8, json!([n])),
            all::Chat(Message::tool("done")),
        ))
    };
    let graph = Graph::<All>::builder()
        .worker("vote", vote)
        .node("ask", ask)
        .node("idle", async |_, _| Ok(all::Plain(Some(1))));
    let graph = graph
        .node("side", async |_, _| Ok(all::List("side".into())))
        .edge(START, "idle")
        .edge("ask", END)
        .edge("side", END);
    graph
        .map(START, |_| [1_u8, 2], "vote", "ask")
        .join(["idle", "ask"], END)
        .edge("idle", "side")
        .build()
        .expect("the graph is sound")
});

/// The export of a thread that is paused with a saved result and a half-filled join.
pub static EXPORT: LazyLock<Value> = LazyLock::new(|| {
    let thread = GRAPH.thread(&Threads::in_memory(), "t");
    let export = block_on(async { thread.run(()).await.and(thread.export().await) });
    json!(export.expect("the run pauses"))
});

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .expect("a runtime")
        .block_on(future)
}

pub fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The bytes of a record or a note at `place`, with one edit made to its JSON.
pub fn reseal(place: &str, sealed: &Value, edit: &[u8]) -> String {
    let mut json =
        sealed.as_str().and_then(|text| text.get(11..)?.parse().ok()).unwrap_or_default();
    mutate(&mut json, edit);
    format!("2:{}:{json}", &sha256(&format!("{place}:{json}"))[..8])
}

/// Bytes below 128 pick a way down. The next says what to do there, with the rest as JSON.
pub fn mutate(json: &mut Value, edit: &[u8]) {
    let Some((&way, rest)) = edit.split_first() else { return };
    let pick = |count: usize| usize::from(way) % count.max(1);
    let given =
        || serde_json::from_slice(rest).unwrap_or_else(|_| String::from_utf8_lossy(rest).into());
    match (way, json) {
        (..128, Value::Array(items)) if !items.is_empty() => {
            let at = pick(items.len());
            mutate(&mut items[at], rest);
        }
        (..128, Value::Object(map)) => {
            let at = pick(map.len());
            map.values_mut().nth(at).into_iter().for_each(|value| mutate(value, rest));
        }
        (128..160, Value::Array(items)) => {
            items.push(items.get(pick(items.len())).cloned().unwrap_or_else(given))
        }
        (160..192, Value::Array(items)) => items.truncate(pick(items.len())),
        (128..192, Value::Object(map)) => {
            map.extend(given().as_object().cloned().unwrap_or_default())
        }
        (192..208, json) => *json = json!([0, 1, u32::MAX.into(), u64::MAX][pick(4)]),
        (208..224, json) => {
            *json = json!(["START", "END", "vote", "ask", "idle", "side", "votes", "chat"][pick(8)])
        }
        (_, json) => *json = given(),
    }
}

/// Does all that an application might. Any of it may fail; none of it may panic.
pub async fn exercise(threads: &Threads) {
    let thread = GRAPH.thread(threads, "t");
    let _ =
        (thread.history(0, 99).await, thread.view(Some(1)).await, GRAPH.stranded(threads).await);
    let _ = thread.state().await.map(|state| state.votes.complete().is_ok());
    for question in thread.questions().await.unwrap_or_default() {
        let _ = thread.answer(&question.id, &question.digest, Answer::approve("fuzz")).await;
    }
    let _ = (
        thread.resume().await,
        thread.fork(0).discard().await,
        thread.prune(1).await,
        thread.export().await,
    );
    let _ = (thread.edit("fuzz", "idle", ()).await, thread.run(()).discard().await);
}
