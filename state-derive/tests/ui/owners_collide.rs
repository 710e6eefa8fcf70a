use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[owner("code-review")]
    a: u8,
    #[owner("code_review")]
    b: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder().node(gate::owner::CodeReview, async |_, _| Ok(gate::A(1)));
}
