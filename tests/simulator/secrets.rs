//! A thread with a secret, whose graph is wired anew with each deploy. The model is the secret's own
//! text: no version of the server may ever send it.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use fastrand::Rng;
use futures_util::FutureExt;
use serde_json::{Value, json};
use state_core::__private::remote::{Cursor, Progress, hand_over, host};
use state_core::prelude::*;
use state_core::{Error, GraphBuilder, Journal, Migration, Queue, Status, WhenBusy, Worker};
use state_server::{Identity, Server};
use tower::ServiceExt;

const PIN: &str = "pin-4711";

#[derive(State, Clone, Debug, Default)]
struct Vault {
    #[state(secret, overwrite)]
    pin: String,
    #[state(overwrite)]
    a: String,
    #[state(overwrite)]
    b: String,
    #[state(overwrite)]
    c: String,
}

/// It copies what it reads, if anything, to one of `a`, `b` and `c`.
#[derive(Clone, Copy, Debug)]
struct Node {
    reads: Option<&'static str>,
    writes: &'static str,
    act: Act,
    is_renamed: bool,
}

#[derive(Clone, Copy, Debug)]
enum Act {
    Emit,
    Fail,
    /// Records what it has read and waits for a person, so another version may get the record.
    Ask,
}

impl Node {
    fn random(rng: &mut Rng) -> Self {
        Self {
            reads: rng.choice([None, None, Some("pin"), Some("a"), Some("b")]).flatten(),
            writes: ["a", "b", "c"][rng.usize(..3)],
            act: [Act::Emit, Act::Emit, Act::Emit, Act::Ask, Act::Ask, Act::Fail][rng.usize(..6)],
            is_renamed: false,
        }
    }

    async fn run(self, read: String, cx: NodeContext) -> NodeResult<String> {
        cx.emit(&read).await?;
        match self.act {
            Act::Emit => Ok(read),
            Act::Fail => Err(read.into()),
            Act::Ask => {
                let kept: String = cx.once("keep", async { Ok(read) }).await?;
                cx.ask::<bool>("sure", &kept).await?;
                Ok(kept)
            }
        }
    }

    /// The check knows a node's reads and writes by their types, so each pair needs a closure of its own.
    fn add(self, graph: GraphBuilder<Vault>, name: String) -> GraphBuilder<Vault> {
        macro_rules! reading {
            ($reads:ty, $text:expr) => {
                match self.writes {
                    "a" => reading!($reads, $text, vault::A),
                    "b" => reading!($reads, $text, vault::B),
                    _ => reading!($reads, $text, vault::C),
                }
            };
            ($reads:ty, $text:expr, $write:expr) => {
                graph.node_reading(name, move |read: Reads<$reads, Vault>, cx| {
                    self.run($text(&read).to_string(), cx).map(|text| text.map($write))
                })
            };
        }
        match self.reads {
            None => reading!((), |_| "nothing"),
            Some("pin") => reading!(vault::Pin, |read: &Reads<vault::Pin>| read.pin().clone()),
            Some("a") => reading!(vault::A, |read: &Reads<vault::A>| read.a().clone()),
            Some(_) => reading!(vault::B, |read: &Reads<vault::B>| read.b().clone()),
        }
    }
}

/// Says how many questions there were.
async fn answer_all(thread: &Journal) -> usize {
    let questions = thread.pending_questions().await.unwrap_or_default();
    for question in &questions {
        let answer = Answer::json("ana", json!(true));
        thread.answer(&question.id, &question.digest, answer).await.unwrap();
    }
    questions.len()
}

/// One version, in a process of its own.
struct Release {
    graph: Graph<Vault>,
    threads: Threads,
    routes: Router,
}

