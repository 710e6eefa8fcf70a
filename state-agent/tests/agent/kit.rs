//! Shorthands for the tests.

use std::sync::{Arc, Mutex};
pub use std::time::Duration;

pub use schemars::JsonSchema;
pub use serde::{Deserialize, Serialize};
pub use serde_json::{Value, json};
pub use state_agent::testing::{Scripted, call};
pub use state_agent::{Agent, Model, ModelError, Output, Request, Ticket, Tool};
pub use state_core::prelude::*;
pub use state_core::{Error, Question, Role, Thread, ToolCall, Usage};

#[derive(State, Clone, Debug, Default)]
pub struct Chat {
    #[reducer(messages)]
    pub messages: Vec<Message>,
    #[reducer(append)]
    pub receipts: Vec<u64>,
    #[state(overwrite)]
    pub topic: String,
}

pub type Assistant = Agent<chat::Messages>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pay {
    #[schemars(range(max = 1000))]
    pub cents: u64,
    #[serde(default)]
    pub memo: String,
}

/// Each amount that has been paid, with its key.
#[derive(Clone, Default)]
pub struct Bank(pub Arc<Mutex<Vec<(u64, String)>>>);

impl Bank {
    pub fn pay(&self, ticket: &Ticket<Pay>) -> Output<chat::Receipts> {
        self.0.lock().unwrap().push((ticket.cents, ticket.idempotency_key().into()));
        Output::text(format!("paid {}", ticket.cents)).writing(chat::Receipts(ticket.cents))
    }

    /// The tool `pay`, which needs approval for more than `limit`.
    pub fn tool_over(&self, limit: u64) -> Tool<chat::Receipts> {
        let bank = self.clone();
        let pay = move |ticket, _| std::future::ready(Ok(bank.pay(&ticket)));
        Tool::gated_when("pay", "Pays.", move |pay: &Pay| pay.cents > limit, pay)
    }

    pub fn tool(&self) -> Tool<chat::Receipts> {
        self.tool_over(0)
    }

    pub fn paid(&self) -> Vec<u64> {
        self.0.lock().unwrap().iter().map(|(cents, _)| *cents).collect()
    }
}

pub fn pay(cents: u64) -> Message {
    call("pay", json!({ "cents": cents }))
}

/// A reply with these calls, each an id, a tool and arguments.
pub fn calls<const N: usize>(calls: [(&str, &str, Value); N]) -> Message {
    let calls = calls.map(|(id, tool, arguments)| ToolCall::new(id, tool, arguments));
    calls.into_iter().fold(Message::assistant(""), Message::with_tool_call)
}

/// Makes this reply first, and then says "done" to everything.
pub fn then_done(first: Message) -> Scripted {
    Scripted::new(move |request| {
        assert_valid(&request.messages);
        let has_spoken = request.messages.iter().any(|message| message.role == Role::Assistant);
        Ok(if has_spoken { Message::assistant("done") } else { first.clone() })
    })
}

pub fn say(text: &str) -> chat::Messages {
    chat::Messages(Message::user(text))
}

pub fn on_thread(agent: Assistant) -> Thread<Chat> {
    deploy(agent, &Threads::in_memory())
}

pub fn deploy(agent: Assistant, threads: &Threads) -> Thread<Chat> {
    let graph = agent.build().unwrap();
    graph.audit().assert_clean();
    graph.thread(threads, "t")
}

#[track_caller]
pub fn done<S>(outcome: Result<Outcome<S>, Error>) -> S {
    outcome.unwrap().done().expect("it paused")
}

/// The one question of a pause.
#[track_caller]
pub fn asked<S>(outcome: Result<Outcome<S>, Error>) -> Question {
    let mut pause = outcome.unwrap().paused().expect("it ended");
    assert_eq!(pause.questions.len(), 1, "{:?}", pause.questions);
    pause.questions.remove(0)
}

pub async fn answer(
    thread: &Thread<Chat>,
    to: &Question,
    answer: Answer,
) -> Result<Outcome<Chat>, Error> {
    thread.answer(&to.id, &to.digest, answer).await?;
    thread.resume().await
}

pub async fn approve(thread: &Thread<Chat>, to: &Question) -> Result<Outcome<Chat>, Error> {
    answer(thread, to, Answer::approve("ana")).await
}

/// The texts of the tool results. Those of errors begin with `!`.
pub fn results(messages: &[Message]) -> Vec<String> {
    let results = messages.iter().filter(|message| message.role == Role::Tool);
    results
        .map(|result| format!("{}{}", if result.is_error { "!" } else { "" }, result.text))
        .collect()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in {text:?}"));
}

/// Each call is followed at once by its result, and no result stands alone.
#[track_caller]
pub fn assert_valid(messages: &[Message]) {
    let mut rest = messages.iter();
    while let Some(message) = rest.next() {
        assert_ne!(message.role, Role::Tool, "{messages:#?}");
        for call in &message.tool_calls {
            let result = rest.next().and_then(|result| result.tool_call_id.as_ref());
            assert_eq!(result, Some(&call.id), "{messages:#?}");
        }
    }
}

pub fn service(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set; run scripts/test-services"))
}

#[derive(State, Clone, Debug, Default)]
pub struct Desk {
    #[reducer(messages)]
    pub messages: Vec<Message>,
    #[state(part)]
    pub work: state_agent::parts::Workspace,
}

pub type Clerk = Agent<desk::Messages>;

pub fn file(path: &str, text: &str) -> state_agent::parts::files::Contents {
    state_agent::parts::files::Contents(path.into(), text.into())
}

pub fn tell(text: &str) -> desk::Messages {
    desk::Messages(Message::user(text))
}

/// The deltas that the run streams.
pub async fn streamed(events: state_core::Events<impl Sized>) -> Vec<Value> {
    let trace = state_core::testing::trace(events).await;
    let custom = trace.events.into_iter().filter_map(|event| match event.kind {
        state_core::EventKind::Custom { value, .. } => Some(value),
        _ => None,
    });
    custom.collect()
}

/// What `decode` makes of the model's answer.
pub async fn decoded<T>(model: impl Model + Clone, question: &str) -> T
where
    T: Serialize + serde::de::DeserializeOwned + JsonSchema + Send + 'static,
{
    let request = Request::new([Message::user(question)]);
    let node = move |_, cx: NodeContext| {
        let (model, request) = (model.clone(), request.clone());
        async move {
            Ok(chat::Topic(serde_json::to_string(
                &state_agent::decode::<T>(&cx, "n", &model, request).await?,
            )?))
        }
    };
    let graph = Graph::<Chat>::builder().node("n", node).edge(START, "n").edge("n", END);
    serde_json::from_str(&graph.build().unwrap().invoke(()).await.unwrap().topic).unwrap()
}
