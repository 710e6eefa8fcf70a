//! The three protocols of events.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::kit::*;

fn events(frames: &[Frame]) -> String {
    Vec::from_iter(frames.iter().map(|frame| frame.event.split(':').next().unwrap())).join(" ")
}

fn data<'a>(frames: &'a [Frame], event: &'a str) -> impl Iterator<Item = &'a Value> {
    frames.iter().filter(move |frame| frame.event == event).map(|frame| &frame.data)
}

async fn streamed(api: &Client, thread: &str, mut body: Value) -> Frames {
    body["stream_mode"] = json!(["values", "updates", "messages-tuple", "custom"]);
    api.stream("POST", &format!("{thread}/runs/stream"), body).await
}

#[tokio::test(start_paused = true)]
async fn a_reply_comes_word_by_word_under_the_id_that_it_is_stored_with() {
    let api = demo();
    let frames = streamed(
        &api,
        &api.thread().await,
        json!({ "assistant_id": "echo", "input": says("a b") }),
    )
    .await
    .all()
    .await;
    assert_eq!(
        events(&frames),
        "metadata values messages messages messages messages messages updates values"
    );
    assert_eq!(
        each(data(&frames, "messages"), "/0/content"),
        json!(["you ", "said: ", "a ", "b", ""])
    );
    assert_eq!(frames[6].data[0]["response_metadata"]["finish_reason"], "stop");
    let stored = &frames[8].data["messages"][1];
    assert!(
        data(&frames, "messages")
            .all(|tuple| tuple[0]["id"] == stored["id"] && tuple[1]["langgraph_node"] == "reply")
    );
    assert_eq!(frames[7].data, json!({ "reply": { "messages": [stored] } }));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_rejoins_gets_exactly_what_followed() {
    let api = demo();
    let thread = api.thread().await;
    let mut bodies = vec![json!({ "assistant_id": "agent", "input": says("refund 240") })];
    let mut runs = Vec::new();
    while let Some(body) = bodies.pop() {
        let stream = streamed(&api, &thread, body).await;
        let (location, frames) = (stream.location.clone(), stream.all().await);
        let last = &frames.last().unwrap().data;
        bodies.extend(
            last.get("__interrupt__").map(
                |_| json!({ "assistant_id": "agent", "command": { "resume": approving(last) } }),
            ),
        );
        runs.push((location, frames));
    }
    assert_eq!(
        events(&runs[0].1),
        "metadata values messages messages messages updates values updates values"
    );
    assert_eq!(contents(&runs[1].1.last().unwrap().data)[3], "Here is what happened: paid 240");
    for (location, frames) in runs {
        let ids = ["-1".to_owned()].into_iter().chain(frames.iter().map(|frame| frame.id.clone()));
        for (seen, id) in ids.enumerate() {
            assert_eq!(
                api.with("last-event-id", &id)
                    .stream("GET", &location, json!({}))
                    .await
                    .all()
                    .await,
                frames[seen..]
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_run_is_replayed_whole_and_a_late_join_gets_only_news() {
    let chatty = Graph::<Desk>::builder().node("lap", async |state, cx| {
        for part in 0..if state.log.len() == 50 { 80 } else { 1 } {
            cx.emit(part).await?;
            sleep(20).await;
        }
        Ok(desk::Log(state.log.len().to_string()))
    });
    let chatty = chatty
        .edge(START, "lap")
        .route("lap", ["lap", END], |state| if state.log.len() < 100 { "lap" } else { END });
    let api = serving(|server| server.graph("chatty", chatty.build().unwrap()));
    let live =
        streamed(&api, &api.thread().await, json!({ "assistant_id": "chatty", "input": {} })).await;
    let location = live.location.clone();
    let late = async {
        sleep(3_000).await;
        api.stream("GET", &location, json!({})).await.all().await
    };
    let (live, late) = tokio::join!(live.all(), late);
    assert_eq!((data(&live, "custom").count(), data(&live, "values").count()), (179, 101));
    assert_eq!(
        api.with("last-event-id", "-1").stream("GET", &location, json!({})).await.all().await,
        live
    );
    assert!(
        (2..live.len() / 2).contains(&late.len()) && live.ends_with(&late[1..]),
        "{}",
        late.len()
    );
}

#[derive(State, Clone, Default)]
struct Talk {
    #[reducer(messages)]
    messages: Vec<Message>,
}

#[tokio::test(start_paused = true)]
async fn a_retry_does_not_send_its_words_twice() {
    let attempts = Arc::new(AtomicU32::new(0));
    let graph = Graph::<Talk>::builder().node("say", move |_, cx: NodeContext| {
        let is_first = attempts.fetch_add(1, SeqCst) == 0;
        async move {
            for text in if is_first { &["é o", "ne "][..] } else { &["é ", "one t", "wo"] } {
                cx.emit(json!({ "type": "delta", "message_id": "m", "text": text })).await?;
            }
            if is_first {
                Err("bad luck".into())
            } else {
                Ok(talk::Messages(Message::assistant("é one two!").with_id("m")))
            }
        }
    });
    let graph =
        graph.edge(START, "say").edge("say", END).retry("say", state_core::Retry::attempts(2));
    let api = serving(|server| server.graph("talk", graph.build().unwrap()));
    let frames =
        streamed(&api, &api.thread().await, json!({ "assistant_id": "talk", "input": {} }))
            .await
            .all()
            .await;
    assert_eq!(
        each(data(&frames, "messages"), "/0/content"),
        json!(["é o", "ne ", "t", "wo", "!", ""])
    );
}

#[tokio::test(start_paused = true)]
async fn a_subgraphs_events_come_only_when_asked_for_and_under_its_name() {
    let inner = parallel(&["inner"], async |cx| Ok(cx.emit("deep").await.map(|()| "in".into())?));
    let outer = parallel(&["outer|\n"], move |cx| {
        let call = cx.call("k", &inner, ());
        async { Ok(call.await?.log.concat()) }
    });
    let api = serving(|server| server.graph("nested", outer));
    let run = async |subgraphs| {
        let body = json!({ "assistant_id": "nested", "input": {}, "stream_subgraphs": subgraphs });
        streamed(&api, &api.thread().await, body).await.all().await
    };
    assert_eq!(events(&run(false).await), "metadata values updates values");
    let frames = run(true).await;
    assert_eq!(
        events(&frames).replace("|outer_\\n", "|o"),
        "metadata values values|o custom|o updates|o values|o updates values"
    );
    assert_eq!(frames[4].data, json!({ "inner": { "log": ["in"] } }));
}

#[tokio::test(start_paused = true)]
async fn a_threads_stream_is_the_same_on_every_connection_and_asks_only_what_is_open() {
    let api = demo();
    let thread = api.thread().await;
    let channels = ["values", "checkpoints", "lifecycle", "input", "messages", "tools"];
    let listen = async |body| api.stream("POST", &format!("{thread}/stream/events"), body).await;
    let has =
        |event: &'static str| move |frame: &Frame| frame.data["params"]["data"]["event"] == event;
    let command = async |id: u32, method: &str, params| {
        api.post(
            &format!("{thread}/commands"),
            json!({ "id": id, "method": method, "params": params }),
        )
        .await
        .ok()
    };

    let mut live = listen(json!({ "channels": channels })).await;
    command(1, "run.start", json!({ "assistant_id": "agent", "input": says("refund 240") })).await;
    let mut seen = live.until(has("interrupted")).await;
    let asked = data(&seen, "input.requested").next().unwrap()["params"]["data"].clone();
    let respond = |digest: &Value| json!({ "interrupt_id": asked["interrupt_id"], "response": { "digest": digest, "approve": true } });
    assert_eq!(
        command(2, "input.respond", respond(&json!("stale"))).await["error"],
        "no_such_interrupt"
    );
    for _ in 0..2 {
        assert_eq!(
            command(3, "input.respond", respond(&asked["payload"]["digest"])).await["type"],
            "success"
        );
    }
    seen.extend(live.until(has("completed")).await);
    assert_eq!(
        each(data(&seen, "lifecycle"), "/params/data/event"),
        json!(["running", "interrupted", "running", "completed"])
    );
    assert_eq!(
        each(data(&seen, "tools"), "/params/data/event"),
        json!(["tool-started", "tool-finished"])
    );
    assert_eq!(
        each(data(&seen, "input.answered"), "/params/data/interrupt_ids"),
        json!([[asked["interrupt_id"]]])
    );
    assert!(seen.is_sorted_by(|a, b| a.data["seq"].as_u64() < b.data["seq"].as_u64()));

    // A page that is opened later needs only the latest states.
    let mut older_states = data(&seen, "values").count() - 2;
    seen.retain(|frame| {
        let is_older_state = frame.event == "values" && older_states > 0;
        older_states -= usize::from(is_older_state);
        frame.event != "input.requested" && !is_older_state
    });
    assert_eq!(listen(json!({ "channels": channels })).await.until(has("completed")).await, seen);
    let mut rest = listen(json!({ "channels": ["lifecycle"], "since": seen[0].data["seq"] })).await;
    assert_eq!(
        rest.until(has("completed")).await,
        Vec::from_iter(seen.into_iter().skip(1).filter(|frame| frame.event == "lifecycle"))
    );

    // Its input is refused at the commit, so it never has a step.
    command(4, "run.start", json!({ "assistant_id": "agent", "input": { "messages": [{ "type": "remove", "id": "none" }] } })).await;
    assert_eq!(events(&rest.until(has("failed")).await), "lifecycle lifecycle");
    assert_eq!(command(5, "state.fork", json!({})).await["error"], "unknown_command");
}

#[tokio::test(start_paused = true)]
async fn a_late_reader_is_told_of_expired_events_and_can_join_a_pruned_run() {
    let api = demo();
    let (thread, body) =
        (api.thread().await, json!({ "assistant_id": "echo", "input": says("hi") }));
    let run = api.start(&thread, body).await;
    api.join(&run).await;
    let has_missed = async |mode: &str| {
        let frames = api
            .with("last-event-id", "-1")
            .stream("GET", &format!("{run}/stream?stream_mode={mode}"), json!({}))
            .await;
        frames.all().await.iter().any(|frame| frame.event == "missed")
    };
    assert!(!has_missed("messages-tuple").await);
    sleep(3_700_000).await;
    let latest = api.wait(&thread, "echo", says("again")).await;
    assert_eq!((has_missed("messages-tuple").await, has_missed("values").await), (true, false));

    api.threads.journal(&thread["/threads/".len()..]).prune(1).await.unwrap();
    assert_eq!(api.join(&run).await, latest);
}

#[derive(State, Clone, Default)]
struct Renamed {
    #[reducer(append)]
    lines: Vec<String>,
}

#[tokio::test(start_paused = true)]
async fn an_old_run_is_shown_under_the_names_of_today() {
    let old = serving(|server| server.graph("g", parallel(&["n"], async |_| Ok("old".into()))));
    let thread = old.thread().await;
    let run = old.start(&thread, json!({ "assistant_id": "g", "input": {} })).await;
    old.join(&run).await;
    let graph =
        Graph::<Renamed>::builder().node("n", async |_, _| Ok(())).edge(START, "n").edge("n", END);
    let graph = graph.migrate(state_core::Migration::rename_field("log", "lines")).build().unwrap();
    let new = old.routed_to(Server::new(&old.threads).graph("g", graph));
    let values = json!({ "lines": ["old"] });
    assert_eq!(new.join(&run).await, values);
    let path = format!("{run}/stream?stream_mode=values&stream_mode=updates");
    let frames = new.with("last-event-id", "-1").stream("GET", &path, json!({})).await.all().await;
    assert_eq!(
        each(frames[frames.len() - 2..].iter().map(|frame| &frame.data), ""),
        json!([{ "n": values }, values])
    );
    assert!(
        new.get(&format!("/console/api{thread}")).await.ok()["steps"].to_string().contains("old")
    );
}

#[tokio::test(start_paused = true)]
async fn a_threads_stream_waits_for_a_worker_that_fits() {
    let graph = || parallel(&["n"], async |cx| Ok(cx.ask("k", "?").await?));
    let first = serving(|server| server.graph("g", graph()));
    let (thread, threads) = (first.thread().await, first.threads.clone());
    first.wait(&thread, "g", json!({})).await;
    drop(first);
    let unfit = Client::of(threads.clone(), |server| {
        server.graph("g", parallel(&["other"], async |_| Ok(String::new())))
    });
    unfit.start(&thread, json!({ "assistant_id": "g", "command": { "resume": "answered" } })).await;
    let mut frames = unfit
        .stream(
            "POST",
            &format!("{thread}/stream/events"),
            json!({ "channels": ["lifecycle", "values"] }),
        )
        .await;
    let told = tokio::spawn(async move {
        frames.until(|frame| frame.data.to_string().contains("answered")).await
    });
    sleep(20_000).await;
    assert!(text(&unfit.get(&thread).await.ok()["waiting"]).contains("a worker that can take it"));
    let _fit = Client::of(threads, |server| server.graph("g", graph()));
    assert!(
        told.await.unwrap().iter().all(|frame| frame.data["params"]["data"]["event"] != "failed")
    );
}

#[tokio::test(start_paused = true)]
async fn a_brief_and_the_notes_of_researchers_are_not_streamed_as_the_assistants_words() {
    let api = demo();
    let thread = api.thread().await;
    let paused = api.wait(&thread, "research", says("Tea or coffee?")).await;
    assert_eq!(paused["__interrupt__"][0]["value"]["schema"]["type"], "string");
    let body = json!({ "assistant_id": "research", "command": { "resume": "Speed." }, "stream_mode": "messages-tuple", "stream_subgraphs": true });
    let frames = api.stream("POST", &format!("{thread}/runs/stream"), body).await.all().await;
    let said =
        frames.iter().map(|frame| &frame.data[0]).filter(|message| message["type"] != "tool");
    assert_eq!(String::from_iter(said.filter_map(|message| message["content"].as_str())), "");
    assert!(frames.len() > 4);
    assert_eq!(
        api.state(&thread).await["values"]["report"]["answer"],
        "Tea, which comes in 3 days."
    );
}
