//! Breakpoints, the modes that tell of tasks, subgraphs, copies and orders.

use crate::kit::*;

#[tokio::test(start_paused = true)]
async fn a_runs_breakpoints_hold_for_it_alone() {
    let api = demo();
    let thread = api.thread().await;
    let wait = async |mut body: Value| {
        body["assistant_id"] = "slow".into();
        api.post(&format!("{thread}/runs/wait"), body).await
    };
    wait(json!({ "input": {}, "interrupt_before": ["tock"] }))
        .await
        .refused(422, "no node \"tock\"");
    assert_eq!(wait(json!({ "input": { "n": 8 }, "interrupt_before": "*" })).await.ok()["n"], 8);
    wait(json!({ "interrupt_after": ["tick"] })).await.refused(422, "for a run that goes on");
    assert_eq!(wait(json!({ "interrupt_before": ["tick"] })).await.ok()["n"], 9);
    assert_eq!(wait(json!({})).await.ok()["n"], 10);
    assert_eq!(wait(json!({ "input": {}, "interrupt_after": ["tick"] })).await.ok()["n"], 11);
    assert_eq!(wait(json!({ "input": {} })).await.ok()["n"], 20);
}

#[tokio::test(start_paused = true)]
async fn tasks_and_tools_are_told_from_start_to_end() {
    let api = demo();
    let thread = api.thread().await;
    let told = async |mut body: Value| {
        (body["assistant_id"], body["stream_mode"]) =
            (json!("agent"), json!(["tasks", "tools", "events"]));
        let frames = api.stream("POST", &format!("{thread}/runs/stream"), body).await.all().await;
        ["tasks", "tools", "events"].map(|mode| {
            Vec::from_iter(
                frames.iter().filter(|frame| frame.event == mode).map(|frame| frame.data.clone()),
            )
        })
    };
    let [tasks, tools, events] = told(json!({ "input": says("refund 40") })).await;
    assert_eq!(each(&tasks, "/name"), json!(["agent", "agent", "agent.tools", "agent.tools"]));
    assert_eq!(tasks[3]["id"], api.state(&thread).await["tasks"][0]["id"]);
    assert_eq!(
        (&tools[0]["input"], each(&events, "/event")),
        (&json!({ "amount": 40 }), json!(["on_chain_start", "on_chain_end", "on_chain_start"]))
    );

    let resume = answering(&tasks[3]["interrupts"][0], json!({ "approve": true }));
    let [again, tools, _] = told(json!({ "command": { "resume": resume } })).await;
    assert_eq!(
        (&again[0]["id"], &again[1]["id"], &tools[0]["output"]["content"]),
        (&tasks[3]["id"], &tasks[3]["id"], &json!("paid 40"))
    );
}

#[derive(State, Clone, Default)]
struct Inner {
    #[state(overwrite)]
    draft: String,
    #[state(readers("ask"))]
    pin: u32,
}

#[tokio::test(start_paused = true)]
async fn a_subgraph_is_drawn_and_its_state_is_read() {
    let inner = Graph::<Inner>::builder()
        .node(inner::owner::Ask, async |_, cx: NodeContext| {
            Ok(inner::Draft(cx.ask("k", "?").await?))
        })
        .edge(START, "ask")
        .edge("ask", END)
        .build()
        .unwrap();
    let called = inner.clone();
    let call = move |_, cx: NodeContext| {
        let called = called.clone();
        async move {
            Ok(desk::Log(
                cx.call("k", &called, (inner::Draft("begun".into()), inner::Pin(7))).await?.draft,
            ))
        }
    };
    let outer = Graph::<Desk>::builder()
        .node("n", call)
        .subgraph("n", &inner)
        .edge(START, "n")
        .edge("n", END)
        .build()
        .unwrap();
    let api = serving(|server| server.graph("g", outer));
    let drawn = async |query: &str| {
        each(
            &items(api.get(&format!("/assistants/g/graph{query}")).await.ok()["nodes"].clone()),
            "/id",
        )
    };
    assert_eq!(drawn("").await, json!(["__start__", "n", "__end__"]));
    assert_eq!(
        drawn("?xray=True").await,
        json!(["__start__", "n", "__end__", "n:__start__", "n:ask", "n:__end__"])
    );

    let thread = api.thread().await;
    let paused = api.wait(&thread, "g", json!({})).await;
    let task = api.get(&format!("{thread}/state?subgraphs=true")).await.ok()["tasks"][0].clone();
    assert_eq!(
        (&task["state"]["values"], &task["state"]["next"]),
        (&json!({ "draft": "begun" }), &json!(["ask"]))
    );
    assert_eq!(task["state"]["tasks"][0]["interrupts"], paused["__interrupt__"]);
    assert_eq!(
        api.post(
            &format!("{thread}/state/checkpoint"),
            json!({ "checkpoint": task["checkpoint"] })
        )
        .await
        .ok(),
        task["state"]
    );

    let resume = json!({ "id": 1, "method": "run.start", "params": { "assistant_id": "g", "input": "answered" } });
    let run =
        api.post(&format!("{thread}/commands"), resume).await.ok()["result"]["run_id"].clone();
    assert_eq!(
        api.join(&format!("{thread}/runs/{}", text(&run))).await["log"],
        json!(["answered"])
    );
}

#[tokio::test(start_paused = true)]
async fn a_copy_has_the_history_and_keys_of_its_own_and_never_an_open_question() {
    let graph = parallel(&["n"], async |cx| Ok(cx.idempotency_key("k")));
    let people =
        [("ana", Identity::new("ana")), ("rex", Identity::new("rex").with_roles(["support"]))];
    let everybody =
        serving(|server| server.graph("g", graph).bearer_tokens(people).reviewers("support"));
    let (api, thread) = (everybody.by("ana"), everybody.by("ana").thread().await);
    let first = api.wait(&thread, "g", json!({})).await;
    everybody.by("rex").post(&format!("{thread}/copy"), json!({})).await.refused(403, "Run");
    let copy = api.post(&format!("{thread}/copy"), json!({})).await.ok();
    assert_eq!(copy["values"], first);
    let copy = format!("/threads/{}", text(&copy["thread_id"]));
    let (one, other) =
        (api.wait(&thread, "g", json!({})).await, api.wait(&copy, "g", json!({})).await);
    assert!(one["log"][0] == other["log"][0] && one["log"][1] != other["log"][1]);

    let paused = api.thread().await;
    api.wait(&paused, "refund", json!({ "amount": 1 })).await;
    api.post(&format!("{paused}/copy"), json!({})).await.refused(409, "paused");
    assert_eq!(api.post("/threads/count", json!({})).await.ok(), 3);
}

#[tokio::test(start_paused = true)]
async fn threads_are_sorted_across_pages() {
    let (api, mut made) = (demo(), Vec::new());
    for _ in 0..3 {
        made.push(api.thread().await["/threads/".len()..].to_owned());
        sleep(10).await;
    }
    api.wait(&format!("/threads/{}", made[0]), "echo", says("hi")).await;
    let sorted = async |by: &str, order: &str| {
        each(
            &items(
                api.post(
                    "/threads/search",
                    json!({ "sort_by": by, "sort_order": order, "offset": 1 }),
                )
                .await
                .ok(),
            ),
            "/thread_id",
        )
    };
    assert_eq!(sorted("created_at", "asc").await, json!(made[1..]));
    assert_eq!(sorted("updated_at", "desc").await, json!([made[2], made[1]]));
}
