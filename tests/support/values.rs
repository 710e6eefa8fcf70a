use std::collections::{BTreeMap, HashSet};
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::Error;
use state_core::prelude::*;

#[derive(State, Clone)]
struct Holder<T> {
    #[reducer(append)]
    value: Vec<T>,
}

impl<T> Default for Holder<T> {
    fn default() -> Self {
        Self { value: Vec::new() }
    }
}

/// Writes the value, prunes so that it is also stored as part of a whole state, and compares.
pub async fn store<T>(threads: &Threads, value: T) -> Result<(), Error>
where
    T: Clone + Debug + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let graph = Graph::<Holder<T>>::builder()
        .node("n", async |_, _| Ok(()))
        .edge(START, "n")
        .edge("n", END)
        .build()
        .unwrap();
    let thread = graph.thread(threads, "values");
    let _ = thread.run(holder::Value(value.clone())).await?;
    for _ in 0..2 {
        assert_eq!(thread.state().await.unwrap().value, std::slice::from_ref(&value));
        thread.prune(1).await.unwrap();
    }
    thread.delete().await
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Tagged {
    Text { text: String },
    Keys { keys: BTreeMap<u8, u8> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(u64),
    Text(String),
}

pub async fn check_values(threads: &Threads) {
    let nested = |depth: usize| (0..depth).fold(json!(1), |inner, _| Value::Array(vec![inner]));
    store(
        threads,
        (
            "a\0b\u{2028}😀".to_owned(),
            0.1 + 0.2,
            0.1_f32,
            f64::MIN_POSITIVE,
            u64::MAX,
            i128::from(i64::MIN),
        ),
    )
    .await
    .unwrap();
    store(
        threads,
        (
            BTreeMap::from([(-1, true), (2, false)]),
            HashSet::<u32>::from_iter(0..99),
            Some(Some(1)),
            None::<()>,
        ),
    )
    .await
    .unwrap();
    store(
        threads,
        (
            Tagged::Text { text: "t".into() },
            [Untagged::Number(1), Untagged::Text("1".into())],
            Ok::<_, ()>(()),
        ),
    )
    .await
    .unwrap();
    store(threads, nested(64)).await.unwrap();
    let refusals = [
        (store(threads, vec![f64::NAN]).await, "NaN"),
        (store(threads, Some(f32::INFINITY)).await, "inf"),
        (store(threads, i128::MAX).await, "out of range"),
        (store(threads, Some(None::<u8>)).await, "load as `None`"),
        (store(threads, BTreeMap::from([((1, 2), 3)])).await, "keys must be"),
        (store(threads, Tagged::Keys { keys: [(1, 1)].into() }).await, "does not decode"),
        (
            store(threads, json!({ "$serde_json::private::RawValue": "1" })).await,
            "reserves the key",
        ),
        (store(threads, nested(65)).await, "64 levels"),
    ];
    for (result, reason) in refusals {
        let message = result.unwrap_err().to_string();
        assert!(
            message.contains("to `value` cannot be stored") && message.contains(reason),
            "{message}"
        );
    }
}
