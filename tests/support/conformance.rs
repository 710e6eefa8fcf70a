use serde_json::Value;
use state_conformance::{Case, run_case};
use state_core::Threads;

/// Each case with its expected results, and its tags.
pub fn cases() -> Vec<(Case, Value, Vec<String>)> {
    let parse = |line: &str| {
        let mut json: Value = serde_json::from_str(line).unwrap();
        (
            serde_json::from_str(line).unwrap(),
            json["expected"].take(),
            serde_json::from_value(json["tags"].take()).unwrap(),
        )
    };
    include_str!("../cases.jsonl").lines().map(parse).collect()
}

pub async fn check_all(open: impl AsyncFn() -> anyhow::Result<Threads>) {
    let cases = cases();
    assert_eq!(cases.len(), 340);
    for (case, expected, _) in cases {
        let results =
            run_case(&case, &open).await.unwrap_or_else(|error| panic!("{}: {error:#}", case.name));
        assert_eq!(Value::from(results), expected, "{}", case.name);
    }
}
