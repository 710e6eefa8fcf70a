//! Digests and stored values, which must be the same whichever features serde_json has.
//!
//! `.ci/run` runs these again with `arbitrary_precision` and `preserve_order`.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use state_core::prelude::*;
use state_core::store::{Acquire, Batch, MemoryStore, Store};
use state_core::{Error, Question, Thread};

trait Payload: Clone + Default + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + Default + Serialize + DeserializeOwned + Send + Sync + 'static> Payload for T {}

#[derive(State, Clone, Default)]
struct Order<T> {
    call: T,
    ran: T,
}

fn thread<T: Payload>(threads: &Threads) -> Thread<Order<T>> {
    let gate = async |state: Snapshot<Order<T>>, cx: NodeContext| {
        let ticket = cx.approve("call", state.call.clone()).await??;
        Ok(order::Ran(cx.redeem(ticket, async |call, _| Ok(call)).await?))
    };
    let graph = Graph::builder().node("gate", gate).edge(START, "gate").edge("gate", END);
    graph.build().unwrap().thread(threads, "t")
}

/// The question that shows the value, and the value after its approval, a prune and a reload.
async fn through_a_thread<T: Payload>(value: T) -> Result<(Question, T), Error> {
    let thread = thread::<T>(&Threads::in_memory());
    let asked = thread.run(order::Call(value)).await?.paused().unwrap().questions.remove(0);
    thread.answer(&asked.id, &asked.digest, Answer::approve("ana")).await?;
    thread.resume().await?.done().unwrap();
    thread.prune(1).await?;
    Ok((asked, thread.state().await?.ran))
}

fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn a_digest_ignores_how_json_was_spelt() {
    let spelt = r#"{"z": [1.10, 1e2, -0, 0.10000000000000001, -7], "a": {"y": 18446744073709551615, "x": 2.0}}"#;
    let canonical = r#"{"a":{"x":2.0,"y":18446744073709551615},"z":[1.1,100.0,-0.0,0.1,-7]}"#;
    let (asked, ran) = through_a_thread(spelt.parse::<Value>().unwrap()).await.unwrap();
    assert_eq!((asked.digest, ran), (sha256(canonical), canonical.parse().unwrap()));
}

#[tokio::test]
async fn a_number_beyond_64_bits_is_refused_and_never_rounded() {
    let refusal = through_a_thread(u128::MAX).await.unwrap_err().to_string();
    assert!(refusal.contains("`call`") && refusal.contains("out of range"), "{refusal}");
    for text in ["123456789012345678901234567890", "0.12345678901234567890123"] {
        let given: Value = text.parse().unwrap();
        match through_a_thread(given.clone()).await {
            Ok((_, ran)) => assert_eq!(ran, given),
            Err(error) => assert!(error.to_string().contains(text), "{error}"),
        }
    }
}

#[tokio::test]
async fn a_prune_never_rounds_a_long_number_of_format_1() {
    const LONG: &str = "123456789012345678901234567890";
    let store = MemoryStore::default();
    let thread = thread::<Value>(&Threads::new(store.clone()));
    let _ = thread.run(order::Call(json!(["1e999 \\\" 77777777777777777777777", 424242]))).await;
    let _ = thread.run(()).discard().await;
    let first = String::from_utf8(store.records("t", 0..1).await.unwrap().remove(0).1).unwrap();
    let json = first[11..].replace(",424242]", &format!(",{LONG}]"));
    let (mut lease, mut batch) = (Acquire::default(), Batch::default());
    (lease.thread, batch.thread, batch.release) = ("t".into(), "t".into(), true);
    batch.records = vec![(0, format!("1:{}:{json}", &sha256(&format!("0:{json}"))[..8]).into())];
    store.acquire(lease).await.and(store.write(batch).await).unwrap();

    if let Err(error) = thread.prune(1).await {
        assert!(error.to_string().contains(LONG), "{error}");
    }
    let kept = store.records("t", 0..9).await.unwrap().remove(0).1;
    assert!(String::from_utf8(kept).unwrap().contains(LONG));
}

