use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    decision: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("a", async |_, _| gate::Decision(1));
}
