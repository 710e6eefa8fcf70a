//! The console's routes. `tests/clients` drives its page.

use std::time::Duration;

use state_core::Queue;

use crate::kit::*;
use crate::office;

fn office() -> Client {
    serving(|server| office::host(server).unwrap())
}

async fn begin(api: &Client, graph: &str, input: Value) -> String {
    let thread = api.thread().await;
    api.wait(&thread, graph, input).await;
    tokio::time::sleep(Duration::from_millis(2)).await;
    thread
}

async fn approve(api: &Client, asked: &Value) -> Reply {
    let answer = json!({ text(&asked["id"]): { "digest": asked["digest"], "approve": true } });
    let reply =
        api.post(&format!("/console/api/threads/{}/answers", text(&asked["thread"])), answer).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    reply
}

#[tokio::test(start_paused = true)]
async fn each_person_has_the_totals_and_counts_of_only_what_they_may_see() {
    let api = office();
    let [ana, bo, cy] = ["ana", "bo", "cy"].map(|name| api.by(name));
    for _ in 0..52 {
        begin(&bo, "payout", json!({ "cents": 1 })).await;
    }
    begin(&bo, "refund", json!({ "amount": 2 })).await;
    // She is asked as its creator and by her role, and it counts once.
    begin(&ana, "payout", json!({ "cents": 3 })).await;
    for (client, waiting, threads) in [(&ana, 53, 1), (&bo, 53, 53), (&cy, 54, 54)] {
        let inbox = client.get("/console/api/inbox").await.ok();
        assert_eq!(inbox["total"], json!({ "count": waiting, "orMore": false }));
        let counts = items(client.get("/console/api/counts").await.ok());
        assert_eq!(
            counts.iter().map(|state| state["count"].as_u64().unwrap()).sum::<u64>(),
            threads
        );
    }
    assert_eq!(bo.get("/console/api/inbox?mine=true").await.ok()["total"]["count"], 1);

    approve(&ana, &ana.get("/console/api/inbox").await.ok()["questions"][0]).await.ok();
    assert_eq!(ana.get("/console/api/inbox").await.ok()["total"]["count"], 52);
    for (client, decided) in [(&ana, 1), (&bo, 1), (&cy, 1), (&api.by("ops"), 1)] {
        assert_eq!(client.get("/console/api/decided").await.ok()["total"]["count"], decided);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_is_retried_only_as_it_was_seen_and_only_by_those_who_may() {
    let api = office();
    let [ana, bo, cy] = ["ana", "bo", "cy"].map(|name| api.by(name));
    let thread = format!("/console/api{}", begin(&bo, "payout", json!({ "payee": "flaky" })).await);
    let before = bo.get(&thread).await.ok();
    let stored = approve(&ana, &before["questions"][0]).await.ok();
    assert_ne!(stored["outcome"]["tone"], "good");

    let failed = bo.get(&thread).await.ok();
    assert_eq!(failed["questions"][0]["outcome"]["word"], "failed");
    let run = format!("{thread}/runs/{}", text(&failed["runs"][0]["id"]));
    let (resume, seen) =
        (format!("{run}/resume"), |page: &Value| json!({ "updated": page["runs"][0]["updated"] }));
    bo.post(&resume, seen(&before)).await.refused(409, "moved on");
    cy.post(&resume, seen(&failed)).await.refused(403, "Run");
    cy.post(&format!("{run}/cancel"), json!({})).await.refused(403, "Cancel");
    let signal = json!({ "name": "paid", "updated": 0, "value": true });
    bo.post(&format!("{run}/signal"), signal).await.refused(403, "Signal");
    bo.post(&resume, seen(&failed)).await.ok();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let asked = &bo.get(&thread).await.ok()["questions"][0];
    assert_eq!((&asked["outcome"]["word"], &asked["sent"]["count"]), (&json!("run"), &json!(2)));
    assert_eq!(asked["sent"]["key"], failed["questions"][0]["sent"]["key"]);
}

#[tokio::test(start_paused = true)]
async fn an_old_page_sends_no_signal_to_a_later_wait() {
    let api = serving(|server| office::host(server).unwrap().allow(async |_| true)).by("ops");
    let thread = api.thread().await;
    api.start(&thread, json!({ "assistant_id": "shipment", "input": {} })).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let run = api.get(&format!("/console/api{thread}")).await.ok()["runs"][0].take();
    let path = format!("/console/api{thread}/runs/{}/signal", text(&run["id"]));
    let signal = |by: &str| json!({ "name": "delivered", "updated": run["updated"], "value": by });
    api.post(&path, signal("Ada")).await.ok();
    tokio::time::sleep(Duration::from_secs(1)).await;
    api.post(&path, signal("Bo")).await.refused(409, "moved on");
}

#[derive(State, Clone, Default)]
struct Other {
    amount: String,
}

#[tokio::test(start_paused = true)]
async fn a_thread_that_no_worker_fits_or_whose_process_has_died_is_stuck() {
    let api = demo();
    let other = |node| {
        Graph::<Other>::builder()
            .node("work", node)
            .edge(START, "work")
            .edge("work", END)
            .build()
            .unwrap()
    };
    let work = async |state: Snapshot<Other>, _| {
        if state.amount == "slow" {
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    let _ = other(work)
        .thread(&api.threads, "stranded")
        .run(other::Amount("text".into()))
        .await
        .unwrap();
    Queue::<Other>::new(&api.threads, "refund").submit("stranded", ()).await.unwrap();
    let dropped = other(work).thread(&api.threads, "dropped").run(other::Amount("slow".into()));
    assert!(tokio::time::timeout(Duration::from_secs(1), dropped).await.is_err());
    tokio::time::sleep(Duration::from_secs(60)).await;

    let listed = items(api.get("/console/api/threads").await.ok()["threads"].take());
    assert_eq!(listed.len(), 2);
    for row in &listed {
        let page = api.get(&format!("/console/api/threads/{}", text(&row["id"]))).await.ok();
        assert_eq!(page["standing"], row["standing"]);
        assert!(["stuck", "failed"].contains(&&*text(&row["standing"]["state"])), "{row}");
    }
    let stuck = api.get("/console/api/threads?state=stuck&search=strand").await.ok();
    assert!(
        text(&stuck["threads"][0]["standing"]["reason"]).contains("no worker can take it"),
        "{stuck}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_message_keeps_what_its_client_has_noted_of_it() {
    let api = demo();
    let message = json!({ "role": "user", "content": "hi", "response_metadata": { "lang": "en" } });
    let values = api.wait(&api.thread().await, "echo", json!({ "messages": [message] })).await;
    assert_eq!(values["messages"][0]["response_metadata"], json!({ "lang": "en" }));
}
