use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[owner("a")]
    #[reducer(append)]
    findings: Vec<u8>,
}

fn main() {
    let _ = Graph::<Gate>::builder().node(gate::owner::A, async |_, _| Ok(gate::Findings(1)));
}
