//! Has a paused or failed run go on, as a new segment.

use state_core::{Error, RunInfo, Segment, Status};

use crate::api_error::{ApiError, Result};
use crate::hosted::Hosted;
use crate::run_request::{RunRequest, Work};
use crate::segment::Label;
use crate::thread::Thread;

impl Thread {
    /// Has the unfinished run go on, with the request's answers if it has any.
    pub async fn carry_on(&self, run_request: &RunRequest<'_>) -> Result<Segment> {
        if run_request.delay.is_some() {
            return Err(ApiError::unsupported(
                "`after_seconds` for a run that goes on from a pause",
            ));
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

    /// A run that a direct call or an edit has left paused is handed to the workers of `graph`
    /// first.
    async fn unfinished_run(&self, graph: &Hosted) -> Result<Option<RunInfo>> {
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
    Ok(())
}
