//! Typed results, limits of turns, overflowing windows, and messages that come meanwhile.

use state_agent::conversation::estimate_tokens;
use state_agent::{TurnLimit, decode};

use crate::kit::*;

fn echo() -> Tool {
    Tool::new("pay", "", async |pay: Pay, _| Ok(pay.memo))
}

#[tokio::test]
async fn an_agent_ends_with_its_typed_result_however_the_model_gives_it() {
    #[derive(State, Clone, Default)]
    struct Quiz {
        #[reducer(messages)]
        messages: Vec<Message>,
        #[owner("agent")]
        score: Option<u8>,
    }
    let answer = |result: Value| call("final_answer", json!({ "result": result }));
    let in_words = Scripted::new(|request| {
        Ok(Message::assistant(if request.schema.is_some() { r#"{"result": 7}"# } else { "Seven." }))
    });
    for model in [Scripted::replies([answer(json!(700)), answer(json!(7))]), in_words] {
        let agent = || {
            Agent::<quiz::Messages>::new(model.clone()).ends_with(|score| quiz::Score(Some(score)))
        };
        let graph = agent().build().unwrap();
        graph.audit().assert_clean();
        let quiz = graph.invoke(quiz::Messages(Message::user("hi"))).await.unwrap();
        assert_eq!(quiz.score, Some(7));
        assert_valid(&quiz.messages);
        let stranger = agent().add_to(Graph::builder(), "other", END).edge(START, "other").build();
        assert_has(&stranger.unwrap_err().to_string(), &["`other` writes `score`"]);
    }
}

#[tokio::test]
async fn at_its_limit_an_agent_answers_or_fails_with_an_error_that_says_so() {
    let stubborn = |text: &'static str| {
        Assistant::new(Scripted::new(move |_| {
            Ok(Message::assistant(text).with_tool_call(pay(1).tool_calls.remove(0)))
        }))
        .tool(echo())
    };
    let chat = done(on_thread(stubborn("I think 4.").max_turns(2)).run(say("hi")).await);
    assert_eq!((results(&chat.messages).len(), &*chat.messages[5].text), (2, "I think 4."));
    assert_valid(&chat.messages);
    for agent in [stubborn("").max_turns(2), stubborn("I think 4.").fail_after_turns(2)] {
        let Err(Error::NodeFailed { cause, .. }) = on_thread(agent).run(say("hi")).await else {
            panic!("it should fail")
        };
        assert_eq!(cause.downcast_ref::<TurnLimit>().unwrap().turns, 2);
    }
}

#[tokio::test]
async fn a_conversation_that_overflows_is_shortened_for_the_model_and_kept_in_the_state() {
    let model = Scripted::new(|request| match request.messages.iter().map(estimate_tokens).sum() {
        2_000_u64.. => Err(ModelError::TooLong("400".into())),
        _ if request.messages.last().unwrap().text == "read" => {
            Ok(call("pay", json!({ "cents": 1 })))
        }
        _ => Ok(Message::assistant("done")),
    });
    let tool = Tool::new("pay", "", async |_: Pay, _| Ok("x".repeat(40_000)));
    let thread = on_thread(Assistant::new(model).tool(tool));
    let chat = done(thread.run((say(&"old ".repeat(3_000)), say("read"))).await);
    assert_eq!(
        Vec::from_iter(chat.messages.iter().map(|message| message.text.len())),
        [12_000, 4, 0, 40_000, 4]
    );
    assert_has(
        &thread.run(say(&"new ".repeat(3_000))).await.unwrap_err().to_string(),
        &["too long"],
    );
}

#[tokio::test]
async fn messages_that_come_meanwhile_reach_the_model_once_and_in_order() {
    let model = then_done(pay(240));
    let thread =
        on_thread(Assistant::new(model.clone()).tool(Bank::default().tool()).listens_for("user"));
    let question = asked(thread.run(say("hi")).await);
    for text in ["one", "two"] {
        thread.signal("user", text, text).await.unwrap();
    }
    done(approve(&thread, &question).await);
    let chat = done(thread.run(say("bye")).await);
    let texts = Vec::from_iter(chat.messages.iter().map(|message| &*message.text));
    assert_eq!(texts, ["hi", "", "paid 240", "one", "two", "done", "bye", "done"]);
    assert_eq!(model.requests()[1].messages.len(), 5);
}

#[tokio::test]
async fn only_replies_for_the_user_stream() {
    let inner = |agent: Assistant| agent.build().unwrap();
    let says = |text: &str| Assistant::new(Scripted::replies([Message::assistant(text)]));
    let (quiet, loud) = (inner(says("notes")), inner(says("hello").for_user(true)));
    let node = move |_, cx: NodeContext| {
        let (quiet, loud) = (cx.call("quiet", &quiet, say("a")), cx.call("loud", &loud, say("b")));
        async move {
            decode::<u8>(&cx, "n", &Scripted::replies([Message::assistant("7")]), Request::new([]))
                .await?;
            quiet.await?;
            loud.await?;
            Ok(())
        }
    };
    let graph =
        Graph::<Chat>::builder().node("n", node).edge(START, "n").edge("n", END).build().unwrap();
    let deltas = streamed(graph.thread(&Threads::in_memory(), "t").run(()).stream()).await;
    assert_eq!(Vec::from_iter(deltas.iter().map(|delta| &delta["text"])), ["hello"]);
}

#[tokio::test]
async fn a_summary_reads_the_end_of_every_long_result_and_keeps_a_handoffs_task() {
    let member = Scripted::new(|request| {
        let all = String::from_iter(request.messages.iter().map(|message| &*message.text));
        Ok(match all.matches("FACT").count() {
            facts if request.tools.is_empty() => Message::assistant("FACT ".repeat(facts)),
            _ if !all.contains("count to six") => panic!("the task is lost"),
            6.. => Message::assistant("six"),
            _ => pay(1),
        })
    });
    let tool = Tool::new("pay", "", async |_: Pay, _| Ok("words ".repeat(3_000) + "FACT"));
    let lead = Assistant::new(Scripted::new(|request| {
        let is_done = request.messages.last().unwrap().text == "six";
        Ok(if is_done {
            Message::assistant("done")
        } else {
            call("transfer_to_counter", json!({ "task": "count to six" }))
        })
    }));
    let team = lead.hands_off_to(
        "counter",
        "",
        Assistant::new(member.clone()).tool(tool).summarise_over(6_000),
    );
    done(on_thread(team).run(say("hi")).await);
    assert_eq!(member.requests().iter().filter(|request| !request.tools.is_empty()).count(), 7);
}

#[tokio::test]
async fn a_message_that_came_meanwhile_outlasts_a_turn_that_fails() {
    let thread = on_thread(Assistant::new(Scripted::replies([])).listens_for("user"));
    thread.signal("user", "1", "steer").await.unwrap();
    thread.run(say("hi")).await.unwrap_err();
    thread.run(say("again")).discard().await.unwrap_err();
    let chat = thread.state().await.unwrap();
    assert_eq!(Vec::from_iter(chat.messages.iter().map(|m| &*m.text)), ["hi", "steer", "again"]);
}
