use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    release: String,
    #[state(readers("doctor"))]
    notes: String,
}

fn main() {
    let _ = Graph::<Gate>::builder().node_reading("clerk", async |_: Reads<(gate::Release, gate::Notes)>, _| Ok(()));
}
