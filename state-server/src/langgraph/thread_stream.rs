//! The stream of a whole thread, which `useStream` reads. It replays the latest runs, and stays open.

use std::collections::HashSet;
use std::time::Duration;

use axum::response::sse::Event;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use state_core::{Error, RunInfo, Watch};

use super::channels::{Frame, Narrator};
use crate::access::identity::Action;
use crate::api_error::{ApiError, Result};
use crate::files::Shape;
use crate::follow::{Follower, Watcher, step_of};
use crate::ids;
use crate::request::NothingElse;
use crate::stream::{Counter, Feed};
use crate::thread::Thread;

/// How many of the thread's runs are replayed.
const REPLAYED: usize = 16;

/// How often an idle stream looks for a run that the store did not announce.
const LOOK: Duration = Duration::from_secs(1);

const CHANNELS: [&str; 9] = [
    "values",
    "updates",
    "tasks",
    "messages",
    "tools",
    "lifecycle",
    "input",
    "checkpoints",
    "custom",
];

/// Which events a client wants.
#[derive(Deserialize, JsonSchema)]
pub struct Subscription {
    channels: Vec<String>,
    namespaces: Option<Vec<Vec<String>>>,
    /// How many levels below those namespaces.
    depth: Option<u32>,
    /// Only events with a greater `seq`.
    since: Option<u64>,
    #[serde(flatten)]
    _rest: NothingElse,
}

impl Subscription {
    pub fn check(&self) -> Result<()> {
        let unknown = self.channels.iter().find(|channel| {
            !CHANNELS.contains(&channel.as_str()) && !channel.starts_with("custom:")
        });
        unknown.map_or(Ok(()), |channel| {
            Err(ApiError::unsupported(format_args!("the channel `{channel}`")))
        })
    }

    fn has(&self, channel: &str) -> bool {
        self.channels.iter().any(|wanted| wanted == channel)
    }

    fn wants(&self, frame: &Frame) -> bool {
        let is_level = |(wanted, level): (&String, &String)| {
            wanted == level || level.rsplit_once(':').is_some_and(|(node, _)| node == wanted)
        };
        let is_within = |root: &Vec<String>| {
            let below = frame.namespace.len().checked_sub(root.len());
            below.is_some_and(|below| self.depth.is_none_or(|depth| below <= depth as usize))
                && root.iter().zip(&frame.namespace).all(is_level)
        };
        let roots = self.namespaces.as_deref().filter(|roots| !roots.is_empty());
        let is_on_channel = frame.channels().any(|channel| self.has(&channel));
        is_on_channel && roots.unwrap_or(&[Vec::new()]).iter().any(is_within)
    }
}

pub struct ThreadStream {
    thread: Thread,
    subscription: Subscription,
    /// The runs after this id may have segments to tell. `None` until the thread has been read.
    after: Option<u64>,
    told: HashSet<(u64, u32)>,
    current: Option<(Follower, Narrator, Counter)>,
    /// The ids of the questions that the last segment paused for.
    asked: Vec<String>,
    /// Each state replaces the one before, so a replay has only the last two.
    values_from: u64,
    seq: Counter,
    watch: Watch,
}

impl Feed for ThreadStream {
    /// Each open tab has such a stream, and its heartbeats are most of what an idle one costs.
    const HEARTBEAT: Duration = Duration::from_secs(20);
    fn shut_out(_: &str) -> Option<Event> {
        None
    }

