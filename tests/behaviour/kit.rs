//! Shorthands for the tests.
#![allow(dead_code, unused_imports, reason = "the tests of servers use a part")]

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
pub use serde::{Deserialize, Serialize};
pub use serde_json::{Value, json};
pub use state_core::prelude::*;
use state_core::store::*;
pub use state_core::{Error, GraphBuilder, Question, Retry, Rule, Status, Thread, ThreadInfo};

/// Asserts that a result is an error, of this variant if one is given, whose message has these parts.
macro_rules! refused {
    ($result:expr $(, $variant:ident)?; $($part:expr),*) => {{
        let error = $result.map(drop).unwrap_err();
        $(assert!(matches!(error, Error::$variant { .. }), "{error:?}");)?
        $(assert!(error.to_string().contains($part), "{:?} is not in: {error}", $part);)*
    }};
}

#[derive(State, Clone, Debug, Default, PartialEq)]
pub struct Doc {
    pub title: String,
    #[state(overwrite)]
    pub count: u64,
    #[reducer(append)]
    pub log: Vec<String>,
    #[reducer(merge_map)]
    pub notes: BTreeMap<String, String>,
    #[reducer(sum)]
    pub total: u64,
}

pub fn log(text: impl ToString) -> doc::Log {
    doc::Log(text.to_string())
}

pub trait Wire<S: State>: Sized {
    /// Edges along each path, written as `"START a b END, a c"`.
    fn paths(self, paths: &str) -> Self;

    /// The same body under several names.
    fn nodes<W, F>(
        self,
        names: &'static str,
        body: impl Fn(Snapshot<S>, NodeContext) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        W: state_core::Writes<S, &'static str>,
        F: Future<Output = NodeResult<W>> + Send + 'static;

    fn idle(self, names: &'static str) -> Self {
        self.nodes(names, async |_, _| Ok(()))
    }
}

impl<S: State> Wire<S> for GraphBuilder<S> {
    fn paths(self, paths: &str) -> Self {
        paths.split(',').fold(self, |graph, path| {
            let path = Vec::from_iter(path.split_whitespace());
            path.windows(2).fold(graph, |graph, pair| graph.edge(pair[0], pair[1]))
        })
    }

    fn nodes<W, F>(
        self,
        names: &'static str,
        body: impl Fn(Snapshot<S>, NodeContext) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        W: state_core::Writes<S, &'static str>,
        F: Future<Output = NodeResult<W>> + Send + 'static,
    {
        names.split_whitespace().fold(self, |graph, name| graph.node(name, body.clone()))
    }
}

/// Nodes that log their own names.
pub fn loggers(names: &'static str) -> GraphBuilder<Doc> {
    Graph::builder().nodes(names, async |_, cx| Ok(log(cx.task())))
}

/// One node, `n`.
pub fn single<S: State, W, F>(
    body: impl Fn(Snapshot<S>, NodeContext) -> F + Send + Sync + 'static,
) -> GraphBuilder<S>
where
    W: state_core::Writes<S, &'static str>,
    F: Future<Output = NodeResult<W>> + Send + 'static,
{
    Graph::builder().node("n", body).paths("START n END")
}

/// One node, `n`, that calls `inner` and logs what that logged.
pub fn around(inner: GraphBuilder<Doc>) -> GraphBuilder<Doc> {
    around_built(inner.build().unwrap())
}

pub fn around_built(inner: Graph<Doc>) -> GraphBuilder<Doc> {
    single(move |_, cx: NodeContext| {
        let call = cx.call("inner", &inner, ());
        async { Ok(Vec::from_iter(call.await?.log.into_iter().map(doc::Log))) }
    })
}

/// What nodes have done, outside the state.
#[derive(Clone, Default)]
pub struct Tally(Arc<Mutex<Vec<String>>>);

impl Tally {
    /// Notes the event, and says how often it has now happened.
    pub fn note(&self, event: impl ToString) -> usize {
        self.0.lock().unwrap().push(event.to_string());
        self.count(&event.to_string())
    }

    pub fn count(&self, event: &str) -> usize {
        self.all().iter().filter(|seen| *seen == event).count()
    }

