//! Remote agents, on servers of our own and on one made with the official SDK.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::SystemTime;

use state_agent::A2a;
use state_core::{Control, Envelope, Queue, RunStatus, Worker};
use state_server::{Identity, Server};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;

use crate::kit::*;

async fn listen() -> (TcpListener, A2a) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/a2a/g", listener.local_addr().unwrap());
    (listener, A2a::new(&url).token("a long token"))
}

fn serve_on(listener: TcpListener, graph: Graph<Chat>) -> Threads {
    let threads = Threads::in_memory();
    let server = Server::new(&threads)
        .graph("g", graph)
        .bearer_tokens([("a long token", Identity::new("partner"))]);
    tokio::spawn(server.serve_on(listener, std::future::pending()));
    threads
}

async fn serve(graph: Graph<Chat>) -> (Threads, A2a) {
    let (listener, remote) = listen().await;
    (serve_on(listener, graph), remote)
}

fn single<F: Future<Output = NodeResult<String>> + Send + 'static>(
    node: impl Fn(NodeContext) -> F + Send + Sync + 'static,
) -> Graph<Chat> {
    let node = move |_, cx| {
        futures_util::TryFutureExt::map_ok(node(cx), |text| {
            chat::Messages(Message::assistant(text))
        })
    };
    Graph::builder().node("n", node).edge(START, "n").edge("n", END).build().unwrap()
}

/// The node `ask` sends the last message, and writes the reply's text as the topic.
fn asking(remote: &A2a) -> state_core::GraphBuilder<Chat> {
    let last = |seen: Reads<chat::Messages>| seen.messages().last().unwrap().text.clone();
    remote
        .add_to(Graph::builder(), "ask", last, |reply| Ok(chat::Topic(reply.text)))
        .edge("ask", END)
}

fn caller(remote: &A2a) -> Graph<Chat> {
    asking(remote).edge(START, "ask").build().unwrap()
}

async fn until_it_has(threads: &Threads, status: RunStatus) {
    let wait = async {
        while threads.runs(status, None, 1).await.unwrap().is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait)
        .await
        .unwrap_or_else(|_| panic!("no run is {status}"));
}

#[tokio::test]
async fn the_limits_and_the_trace_go_out_and_the_charge_comes_back() {
    let (_, remote) = serve(single(async |cx| {
        let envelope = cx.envelope();
        cx.charge("tokens", 30).await?;
        Ok(json!(envelope).to_string())
    }))
    .await;
    let mut sent = Envelope::default();
    (sent.traceparent, sent.deadline) =
        (Some(format!("00-{:032x}-{:016x}-01", 7, 1)), Some(4_102_444_800_000));
    let thread = caller(&remote).thread(&Threads::in_memory(), "t");
    let ended = done(thread.run(say("hi")).envelope(sent.clone()).budget("tokens", 100).await);
    let got: Envelope = serde_json::from_str(&ended.topic).unwrap();
    assert_eq!(
        (got.budget["tokens"], got.deadline, got.traceparent, got.trace_id),
        (100, sent.deadline, sent.traceparent, format!("{:032x}", 7))
    );
    assert_eq!(thread.view(None).await.unwrap().spent.of("ask", "tokens"), 30);
}

#[tokio::test]
async fn a_loop_between_two_servers_stops_at_the_first_callers_budget() {
    let ((first, to_first), (second, to_second), hops) =
        (listen().await, listen().await, Arc::new(AtomicU32::new(0)));
    for (listener, other) in [(first, &to_second), (second, &to_first)] {
        let hops = hops.clone();
        let think = move |_, cx: NodeContext| {
            hops.fetch_add(1, SeqCst);
            async move { Ok(cx.charge("tokens", 10).await?) }
        };
        serve_on(
            listener,
            asking(other)
                .node("think", think)
                .edge(START, "think")
                .edge("think", "ask")
                .build()
                .unwrap(),
        );
    }
    let thread = caller(&to_first).thread(&Threads::in_memory(), "t");
    assert_has(
        &thread.run(say("hi")).budget("tokens", 50).await.unwrap_err().to_string(),
        &["TASK_STATE_FAILED", "tokens"],
    );
    assert_eq!(
        (hops.swap(0, SeqCst), thread.view(None).await.unwrap().spent.total("tokens")),
        (5, 50)
    );

    caller(&to_first).invoke(say("hi")).await.unwrap_err();
    assert_eq!(hops.load(SeqCst), 16, "with no budget, it stops at the limit on hops");
}

