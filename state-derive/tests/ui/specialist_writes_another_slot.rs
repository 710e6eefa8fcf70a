use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[reducer(merge_map(own_key))]
    findings: std::collections::BTreeMap<String, u8>,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("workout", async |_, _| Ok(gate::Findings("nutrition".to_owned(), 1)));
}
