//! Who may reach the server, and what each may do.

use crate::kit::*;

#[tokio::test(start_paused = true)]
async fn an_open_server_is_for_this_machine_alone() {
    let api = demo();
    for host in ["localhost:8123", "127.0.0.1", "[::1]:80"] {
        api.with("host", host).with("origin", "http://localhost:5173").get("/ok").await.ok();
    }
    for host in ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example:80", "0.0.0.0"] {
        api.with("host", host).get("/ok").await.refused(403, "Host");
        api.with("host", "localhost")
            .with("origin", &format!("http://{host}"))
            .post("/threads", json!({}))
            .await
            .refused(403, "Origin");
    }
    api.with("origin", "null").get("/console").await.refused(403, "Origin");
    let refused = Server::new(&api.threads).serve("0.0.0.0:0").await.unwrap_err();
    assert!(refused.to_string().contains("no authentication"), "{refused}");
}

#[tokio::test(start_paused = true)]
async fn every_route_but_the_public_ones_needs_a_token() {
    let api = serving(|server| {
        server
            .bearer_tokens([("ana", Identity::new("ana")), ("", Identity::new("unset"))])
            .allow_origin("https://app.example/")
    });
    let document = api.get("/openapi.json").await.ok();
    let documented =
        document["paths"].as_object().unwrap().iter().filter(|(path, _)| *path != "/ok");
    let documented = documented.flat_map(|(path, methods)| {
        methods
            .as_object()
            .unwrap()
            .keys()
            .map(|method| (method.to_uppercase(), path.replace(['{', '}'], "")))
    });
    let console = ["inbox", "threads", "threads/t", "threads/t/questions/q"]
        .map(|path| ("GET".into(), format!("/console/api/{path}")));
    for (method, path) in
        documented.chain(console).chain([("POST".into(), "/console/api/threads/t/answers".into())])
    {
        for client in [api.clone(), api.by("bo"), api.by(""), api.with("x-api-key", "")] {
            client.send(&method, &path, "{}").await.refused(401, "credentials");
        }
    }
    let remote = api.with("x-api-key", "ana").with("host", "agents.example");
    remote.with("origin", "https://app.example").thread().await;
    remote
        .with("origin", "http://localhost")
        .post("/threads", json!({}))
        .await
        .refused(403, "Origin");
}

#[tokio::test(start_paused = true)]
async fn one_tenant_reaches_nothing_of_anothers() {
    let recall = parallel(&["recall"], async |cx| {
        Ok(json!(cx.memory::<Value>(["notes"]).get("k").await?.map(|item| item.value)).to_string())
    });
    let people = [("a", Some("acme")), ("b", Some("acme/x")), ("c", Some("acm")), ("d", None)];
    let people = people.map(|(token, tenant)| {
        (token, tenant.into_iter().fold(Identity::new("pat"), Identity::of_tenant))
    });
    let api = serving(|server| server.graph("recall", recall).bearer_tokens(people));
    let owner = api.by("a");
    let id =
        text(&owner.post("/threads", json!({ "metadata": { "tag": 1 } })).await.ok()["thread_id"]);
    let thread = format!("/threads/{id}");
    let paused = owner.wait(&thread, "refund", json!({ "amount": 240 })).await;
    let run = format!("runs/{}", text(&owner.runs(&thread).await[0]["run_id"]));
    let cron = owner
        .post(
            &format!("{thread}/runs/crons"),
            json!({ "assistant_id": "refund", "schedule": "0 0 1 1 *" }),
        )
        .await
        .ok();
    owner
        .send(
            "PUT",
            "/store/items",
            json!({ "namespace": ["notes"], "key": "k", "value": "secret" }),
        )
        .await
        .ok();

    let listings = async |api: &Client| {
        let searches = [
            ("/threads/search", json!({})),
            ("/threads/search", json!({ "metadata": { "tag": 1 } })),
            ("/threads/search", json!({ "ids": [id] })),
            ("/runs/crons/search", json!({})),
            ("/store/items/search", json!({})),
            ("/store/namespaces", json!({})),
            ("/runs/wait", json!({ "assistant_id": "recall" })),
        ];
        let mut found = Vec::new();
        for (path, body) in searches {
            found.push(api.post(path, body).await.ok().to_string());
        }
        for path in
            ["/console/api/inbox", "/console/api/threads", "/store/items?namespace=notes&key=k"]
        {
            found.push(api.get(path).await.ok().to_string());
        }
        Vec::from_iter(found.iter().map(|found| {
            found.contains(&id) || found.contains("secret") || found.contains("notes")
        }))
    };
    assert_eq!(listings(&owner).await, [true; 10]);
    for other in ["b", "c", "d"].map(|token| api.by(token)) {
        assert_eq!(listings(&other).await, [false; 10]);
        for spelt in
            [id.clone(), format!("tenant:acme%2F{id}"), format!("e%2F{id}"), "$memory%2F".into()]
        {
            for path in [
                "",
                "/state",
                "/runs",
                &format!("/{run}"),
                &format!("/{run}/join"),
                &format!("/{run}/stream"),
            ] {
                assert!(matches!(
                    other.get(&format!("/threads/{spelt}{path}")).await.status,
                    404 | 422
                ));
            }
            assert!(matches!(
                other.get(&format!("/console/api/threads/{spelt}")).await.status,
                404 | 422
            ));
            assert!(matches!(
                other
                    .resume(&format!("/threads/{spelt}"), "refund", approving(&paused))
                    .await
                    .status,
                404 | 422
            ));
        }
        other
            .send("DELETE", &format!("/runs/crons/{}", text(&cron["cron_id"])), "")
            .await
            .refused(404, "no cron");
        assert_eq!(
            other.post("/threads", json!({ "thread_id": id })).await.ok()["values"],
            Value::Null
        );
    }
    assert_eq!(owner.status(&thread).await, "interrupted");
}

