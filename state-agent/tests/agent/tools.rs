//! Tools that need no approval.

use std::sync::Arc;

use tokio::sync::Barrier;

use crate::kit::*;

fn echo() -> Tool {
    Tool::new("echo", "Repeats.", async |pay: Pay, _| Ok(pay))
}

#[tokio::test(start_paused = true)]
async fn calls_run_at_once_as_tasks_of_their_own_and_keep_the_models_order() {
    let all_begun = Arc::new(Barrier::new(3));
    let nap = Tool::new("nap", "Sleeps.", move |pay: Pay, cx: NodeContext| {
        let all_begun = all_begun.clone();
        async move {
            all_begun.wait().await;
            tokio::time::sleep(Duration::from_millis(pay.cents)).await;
            Ok(format!("{} {} {}", pay.cents, cx.task(), cx.idempotency_key("k")))
        }
    });
    let naps =
        [("a", 30), ("b", 10), ("c", 20)].map(|(id, ms)| (id, "nap", json!({ "cents": ms })));
    let chat =
        done(on_thread(Assistant::new(then_done(calls(naps))).tool(nap)).run(say("hi")).await);
    assert_valid(&chat.messages);
    let results = results(&chat.messages);
    let (what, mut keys): (Vec<_>, Vec<_>) =
        results.iter().map(|text| text.rsplit_once(' ').unwrap()).unzip();
    assert_eq!(what, ["30 agent.tools[0]", "10 agent.tools[1]", "20 agent.tools[2]"]);
    keys.dedup();
    assert_eq!(keys.len(), 3);
}

