use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[owner("")]
    empty: u8,
    #[owner(writer)]
    unquoted: u8,
    #[owner("END")]
    reserved: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("a", async |_, _| Ok(gate::Empty(1)));
}
