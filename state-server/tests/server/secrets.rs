//! No route gives a client what a secret has reached.

use state_core::{Migration, OldThread};

use crate::kit::*;

const PIN: &str = "pin-4711";

#[derive(State, Clone, Default)]
#[state(check = is_short)]
struct Account {
    note: String,
    #[state(secret)]
    #[owner("load")]
    pin: String,
    #[reducer(append)]
    copies: Vec<String>,
    #[owner("mask")]
    masked: String,
}

fn is_short(account: &Account) -> Result<(), String> {
    if account.note.len() < 5 { Ok(()) } else { Err(format!("too long for {}", account.pin)) }
}

/// `leak` tries every way out, and then fails.
fn graph() -> Graph<Account> {
    let inner = parallel(&["inner"], async |cx| Ok(cx.emit(PIN).await.map(|()| PIN.into())?));
    let called = inner.clone();
    let leak = move |seen: Reads<account::Pin>, cx: NodeContext| {
        let called = called.clone();
        async move {
            cx.emit(seen.pin()).await?;
            cx.call("inner", &called, desk::Log(seen.pin().clone())).await?;
            let _ = cx.approve(seen.pin(), seen.pin().clone()).await?;
            NodeResult::<()>::Err(format!("{} was refused", seen.pin()).into())
        }
    };
    Graph::builder()
        .node_reading(account::owner::Load, async |_: Reads<(), Account>, _| {
            Ok(account::Pin(PIN.into()))
        })
        .node_reading("copy", async |seen: Reads<account::Pin>, _| {
            Ok(account::Copies(seen.pin().clone()))
        })
        .node_reading(account::owner::Mask, async |seen: Reads<account::Pin>, cx: NodeContext| {
            cx.emit(seen.pin()).await?;
            Ok(account::Masked("*".repeat(seen.pin().len())))
        })
        .redacts("mask", "it gives only the length")
        .node_reading("leak", leak)
        .subgraph("leak", &inner)
        .edge(START, "load")
        .edge("load", "copy")
        .edge("copy", "mask")
        .edge("mask", "leak")
        .edge("leak", END)
        .build()
        .unwrap()
}

fn guarded(server: Server) -> Server {
    let people =
        [("ana", Identity::new("ana")), ("rex", Identity::new("rex").with_roles(["support"]))];
    let plain = Graph::<Account>::builder()
        .node(account::owner::Load, async |_, _| Ok(()))
        .node(account::owner::Mask, async |_, _| Ok(()));
    let plain = plain.edge(START, "load").edge("load", "mask").edge("mask", END).build().unwrap();
    server.graph("bank", graph()).graph("plain", plain).bearer_tokens(people).reviewers("support")
}

async fn all_that_is_shown(client: &Client, thread: &str) -> String {
    let (id, mut shown) =
        (thread.trim_start_matches("/threads/"), vec![json!(client.history(thread).await)]);
    for path in [
        thread.into(),
        format!("{thread}/state"),
        format!("/console/api/threads/{id}"),
        "/console/api/inbox".into(),
    ] {
        shown.push(client.get(&path).await.ok());
    }
    for run in client.runs(thread).await {
        let run = format!("{thread}/runs/{}", text(&run["run_id"]));
        shown.extend([client.get(&run).await.ok(), client.join(&run).await]);
        let frames = client
            .with("last-event-id", "-1")
            .stream("GET", &format!("{run}/stream"), Value::Null)
            .await
            .all()
            .await;
        shown.extend(frames.into_iter().map(|frame| frame.data));
    }
    for run in client.threads.journal(id).runs(None, 10).await.unwrap() {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": { "id": format!("{}:{id}", run.id) } });
        shown.push(client.post("/a2a/bank", request).await.ok()["result"]["status"].take());
    }
    json!(shown).to_string()
}

async fn start(client: &Client) -> String {
    let thread = client.thread().await;
    let body = json!({ "assistant_id": "bank", "input": {}, "stream_mode": ["values", "updates", "custom"], "stream_subgraphs": true });
    client.join(&client.start(&thread, body).await).await;
    thread
}

