use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[owner("writer")]
    decision: bool,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("tests", async |_, _| Ok(gate::Decision(true)));
}
