use state_core::prelude::*;

#[derive(Clone, Default)]
struct Gate {
    decision: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder();
}
