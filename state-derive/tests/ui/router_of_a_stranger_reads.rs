use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    release: String,
    #[state(readers("doctor"))]
    notes: String,
}

fn main() {
    let _ = Graph::<Gate>::builder().route_reading("clerk", [END], |_: Reads<gate::Notes>| END);
}