#[tokio::test]
async fn a_call_that_is_dropped_goes_on_with_its_task() {
    let (runs, release) = (Arc::new(AtomicU32::new(0)), Arc::new(tokio::sync::Notify::new()));
    let (count, wait) = (runs.clone(), release.clone());
    let (theirs, remote) = serve(single(move |cx| {
        count.fetch_add(1, SeqCst);
        let wait = wait.clone();
        async move {
            wait.notified().await;
            Ok(cx.charge("tokens", 7).await.map(|()| "at last".into())?)
        }
    }))
    .await;
    let thread =
        caller(&remote).thread(&Threads::in_memory().lease_duration(Duration::from_secs(1)), "t");
    tokio::select! {
        ended = thread.run(say("hi")).into_future() => panic!("{ended:?}"),
        () = until_it_has(&theirs, RunStatus::Running) => {}
    }
    tokio::time::sleep(Duration::from_millis(1_200)).await;
    release.notify_one();
    assert_eq!((done(thread.resume().await).topic, runs.load(SeqCst)), ("at last".into(), 1));
    assert_eq!(thread.view(None).await.unwrap().spent.total("tokens"), 7);
}

#[tokio::test]
async fn a_cancel_and_a_deadline_reach_the_other_side() {
    for how in ["control", "handle", "no thread", "deadline"] {
        let (theirs, remote) = serve(single(|_| std::future::pending())).await;
        let (threads, control, began) =
            (Threads::in_memory(), Control::new(), until_it_has(&theirs, RunStatus::Running));
        let thread = caller(&remote).thread(&threads, "t");
        match how {
            "control" => {
                let cancel = async {
                    began.await;
                    control.cancel()
                };
                tokio::join!(thread.run(say("hi")).control(&control).into_future(), cancel)
                    .0
                    .unwrap_err();
            }
            "handle" => {
                tokio::spawn(
                    Worker::new(&threads).graph("g", caller(&remote)).run(std::future::pending()),
                );
                let run = Queue::<Chat>::new(&threads, "g").submit("t", say("hi")).await.unwrap();
                began.await;
                run.cancel().await.unwrap();
            }
            "no thread" => tokio::select! {
                ended = caller(&remote).invoke(say("hi")).into_future() => panic!("{ended:?}"),
                () = began => {}
            },
            _ => drop(
                thread
                    .run(say("hi"))
                    .deadline(SystemTime::now() + Duration::from_secs(3))
                    .await
                    .unwrap_err(),
            ),
        }
        until_it_has(
            &theirs,
            if how == "deadline" { RunStatus::Failed } else { RunStatus::Cancelled },
        )
        .await;
    }
}

#[tokio::test]
async fn a_remote_approval_is_put_before_a_person_here() {
    let bank = Bank::default();
    let (theirs, remote) =
        serve(Assistant::new(then_done(pay(240))).tool(bank.tool()).build().unwrap()).await;
    let agent = || {
        Assistant::new(then_done(call("partner", json!({ "task": "pay" }))))
            .tool(remote.tool("partner", ""))
    };
    for (given, paid) in [(Answer::reject("ana", "no"), &[][..]), (Answer::approve("ana"), &[240])]
    {
        let thread = on_thread(agent());
        let question = asked(thread.run(say("hi")).await);
        assert_eq!(
            (&question.payload["payload"]["arguments"]["cents"], &question.untrusted[..]),
            (&json!(240), &["messages".to_owned()][..])
        );
        assert_eq!(results(&done(answer(&thread, &question, given).await).messages).len(), 1);
        assert_eq!(bank.paid(), paid);
    }
    let thread = on_thread(agent());
    asked(thread.run(say("hi")).await);
    thread.abandon().await.unwrap();
    until_it_has(&theirs, RunStatus::Cancelled).await;
}

