use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    decision: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("a", async |_, _| Ok(1_u8));
}
