use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Gate {
    decision: u8,
}

fn main() {
    let _ = Graph::<Gate>::builder().node("a", |_, _| async {
        let count = std::rc::Rc::new(1);
        std::future::ready(()).await;
        Ok(gate::Decision(*count))
    });
}
