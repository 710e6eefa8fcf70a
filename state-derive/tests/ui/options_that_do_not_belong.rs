use state_core::prelude::*;

#[derive(State, Clone, Default)]
#[owner("a")]
#[state(overwrite)]
struct Gate {
    #[owner("a")]
    #[state(overwrite)]
    a: u8,
    #[state(reset_by = "a")]
    b: u8,
    #[state(opened_by = "a")]
    c: u8,
    #[state(module = m)]
    d: u8,
    #[state(overwrite, overwrite)]
    e: u8,
}

fn main() {
}
