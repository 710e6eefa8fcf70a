//! One thread that cannot be read, among others.

use state_core::store::{Acquire, Acquired, Batch, MemoryStore, RowChanges, Store};

use crate::kit::*;

/// Bytes that fail their checksum, bytes of a later format, and bytes under an unknown key.
const UNREADABLE: [&[u8]; 3] = [b"noise", b"99:0:{}", b"2:encrypted:0123abcd"];

async fn spoil(store: &MemoryStore, thread: &str, part: &str, bytes: &[u8]) {
    if part == "records" {
        let mut request = Acquire::default();
        (request.thread, request.token) = (thread.into(), "spoiler".into());
        let Ok(Acquired::Granted(info)) = store.acquire(request).await else {
            panic!("it is held")
        };
        let mut batch = Batch::default();
        (batch.thread, batch.token, batch.release) = (thread.into(), "spoiler".into(), true);
        batch.records = info.steps.map(|step| (step, bytes.into())).collect();
        store.write(batch).await.unwrap();
        return;
    }
    let (rows, mut changes) = (store, RowChanges::default());
    changes.put = rows.rows(thread.into(), part.into()..format!("{part}~"), 99).await.unwrap();
    assert!(!changes.put.is_empty(), "{part}");
    changes.put.iter_mut().for_each(|row| row.body = bytes.into());
    rows.change(thread.into(), changes).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_thread_fails_no_listing_and_can_be_deleted() {
    for (part, bytes) in ["records", "annex/", "meta/", "now/", ""]
        .into_iter()
        .flat_map(|part| UNREADABLE.map(|bytes| (part, bytes)))
    {
        let store = std::sync::Arc::new(MemoryStore::default());
        let threads = Threads::from(store.clone() as std::sync::Arc<dyn Store>);
        let api = Client::of(threads, |server| server.authorize(async |_| true));
        let [sound, spoilt] = [api.thread().await, api.thread().await];
        for thread in [&sound, &spoilt] {
            api.wait(thread, "refund", json!({ "amount": 240 })).await;
            let cron = json!({ "assistant_id": "refund", "schedule": "0 0 1 1 *" });
            api.post(&format!("{thread}/runs/crons"), cron).await.ok();
            api.send("PATCH", thread, json!({ "metadata": { "a": 1, "b": 2 } })).await.ok();
        }
        sleep(100).await;
        let id = &spoilt["/threads/".len()..];
        spoil(&store, id, part, bytes).await;

        for search in [json!({}), json!({ "metadata": { "a": 1, "b": 2 } })] {
            let found = items(api.post("/threads/search", search.clone()).await.ok());
            let shown = found.iter().find(|thread| thread["thread_id"] == id).unwrap();
            assert_eq!(
                (found.len(), &shown["status"], &shown["values"]),
                (2, &json!("error"), &Value::Null),
                "{part}"
            );
            assert_eq!(api.post("/threads/count", search).await.ok(), 2);
        }
        assert_eq!(items(api.post("/runs/crons/search", json!({})).await.ok()).len(), 2);
        for path in ["/console/api/threads", "/console/api/inbox"] {
            assert!(api.get(path).await.ok().to_string().contains(&sound["/threads/".len()..]));
        }
        api.get(&spoilt).await.refused(500, id);
        api.send("DELETE", &spoilt, "").await.ok();
        assert_eq!(api.post("/threads/count", json!({})).await.ok(), 1);
    }
}
