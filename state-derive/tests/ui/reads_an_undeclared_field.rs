use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    release: String,
    vetoes: u8,
    decision: bool,
}

async fn writer(seen: Reads<(gate::Release, gate::Decision)>, _: NodeContext) -> NodeResult<gate::Decision> {
    Ok(gate::Decision(*seen.vetoes() == 0))
}

fn main() {
    let _ = Graph::<Gate>::builder().node_reading("writer", writer);
}
