use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    #[reducer(messages)]
    messages: Vec<Message>,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("a", async |_, _| Ok(gate::Messages("Hello".into())));
}
