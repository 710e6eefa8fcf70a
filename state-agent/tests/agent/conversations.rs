//! A conversation stays valid, whatever is done to it.

use state_agent::conversation::{Rewrite, estimate_tokens, mend, trim};

use crate::kit::*;

#[tokio::test]
async fn after_a_discard_each_call_has_a_result_and_a_finished_one_has_its_own() {
    let bank = Bank::default();
    let payments =
        [("a", 5), ("b", 240), ("c", 720)].map(|(id, n)| (id, "pay", json!({ "cents": n })));
    let model = then_done(calls(payments));
    let thread = on_thread(Assistant::new(model.clone()).tool(bank.tool_over(10)));
    let pause = thread.run(say("hi")).await.unwrap().paused().unwrap();
    asked(approve(&thread, &pause.questions[0]).await);
    let chat = done(thread.run(say("never mind")).discard().await);
    assert_valid(&chat.messages);
    let results = results(&chat.messages);
    assert_has(&results[0], &["paid 5", "were dropped"]);
    assert_has(&results[1], &["paid 240"]);
    assert_has(&results[2], &["!", "no result"]);
    assert_eq!(Vec::from_iter(chat.messages[5..].iter().map(|m| &*m.text)), ["never mind", "done"]);
    assert_eq!(crate::kit::results(&model.requests()[1].messages), results);
    assert_eq!(bank.paid(), [5, 240]);
}

#[tokio::test]
async fn a_result_that_belongs_to_no_call_is_sent_as_a_users_words() {
    let model = then_done(Message::assistant("hello"));
    done(on_thread(Assistant::new(model.clone())).run(chat::Messages(Message::tool("42"))).await);
    let sent = &model.requests()[0].messages[0];
    assert_eq!((sent.role, &*sent.text), (Role::User, "42"));
}

fn random_conversation(rng: &mut fastrand::Rng) -> Vec<Message> {
    let mut messages = vec![Message::system("be brief"), Message::user("hi")];
    for turn in 0..rng.usize(..12) {
        let text = "x".repeat(rng.usize(..80));
        let ids = Vec::from_iter((0..rng.usize(..3)).map(|call| format!("{turn}.{call}")));
        let calls = Vec::from_iter(ids.iter().map(|id| ToolCall::new(id, "t", json!({}))));
        let reply = calls.iter().cloned().fold(Message::assistant(&text), Message::with_tool_call);
        let mut after = Vec::from_iter(calls.iter().map(|call| Message::tool_result(call, &text)));
        after.retain(|_| rng.u8(..4) > 0);
        after.extend(rng.bool().then(|| Message::user(&text)));
        rng.shuffle(&mut after);
        messages.extend([reply].into_iter().chain(after));
    }
    messages.into_iter().enumerate().map(|(at, message)| message.with_id(at.to_string())).collect()
}

#[tokio::test]
async fn any_conversation_is_valid_once_mended_and_stays_so_when_trimmed_and_stored() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (broken, budget) = (random_conversation(&mut rng), rng.u64(..300));
        let mended = mend(broken.clone());
        assert_valid(&mended);
        assert!(broken.iter().all(|message| mended.contains(message)), "seed {seed}");

        let short = trim(&mended, budget, estimate_tokens);
        assert_valid(&short);
        assert_eq!((short[0].role, short[1].role), (Role::System, Role::User), "seed {seed}");
        assert_eq!(short.last(), mended.last());
        let is_least = short == trim(&mended, 0, estimate_tokens);
        assert!(
            is_least || short.iter().map(estimate_tokens).sum::<u64>() <= budget,
            "seed {seed}"
        );
        assert_eq!(trim(&mended, u64::MAX, estimate_tokens), mended);

        let new = short.clone();
        let rewrite = move |state: Snapshot<Chat>, _| {
            std::future::ready(Ok(Rewrite::<chat::Messages>::new(&state.messages, &new)))
        };
        let graph =
            Graph::builder().node("n", rewrite).edge(START, "n").edge("n", END).build().unwrap();
        let stored =
            graph.invoke(Vec::from_iter(broken.into_iter().map(chat::Messages))).await.unwrap();
        let anonymous =
            |messages: Vec<Message>| Vec::from_iter(messages.into_iter().map(|m| m.with_id("")));
        assert_eq!(anonymous(stored.messages), anonymous(short), "seed {seed}");
    }
}