#[tokio::test]
async fn a_resume_begins_another_task_after_one_that_failed_or_was_cancelled() {
    let runs = Arc::new(AtomicU32::new(0));
    let count = runs.clone();
    let (_, remote) = serve(single(move |cx| {
        let run = count.fetch_add(1, SeqCst);
        async move {
            cx.charge("tokens", 10).await?;
            match run {
                0 => std::future::pending().await,
                1 => Err("bad luck".into()),
                _ => Ok("at last".into()),
            }
        }
    }))
    .await;
    let (thread, control) = (caller(&remote).thread(&Threads::in_memory(), "t"), Control::new());
    let cancel_once_charged = async {
        while !thread.view(None).await.is_ok_and(|view| view.spent.total("tokens") == 10) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        control.cancel();
    };
    tokio::join!(
        thread.run(say("hi")).budget("tokens", 99).control(&control).into_future(),
        cancel_once_charged
    )
    .0
    .unwrap_err();
    assert_has(&thread.resume().await.unwrap_err().to_string(), &["bad luck"]);
    assert_eq!((done(thread.resume().await).topic, runs.load(SeqCst)), ("at last".into(), 3));
    assert_eq!(thread.view(None).await.unwrap().spent.total("tokens"), 30);
}

#[tokio::test]
async fn a_rejection_that_comes_too_late_is_an_error_and_a_gated_call_is_approved_once() {
    let bank = Bank::default();
    let (theirs, remote) =
        serve(Assistant::new(then_done(pay(240))).tool(bank.tool()).build().unwrap()).await;
    let thread = on_thread(
        Assistant::new(then_done(call("partner", json!({ "task": "pay" }))))
            .tool(remote.gated_tool("partner", "")),
    );
    let own = asked(thread.run(say("hi")).await);
    let passed_on = asked(approve(&thread, &own).await);
    let there = theirs.pending_after("", "", 1).await.unwrap().remove(0);
    theirs
        .journal(&there.thread)
        .answer(&there.id, &there.digest, Answer::approve("bo"))
        .await
        .unwrap();
    until_it_has(&theirs, RunStatus::Done).await;
    let ended = done(answer(&thread, &passed_on, Answer::reject("ana", "no")).await);
    assert_has(
        &results(&ended.messages)[0],
        &["!the agent at", "had gone on before the answer from here came"],
    );
}

#[tokio::test]
async fn a_remote_agent_is_untrusted_and_a_way_out() {
    let (listener, remote) = listen().await;
    let pay = Tool::new("pay", "", async |_: Pay, _| Ok(())).privileged();
    let refusal = Assistant::new(Scripted::replies([]))
        .tool(remote.tool("partner", ""))
        .tool(pay)
        .build()
        .unwrap_err();
    assert_has(&refusal.to_string(), &["the tool `partner` -> the field `messages`"]);
    assert_has(
        &asking(&remote).edge(START, "ask").secret("ask").build().unwrap_err().to_string(),
        &["a secret can reach the node `ask`"],
    );

    serve_on(listener, single(async |_| Ok("hello".into())));
    let error =
        caller(&remote.token("a wrong token")).invoke(say("hi")).await.unwrap_err().to_string();
    assert_has(&error, &["401", "no valid credentials"]);
}

#[tokio::test]
#[ignore = "needs the official SDK; run scripts/test-services mcp"]
async fn an_agent_of_the_official_sdk_answers_asks_and_is_cancelled() {
    let mut node = tokio::process::Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/clients/a2a_agent.cjs"))
        .env("NODE_PATH", service("TEST_A2A_SDK"));
    let mut child = node.stdout(std::process::Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let graph = caller(&A2a::new(&lines.next_line().await.unwrap().unwrap()));

    assert_eq!(graph.invoke(say("greet")).await.unwrap().topic, "hello");
    assert_has(
        &graph.invoke(say("fail")).await.unwrap_err().to_string(),
        &["TASK_STATE_FAILED", "no rooms"],
    );
    let thread = graph.thread(&Threads::in_memory(), "t");
    let question = asked(thread.run(say("book")).budget("tokens", 90).await);
    assert_eq!(question.payload["message"], "Which city? You have 90 tokens.");
    assert_eq!(
        done(answer(&thread, &question, Answer::json("ana", json!("Oslo"))).await).topic,
        "booked in Oslo"
    );
    assert_eq!(thread.view(None).await.unwrap().spent.total("tokens"), 12);

    tokio::select! {
        ended = graph.invoke(say("hang")).into_future() => panic!("{ended:?}"),
        line = lines.next_line() => assert_eq!(line.unwrap().unwrap(), "hanging"),
    }
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "cancelled");
}
