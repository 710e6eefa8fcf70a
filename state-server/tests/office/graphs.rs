//! Graphs that give each user of the console something to do.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use state_core::prelude::*;
use state_core::{Approvers, BuildError, Error, GatePolicy};
use state_server::{Identity, Server};

/// Each person's token is their name.
pub fn host(server: Server) -> Result<Server, BuildError> {
    let person = |name, roles: &[&str]| {
        (name, Identity::new(name).of_tenant("acme").with_roles(roles.to_vec()))
    };
    let people = [
        person("ana", &["finance"]),
        person("bo", &[]),
        person("cy", &["support"]),
        person("ops", &["finance"]),
    ];
    Ok(server
        .graph("payout", payout()?)
        .describe("payout", "Pays a supplier, once finance has approved.")
        .graph("trip", trip()?)
        .graph("shipment", shipment()?)
        .graph("batch", batch()?)
        .bearer_tokens(people)
        .reviewers("support"))
}

#[derive(State, Clone, Default)]
pub struct Payout {
    payee: String,
    cents: u64,
    #[reducer(append)]
    checks: Vec<String>,
    #[owner("pay")]
    receipt: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Transfer {
    payee: String,
    cents: u64,
    is_urgent: bool,
}

/// The bank fails the first try for each key of the payee "flaky".
fn payout() -> Result<Graph<Payout>, BuildError> {
    let tried = Arc::new(Mutex::new(HashSet::new()));
    let pay = move |state: Snapshot<Payout>, cx: NodeContext| {
        let tried = tried.clone();
        async move {
            let call =
                Transfer { payee: state.payee.clone(), cents: state.cents, is_urgent: false };
            let policy =
                GatePolicy::new().with_schema().approvers(Approvers::any().with_role("finance"));
            let policy = policy.check_edit(|edit: &Transfer| match edit.cents {
                13 => Err("the bank takes no 13".into()),
                _ => Ok(()),
            });
            let Ok(approved) = cx.approve_with("transfer", call, policy).await? else {
                return Ok(payout::Receipt(Some("rejected".into())));
            };
            let send = async |call: Transfer, key| match tried.lock().unwrap().insert(key)
                && call.payee == "flaky"
            {
                true => Err("the bank is down".into()),
                false => Ok(format!(
                    "paid {} to {}{}",
                    call.cents,
                    call.payee,
                    if call.is_urgent { " at once" } else { "" }
                )),
            };
            Ok(payout::Receipt(Some(cx.redeem(approved, send).await?)))
        }
    };
    let check = async |_, cx: NodeContext| {
        cx.charge("tokens", 700).await?;
        Ok(payout::Checks("the invoice matches its order".into()))
    };
    let graph = Graph::builder().node("check", check).node(payout::owner::Pay, pay);
    graph.edge(START, "check").edge("check", "pay").edge("pay", END).build()
}

#[derive(State, Clone, Default)]
pub struct Trip {
    booked: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Class {
    Economy,
    Business,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
enum Payment {
    Invoice,
    Card { number: String },
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Booking {
    seats: u8,
    class: Class,
    window: bool,
    meals: Vec<String>,
    payment: Payment,
    /// For the crew.
    note: Option<String>,
}

fn trip() -> Result<Graph<Trip>, BuildError> {
    let book = async |_, cx: NodeContext| {
        let name = match cx.ask::<String>("name", "Who travels?").await {
            Err(Error::Declined { reason, .. }) => {
                return Ok(trip::Booked(format!("nothing, since {reason}")));
            }
            name => name?,
        };
        let booking: Booking = cx.ask_with_schema("booking", "What shall be booked?").await?;
        Ok(trip::Booked(format!("{name} {booking:?}").replace('"', "'")))
    };
    Graph::builder().node("book", book).edge(START, "book").edge("book", END).build()
}

#[derive(State, Clone, Default)]
pub struct Shipment {
    #[reducer(append)]
    log: Vec<String>,
}

fn shipment() -> Result<Graph<Shipment>, BuildError> {
    let wait = async |_, cx: NodeContext| {
        let signed: Option<String> =
            cx.signal_within("wait", "delivered", Duration::from_secs(86_400)).await?;
        Ok(shipment::Log(format!("signed by {}", signed.unwrap_or_default())))
    };
    let graph = Graph::builder()
        .node("wait", wait)
        .node("bill", async |_, _| Ok(shipment::Log("billed".into())));
    graph.edge(START, "wait").edge("wait", "bill").edge("bill", END).pause_before("bill").build()
}

fn batch() -> Result<Graph<Shipment>, BuildError> {
    let inner = payout()?;
    let graph =
        Graph::builder().subgraph("settle", &inner).node("settle", move |_, cx: NodeContext| {
            let call = cx.call("first", &inner, (payout::Payee("flaky".into()), payout::Cents(5)));
            async { Ok(shipment::Log(call.await?.receipt.unwrap_or_default())) }
        });
    graph.edge(START, "settle").edge("settle", END).build()
}
