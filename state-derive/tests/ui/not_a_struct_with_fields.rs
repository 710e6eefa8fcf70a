use state_core::prelude::*;

#[derive(State, Clone, Default)]
enum Phase {
    #[default]
    Open,
}

#[derive(State, Clone, Default)]
struct Pair(u8, u8);

#[derive(State, Clone, Default)]
struct Borrowed<'a> {
    text: &'a str,
}

fn main() {
    let _ = (Graph::<Phase>::builder(), Graph::<Pair>::builder());
}
