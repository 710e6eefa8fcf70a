use state_core::prelude::*;

#[derive(State, Clone, Default)]
struct Tax {
    rate: u8,
}

#[derive(State, Clone, Default)]
struct Billing {
    #[state(part)]
    tax: Tax,
}

#[derive(State, Clone, Default)]
struct Order {
    #[state(part)]
    billing: Billing,
    #[state(part)]
    tax: Tax,
}

fn main() {}
