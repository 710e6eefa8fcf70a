use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    workout: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("a", async |state, _| Ok(gate::Workout(state.nutrition)));
}
