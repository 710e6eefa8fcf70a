//! Settings, and the assistants that save them.

use crate::kit::*;

#[derive(Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Choices {
    tone: String,
    words: u8,
}

fn server() -> Client {
    let graph = || parallel(&["n"], async |cx| Ok(cx.settings::<Value>()?.to_string()));
    let people =
        [Identity::new("ana"), Identity::new("bob"), Identity::new("eve").of_tenant("other")];
    serving(|server| {
        let server =
            server.graph("typed", graph()).settings::<Choices>("typed").graph("untyped", graph());
        server.bearer_tokens(people.map(|person| (person.name.clone(), person)))
    })
}

async fn settings(api: &Client, mut body: Value) -> Value {
    body["input"] = json!({});
    serde_json::from_str(&text(&api.post("/runs/wait", body).await.ok()["log"][0])).unwrap()
}

#[tokio::test(start_paused = true)]
async fn context_and_configurable_are_the_runs_settings() {
    let api = server().by("ana");
    let config = json!({ "configurable": { "tone": "dry", "words": 1, "copilotkit_forwarded_headers": { "x-api-key": "k" } } });
    for graph in ["typed", "untyped"] {
        let body = json!({ "assistant_id": graph, "config": config, "context": { "words": 2 } });
        assert_eq!(settings(&api, body).await, json!({ "tone": "dry", "words": 2 }));
    }
    for (context, detail) in
        [(json!({ "limit": 9 }), "has no setting \"limit\""), (json!({ "words": 900 }), "words: ")]
    {
        api.post("/runs", json!({ "assistant_id": "typed", "input": {}, "context": context }))
            .await
            .refused(422, detail);
    }
    assert_eq!(
        api.get("/assistants/typed/schemas").await.ok()["context_schema"]["title"],
        "Choices"
    );
}

#[tokio::test(start_paused = true)]
async fn an_assistant_is_made_changed_and_used_only_by_its_maker() {
    let api = server();
    let (ana, new) = (
        api.by("ana"),
        json!({ "graph_id": "typed", "name": "dry", "context": { "tone": "dry" } }),
    );
    let made = ana.with("idempotency-key", "k").post("/assistants", new.clone()).await.ok();
    assert_eq!(ana.with("idempotency-key", "k").post("/assistants", new).await.ok(), made);
    let (id, path) =
        (&made["assistant_id"], format!("/assistants/{}", text(&made["assistant_id"])));
    assert_eq!(
        settings(&ana, json!({ "assistant_id": id, "context": { "words": 3 } })).await,
        json!({ "tone": "dry", "words": 3 })
    );
    assert_eq!(
        ana.send("PATCH", &path, json!({ "context": { "tone": "warm" } })).await.ok()["version"],
        2
    );
    ana.send("PATCH", &path, json!({ "context": { "tone": 1 } })).await.refused(422, "tone");

    let thread = ana.thread().await;
    assert_eq!(
        ana.get(&ana.start(&thread, json!({ "assistant_id": id, "input": {} })).await).await.ok()["assistant_id"],
        *id
    );
    assert_eq!(
        ana.post("/threads/count", json!({ "metadata": { "assistant_id": id } })).await.ok(),
        1
    );
    for (name, found, status) in [("bob", 1, 403), ("eve", 1, 404), ("ana", 2, 204)] {
        assert_eq!(
            api.by(name).post("/assistants/count", json!({ "graph_id": "typed" })).await.ok(),
            found
        );
        assert_eq!(api.by(name).send("DELETE", &path, "").await.status, status);
        assert_eq!(
            api.by(name).post("/runs", json!({ "assistant_id": id })).await.status,
            status.max(403 + u16::from(name == "ana"))
        );
    }
    ana.send("PATCH", "/assistants/typed", json!({})).await.refused(422, "cannot be changed");
}

#[tokio::test(start_paused = true)]
async fn a_run_from_an_earlier_checkpoint_has_its_own_settings() {
    let api = server().by("ana");
    let thread = api.thread().await;
    let run = async |body| api.post(&format!("{thread}/runs/wait"), body).await.ok()["log"].clone();
    run(json!({ "assistant_id": "untyped", "input": {}, "context": { "tone": "dry" } })).await;
    let at = &api.history(&thread).await[1]["checkpoint"];
    assert_eq!(
        run(json!({ "assistant_id": "untyped", "checkpoint": at, "context": { "tone": "warm" } }))
            .await,
        json!([r#"{"tone":"warm"}"#])
    );
}