#[tokio::test(start_paused = true)]
async fn a_secret_is_in_no_field_event_question_or_error() {
    let server = serving(guarded);
    let (ana, rex) = (server.by("ana"), server.by("rex"));
    let thread = start(&ana).await;
    let shown = all_that_is_shown(&ana, &thread).await;
    assert!(
        !shown.contains(PIN) && shown.contains("********") && shown.contains("INPUT_REQUIRED"),
        "{shown}"
    );

    let waiting = ana.get(&thread).await.ok()["waiting"].take();
    assert_eq!(waiting, "it waits for an answer to `withheld`");

    let asked = &rex.state(&thread).await["interrupts"][0];
    assert_eq!(asked["value"]["payload"], PIN, "a reviewer must see the call");
    assert!(!shown.contains(&text(&asked["value"]["digest"])));
    let approval = answering(asked, json!({ "approve": true }));
    ana.resume(&thread, "bank", approval.clone()).await.refused(403, "may hold a secret");
    assert!(
        text(&rex.resume(&thread, "bank", approval).await.ok()["__error__"]["message"])
            .contains("withheld")
    );
    assert!(!all_that_is_shown(&ana, &thread).await.contains(PIN));

    ana.post(
        &format!("{thread}/runs/wait"),
        json!({ "assistant_id": "bank", "input": {}, "multitask_strategy": "interrupt" }),
    )
    .await
    .ok();
    let shown = all_that_is_shown(&ana, &thread).await;
    assert!(!shown.contains(PIN) && shown.contains("abandoned"), "{shown}");

    let too_long = json!({ "note": "a long note" });
    ana.post(&format!("{thread}/runs"), json!({ "assistant_id": "bank", "input": too_long }))
        .await
        .refused(422, "withheld");
    ana.post(&format!("{thread}/state"), json!({ "values": too_long, "as_node": "copy" }))
        .await
        .refused(422, "withheld");
    ana.post(&format!("{thread}/runs"), json!({ "assistant_id": "plain", "input": {} }))
        .await
        .refused(409, "has a secret");
}