fn steps(keys: &str) -> IndexMap<String, Value> {
    keys.split(' ').map(|key| (key.to_owned(), json!({ "b": key, "a": 1 }))).collect()
}

fn keys(map: &IndexMap<String, Value>) -> String {
    Vec::from_iter(map.keys().cloned()).join(" ")
}

#[tokio::test]
async fn an_ordered_map_keeps_its_order_in_the_store_and_in_its_digest() {
    let mut digests = Vec::new();
    for order in ["backup drop", "drop backup"] {
        let (asked, ran) = through_a_thread(vec![Some(steps(order))]).await.unwrap();
        assert_eq!(keys(ran[0].as_ref().unwrap()), order);
        digests.push(asked.digest);
    }
    let entries = r#""backup":{"a":1,"b":"backup"},"drop":{"a":1,"b":"drop"}"#;
    let listed = format!(r#"[{{"$key_order":["drop","backup"],{entries}}}]"#);
    assert_eq!(digests, [sha256(&format!("[{{{entries}}}]")), sha256(&listed)]);
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Flattened<M> {
    title: String,
    #[serde(flatten)]
    rest: M,
}

#[tokio::test]
async fn a_map_that_hides_its_type_keeps_its_order_only_if_it_has_one() {
    let ordered = Flattened { title: "t".into(), rest: steps("stop migrate") };
    assert_eq!(keys(&through_a_thread(ordered).await.unwrap().1.rest), "stop migrate");
    for _ in 0..50 {
        let rest = HashMap::from([("x".to_owned(), 1), ("y".to_owned(), 2)]);
        let (asked, _) = through_a_thread(Flattened { title: "t".into(), rest }).await.unwrap();
        assert_eq!(asked.digest, sha256(r#"{"title":"t","x":1,"y":2}"#));
    }
}

#[tokio::test]
async fn the_key_that_lists_an_order_is_reserved() {
    let refusal = through_a_thread(json!({ "$key_order": [] })).await.unwrap_err().to_string();
    assert!(refusal.contains("reserved"), "{refusal}");
}

#[derive(State, Clone, Default)]
struct Given {
    any: Value,
    ordered: IndexMap<String, Value>,
    #[reducer(merge_map)]
    notes: HashMap<String, Value>,
}

#[test]
fn input_that_uses_the_reserved_key_as_data_is_refused() {
    let inputs = [
        json!({ "any": { "$key_order": "mine" } }),
        json!({ "any": [{ "deep": { "$key_order": ["b", "a"], "a": 1, "b": 2 } }] }),
        json!({ "ordered": { "$key_order": ["nobody"], "a": 1 } }),
        json!({ "notes": { "k": { "$key_order": null } } }),
    ];
    for input in inputs {
        let refusal = serde_json::from_value::<Update<Given>>(input).unwrap_err().to_string();
        assert!(refusal.contains("\"$key_order\" is reserved"), "{refusal}");
    }
    let ordered = json!(Update::<Given>::new().with(given::Ordered(steps("stop migrate"))));
    assert_eq!(json!(serde_json::from_value::<Update<Given>>(ordered.clone()).unwrap()), ordered);
}

#[tokio::test]
async fn metadata_keeps_the_reserved_key_and_a_signal_refuses_it() {
    let (journal, data) = (Threads::in_memory().journal("t"), json!({ "$key_order": ["a"] }));
    journal.set_metadata(json!({ "$key_order": 1, "inner": data })).await.unwrap();
    assert_eq!(json!(journal.metadata().await.unwrap()), json!({ "$key_order": 1, "inner": data }));
    let refusal = journal.signal("hook", "1", &data).await.unwrap_err().to_string();
    assert!(refusal.contains("reserved"), "{refusal}");
}
