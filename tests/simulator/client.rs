//! A client of `state-server`. It loses its connection at each call to the store in turn, repeats
//! its request, and checks that every reply is true of what was stored.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use serde_json::{Map, Value, json};
use state_core::prelude::*;
use state_core::{Error, Journal, Question, Reply, RunInfo, RunStatus, StepKind, WhenBusy};
use state_server::{Identity, Server};
use tower::ServiceExt;

use crate::process::{Fuse, Mishap, Pulse};
use crate::world::World;

pub struct Client {
    routes: Router,
    journal: Journal,
    pulse: Pulse,
    world: World,
}

/// One request, which is the same each time that it is sent.
struct Post<'a> {
    by: &'a str,
    key: &'a str,
    body: Value,
}

/// A run that the client has begun, and the first step that the thread had not committed by then.
pub struct Begun {
    /// That of a task of A2A names no run, and so has no stream to compare.
    id: String,
    step: u64,
    /// The stamp of its input, unless it is a resume.
    input: Option<u64>,
    /// Whether it is a resume that came while a run was under way, and has joined that.
    has_joined: bool,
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

fn lost() -> Error {
    Error::Store("the server lost its store".to_owned().into())
}

impl Client {
    /// The graph has the thread's name. The caller runs its own worker.
    pub fn new(server: Server, journal: Journal, pulse: &Pulse, world: &World) -> Self {
        let server = server.allow(async |_| true).authenticate(|request| {
            let name = request.headers["authorization"].to_str().unwrap().to_owned();
            async { Some(Identity::new(name).with_roles(["finance"])) }
        });
        Self { routes: server.mount().0, journal, pulse: pulse.clone(), world: world.clone() }
    }

    /// A reply that breaks off counts as a 503.
    async fn send(&self, request: axum::http::request::Builder, body: &Value) -> (u16, String) {
        let request = request.body(Body::from(body.to_string())).unwrap();
        let response = self.routes.clone().oneshot(request).await.unwrap();
        let status = response.status().as_u16();
        match to_bytes(response.into_body(), usize::MAX).await {
            Ok(bytes) => (status, String::from_utf8(bytes.into()).unwrap()),
            Err(_) => (503, String::new()),
        }
    }

    /// Yields the run's id, or why it was refused. `None` if the connection was lost.
    async fn post(&self, post: &Post<'_>) -> Option<Result<String, String>> {
        let (name, is_a2a) = (self.journal.id(), post.body.get("jsonrpc").is_some());
        let request = Request::post(if is_a2a {
            format!("/a2a/{name}")
        } else {
            format!("/threads/{name}/runs")
        });
        let request = request.header("authorization", post.by).header("idempotency-key", post.key);
        match self.send(request, &post.body).await {
            (200, reply) if is_a2a => {
                let reply: Value = serde_json::from_str(&reply).unwrap();
                assert!(reply["error"].is_null() || reply["error"]["code"] == -32004, "{reply}");
                Some(
                    reply["result"]["task"]["id"]
                        .as_str()
                        .map(String::from)
                        .ok_or(reply.to_string()),
                )
            }
            (200, run) => {
                let run: Value = serde_json::from_str(&run).unwrap();
                Some(Ok(run["run_id"].as_str().unwrap().into()))
            }
            (409, refusal) => Some(Err(refusal)),
            (503, _) => None,
            (status, text) => panic!("{}: {status} {text}", post.body),
        }
    }

    /// Sends it until it gets through, and then once more. `meanwhile` runs after each that left no trace.
    async fn insist<Stored, Done>(
        &self,
        post: &Post<'_>,
        is_stored: impl Fn() -> Stored,
        meanwhile: impl Fn() -> Done,
    ) -> Result<Result<String, String>, Error>
    where
        Stored: Future<Output = Result<bool, Error>>,
        Done: Future<Output = Result<(), Error>>,
    {
        // The process has a mishap of its own coming, or this request is left in peace.
        let is_spared = self.pulse.has_fuse() || !self.world.trouble(2);
        let mut calls_left = 0;
        let reply = loop {
            if is_spared {
                break self.post(post).await.ok_or_else(lost)?;
            }
            let lands = self.world.one_in(2);
            self.pulse.set_fuse(Some(Fuse { mishap: Mishap::CutOff, calls_left, lands }));
            let reply = self.post(post).await;
            self.pulse.reconnect();
            match reply {
                Some(reply) => break reply,
                None => self.world.saw("dropped request"),
            }
            if !is_stored().await? {
                meanwhile().await?;
            }
            calls_left += 1;
        };
        assert_eq!(reply.is_ok(), is_stored().await?, "{} got {reply:?}", post.body);
        if reply.is_ok() {
            assert_eq!(self.post(post).await.ok_or_else(lost)?, reply, "it was sent again");
        }
        Ok(reply)
    }

