//! Stops a run at every write to its store, and checks that resuming gives the same result.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Map, Value};

use super::Failure;
use crate::schema::panics::lock;
use crate::store::{Acquire, Acquired, Batch, MemoryStore, QuestionQuery, QuestionRow};
use crate::store::{Bell, ListQuery, Row, RowChanges, Store, StoreFuture, Written};
use crate::{
    Answer, Error, Graph, Question, Run, Status, Stored, Thread, ThreadCall, ThreadInfo, Threads,
};

/// A thread that needs more calls than this is taken to pause for ever.
const MAX_CALLS: usize = 1_000;

/// Runs a graph on a thread to its end. Then, for every write that this made to the store, runs it
/// afresh with a crash just before that write, and again with one just after, resumes, and compares
/// the final state. It returns how many crashes it tried.
///
/// `graph` is called once for each trial, so it can make fresh stand-ins; they outlive the crash,
/// as the world does. `start` begins the run, and `answer` replies to its questions.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use state_core::testing::crash_test;
///
/// let approve = |_: &_| Answer::approve("tester");
/// let crashes = crash_test(refunds, |thread| thread.run(refund::Cents(240)), approve).await?;
/// assert!(crashes > 10);
/// # Ok(()) }
/// ```
pub async fn crash_test<S: Stored>(
    graph: impl Fn() -> Graph<S>,
    start: impl Fn(&Thread<S>) -> Run<S, ThreadCall<S>>,
    answer: impl Fn(&Question) -> Answer,
) -> Result<usize, Failure> {
    let trial = async |crash: Option<usize>| {
        let (graph, store) = (graph(), MemoryStore::default());
        let doomed = Arc::new(Doomed { store: store.clone(), moments_left: Mutex::new(crash) });
        let thread = graph.thread(&repeatable(doomed.clone()), "crash test");
        let first = finish(&thread, &start, &answer).await;
        if *lock(&doomed.moments_left) != Some(0) {
            return first.map(|state| (state, false));
        }
        let survivor = repeatable(Arc::new(Doomed { store, moments_left: Mutex::new(None) }));
        finish(&graph.thread(&survivor, "crash test"), &start, &answer)
            .await
            .map(|state| (state, true))
    };
    let (expected, _) = trial(None)
        .await
        .map_err(|error| Failure(format!("with no crash, the run failed: {error}")))?;
    let mut crashes = 0;
    loop {
        let when = format!(
            "after a crash just {} write {}",
            ["before", "after"][crashes % 2],
            crashes / 2 + 1
        );
        let (state, crashed) = trial(Some(crashes + 1))
            .await
            .map_err(|error| Failure(format!("{when}, the run failed: {error}")))?;
        if let Some((field, value)) =
            state.iter().find(|(field, value)| expected.get(*field) != Some(value))
        {
            return Err(Failure(format!(
                "{when}, `{field}` is {value}, but with no crash it is {}; put work that must not \
                 repeat in `once`, and give it an idempotency key",
                expected[field]
            )));
        }
        if !crashed {
            return Ok(crashes);
        }
        crashes += 1;
    }
}

/// Threads whose keys are the same in every trial.
fn repeatable(store: Arc<dyn Store>) -> Threads {
    let mut threads = Threads::from(store);
    threads.clock_and_rng.same_nonce = true;
    threads
}

/// Does what an application would: starts, answers and resumes until the thread is done.
async fn finish<S: Stored>(
    thread: &Thread<S>,
    start: &impl Fn(&Thread<S>) -> Run<S, ThreadCall<S>>,
    answer: &impl Fn(&Question) -> Answer,
) -> Result<Map<String, Value>, Error> {
    for _ in 0..MAX_CALLS {
        let run = match thread.info().await {
            Err(Error::NotFound { .. }) => start(thread),
            Ok(info) if info.status == Status::Done => return Ok(thread.view(None).await?.state),
            info => {
                info?;
                for question in
                    thread.questions().await?.iter().filter(|question| question.is_pending())
                {
                    thread.answer(&question.id, &question.digest, answer(question)).await?;
                }
                thread.resume()
            }
        };
        let _ = run.take_over().await?;
    }
    Err(Error::Invalid(format!("it was still pausing after {MAX_CALLS} resumes")))
}

