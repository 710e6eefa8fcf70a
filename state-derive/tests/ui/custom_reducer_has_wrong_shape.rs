use state_core::prelude::*;

fn add(a: u8, b: u8) -> u8 {
    a + b
}

#[derive(State, Clone, Default)]
struct Gate {
    #[reducer(with = add)]
    count: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("a", async |_, _| Ok(gate::Count(1)));
}
