use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[owner("writer")]
    decision: u8,
    note: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("tests", async |_, _| Ok((gate::Note(1), vec![Some(gate::Decision(1))])));
}
