use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    release: String,
}

fn main() {
    let name = String::from("2.4");
    let _ = Graph::<Gate>::builder().node("a", async move |_, _| Ok(gate::Release(name.clone())));
}
