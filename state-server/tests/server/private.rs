//! Fields with limited `readers`.

use crate::kit::*;

#[derive(State, Clone, Default)]
struct Claim {
    #[reducer(append)]
    #[state(readers("gate"))]
    cards: Vec<String>,
    #[reducer(append)]
    log: Vec<String>,
}

/// It writes the private field in its input, in a subgraph, in a commit and in a step that is abandoned.
fn claim() -> Graph<Claim> {
    let note = async |_: Reads<claim::Log>, _| {
        Ok((claim::Cards("card 4242".into()), claim::Log("noted".into())))
    };
    let inner = Graph::builder()
        .node_reading(claim::owner::Gate, note)
        .edge(START, "gate")
        .edge("gate", END)
        .build()
        .unwrap();
    let gate = move |_: Reads<(claim::Cards, claim::Log)>, cx: NodeContext| {
        let inner = inner.clone();
        async move {
            cx.call("inner", &inner, ()).await?;
            Ok(claim::Log(cx.ask("word", "?").await?))
        }
    };
    let graph = Graph::builder()
        .node_reading("note", note)
        .node_reading("beside", note)
        .node_reading(claim::owner::Gate, gate);
    graph
        .edge(START, "note")
        .edge("note", "gate")
        .edge("note", "beside")
        .edge("gate", END)
        .edge("beside", END)
        .build()
        .unwrap()
}

async fn everything(api: &Client) -> Vec<String> {
    let (thread, input) = (api.thread().await, json!({ "cards": ["card 4242"] }));
    let run = json!({ "assistant_id": "claim", "input": input, "stream_mode": ["values", "updates"], "stream_subgraphs": true });
    let mut seen = vec![format!(
        "{:?}",
        api.stream("POST", &format!("{thread}/runs/stream"), run).await.all().await
    )];
    let paused = api.wait(&thread, "claim", input.clone()).await;
    let evidence =
        format!("/console/api{thread}/questions/{}", text(&paused["__interrupt__"][0]["id"]));
    for path in [&thread, &format!("{thread}/state"), &format!("/console/api{thread}"), &evidence] {
        seen.push(api.get(path).await.ok().to_string());
    }
    let cron = json!({ "assistant_id": "claim", "input": input, "schedule": "0 0 1 1 *" });
    seen.extend(
        [paused, json!(api.history(&thread).await), api.post("/runs/crons", cron).await.ok()]
            .map(|found| found.to_string()),
    );
    let mut events = api
        .stream(
            "POST",
            &format!("{thread}/stream/events"),
            json!({ "channels": ["values", "updates", "input"] }),
        )
        .await;
    seen.push(format!("{:?}", events.until(|frame| frame.event == "input.requested").await));
    seen.push(format!(
        "{:?}",
        api.stream("POST", "/ag-ui/claim", json!({ "threadId": "t", "runId": "r" }))
            .await
            .all()
            .await
    ));
    seen
}

#[tokio::test(start_paused = true)]
async fn no_route_sends_a_private_field_unless_it_is_revealed() {
    for sent in everything(&serving(|server| server.graph("claim", claim()))).await {
        assert!(!sent.contains("4242"), "{sent}");
    }
    for sent in
        everything(&serving(|server| server.graph("claim", claim()).reveal("claim", "cards"))).await
    {
        assert!(sent.contains("4242"), "{sent}");
    }
}

#[tokio::test(start_paused = true)]
async fn nor_of_a_graph_that_is_not_hosted_whatever_its_metadata_claims() {
    let api = demo();
    assert!(claim().thread(&api.threads, "t").run(()).await.unwrap().paused().is_some());
    let thread =
        api.send("PATCH", "/threads/t", json!({ "metadata": { "graph_id": "slow" } })).await.ok();
    assert_eq!(thread["values"], json!({ "log": ["noted"] }));
}
