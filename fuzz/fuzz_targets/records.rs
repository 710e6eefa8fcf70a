#![no_main]

use state_core::Threads;
use state_core::store::{Acquire, Batch, MemoryStore, Store};
use state_fuzz::{EXPORT, block_on, exercise, reseal};

// Each line edits one record or note, behind the library's back.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (store, sound) = (MemoryStore::default(), &EXPORT["thread"]);
    let mut edits = bytes.split(|&byte| byte == b'\n');
    let (mut lease, mut batch) = (Acquire::default(), Batch::default());
    (lease.thread, batch.thread, batch.release) = ("t".into(), "t".into(), true);
    for (step, record) in (0_u64..).zip(sound["records"].as_array().into_iter().flatten()) {
        batch.records.push((
            step,
            reseal(&step.to_string(), record, edits.next().unwrap_or_default()).into(),
        ));
    }
    for (key, note) in sound["notes"].as_object().into_iter().flatten() {
        batch
            .notes
            .push((key.clone(), Some(reseal(key, note, edits.next().unwrap_or_default()).into())));
    }
    block_on(async {
        let threads = Threads::new(store.clone());
        threads
            .import(serde_json::from_value(EXPORT.clone()).expect("it is sound"))
            .await
            .expect("it is sound");
        store
            .acquire(lease)
            .await
            .and(store.write(batch).await)
            .expect("the memory store never fails");
        exercise(&threads).await;
    });
});
