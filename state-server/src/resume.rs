//! Has a paused or failed run go on, as a new segment, or end.

use std::time::Duration;

use state_core::{Error, RunInfo, Segment, Status};

use crate::access::identity::Action;

use crate::api_error::{ApiError, Result};
use crate::hosted::Hosted;
use crate::run_request::{RunRequest, Work};
use crate::segment::Label;
use crate::thread::{Thread, ThreadStatus};

/// How long a request waits for a worker that has the run which it ends.
const END_WITHIN: Duration = Duration::from_secs(10);

impl Thread {
    /// Has the unfinished run go on, with the request's answers if it has any.
    pub async fn carry_on(&self, run_request: &RunRequest<'_>) -> Result<Segment> {
        if run_request.delay.is_some() {
            return Err(ApiError::unsupported(
                "`after_seconds` for a run that goes on from a pause",
            ));
        }
        if !run_request.echo.0.is_empty() && self.info.is_some() {
            // Whether the resume is taken would otherwise confirm a guess at the state.
            self.permit(Action::Read).await?;
            let (state, filter) =
                (self.view(None).await?.0.state, self.filter_of(run_request.graph).await?);
            if let Some(field) = run_request.graph.first_change(&run_request.echo, &state, &filter)
            {
                return Err(ApiError::invalid(format!(
                    "a run takes an input or a resume, and not both; send the change to `{field}` in a run of its own"
                )));
            }
        }
        let answers = match &run_request.work {
            Work::Answers(answers) => self.answers_in(answers).await?,
            Work::BareAnswer(answer) => {
                vec![self.bare_answer(answer, run_request.from.is_some()).await?]
            }
            _ => Vec::new(),
        };
        let mut resumption = self.journal.resume_run().label(&run_request.label);
        match self.unfinished_run(run_request.graph).await? {
            Some(run) => {
                check_same_settings(&run, run_request)?;
                if answers.is_empty() {
                    resumption = resumption.only_from(&run);
                }
            }
            None if answers.is_empty() => {
                return Err(ApiError::conflict("the thread has no unfinished run"));
            }
            // The resumption then refuses the answers, and says why.
            None => {}
        }
        for (question, digest, answer) in answers {
            resumption = resumption.answer(&question, &digest, answer);
        }
        if let Some((key, fingerprint)) = &run_request.key {
            resumption = resumption.key(key).fingerprint(fingerprint);
        }
        match resumption.segment().await {
            Err(Error::Changed { .. }) => Err(ApiError::conflict(
                "another request has resumed or edited the run, and it has stopped again; read the thread's state before you go on",
            )),
            resumed => Ok(resumed?),
        }
    }

    /// Drops the pending tasks with their questions, and yields the step that the thread then rests at.
    /// `names_head` is whether the request names the latest checkpoint.
    pub async fn end_pause(&self, graph: &Hosted, names_head: bool) -> Result<u64> {
        self.permit(Action::Cancel).await?;
        if !names_head && !self.pending().await?.is_empty() {
            self.must_have_closed_earlier_questions().await?;
        }
        let busy =
            || ApiError::conflict("the thread has a run under way; wait for it, or cancel it");
        if self.status() == ThreadStatus::Busy {
            return Err(busy());
        } else if self.info.is_none() {
            return Err(ApiError::conflict(
                "the thread has not run yet, so there is nothing to end",
            ));
        }
        let mut watch = self.journal.watch();
        if let Some(run) = self.unfinished_run(graph).await? {
            self.journal.run_handle(run.id).cancel().await?;
        }
        let ended = async {
            loop {
                match self.journal.info().await? {
                    info if info.status == Status::Done => return Ok(info.steps.end - 1),
                    _ => watch.changed().await,
                }
            }
        };
        tokio::time::timeout(END_WITHIN, ended).await.map_err(|_| busy())?
    }

    /// A run that a direct call or an edit has left paused is handed to the workers of `graph`
    /// first.
    pub async fn unfinished_run(&self, graph: &Hosted) -> Result<Option<RunInfo>> {
        match &self.run_queue.current {
            Some(run) if !run.is_direct() => Ok(Some(run.clone())),
            _ if self.info.as_ref().is_none_or(|info| info.status == Status::Done) => Ok(None),
            _ => match graph.typed.adopt(self.journal.id()).await? {
                Some(run) => Ok(Some(run.info().await?)),
                None => Ok(None),
            },
        }
    }
}

fn check_same_settings(run: &RunInfo, run_request: &RunRequest<'_>) -> Result<()> {
    if let Some(graph) = run.graph.as_ref().filter(|graph| **graph != run_request.graph.name) {
        return Err(ApiError::conflict(format!(
            "the thread's unfinished run is one of {graph:?}; name that as the `assistant_id`"
        )));
    }
    let first = Label::of(run.label());
    if run_request.label.step_limit.is_some_and(|limit| Some(limit) != first.step_limit) {
        return Err(ApiError::unsupported("another `recursion_limit` for a run that goes on"));
    }
    let own = &run_request.label;
    let has_breakpoints = !own.pause_before.is_empty() || !own.pause_after.is_empty();
    if has_breakpoints
        && (&own.pause_before, &own.pause_after) != (&first.pause_before, &first.pause_after)
    {
        return Err(ApiError::unsupported(
            "another `interrupt_before` or `interrupt_after` for a run that goes on",
        ));
    }
    Ok(())
}
