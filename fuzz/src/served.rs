//! A server with a paused thread, which no request may make fail.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use serde_json::{Value, json};
use state_core::{Question, RunInfo, Threads};
use state_server::Server;
use tower::ServiceExt;

use crate::{GRAPH, block_on, briefly, edits, mutate};

pub const THREAD: &str = "00000000-0000-4000-8000-000000000001";

async fn send(routes: &Router, sent: &Value) {
    let text = |at: usize| sent[at].as_str().unwrap_or_default();
    let request = Request::builder().method(text(0)).uri(text(1));
    let request = request.header("host", "localhost").header("content-type", "application/json");
    let Ok(request) = request.body(Body::from(sent[2].to_string())) else { return };
    let exchange = async {
        let Ok(response) = routes.clone().oneshot(request).await;
        assert_ne!(response.status(), StatusCode::INTERNAL_SERVER_ERROR, "{sent}");
        to_bytes(response.into_body(), usize::MAX).await
    };
    briefly(exchange).await;
}

/// `sound` gives requests, each as its method, its path and its body. The first byte of each line of
/// the input picks one, and the others edit it.
pub fn send_edited(input: &[u8], sound: fn(&Question, &RunInfo) -> Vec<Value>) {
    block_on(async {
        let threads = Threads::in_memory();
        let (routes, background) = Server::new(&threads).graph("g", GRAPH.clone()).mount();
        tokio::spawn(background.run(std::future::pending()));
        let thread = threads.journal(THREAD);
        thread.signal("early", "1", 1).await.expect("it is sound");
        let first = json!({ "assistant_id": "g", "if_not_exists": "create", "input": {} });
        send(&routes, &json!(["POST", format!("/threads/{THREAD}/runs/wait"), first])).await;
        let asked = thread.pending_questions().await.expect("it is sound");
        let requests = sound(&asked[0], &thread.runs(None, 1).await.expect("it is sound")[0]);
        for (&pick, edit) in edits(input).filter_map(<[u8]>::split_first) {
            let mut request = requests[usize::from(pick) % requests.len()].clone();
            mutate(&mut request, edit);
            send(&routes, &request).await;
        }
    });
}
