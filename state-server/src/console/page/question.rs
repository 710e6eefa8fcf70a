//! A question as the page shows it, with the commands that answer it.

use serde_json::{Value, json};
use state_core::{Question, Reply};

use crate::console::wording::{self, approvers, list, pretty, text, time};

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

fn verdict(question: &Question) -> (&'static str, String) {
    let by = || {
        list(
            question
                .answer
                .iter()
                .flat_map(|answer| answer.earlier.iter().chain([answer]))
                .map(|answer| &answer.by),
        )
    };
    let (tone, said) = match question.answer.as_ref().map(|answer| &answer.reply) {
        Some(Reply::Approved) => ("good", format!("approved by {}", by())),
        Some(Reply::Edited(call)) => {
            ("good", format!("edited to {} and approved by {}", wording::json(call), by()))
        }
        Some(Reply::Rejected(why)) => ("bad", format!("rejected by {}: {why}", by())),
        Some(Reply::Value(value)) => {
            ("good", format!("answered {} by {}", wording::json(value), by()))
        }
        Some(_) => ("bad", "expired".into()),
        None if question.open => ("warn", "waiting for an answer".into()),
        None => ("warn", "closed with no answer".into()),
    };
    match (question.void, &question.answer) {
        (true, None) => ("warn", "void: the call changed, or its work was given up".into()),
        (true, Some(_)) => ("warn", format!("void, though it was {said}")),
        (false, _) => (tone, said),
    }
}

/// `thread` is the id by which the reader knows it. Only a reader who has the store gets commands, since those
/// take any name and role on trust.
pub fn question(question: &Question, thread: &str, command: Option<&CommandLine>) -> Value {
    let (tone, verdict) = verdict(question);
    let facts = [
        question.answer.as_ref().map(|answer| format!("at {}", time(answer.at))),
        question.redeemed_by.as_ref().map(|task| format!("redeemed by {task}")),
        approvers(question)
            .filter(|_| !question.open && !question.approvals.is_empty())
            .map(|who| format!("it needed {who}")),
        question
            .expires_at
            .filter(|_| question.is_pending())
            .map(|at| format!("expires at {}", time(at))),
    ];
    let edits = question.approvals.iter().filter_map(|approval| match &approval.reply {
        Reply::Edited(call) => Some([text(&approval.by), pretty(call)]),
        _ => None,
    });
    let asker = Vec::from_iter(question.callers.iter().chain([&question.task]).map(text));
    json!({
        "thread": thread,
        "threadName": text(thread),
        "id": question.id,
        "digest": question.digest,
        "step": question.step,
        "asker": asker.join(" > "),
        "askedAt": question.asked_at,
        "key": text(&question.key),
        "payload": wording::json(&question.payload),
        "pretty": question.is_pending().then(|| pretty(&question.payload)),
        "expects": question.expects.as_ref().map(text),
        "reopened": question.reopened.as_ref().map(text),
        "untrusted": (!question.untrusted.is_empty()).then(|| text(list(&question.untrusted))),
        "needs": approvers(question).filter(|_| question.is_pending()).map(text),
        "takesEdits": question.takes_edits(),
        "edits": Vec::from_iter(edits),
        "pending": question.is_pending(),
        "tone": tone,
        "verdict": text(verdict),
        "facts": text(list(facts.into_iter().flatten())),
        "commands": command.filter(|_| question.is_pending()).map_or(Vec::new(), |command| command.all_for(question)),
    })
}
