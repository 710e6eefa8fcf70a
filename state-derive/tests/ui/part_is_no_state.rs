use state_core::prelude::*;

#[derive(Clone, Default)]
struct Billing {
    charges: u64,
}

#[derive(State, Clone, Default)]
struct Order {
    #[state(part)]
    billing: Billing,
    note: String,
}

fn main() {
    let _ = Graph::<Order>::builder().node("a", async |order, _| Ok(order::Note(order.billing.charges.to_string())));
}