/// Calls a tool for each message of the user, and writes a summary when it is asked for one.
fn chatty() -> Scripted {
    Scripted::new(|request| {
        assert_valid(&request.messages);
        Ok(match request.messages.last().unwrap().role {
            _ if request.tools.is_empty() => Message::assistant("they paid a lot"),
            Role::User => pay(1),
            _ => Message::assistant("done"),
        })
    })
}

#[tokio::test]
async fn trimming_bounds_the_request_and_keeps_the_state() {
    let model = chatty();
    let agent = Assistant::new(model.clone()).instructions("be brief").trim_to(100);
    let thread = on_thread(agent.tool(Bank::default().tool_over(9)));
    for _ in 0..20 {
        done(thread.run(say("pay again")).await);
    }
    let chat = thread.state().await.unwrap();
    assert_eq!((chat.messages.len(), chat.receipts.len()), (80, 20));
    let last = model.requests().pop().unwrap().messages;
    assert!((40..=100).contains(&last.iter().map(estimate_tokens).sum::<u64>()));
}

#[tokio::test]
async fn a_summary_replaces_old_messages_and_is_not_streamed() {
    let model = chatty();
    let thread = on_thread(
        Assistant::new(model.clone()).summarise_over(100).tool(Bank::default().tool_over(9)),
    );
    for _ in 0..20 {
        let mut events = thread.run(say("pay again")).stream();
        while let Some(event) = events.next().await {
            assert!(!json!(event).to_string().contains(r#""text":"they ""#));
        }
        let messages = done(events.finish().await).messages;
        assert_valid(&messages);
        assert!(messages.iter().map(estimate_tokens).sum::<u64>() < 120);
    }
    let first = thread.state().await.unwrap().messages.remove(0);
    assert_eq!((first.role, &*first.text), (Role::User, "they paid a lot"));
    let asked = model.requests().into_iter().rfind(|request| request.tools.is_empty()).unwrap();
    assert_has(&asked.messages[1].text, &["they paid a lot", "calls pay", "paid 1"]);
}

/// The share of all the input of 50 turns that lies in a prefix of the request before, in percent.
async fn unchanged_share(shorten: fn(Assistant, u64) -> Assistant, tokens: u64) -> u64 {
    let model = Scripted::new(|_| Ok(Message::assistant("word ".repeat(240))));
    let agent = Assistant::new(model.clone()).instructions("rule ".repeat(400));
    let thread = on_thread(shorten(agent, tokens));
    for turn in 0..50 {
        done(thread.run(say(&format!("{turn} ").repeat(130))).await);
    }
    let requests = model.requests();
    let unchanged = requests.windows(2).flat_map(|pair| {
        pair[0]
            .messages
            .iter()
            .zip(&pair[1].messages)
            .take_while(|(old, new)| old == new)
            .map(|(old, _)| old)
    });
    let all = requests.iter().flat_map(|request| &request.messages);
    100 * unchanged.map(estimate_tokens).sum::<u64>() / all.map(estimate_tokens).sum::<u64>()
}

#[tokio::test]
async fn most_of_a_long_chats_input_can_come_from_a_providers_cache() {
    for tokens in [4_000, 8_000, 16_000] {
        let trimmed = unchanged_share(Assistant::trim_to, tokens).await;
        let summarised = unchanged_share(Assistant::summarise_over, tokens).await;
        println!("{tokens} tokens: {trimmed}% when trimmed, {summarised}% when summarised");
        assert!(trimmed >= if tokens < 8_000 { 75 } else { 85 });
    }
}

#[test]
fn one_huge_old_message_takes_no_newer_one_with_it() {
    let messages = ["a".repeat(40_123), "b".into(), "c".into(), "d".into()].map(Message::user);
    assert_eq!(trim(&messages, 1_000, estimate_tokens), messages[1..]);
}
