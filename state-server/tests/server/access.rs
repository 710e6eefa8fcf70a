//! Who may reach the server, and what each may do.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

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
    let api = serving(|server| {
        server.graph("recall", recall).bearer_tokens(people).allow(async |_| true)
    });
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

#[derive(State, Clone, Default)]
struct Claim {
    note: String,
    #[owner("gate")]
    paid: u32,
    #[reducer(merge_map(own_key))]
    marks: std::collections::BTreeMap<String, u8>,
}

/// Ana and Bo are customers, Fay is in finance, and Rex is in support. `g` asks finance, and then anybody.
fn claims(change: impl FnOnce(Server) -> Server) -> Client {
    let gate = async |_, cx: NodeContext| {
        let finance = state_core::Approvers::any().with_role("finance");
        let _ =
            cx.approve_with("pay", 240, state_core::GatePolicy::new().approvers(finance)).await?;
        Ok(claim::Paid(240))
    };
    let graph = Graph::<Claim>::builder()
        .node(claim::owner::Gate, gate)
        .node("thank", async |_, cx| {
            let _ = cx.approve("thank", 1).await?;
            Ok(())
        })
        .edge(START, "gate")
        .edge("gate", "thank")
        .edge("thank", END);
    let people = [("ana", ""), ("bo", ""), ("fay", "finance"), ("rex", "support")]
        .map(|(name, role)| (name, Identity::new(name).with_roles([role])));
    serving(|server| change(server.graph("g", graph.build().unwrap()).bearer_tokens(people)))
}

async fn inbox(client: &Client) -> usize {
    items(client.get("/console/api/inbox").await.ok()["questions"].take()).len()
}

#[tokio::test(start_paused = true)]
async fn by_default_a_thread_is_for_whoever_made_it() {
    let api = claims(|server| server);
    let (ana, thread) = (api.by("ana"), api.by("ana").thread().await);
    let paused = ana.wait(&thread, "g", json!({})).await;
    let (run, id) = (text(&ana.runs(&thread).await[0]["run_id"]), &thread["/threads/".len()..]);
    let start = json!({ "assistant_id": "g", "input": {} });
    let cron = json!({ "assistant_id": "g", "schedule": "0 0 1 1 *" });
    let made = ana.post(&format!("{thread}/runs/crons"), cron.clone()).await.ok();
    let requests = [
        ("GET", thread.clone(), json!({})),
        ("PATCH", thread.clone(), json!({})),
        ("DELETE", thread.clone(), json!({})),
        ("GET", format!("{thread}/state"), json!({})),
        ("POST", format!("{thread}/state"), json!({})),
        ("POST", format!("{thread}/history"), json!({})),
        ("POST", format!("{thread}/runs"), start.clone()),
        ("POST", format!("{thread}/runs/wait"), json!({ "assistant_id": "g" })),
        ("GET", format!("{thread}/runs/{run}/stream"), json!({})),
        ("POST", format!("{thread}/runs/{run}/cancel"), json!({})),
        ("POST", format!("{thread}/runs/crons"), cron),
        ("DELETE", format!("/runs/crons/{}", text(&made["cron_id"])), json!({})),
        ("POST", format!("{thread}/stream/events"), json!({ "channels": [] })),
        (
            "POST",
            format!("{thread}/commands"),
            json!({ "id": 1, "method": "run.start", "params": start }),
        ),
        ("POST", "/ag-ui/g".into(), json!({ "threadId": id, "runId": "1" })),
        ("GET", format!("/console/api{thread}"), json!({})),
    ];
    for stranger in ["bo", "fay", "rex"].map(|name| api.by(name)) {
        for (method, path, body) in &requests {
            stranger.send(method, path, body).await.refused(403, "is not allowed");
        }
        for path in ["/threads/count", "/runs/crons/count"] {
            assert_eq!(stranger.post(path, json!({})).await.ok(), 0);
        }
    }
    api.by("bo").resume(&thread, "g", approving(&paused)).await.refused(403, "`Server::reviewers`");
    assert_eq!((inbox(&ana).await, inbox(&api.by("bo")).await), (1, 0));

    api.threads.journal(id).erase().await.unwrap();
    api.by("bo").get(&thread).await.refused(403, "Read");
    ana.send("DELETE", &thread, "").await.ok();
}

