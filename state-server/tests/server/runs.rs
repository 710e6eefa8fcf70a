//! Starting, queueing, cancelling and repeating runs.

use crate::kit::*;

fn slow(strategy: &str, n: i64) -> Value {
    json!({ "assistant_id": "slow", "input": { "n": n }, "multitask_strategy": strategy })
}

#[tokio::test(start_paused = true)]
async fn runs_wait_their_turn_or_are_refused() {
    let api = demo();
    let thread = api.thread().await;
    let first = api.start(&thread, slow("enqueue", 7)).await;
    let second = api.start(&thread, slow("enqueue", 18)).await;
    api.post(&format!("{thread}/runs"), slow("reject", 0)).await.refused(409, "under way");
    api.post(&format!("{thread}/state"), json!({ "values": { "n": 1 } }))
        .await
        .refused(409, "under way");
    assert_eq!(
        (api.status(&second).await, api.status(&thread).await),
        ("pending".into(), "busy".into())
    );
    assert_eq!(
        api.join(&second).await["log"],
        json!(["tick 8", "tick 9", "tick 10", "tick 19", "tick 20"])
    );
    assert_eq!(api.join(&first).await["n"], 10);
    assert_eq!((api.runs(&thread).await.len(), api.status(&thread).await), (2, "idle".into()));
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_keeps_finished_steps_and_a_rollback_keeps_them_only_in_the_history() {
    for (strategy, log) in
        [("interrupt", json!(["tick 1", "tick 2", "tick 20"])), ("rollback", json!(["tick 20"]))]
    {
        let api = demo();
        let thread = api.thread().await;
        let first = api.start(&thread, slow("enqueue", 0)).await;
        sleep(500).await;
        assert_eq!(api.join(&api.start(&thread, slow(strategy, 19)).await).await["log"], log);
        match strategy {
            "interrupt" => assert_eq!(api.status(&first).await, "interrupted"),
            _ => api.get(&first).await.refused(404, "no run"),
        }
        let history = api.history(&thread).await;
        assert!(history.iter().any(|state| state["values"]["n"] == 2));
        assert!(history.iter().any(|state| state["metadata"]["abandoned"].is_object()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_run_goes_on_with_no_input_unless_it_was_rolled_back() {
    for (action, n, then) in [("interrupt", 2, 10), ("rollback", 0, 0)] {
        let api = demo();
        let thread = api.thread().await;
        let run = api.start(&thread, slow("enqueue", 0)).await;
        sleep(500).await;
        api.post(&format!("{run}/cancel?wait=1&action={action}"), json!({})).await.ok();
        assert_eq!(
            (api.state(&thread).await["values"]["n"].clone(), api.status(&thread).await),
            (json!(n), "idle".into())
        );
        assert_eq!(api.post(&format!("{run}/cancel"), json!({})).await.status, 404);
        assert_eq!(api.wait(&thread, "slow", Value::Null).await["n"], then);
    }
}

#[tokio::test(start_paused = true)]
async fn rolling_back_a_resume_leaves_the_runs_before_it() {
    let graph = Graph::<Desk>::builder()
        .node("first", async |_, _| Ok(desk::Log("first".into())))
        .node("ask", async |_, cx| Ok(desk::Log(cx.ask("word", "?").await?)))
        .node("last", async |_, _| {
            sleep(1_000).await;
            Ok(desk::Log("last".into()))
        });
    let graph =
        graph.edge(START, "first").edge("first", "ask").edge("ask", "last").edge("last", END);
    let api = serving(|server| server.graph("desk", graph.build().unwrap()));
    let thread = api.thread().await;
    api.wait(&thread, "desk", json!({})).await;
    let resumed =
        api.start(&thread, json!({ "assistant_id": "desk", "command": { "resume": "yes" } })).await;
    sleep(500).await;
    assert_eq!(api.state(&thread).await["values"]["log"], json!(["first", "yes"]));
    api.post(&format!("{resumed}/cancel?wait=1&action=rollback"), json!({})).await.ok();
    assert_eq!(api.state(&thread).await["values"]["log"], json!(["first"]));
    assert_eq!(each(&api.runs(&thread).await, "/status"), json!(["success"]));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_disconnects_cancels_its_run_only_if_it_said_so() {
    for (on_disconnect, status) in [("cancel", "interrupted"), ("continue", "success")] {
        let api = demo();
        let thread = api.thread().await;
        let body = json!({ "assistant_id": "slow", "input": {}, "on_disconnect": on_disconnect });
        api.stream("POST", &format!("{thread}/runs/stream"), body)
            .await
            .until(|frame| frame.data["n"] == 1)
            .await;
        sleep(5_000).await;
        assert_eq!(api.runs(&thread).await[0]["status"], status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_delayed_run_is_pending_until_its_time() {
    let api = demo();
    let run = api
        .start(
            &api.thread().await,
            json!({ "assistant_id": "echo", "input": says("hi"), "after_seconds": 30 }),
        )
        .await;
    sleep(29_000).await;
    assert_eq!(api.status(&run).await, "pending");
    assert_eq!(contents(&api.join(&run).await), json!(["hi", "you said: hi"]));
}

#[tokio::test(start_paused = true)]
async fn a_failed_run_is_an_error_and_is_tried_again_with_no_input() {
    let has_failed = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let flaky = parallel(&["flaky"], move |_| {
        let has_failed = has_failed.swap(true, std::sync::atomic::Ordering::SeqCst);
        async move { if has_failed { Ok("fine".into()) } else { Err("bad luck".into()) } }
    });
    let api = serving(|server| server.graph("flaky", flaky));
    let thread = api.thread().await;
    assert_eq!(api.wait(&thread, "flaky", json!({})).await["__error__"]["error"], "node_failed");
    assert!(text(&api.state(&thread).await["tasks"][0]["error"]).contains("bad luck"));
    assert_eq!(api.status(&thread).await, "error");
    assert_eq!(api.wait(&thread, "flaky", Value::Null).await["log"], json!(["fine"]));
    assert_eq!(each(&api.runs(&thread).await, "/status"), json!(["success", "error"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_key_is_one_run_one_thread_and_one_cron() {
    let api = demo();
    let (thread, keyed) = (api.thread().await, api.with("idempotency-key", "k"));
    let body = json!({ "assistant_id": "echo", "input": says("hi"), "schedule": null });
    let cron = json!({ "assistant_id": "echo", "schedule": "0 0 1 1 *" });
    for (path, body) in [
        (format!("{thread}/runs/wait"), body.clone()),
        ("/runs/wait".into(), body),
        ("/runs/crons".into(), cron),
    ] {
        let tries = (0..8).map(|_| (keyed.clone(), path.clone(), body.clone()));
        let tries = tries
            .map(|(api, path, body)| tokio::spawn(async move { api.post(&path, body).await.ok() }));
        let replies = futures_util::future::try_join_all(tries).await.unwrap();
        let same = |reply: &Value| (reply["messages"].clone(), reply["cron_id"].clone());
        assert!(replies.iter().all(|reply| same(reply) == same(&replies[0])), "{replies:?}");
    }
    assert_eq!(api.runs(&thread).await.len(), 1);
    assert_eq!(api.post("/runs/crons/count", json!({})).await.ok(), 1);
    assert_eq!(keyed.thread().await, keyed.thread().await);
    keyed
        .post(&format!("{thread}/runs"), json!({ "assistant_id": "echo", "input": says("bye") }))
        .await
        .refused(422, "another request");
}

#[tokio::test(start_paused = true)]
async fn a_repeated_command_is_one_run_and_a_later_one_is_another() {
    let (api, thread) = (demo(), "/threads/5c0e8e5e-6c1b-4b0e-9d5e-0d1f3a7b9c11");
    let send = async |id: u32| {
        let command = json!({ "id": id, "method": "run.start", "params": { "assistant_id": "echo", "input": says("hi") } });
        text(&api.post(&format!("{thread}/commands"), command).await.ok()["result"]["run_id"])
    };
    let first = send(1).await;
    sleep(30_000).await;
    assert_ne!(send(2).await, first);
    assert_eq!(send(1).await, first);
    sleep(31_000).await;
    assert_ne!(send(1).await, first);
    assert_eq!(api.runs(thread).await.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_thread_that_a_program_left_paused_is_served_too() {
    let asking = || parallel(&["ask"], async |cx| Ok(cx.ask("word", "?").await?));
    let api = serving(|server| server.graph("desk", asking()));
    assert!(asking().thread(&api.threads, "order/7").run(()).await.unwrap().paused().is_some());
    assert_eq!(
        each(
            &items(api.post("/threads/search", json!({ "status": "interrupted" })).await.ok()),
            "/thread_id"
        ),
        json!(["order/7"])
    );
    assert_eq!(
        api.resume("/threads/order%2F7", "desk", json!("yes")).await.ok()["log"],
        json!(["yes"])
    );
    api.post("/threads/order%2F7/runs", json!({ "assistant_id": "echo" }))
        .await
        .refused(409, "a thread of its own");
}

#[tokio::test(start_paused = true)]
async fn a_run_ends_at_a_pause_only_if_that_needs_a_person() {
    #[derive(State, Clone, Default)]
    struct Wait {
        on: String,
    }
    let hour = std::time::Duration::from_hours(1);
    let node = move |wait: Snapshot<Wait>, cx: NodeContext| async move {
        match &*wait.on {
            "signal" => cx.signal::<()>("k", "hook").await?,
            "sleep" => cx.sleep("k", hour).await?,
            _ => drop(cx.approve_within("k", (), hour).await?),
        }
        Ok(())
    };
    let graph = Graph::<Wait>::builder().node("n", node).edge(START, "n").edge("n", END);
    let api = serving(|server| server.graph("wait", graph.build().unwrap()));
    for (on, statuses) in [
        ("signal", ["running", "busy"]),
        ("sleep", ["running", "busy"]),
        ("approval", ["success", "interrupted"]),
    ] {
        let thread = api.thread().await;
        let run =
            api.start(&thread, json!({ "assistant_id": "wait", "input": { "on": on } })).await;
        sleep(1_000).await;
        assert_eq!([api.status(&run).await, api.status(&thread).await], statuses, "{on}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_in_quotes_is_the_same_key() {
    let api = demo();
    let (thread, run) =
        (api.thread().await, json!({ "assistant_id": "echo", "input": says("hi") }));
    let cron = json!({ "assistant_id": "echo", "schedule": "0 0 1 1 *" });
    let requests = [
        ("/threads", &json!({}), "thread_id"),
        ("/runs", &run, "run_id"),
        (&format!("{thread}/runs"), &run, "run_id"),
        ("/runs/crons", &cron, "cron_id"),
    ];
    for (path, body, id) in requests {
        let made = async |key| {
            api.with("idempotency-key", key).post(path, body.clone()).await.ok()[id].take()
        };
        let first = made(r#"k\1"#).await;
        assert_eq!(made(r#""k\\1""#).await, first);
        assert_ne!(made(r#""k2""#).await, first);
    }
    let keyed = |key| api.with("idempotency-key", key);
    for key in [r#""""#, r#""k1"#] {
        keyed(key).post("/threads", json!({})).await.refused(422, "pair of quotes");
    }
    keyed("a")
        .with("idempotency-key", "b")
        .post("/threads", json!({}))
        .await
        .refused(422, "more than one");
}
