//! Calls and summaries that are come to a second time.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use state_agent::conversation::estimate_tokens;

use crate::kit::*;

/// A payment whose first so many attempts go out, and then hang.
fn hanging(bank: &Bank, attempts: usize) -> Tool<chat::Receipts> {
    let bank = bank.clone();
    Tool::gated("pay", "Pays.", move |ticket, _| {
        let (receipt, hangs) = (bank.pay(&ticket), bank.paid().len() <= attempts);
        async move { if hangs { std::future::pending().await } else { Ok(receipt) } }
    })
}

async fn interrupt(call: impl Future<Output: std::fmt::Debug>) {
    tokio::time::timeout(Duration::from_secs(1), call).await.unwrap_err();
}

fn edit_to(cents: u64) -> Answer {
    Answer::edit("bo", json!({ "tool": "pay", "arguments": { "cents": cents } }))
}

#[tokio::test]
async fn a_memory_write_after_a_gate_is_not_taken_for_the_one_before_it() {
    let node = async |_: Snapshot<Chat>, cx: NodeContext| {
        let names = cx.memory::<String>(["names"]);
        if names.get("ana").await?.is_none() {
            names.create("ana", "unknown".into()).await?;
        }
        let name: String = cx.ask("name", "Name?").await?;
        Ok(names.update("ana", |_| name.clone()).await?)
    };
    let graph = Graph::builder().node("n", node).edge(START, "n").edge("n", END).build().unwrap();
    let thread = graph.thread(&Threads::in_memory(), "t");
    let question = asked(thread.run(()).await);
    let error = answer(&thread, &question, Answer::json("bo", json!("Ana"))).await.unwrap_err();
    assert!(error.to_string().contains("twice"), "{error}");
}

