//! Calling a model: events, records, charges and repairs.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use state_agent::testing::Recording;
use state_agent::{Delta, Part, decode};
use state_core::{Control, EventKind};

use crate::kit::*;

async fn spent(thread: &Thread<Chat>) -> u64 {
    thread.view(None).await.unwrap().spent.total("tokens")
}

#[tokio::test]
async fn a_reply_streams_under_the_id_that_it_is_stored_with() {
    let thread = on_thread(Assistant::new(then_done(Message::assistant("one two three"))));
    let (mut events, mut deltas) = (thread.run(say("hi")).stream(), Vec::new());
    while let Some(event) = events.next().await {
        if let EventKind::Custom { value, .. } = event.kind {
            deltas.push(serde_json::from_value::<Delta>(value).unwrap());
        }
    }
    let reply = done(events.finish().await).messages.remove(1);
    assert_eq!(Vec::from_iter(deltas.iter().map(|delta| &*delta.text)), ["one ", "two ", "three"]);
    assert!(deltas.iter().all(|delta| Some(&delta.message_id) == reply.id.as_ref()));
    assert!(spent(&thread).await > 0, "a model that reports no usage is charged by estimate");
}

/// Reports 100 tokens, and then ends or hangs with no whole reply.
struct Failing {
    hangs: bool,
}

impl Model for Failing {
    fn stream(&self, _: Request) -> BoxStream<'_, Result<Part, ModelError>> {
        let begun = stream::iter([Part::Text("I".into()), Part::Usage(Usage::new(90, 10))].map(Ok));
        if self.hangs { begun.chain(stream::pending()).boxed() } else { begun.boxed() }
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_breaks_or_times_out_is_charged_until_the_budget_ends_the_retries() {
    for hangs in [false, true] {
        let graph = Assistant::new(Failing { hangs }).add_to(Graph::builder(), "agent", END);
        let graph =
            graph.edge(START, "agent").timeout("agent", Duration::from_secs(1)).build().unwrap();
        let thread = graph.thread(&Threads::in_memory(), "t");
        let error = thread.run(say("hi")).budget("tokens", 250).await.unwrap_err();
        assert!(matches!(error, Error::OutOfBudget { spent: 300, .. }), "{error}");
        assert_eq!((spent(&thread).await, thread.state().await.unwrap().messages.len()), (300, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_is_cancelled_is_charged() {
    let (thread, control) = (on_thread(Assistant::new(Failing { hangs: true })), Control::new());
    let cancel = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        control.cancel();
    };
    let (ended, ()) = tokio::join!(thread.run(say("hi")).control(&control).into_future(), cancel);
    assert!(matches!(ended, Err(Error::Cancelled { .. })));
    assert_eq!(spent(&thread).await, 100);
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_is_waited_out_and_a_refusal_is_not_retried() {
    let began = tokio::time::Instant::now();
    let model = Scripted::new(move |_| match began.elapsed().as_secs() {
        ..90 => Err(ModelError::Unavailable {
            reason: "429".into(),
            retry_after: Some(Duration::from_secs(90)),
        }),
        _ => Err(ModelError::Refused("no".into())),
    });
    let error = on_thread(Assistant::new(model.clone())).run(say("hi")).await.unwrap_err();
    assert_has(&error.to_string(), &["the model refused: no"]);
    assert_eq!(model.requests().len(), 2);
}

fn deciding(model: &Scripted) -> Thread<Chat> {
    let node = async |_, cx: NodeContext| {
        let request = Request::new([Message::user("how much?")]).repairs(1);
        let pay: Pay = decode(&cx, "amount", cx.dependency::<Scripted>()?, request).await?;
        cx.ask::<bool>("sure", pay.cents).await?;
        Ok(chat::Receipts(pay.cents))
    };
    let graph = Graph::builder().node("n", node).edge(START, "n").edge("n", END).build().unwrap();
    graph.provide(model.clone()).thread(&Threads::in_memory(), "t")
}

#[tokio::test]
async fn structured_output_is_repaired_and_not_bought_again_after_a_pause() {
    let model =
        Scripted::replies([r#"{"cents": 5000}"#, r#"{"cents": 5}"#].map(Message::assistant));
    let thread = deciding(&model);
    let question = asked(thread.run(()).await);
    let before = spent(&thread).await;
    assert_eq!(done(answer(&thread, &question, Answer::value("ana", true)).await).receipts, [5]);
    let [first, repair] = &model.requests()[..] else { panic!() };
    assert_eq!(first.schema.as_ref().unwrap()["required"], json!(["cents"]));
    assert_has(&repair.messages[2].text, &["/cents", "1000"]);
    assert_eq!(spent(&thread).await, before);
}

#[tokio::test]
async fn repairs_are_bounded_and_a_resume_asks_afresh() {
    let model = Scripted::new(|_| Ok(Message::assistant("five")));
    let thread = deciding(&model);
    assert_has(&thread.run(()).await.unwrap_err().to_string(), &["malformed", "after 1 repairs"]);
    thread.resume().await.unwrap_err();
    assert_eq!(
        Vec::from_iter(model.requests().iter().map(|asked| asked.messages.len())),
        [1, 3, 1, 3]
    );
}

#[tokio::test]
async fn a_recording_replays_on_another_thread_and_refuses_a_changed_request() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let run = async |model: Recording, text: &str| {
        let thread = on_thread(Assistant::new(model).tool(Bank::default().tool_over(9)));
        thread.run(say(text)).await.map(|outcome| results(&outcome.done().unwrap().messages))
    };
    let recorded = run(Recording::record(&file, then_done(pay(3))).unwrap(), "hi").await.unwrap();
    let saved = std::fs::read_to_string(&file).unwrap().replace('\n', "\r\n");
    std::fs::write(&file, format!("\u{feff}{saved}")).unwrap();
    assert_eq!(run(Recording::replay(&file).unwrap(), "hi").await.unwrap(), recorded);
    let error = run(Recording::replay(&file).unwrap(), "ho").await.unwrap_err();
    assert_has(&error.to_string(), &["\"ho\"", "record it again"]);
}
