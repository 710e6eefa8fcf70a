//! The people who answer a thread's questions, and whoever sends it signals.

use state_core::prelude::*;
use state_core::{Question, Reply};

use super::Operator;
use crate::agent;
use crate::bank::{Decision, Payment};
use crate::nodes::NAP;

impl Operator {
    pub(super) async fn answer(&mut self) {
        self.world.facts().resumed = None;
        let questions = self.journal.questions().await.unwrap_or_default();
        if !questions.iter().any(Question::is_pending) {
            self.world.facts().now += NAP.as_millis() as u64;
            self.people += 1;
            if self.world.one_in(4) {
                let id = format!("junk {}", self.people);
                self.journal.signal("hook", &id, "no number").await.unwrap();
                self.world.saw("mistyped signal");
            }
            for is_new in [true, false] {
                let sent = self.journal.signal("hook", &self.people.to_string(), self.people).await;
                assert_eq!(sent.unwrap(), is_new);
            }
        }
        for question in questions {
            if question.is_pending() && !self.world.trouble(6) {
                self.answer_one(&question).await;
            } else if !question.is_pending() && self.world.one_in(16) {
                let before = self.stored().await;
                let late = self
                    .journal
                    .answer(&question.id, &question.digest, Answer::approve("late"))
                    .await;
                let is_refused = late.is_err() && before == self.stored().await;
                self.world
                    .check(is_refused.then_some(()).ok_or(format!("{question:?} took an answer")));
            }
        }
    }

    async fn answer_one(&mut self, question: &Question) {
        self.people += 1;
        let (by, approves) = (format!("p{}", self.people), !self.world.one_in(5));
        if question.payload.get("tool").is_some() {
            let answer = agent::review(&self.world, question, &by, approves);
            return assert!(self.deliver(question, answer, None).await);
        }
        let shown = serde_json::from_value::<Payment>(question.payload.clone()).ok();
        let edit = shown.clone().filter(|_| question.reopened.is_none() && self.world.one_in(4));
        let edit = edit.map(|shown| Payment { cents: 1_000 + u64::from(self.people), ..shown });
        // The second approver mostly goes along with the last.
        let mut edit = match question
            .approvals
            .last()
            .filter(|_| !self.world.trouble(4))
            .map(|last| &last.reply)
        {
            Some(Reply::Edited(call)) => serde_json::from_value(call.clone()).ok(),
            Some(_) => None,
            None => edit,
        };
        if let Some(forbidden) = edit.take_if(|edit| !edit.takes_edits()) {
            let answer = Answer::edit(&by, forbidden).with_roles(["finance"]);
            assert!(self.journal.answer(&question.id, &question.digest, answer).await.is_err());
            self.world.saw("refused edit");
        }
        let answer = match (&question.expects, &edit) {
            (Some(_), _) if !approves && self.people.is_multiple_of(2) => Answer::reject(&by, "no"),
            (Some(_), _) => Answer::value(&by, u64::from(self.people)),
            _ if !approves => Answer::reject(&by, "no"),
            (_, Some(edit)) => Answer::edit(&by, edit),
            (_, None) => Answer::approve(&by),
        };
        self.world.log(format!("{by} answers {} with {:?}", question.payload, answer.reply));
        let needs_two = shown.as_ref().is_some_and(Payment::needs_two);
        if needs_two {
            assert!(
                self.journal.answer(&question.id, &question.digest, answer.clone()).await.is_err()
            );
        }
        let rival = shown.as_ref().map(|_| Answer::reject(format!("rival of {by}"), "no"));
        let (by, approves) = match self.deliver(question, answer, rival).await {
            true => (by, approves),
            false => (format!("rival of {by}"), false),
        };
        if let Some(shown) = shown {
            let covers = edit.unwrap_or(shown.clone());
            if needs_two && approves && !self.is_seconded(question, &by, &covers).await {
                return;
            }
            let Question { expires_at, step, ref reopened, .. } = *question;
            let renews = reopened.is_some();
            let decision = Decision { shown, covers, approves, expires_at, renews, step };
            reopened.iter().for_each(|_| self.world.saw("renewal"));
            self.world.facts().bank.decisions.push((by, decision));
        }
    }

    /// Stores the answer, at times over HTTP. Says whether it got there before the rival's.
    async fn deliver(
        &mut self,
        question: &Question,
        answer: Answer,
        rival: Option<Answer>,
    ) -> bool {
        let (Question { id, digest, .. }, world) = (question, self.world.clone());
        let rival = rival.map(|rival| rival.with_roles(["finance"]));
        if world.one_in(6) {
            let app = self.app(self.preferred);
            if let Some(begun) = app.client().resume(question, &answer, rival).await {
                world.facts().resumed.get_or_insert(begun);
                world.saw("resume over HTTP");
                return true;
            } else if !self.journal.question(id).await.unwrap().unwrap().is_pending() {
                world.saw("lost race");
                return false;
            }
            // A dead process still holds the thread, so workers could not be given its run.
            assert!(
                self.journal.info().await.unwrap().held,
                "{question:?} was refused for no reason"
            );
        }
        self.journal.answer(id, digest, answer.with_roles(["finance"])).await.unwrap();
        true
    }

    /// Whether this approval has settled the question, which it may only after another of the same call.
    async fn is_seconded(&self, question: &Question, by: &str, covers: &Payment) -> bool {
        let stored = self
            .journal
            .questions()
            .await
            .unwrap()
            .into_iter()
            .find(|stored| stored.id == question.id);
        let facts = &mut *self.world.facts();
        let Some(answer) = stored.unwrap().answer else {
            facts.saw("partial approval");
            facts.bank.first_approvals.insert(by.into(), covers.clone());
            return false;
        };
        facts.saw("seconded approval");
        let agrees = |first: &Answer| facts.bank.first_approvals.get(&first.by) == Some(covers);
        let verdict = answer.earlier.iter().any(agrees).then_some(());
        facts.check(verdict.ok_or(format!("{by} alone has approved {covers:?}")));
        true
    }
}
