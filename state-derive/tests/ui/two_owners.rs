use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[owner("a")]
    #[owner("b")]
    decision: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder().node(gate::owner::A, async |_, _| Ok(gate::Decision(1)));
}
