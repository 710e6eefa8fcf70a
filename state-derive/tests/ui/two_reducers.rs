use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[reducer(append)]
    #[reducer(union)]
    findings: Vec<u8>,
    #[reducer(sum, max)]
    count: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("a", async |_, _| Ok(gate::Findings(1)));
}
