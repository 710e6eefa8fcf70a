#![no_main]

use state_core::{Export, Threads};
use state_fuzz::{EXPORT, block_on, edits, exercise, mutate, sha256};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut edited = EXPORT.clone();
    edits(bytes).for_each(|edit| mutate(&mut edited["thread"], edit));
    edited["digest"] = sha256(&edited["thread"].to_string()).into();
    for export in [serde_json::from_slice::<Export>(bytes), serde_json::from_value(edited)]
        .into_iter()
        .flatten()
    {
        let threads = Threads::in_memory();
        if block_on(threads.import(export)).is_ok() {
            block_on(exercise(&threads));
        }
    }
});
