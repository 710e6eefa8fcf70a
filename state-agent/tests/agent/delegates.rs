//! Agents that are tools of others, and what comes back from them.

use std::collections::{BTreeMap, BTreeSet};

use state_agent::Shared;
use state_agent::parts::{Files, files};
use state_core::Rule;

use crate::kit::*;

fn task(text: &str) -> Value {
    json!({ "task": text })
}

/// Its task is a path and a text, which it writes.
fn editor() -> Graph<Desk> {
    let model = Scripted::new(|request| {
        let (path, text) = request.messages[0].text.split_once(' ').unwrap();
        Ok(if request.messages.len() == 1 {
            call("put", json!({ "cents": 0, "memo": format!("{path} {text}") }))
        } else {
            Message::assistant("I wrote it.")
        })
    });
    let put = async |pay: Pay, _| {
        Ok(Output::text("ok")
            .writing(pay.memo.split_once(' ').map(|(path, text)| file(path, text))))
    };
    Clerk::new(model).tool(Tool::new("put", "", put)).build().unwrap()
}

#[tokio::test]
async fn parallel_agents_merge_their_files_and_a_conflict_goes_to_the_model() {
    let reply = calls([
        ("1", "editor", task("a one")),
        ("2", "editor", task("b two")),
        ("3", "editor", task("a three")),
    ]);
    let lead = Clerk::new(then_done(reply));
    let graph = lead
        .agent_tool_with::<desk::Messages>("editor", "", &editor(), Shared::new().part::<Files>())
        .build()
        .unwrap();
    graph.audit().assert_clean();
    let thread = graph.thread(&Threads::in_memory(), "t");
    let desk = done(thread.run((tell("go"), file("a", "old"), file("c", "kept"))).await);
    assert_eq!(json!(desk.work.files.contents), json!({ "a": "one", "b": "two", "c": "kept" }));
    assert_has(
        &results(&desk.messages)[2],
        &["!", "none of its changes", "\"a\" in `work.files.contents`"],
    );
    assert_eq!(thread.history(2, 1).await.unwrap()[0].tasks.len(), 3);
    assert_eq!(thread.state().await.unwrap().work, desk.work);
}

#[test]
fn a_write_that_would_be_dropped_is_a_finding() {
    let lead = || Clerk::new(Scripted::replies([]));
    let only_in = Shared::new().sending::<files::Contents>();
    for lead in [
        lead().agent_tool::<desk::Messages>("e", "", &editor()),
        lead().agent_tool_with::<desk::Messages>("e", "", &editor(), only_in),
    ] {
        let warning = lead.build().unwrap().audit().warnings.remove(0);
        assert!(
            warning.rule == Rule::DroppedWrite && warning.message.contains("`work.files.contents`")
        );
    }
}

#[tokio::test]
async fn each_kind_of_field_comes_back_as_what_was_done_to_it() {
    #[derive(State, Clone, Debug, Default)]
    struct Stock {
        #[reducer(messages)]
        messages: Vec<Message>,
        #[reducer(sum)]
        count: i64,
        #[reducer(append)]
        log: Vec<u8>,
        #[reducer(union)]
        tags: BTreeSet<u8>,
        #[reducer(merge_map)]
        bins: BTreeMap<u8, u8>,
        #[state(overwrite)]
        label: u8,
    }
    type All = (stock::Count, stock::Log, stock::Tags, stock::Bins, stock::Label);
    let work = async |seen: Snapshot<Stock>, _| {
        let removals = (stock::remove::Tags(1), stock::remove::Bins(1));
        Ok((
            stock::Count(-3),
            stock::Log(seen.label),
            stock::Tags(2),
            removals,
            stock::Label(8),
            stock::Messages(Message::assistant("ok")),
        ))
    };
    let inner =
        Graph::builder().node("work", work).edge(START, "work").edge("work", END).build().unwrap();
    let lead = Agent::<stock::Messages>::new(then_done(call("work", task("go"))));
    let graph = lead
        .agent_tool_with::<stock::Messages>(
            "work",
            "",
            &inner,
            Shared::new().sending::<All>().returning::<All>(),
        )
        .build()
        .unwrap();
    let input = (
        stock::Count(10),
        stock::Log(1),
        stock::Tags(1),
        stock::Bins(1, 1),
        stock::Bins(2, 2),
        stock::Label(7),
    );
    let Stock { count, log, tags, bins, label, .. } =
        graph.invoke((input, stock::Messages(Message::user("go")))).await.unwrap();
    assert_eq!(json!([count, log, tags, bins, label]), json!([7, [1, 7], [2], { "2": 2 }, 8]));
}

async fn results_from(inner: Graph<Chat>, reply: Message) -> Vec<String> {
    let lead = Assistant::new(then_done(reply)).agent_tool::<chat::Messages>("inner", "", &inner);
    results(&done(on_thread(lead).run(say("hi")).await).messages)
}

#[tokio::test]
async fn a_looping_or_silent_inner_agent_does_not_fail_or_mislead_its_caller() {
    let idle = || Tool::new("pay", "", async |_: Pay, _| Ok(()));
    let inner = |model| Assistant::new(model).tool(idle()).build().unwrap();
    let looping =
        results_from(inner(Scripted::new(|_| Ok(pay(1)))), call("inner", task("go"))).await;
    assert_has(&looping[0], &["!the agent has no answer after 49 turns"]);

    let beside = Message::assistant("In Leeds.").with_tool_call(pay(1).tool_calls.remove(0));
    for (first, expected) in [(beside, "In Leeds."), (pay(1), "!The agent gave no answer.")] {
        let model = Scripted::replies([first, Message::assistant("")]);
        assert_eq!(results_from(inner(model), call("inner", task("go"))).await, [expected]);
    }
}

#[tokio::test]
async fn an_agent_with_a_memory_takes_two_calls_of_one_reply_in_turn() {
    let counter = Assistant::new(Scripted::new(|request| {
        Ok(Message::assistant(request.messages.len().to_string()))
    }));
    let twice = calls([("1", "inner", task("a")), ("2", "inner", task("b"))]);
    assert_eq!(results_from(counter.build().unwrap().with_memory("m"), twice).await, ["1", "3"]);
}
