//! Writing to a thread as one of its nodes.

use futures_util::future::BoxFuture;

use super::thread::Thread;
use crate::drive::commit::Origin;
use crate::error::Error;
use crate::exec::shared::Settings;
use crate::journal::store::{Acquire, Status};
use crate::open_step::notes::Notes;
use crate::schema::author::Author;
use crate::schema::name::did_you_mean;
use crate::schema::state::State;
use crate::schema::stored::Stored;
use crate::schema::writes::Output;
use crate::session::call::Session;
use crate::wiring::NodeId;

/// An edit that is made when it is awaited, and yields its step. It runs no node: resume for that.
#[must_use = "an edit does nothing until it is awaited"]
pub struct Edit<S: State> {
    thread: Thread<S>,
    by: String,
    node: String,
    writes: Output<S>,
    at: Option<u64>,
    discard: bool,
    take_over: bool,
}

impl<S: State> std::fmt::Debug for Edit<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Edit")
            .field("by", &self.by)
            .field("as_node", &self.node)
            .finish_non_exhaustive()
    }
}

impl<S: Stored> Edit<S> {
    pub(crate) fn new(thread: Thread<S>, by: String, node: String, writes: Output<S>) -> Self {
        Self { thread, by, node, writes, at: None, discard: false, take_over: false }
    }

    /// Edits the thread as it was after this step, which forks it.
    pub fn at(self, step: u64) -> Self {
        Self { at: Some(step), ..self }
    }

    /// Lets the edit drop open questions, saved results, `once` records, and pending tasks that
    /// it does not lead to again.
    pub fn discard(self) -> Self {
        Self { discard: true, ..self }
    }

    /// As [`Run::take_over`](crate::Run::take_over).
    pub fn take_over(self) -> Self {
        Self { take_over: true, ..self }
    }

    fn node(&self) -> Result<NodeId, Error> {
        let (wiring, name) = (&self.thread.graph.compiled.program.wiring, &self.node);
        let problem = match wiring.id(name) {
            None => format!(
                "which is not a node{}",
                did_you_mean(name, wiring.nodes.iter().map(|node| &*node.name))
            ),
            Some(id) if wiring.nodes[id].goto.is_some() && self.writes.gotos.is_empty() => {
                "which chooses its own successor; add a `Goto` to the writes".into()
            }
            Some(_) if self.by.trim().is_empty() => "without saying who edits".into(),
            Some(id) => return Ok(id),
        };
        Err(Error::Invalid(format!("cannot edit as `{name}`, {problem}")))
    }

    async fn execute(self) -> Result<u64, Error> {
        let (thread, node) = (self.thread.clone(), self.node()?);
        let (holding, info) =
            thread.hold(Acquire { take_over: self.take_over, ..Acquire::default() }).await?;
        let edited = async {
            self.commit(Session::open(&thread, holding.lease.clone(), info).await?, node).await
        }
        .await;
        holding.end(edited).await
    }

    async fn commit(self, session: Session<'_, S>, node: NodeId) -> Result<u64, Error> {
        let head = session.image(None).await?;
        let from = self.at.filter(|&step| step != head.step);
        let mut at_risk: Vec<Author> = head.plan.tasks.clone();
        let (checkpoint, terms) = if let Some(step) = from {
            let checkpoint = session.branch(step).await?;
            let terms = checkpoint.terms.clone();
            (checkpoint, terms)
        } else {
            let (mut checkpoint, _) = session.thread.restore(head, &Notes::default()).await?;
            session.announce(&mut checkpoint)?;
            let terms = session.terms(&checkpoint)?;
            (checkpoint, terms)
        };
        if !self.discard {
            // A task that may have started would get new idempotency keys, even if it is planned again.
            if from.is_none() && session.info.status == Status::Paused {
                let survivors =
                    checkpoint.rehearse(&self.thread.graph.compiled, node, self.writes.clone())?;
                at_risk = checkpoint
                    .position
                    .tasks
                    .iter()
                    .map(|task| task.author(&self.thread.graph.compiled.program.wiring))
                    .collect();
                // The edit stands in for one task of its node, not for all of a worker's Sends.
                let replaces = at_risk.iter().filter(|task| task.node == self.node).count() == 1;
                at_risk.retain(|task| {
                    !(survivors.contains(task) || replaces && task.node == self.node)
                });
            }
            session.refuse_to_drop(&at_risk)?;
        }
        let step = checkpoint.step;
        let mut driver = session.into_driver(checkpoint, None, Settings::default(), terms)?;
        driver.recording.iter_mut().for_each(|recording| recording.from = from);
        driver.results.fresh = self.writes;
        driver.commit_recorded(Origin::Edit { node, by: self.by }).await?.map(|_| step)
    }
}

impl<S: Stored> IntoFuture for Edit<S> {
    type Output = Result<u64, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.execute())
    }
}
