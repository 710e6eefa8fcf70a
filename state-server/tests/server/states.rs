//! Threads, their history, edits and forks.

use crate::kit::*;

#[tokio::test(start_paused = true)]
async fn threads_are_found_by_metadata_and_status_the_newest_first() {
    let api = demo();
    let mut ids = Vec::new();
    for number in 0..300 {
        ids.insert(0, api.post("/threads", json!({ "metadata": { "odd": number % 2 == 1 } })).await.ok()["thread_id"].take());
        sleep(2).await;
    }
    let found =
        async |search| each(&items(api.post("/threads/search", search).await.ok()), "/thread_id");
    assert_eq!(found(json!({ "offset": 120, "limit": 20 })).await, json!(ids[120..140]));
    assert_eq!(
        found(json!({ "metadata": { "odd": true }, "limit": 2 })).await,
        json!([ids[0], ids[2]])
    );
    api.wait(&format!("/threads/{}", text(&ids[200])), "refund", json!({})).await;
    api.post("/runs/wait", json!({ "assistant_id": "echo" })).await.ok();
    assert_eq!(found(json!({ "status": "interrupted" })).await, json!([ids[200]]));
    assert_eq!(found(json!({ "metadata": { "graph_id": "refund" } })).await, json!([ids[200]]));
    assert_eq!(api.post("/threads/count", json!({})).await.ok(), 300);
    api.post("/threads", json!({ "thread_id": ids[0] })).await.refused(409, "exists already");
    api.get("/threads/seven").await.refused(422, "UUID");
}

#[tokio::test(start_paused = true)]
async fn a_run_from_a_checkpoint_is_a_branch_and_the_old_one_stays_readable() {
    let api = demo();
    let thread = api.thread().await;
    api.wait(&thread, "echo", says("one")).await;
    api.wait(&thread, "echo", says("two")).await;
    let history = api.history(&thread).await;
    assert_eq!(each(&history, "/next"), json!([[], ["reply"], [], ["reply"], ["__start__"]]));
    assert_eq!(each(&history[..4], "/parent_checkpoint"), each(&history[1..], "/checkpoint"));
    for before in [
        json!({ "configurable": history[1]["checkpoint"] }),
        history[1]["checkpoint"].clone(),
        history[1]["checkpoint_id"].clone(),
    ] {
        assert_eq!(
            api.post(&format!("{thread}/history"), json!({ "before": before })).await.ok(),
            json!([history[2]])
        );
    }

    let from = async |at: usize, input| {
        let body = json!({ "assistant_id": "echo", "input": input, "checkpoint": history[at]["checkpoint"] });
        contents(&api.post(&format!("{thread}/runs/wait"), body).await.ok())
    };
    assert_eq!(
        from(2, says("other")).await,
        json!(["one", "you said: one", "other", "you said: other"])
    );
    assert_eq!(api.history(&thread).await[1]["parent_checkpoint"], history[2]["checkpoint"]);
    assert_eq!(from(3, Value::Null).await, json!(["one", "you said: one"]));
    assert_eq!(from(1, Value::Null).await, contents(&history[0]["values"]));
    assert_eq!(
        api.get(&format!("{thread}/state/{}", text(&history[0]["checkpoint_id"]))).await.ok(),
        history[0]
    );
}

#[tokio::test(start_paused = true)]
async fn an_edit_follows_its_nodes_edges_and_may_begin_a_thread() {
    let api = demo();
    let id =
        api.post("/threads", json!({ "metadata": { "graph_id": "slow" } })).await.ok()["thread_id"]
            .take();
    let (thread, edit) =
        (format!("/threads/{}", text(&id)), format!("/threads/{}/state", text(&id)));
    let first = api
        .post(&edit, json!({ "values": { "n": 8, "log": ["seed"] }, "as_node": "tick" }))
        .await
        .ok();
    assert_eq!(api.state(&thread).await["next"], json!(["tick"]));
    assert_eq!(
        api.wait(&thread, "slow", Value::Null).await["log"],
        json!(["seed", "tick 9", "tick 10"])
    );
    api.post(&edit, json!({ "values": { "n": 19 }, "checkpoint": first["checkpoint"] })).await.ok();
    assert_eq!(api.wait(&thread, "slow", Value::Null).await["log"], json!(["seed", "tick 20"]));
}