    async fn next_step(&self) -> Result<u64, Error> {
        match self.journal.info().await {
            Err(Error::NotFound { .. }) => Ok(0),
            info => Ok(info?.steps.end),
        }
    }

    /// `writes` are the JSON of an update that has this stamp.
    pub async fn submit(
        &self,
        writes: Value,
        stamp: u64,
        policy: WhenBusy,
    ) -> Result<Begun, Error> {
        let writes: Vec<Map<String, Value>> = serde_json::from_value(writes).unwrap();
        let (input, key) = (Map::from_iter(writes.into_iter().flatten()), stamp.to_string());
        let is_stored = || async {
            let mut runs = self.journal.runs(None, usize::MAX).await?;
            runs.retain(|run| run.label()["metadata"]["stamp"] == stamp);
            assert!(runs.len() < 2, "one request has made {runs:?}");
            Ok(!runs.is_empty())
        };
        let mut strategy = match policy {
            WhenBusy::Interrupt => "interrupt",
            WhenBusy::RollBack => "rollback",
            _ => "enqueue",
        };
        let step = self.next_step().await?;
        loop {
            let body = json!({
                "assistant_id": self.journal.id(), "input": input, "metadata": { "stamp": stamp },
                "multitask_strategy": strategy, "context": { "stamp": stamp },
            });
            let post = Post { by: "ana", key: &key, body };
            match self.insist(&post, is_stored, || async { Ok(()) }).await? {
                Ok(id) => return Ok(Begun { id, step, input: Some(stamp), has_joined: false }),
                Err(refusal) => {
                    let is_fair = strategy == "enqueue" && is_approved(&self.journal).await?;
                    assert!(is_fair, "nobody has approved anything: {refusal}");
                    strategy = "interrupt";
                }
            }
        }
    }

    /// A page that still shows a call which no longer waits must approve nothing, however it words that.
    async fn approve_from_stale_pages(&self) {
        let (name, questions) = (self.journal.id(), self.journal.questions().await.unwrap());
        let closed =
            questions.iter().rev().filter(|old| !old.is_pending() && old.payload.is_object());
        for Question { key, payload, digest, .. } in closed.take(2) {
            let call = match payload.get("tool") {
                Some(tool) => json!({ "action": tool, "args": payload["arguments"] }),
                None => json!({ "action": key, "args": payload }),
            };
            let [accept, edit] =
                ["accept", "edit"].map(|kind| json!([{ "type": kind, "args": call }]));
            for resume in [
                accept,
                edit,
                json!({ "decisions": [{ "type": "approve" }] }),
                json!({ "digest": digest, "approve": true }),
            ] {
                let request =
                    Request::post(format!("/threads/{name}/runs")).header("authorization", "stale");
                let (status, reply) = self
                    .send(
                        request,
                        &json!({ "assistant_id": name, "command": { "resume": resume } }),
                    )
                    .await;
                assert_ne!(status, 200, "{resume} was taken: {reply}");
                self.world.saw("stale page");
            }
        }
    }

