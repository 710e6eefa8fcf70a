//! An order is made of two parts from two modules, each with its own nodes and rules. Neither knows
//! of the other, and a limit holds across them.

use state_core::prelude::*;

mod finance {
    use state_core::prelude::*;

    #[derive(State, Clone, Debug, Default)]
    pub struct Billing {
        #[state(required)]
        pub items: u64,
        #[reducer(sum)]
        #[state(per_run, writers("pricing"))]
        pub charges: u64,
        #[owner("accounts")]
        #[state(per_run)]
        pub invoice: Option<String>,
    }

    pub async fn price(
        seen: Reads<billing::Items>,
        _: NodeContext,
    ) -> NodeResult<billing::Charges> {
        Ok(billing::Charges(seen.items().saturating_mul(20)))
    }

    pub async fn invoice(
        seen: Reads<billing::Charges>,
        _: NodeContext,
    ) -> NodeResult<billing::Invoice> {
        Ok(billing::Invoice(Some(format!("please pay {}", seen.charges()))))
    }
}

mod logistics {
    use state_core::prelude::*;

    #[derive(State, Clone, Debug, Default)]
    pub struct Shipping {
        #[state(per_run)]
        pub express: bool,
        #[owner("courier")]
        #[state(per_run)]
        pub postage: u64,
    }

    pub async fn book(
        seen: Reads<shipping::Express>,
        _: NodeContext,
    ) -> NodeResult<shipping::Postage> {
        Ok(shipping::Postage(if *seen.express() { 50 } else { 5 }))
    }
}

use finance::billing;
use logistics::shipping;

#[derive(State, Clone, Debug, Default)]
#[state(check = within_limit)]
struct Order {
    #[owner(START)]
    #[state(required)]
    limit: u64,
    #[state(part)]
    billing: finance::Billing,
    #[state(part)]
    shipping: logistics::Shipping,
}

fn within_limit(order: &Order) -> Result<(), String> {
    match order.billing.charges.saturating_add(order.shipping.postage) {
        total if total > order.limit => {
            Err(format!("{total} is over the limit of {}", order.limit))
        }
        _ => Ok(()),
    }
}

fn graph() -> Result<Graph<Order>, state_core::BuildError> {
    Graph::<Order>::builder()
        .node_reading(billing::owner::Pricing, finance::price)
        .node_reading(billing::owner::Accounts, finance::invoice)
        .node_reading(shipping::owner::Courier, logistics::book)
        .edge(START, "pricing")
        .edge(START, "courier")
        .join(["pricing", "courier"], "accounts")
        .edge("accounts", END)
        .build()
}

fn four_items(express: bool) -> (order::Limit, billing::Items, shipping::Express) {
    (order::Limit(100), billing::Items(4), shipping::Express(express))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // Express postage is within the limit, and so are the items. Together they are not.
    for express in [false, true] {
        match graph()?.invoke(four_items(express)).await {
            Ok(order) => println!("{}", order.billing.invoice.unwrap_or_default()),
            Err(refusal) => println!("{refusal}"),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_order_within_its_limit_is_invoiced() {
        let graph = graph().unwrap();
        graph.audit().assert_clean();
        let order = graph.invoke(four_items(false)).await.unwrap();
        assert_eq!(
            (order.billing.invoice.as_deref(), order.shipping.postage),
            (Some("please pay 80"), 5)
        );
    }
}