#[tokio::test(start_paused = true)]
async fn each_action_on_each_thread_is_authorized() {
    let api = serving(|server| {
        server
            .bearer_tokens(["ana", "bo", "rex"].map(|name| (name, Identity::new(name))))
            .authorize(async |attempt| match attempt.action {
                Action::Read | Action::Answer if attempt.identity.name == "rex" => true,
                Action::Create | Action::Read | Action::Run => {
                    attempt.creator == Some(attempt.identity.name)
                }
                Action::ReadMemory | Action::WriteMemory => {
                    attempt.namespace.first() == Some(&attempt.identity.name)
                }
                _ => false,
            })
    });
    let (ana, bo, rex) = (api.by("ana"), api.by("bo"), api.by("rex"));
    let thread = ana.thread().await;
    let paused = ana.wait(&thread, "refund", json!({ "amount": 240 })).await;
    ana.resume(&thread, "refund", approving(&paused)).await.refused(403, "Answer");
    ana.post(&format!("/console/api{thread}/answers"), approving(&paused))
        .await
        .refused(403, "Answer");
    ana.post(&format!("{thread}/state"), json!({ "as_node": "gate" })).await.refused(403, "Edit");
    ana.post(
        &format!("{thread}/runs"),
        json!({ "assistant_id": "refund", "multitask_strategy": "rollback" }),
    )
    .await
    .refused(403, "Cancel");
    ana.post("/runs/crons", json!({ "assistant_id": "echo", "schedule": "* * * * *" }))
        .await
        .refused(403, "Schedule");
    ana.send("DELETE", &thread, "").await.refused(403, "Delete");
    rex.post(&format!("{thread}/runs"), json!({ "assistant_id": "refund", "input": {} }))
        .await
        .refused(403, "Run");
    bo.get(&format!("{thread}/state")).await.refused(403, "Read");
    bo.post(&format!("{thread}/stream/events"), json!({ "channels": [] }))
        .await
        .refused(403, "Read");
    bo.post(
        "/threads",
        json!({ "thread_id": thread["/threads/".len()..], "if_exists": "do_nothing" }),
    )
    .await
    .refused(403, "Read");
    for (client, count) in [(&ana, 1), (&bo, 0), (&rex, 1)] {
        assert_eq!(client.post("/threads/count", json!({})).await.ok(), count);
        assert_eq!(
            items(client.get("/console/api/inbox").await.ok()["questions"].take()).len(),
            count
        );
    }
    assert_eq!(rex.resume(&thread, "refund", approving(&paused)).await.ok()["outcome"], "paid 240");

    let item = json!({ "namespace": ["ana"], "key": "k", "value": {} });
    bo.send("PUT", "/store/items", &item).await.refused(403, "WriteMemory");
    ana.send("PUT", "/store/items", &item).await.ok();
    assert_eq!(bo.post("/store/items/search", json!({})).await.ok()["items"], json!([]));
}
