#![no_main]

use state_core::Update;
use state_fuzz::{All, GRAPH, block_on, edits, mutate};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut edited = serde_json::json!([
        { "plain": 1, "list": "a", "map": { "1": [] }, "sum": 1, "set": 1 },
        { "chat": { "id": "m", "role": "user", "text": "" } }, { "chat": { "$remove": "m" } },
    ]);
    edits(bytes).for_each(|edit| mutate(&mut edited, edit));
    for update in [serde_json::from_slice::<Update<All>>(bytes), serde_json::from_value(edited)]
        .into_iter()
        .flatten()
    {
        if let Ok(json) = serde_json::to_string(&update) {
            let again: Update<All> = serde_json::from_str(&json).expect("what is encoded decodes");
            assert!(again.fields().eq(update.fields()));
        }
        let _ = block_on(GRAPH.invoke(update).into_future());
    }
});
