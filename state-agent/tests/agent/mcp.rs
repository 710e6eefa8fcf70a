//! MCP: a scripted server that changes and hangs, and the reference servers.

use std::sync::{Arc, Mutex};

use state_agent::Mcp;

use crate::kit::*;
use crate::servers::Till;

const PATIENCE: Duration = Duration::from_secs(2);

async fn waiting_to_pay() -> (Thread<Chat>, Question, Arc<Mutex<Till>>) {
    let (url, till) = Till::start().await;
    let tools = Mcp::http(&url, None).patience(PATIENCE).tools().await.unwrap();
    let thread = on_thread(
        Assistant::new(then_done(call("bank_pay", json!({ "cents": 240 })))).tools(tools),
    );
    let question = asked(thread.run(say("hi")).await);
    (thread, question, till)
}

#[tokio::test]
async fn an_edit_must_fit_the_servers_schema() {
    let (thread, question, till) = waiting_to_pay().await;
    let edit = |cents: Value| {
        Answer::edit("ana", json!({ "tool": "bank_pay", "arguments": { "cents": cents } }))
    };
    assert_has(
        &asked(answer(&thread, &question, edit(json!("5"))).await).reopened.unwrap(),
        &["integer"],
    );
    done(answer(&thread, &question, edit(json!(5))).await);
    assert_eq!(till.lock().unwrap().calls, [json!(["bank.pay", { "cents": 5 }])]);
}

#[tokio::test]
async fn an_approval_does_not_cover_a_schema_that_has_changed() {
    let (thread, question, till) = waiting_to_pay().await;
    till.lock().unwrap().unit = "in dollars";
    let again = asked(approve(&thread, &question).await);
    assert_has(again.payload["warning"].as_str().unwrap(), &["has changed"]);
    assert!(till.lock().unwrap().calls.is_empty());
    assert_eq!(results(&done(approve(&thread, &again).await).messages), ["paid"]);
    assert_eq!(till.lock().unwrap().calls.len(), 1);
}

