//! What people said to a question, and what came of that.

use serde::Serialize;
use state_core::{CallOutcome, Question, QuestionState, Reply, RunInfo, RunStatus};

use super::question::Reader;
use super::standing::failure;
use crate::console::wording::{self, list, text};

pub fn verdict(question: &Question) -> String {
    let answers = question.answer.iter().flat_map(|answer| answer.with_earlier());
    let by = list(answers.map(|answer| &answer.by));
    let said = match question.answer.as_ref().map(|answer| &answer.reply) {
        Some(Reply::Approved) => format!("approved by {by}"),
        Some(Reply::Edited(_)) => format!("edited and approved by {by}"),
        Some(Reply::Rejected(why)) if question.expects.is_some() => {
            format!("declined by {by}: {why}")
        }
        Some(Reply::Rejected(why)) => format!("rejected by {by}: {why}"),
        Some(Reply::Value(_)) if question.erased => format!("answered by {by}"),
        Some(Reply::Value(value)) => format!("answered {} by {by}", wording::json(value)),
        Some(_) => "nobody answered in time".into(),
        None if !question.approvals.is_empty() => {
            format!(
                "approved by {}, which is not enough",
                list(question.approvals.iter().map(|answer| &answer.by))
            )
        }
        None if question.is_pending() => "waiting for an answer".into(),
        None => "closed with no answer".into(),
    };
    text(said)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    word: &'static str,
    tone: &'static str,
    detail: String,
    /// Whether it can change no more, so that the page need not ask again.
    is_final: bool,
}

impl Reader<'_> {
    /// `runs` are the thread's latest, the newest first.
    pub(super) fn outcome(&self, question: &Question, runs: &[RunInfo]) -> Outcome {
        let run = runs.iter().find(|run| !run.steps.is_empty() && run.steps.start < question.step);
        let (mut word, mut tone, mut detail) = self.of_answer(question, run);
        let is_approved = question.answer.as_ref().is_some_and(|answer| answer.reply.approves());
        let is_hopeful = matches!(word, "stored" | "accepted" | "run");
        match run.map(|run| (run.status, &run.error)).filter(|_| is_hopeful) {
            Some((RunStatus::Failed | RunStatus::SetAside, error)) => {
                // A call that has run must not read as failed, or somebody would pay it again.
                (word, tone) =
                    if word == "run" || !is_approved { (word, "warn") } else { ("failed", "bad") };
                let why = error.as_ref().filter(|_| self.sees_errors);
                let why = why.map(|why| format!(": {}", failure(why, self.filter)));
                detail = format!(
                    "{}; its run has failed{}",
                    if word == "run" { &detail } else { "the answer is stored" },
                    why.unwrap_or_default()
                );
            }
            Some((RunStatus::Cancelled, _)) => {
                (tone, detail) = ("warn", format!("{detail}; its run was cancelled"))
            }
            _ => {}
        }
        let is_final = !question.open && run.is_none_or(RunInfo::is_over);
        Outcome { word, tone, detail: text(detail), is_final }
    }

    fn of_answer(
        &self,
        question: &Question,
        run: Option<&RunInfo>,
    ) -> (&'static str, &'static str, String) {
        let is_running = run.is_some_and(|run| run.status == RunStatus::Running);
        // A step stays open over all its questions, so a later pause shows that the run has gone on.
        let is_passed = |at: u64| {
            let pause = run.filter(|run| run.updated_at >= at).and_then(|run| run.pause.as_ref());
            pause.is_some_and(|pause| pause.questions.iter().all(|asked| asked.id != question.id))
        };
        let (word, tone, detail) =
            match (question.state(), question.sent.as_ref().map(|sent| &sent.outcome)) {
                (_, Some(CallOutcome::Failed(why))) => {
                    return (
                        "failed",
                        "bad",
                        format!("the call failed: {}", self.filter.failure("node_failed", why)),
                    );
                }
                (QuestionState::Void(why), _) => {
                    return ("void", "warn", format!("no answer counts, since {why}"));
                }
                (_, Some(CallOutcome::Returned)) => ("run", "good", "the call returned"),
                (_, Some(_)) if is_running => ("running", "info", "the call is under way"),
                (_, Some(_)) => (
                    "unknown",
                    "bad",
                    "the call began and did not return, so it may have taken effect",
                ),
                (QuestionState::Asked, _) if question.reopened.is_some() => {
                    ("asked again", "warn", "")
                }
                (QuestionState::Asked, _) => ("waiting", "warn", ""),
                (QuestionState::Expired, _) => ("expired", "warn", "its time ran out"),
                (QuestionState::Claimed(_), _) => {
                    ("accepted", "info", "a task has taken the approval")
                }
                (QuestionState::Answered(answer), _) => {
                    match (question.open && !is_passed(answer.at), answer.reply.approves()) {
                        (true, true) if question.expires_at.is_some_and(|at| at <= self.now) => {
                            ("expired", "warn", "its time ran out before the call began")
                        }
                        (true, _) => ("stored", "info", "the run has yet to act on it"),
                        (false, true) => ("accepted", "info", "no call has been made with it"),
                        (false, false) => ("accepted", "plain", "the run went on with this answer"),
                    }
                }
                _ => ("closed", "plain", "its run went on without an answer"),
            };
        (word, tone, detail.into())
    }
}
