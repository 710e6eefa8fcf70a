//! Agents that work together.

use crate::kit::*;

fn texts(messages: &[Message]) -> Vec<String> {
    let text =
        |m: &Message| format!("{:?} {}: {}", m.role, m.name.as_deref().unwrap_or("-"), m.text);
    messages.iter().map(text).collect()
}

#[tokio::test]
async fn an_agent_as_a_tool_sees_only_its_task_and_its_gate_pauses_the_thread() {
    let (bank, clerk) = (Bank::default(), then_done(pay(240)));
    let inner = Assistant::new(clerk.clone()).tool(bank.tool()).build().unwrap();
    let boss = Assistant::new(then_done(call("clerk", json!({ "task": "refund Ana" }))));
    let boss = boss.agent_tool::<chat::Messages>("clerk", "Pays.", &inner).build().unwrap();
    let thread = boss.thread(&Threads::in_memory(), "t");
    let question = asked(thread.run(say("a secret")).await);
    assert_eq!(question.callers[0].to_string(), "agent.tools[0]");
    assert_eq!(results(&done(approve(&thread, &question).await).messages), ["done"]);
    assert_eq!(texts(&clerk.requests()[0].messages), ["User -: refund Ana"]);
    assert_eq!((bank.paid(), clerk.requests().len()), (vec![240], 2));
    assert_eq!(
        json!(thread.description().await.unwrap())["subgraphs"][0]["callers"],
        json!(["agent.tools"])
    );
}

#[tokio::test]
async fn a_supervisor_hands_over_and_each_member_has_only_its_own_tools() {
    let (bank, billing) = (Bank::default(), then_done(pay(240)));
    let transfer = || ("t", "transfer_to_billing", json!({ "task": "refund" }));
    let lead = Scripted::replies([
        calls([transfer(), ("p", "pay", json!({ "cents": 1 }))]),
        calls([transfer()]),
        Message::assistant("all settled"),
    ]);
    let team = Assistant::new(lead.clone())
        .hands_off_to("billing", "Pays.", Assistant::new(billing.clone()).tool(bank.tool()))
        .hands_off_to("legal", "Advises.", Assistant::new(Scripted::replies([])));
    let thread = on_thread(team);
    let question = asked(thread.run(say("hi")).await);
    let chat = done(approve(&thread, &question).await);
    assert_valid(&chat.messages);
    assert_has(
        &results(&chat.messages).join("|"),
        &["!A handoff must be", "|!There is no tool", "|paid 240"],
    );
    assert_eq!(bank.paid(), [240]);
    let seen = &billing.requests()[0];
    assert_eq!(texts(&seen.messages), ["User -: hi", "User agent: Handed over to billing: refund"]);
    assert_eq!(Vec::from_iter(seen.tools.iter().map(|tool| &*tool.name)), ["pay"]);
    let seen = texts(&lead.requests()[2].messages);
    assert!(seen.last().unwrap() == "User billing: done" && !seen.concat().contains("paid"));
}

#[tokio::test]
async fn an_agent_is_one_part_of_a_larger_graph() {
    let file =
        async |seen: Reads<chat::Messages>, _| Ok(chat::Topic(seen.messages()[1].text.clone()));
    let graph = Assistant::new(then_done(Message::assistant("tax"))).add_to(
        Graph::builder(),
        "triage",
        "file",
    );
    let graph =
        graph.node_reading("file", file).edge(START, "triage").edge("file", END).build().unwrap();
    graph.audit().assert_clean();
    assert_eq!(graph.invoke(say("hi")).await.unwrap().topic, "tax");
}
