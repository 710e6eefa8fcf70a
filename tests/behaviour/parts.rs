//! States inside states.

use std::collections::BTreeMap;

use state_core::{Merge, Migration};

use crate::kit::*;

#[derive(State, Clone, Debug, Default, PartialEq)]
pub struct Tax {
    #[reducer(max)]
    pub rate: Option<u8>,
    #[reducer(messages)]
    #[state(per_run)]
    pub remarks: Vec<Message>,
}

#[derive(State, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub struct Billing {
    #[reducer(sum)]
    pub charges: u64,
    #[owner("finance")]
    pub approved: bool,
}

#[derive(State, Clone, Debug, Default)]
struct Invoice {
    #[state(part)]
    billing: Billing,
    #[reducer(merge_map)]
    lines: BTreeMap<String, u8>,
    #[state(part)]
    tax: Tax,
}

#[derive(State, Clone, Debug, Default)]
struct Order {
    #[state(part)]
    invoice: Invoice,
    #[owner("finance")]
    note: String,
}

async fn finance(seen: Reads<billing::Charges>, _: NodeContext) -> NodeResult<billing::Approved> {
    Ok(billing::Approved(*seen.charges() <= 20))
}

fn charged<S: State>() -> GraphBuilder<S>
where
    Billing: state_core::PartOf<S>,
{
    let graph = Graph::builder().nodes("a b", async |_, _| Ok(billing::Charges(10)));
    graph
        .node_reading(billing::owner::Finance, finance)
        .paths("START a finance END, START b finance")
}

#[tokio::test]
async fn a_node_of_a_part_works_alone_and_at_any_depth() {
    let expected = Billing { charges: 20, approved: true };
    assert_eq!(charged::<Billing>().build().unwrap().invoke(()).await.unwrap(), expected);
    assert_eq!(charged::<Invoice>().build().unwrap().invoke(()).await.unwrap().billing, expected);
    let (thread, _) = on_thread(charged::<Order>());
    done(thread.run(billing::Charges(1)).await);
    assert_eq!(
        thread.state().await.unwrap().invoice.billing,
        Billing { charges: 21, approved: false }
    );
    let history = thread.history(0, 9).await.unwrap();
    assert_eq!(history[2].effects[0].field, "invoice.billing.approved");
}

#[test]
fn the_manifest_and_the_audit_know_fields_by_path() {
    let names = Vec::from_iter(Order::MANIFEST.fields.iter().map(|field| field.name));
    let expected = "note invoice.lines invoice.billing.charges invoice.billing.approved \
                    invoice.tax.rate invoice.tax.remarks";
    assert_eq!(names.join(" "), expected);
    let graph = charged::<Invoice>().build().unwrap();
    let charges = &graph.audit().fields[1];
    assert_eq!((&*charges.name, charges.merge), ("billing.charges", Merge::Sum));
    assert_eq!(
        (charges.writers.join(" "), charges.readers.join(" ")),
        ("a b".into(), "finance".into())
    );
    assert!(graph.description().mermaid().contains("billing.approved"));
}

#[tokio::test]
async fn the_owner_of_a_parts_field_is_kept_at_the_commit() {
    let graph = charged::<Invoice>().build().unwrap();
    for input in [json!({ "billing.approved": true }), json!({ "billing": { "approved": true } })] {
        let input: Update<Invoice> = serde_json::from_value(input).unwrap();
        refused!(graph.invoke(input).await, NotOwner; "`billing.approved`", "`finance`");
    }
    let misspelt = serde_json::from_value::<Update<Order>>(
        json!({ "invoice": { "billing": { "CHARGE": 1 } } }),
    );
    refused!(misspelt; "did you mean `invoice.billing.CHARGES`");
}

#[tokio::test]
async fn one_marker_serves_a_node_that_owns_fields_of_both() {
    let both = async |seen: Reads<(billing::Charges, invoice::Lines), Order>, _| {
        let note =
            format!("{} {}", seen.invoice().billing().charges(), seen.invoice().lines().len());
        Ok((order::Note(note), billing::Approved(true)))
    };
    let graph = Graph::<Order>::builder().node_reading(order::owner::Finance, both);
    let graph = graph.paths("START finance END").build().unwrap();
    let order = graph.invoke((billing::Charges(3), invoice::Lines("a".into(), 1))).await.unwrap();
    assert_eq!((&*order.note, order.invoice.billing.approved), ("3 1", true));
}

