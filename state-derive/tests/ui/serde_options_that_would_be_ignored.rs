use state_core::prelude::*;

#[derive(State, Clone, Default, serde::Serialize)]
#[serde(tag = "kind")]
struct Order {
    #[serde(alias = "sum")]
    total: u8,
    #[serde(default = "one")]
    count: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<u8>,
    #[serde(rename = "total")]
    amount: u8,
    #[serde(rename = "a.b")]
    dotted: u8,
}

fn main() {}