#[tokio::test(start_paused = true)]
async fn a_role_reaches_the_questions_that_name_it_and_no_more() {
    let api = claims(|server| server.reviewers("support"));
    let (ana, fay, rex) = (api.by("ana"), api.by("fay"), api.by("rex"));
    let thread = ana.thread().await;
    let paused = ana.wait(&thread, "g", json!({ "note": "a broken lamp" })).await;
    let evidence =
        format!("/console/api{thread}/questions/{}", text(&paused["__interrupt__"][0]["id"]));
    assert_eq!(inbox(&fay).await, 1);
    assert!(fay.get(&evidence).await.ok().to_string().contains("a broken lamp"));
    let streamed = json!({ "assistant_id": "g", "command": { "resume": approving(&paused) } });
    fay.post(&format!("{thread}/runs/stream"), streamed).await.refused(403, "Read");
    rex.resume(&thread, "g", approving(&paused)).await.refused(409, "finance");
    assert_eq!(fay.resume(&thread, "g", approving(&paused)).await.ok(), json!({}));

    let state = rex.state(&thread).await;
    let thanks = answering(&state["interrupts"][0], json!({ "approve": true }));
    assert_eq!(
        (&state["values"]["paid"], inbox(&fay).await, inbox(&rex).await),
        (&json!(240), 0, 1)
    );
    assert_eq!(fay.get(&evidence).await.ok()["fields"], json!([]));
    let next = format!("/console/api{thread}/questions/{}", text(&state["interrupts"][0]["id"]));
    fay.get(&next).await.refused(403, "Read");
    fay.resume(&thread, "g", thanks.clone()).await.refused(403, "Read");
    fay.post(&format!("/console/api{thread}/answers"), thanks.clone()).await.refused(403, "Answer");
    rex.send("DELETE", &thread, "").await.refused(403, "Delete");
    assert_eq!(rex.resume(&thread, "g", thanks).await.ok()["paid"], 240);
}

