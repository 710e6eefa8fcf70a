//! Tools that wait for a person.

use crate::kit::*;

#[tokio::test]
async fn a_rule_decides_which_calls_wait_and_each_has_its_own_answer() {
    let bank = Bank::default();
    let payments =
        [("a", 5), ("b", 240), ("c", 720)].map(|(id, n)| (id, "pay", json!({ "cents": n })));
    let thread = on_thread(Assistant::new(then_done(calls(payments))).tool(bank.tool_over(10)));
    let pause = thread.run(say("hi")).await.unwrap().paused().unwrap();
    let [small, large] = &pause.questions[..] else { panic!("{pause:?}") };
    assert_eq!(small.payload, json!({ "tool": "pay", "arguments": { "cents": 240, "memo": "" } }));
    assert_eq!(asked(answer(&thread, large, Answer::reject("bo", "too much")).await).id, small.id);
    assert_eq!(bank.paid(), [5]);
    let chat = done(approve(&thread, small).await);
    assert_eq!(
        results(&chat.messages),
        ["paid 5", "paid 240", "!A reviewer rejected this call: too much"]
    );
    assert_eq!((bank.paid(), chat.receipts), (vec![5, 240], vec![5, 240]));
}

#[tokio::test]
async fn an_edit_is_validated_and_recorded_and_runs_and_the_model_is_told() {
    let (bank, model) = (Bank::default(), then_done(pay(720)));
    let other = Tool::new("other", "", async |_: Pay, _| Ok(()));
    let thread = on_thread(Assistant::new(model.clone()).tool(bank.tool()).tool(other));
    let question = asked(thread.run(say("hi")).await);
    let edit =
        |tool, arguments| Answer::edit("ana", json!({ "tool": tool, "arguments": arguments }));
    let bad = [
        (edit("pay", json!({ "cents": 5000 })), "1000"),
        (edit("pay", json!({ "cents": 1, "meno": "" })), "`meno`"),
        (edit("other", json!({ "cents": 1 })), "stays `pay`"),
        (Answer::edit("ana", json!({ "cents": 1 })), "missing field"),
    ];
    for (edit, why) in bad {
        assert_has(&asked(answer(&thread, &question, edit).await).reopened.unwrap(), &[why]);
    }
    let chat = done(answer(&thread, &question, edit("pay", json!({ "cents": 240 }))).await);
    assert_eq!(bank.paid(), [240]);
    assert_has(
        &results(&model.requests()[1].messages)[0],
        &["edited", r#"{"cents":240,"#, "paid 240"],
    );
    assert_eq!(chat.messages[1].tool_calls[0].arguments["cents"], 720);
    let kept = json!(thread.questions().await.unwrap());
    assert_eq!(kept[0]["payload"]["arguments"]["cents"], 720);
    assert_eq!(kept[0]["answer"]["reply"]["edited"]["arguments"]["cents"], 240);
}

#[tokio::test]
async fn a_deploy_during_the_pause_cannot_take_the_gate_away() {
    let (bank, threads) = (Bank::default(), Threads::in_memory());
    let agent = |limit| Assistant::new(then_done(pay(240))).tool(bank.tool_over(limit));
    let question = asked(deploy(agent(0), &threads).run(say("hi")).await);
    let chat =
        done(answer(&deploy(agent(999), &threads), &question, Answer::reject("bo", "no")).await);
    assert!(bank.paid().is_empty() && chat.messages[2].is_error);
}

#[tokio::test]
async fn an_approval_does_not_cover_a_tool_that_a_deploy_has_changed_or_removed() {
    let (bank, threads) = (Bank::default(), Threads::in_memory());
    let agent = || Assistant::new(then_done(pay(240)));
    let first = asked(deploy(agent().tool(bank.tool()), &threads).run(say("hi")).await);
    let paying = bank.clone();
    let in_dollars =
        Tool::gated("pay", "Pays dollars.", move |t, _| std::future::ready(Ok(paying.pay(&t))));
    let second = asked(approve(&deploy(agent().tool(in_dollars), &threads), &first).await);
    assert_has(second.payload["warning"].as_str().unwrap(), &["has changed"]);
    let chat = done(approve(&deploy(agent(), &threads), &second).await);
    assert_has(&results(&chat.messages)[0], &["!", "no tool named"]);
    assert!(bank.paid().is_empty());
}

/// Pays, and the first time never returns.
fn hangs_once(bank: &Bank) -> Tool<chat::Receipts> {
    let bank = bank.clone();
    Tool::gated("pay", "Pays.", move |ticket, _| {
        let (output, is_first) = (bank.pay(&ticket), bank.paid().len() == 1);
        async move { if is_first { std::future::pending().await } else { Ok(output) } }
    })
}

async fn interrupted(tool: Tool<chat::Receipts>) -> Thread<Chat> {
    let thread = on_thread(Assistant::new(then_done(pay(240))).tool(tool));
    let question = asked(thread.run(say("hi")).await);
    tokio::time::timeout(Duration::from_secs(1), approve(&thread, &question)).await.unwrap_err();
    thread
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_call_goes_to_a_person_who_may_repeat_it_under_its_key() {
    for repeats in [false, true] {
        let bank = Bank::default();
        let thread = interrupted(hangs_once(&bank)).await;
        let question = asked(thread.resume().await);
        assert_has(question.payload["warning"].as_str().unwrap(), &["may have taken effect"]);
        assert_eq!(bank.paid(), [240]);
        if repeats {
            assert_eq!(results(&done(approve(&thread, &question).await).messages), ["paid 240"]);
            let paid = bank.0.lock().unwrap();
            assert_eq!(paid[0], paid[1]);
        } else {
            let chat = done(answer(&thread, &question, Answer::reject("bo", "it went out")).await);
            assert_has(&results(&chat.messages)[0], &["it went out", "may have taken effect"]);
            assert_eq!(bank.paid(), [240]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_after_an_interruption_gets_another_key() {
    let bank = Bank::default();
    let thread = interrupted(hangs_once(&bank)).await;
    let edit = Answer::edit("bo", json!({ "tool": "pay", "arguments": { "cents": 5 } }));
    let chat = done(answer(&thread, &asked(thread.resume().await), edit).await);
    assert_has(&results(&chat.messages)[0], &["paid 5", "240", "may have taken effect"]);
    let paid = bank.0.lock().unwrap();
    assert_ne!(paid[0].1, paid[1].1);
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_call_is_repeated_with_no_question() {
    let bank = Bank::default();
    let thread = interrupted(hangs_once(&bank).idempotent()).await;
    assert_eq!(done(thread.resume().await).receipts, [240]);
    let paid = bank.0.lock().unwrap();
    assert_eq!(paid[0], paid[1]);
}

#[tokio::test]
async fn with_no_thread_a_gated_tool_does_not_run() {
    let bank = Bank::default();
    let graph = Assistant::new(then_done(pay(1))).tool(bank.tool()).build().unwrap();
    assert!(matches!(graph.invoke(say("hi")).await, Err(Error::PausedWithoutThread { .. })));
    assert!(bank.paid().is_empty());
}

#[tokio::test]
async fn an_edit_must_pass_the_tools_own_check() {
    let bank = Bank::default();
    let tool = bank.tool().check_edit(|shown: &Pay, edited| match edited.cents <= shown.cents {
        true => Ok(()),
        false => Err(format!("it may be {} at most", shown.cents)),
    });
    let thread = on_thread(Assistant::new(then_done(pay(240))).tool(tool));
    let question = asked(thread.run(say("hi")).await);
    let edit =
        |cents| Answer::edit("ana", json!({ "tool": "pay", "arguments": { "cents": cents } }));
    assert_has(
        &asked(answer(&thread, &question, edit(241)).await).reopened.unwrap(),
        &["240 at most"],
    );
    done(answer(&thread, &question, edit(120)).await);
    assert_eq!(bank.paid(), [120]);
}
