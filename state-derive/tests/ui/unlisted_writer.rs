use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Desk {
    #[reducer(merge_map)]
    #[state(writers("coder"))]
    files: std::collections::BTreeMap<u8, u8>,
}

fn run(graph: Graph<Desk>) {
    let _ = graph.invoke(desk::Files(1, 1));
}

fn main() {
    let _ = Graph::<Desk>::builder().node("other", async |_, _| Ok(desk::remove::Files(1)));
}
