//! Tools, instructions and gates that read the state, and the order that this gives to calls.

use std::sync::Arc;

use state_agent::Toolbox;
use state_core::Goto;
use tokio::sync::Barrier;

use crate::kit::*;

fn total() -> Tool<(), Reads<chat::Receipts>> {
    Tool::reading("total", "", async |_: Pay, seen: Reads<chat::Receipts>, _| {
        Ok(seen.receipts().iter().sum::<u64>())
    })
}

fn cents(cents: u64) -> Value {
    json!({ "cents": cents })
}

#[tokio::test]
async fn each_call_sees_those_before_it_and_none_after_while_the_others_run_at_once() {
    let barrier = Arc::new(Barrier::new(2));
    let meet = Tool::new("meet", "", move |_: Pay, _| {
        let barrier = barrier.clone();
        async move {
            barrier.wait().await;
            Ok(())
        }
    });
    let names = ["meet", "pay", "total", "pay", "total", "meet", "pay"];
    let reply = names.iter().zip(1..).fold(Message::assistant(""), |reply, (name, n)| {
        reply.with_tool_call(ToolCall::new(n.to_string(), *name, cents(n)))
    });
    let thread = on_thread(
        Assistant::new(then_done(reply))
            .tool(Bank::default().tool_over(3))
            .tool(total())
            .tool(meet),
    );
    let question = asked(thread.run(say("hi")).await);
    let question = asked(approve(&thread, &question).await);
    let chat = done(approve(&thread, &question).await);
    assert_eq!(results(&chat.messages), ["null", "paid 2", "2", "paid 4", "6", "null", "paid 7"]);
    assert_valid(&chat.messages);
}

#[tokio::test]
async fn a_turn_has_its_own_instructions_tools_and_model_and_an_unoffered_tool_does_not_run() {
    let (bank, other) =
        (Bank::default(), then_done(calls([("a", "pay", cents(1)), ("b", "total", cents(0))])));
    let chosen = other.clone();
    let agent = Assistant::new(Scripted::replies([]))
        .instructions("Be brief.")
        .tool(bank.tool_over(9))
        .tool(total());
    let agent = agent.prepare(move |turn, seen: Reads<chat::Topic>, cx| {
        turn.instruct(format_args!("{} asks about {}.", cx.caller::<String>()?, seen.topic()));
        turn.tools.retain(|tool| tool.name != "pay");
        if cx.settings()? {
            turn.use_model(chosen.clone());
        }
        Ok(())
    });
    let graph = agent.build().unwrap();
    assert_has(&graph.audit().to_string(), &["agent.tools (pay)", "agent.tools (total)"]);
    assert_eq!(graph.audit().fields[2].readers, ["agent"]);
    let chat = graph
        .invoke((say("hi"), chat::Topic("tax".into())))
        .caller("ana")
        .settings(true)
        .await
        .unwrap();
    assert_eq!(other.requests()[0].messages[0].text, "Be brief.\n\nana asks about tax.");
    assert_eq!(
        results(&chat.messages),
        [r#"!There is no tool named "pay". The tools are ["total"]."#, "0"]
    );
    assert!(bank.paid().is_empty());
}

#[tokio::test]
async fn a_gates_rule_sees_the_earlier_calls_of_the_same_reply() {
    let (bank, reply) =
        (Bank::default(), calls([("a", "pay", cents(60)), ("b", "pay", cents(61))]));
    let agent = Assistant::new(then_done(reply)).tool(bank.tool_over(1_000)).gate_when(
        |call, seen: Reads<chat::Receipts>, cx| {
            Ok(seen.receipts().iter().sum::<u64>() + call.arguments["cents"].as_u64().unwrap()
                > cx.settings()?)
        },
    );
    let question = asked(on_thread(agent).run(say("hi")).settings(100).await);
    assert_eq!((&question.payload["arguments"]["cents"], bank.paid()), (&json!(61), vec![60]));
    assert_eq!(question.schema.unwrap()["properties"]["arguments"]["required"], json!(["cents"]));
}

#[tokio::test]
async fn a_loop_of_ones_own_runs_gated_tools_each_under_its_own_key() {
    let bank = Bank::default();
    let tools = Toolbox::<Chat>::default().tool(bank.tool());
    let graph = Graph::builder().node_with("own", &tools.access(), move |state, cx| {
        let tools = tools.clone();
        async move {
            let mut update = Update::new();
            for key in ["a", "b"] {
                tools
                    .run(&cx, key, &ToolCall::new(key, "pay", cents(5)), &state, &mut update)
                    .await?;
            }
            Ok((update, Goto::to(END)))
        }
    });
    let thread = graph
        .edge(START, "own")
        .goto("own", [END])
        .build()
        .unwrap()
        .thread(&Threads::in_memory(), "t");
    let first = asked(thread.run(()).await);
    let second = asked(approve(&thread, &first).await);
    assert_eq!(done(approve(&thread, &second).await).receipts, [5, 5]);
    let paid = bank.0.lock().unwrap();
    assert!(paid.len() == 2 && paid[0].1 != paid[1].1);
}

#[test]
fn two_agents_side_by_side_on_one_conversation_do_not_build() {
    let agent = || Assistant::new(Scripted::replies([])).tool(total());
    let graph = |next| {
        agent()
            .add_to(agent().add_to(Graph::builder(), "left", next), "right", END)
            .edge(START, "left")
    };
    graph("right").build().unwrap().audit().assert_clean();
    assert_has(
        &graph(END).edge(START, "right").build().unwrap_err().to_string(),
        &["`left` and", "conversation `messages`"],
    );
}

#[tokio::test]
async fn a_loop_of_ones_own_repeats_no_call_and_runs_none_on_an_old_state() {
    let bank = Bank::default();
    let tools = Toolbox::<Chat>::default().tool(bank.tool_over(5)).tool(total());
    let node = move |state, cx| {
        let tools = tools.clone();
        async move {
            let (mut said, mut writes) = (Vec::new(), Update::new());
            for (key, tool, amount) in [("a", "pay", 1), ("b", "pay", 9), ("c", "total", 0)] {
                let call = ToolCall::new(key, tool, cents(amount));
                said.push(chat::Messages(tools.run(&cx, key, &call, &state, &mut writes).await?));
            }
            Ok(writes.with(said))
        }
    };
    let graph = Graph::builder().node("own", node).edge(START, "own").edge("own", END);
    let thread = graph.build().unwrap().thread(&Threads::in_memory(), "t");
    let chat = done(approve(&thread, &asked(thread.run(()).await)).await);
    assert_eq!((bank.paid(), chat.receipts), (vec![1, 9], vec![1, 9]));
    assert_has(&results(&chat.messages)[2], &["!", "Make it again"]);
}

#[tokio::test]
async fn a_gated_tool_reads_the_state_once_it_is_approved() {
    let about = async |pay: Ticket<Pay>, seen: Reads<chat::Topic>, _| {
        Ok(format!("{} for {}", pay.cents, seen.topic()))
    };
    let thread =
        on_thread(Assistant::new(then_done(pay(5))).tool(Tool::gated_reading("pay", "", about)));
    let question = asked(thread.run((say("hi"), chat::Topic("a lamp".into()))).await);
    assert_eq!(results(&done(approve(&thread, &question).await).messages), ["5 for a lamp"]);
}
