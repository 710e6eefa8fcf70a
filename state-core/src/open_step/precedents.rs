//! What people have said before about a call, among the questions that a step has read.

use std::collections::HashMap;

use super::question::{Answer, Question, Reply};
use crate::schema::author::Author;
use crate::schema::json;

/// Orders the questions about one call: by step, and then within a step's tasks and subgraphs.
type Turn = (u64, u32);

#[derive(Default)]
pub(super) struct Precedents {
    /// The latest approval, by the call's key and digest.
    approved: HashMap<(String, String), Turn>,
    /// The same for rejections, with who gave it.
    rejected: HashMap<(String, String), (Turn, String)>,
    /// By node and digest, a task of the open step whose call has been claimed.
    redeemed: HashMap<(String, String), Author>,
    pub has_read_open: bool,
    pub has_read_all: bool,
}

impl Precedents {
    pub fn note(&mut self, question: &Question) {
        let Some(Answer { reply, by, .. }) = &question.answer else { return };
        let turn = (question.step, question.follows);
        for call in calls_of(question) {
            if question.open && question.is_claimed() {
                let redeemed = (question.task.node.clone(), call.1.clone());
                self.redeemed.insert(redeemed, question.task.clone());
            }
            if reply.approves() {
                let latest = self.approved.entry(call).or_default();
                *latest = turn.max(*latest);
            } else if let Reply::Rejected(_) = reply {
                let latest = self.rejected.entry(call).or_default();
                *latest = (turn, by.clone()).max(std::mem::take(latest));
            }
        }
    }

    /// Places a new request for approval after those before it, and warns of a repeat.
    pub fn place(&self, question: &mut Question) {
        let approved = self.approved.get(&call_of(question));
        let in_this_step = approved.filter(|(step, _)| *step == question.step);
        question.follows = in_this_step.map_or(0, |(_, follows)| follows.saturating_add(1));
        let repeated = self.redeemed.get(&(question.task.node.clone(), question.digest.clone()));
        question.reopened = repeated.map(|task| {
            format!("`{task}` has redeemed an equal call in this step; approving makes another")
        });
    }

    /// Who has rejected the call since this question was approved, and in which step.
    pub fn rejected_since(&self, question: &Question) -> Option<(&str, u64)> {
        let (turn, by) = calls_of(question).filter_map(|call| self.rejected.get(&call)).max()?;
        (*turn > (question.step, question.follows)).then_some((by, turn.0))
    }
}

fn call_of(question: &Question) -> (String, String) {
    (question.key.clone(), question.digest.clone())
}

/// The call that was shown, and the edit if there is one.
fn calls_of(question: &Question) -> impl Iterator<Item = (String, String)> {
    let edit = question.edit().map(|call| (question.key.clone(), json::digest(call)));
    [call_of(question)].into_iter().chain(edit)
}