    pub fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

pub fn note(cx: &NodeContext, event: impl ToString) -> usize {
    cx.dependency::<Tally>().unwrap().note(event)
}

pub fn fail_at_first(cx: &NodeContext, what: &str) -> NodeResult {
    if note(cx, what) == 1 { Err("a first try fails".into()) } else { Ok(()) }
}

pub async fn pay(cx: &NodeContext, ticket: Approved<u64>) -> NodeResult<u64> {
    cx.redeem(ticket, async |cents, _| Ok((note(cx, format!("paid {cents}")), cents).1)).await
}

/// Adds the node `gate`, which keeps its siblings' step open.
pub fn with_gate<S: state_core::Stored>(graph: GraphBuilder<S>, paths: &str) -> GraphBuilder<S> {
    graph.node("gate", async |_, cx| Ok(drop(cx.approve("go", ()).await?))).paths(paths)
}

pub fn any_edit<T>() -> state_core::GatePolicy<T> {
    state_core::GatePolicy::new().check_edit(|_| Ok(()))
}

pub fn yes() -> Answer {
    Answer::approve("ana")
}

/// The graph on a new thread in memory, with a tally.
pub fn on_thread<S: state_core::Stored>(graph: GraphBuilder<S>) -> (Thread<S>, Tally) {
    let tally = Tally::default();
    (graph.build().unwrap().provide(tally.clone()).thread(&Threads::in_memory(), "t"), tally)
}

pub async fn pending(thread: &state_core::Journal) -> Vec<Question> {
    thread.questions().await.unwrap().into_iter().filter(Question::is_pending).collect()
}

/// Answers the first pending question.
pub async fn reply(thread: &state_core::Journal, answer: Answer) {
    let question = pending(thread).await.remove(0);
    thread.answer(&question.id, &question.digest, answer).await.unwrap();
}

pub async fn reply_to_all(thread: &state_core::Journal, answer: Answer) {
    for _ in pending(thread).await {
        reply(thread, answer.clone()).await;
    }
}

#[track_caller]
pub fn done<S>(outcome: Result<Outcome<S>, Error>) -> S {
    outcome.unwrap().done().expect("it paused")
}

#[track_caller]
pub fn paused<S>(outcome: Result<Outcome<S>, Error>) -> state_core::Pause {
    outcome.unwrap().paused().expect("it ended")
}

pub fn at_once(attempts: u32) -> Retry {
    Retry::attempts(attempts).backoff(Duration::ZERO, Duration::ZERO)
}

pub async fn sleep(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

/// Drops the work after a tenth of a second, and says whether it was still under way.
pub async fn cut_short(work: impl IntoFuture) -> bool {
    tokio::time::timeout(Duration::from_millis(100), work).await.is_err()
}

pub type Hook = dyn Fn(&mut Batch) -> BoxFuture<'static, Result<(), &'static str>> + Send + Sync;

/// A memory store that shows each batch to a hook first, and counts the bytes of records read.
#[derive(Clone)]
pub struct Hooked {
    pub store: MemoryStore,
    pub hook: Arc<Hook>,
    pub bytes_read: Arc<Mutex<usize>>,
}

impl Hooked {
    pub fn new<F: Future<Output = Result<(), &'static str>> + Send + 'static>(
        hook: impl Fn(&mut Batch) -> F + Send + Sync + 'static,
    ) -> Self {
        Self {
            store: MemoryStore::default(),
            hook: Arc::new(move |batch| Box::pin(hook(batch))),
            bytes_read: Arc::default(),
        }
    }
}

macro_rules! forward {
    ($($name:ident($($arg:ident: $ty:ty),*) -> $out:ty;)*) => {$(
        fn $name<'a>(&'a self, $($arg: $ty),*) -> StoreFuture<'a, $out> {
            self.store.$name($($arg),*)
        }
    )*};
}

impl Store for Hooked {
    fn write(&self, mut batch: Batch) -> StoreFuture<'_, Written> {
        Box::pin(async {
            (self.hook)(&mut batch).await?;
            self.store.write(batch).await
        })
    }

    fn records<'a>(
        &'a self,
        thread: &'a str,
        steps: Range<u64>,
    ) -> StoreFuture<'a, Vec<(u64, Vec<u8>)>> {
        Box::pin(async {
            let records = self.store.records(thread, steps).await?;
            *self.bytes_read.lock().unwrap() +=
                records.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
            Ok(records)
        })
    }

    fn bell(&self) -> &Bell {
        self.store.bell()
    }

    forward! {
        change(thread: String, changes: RowChanges) -> bool;
        rows(thread: String, keys: Range<String>, limit: usize) -> Vec<Row>;
        listed(query: ListQuery) -> Vec<Row>;
        count(list: String, limit: usize) -> usize;
        owners(after: String, limit: usize) -> Vec<String>;
        acquire(request: Acquire) -> Acquired;
        thread(thread: &'a str) -> Option<ThreadInfo>;
        threads(after: &'a str, status: Option<Status>, limit: usize) -> Vec<ThreadInfo>;
        notes(thread: &'a str, prefix: &'a str) -> Vec<(String, Vec<u8>)>;
        questions(query: QuestionQuery<'a>) -> Vec<QuestionRow>;
        graph(digest: &'a str) -> Option<Vec<u8>>;
    }
}
