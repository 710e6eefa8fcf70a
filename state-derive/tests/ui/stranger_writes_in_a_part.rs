use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Billing {
    #[owner("finance")]
    approved: bool,
}

#[derive(State, Clone, Default)]
struct Order {
    #[state(part)]
    billing: Billing,
}

fn main() {
    let _ = Graph::<Order>::builder().node("sales", async |_, _| Ok(billing::Approved(true)));
}
