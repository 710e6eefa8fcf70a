//! Notes each attempt at an approved call on its question.

use std::fmt::Display;

use super::scope::NodeContext;
use crate::error::Error;

/// Fills in [`Question::sent`](crate::Question::sent). See [`redeem_with_log`](NodeContext::redeem_with_log).
#[derive(Debug)]
pub struct CallLog {
    pub(super) cx: NodeContext,
    pub(super) question: String,
}

impl CallLog {
    /// Stores that the call is about to be sent under this key.
    pub async fn begin(&self, idempotency_key: &str) -> Result<(), Error> {
        self.cx.with_work(|_| ())?;
        let writer = self.cx.scope.shared().writer();
        writer.open().call_begins(&self.question, idempotency_key);
        writer.flush().await.map_err(|error| self.cx.halt(error))
    }

    /// Notes that it has returned or, with a reason, failed.
    pub fn end(&self, failure: Option<impl Display>) -> Result<(), Error> {
        let failure = failure.map(|why| why.to_string());
        self.cx.with_work(|_| ())?;
        self.cx.scope.shared().writer().open().call_ends(&self.question, failure.as_deref());
        Ok(())
    }
}
