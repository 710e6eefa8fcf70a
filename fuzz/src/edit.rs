//! Random bytes would never pass a checksum, so they steer edits to sound JSON, which is then sealed again.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const NAMES: [&str; 10] =
    ["START", "END", "vote", "ask", "idle", "side", "refer", "wait", "votes", "chat"];

/// Each line of the input is one edit.
pub fn edits(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|&byte| byte == b'\n').take(4)
}

pub fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The bytes of a record, a note or a row at `place`, with one edit made to its JSON.
pub fn reseal(place: &str, sealed: &[u8], edit: &[u8]) -> Vec<u8> {
    let mut json = serde_json::from_slice(sealed.get(11..).unwrap_or_default()).unwrap_or_default();
    mutate(&mut json, edit);
    format!("2:{}:{json}", &sha256(&format!("{place}:{json}"))[..8]).into()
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
        (208..224, json) => *json = json!(NAMES[pick(NAMES.len())]),
        (_, json) => *json = given(),
    }
}
