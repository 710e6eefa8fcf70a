use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[reducer(reports)]
    a: Reports<u8>,
    #[reducer(reports("x", "x"))]
    b: Reports<u8>,
    #[reducer(reports("x"))]
    #[state(reset_by = "x")]
    c: Reports<u8>,
}

fn main() {
}
