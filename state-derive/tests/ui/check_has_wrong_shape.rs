use state_core::prelude::*;

#[derive(State, Clone, Default)]
#[state(check = is_small)]
struct Order {
    #[state(check = is_even)]
    amount: u8,
    #[state(check = "is_even")]
    count: u8,
}

fn is_small(order: &Order) -> bool {
    order.amount < 9
}

fn is_even(new: &u8) -> Result<(), u8> {
    if new % 2 == 0 { Ok(()) } else { Err(*new) }
}

fn main() {}
