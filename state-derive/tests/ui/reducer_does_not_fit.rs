use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[reducer(append)]
    count: u32,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("a", async |_, _| Ok(gate::Count(1)));
    let _ = |graph: Graph<Gate>| graph.thread(&Threads::in_memory(), "t");
}
