use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    release: String,
    #[state(readers())]
    notes: String,
}

fn main() {}
