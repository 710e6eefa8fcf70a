use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[reducer(concat)]
    findings: Vec<u8>,
    #[reducer()]
    empty: u8,
    #[reducer(with = "fold")]
    quoted: u8,
}

fn main() {
}