    async fn more(&mut self) -> Result<Option<Vec<Event>>, Error> {
        let Some((follower, narrator, counter)) = &mut self.current else {
            match self.next_segment().await {
                Ok(None) => self.watch.announced().await,
                Ok(next) => self.current = next,
                Err(api_error) if api_error.status.is_server_error() => {
                    return Err(Error::Invalid(api_error.detail));
                }
                Err(_) => return Ok(None),
            }
            return Ok(Some(Vec::new()));
        };
        let Some((mark, event)) = follower.next().await? else {
            self.asked = follower.segment().questions().into();
            self.current = None;
            return Ok(Some(Vec::new()));
        };
        counter.reach(mark);
        let (mut events, segment) = (Vec::new(), follower.segment().clone());
        for frame in narrator.tell(event) {
            // A run that never began has no step to take its numbers from.
            let number = counter.next();
            self.seq.reach(number - 1);
            let seq = self.seq.next();
            if self.subscription.wants(&frame)
                && self.subscription.since.is_none_or(|since| seq > since)
            {
                let (method, id) =
                    (frame.method, format!("{}-{number}", ids::of_segment(&segment)));
                let Some(mut params) = frame.into_params(segment.created_at()) else { continue };
                follower.files.inline(Shape::LangChain, [&mut params]).await?;
                let mut event =
                    json!({ "type": "event", "event_id": id, "seq": seq, "method": method });
                event["params"] = params;
                events.push(
                    Event::default().event(method).id(seq.to_string()).data(event.to_string()),
                );
            }
        }
        Ok(Some(events))
    }
}

impl ThreadStream {
    /// A client may listen to a thread before it makes it. If it exists, they may read it.
    pub fn new(thread: Thread, subscription: Subscription) -> Self {
        let (told, seq, watch) =
            (HashSet::new(), Counter::default(), thread.journal.watch().poll_every(LOOK));
        let values_from =
            subscription.since.map(step_of).or(thread.last_step()).unwrap_or(0).saturating_sub(1);
        let (after, current, asked) = (None, None, Vec::new());
        Self { values_from, thread, subscription, after, told, current, asked, seq, watch }
    }

    async fn next_segment(&mut self) -> Result<Option<(Follower, Narrator, Counter)>> {
        let runs = self.untold_runs().await?;
        let segments = runs
            .iter()
            .flat_map(RunInfo::segments)
            .filter(|segment| !self.told.contains(&(segment.run.id, segment.number)));
        // Segments follow one another, so they end in the order in which they began.
        let next = segments.filter(|segment| segment.has_ended() || !segment.run.steps.is_empty());
        let Some(segment) = next.min_by_key(|segment| {
            (!segment.has_ended(), segment.updated_at(), segment.steps().start)
        }) else {
            let done = runs.iter().take_while(|run| run.is_over()).last();
            self.after = done.map(|run| run.id).or(self.after);
            self.told.retain(|(run, _)| Some(*run) > self.after);
            return Ok(None);
        };
        // It may have been made since, or deleted and made again by someone else.
        let thread = self.thread.caller.open(&self.thread.id, Action::Read).await?;
        let uid = |thread: &Thread| thread.info.as_ref().map(|info| info.uid.clone());
        if uid(&thread) != uid(&self.thread) {
            self.values_from = 0;
        }
        self.thread = thread;
        self.told.insert((segment.run.id, segment.number));
        let graph = segment.run.graph.clone().unwrap_or_default();
        let narrator = Narrator::new(graph, self.closed_questions().await?);
        // The stream stays open, so it can tell what becomes of a run that no worker fits yet.
        let mut watcher = Watcher::new(&self.thread, segment).await?;
        watcher.is_patient = true;
        let mut follower = Follower::new(watcher, self.subscription.has("values"), true);
        follower.values_from = follower.values_from.max(self.values_from);
        Ok(Some((follower, narrator, Counter::default())))
    }

    async fn closed_questions(&mut self) -> Result<Vec<String>> {
        let mut closed = std::mem::take(&mut self.asked);
        if !closed.is_empty() {
            let pending = self.thread.journal.pending_questions().await?;
            closed.retain(|id| pending.iter().all(|question| question.id != *id));
        }
        Ok(closed)
    }

    async fn untold_runs(&mut self) -> Result<Vec<RunInfo>> {
        if self.after.is_none() {
            let (latest, run_queue) =
                (self.thread.journal.latest_runs(REPLAYED).await?, &self.thread.run_queue);
            let first = latest
                .iter()
                .chain(&run_queue.current)
                .chain(&run_queue.queue)
                .map(|run| run.id)
                .min();
            self.after = Some(first.map_or(0, |first| first - 1));
        }
        Ok(self.thread.journal.runs(self.after, usize::MAX).await?)
    }
}
