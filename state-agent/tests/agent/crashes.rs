//! An agent that crashes before and after each write to its store.

use std::cell::RefCell;

use state_core::testing::crash_test;

use crate::kit::*;

/// Pays 240, with a memory of it, and then says "done". Each reply costs 10 tokens.
fn trial(bank: &Bank, is_idempotent: bool) -> (Graph<Chat>, Scripted) {
    let script = [pay(240), call("note", json!({ "cents": 1 })), Message::assistant("done")];
    let model = Scripted::replies(script.map(|mut reply| {
        reply.usage = Some(Usage::new(7, 3));
        reply
    }));
    let note = Tool::new("note", "Counts.", async |_: Pay, cx: NodeContext| {
        let notes = cx.memory::<u64>(["notes"]);
        notes.update("count", |count| count.unwrap_or(0) + 1).await?;
        Ok((notes.get("count").await?.map(|count| count.value), cx.spending().total("tokens")))
    });
    let tool = if is_idempotent { bank.tool().idempotent() } else { bank.tool() };
    (Assistant::new(model.clone()).tool(tool).tool(note).build().unwrap(), model)
}

/// Each trial's bank and model. The final states are equal, so every charge was made once too.
async fn crash_everywhere(is_idempotent: bool) -> Vec<(Bank, Scripted, usize)> {
    let trials = RefCell::new(Vec::<(Bank, Scripted, usize)>::new());
    let graph = || {
        let bank = Bank::default();
        let (graph, model) = trial(&bank, is_idempotent);
        trials.borrow_mut().push((bank, model, 0));
        graph
    };
    let answer = |_: &Question| {
        trials.borrow_mut().last_mut().unwrap().2 += 1;
        Answer::approve("ana")
    };
    crash_test(graph, |thread| thread.run(say("hi")).budget("tokens", 99), answer).await.unwrap();
    trials.into_inner()
}

#[tokio::test]
async fn a_reply_is_bought_again_only_if_the_crash_takes_the_write_that_records_it() {
    let trials = crash_everywhere(true).await;
    let bought = Vec::from_iter(trials.iter().map(|(_, model, _)| model.requests().len()));
    let again = Vec::from_iter((0..bought.len()).filter(|&trial| bought[trial] > 3));
    // Trials with an odd number crash before their write.
    assert!(again.len() == 3 && again.iter().all(|trial| trial % 2 == 1), "{bought:?}");
    assert!(bought.len() > 30 && bought.iter().all(|&replies| replies <= 4));
    for (bank, ..) in trials {
        let mut paid = bank.0.lock().unwrap();
        paid.dedup();
        assert_eq!(paid.len(), 1);
    }
}

#[tokio::test]
async fn a_gated_tool_never_runs_more_often_than_it_was_approved() {
    let trials = crash_everywhere(false).await;
    assert!(trials.iter().all(|(bank, _, approvals)| bank.paid().len() <= *approvals));
    // Only the crash that takes the call's result leaves it paid, and a person who is asked again.
    assert_eq!(trials.iter().filter(|(bank, ..)| bank.paid().len() > 1).count(), 1);
}