/// A store whose process dies at a chosen moment. Each write has two: before it and after it.
struct Doomed {
    store: MemoryStore,
    moments_left: Mutex<Option<usize>>,
}

impl Doomed {
    fn mutate<'a, T: Send + 'a>(
        &'a self,
        write: impl FnOnce() -> StoreFuture<'a, T>,
    ) -> StoreFuture<'a, T> {
        let mut moments_left = lock(&self.moments_left);
        let mut survives = || {
            *moments_left = moments_left.map(|left| left.saturating_sub(1));
            *moments_left != Some(0)
        };
        // The memory store has written by the time that it returns its future.
        match survives().then(write).filter(|_| survives()) {
            Some(written) => written,
            None => Box::pin(async { Err("the process has crashed".into()) }),
        }
    }
}

impl Store for Doomed {
    fn cached<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Option<Vec<u8>>> {
        self.store.cached(key)
    }

    fn put_cached<'a>(
        &'a self,
        key: &'a str,
        result: Vec<u8>,
        keep_for: Duration,
    ) -> StoreFuture<'a, ()> {
        self.mutate(|| self.store.put_cached(key, result, keep_for))
    }

    fn acquire(&self, request: Acquire) -> StoreFuture<'_, Acquired> {
        // Ids and keys derive from the uid, and must be the same in every trial.
        let create = request.create.as_ref().map(|_| "crash test".into());
        self.mutate(|| self.store.acquire(Acquire { create, ..request }))
    }

    fn write(&self, batch: Batch) -> StoreFuture<'_, Written> {
        self.mutate(|| self.store.write(batch))
    }

    fn thread<'a>(&'a self, thread: &'a str) -> StoreFuture<'a, Option<ThreadInfo>> {
        self.store.thread(thread)
    }

    fn threads<'a>(
        &'a self,
        after: &'a str,
        status: Option<Status>,
        limit: usize,
    ) -> StoreFuture<'a, Vec<ThreadInfo>> {
        self.store.threads(after, status, limit)
    }

    fn records<'a>(
        &'a self,
        thread: &'a str,
        steps: Range<u64>,
    ) -> StoreFuture<'a, Vec<(u64, Vec<u8>)>> {
        self.store.records(thread, steps)
    }

    fn notes<'a>(
        &'a self,
        thread: &'a str,
        prefix: &'a str,
    ) -> StoreFuture<'a, Vec<(String, Vec<u8>)>> {
        self.store.notes(thread, prefix)
    }

    fn questions<'a>(&'a self, query: QuestionQuery<'a>) -> StoreFuture<'a, Vec<QuestionRow>> {
        self.store.questions(query)
    }

    fn graph<'a>(&'a self, digest: &'a str) -> StoreFuture<'a, Option<Vec<u8>>> {
        self.store.graph(digest)
    }

    fn change(&self, thread: String, changes: RowChanges) -> StoreFuture<'_, bool> {
        self.mutate(|| self.store.change(thread, changes))
    }

    fn rows(&self, thread: String, keys: Range<String>, limit: usize) -> StoreFuture<'_, Vec<Row>> {
        self.store.rows(thread, keys, limit)
    }

    fn listed(&self, query: ListQuery) -> StoreFuture<'_, Vec<Row>> {
        self.store.listed(query)
    }

    fn count(&self, list: String, limit: usize) -> StoreFuture<'_, usize> {
        self.store.count(list, limit)
    }

    fn owners(&self, after: String, limit: usize) -> StoreFuture<'_, Vec<String>> {
        self.store.owners(after, limit)
    }

    fn bell(&self) -> &Bell {
        self.store.bell()
    }
}
