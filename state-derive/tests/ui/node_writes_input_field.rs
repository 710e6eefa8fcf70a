use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[owner(START)]
    release: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("a", async |_, _| Ok(gate::Release(1)));
}
