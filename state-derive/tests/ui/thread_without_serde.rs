use state_core::prelude::*;

#[derive(Clone, Default)]
struct Client;

#[derive(State, Clone, Default)]
struct Gate {
    client: Client,
}

fn main() {
    let _ = |graph: Graph<Gate>| graph.thread(&Threads::in_memory(), "t");
}