impl Release {
    /// Each of `copies` is a migration, which copies a field to another, or to a node's record.
    fn of(nodes: [Node; 2], copies: &[[&'static str; 2]], threads: Threads) -> Self {
        let (mut graph, mut last) = (Graph::builder(), START.to_string());
        for (version, &[from, to]) in (2..).zip(copies) {
            graph = graph.migrate(Migration::to_version(version, move |old| {
                let value = old.state()[from].clone();
                old.values(to).for_each(|own| own.clone_from(&value));
                for node in [to.to_owned(), format!("{to}2")] {
                    old.recorded(&node, "keep").for_each(|own| own.clone_from(&value));
                }
                Ok(())
            }));
        }
        for (node, first_name) in nodes.into_iter().zip(["x", "y"]) {
            let name = if node.is_renamed { format!("{first_name}2") } else { first_name.into() };
            if node.is_renamed {
                graph = graph.migrate(Migration::rename_node(first_name, &name));
            }
            graph = node.add(graph, name.clone()).edge(&last, &name);
            last = name;
        }
        let graph = graph.edge(&last, END).build().unwrap();
        // The client may do anything, but is no reviewer.
        let server = Server::new(&threads).graph("vault", graph.clone()).allow(async |_| true);
        let routes = server.authenticate(async |_| Some(Identity::new("ana"))).mount().0;
        Self { graph, threads, routes }
    }

    /// Whether it is a reply or a refusal.
    async fn request(&self, method: &str, path: String) -> String {
        let request = Request::builder().method(method).uri(path).header("last-event-id", "-1");
        let request = request.body(Body::from("{}")).unwrap();
        let body = self.routes.clone().oneshot(request).await.unwrap().into_body();
        let whole = tokio::time::timeout(Duration::from_secs(1), to_bytes(body, usize::MAX)).await;
        whole.map_or(String::new(), |bytes| String::from_utf8(bytes.unwrap().into()).unwrap())
    }

    /// With the streams of the latest run, which wait if that is under way.
    async fn all_that_it_shows(&self, id: &str) -> String {
        let thread = format!("/threads/{id}");
        let runs = self.request("GET", format!("{thread}/runs?limit=1")).await;
        let run = runs.parse::<Value>().unwrap()[0]["run_id"].clone();
        let run = format!("{thread}/runs/{}", run.as_str().unwrap_or_default());
        let modes = "stream_mode=values&stream_mode=updates&stream_mode=custom";
        let (joined, streamed) = tokio::join!(
            self.request("GET", format!("{run}/join")),
            self.request("GET", format!("{run}/stream?{modes}")),
        );
        let history = self.request("POST", format!("{thread}/history")).await;
        let console = self.request("GET", format!("/console/api{thread}")).await;
        [runs, joined, streamed, history, console].join("\n")
    }

    /// Runs one task of the open step, as a worker of Temporal does, on a run that `first` has begun.
    async fn run_one_task(&self, first: &Self, id: &str) -> Result<(), Error> {
        hand_over(first.graph.thread(&first.threads, id).resume().take_over()).await?;
        let at = Cursor { thread: id.into(), token: "w".into(), ..Cursor::default() };
        let [first, own] = [first, self].map(|own| host(own.graph.clone(), own.threads.clone()));
        if let Progress::Step { step, .. } = first.begin(&at).await? {
            own.run_task(&Cursor { step, ..at }, 0).await?;
        }
        Ok(())
    }

    /// Does something to the thread, and says what. Most of these are refused at times.
    async fn meddle(
        &self,
        other: &Self,
        id: &mut String,
        rng: &mut Rng,
    ) -> (&str, Result<(), Error>) {
        let (thread, input) = (self.graph.thread(&self.threads, &*id), vault::Pin(PIN.into()));
        let Ok(info) = thread.info().await else {
            return ("begin", thread.run(input).await.map(drop));
        };
        answer_all(&thread).await;
        let is_done = info.status == Status::Done;
        match rng.usize(..12) {
            0 => ("fork", thread.fork(rng.u64(info.steps)).discard().take_over().await.map(drop)),
            1 => ("prune", thread.prune(1).await.map(drop)),
            2 => ("erase", thread.erase().await),
            3 if is_done => {
                id.push('c');
                ("copy", thread.copy_to(id).await.map(drop))
            }
            3 => {
                let export = thread.export().await.unwrap();
                let restore =
                    async { thread.delete().await.and(self.threads.import(export).await) };
                ("restore", restore.await.map(drop))
            }
            4 if !is_done => ("remote task", self.run_one_task(other, id).await),
            5..9 if !is_done => ("resume", thread.resume().take_over().await.map(drop)),
            4..10 => ("run", thread.run(input).discard().take_over().await.map(drop)),
            _ => {
                let queue = Queue::<Vault>::new(&self.threads, "vault");
                (
                    "request",
                    queue.submit(&*id, input).when_busy(WhenBusy::Interrupt).await.map(drop),
                )
            }
        }
    }

    /// It begins once the streams have.
    async fn work(&self) {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let worker = Worker::new(&self.threads).graph("vault", self.graph.clone());
        worker.run(tokio::time::sleep(Duration::from_millis(100))).await.unwrap();
    }
}

/// Returns what was done without an error, and `withheld` if the secret had got into another field.
pub async fn simulate(seed: u64) -> BTreeSet<String> {
    let (mut rng, store) = (Rng::with_seed(seed), state_core::store::MemoryStore::default());
    let mut nodes = [(); 2].map(|()| Node::random(&mut rng));
    nodes[0].reads = Some("pin");
    let release = |nodes, copies: &[_]| Release::of(nodes, copies, Threads::new(store.clone()));
    let (mut releases, mut copies, mut id) =
        (vec![release(nodes, &[])], Vec::new(), "t".to_owned());
    let (mut trace, mut seen) = (vec![format!("{nodes:?}")], BTreeSet::new());
    for _ in 0..6 {
        let (newest, any) = (&releases[releases.len() - 1], &releases[rng.usize(..releases.len())]);
        let (what, done) = newest.meddle(any, &mut id, &mut rng).await;
        trace.push(format!("{what}: {done:?}"));
        seen.extend(done.is_ok().then(|| what.to_owned()));
        let (mut shown, ()) = tokio::join!(any.all_that_it_shows(&id), newest.work());

        for node in &mut nodes {
            if rng.bool() {
                let (is_renamed, fresh) =
                    (node.is_renamed || rng.u8(..6) == 0, Node::random(&mut rng));
                *node = Node {
                    is_renamed,
                    act: if rng.bool() { node.act } else { fresh.act },
                    ..fresh
                };
            }
        }
        if rng.u8(..4) == 0 {
            copies.push([
                ["pin", "a", "b"][rng.usize(..3)],
                ["a", "b", "c", "x", "y"][rng.usize(..5)],
            ]);
        }
        trace.push(format!("deploy {nodes:?}, {copies:?}"));
        let newest = release(nodes, &copies);
        shown += &newest.request("GET", format!("/threads/{id}")).await;
        assert!(!shown.contains(PIN), "seed {seed}:\n{}\n{shown}", trace.join("\n"));
        let state = newest.threads.journal(&id).view(None).await.unwrap().state;
        let has_flowed = ["a", "b", "c"].iter().any(|field| state[*field] == PIN);
        seen.extend(has_flowed.then(|| "withheld".to_owned()));
        seen.extend(shown.contains(r#":"nothing""#).then(|| "shown".to_owned()));
        releases.push(newest);
    }
    seen
}

/// Has each version go on with the thread. Yields its state, and what a version that reads nothing shows.
async fn after(versions: &[Node]) -> (Value, String) {
    let threads = Threads::in_memory();
    let idle = Node { reads: None, writes: "c", act: Act::Emit, is_renamed: false };
    for &node in versions {
        let release = Release::of([node, idle], &[], threads.clone());
        let thread = release.graph.thread(&threads, "t");
        let run = match answer_all(&thread).await {
            0 => thread.run(vault::Pin(PIN.into())),
            _ => thread.resume(),
        };
        run.await.map(drop).unwrap();
    }
    let state = threads.journal("t").view(None).await.unwrap().state;
    let last =
        Node { writes: "a", is_renamed: versions.iter().any(|node| node.is_renamed), ..idle };
    (state.into(), Release::of([last, idle], &[], threads).all_that_it_shows("t").await)
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_one_version_stored_and_the_next_passed_on_is_withheld_by_a_third() {
    let first = Node { reads: Some("pin"), writes: "a", act: Act::Emit, is_renamed: false };
    let (state, shown) = after(&[first, Node { reads: Some("a"), writes: "b", ..first }]).await;
    assert_eq!(state["b"], PIN);
    assert!(!shown.contains(PIN) && shown.contains(r#""c":"nothing""#), "{shown}");
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_a_node_recorded_is_withheld_where_its_next_version_writes_it() {
    let first = Node { reads: Some("pin"), writes: "a", act: Act::Ask, is_renamed: false };
    for is_renamed in [false, true] {
        let (state, shown) =
            after(&[first, Node { reads: None, writes: "b", is_renamed, ..first }]).await;
        assert_eq!(state["b"], PIN);
        assert!(!shown.contains(PIN) && shown.contains(r#""c":"nothing""#), "{shown}");
    }
}
