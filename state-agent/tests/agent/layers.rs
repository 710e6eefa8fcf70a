//! Layers around the calls of models and of tools.

use futures_util::stream::{self, BoxStream, StreamExt};
use state_agent::{NextTool, Part};

use crate::kit::*;

/// It uses a thousand tokens, says a word, and fails.
struct Breaks;

impl Model for Breaks {
    fn stream(&self, _: Request) -> BoxStream<'_, Result<Part, ModelError>> {
        let parts = [
            Ok(Part::Text("half".into())),
            Ok(Part::Usage(Usage::new(990, 10))),
            Err(ModelError::Refused("no".into())),
        ];
        stream::iter(parts).boxed()
    }
}

#[tokio::test]
async fn a_fallback_is_charged_and_streamed_apart_from_the_reply_that_failed() {
    let mut whole = Message::assistant("whole");
    whole.usage = Some(Usage::new(40, 10));
    let thread = on_thread(Assistant::new(Breaks).fallback(Scripted::replies([whole])));
    let deltas = streamed(thread.run(say("hi")).stream()).await;
    let reply = thread.state().await.unwrap().messages.remove(1);
    assert_eq!((&deltas[1]["message_id"], &*reply.text), (&json!(reply.id), "whole"));
    assert_ne!(deltas[0]["message_id"], deltas[1]["message_id"]);
    assert_eq!(thread.view(None).await.unwrap().spent.total("tokens"), 1_050);
}

#[tokio::test]
async fn a_layer_changes_a_result_but_neither_passes_the_gate_nor_drops_the_writes() {
    let bank = Bank::default();
    let hide = async |_, _, next: NextTool| {
        Ok(Message::user(next.run().await?.text.replace("240", "some")))
    };
    let thread = on_thread(Assistant::new(then_done(pay(240))).tool(bank.tool()).tool_layer(hide));
    let question = asked(thread.run(say("hi")).await);
    assert!(bank.paid().is_empty());
    let chat = done(approve(&thread, &question).await);
    assert_eq!((results(&chat.messages), chat.receipts), (vec!["paid some".into()], vec![240]));
}

#[tokio::test]
async fn limits_hold_within_a_reply_and_through_summaries_and_begin_again_with_each_request() {
    let model = Scripted::new(|request| {
        Ok(
            match request.tools.is_empty()
                || request.messages.last().unwrap().text.contains("no turns left")
            {
                true => Message::assistant("so far"),
                false => calls([
                    ("a", "pay", json!({ "cents": 1 })),
                    ("b", "pay", json!({ "cents": 1, "memo": "x".repeat(300) })),
                ]),
            },
        )
    });
    let bank = Bank::default();
    let agent =
        Assistant::new(model.clone()).tool(bank.tool_over(9)).limit_calls("pay", 5).max_turns(6);
    let thread = on_thread(agent.summarise_over(200));
    for request in 1..=2 {
        done(thread.run(say("hi")).await);
        let turns = model.requests().iter().filter(|request| !request.tools.is_empty()).count();
        assert_eq!((bank.paid().len(), turns), (5 * request, 7 * request));
    }
    assert_has(
        &Assistant::new(model).limit_calls("pya", 1).build().unwrap_err().to_string(),
        &["`pya`"],
    );
}

#[tokio::test]
async fn a_long_result_is_read_in_pieces_also_after_a_prune() {
    let long = String::from_iter((0..60_000).map(|n| format!("é{n} ")));
    let model = Scripted::new(|request| {
        let last = request.messages.last().unwrap();
        let notice = request
            .messages
            .iter()
            .rev()
            .find_map(|message| message.text.rsplit_once("with the id \""));
        Ok(
            match (&*last.text, notice.and_then(|(_, rest)| rest.split_once("\" and the offset ")))
            {
                ("hi", _) => pay(1),
                ("more", Some((id, offset))) => call(
                    "read_result",
                    json!({ "id": id, "offset": offset.trim_end_matches(".]").parse::<u64>().unwrap() }),
                ),
                _ => Message::assistant("ok"),
            },
        )
    });
    let text = long.clone();
    let tool = Tool::new("pay", "", move |_: Pay, _| std::future::ready(Ok(text.clone())));
    let thread = on_thread(Assistant::new(model).tool(tool).offload_results_over(200_001));
    done(thread.run(say("hi")).await);
    for _ in 0..2 {
        thread.prune(1).await.unwrap();
        done(thread.run(say("more")).await);
    }
    let pieces = results(&thread.state().await.unwrap().messages);
    assert!(
        String::from_iter(pieces.iter().map(|piece| piece.split("\n[").next().unwrap())) == long
    );
}

#[tokio::test]
async fn a_private_reply_stays_private_when_a_layer_makes_a_new_request() {
    let anew = |request: Request, _, next: state_agent::NextModel| {
        next.run(Request::new(request.messages))
    };
    let agent = Assistant::new(Scripted::replies([Message::assistant("notes")]));
    let thread = on_thread(agent.for_user(false).model_layer(anew));
    assert!(streamed(thread.run(say("hi")).stream()).await.is_empty());
    assert_eq!(thread.state().await.unwrap().messages[1].text, "notes");
}

#[tokio::test]
async fn a_long_result_is_kept_only_as_the_other_layers_leave_it() {
    let tool = Tool::new("pay", "", async |_: Pay, _| Ok("secret ".repeat(100)));
    let hide = async |_, _, next: NextTool| {
        Ok(Message::user(next.run().await?.text.replace("secret ", "*")))
    };
    let agent =
        Assistant::new(then_done(pay(1))).tool(tool).tool_layer(hide).offload_results_over(200);
    assert_eq!(results(&done(on_thread(agent).run(say("hi")).await).messages), ["*".repeat(100)]);
}
