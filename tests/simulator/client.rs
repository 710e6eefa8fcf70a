//! A client of `state-server`, which sends requests and checks what their streams say.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use serde_json::{Map, Value, json};
use state_core::prelude::*;
use state_core::{Error, Journal, Reply, WhenBusy};
use state_server::Server;
use tower::ServiceExt;

use crate::ledger::Ledger;

pub struct Client {
    routes: Router,
    journal: Journal,
}

/// Whether the open step has an approval that no task has used.
pub async fn is_approved(journal: &Journal) -> Result<bool, Error> {
    Ok(journal.questions().await?.iter().any(|asked| {
        let mut replies = asked.answer.iter().chain(&asked.approvals).map(|answer| &answer.reply);
        asked.open
            && asked.redeemed_by.is_none()
            && replies.any(|reply| matches!(reply, Reply::Approved | Reply::Edited(_)))
    }))
}

impl Client {
    /// The graph has the thread's name. The caller runs its own worker.
    pub fn new<S: Ledger>(threads: &Threads, thread: &str, graph: &Graph<S>) -> Self {
        let (routes, _) = Server::new(threads).graph(thread, graph.clone()).mount();
        Self { routes, journal: threads.journal(thread) }
    }

    async fn send(
        &self,
        method: &str,
        path: &str,
        header: (&str, &str),
        body: Value,
    ) -> Result<String, Error> {
        let request =
            Request::builder().method(method).uri(format!("/threads/{}/{path}", self.journal.id()));
        let request =
            request.header(header.0, header.1).body(Body::from(body.to_string())).unwrap();
        let response = self.routes.clone().oneshot(request).await.unwrap();
        let (status, lost) =
            (response.status(), || Error::Store("the server lost its store".to_owned().into()));
        let text = String::from_utf8(
            to_bytes(response.into_body(), usize::MAX).await.map_err(|_| lost())?.into(),
        )
        .unwrap();
        match status.as_u16() {
            200 => Ok(text),
            503 => Err(lost()),
            409 if text.contains("somebody has approved") => Err(Error::Invalid(text)),
            _ => panic!("{method} {path}: {status} {text}"),
        }
    }

    /// Sends the request twice.
    pub async fn submit<S: Ledger>(&self, stamp: u64, policy: WhenBusy) -> Result<(), Error> {
        let writes: Vec<Map<String, Value>> =
            serde_json::from_value(json!(S::input("", Some(stamp)))).unwrap();
        let strategy = match policy {
            WhenBusy::Interrupt => "interrupt",
            WhenBusy::RollBack => "rollback",
            _ => "enqueue",
        };
        let input = Map::from_iter(writes.into_iter().flatten());
        let start = async |strategy| {
            let body = json!({ "assistant_id": self.journal.id(), "input": input, "multitask_strategy": strategy });
            let run =
                self.send("POST", "runs", ("idempotency-key", &stamp.to_string()), body).await?;
            Ok::<_, Error>(serde_json::from_str::<Value>(&run).unwrap()["run_id"].take())
        };
        let first = match start(strategy).await {
            Err(Error::Invalid(refusal)) => {
                assert!(
                    is_approved(&self.journal).await?,
                    "nobody has approved anything: {refusal}"
                );
                start("interrupt").await?
            }
            first => first?,
        };
        assert_eq!(first, start(strategy).await?);
        Ok(())
    }

    /// The states that the latest finished runs stream must be states of the history, in its order.
    /// Yields how many it compared.
    pub async fn compare_streams(&self) -> Result<usize, Error> {
        let runs: Vec<Value> = serde_json::from_str(
            &self.send("GET", "runs?limit=2", ("accept", "*/*"), json!({})).await?,
        )
        .unwrap();
        let (mut steps, mut compared) = (self.journal.info().await?.steps.rev(), 0);
        for run in runs.iter().filter(|run| run["status"] == "success").take(1) {
            let path =
                format!("runs/{}/stream?stream_mode=values", run["run_id"].as_str().unwrap());
            let stream = self.send("GET", &path, ("last-event-id", "-1"), json!({})).await?;
            let data = stream.lines().filter_map(|line| line.strip_prefix("data: ")).skip(1);
            let states = data.map(|data| serde_json::from_str::<Map<String, Value>>(data).unwrap());
            for streamed in Vec::from_iter(states)
                .iter()
                .rev()
                .filter(|state| !state.contains_key("__interrupt__"))
            {
                loop {
                    let step = steps.next().unwrap_or_else(|| panic!("no step has {streamed:?}"));
                    if self.journal.view(Some(step)).await?.state == *streamed {
                        break;
                    }
                }
                compared += 1;
            }
        }
        Ok(compared)
    }
}
