use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Desk {
    #[owner("a")]
    #[state(writers("b"))]
    owned: u8,
    #[reducer(reports("a"))]
    #[state(writers("b"))]
    reports: Reports<u8>,
    #[state(writers())]
    nobody: u8,
    #[owner("a")]
    #[state(required)]
    amount: u8,
}

fn main() {}