    /// Answers and resumes. While a request is lost, a rival may answer first. `None` if it was refused.
    pub async fn resume(
        &self,
        question: &Question,
        answer: &Answer,
        rival: Option<Answer>,
    ) -> Option<Begun> {
        let mut given = match &answer.reply {
            Reply::Approved => json!({ "approve": true }),
            Reply::Rejected(reason) => json!({ "approve": false, "reason": reason }),
            Reply::Edited(call) => json!({ "edit": call }),
            Reply::Value(value) => json!({ "value": value }),
            other => panic!("nobody answers {other:?}"),
        };
        given["digest"] = question.digest.clone().into();
        // AG-UI's pages know only the question's id.
        if answer.reply == Reply::Approved && question.digest.as_str() < "4" {
            given = json!({ "approved": true });
        }
        self.approve_from_stale_pages().await;
        let (answers, runs) =
            (json!({ &question.id: given }), self.journal.runs(None, usize::MAX).await.unwrap());
        let is_task = |run: &&RunInfo| {
            run.status == RunStatus::Paused && run.is_stopped() && !run.is_direct()
        };
        let body = match runs.iter().find(is_task).filter(|_| question.id.as_str() < "8") {
            Some(run) => {
                self.world.saw("answer over A2A");
                let task = format!("{}:{}", run.id, run.thread);
                let message = json!({ "messageId": answer.by, "taskId": task, "parts": [{ "data": answers }] });
                let params =
                    json!({ "message": message, "configuration": { "returnImmediately": true } });
                json!({ "jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params })
            }
            None => json!({ "assistant_id": self.journal.id(), "command": { "resume": answers } }),
        };
        let is_stored = || async {
            let stored = self.journal.question(&question.id).await?.unwrap();
            Ok(stored.answer.iter().chain(&stored.approvals).any(|given| given.by == answer.by))
        };
        let meanwhile = || async {
            if let Some(rival) = rival.clone().filter(|_| self.world.one_in(8)) {
                let _too_late = self.journal.answer(&question.id, &question.digest, rival).await;
            }
            Ok(())
        };
        let (post, step) =
            (Post { by: &answer.by, key: &answer.by, body }, self.next_step().await.unwrap());
        let has_joined = runs.iter().any(|run| run.status == RunStatus::Running);
        let id = self.insist(&post, is_stored, meanwhile).await.unwrap().ok()?;
        Some(Begun { id, step, input: None, has_joined })
    }

    /// A run that has ended must stream the state that it began from or its input, and then that
    /// after each of its steps, with none left out and none added. Yields how many it compared.
    pub async fn compare_stream(&self, run: &Begun) -> Result<usize, Error> {
        let get = async |path: String| {
            let request = Request::get(format!("/threads/{}/runs/{path}", self.journal.id()));
            let request = request.header("authorization", "ana").header("last-event-id", "-1");
            self.send(request, &Value::Null).await
        };
        if !get(run.id.clone()).await.1.contains(r#""status":"success""#) {
            return Ok(0);
        }
        let (status, stream) = get(format!("{}/stream?stream_mode=values", run.id)).await;
        assert_eq!(status, 200, "{stream}");
        let data = stream.lines().filter_map(|line| line.strip_prefix("data: ")).skip(1);
        let mut states = Vec::from_iter(data.map(|data| data.parse::<Value>().unwrap()));
        let paused = states.pop_if(|last| last.get("__interrupt__").is_some());

        let mut entries = self.journal.history(run.step, usize::MAX).await?;
        entries.retain(|entry| entry.kind != StepKind::Migration);
        let is_input = |stamp: u64, entry: &state_core::Entry| {
            let stamped = state_core::Change::Append(stamp.into());
            entry.effects.iter().any(|effect| effect.field == "log" && effect.change == stamped)
        };
        let first = run.input.map(|stamp| entries.iter().position(|e| is_input(stamp, e)).unwrap());
        let later = entries[first.map_or(0, |first| first + 1)..].iter();
        let later = later.take_while(|entry| entry.kind == StepKind::Step).map(|entry| entry.step);
        let mut expected = Vec::new();
        for step in
            [first.map_or_else(|| run.step - 1, |at| entries[at].step)].into_iter().chain(later)
        {
            expected.push(self.journal.view(Some(step)).await?.state["log"].clone());
        }
        assert!(paused.is_none_or(|paused| Some(&paused["log"]) == expected.last()));
        // The step that the run had stopped after is gone, if a migration and a prune have followed it.
        let is_pruned = run.input.is_none() && self.journal.info().await?.steps.start > 0;
        if is_pruned && states.len() < expected.len() {
            expected.remove(0);
        }
        if run.has_joined {
            states.drain(..states.len().saturating_sub(expected.len()));
        }
        assert_eq!(Vec::from_iter(states.iter_mut().map(|state| state["log"].take())), expected);
        Ok(expected.len())
    }
}