#[tokio::test(start_paused = true)]
async fn whoever_answers_by_role_is_not_shown_what_another_said_of_the_run() {
    let gates = parallel(&["n"], async |cx| {
        let ask = |name| {
            let finance = state_core::Approvers::any().with_role("finance");
            cx.approve_with(name, 1, state_core::GatePolicy::new().approvers(finance))
        };
        let _ = futures_util::future::try_join(ask("first"), ask("second")).await?;
        Ok(String::new())
    });
    let api = claims(|server| server.graph("two", gates));
    let (ana, fay) = (api.by("ana"), api.by("fay"));
    let thread = ana.thread().await;
    let paused = ana.wait(&thread, "two", json!({})).await;
    for (index, note) in ["secret", "plain"].into_iter().enumerate() {
        let resume = answering(&paused["__interrupt__"][index], json!({ "approve": true }));
        let body = json!({
            "assistant_id": "two", "command": { "resume": resume },
            "metadata": { "note": note }, "config": { "tags": [note] },
        });
        let run = fay.post(&format!("{thread}/runs"), body).await.ok();
        assert!(!run.to_string().contains("secret"), "{run}");
    }
    assert!(json!(ana.runs(&thread).await).to_string().contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn memory_and_edits_as_an_owner_need_to_be_allowed() {
    let own_threads =
        async |attempt: state_server::Attempt| attempt.creator == Some(attempt.identity.name);
    let item = json!({ "namespace": ["notes"], "key": "k", "value": {} });
    let edits = [
        json!({ "as_node": "gate", "values": { "paid": 9 } }),
        json!({ "as_node": "gate" }),
        json!({ "as_node": "thank", "values": { "marks": { "thank": 1 } } }),
    ];
    for api in [claims(|server| server), claims(|server| server.authorize(own_threads))] {
        let (ana, thread) = (api.by("ana"), api.by("ana").thread().await);
        ana.wait(&thread, "g", json!({})).await;
        for edit in edits.clone() {
            ana.post(&format!("{thread}/state"), edit).await.refused(403, "EditAsOwner");
        }
        ana.post(&format!("{thread}/state"), json!({ "values": { "note": "x" } })).await.ok();

        api.threads.memory(["notes"]).create("k", json!("secret")).await.unwrap();
        ana.send("PUT", "/store/items", &item).await.refused(403, "WriteMemory");
        ana.get("/store/items?namespace=notes&key=k").await.refused(403, "ReadMemory");
        assert_eq!(ana.post("/store/items/search", json!({})).await.ok()["items"], json!([]));
    }
    let api = claims(|server| {
        server.allow(async |attempt| {
            attempt.node == Some("gate".into()) || attempt.namespace == ["notes"]
        })
    });
    let (ana, thread) = (api.by("ana"), api.by("ana").thread().await);
    ana.wait(&thread, "g", json!({})).await;
    api.by("bo").post(&format!("{thread}/state"), edits[0].clone()).await.refused(403, "Edit");
    ana.post(&format!("{thread}/state"), edits[0].clone()).await.ok();
    assert_eq!(ana.state(&thread).await["values"]["paid"], 9);
    ana.send("PUT", "/store/items", &item).await.ok();
}

#[tokio::test(start_paused = true)]
async fn nobody_steps_past_a_gate_for_others_or_claims_a_thread_of_the_programs() {
    let gate = parallel(&["pay"], async |cx| {
        let policy = state_core::GatePolicy::new()
            .approvers(state_core::Approvers::any().with_role("finance"));
        Ok(cx.approve_with("pay", 240, policy).await??.by().into())
    });
    let api = claims(|server| server.graph("gate", gate));
    let (ana, thread) = (api.by("ana"), api.by("ana").thread().await);
    ana.wait(&thread, "gate", json!({})).await;
    ana.post(&format!("{thread}/state"), json!({ "as_node": "pay" }))
        .await
        .refused(403, "EditAsOwner");

    let id = "00000000-0000-4000-8000-000000000000";
    api.threads.journal(id).set_metadata(json!({ "note": "private" })).await.unwrap();
    ana.post("/threads", json!({ "thread_id": id })).await.refused(403, "Read");
}

#[tokio::test(start_paused = true)]
async fn whatever_is_open_ends_soon_after_its_reader_loses_access() {
    for loses_token in [true, false] {
        let has_access = Arc::new(AtomicBool::new(true));
        let (has_token, has_right) = (has_access.clone(), has_access.clone());
        let slow = parallel(&["talk"], async |cx| {
            sleep(40_000).await;
            cx.emit("secret").await?;
            Ok("secret".into())
        });
        let api = serving(|server| {
            let is_known = move || !loses_token || has_token.load(SeqCst);
            server
                .graph("g", slow)
                .authenticate(move |_| ready(is_known().then(|| Identity::new("ana"))))
                .authorize(move |_| ready(loses_token || has_right.load(SeqCst)))
        });
        let thread = api.thread().await;
        let run = api.start(&thread, json!({ "assistant_id": "g", "input": {} })).await;
        let open = [
            api.open("GET", &format!("{run}/stream?stream_mode=custom"), "").await,
            api.open("GET", &format!("{run}/join"), "").await,
            api.open("POST", &format!("{thread}/stream/events"), json!({ "channels": ["values"] }))
                .await,
            api.open("POST", "/ag-ui/g", json!({ "threadId": "t", "runId": "1" })).await,
        ];
        let reads =
            open.map(|open| tokio::spawn(axum::body::to_bytes(open.into_body(), usize::MAX)));
        sleep(21_000).await;
        assert!(reads.iter().all(|read| !read.is_finished()));
        has_access.store(false, SeqCst);
        sleep(10_000).await;
        for (read, says_why) in reads.into_iter().zip([true, true, false, true]) {
            assert!(read.is_finished());
            let text = String::from_utf8(read.await.unwrap().unwrap().into()).unwrap();
            assert_eq!(
                (text.contains("secret"), text.contains("forbidden")),
                (false, says_why),
                "{text}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_person_and_no_tenant_takes_all_the_streams() {
    let api = serving(|server| {
        server.max_streams(24).authenticate(async |request| {
            let (tenant, name) = request.headers.get("x-user")?.to_str().ok()?.split_once('/')?;
            Some(Identity::new(name).of_tenant(tenant))
        })
    });
    let take_all = async |person: &str| {
        let (client, mut open) = (api.with("x-user", person), Vec::new());
        let path = "/threads/00000000-0000-4000-8000-000000000000/stream/events";
        loop {
            match client.open("POST", path, json!({ "channels": [] })).await {
                refused if refused.status() == 429 => return open,
                stream => open.push(stream),
            }
        }
    };
    let mut held = Vec::new();
    for person in ["a/ana", "a/bo", "a/cy", "a/di", "b/ana"] {
        held.push(take_all(person).await);
    }
    assert_eq!(Vec::from_iter(held.iter().map(Vec::len)), [8, 3, 1, 0, 4]);
    held.clear();
    assert_eq!(take_all("a/di").await.len(), 8);
}