#[tokio::test]
async fn a_bad_call_goes_back_to_the_model_and_the_others_run() {
    let deep = (0..80).fold(json!(1), |inner, _| json!({ "cents": inner }));
    let model = then_done(calls([
        ("a", "echo", json!({ "cents": 1 })),
        ("a", "echo", json!({ "cents": 2 })),
        ("b", "ecko", json!({})),
        ("c", "echo", json!({ "cents": "one" })),
        ("d", "echo", json!({ "cents": 1, "dry_run": true })),
        ("e", "echo", json!({ "cents": 1001 })),
        ("f", "echo", json!("{\"cents\": ")),
        ("g", "echo", deep),
        ("h", "echo", json!({ "cents": 1, "memo": { "$attachment": "0".repeat(64) } })),
        ("i", "fail", json!({ "cents": 1 })),
    ]));
    let fail =
        Tool::new("fail", "Fails.", async |_: Pay, _| -> NodeResult { Err("no luck".into()) });
    let chat =
        done(on_thread(Assistant::new(model.clone()).tool(echo()).tool(fail)).run(say("hi")).await);
    let expected: [&[&str]; 10] = [
        &[r#"{"cents":1,"memo":""}"#],
        &["!", "\"a\" was used before"],
        &["!", "no tool named \"ecko\"", "echo"],
        &["!", "/cents", "integer"],
        &["!", "`dry_run`"],
        &["!", "1000"],
        &["!", "not a JSON object"],
        &["!", "not a JSON object"],
        &["!", "not a JSON object"],
        &["!no luck"],
    ];
    assert_eq!(results(&chat.messages).len(), expected.len());
    results(&chat.messages).iter().zip(expected).for_each(|(text, parts)| assert_has(text, parts));
    let sent = &model.requests()[1].messages[1].tool_calls;
    assert_ne!(sent[0].id, sent[1].id);
}

#[tokio::test]
async fn the_writes_of_tools_are_declared_and_checked() {
    let model = then_done(calls([
        ("a", "pay", json!({ "cents": 2 })),
        ("b", "pay", json!({ "cents": 1 })),
    ]));
    let thread = on_thread(Assistant::new(model.clone()).tool(Bank::default().tool_over(9)));
    assert_eq!(done(thread.run(say("hi")).await).receipts, [2, 1]);

    let set = async |_: Pay, _| Ok(Output::text("set").writing(chat::Topic("tax".into())));
    let thread = on_thread(Assistant::new(model).tool(Tool::new("pay", "Sets.", set)));
    assert_eq!(results(&done(thread.run(say("hi")).await).messages), ["set", "set"]);
}

#[test]
fn a_tool_that_no_provider_would_take_does_not_build() {
    let agent = Assistant::new(Scripted::replies([])).tools([echo(), echo()]).tool(Tool::new(
        "two words",
        "",
        async |_: Pay, _| Ok(()),
    ));
    let parts = ["two tools are named `echo`", "\"two words\""];
    assert_has(&agent.build().unwrap_err().to_string(), &parts);
}

#[tokio::test]
async fn a_long_result_is_cut_and_says_so() {
    let long = Tool::new("pay", "", async |_: Pay, _| Ok("é".repeat(20 << 20)));
    let chat = done(on_thread(Assistant::new(then_done(pay(1))).tool(long)).run(say("hi")).await);
    let text = &chat.messages[2].text;
    assert!(text.len() < 300_000 && text.ends_with("has 41943040 bytes.]"));
}

#[tokio::test]
async fn a_tool_can_own_a_field_and_no_other_tool_gets_its_right() {
    #[derive(State, Clone, Default)]
    struct Till {
        #[reducer(messages)]
        messages: Vec<Message>,
        #[owner("set_price")]
        price: u64,
    }
    let set = || {
        Tool::new("set_price", "", async |pay: Pay, _| {
            Ok(Output::text("set").writing(till::Price(pay.cents)))
        })
    };
    let agent = |reply| {
        Agent::<till::Messages>::new(then_done(reply)).tool_as(till::owner::SetPrice, set())
    };
    let twice = calls([
        ("1", "set_price", json!({ "cents": 1 })),
        ("2", "set_price", json!({ "cents": 2 })),
    ]);
    let graph = agent(twice).build().unwrap();
    graph.audit().assert_clean();
    assert_has(&graph.audit().to_string(), &["agent.tools (set_price)"]);
    let till = graph.invoke(till::Messages(Message::user("go"))).await.unwrap();
    assert_eq!(till.price, 2);

    let forge =
        async |_: Pay, _| Ok(Output::text("set").writing(Update::new().with(till::Price(9))));
    let graph = agent(pay(1)).tool(Tool::new("pay", "", forge)).build().unwrap();
    let error = graph.invoke(till::Messages(Message::user("go"))).await.err().unwrap();
    assert_has(&error.to_string(), &["the tool `pay` may not write `price`"]);
}

#[tokio::test]
async fn a_call_runs_though_an_earlier_reply_had_its_id_and_arguments() {
    let again = || calls([("call_0", "echo", json!({ "cents": 1 }))]);
    let model = Scripted::replies([again(), again(), Message::assistant("done")]);
    let chat = done(on_thread(Assistant::new(model).tool(echo())).run(say("hi")).await);
    assert_eq!(results(&chat.messages), [r#"{"cents":1,"memo":""}"#; 2]);
}

#[tokio::test]
async fn an_argument_need_not_be_a_struct() {
    #[derive(Serialize, Deserialize, JsonSchema)]
    #[serde(tag = "kind")]
    enum Shape {
        Dot,
        Row { of: Vec<Shape> },
    }
    let sum = Tool::gated("sum", "", async |all: Ticket<Vec<u8>>, _| Ok(all.iter().sum::<u8>()));
    let one = Tool::new("one", "", async |shape: Shape, _| Ok(shape));
    let many = Tool::new("many", "", async |shapes: Vec<Shape>, _| Ok(shapes.len()));
    let row = json!({ "kind": "Row", "of": [{ "kind": "Dot" }] });
    let model = then_done(calls([
        ("a", "sum", json!({ "argument": [1, 2] })),
        ("b", "sum", json!({ "argument": [300] })),
        ("c", "one", row.clone()),
        ("d", "many", json!({ "argument": [row] })),
    ]));
    let thread = on_thread(Assistant::new(model).tools([sum, one, many]));
    let results =
        results(&done(approve(&thread, &asked(thread.run(say("hi")).await)).await).messages);
    assert_eq!([&results[0], &results[2], &results[3]], ["3", &row.to_string(), "1"]);
    assert_has(&results[1], &["!", "255"]);
}
