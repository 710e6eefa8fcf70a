use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    decision: u8,
}

fn main() {
    let _ = |graph: Graph<Gate>| graph.invoke(Goto::to("a"));
}