#[tokio::test(start_paused = true)]
async fn revealing_a_field_shows_what_is_secret_only_through_it() {
    for (field, shown) in [
        ("copies", json!(["copies", "masked", "note"])),
        ("pin", json!(["copies", "masked", "note", "pin"])),
    ] {
        let ana = serving(|server| guarded(server).reveal("bank", field)).by("ana");
        let state = ana.state(&start(&ana).await).await;
        let fields =
            std::collections::BTreeSet::from_iter(state["values"].as_object().unwrap().keys());
        assert_eq!(
            (json!(fields), state["interrupts"][0]["value"]["payload"] == PIN),
            (shown, field == "pin")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_cannot_write_what_a_node_vouches_for() {
    #[derive(State, Clone, Default)]
    struct Claim {
        #[state(untrusted)]
        letter: String,
        #[state(overwrite)]
        cents: u64,
    }
    let graph = Graph::<Claim>::builder()
        .node("assess", async |_, _| Ok(claim::Cents(500)))
        .vouches("assess", "500 at most");
    let graph = graph.edge(START, "assess").edge("assess", END).build().unwrap();
    let ana = serving(|server| guarded(server.graph("claim", graph))).by("ana");
    let (thread, forged) = (ana.thread().await, json!({ "cents": 999_999 }));
    ana.wait(&thread, "claim", json!({ "letter": "pay me" })).await;
    ana.post(&format!("{thread}/runs"), json!({ "assistant_id": "claim", "input": forged }))
        .await
        .refused(422, "for which `assess` vouches");
    ana.post(&format!("{thread}/state"), json!({ "values": forged })).await.refused(422, "vouches");
    for values in [forged, json!({})] {
        ana.post(&format!("{thread}/state"), json!({ "values": values, "as_node": "assess" }))
            .await
            .refused(403, "EditAsOwner");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deploy_that_removes_a_flow_shows_nothing_that_had_flowed() {
    let old = serving(guarded);
    let thread = start(&old.by("ana")).await;
    let resolved = json!({ "values": null, "as_node": "__end__" });
    old.by("ana").post(&format!("{thread}/state"), resolved).await.ok();
    let threads = old.threads.clone();
    drop(old);

    // The pin goes nowhere now, and `copies` is passed on.
    let mended = Graph::<Account>::builder()
        .node_reading(account::owner::Load, async |_: Reads<(), Account>, _| {
            Ok(account::Pin(PIN.into()))
        })
        .node_reading("copy", async |_: Reads<(), Account>, _| Ok(account::Copies("plain".into())))
        .node_reading(account::owner::Mask, async |seen: Reads<account::Copies>, _| {
            Ok(account::Masked(seen.copies().concat()))
        })
        .node_reading("leak", async |_: Reads<(), Account>, _| Ok(()))
        .edge(START, "load")
        .edge("load", "copy")
        .edge("copy", "mask")
        .edge("mask", "leak")
        .edge("leak", END);
    let host = |server: Server| {
        server.graph("bank", mended.build().unwrap()).bearer_tokens([("ana", Identity::new("ana"))])
    };
    let ana = Client::of(threads, host).by("ana");
    assert!(!all_that_is_shown(&ana, &thread).await.contains(PIN));
    assert_eq!(ana.wait(&thread, "bank", json!({ "note": "hi" })).await, json!({ "note": "hi" }));
    let copy = ana.post(&format!("{thread}/copy"), json!({})).await.ok();
    for thread in [thread, format!("/threads/{}", text(&copy["thread_id"]))] {
        assert!(!all_that_is_shown(&ana, &thread).await.contains(PIN));
    }
    assert_eq!(ana.wait(&ana.thread().await, "bank", json!({})).await["masked"], "plain");
}

#[tokio::test(start_paused = true)]
async fn a_deploy_that_adds_a_reader_of_a_revealed_field_withholds_nothing_more() {
    let host = |nodes: &'static [&'static str]| {
        let emit =
            async |seen: Reads<account::Pin>, cx: NodeContext| Ok(cx.emit(seen.pin()).await?);
        let graph = Graph::<Account>::builder()
            .node_reading(account::owner::Load, async |_: Reads<(), Account>, _| {
                Ok(account::Pin(PIN.into()))
            })
            .node_reading(account::owner::Mask, async |_: Reads<(), Account>, _| Ok(()))
            .edge(START, "load")
            .edge("load", "mask");
        let graph = nodes.iter().fold(graph, |graph, node| {
            graph.node_reading(*node, emit).edge("mask", *node).edge(*node, END)
        });
        move |server: Server| server.graph("bank", graph.build().unwrap()).reveal("bank", "pin")
    };
    let old = serving(host(&["one"]));
    let (thread, threads) = (start(&old).await, old.threads.clone());
    drop(old);
    let body = json!({ "assistant_id": "bank", "input": {}, "stream_mode": "custom" });
    let new = Client::of(threads, host(&["one", "two"]));
    let frames = new.stream("POST", &format!("{thread}/runs/stream"), body).await.all().await;
    assert_eq!(frames.iter().filter(|frame| frame.data == PIN).count(), 2);
}

/// What a client gets of a thread with a pin, once these migrations are deployed and after one more run.
async fn after_migrations(migrations: Vec<Migration>, revealed: Option<&str>) -> Value {
    let graph = |migrations: Vec<Migration>| {
        let graph = Graph::<Account>::builder()
            .node_reading(account::owner::Load, async |_: Reads<(), Account>, _| {
                Ok(account::Pin(PIN.into()))
            })
            .node_reading(account::owner::Mask, async |_: Reads<(), Account>, _| Ok(()));
        let graph = graph.edge(START, "load").edge("load", "mask").edge("mask", END);
        migrations.into_iter().fold(graph, |graph, next| graph.migrate(next)).build().unwrap()
    };
    let old = serving(|server| server.graph("bank", graph(Vec::new())));
    let (thread, threads) = (old.thread().await, old.threads.clone());
    old.wait(&thread, "bank", json!({ "note": "hi" })).await;
    drop(old);
    let new = Client::of(threads, |server| {
        let server = server.graph("bank", graph(migrations));
        revealed.into_iter().fold(server, |server, field| server.reveal("bank", field))
    });
    let values = new.state(&thread).await["values"].take();
    assert_eq!(all_that_is_shown(&new, &thread).await.contains(PIN), revealed.is_some());
    assert_eq!(new.wait(&thread, "bank", json!({})).await, values);
    assert_eq!(all_that_is_shown(&new, &thread).await.contains(PIN), revealed.is_some());
    values
}

#[tokio::test(start_paused = true)]
async fn a_migration_shows_nothing_that_it_has_made_of_a_secret_and_withholds_no_more() {
    let copy = Migration::to_version(2, |old| {
        let pin = old.state()["pin"].as_str().unwrap().to_owned();
        old.state().insert("masked".into(), format!("<{pin}>").into());
        Ok(())
    });
    let shout = Migration::to_version(3, |old| {
        old.state().insert("note".into(), "HI".into());
        Ok(())
    });
    let both = vec![copy, shout];
    assert_eq!(after_migrations(both.clone(), None).await, json!({ "note": "HI", "copies": [] }));
    assert_eq!(after_migrations(both, Some("masked")).await["masked"], format!("<{PIN}>"));

    let renames = vec![
        Migration::drop_field("masked"),
        Migration::rename_field("pin", "masked"),
        Migration::new_field("pin"),
    ];
    assert_eq!(after_migrations(renames, None).await, json!({ "note": "hi", "copies": [] }));
}

/// Pauses with `masked` in a saved write, a record and a Send's argument. Each then gets into `copies`.
fn midway(is_masked: bool, migration: Option<Migration>) -> Graph<Account> {
    async fn tell(what: String, cx: NodeContext) -> NodeResult<account::Copies> {
        cx.ask::<bool>("sure", "?").await?;
        cx.emit(&what).await?;
        Ok(account::Copies(what))
    }
    type Masked = Reads<account::Masked>;
    let mut graph = Graph::<Account>::builder()
        .node_reading(account::owner::Load, async |_: Reads<(), Account>, _| {
            Ok(account::Pin(PIN.into()))
        })
        .node_reading(account::owner::Mask, move |seen: Reads<account::Pin>, _| async move {
            Ok(account::Masked(if is_masked { "****".into() } else { seen.pin().clone() }))
        })
        .node_reading("save", async |seen: Masked, _| Ok(account::Copies(seen.masked().clone())))
        .node_reading("record", async |seen: Masked, cx: NodeContext| {
            tell(cx.once("keep", async { Ok(seen.masked().clone()) }).await?, cx).await
        })
        .worker("work", tell)
        .node_reading("end", async |_: Reads<(), Account>, _| Ok(()))
        .edge(START, "load")
        .edge("load", "mask")
        .edge("mask", "save")
        .edge("mask", "record")
        .map_reading("mask", |seen: Masked| [seen.masked().clone()], "work", "end")
        .edge("save", END)
        .edge("record", END)
        .edge("end", END);
    if is_masked {
        graph = graph.redacts("mask", "it gives only stars");
    }
    migration.into_iter().fold(graph, |graph, next| graph.migrate(next)).build().unwrap()
}

fn place<'a>(old: &'a mut OldThread, name: &str) -> &'a mut Value {
    match name {
        "saved write" => old.saved_writes("copies").next(),
        "record" => old.recorded("record", "keep").next(),
        "argument" => old.args("work").next(),
        field => old.state().get_mut(field),
    }
    .unwrap()
}

/// Finishes a paused thread after a migration has copied one place to another. Yields all that a
/// client is shown, and the stored state.
async fn after_copying(is_masked: bool, from: &'static str, to: &'static str) -> (String, Value) {
    let old = serving(|server| server.graph("bank", midway(is_masked, None)));
    let (thread, threads) = (old.thread().await, old.threads.clone());
    old.wait(&thread, "bank", json!({ "note": "hi" })).await;
    drop(old);
    let journal = threads.journal(thread.trim_start_matches("/threads/"));
    for question in journal.pending_questions().await.unwrap() {
        let answer = Answer::json("ana", json!(true));
        journal.answer(&question.id, &question.digest, answer).await.unwrap();
    }
    let copy = Migration::to_version(2, move |old| {
        // The state's check wants a short note.
        let end = text(place(old, from)).trim_start_matches("pin-").to_owned();
        *place(old, to) = if to == "note" { end.into() } else { place(old, from).clone() };
        Ok(())
    });
    let new = Client::of(threads, |server| server.graph("bank", midway(is_masked, Some(copy))));
    let resume = json!({ "assistant_id": "bank", "stream_mode": ["values", "updates", "custom"] });
    new.join(&new.start(&thread, resume).await).await;
    (all_that_is_shown(&new, &thread).await, journal.view(None).await.unwrap().state.into())
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_a_migration_moves_into_or_out_of_the_open_step_is_withheld() {
    for place in ["saved write", "record", "argument"] {
        let (shown, state) = after_copying(true, "pin", place).await;
        assert!(state["copies"].to_string().contains(PIN), "{place}: {state}");
        assert!(!shown.contains(PIN), "{place}: {shown}");

        let (shown, state) = after_copying(false, place, "note").await;
        assert_eq!(state["note"], "4711", "{place}");
        assert!(!shown.contains(r#""4711""#), "{place}: {shown}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_migration_moves_into_or_out_of_the_open_step_is_shown_if_it_is_no_secret() {
    for place in ["saved write", "record", "argument"] {
        let (shown, state) = after_copying(true, "note", place).await;
        let copies = state["copies"].to_string();
        assert!(copies.contains("hi") && shown.contains(&copies), "{place}: {shown}");

        let (shown, _) = after_copying(true, place, "note").await;
        assert!(shown.contains(r#""note":"****""#), "{place}: {shown}");
    }
}

/// `tell` waits for an approval, and then emits and writes the pin or, in the old version, nothing of it.
fn teller(reads_pin: bool) -> Graph<Account> {
    async fn tell(what: &str, cx: &NodeContext) -> NodeResult<account::Copies> {
        let _ = cx.approve("tell", 1).await?;
        cx.emit(what).await?;
        sleep(5_000).await;
        Ok(account::Copies(what.into()))
    }
    let graph = Graph::<Account>::builder()
        .node_reading(account::owner::Load, async |_: Reads<(), Account>, _| {
            Ok(account::Pin(PIN.into()))
        })
        .node_reading(account::owner::Mask, async |_: Reads<(), Account>, _| Ok(()));
    let graph = match reads_pin {
        true => graph.node_reading("tell", async |seen: Reads<account::Pin>, cx: NodeContext| {
            tell(seen.pin(), &cx).await
        }),
        false => graph.node_reading("tell", async |_: Reads<(), Account>, cx: NodeContext| {
            tell("nothing", &cx).await
        }),
    };
    graph
        .edge(START, "load")
        .edge("load", "mask")
        .edge("mask", "tell")
        .edge("tell", END)
        .build()
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_old_copy_of_the_server_withholds_what_a_new_worker_lets_a_secret_reach() {
    let store = state_core::store::MemoryStore::default();
    let copy = |reads_pin| {
        Client::of(Threads::new(store.clone()), |server| server.graph("bank", teller(reads_pin)))
    };
    let first = copy(false);
    let thread = first.thread().await;
    let paused = first.wait(&thread, "bank", json!({})).await;
    let old = first.routed_to(Server::new(&first.threads).graph("bank", teller(false)));
    let old = old.without_worker();
    drop(first);

    // Each of these begins while the thread knows of no such flow.
    let modes = json!(["values", "updates", "custom"]);
    let resume = json!({ "assistant_id": "bank", "command": { "resume": approving(&paused) }, "stream_mode": modes });
    let run = old.start(&thread, resume).await;
    let of_run = old.stream("GET", &format!("{run}/stream"), Value::Null).await;
    let (path, channels) =
        (format!("{thread}/stream/events"), ["values", "updates", "custom", "lifecycle"]);
    let mut of_thread = old.stream("POST", &path, json!({ "channels": channels })).await;
    let deploy = async {
        sleep(100).await;
        let _new = copy(true);
        sleep(10_000).await;
    };
    let is_last = |frame: &Frame| frame.data["params"]["data"]["event"] == "completed";
    let (_, joined, of_run, of_thread) =
        tokio::join!(deploy, old.join(&run), of_run.all(), of_thread.until(is_last));

    let journal = old.threads.journal(thread.trim_start_matches("/threads/"));
    assert_eq!(journal.view(None).await.unwrap().state["copies"], json!([PIN]));
    assert_eq!(joined, json!({ "note": "", "masked": "" }));
    for frames in [of_run, of_thread] {
        assert!(!format!("{frames:?}").contains(PIN), "{frames:#?}");
    }
    assert!(!all_that_is_shown(&old, &thread).await.contains(PIN));
}
