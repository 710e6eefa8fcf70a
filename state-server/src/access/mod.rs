//! Who may do what: the default rule, and what the user adds to it or puts in its place.

pub mod guard;
pub mod identity;
pub mod place;

use axum::http::StatusCode;
use futures_util::future::BoxFuture;
use state_core::Question;

use crate::access::identity::{Action, Attempt};
use crate::api_error::{ApiError, Result};
use crate::app::Caller;
use crate::thread::Thread;

pub type Decide = Box<dyn Fn(Attempt) -> BoxFuture<'static, bool> + Send + Sync>;

#[derive(Default)]
pub struct Rules {
    /// It takes the place of the default rule.
    pub authorize: Option<Decide>,
    /// Each of these can only permit more.
    pub allow: Vec<Decide>,
    /// The roles of those who read every thread and answer every question.
    pub reviewers: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    All,
    Own,
    Unknown,
}

impl Rules {
    /// Whether a function of the user's sees attempts, and so may want a thread's metadata.
    pub fn has_functions(&self) -> bool {
        self.authorize.is_some() || !self.allow.is_empty()
    }
}

impl Caller {
    /// Whether nothing needs to be asked, as on an open server.
    pub fn may_do_anything(&self) -> bool {
        self.app.authenticate.is_none() && self.app.rules.authorize.is_none()
    }

    fn is_reviewer(&self) -> bool {
        self.app.rules.reviewers.iter().any(|role| self.identity.roles.contains(role))
    }

    /// Which of their tenant's threads they may read, as far as that is known without asking a function.
    pub fn reach(&self) -> Reach {
        if self.may_do_anything() || self.is_reviewer() {
            Reach::All
        } else if self.app.rules.has_functions() {
            Reach::Unknown
        } else {
            Reach::Own
        }
    }

    pub async fn may(&self, attempt: Attempt) -> bool {
        let (rules, identity) = (&self.app.rules, &self.identity);
        let reviews = matches!(attempt.action, Action::Read | Action::Answer) && self.is_reviewer();
        if reviews || self.may_do_anything() {
            return true;
        }
        for allows in &rules.allow {
            if allows(attempt.clone()).await {
                return true;
            }
        }
        match &rules.authorize {
            Some(allows) => allows(attempt).await,
            // An attempt on memory, or as a field's owner, has no creator.
            None => attempt.creator.as_ref() == Some(&identity.name),
        }
    }

    pub async fn permit(&self, attempt: Attempt) -> Result<()> {
        let action = attempt.action;
        self.may(attempt).await.then_some(()).ok_or_else(|| self.forbidden(action))
    }

    pub fn forbidden(&self, action: Action) -> ApiError {
        let fix = match action {
            _ if self.app.rules.authorize.is_some() => "",
            Action::Read | Action::Answer => {
                "; a thread is for whoever made it, and for the roles given to `Server::reviewers`"
            }
            _ => "; the server can permit it with `Server::allow`",
        };
        let name = &self.identity.name;
        let detail = format!("{name:?} is not allowed the action {action:?} here{fix}");
        ApiError::new(StatusCode::FORBIDDEN, detail)
    }

    /// Whether they are there to review this question, and not only whoever has its thread.
    pub fn reviews(&self, question: &Question) -> bool {
        let mut roles = self.app.rules.reviewers.iter().chain(&question.approvers.role);
        self.may_do_anything() || roles.any(|role| self.identity.roles.contains(role))
    }

    /// Whether the default rule lets them see and answer this question, whoever has its thread.
    pub fn is_asked(&self, question: &Question) -> bool {
        let role = question.approvers.role.as_ref();
        self.app.rules.authorize.is_none()
            && role.is_some_and(|role| self.identity.roles.contains(role))
    }
}

impl Thread {
    pub async fn attempt(&self, action: Action) -> Result<Attempt> {
        let metadata = match self.caller.app.rules.has_functions() {
            true => self.metadata_if_readable().await?,
            false => Default::default(),
        };
        Ok(Attempt {
            thread: Some(self.id.clone()),
            creator: self.creator().map(String::from),
            metadata,
            graph: self.run_queue.graph.clone(),
            ..Attempt::new(&self.caller.identity, action)
        })
    }

    pub async fn may(&self, action: Action) -> Result<bool> {
        Ok(self.caller.may(self.attempt(action).await?).await)
    }

    pub async fn permit(&self, action: Action) -> Result<()> {
        self.caller.permit(self.attempt(action).await?).await
    }

    /// Whether there are any of these questions, and each one's gate names a role of the caller's.
    pub async fn asks_caller(&self, ids: impl ExactSizeIterator<Item = &String>) -> Result<bool> {
        let has_any = ids.len() > 0;
        for id in ids {
            let question = self.journal.question(id).await?;
            if !question.is_some_and(|question| self.caller.is_asked(&question)) {
                return Ok(false);
            }
        }
        Ok(has_any)
    }
}
