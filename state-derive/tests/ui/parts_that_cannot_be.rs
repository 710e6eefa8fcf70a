use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Billing {
    charges: u64,
}

#[derive(State, Clone, Default)]
struct Twice {
    #[state(part)]
    billing: Billing,
    #[state(part)]
    refunds: Billing,
}

#[derive(State, Clone, Default)]
struct Ruled {
    #[state(part, per_run)]
    billing: Billing,
}

#[derive(State, Clone, Default)]
struct Generic<T> {
    #[state(part)]
    inner: T,
}

fn main() {}
