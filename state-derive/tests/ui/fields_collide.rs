use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    user_id: u8,
    _user_id: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("a", async |_, _| Ok(gate::UserId(1)));
}
