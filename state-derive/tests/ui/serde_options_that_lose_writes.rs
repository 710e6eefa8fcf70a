use state_core::prelude::*;

#[derive(State, Clone, Default, serde::Serialize)]
struct Gate {
    #[serde(skip)]
    cache: u8,
    #[reducer(append)]
    #[serde(serialize_with = "serde::Serialize::serialize")]
    findings: Vec<u8>,
}

fn main() {
}
