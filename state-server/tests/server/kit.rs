//! A client of a mounted server.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, BodyDataStream};
use axum::http::{Request, Response};
use futures_util::StreamExt;
pub use serde_json::{Value, json};
pub use state_core::prelude::*;
pub use state_server::{Action, Identity, Server};
use tokio::task::JoinSet;
use tower::ServiceExt;

#[derive(Clone)]
pub struct Client {
    pub threads: Threads,
    routes: Router,
    headers: Vec<(&'static str, String)>,
    _background: Arc<JoinSet<()>>,
}

/// The demo's graphs, and whatever `change` adds. The threads' clock follows tokio's.
pub fn serving(change: impl FnOnce(Server) -> Server) -> Client {
    let (began, time) = (tokio::time::Instant::now(), std::time::SystemTime::now());
    Client::of(Threads::in_memory().clock(move || time + began.elapsed()), change)
}

pub fn demo() -> Client {
    serving(|server| server)
}

pub struct Reply {
    pub status: u16,
    pub body: Value,
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "{}: {}", self.status, self.body);
        self.body
    }

    #[track_caller]
    pub fn refused(self, status: u16, detail: &str) {
        let said = self.body["detail"].as_str().unwrap_or_default();
        assert!(self.status == status && said.contains(detail), "{}: {}", self.status, self.body);
    }
}

impl Client {
    pub fn of(threads: Threads, change: impl FnOnce(Server) -> Server) -> Self {
        let (routes, background) =
            change(crate::demo::host(Server::new(&threads)).unwrap()).mount();
        let mut running = JoinSet::new();
        running.spawn(async { background.run(std::future::pending()).await.unwrap() });
        Self { threads, routes, headers: Vec::new(), _background: running.into() }
    }

    /// A client of another server, whose worker does not run.
    pub fn routed_to(&self, server: Server) -> Self {
        Self { routes: server.mount().0, ..self.clone() }
    }

    /// The worker stops once its other clients are dropped.
    pub fn without_worker(self) -> Self {
        Self { _background: Arc::default(), ..self }
    }

    pub fn with(&self, header: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((header, value.into()));
        client
    }

    /// The client whose token is this name.
    pub fn by(&self, name: &str) -> Self {
        self.with("authorization", &format!("Bearer {name}"))
    }

    pub async fn open(&self, method: &str, path: &str, body: impl ToString) -> Response<Body> {
        let request = self
            .headers
            .iter()
            .fold(Request::builder(), |request, (name, value)| request.header(*name, value));
        let request = request.method(method).uri(path).body(Body::from(body.to_string())).unwrap();
        self.routes.clone().oneshot(request).await.unwrap()
    }

