//! `pending`, `approve`, `reject` and `answer`.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use state_core::{Answer, Question, Threads};
use state_store::Access;

use crate::args::{Addressed, AnswerValue, EditedCall};
use crate::output::{self, Output, approvers, list, row, time};
use crate::{Store, files};

pub async fn pending(out: Output, threads: &Threads) -> Result<()> {
    let mut questions: Vec<Question> = Vec::new();
    loop {
        let page = threads.pending(questions.last(), 512).await?;
        if page.is_empty() {
            break;
        }
        questions.extend(page);
    }
    questions.retain(Question::is_pending);
    let mut rows = Vec::new();
    for question in &questions {
        let asker = list(question.callers.iter().chain([&question.task])).replace(", ", " > ");
        rows.push(row!["thread", question.thread]);
        rows.push(row!["question", question.id]);
        rows.push(row![
            "asked by",
            format!("{asker} in step {}, at {}", question.step, time(question.asked_at))
        ]);
        rows.extend(question.expires_at.map(|at| row!["expires", time(at)]));
        rows.extend(question.reopened.as_ref().map(|why| row!["reopened", why]));
        rows.extend(
            (!question.untrusted.is_empty())
                .then(|| row!["rests on", format!("the untrusted {}", list(&question.untrusted))]),
        );
        rows.extend(approvers(question).map(|who| row!["needs", who]));
        rows.extend(question.expects.as_ref().map(|wanted| row!["wants a", wanted]));
        rows.push(row![
            if question.expects.is_some() { "asks" } else { "call" },
            format!("{} {}", output::json(&question.key), output::json(&question.payload))
        ]);
        rows.extend([row!["digest", question.digest], row![]]);
    }
    rows.pop();
    rows.extend(questions.is_empty().then(|| row!["nothing is pending"]));
    out.print(&questions, rows)
}

pub async fn answer(out: Output, store: &Store, answer: Answer, to: Addressed) -> Result<()> {
    let journal = store.open(Access::Write).await?.journal(&to.thread);
    journal.info().await?;
    let (id, digest) = (to.question.trim(), to.digest.trim().to_lowercase());
    journal.answer(id, &digest, answer.with_roles(&to.roles)).await?;
    let mut stored = json!({ "thread": to.thread, "question": to.question, "stored": true });
    let mut said =
        "stored; it takes effect when a worker or the application resumes the thread".into();
    // The answer is stored, so a question that cannot be read now is no failure.
    let questions = journal.questions().await.unwrap_or_default();
    if let Some(waiting) =
        questions.iter().find(|asked| asked.id == id && !asked.approvals.is_empty())
    {
        stored["needs_more_approvals"] = true.into();
        said = format!("stored; it needs {}", approvers(waiting).unwrap_or_default());
    }
    out.print(&stored, [vec![said]])
}

impl AnswerValue {
    pub fn read(&self) -> Result<Value> {
        match (&self.file, &self.value) {
            (Some(file), _) => files::read_json(file),
            (_, value) => serde_json::from_str(value.as_deref().unwrap_or_default())
                .context("--value is not JSON; text needs its quotes, as in --value '\"yes\"'"),
        }
    }
}

impl EditedCall {
    pub fn approval(&self, by: &str) -> Result<Answer> {
        let call: Value = match (&self.edit_file, &self.edit) {
            (Some(file), _) => files::read_json(file)?,
            (_, Some(call)) => serde_json::from_str(call).context(
                "--edit is not JSON; give the whole call, in the shape that `pending` shows",
            )?,
            (None, None) => return Ok(Answer::approve(by)),
        };
        Ok(Answer::edit(by, call))
    }
}
