//! What the manifest promises to clients: schemas, parts, names, and inputs that are refused at once.

use std::collections::BTreeMap;

use crate::kit::*;

#[derive(State, Clone, Default)]
#[state(check = within_limit)]
struct Wallet {
    #[reducer(sum)]
    spent: u64,
}

fn within_limit(wallet: &Wallet) -> Result<(), String> {
    if wallet.spent <= 100 { Ok(()) } else { Err(format!("{} is too much", wallet.spent)) }
}

#[derive(Clone, Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Address {
    street: String,
}

#[derive(State, Clone, Default)]
#[serde(rename_all = "camelCase")]
struct Shop {
    /// Where it goes.
    #[state(required)]
    ship_to: Address,
    #[reducer(append)]
    lines: Vec<u8>,
    #[reducer(merge_map)]
    files: BTreeMap<String, u8>,
    #[reducer(append)]
    #[state(writers("clerk"), readers("clerk"))]
    notes: Vec<String>,
    #[reducer(merge_map)]
    #[state(readers("clerk"))]
    pins: BTreeMap<String, u8>,
    #[state(part)]
    own_wallet: Wallet,
}

fn shop() -> Client {
    let clerk = async |_, cx: NodeContext| {
        let address: Address = cx.ask_with_schema("billing", "Where to bill?").await?;
        Ok(shop::Notes(address.street))
    };
    let graph =
        Graph::builder().node(shop::owner::Clerk, clerk).edge(START, "clerk").edge("clerk", END);
    serving(|server| server.graph("shop", graph.build().unwrap()))
}

fn order(mut input: Value) -> Value {
    input["shipTo"] = json!({ "street": "Elm" });
    json!({ "assistant_id": "shop", "input": input })
}

#[tokio::test(start_paused = true)]
async fn the_schemas_have_real_types_under_the_names_that_replies_use() {
    let api = shop();
    let schemas = api.get("/assistants/shop/schemas").await.ok();
    let (input, state) = (&schemas["input_schema"], &schemas["state_schema"]);
    assert_eq!(input["required"], json!(["shipTo"]));
    assert_eq!(
        input["properties"]["shipTo"],
        json!({ "$ref": "#/$defs/Address", "description": "Where it goes." })
    );
    assert_eq!(input["$defs"]["Address"]["required"], json!(["street"]));
    assert_eq!(input["properties"]["lines"]["items"]["maximum"], 255);
    assert_eq!(state["properties"]["ownWallet.spent"]["type"], "integer");
    assert!(!schemas.to_string().contains("notes"));

    let mut values =
        api.post(&format!("{}/runs/wait", api.thread().await), order(json!({}))).await.ok();
    let interrupts = values.as_object_mut().unwrap().remove("__interrupt__").unwrap();
    assert_eq!(interrupts[0]["value"]["schema"]["properties"]["street"]["type"], "string");
    assert!(
        values.as_object().unwrap().keys().all(|name| state["properties"].get(name).is_some()),
        "{values}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_bad_input_is_refused_before_it_is_queued_and_voids_no_question() {
    let api = shop();
    let thread = api.thread().await;
    let (runs, keyed) = (format!("{thread}/runs"), api.with("idempotency-key", "k"));
    let first = order(json!({ "ownWallet": { "spent": 60 }, "files": { "a": 1, "b": 2 } }));
    let paused = keyed.post(&format!("{runs}/wait"), first.clone()).await.ok();
    assert_eq!(keyed.post(&format!("{runs}/wait"), first).await.ok(), paused);

    let stale = json!({ "$entry": { "field": "files", "remove": "a", "version": "absent" } });
    let refusals = [
        (order(json!({ "ownWallet.spent": 60 })), "120 is too much"),
        (json!({ "assistant_id": "shop", "input": { "lines": [1] } }), "leaves out `shipTo`"),
        (order(json!({ "notes": ["forged"] })), "whose writers are clerk"),
        (
            order(json!({ "$entry": { "field": "notes", "write": "forged" } })),
            "whose writers are clerk",
        ),
        (
            order(
                json!({ "$entry": { "field": "pins", "write": { "a": 1 }, "version": "absent" } }),
            ),
            "is private",
        ),
        (order(json!({ "$entry": { "field": "files", "remove": "a", "version": null } })), "null"),
        (order(stale), "has changed since"),
    ];
    for (body, detail) in refusals {
        api.post(&runs, body).await.refused(422, detail);
    }
    assert_eq!((api.runs(&thread).await.len(), &*api.status(&thread).await), (1, "interrupted"));

    let removal = order(json!({ "$entry": [{ "field": "files", "remove": "a" }] }));
    assert_eq!(api.post(&format!("{runs}/wait"), removal).await.ok()["files"], json!({ "b": 2 }));
}
