use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[reducer(apend)]
    findings: Vec<u8>,
    #[reducer(sum)]
    text: String,
    #[state(overwirte)]
    count: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("a", async |_, _| Ok(gate::Findings(1)));
}