#[tokio::test(start_paused = true)]
async fn an_edit_writes_an_owned_field_only_as_its_owner_by_name() {
    let api = demo();
    let thread = api.thread().await;
    api.resume(&thread, "refund", approving(&api.wait(&thread, "refund", json!({})).await))
        .await
        .ok();
    let edit = async |node: Value| {
        api.post(
            &format!("{thread}/state"),
            json!({ "values": { "outcome": "void" }, "as_node": node }),
        )
        .await
    };
    edit(Value::Null).await.refused(422, "owned by `gate`");
    edit(json!("__start__")).await.refused(422, "owned by `gate`");
    edit(json!("gate")).await.ok();
    assert_eq!(api.state(&thread).await["metadata"]["by"], "local");
}

#[tokio::test(start_paused = true)]
async fn an_agents_finished_chat_can_be_edited() {
    let api = demo();
    let thread = api.thread().await;
    let mut reply = api.wait(&thread, "agent", says("hello")).await["messages"][1].take();
    reply["content"] = json!("Good day.");
    api.post(&format!("{thread}/state"), json!({ "values": { "messages": [reply] } })).await.ok();
    let state = api.state(&thread).await;
    assert_eq!(
        (contents(&state["values"]), &state["next"]),
        (json!(["hello", "Good day."]), &json!([]))
    );
}

#[tokio::test(start_paused = true)]
async fn a_thread_from_before_a_deploy_is_read_through_the_migrations() {
    mod old {
        #[derive(state_core::State, Clone, Default)]
        pub struct Bill {
            #[reducer(sum)]
            pub dollars: u64,
        }
    }
    #[derive(State, Clone, Default)]
    struct Bill {
        #[reducer(sum)]
        cents: u64,
    }
    fn wired<S: State>(graph: state_core::GraphBuilder<S>) -> Graph<S> {
        let gate = async |_, cx: NodeContext| Ok(cx.approve("pay", ()).await.map(drop)?);
        let graph = graph.node("gate", gate).edge(START, "tip").edge("tip", "gate");
        graph.edge("gate", END).build().unwrap()
    }
    let before =
        wired(Graph::<old::Bill>::builder().node("tip", async |_, _| Ok(old::bill::Dollars(1))));
    let api = serving(|server| server.graph("bill", before));
    let thread = api.thread().await;
    let paused = api.wait(&thread, "bill", json!({ "dollars": 2 })).await;
    let threads = api.threads.clone();
    drop(api);

    let after = || Graph::<Bill>::builder().node("tip", async |_, _| Ok(bill::Cents(100)));
    let stranding = Client::of(threads.clone(), |server| server.graph("bill", wired(after())));
    assert_eq!(stranding.state(&thread).await["values"], json!({}));
    drop(stranding);

    let in_cents = state_core::Migration::to_version(2, |old| {
        old.values("cents").for_each(|value| *value = json!(value.as_u64().unwrap() * 100));
        Ok(())
    });
    let after =
        after().migrate(state_core::Migration::rename_field("dollars", "cents")).migrate(in_cents);
    let api = Client::of(threads, |server| server.graph("bill", wired(after)));
    assert_eq!(api.get(&thread).await.ok()["values"], json!({ "cents": 300 }));
    assert_eq!(each(&api.history(&thread).await, "/values/cents"), json!([300, 200, 0]));
    let asked = &paused["__interrupt__"][0];
    let evidence = format!("/console/api{thread}/questions/{}", text(&asked["id"]));
    assert_eq!(api.get(&evidence).await.ok()["fields"][0][0], "cents");

    let answer =
        json!({ text(&asked["id"]): { "digest": asked["value"]["digest"], "approve": true } });
    api.resume(&thread, "bill", answer).await.ok();
    assert_eq!(each(&api.history(&thread).await, "/values/cents"), json!([300, 300, 300, 200, 0]));
}

#[tokio::test(start_paused = true)]
#[ignore = "takes half a minute; `.ci/run` runs it"]
async fn a_page_of_large_items_is_refused_and_a_shorter_one_is_whole() {
    let api = serving(|server| server.max_body_bytes(30 << 20));
    for key in ["a", "b", "c"] {
        let item =
            json!({ "namespace": ["n"], "key": key, "value": { "text": "x".repeat(22 << 20) } });
        api.send("PUT", "/store/items", item).await.ok();
    }
    api.post("/store/items/search", json!({})).await.refused(422, "smaller `limit`");
    let rest = api.post("/store/items/search", json!({ "offset": 2 })).await.ok()["items"].take();
    assert_eq!(items(rest).len(), 1);
}