#[tokio::test]
async fn a_failed_commit_restores_the_parts_and_a_new_run_resets_them() {
    let remark = |id: &str| tax::Remarks(Message::user("hm").with_id(id));
    let graph = Graph::<Order>::builder().node(order::owner::Finance, async |_, _| Ok(()));
    let (thread, _) = on_thread(graph.paths("START finance END"));
    done(thread.run((remark("a"), billing::Charges(u64::MAX))).await);
    refused!(thread.run((remark("b"), billing::Charges(1))).await, Reducer; "invoice.billing.charges");
    let remarks =
        done(thread.run((remark("c"), remark("d"), tax::remove::Remarks("c".into()))).await);
    assert_eq!(remarks.invoice.tax.remarks, [Message::user("hm").with_id("d")]);
}

#[test]
fn h31_a_state_with_rules_in_a_plain_field_is_a_finding() {
    #[derive(State, Clone, Default)]
    struct Bare {
        text: String,
    }
    #[derive(State, Clone, Default)]
    struct Careless {
        billing: Billing,
        earlier: Option<Vec<Billing>>,
        bare: Bare,
    }
    let warnings = Careless::MANIFEST.audit().warnings;
    let found =
        Vec::from_iter(warnings.iter().map(|found| (found.rule, found.field.as_deref().unwrap())));
    assert_eq!(found, [(Rule::NestedState, "billing"), (Rule::NestedState, "earlier")]);
    Order::MANIFEST.audit().assert_clean();
}

#[derive(State, Clone, Default)]
struct Shop {
    #[state(part)]
    billing: Billing,
}

#[tokio::test]
async fn fields_move_into_a_part_with_their_saved_writes() {
    let (site, gated) = (Threads::in_memory(), "START gate END, START a");
    let old = with_gate(charged::<Billing>(), gated).build().unwrap().thread(&site, "t");
    paused(old.run(billing::Charges(1)).await);
    reply(&old, yes()).await;

    let new = || with_gate(charged::<Shop>(), gated);
    refused!(new().build().unwrap().thread(&site, "t").resume().await, Misfit; "`charges` is gone");
    let moved = ["charges", "approved"].into_iter().fold(new(), |graph, field| {
        graph.migrate(Migration::rename_field(field, &format!("billing.{field}")))
    });
    assert_eq!(done(moved.build().unwrap().thread(&site, "t").resume().await).billing.charges, 21);
}

#[tokio::test]
async fn a_field_that_held_a_struct_becomes_a_part() {
    #[derive(State, Clone, Default)]
    struct Before {
        billing: Billing,
    }
    let site = Threads::in_memory();
    let old = single::<Before, _, _>(async |_, _| Ok(())).build().unwrap().thread(&site, "t");
    done(old.run(before::Billing(Billing { charges: 5, approved: true })).await);

    let thread = |graph: GraphBuilder<Shop>| graph.build().unwrap().thread(&site, "t");
    refused!(thread(charged()).state().await, Misfit; "declare `Migration::into_part`");
    refused!(charged::<Shop>().migrate(Migration::into_part("biling")).build(); "no such part");
    let new = thread(charged().migrate(Migration::into_part("billing")));
    assert_eq!(done(new.run(()).await).billing, Billing { charges: 25, approved: false });
}

#[tokio::test]
async fn a_part_of_another_crate_brings_its_own_parts() {
    use state_agent::parts::{Workspace, files};
    #[derive(State, Clone, Default)]
    struct Office {
        #[state(part)]
        workspace: Workspace,
        #[state(part)]
        invoice: Invoice,
    }
    let write = async |_, _| Ok((files::Contents("a".into(), "b".into()), tax::Rate(Some(7))));
    let graph = Graph::<Office>::builder().node(billing::owner::Finance, write);
    let graph = graph.paths("START finance END");
    let office = graph.build().unwrap().invoke(()).await.unwrap();
    assert_eq!((&*office.workspace.files.contents["a"], office.invoice.tax.rate), ("b", Some(7)));
}