#[tokio::test]
async fn a_call_whose_outcome_is_unknown_is_not_repeated_until_a_person_says_so() {
    let (thread, question, till) = waiting_to_pay().await;
    till.lock().unwrap().hangs_on = "tools/call";
    let received = async {
        while till.lock().unwrap().calls.is_empty() {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        ended = approve(&thread, &question) => panic!("{ended:?}"),
        () = received => till.lock().unwrap().hangs_on = "",
    }
    let again = asked(thread.resume().await);
    assert_eq!(till.lock().unwrap().calls.len(), 1);
    done(approve(&thread, &again).await);
    assert_eq!(till.lock().unwrap().calls.len(), 2);
}

#[tokio::test]
async fn a_server_that_hangs_is_an_error_that_says_whether_the_call_may_have_run() {
    for (method, told, calls) in
        [("tools/list", "did not run", 0), ("tools/call", "may or may not", 1)]
    {
        let (thread, question, till) = waiting_to_pay().await;
        till.lock().unwrap().hangs_on = method;
        assert_has(
            &results(&done(approve(&thread, &question).await).messages)[0],
            &["!", told, "silent"],
        );
        assert_eq!(till.lock().unwrap().calls.len(), calls);
    }
}

#[tokio::test]
async fn the_reviewer_of_a_call_that_follows_one_with_no_result_is_warned() {
    let (url, till) = Till::start().await;
    let tools = Mcp::http(&url, None).patience(PATIENCE).tools().await.unwrap();
    let model = Scripted::new(|_| Ok(call("bank_pay", json!({ "cents": 240 }))));
    let thread = on_thread(Assistant::new(model).tools(tools));
    let first = asked(thread.run(say("hi")).await);
    till.lock().unwrap().hangs_on = "tools/call";
    let second = asked(approve(&thread, &first).await);
    till.lock().unwrap().hangs_on = "";
    let third = asked(answer(&thread, &second, Answer::reject("ana", "not yet")).await);
    let fourth = asked(approve(&thread, &third).await);
    let is_warned = |question: Question| question.payload["warning"].is_string();
    assert_eq!([first, second, third, fourth].map(is_warned), [false, true, true, false]);
}

#[tokio::test]
async fn a_server_that_does_not_start_is_an_error() {
    for command in [&["no-such-program"][..], &["true"], &["sleep", "600"], &[]] {
        let error =
            Mcp::command(command).patience(Duration::from_millis(200)).tools().await.unwrap_err();
        assert_has(&error.to_string(), &["could not be reached"]);
    }
}

#[tokio::test]
#[ignore = "needs the MCP servers; run scripts/test-services mcp"]
async fn the_filesystem_server_writes_only_once_approved() {
    let dir = tempfile::tempdir().unwrap();
    let (path, program) = (dir.path().join("note"), service("TEST_MCP") + "/mcp-server-filesystem");
    let server =
        Mcp::command([program.as_ref(), dir.path()]).gated_when(|tool, _| tool != "read_text_file");
    let model = Scripted::replies([
        call("read_text_file", json!({ "path": path })),
        call("write_file", json!({ "path": path, "content": "héllo" })),
        call("read_text_file", json!({ "path": path })),
        Message::assistant("done"),
    ]);
    let thread = on_thread(Assistant::new(model).tools(server.tools().await.unwrap()));
    let question = asked(thread.run(say("hi")).await);
    assert!(!path.exists());
    let results = results(&done(approve(&thread, &question).await).messages);
    assert!(results[0].starts_with("!ENOENT") && results[2] == "héllo", "{results:?}");
}

#[tokio::test]
#[ignore = "needs the MCP servers; run scripts/test-services mcp"]
async fn the_everything_server_answers_over_stdio_and_http() {
    let program = service("TEST_MCP") + "/mcp-server-everything";
    for server in [Mcp::command([program]), Mcp::http(&service("TEST_MCP_HTTP"), None)] {
        let tools = server.prefix("all_").gated_when(|_, _| false).tools().await.unwrap();
        let model = then_done(calls([
            ("a", "all_get-sum", json!({ "a": 2, "b": 3 })),
            ("b", "all_get-sum", json!({ "a": "two" })),
            ("c", "all_get-tiny-image", json!({})),
        ]));
        let chat = done(on_thread(Assistant::new(model.clone()).tools(tools)).run(say("hi")).await);
        assert_has(&chat.messages[2].text, &["5"]);
        assert_has(&chat.messages[3].text, &["invalid"]);
        let sent = &model.requests()[1];
        assert!(sent.bytes(&sent.messages[4].attachments[0]).unwrap().starts_with(b"\x89PNG"));
    }
}

#[tokio::test]
#[ignore = "needs the MCP servers; run scripts/test-services mcp"]
async fn a_server_that_dies_in_a_call_is_an_error_and_is_started_again() {
    let dir = tempfile::tempdir().unwrap();
    let (pid, program) = (dir.path().join("pid"), service("TEST_MCP") + "/mcp-server-everything");
    let server =
        Mcp::command(["sh", "-c", "echo $$ >\"$0\"; exec \"$1\"", pid.to_str().unwrap(), &program]);
    let kill = Tool::new("kill", "", move |_: Pay, _| {
        let pid = std::fs::read_to_string(&pid).unwrap();
        async move {
            tokio::time::sleep(Duration::from_millis(300)).await;
            Ok(std::process::Command::new("sh")
                .args(["-c", &format!("kill -9 {pid}")])
                .status()?
                .success())
        }
    });
    let model = Scripted::replies([
        calls([
            ("a", "trigger-long-running-operation", json!({ "duration": 600 })),
            ("b", "kill", json!({ "cents": 1 })),
        ]),
        call("echo", json!({ "message": "back" })),
        Message::assistant("done"),
    ]);
    let agent = Assistant::new(model)
        .tools(server.gated_when(|_, _| false).tools().await.unwrap())
        .tool(kill);
    let results = results(&done(on_thread(agent).run(say("hi")).await).messages);
    assert_has(&results[0], &["!", "may or may not", "closed"]);
    assert_eq!(results[1..], ["true", "Echo: back"]);
}

#[tokio::test]
#[ignore = "needs the MCP servers; run scripts/test-services mcp"]
async fn the_everything_server_reports_progress_runs_a_task_and_sees_few_variables() {
    let server = Mcp::command([service("TEST_MCP") + "/mcp-server-everything"]).env("SHOP", "tea");
    let tools =
        server.patience(Duration::from_secs(5)).gated_when(|_, _| false).tools().await.unwrap();
    let model = Scripted::replies([
        call("get-env", json!({})),
        call("trigger-long-running-operation", json!({ "duration": 7, "steps": 14 })),
        call("simulate-research-query", json!({ "topic": "oolong" })),
        Message::assistant("done"),
    ]);
    let results =
        results(&done(on_thread(Assistant::new(model).tools(tools)).run(say("hi")).await).messages);
    let variables: Value = serde_json::from_str(&results[0]).unwrap();
    assert_eq!((&variables["SHOP"], variables.get("TEST_MCP")), (&json!("tea"), None));
    assert!(results[1..].iter().all(|result| !result.starts_with('!')), "{results:?}");
    assert_has(&results[2], &["oolong"]);
}

#[tokio::test]
#[ignore = "needs the MCP servers; run scripts/test-services mcp"]
async fn the_everything_server_gets_a_persons_answer_in_a_call_that_stays_open() {
    let program = service("TEST_MCP") + "/mcp-server-everything";
    let connect = [
        Mcp::command([&program]),
        Mcp::http(&service("TEST_MCP_HTTP"), None),
        Mcp::command([&program]),
    ];
    let (mut agents, threads) = (Vec::new(), Threads::in_memory());
    for server in connect {
        let model = then_done(call("trigger-elicitation-request", json!({})));
        agents.push(Assistant::new(model).tools(server.tools().await.unwrap()).build().unwrap());
    }
    // The last answer reaches another process, which does not hold the call.
    for (id, first, second, result) in
        [("a", 0, 0, "Ana"), ("b", 1, 1, "Ana"), ("c", 0, 2, "may or may not")]
    {
        let thread = agents[first].thread(&threads, id);
        let form = asked(approve(&thread, &asked(thread.run(say("hi")).await)).await);
        assert_eq!(form.payload["schema"]["required"], json!(["name"]));
        let filled = Answer::json("ana", json!({ "name": "Ana" }));
        let chat = done(answer(&agents[second].thread(&threads, id), &form, filled).await);
        assert_has(&results(&chat.messages)[0], &[result]);
    }
}

#[tokio::test]
#[ignore = "needs the MCP servers; run scripts/test-services mcp"]
async fn no_request_for_input_is_taken_beside_another_call_that_may_be_open() {
    let elicit = || call("trigger-elicitation-request", json!({}));
    for other in
        [call("trigger-long-running-operation", json!({ "duration": 60, "steps": 1 })), elicit()]
    {
        let server = Mcp::command([service("TEST_MCP") + "/mcp-server-everything"]);
        let tools =
            server.patience(Duration::from_secs(5)).gated_when(|_, _| false).tools().await.unwrap();
        // This call times out, or waits for a person.
        let _ = on_thread(Assistant::new(then_done(other)).tools(tools.clone()))
            .run(say("hi"))
            .await
            .unwrap();
        let thread =
            on_thread(Assistant::new(Scripted::replies([elicit(), elicit()])).tools(tools));
        assert!(asked(thread.run(say("hi")).await).payload["schema"].is_object());
        assert_has(&results(&thread.state().await.unwrap().messages)[0], &["unclear which call"]);
    }
}
