//! A question as the page shows it, with the commands that answer it.

use serde_json::{Value, json};
use state_core::{Author, Question, Reply, RunInfo};

use super::outcome::verdict;
use super::subject::{form, subject};
use crate::console::wording::{self, approvers, list, text};
use crate::field_filter::FieldFilter;

/// The options with which `state-cli` finds the store. With none, it reads its environment.
#[derive(Clone, Debug, Default)]
pub struct CommandLine(pub Vec<String>);

impl CommandLine {
    /// For a POSIX shell. `None` if the line would have characters that a terminal acts on.
    fn answering(&self, question: &Question, verb: &str, rest: &str) -> Option<String> {
        let quoted =
            |words: Vec<&str>| shlex::try_join(words).ok().filter(|line| text(line) == *line);
        let role = question.approvers.role.as_ref().map(|role| format!("--role={role}"));
        let options = self
            .0
            .iter()
            .map(String::as_str)
            .chain([verb, "--digest", &question.digest])
            .chain(role.as_deref());
        let options = quoted(["state-cli"].into_iter().chain(options).collect())?;
        let which = quoted(vec![&question.thread, &question.id])?;
        Some(match question.thread.starts_with('-') {
            true => format!("{options} --by \"$(whoami)\"{rest} -- {which}"),
            false => format!("{options} {which} --by \"$(whoami)\"{rest}"),
        })
    }

    fn all_for(&self, question: &Question) -> Vec<(&'static str, String)> {
        let ways: &[_] = match question.expects {
            Some(_) => {
                &[("To answer, with your value in place of JSON", "answer", " --value 'JSON'")]
            }
            None => &[
                ("To approve", "approve", ""),
                ("To reject", "reject", " --reason 'not approved'"),
            ],
        };
        ways.iter()
            .filter_map(|(label, verb, rest)| Some((*label, self.answering(question, verb, rest)?)))
            .collect()
    }
}

/// Whoever a question is shown to.
pub struct Reader<'a> {
    /// The id by which they know the thread.
    pub thread: &'a str,
    pub filter: &'a FieldFilter,
    /// Whether they are told why a run has failed. One who may only answer this question is not.
    pub sees_errors: bool,
    /// Only a reader who has the store gets commands, since those take any name and role on trust.
    pub command: Option<&'a CommandLine>,
    pub now: u64,
}

/// The same for a question and for each attempt of the subgraph call that it was asked in.
pub fn site(callers: &[Author], calls: &[String]) -> String {
    json!([callers, calls]).to_string()
}

impl Reader<'_> {
    /// `runs` are the thread's latest, the newest first.
    pub fn question(&self, question: &Question, runs: &[RunInfo]) -> Value {
        let edits = question.approvals.iter().filter_map(|approval| match &approval.reply {
            Reply::Edited(call) => Some(json!({ "by": text(&approval.by), "json": wording::json(call), "subject": subject(question, call) })),
            _ => None,
        });
        let edited = question.answer.as_ref().and_then(|answer| match &answer.reply {
            Reply::Edited(call) => Some(subject(question, call)),
            _ => None,
        });
        let asker = Vec::from_iter(question.callers.iter().chain([&question.task]).map(text));
        let sent = question
            .sent
            .as_ref()
            .map(|sent| json!({ "count": sent.count, "key": text(&sent.idempotency_key) }));
        let command = self.command.filter(|_| question.is_pending());
        json!({
            "thread": self.thread,
            "threadName": text(self.thread),
            "id": question.id,
            "digest": question.digest,
            "step": question.step,
            "asker": asker.join(" > "),
            "node": text(&question.task.node),
            "site": site(&question.callers, &question.calls),
            "askedAt": question.asked_at,
            "expiresAt": question.expires_at,
            "answeredAt": question.answer.as_ref().or(question.approvals.last()).map(|answer| answer.at),
            "key": text(&question.key),
            "payload": if question.erased { "(erased)".into() } else { wording::json(&question.payload) },
            "subject": subject(question, &question.payload),
            "form": form(question).filter(|_| question.is_pending()),
            "expects": question.expects.as_ref().map(text),
            "reopened": question.reopened.as_ref().map(text),
            "untrusted": (!question.untrusted.is_empty()).then(|| text(list(&question.untrusted))),
            "needs": approvers(question).filter(|_| question.is_pending()).map(text),
            "edits": Vec::from_iter(edits),
            "edited": edited,
            "pending": question.is_pending(),
            "verdict": verdict(question),
            "outcome": self.outcome(question, runs),
            "sent": sent,
            "commands": command.map_or(Vec::new(), |command| command.all_for(question)),
        })
    }
}
