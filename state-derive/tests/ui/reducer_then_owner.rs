use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[reducer(last_write_wins = "it is fine")]
    #[owner("a")]
    decision: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("a", async |_, _| Ok(gate::Decision(1)));
}
