#![no_main]

use state_core::store::{Acquire, Batch, MemoryStore, RowChanges, Store};
use state_core::{BoxError, Threads};
use state_fuzz::{EXPORT, block_on, edits, exercise, reseal};

const MANY: usize = 999;

/// Edits one record, note or row, behind the library's back.
async fn damage(store: &MemoryStore, pick: usize, edit: &[u8]) -> Result<(), BoxError> {
    let sound = &EXPORT["thread"];
    let bytes =
        |sealed: &serde_json::Value| sealed.as_str().unwrap_or_default().as_bytes().to_vec();
    let (mut lease, mut batch) = (Acquire::default(), Batch::default());
    (lease.thread, batch.thread, batch.release) = ("t".into(), "t".into(), true);
    let (kind, pick) = (pick % 3, pick / 3);
    if let (0, Some(records)) = (kind, sound["records"].as_array()) {
        let step = pick % records.len();
        batch.records.push((step as u64, reseal(&step.to_string(), &bytes(&records[step]), edit)));
    } else if let (1, Some(notes)) = (kind, sound["notes"].as_object()) {
        let (key, note) = notes.iter().nth(pick % notes.len()).ok_or("no note")?;
        batch.notes.push((key.clone(), Some(reseal(key, &bytes(note), edit))));
    } else {
        return damage_row(store, pick, edit).await;
    }
    store.acquire(lease).await.and(store.write(batch).await).map(drop)
}

async fn damage_row(store: &MemoryStore, pick: usize, edit: &[u8]) -> Result<(), BoxError> {
    let mut rows = Vec::new();
    for owner in store.owners(String::new(), MANY).await? {
        rows.extend(store.rows(owner, String::new().."\x7f".into(), MANY).await?);
    }
    let mut row = rows.swap_remove(pick % rows.len());
    // The checksum of a signal or of a chunk of events leaves out its number.
    let is_numbered = row.key.starts_with("signal/") || row.key.starts_with("event/");
    let place = row.key.trim_end_matches(|last: char| is_numbered && last.is_ascii_digit());
    row.body = reseal(place, &row.body, edit);
    let (owner, mut changes) = (std::mem::take(&mut row.thread), RowChanges::default());
    changes.put.push(row);
    store.change(owner, changes).await.map(drop)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let store = MemoryStore::default();
    let threads = Threads::new(store.clone());
    let export = serde_json::from_value(EXPORT.clone()).expect("it is sound");
    block_on(async {
        threads.import(export).await.expect("it is sound");
        threads.memory::<u8>(["users"]).create("visits", 1).await.expect("it is new");
        for (&pick, edit) in edits(bytes).filter_map(<[u8]>::split_first) {
            damage(&store, pick.into(), edit).await.expect("the memory store never fails");
        }
        exercise(&threads).await;
    });
});
