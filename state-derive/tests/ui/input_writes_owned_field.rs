use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[owner("writer")]
    decision: u8,
}

fn main() {
    let _ = async |graph: Graph<Gate>| graph.invoke(gate::Decision(1)).await;
}