    pub async fn send(&self, method: &str, path: &str, body: impl ToString) -> Reply {
        let response = self.open(method, path, body).await;
        let status = response.status().as_u16();
        let bytes = in_time(axum::body::to_bytes(response.into_body(), usize::MAX)).await.unwrap();
        let text = || String::from_utf8_lossy(&bytes).into();
        Reply { status, body: serde_json::from_slice(&bytes).unwrap_or_else(|_| text()) }
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "").await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, body).await
    }

    /// The path of a new thread.
    pub async fn thread(&self) -> String {
        format!("/threads/{}", text(&self.post("/threads", json!({})).await.ok()["thread_id"]))
    }

    pub async fn wait(&self, thread: &str, graph: &str, input: Value) -> Value {
        self.post(&format!("{thread}/runs/wait"), json!({ "assistant_id": graph, "input": input }))
            .await
            .ok()
    }

    pub async fn resume(&self, thread: &str, graph: &str, resume: Value) -> Reply {
        self.post(
            &format!("{thread}/runs/wait"),
            json!({ "assistant_id": graph, "command": { "resume": resume } }),
        )
        .await
    }

    /// The path of a new run.
    pub async fn start(&self, thread: &str, body: Value) -> String {
        format!(
            "{thread}/runs/{}",
            text(&self.post(&format!("{thread}/runs"), body).await.ok()["run_id"])
        )
    }

    pub async fn join(&self, run: &str) -> Value {
        self.get(&format!("{run}/join")).await.ok()
    }

    pub async fn status(&self, of: &str) -> String {
        text(&self.get(of).await.ok()["status"])
    }

    pub async fn state(&self, thread: &str) -> Value {
        self.get(&format!("{thread}/state")).await.ok()
    }

    pub async fn history(&self, thread: &str) -> Vec<Value> {
        items(self.post(&format!("{thread}/history"), json!({ "limit": 1000 })).await.ok())
    }

    pub async fn runs(&self, thread: &str) -> Vec<Value> {
        items(self.get(&format!("{thread}/runs?limit=1000")).await.ok())
    }

    pub async fn stream(&self, method: &str, path: &str, body: Value) -> Frames {
        let response = self.open(method, path, body).await;
        assert_eq!(response.status(), 200);
        let location = response
            .headers()
            .get("location")
            .map(|at| at.to_str().unwrap().into())
            .unwrap_or_default();
        Frames { body: response.into_body().into_data_stream(), location }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Frame {
    pub event: String,
    pub id: String,
    pub data: Value,
}

pub struct Frames {
    body: BodyDataStream,
    pub location: String,
}

impl Frames {
    pub async fn next(&mut self) -> Option<Frame> {
        in_time(async {
            loop {
                let (bytes, mut frame) = (self.body.next().await?.unwrap(), Frame::default());
                for line in str::from_utf8(&bytes).unwrap().lines() {
                    match line.split_once(": ") {
                        Some(("event", event)) => frame.event = event.into(),
                        Some(("id", id)) => frame.id = id.into(),
                        Some(("data", data)) => frame.data = serde_json::from_str(data).unwrap(),
                        _ => {}
                    }
                }
                if frame != Frame::default() {
                    return Some(frame);
                }
            }
        })
        .await
    }

    /// Up to and with the first that `is_last` holds of, or else all.
    pub async fn until(&mut self, is_last: impl Fn(&Frame) -> bool) -> Vec<Frame> {
        let mut frames = Vec::new();
        while !frames.last().is_some_and(&is_last) {
            let Some(frame) = self.next().await else { break };
            frames.push(frame);
        }
        frames
    }

    pub async fn all(mut self) -> Vec<Frame> {
        self.until(|_| false).await
    }
}

async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work).await.expect("the server never answered")
}

pub async fn sleep(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text")).into()
}

#[track_caller]
pub fn items(value: Value) -> Vec<Value> {
    serde_json::from_value(value).unwrap()
}

/// The value at this pointer in each item.
pub fn each<'a>(items: impl IntoIterator<Item = &'a Value>, pointer: &str) -> Value {
    items.into_iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

pub fn says(words: &str) -> Value {
    json!({ "messages": [{ "role": "user", "content": words }] })
}

pub fn contents(values: &Value) -> Value {
    each(values["messages"].as_array().unwrap(), "/content")
}

/// A resume that answers this interrupt, under its digest.
pub fn answering(interrupt: &Value, mut answer: Value) -> Value {
    answer["digest"] = interrupt["value"]["digest"].clone();
    json!({ text(&interrupt["id"]): answer })
}

pub fn approving(paused: &Value) -> Value {
    answering(&paused["__interrupt__"][0], json!({ "approve": true }))
}

#[derive(State, Clone, Default)]
pub struct Desk {
    #[reducer(append)]
    pub log: Vec<String>,
}

/// A graph whose nodes all run at once, and each log what `node` returns.
pub fn parallel<F>(
    names: &[&'static str],
    node: impl Fn(NodeContext) -> F + Clone + Send + Sync + 'static,
) -> Graph<Desk>
where
    F: Future<Output = NodeResult<String>> + Send + 'static,
{
    let add = |graph: state_core::GraphBuilder<Desk>, name: &&'static str| {
        let node = node.clone();
        let logged = move |_, cx| futures_util::TryFutureExt::map_ok(node(cx), desk::Log);
        graph.node(*name, logged).edge(START, *name).edge(*name, END)
    };
    names.iter().fold(Graph::builder(), add).build().unwrap()
}