#[tokio::test]
async fn a_rejection_counts_though_the_rule_has_changed_its_mind() {
    let (bank, looks) = (Bank::default(), AtomicU32::new(0));
    let (payer, rule) = (bank.clone(), move |_: &Pay| looks.fetch_add(1, SeqCst) == 1);
    let tool = Tool::gated_when("pay", "", rule, move |t, _| std::future::ready(Ok(payer.pay(&t))));
    let thread = on_thread(Assistant::new(then_done(pay(240))).tool(tool));
    let question = asked(thread.run(say("hi")).await);
    done(answer(&thread, &question, Answer::reject("bo", "no")).await);
    assert!(bank.paid().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_edit_after_an_interruption_replays_nothing_of_the_first_call() {
    let is_first = AtomicBool::new(true);
    let tool = Tool::gated("pay", "Pays.", move |ticket: Ticket<Pay>, cx: NodeContext| {
        let hangs = is_first.swap(false, SeqCst);
        async move {
            let draft: u64 = cx.once("draft", async { Ok(ticket.cents) }).await?;
            cx.memory::<u64>(["paid"]).update("last", |_| ticket.cents).await?;
            if hangs { std::future::pending().await } else { Ok(format!("sent {draft}.")) }
        }
    });
    let threads = Threads::in_memory();
    let thread = deploy(Assistant::new(then_done(pay(240))).tool(tool), &threads);
    let question = asked(thread.run(say("hi")).await);
    interrupt(approve(&thread, &question)).await;
    let question = asked(thread.resume().await);
    let chat = done(answer(&thread, &question, edit_to(5)).await);
    assert!(results(&chat.messages)[0].contains("sent 5."));
    assert_eq!(threads.memory::<u64>(["paid"]).get("last").await.unwrap().unwrap().value, 5);
}

#[tokio::test(start_paused = true)]
async fn each_interrupted_call_is_told_of_and_keeps_its_key() {
    let bank = Bank::default();
    let thread = on_thread(Assistant::new(then_done(pay(240))).tool(hanging(&bank, 2)));
    let question = asked(thread.run(say("hi")).await);
    interrupt(approve(&thread, &question)).await;
    let question = asked(thread.resume().await);
    interrupt(answer(&thread, &question, edit_to(5))).await;
    let question = asked(thread.resume().await);
    assert!(question.payload["warning"].as_str().unwrap().contains("240"));
    // The edit leaves out a default, and is the first call all the same.
    let chat = done(answer(&thread, &question, edit_to(240)).await);
    assert!(results(&chat.messages)[0].contains(r#""cents":5"#));
    let sent = bank.0.lock().unwrap();
    assert_eq!(sent[0], sent[2]);
}

#[tokio::test(start_paused = true)]
async fn a_reviewer_is_warned_of_a_call_that_a_new_input_cut_short() {
    let model = Scripted::new(|_| Ok(pay(240)));
    let thread = on_thread(Assistant::new(model).tool(hanging(&Bank::default(), 1)));
    let question = asked(thread.run(say("hi")).await);
    assert!(question.payload.get("warning").is_none());
    interrupt(approve(&thread, &question)).await;
    let question = asked(thread.run(say("hi")).discard().await);
    assert!(question.payload["warning"].as_str().unwrap().contains("may have taken effect"));
}

#[tokio::test]
async fn a_call_never_gets_the_result_of_an_earlier_one_with_its_id() {
    let paying = |id, cents: u64| (id, "pay", json!({ "cents": cents }));
    let model = Scripted::new(move |request| {
        Ok(match &*request.messages.last().unwrap().text {
            "one" => calls([paying("call_0", 5), paying("call_1", 500)]),
            "two" => calls([paying("call_0", 720)]),
            _ => Message::assistant("done"),
        })
    });
    let thread = on_thread(Assistant::new(model).tool(Bank::default().tool_over(10)));
    asked(thread.run(say("one")).await);
    asked(thread.run(say("two")).discard().await);
    thread.edit("bo", "agent.tools", say("stop")).discard().await.unwrap();
    let results = results(&done(thread.resume().await).messages);
    assert!(results[0].contains("paid 5") && results[2].contains("no result"), "{results:?}");
}

#[tokio::test]
async fn the_users_request_outlasts_many_summaries() {
    let turns = AtomicU32::new(0);
    let model = Scripted::new(move |request| {
        Ok(match request.tools.is_empty() || turns.fetch_add(1, SeqCst) >= 7 {
            true => Message::assistant("so far"),
            false => pay(1),
        })
    });
    let tool = Tool::new("pay", "", async |_: Pay, _| Ok("x".repeat(120)));
    let thread = on_thread(Assistant::new(model).tool(tool).summarise_over(100));
    let chat = done(thread.run(say("the task")).step_limit(100).await);
    let users = chat.messages.iter().filter(|message| message.role == Role::User);
    assert_eq!(Vec::from_iter(users.map(|message| &*message.text)), ["the task", "so far"]);
}

#[tokio::test]
async fn a_result_that_is_too_long_for_the_model_can_be_summarised() {
    let model = Scripted::new(|request| match request.messages.iter().map(estimate_tokens).sum() {
        8_000_u64.. => Err(ModelError::Invalid("too long".into())),
        _ if request.messages.last().unwrap().text == "read" => Ok(pay(1)),
        _ => Ok(Message::assistant("done")),
    });
    let tool = Tool::new("pay", "", async |_: Pay, _| Ok("x".repeat(60_000)));
    let thread = on_thread(Assistant::new(model).tool(tool).summarise_over(4_000));
    thread.run(say("read")).await.unwrap_err();
    done(thread.run(say("hello")).discard().await);
}

#[tokio::test]
async fn a_supervisor_that_trims_keeps_the_question_and_sees_no_members_result() {
    let lead = Scripted::new(|request| {
        Ok(match request.messages.iter().any(|m| m.name.as_deref() == Some("billing")) {
            true => Message::assistant("ok"),
            false => call("transfer_to_billing", json!({ "task": "look" })),
        })
    });
    let member = Scripted::replies([
        call("transfer_to_account", json!({ "cents": 1 })),
        Message::assistant("y".repeat(400)),
    ]);
    let tool = Tool::new("transfer_to_account", "", async |_: Pay, _| Ok("secret"));
    let team = Assistant::new(lead.clone()).trim_to(120);
    let team = team.hands_off_to("billing", "", Assistant::new(member).tool(tool));
    done(on_thread(team).run(say("the question")).await);
    let seen = Vec::from_iter(lead.requests().pop().unwrap().messages.into_iter().map(|m| m.text));
    assert!(seen[0] == "the question" && !seen.contains(&"secret".into()), "{seen:?}");
}

#[tokio::test]
async fn an_empty_list_is_a_valid_argument_though_its_type_would_leave_it_out() {
    #[derive(Serialize, Deserialize, JsonSchema)]
    struct Search {
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        tags: Vec<String>,
    }
    let tool = Tool::new("search", "", async |_: Search, _| Ok("found"));
    let model = then_done(call("search", json!({ "tags": [] })));
    let chat = done(on_thread(Assistant::new(model).tool(tool)).run(say("hi")).await);
    assert_eq!(results(&chat.messages), ["found"]);
}
