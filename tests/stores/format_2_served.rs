//! The part of format 2 that a server stores: two tenants, each with a thread under the same id.

use axum::body::{Body, to_bytes};
use axum::http::Request;
use serde_json::{Value, json};
use state_core::prelude::*;
use state_server::{Identity, Server};
use tower::ServiceExt;

const THREAD: &str = "/threads/00000000-0000-4000-8000-000000000007";
const TENANTS: [(&str, u64); 2] = [("north", 11), ("south", 22)];

#[derive(State, Clone, Default)]
struct Bill {
    cents: u64,
    receipt: String,
}

/// The receipt has the payment's idempotency key, and the total in the tenant's memory.
fn graph() -> Graph<Bill> {
    let pay = async |bill: Snapshot<Bill>, cx: NodeContext| {
        let totals = cx.memory::<u64>(["totals"]);
        totals.update("asked", |total| total.unwrap_or(0) + bill.cents).await?;
        let ticket = cx.approve("pay", bill.cents).await??;
        let key = cx.redeem(ticket, async |_, key| Ok(key)).await?;
        let total = totals.get("asked").await?.map(|item| item.value);
        Ok(bill::Receipt(format!("{key} of {total:?}")))
    };
    Graph::builder().node("pay", pay).edge(START, "pay").edge("pay", END).build().unwrap()
}

/// Posts as the one user of a tenant, to a server that runs for as long as that takes.
async fn post(threads: &Threads, tenant: &str, path: &str, key: &str, body: Value) -> Value {
    let people = TENANTS.map(|(tenant, _)| (tenant, Identity::new("ana").of_tenant(tenant)));
    let (routes, background) =
        Server::new(threads).graph("bills", graph()).bearer_tokens(people).mount();
    let request = Request::post(path).header("x-api-key", tenant).header("idempotency-key", key);
    let mut reply = Value::Null;
    let exchange = async {
        let response = routes.oneshot(request.body(Body::from(body.to_string())).unwrap());
        let bytes = to_bytes(response.await.unwrap().into_body(), usize::MAX).await.unwrap();
        reply = serde_json::from_slice(&bytes).unwrap();
    };
    background.run(exchange).await.unwrap();
    reply
}

/// Yields the interrupt. The request has a key, so a second one starts nothing.
async fn ask(threads: &Threads, (tenant, cents): (&str, u64)) -> Value {
    let run =
        json!({ "assistant_id": "bills", "input": { "cents": cents }, "if_not_exists": "create" });
    post(threads, tenant, &format!("{THREAD}/runs/wait"), "ask", run).await["__interrupt__"][0]
        .take()
}

pub async fn pause(threads: &Threads) {
    for tenant in TENANTS {
        assert_eq!(ask(threads, tenant).await["value"]["payload"], tenant.1);
    }
}

pub async fn finish(threads: &Threads) -> Vec<String> {
    let mut ends = Vec::new();
    for (tenant, cents) in TENANTS {
        let waiting =
            post(threads, tenant, "/threads/search", "find", json!({ "status": "interrupted" }))
                .await;
        let asked = ask(threads, (tenant, cents)).await;
        let answer = json!({ "digest": asked["value"]["digest"], "approve": true });
        let resume = json!({ "assistant_id": "bills", "command": { "resume": { asked["id"].as_str().unwrap(): answer } } });
        let bill = post(threads, tenant, &format!("{THREAD}/runs/wait"), "approve", resume).await;
        let waiting = waiting.as_array().unwrap().len();
        ends.push(format!("{tenant}: {waiting} waiting, {} by {}", asked["id"], bill["receipt"]));
    }
    ends
}
