use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[reducer(merge_map)]
    notes: Vec<u8>,
    #[reducer(sum)]
    text: String,
    #[reducer(messages)]
    lines: Vec<String>,
    #[reducer(reports("a"))]
    votes: Vec<bool>,
}

fn main() {
}
