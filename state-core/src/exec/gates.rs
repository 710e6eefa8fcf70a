//! Pausing for a person: questions, approvals, and running what was approved.

use std::any::type_name;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{BoxFuture, pending, ready};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call_log::CallLog;
use super::flows::ApprovedCall;
use super::gate_policy::GatePolicy;
use super::in_order::InOrder;
use super::scope::NodeContext;
use crate::error::{Error, NodeError, NodeResult};
use crate::open_step::{Awaited, Grant, Posed, Presented, Rejected, Request, Wanted};
use crate::schema::json::{self, Coded};
use crate::store::clock_and_rng::millis_of;

/// A ticket for one approved call. It may be kept in the state for a later node.
///
/// It is not the authority: [`redeem`](NodeContext::redeem) checks it against the thread.
///
/// [`GatePolicy`] has an example.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[must_use = "an approved call runs only through `redeem`"]
pub struct Approved<T> {
    call: T,
    question: String,
    by: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_edited: bool,
}

impl<T> Approved<T> {
    /// The call, to look at. If the reviewer has edited it, this is the edit.
    pub fn call(&self) -> &T {
        &self.call
    }

    /// Who approved it or, of several, the last.
    pub fn by(&self) -> &str {
        &self.by
    }

    /// Whether they approved another call than the one that the node asked for.
    pub fn is_edited(&self) -> bool {
        self.is_edited
    }
}

impl NodeContext {
    /// Whether any attempt of the task has asked a question under this key.
    pub fn has_asked(&self, key: &str) -> bool {
        self.scope.shared().writer().open().has_posed(&self.task_id(), &self.prefixed(key))
    }

    /// Pauses the thread until someone answers, and yields the answer.
    ///
    /// The question opens at this call, awaited or not. While it is unanswered the future never
    /// resolves, and whatever the node returns is discarded. The node then runs again from the
    /// top; if it asks with another payload, the old answer is void and it pauses again.
    ///
    /// A question that loses a `select!` to a signal, a sleep or another question is closed. One
    /// that is [declined](crate::Answer::reject) yields [`Error::Declined`].
    ///
    /// Before the pause, the node's `once`, `redeem` and subgraph calls that are under way can
    /// finish. One that the node has stopped polling gets a second, and then runs again on the
    /// resume. A question that no task waits for any more is closed, as when its subgraph has
    /// failed.
    ///
    /// ```
    /// # use state_core::prelude::*;
    /// # async fn node(cx: NodeContext) -> NodeResult {
    /// let seats: u32 = cx.ask("seats", "How many seats?").await?;
    /// # Ok(()) }
    /// ```
    pub fn ask<A>(
        &self,
        key: &str,
        question: impl Serialize,
    ) -> BoxFuture<'static, Result<A, Error>>
    where
        A: Serialize + DeserializeOwned + Send + 'static,
    {
        self.ask_under(key, json::show(&question), &GatePolicy::new())
    }

    /// [`ask`](Self::ask), and the question keeps the JSON Schema of `A`, from which a client can make a form.
    #[cfg(feature = "schemars")]
    pub fn ask_with_schema<A>(
        &self,
        key: &str,
        question: impl Serialize,
    ) -> BoxFuture<'static, Result<A, Error>>
    where
        A: Serialize + DeserializeOwned + schemars::JsonSchema + Send + 'static,
    {
        self.ask_under(key, json::show(&question), &GatePolicy::new().with_schema())
    }

    fn ask_under<A>(
        &self,
        key: &str,
        question: Coded<Value>,
        policy: &GatePolicy<A>,
    ) -> BoxFuture<'static, Result<A, Error>>
    where
        A: Serialize + DeserializeOwned + Send + 'static,
    {
        let posed = self.pose(key, question, Wanted::Value(type_name::<A>()), policy);
        let answered = self.gate(key, posed, |posed| match posed {
            Posed::Value { value, .. } => json::decode(&value).map(Ok),
            Posed::Rejected(Rejected::By { by, reason }) => {
                Ok(Err(Error::Declined { task: self.task(), key: key.into(), by, reason }))
            }
            _ => Err("it is not a value".into()),
        });
        Box::pin(async { answered.await? })
    }

    /// [`ask`](Self::ask), but it yields `None` if the question is declined, or if nobody has answered
    /// within `span` of it first being asked.
    pub fn ask_within<A>(
        &self,
        key: &str,
        question: impl Serialize,
        span: Duration,
    ) -> BoxFuture<'static, Result<Option<A>, Error>>
    where
        A: Serialize + DeserializeOwned + Send + 'static,
    {
        let posed = self.pose(
            key,
            json::show(&question),
            Wanted::Value(type_name::<A>()),
            &GatePolicy::<()>::new().within(span),
        );
        self.gate(key, posed, |posed| match posed {
            Posed::Value { value, .. } => json::decode(&value).map(Some),
            _ => Ok(None),
        })
    }

    /// Pauses the thread until someone approves or rejects this exact call. It works as
    /// [`ask`](Self::ask) does, until the approval is redeemed: from then on, coming back with
    /// another call stops the run with [`Error::CallChanged`].
    ///
    /// To let the reviewer edit the call, use [`approve_with`](Self::approve_with).
    ///
    /// ```
    /// # use state_core::prelude::*;
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Refund { cents: u64 }
    /// # async fn pay(_: Refund, _: String) -> NodeResult<String> { Ok("receipt".into()) }
    /// # async fn node(cx: NodeContext) -> NodeResult {
    /// match cx.approve("refund", Refund { cents: 24_000 }).await? {
    ///     Ok(approved) => println!("{}", cx.redeem(approved, pay).await?),
    ///     Err(rejected) => println!("{rejected}"),
    /// }
    /// # Ok(()) }
    /// ```
    pub fn approve<T>(
        &self,
        key: &str,
        call: T,
    ) -> BoxFuture<'static, Result<Result<Approved<T>, Rejected>, Error>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        self.approve_with(key, call, GatePolicy::new())
    }

    /// [`approve`](Self::approve), where the call must be approved and redeemed within `valid_for`
    /// of first being shown. A resume after that yields [`Rejected::Expired`].
    ///
    /// If it expires after an attempt to redeem it, that attempt may have reached the outside, so
    /// [`redeem`](Self::redeem) asks again, says so, and keeps the idempotency key.
    pub fn approve_within<T>(
        &self,
        key: &str,
        call: T,
        valid_for: Duration,
    ) -> BoxFuture<'static, Result<Result<Approved<T>, Rejected>, Error>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        self.approve_with(key, call, GatePolicy::new().within(valid_for))
    }

    /// [`approve`](Self::approve), on the terms of a [`GatePolicy`].
    pub fn approve_with<T>(
        &self,
        key: &str,
        call: T,
        policy: GatePolicy<T>,
    ) -> BoxFuture<'static, Result<Result<Approved<T>, Rejected>, Error>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let wanted = if policy.takes_edits() { Wanted::ApprovalOrEdit } else { Wanted::Approval };
        let posed = self.pose(key, json::encode(&call), wanted, &policy);
        self.gate(key, posed, |posed| match posed {
            Posed::Approved { question, by, call } => {
                let call = json::decode(&call).map_err(|why| shown_misfit(&why))?;
                Ok(Ok(Approved { call, question, by, is_edited: false }))
            }
            Posed::Edited { question, by, call, is_claimed } => {
                // A call that may have gone out is past objecting to.
                let call = if is_claimed { json::decode(&call)? } else { policy.admit(&call)? };
                Ok(Ok(Approved { call, question, by, is_edited: true }))
            }
            Posed::Rejected(rejected) => Ok(Err(rejected)),
            _ => Err("it is not an approval or a rejection".into()),
        })
    }

    /// Runs an approved call with its idempotency key, and records the result as
    /// [`once`](Self::once) does. Only the first task to try can redeem an approval.
    /// `run` gets the call as it was shown or edited, decoded from the store.
    ///
    /// Once an approval is claimed, the call may have reached the outside, so it is never voided.
    ///
    /// - If the node comes back with another call, the run stops with `CallChanged`. Draft the call
    ///   inside `once` to keep it from drifting.
    /// - If it comes back under another key, or a worker with another argument, that is a new call
    ///   and needs a new approval. If the node has redeemed an equal call in this step,
    ///   `Question::reopened` says so.
    /// - If the approval expires before the call has succeeded, the thread asks again and says why
    ///   in `Question::reopened`. Approving that tries again under the same idempotency key.
    ///
    /// # Errors
    ///
    /// [`Error::NotApproved`] if the call is not the one approved, or another task has redeemed
    /// it, or it has expired or been voided, or the same call has since been rejected, or this
    /// thread never gave it. Otherwise, the call's own.
    pub async fn redeem<T, R, F>(
        &self,
        approved: Approved<T>,
        run: impl FnOnce(T, String) -> F,
    ) -> NodeResult<R>
    where
        T: Serialize + DeserializeOwned,
        R: Serialize + DeserializeOwned,
        F: Future<Output = NodeResult<R>>,
    {
        let logged = |call, key: String, log: CallLog| async move {
            log.begin(&key).await?;
            let result = run(call, key).await;
            log.end(result.as_ref().err())?;
            result
        };
        self.redeem_with_log(approved, logged).await
    }

    /// [`redeem`](Self::redeem), for a library whose `run` may decide not to send the call, or turn
    /// its failure into a value. It tells the log what it sends, and reviewers see that.
    ///
    /// ```
    /// # use state_core::{CallLog, prelude::*};
    /// # async fn pay(_: u64, _: &str) -> Result<(), String> { Ok(()) }
    /// # async fn node(approved: Approved<u64>, cx: NodeContext) -> NodeResult {
    /// let run = |cents, key: String, log: CallLog| async move {
    ///     log.begin(&key).await?;
    ///     let paid = pay(cents, &key).await;
    ///     log.end(paid.as_ref().err())?;
    ///     Ok(paid.is_ok())
    /// };
    /// let is_paid = cx.redeem_with_log(approved, run).await?;
    /// # Ok(()) }
    /// ```
    pub async fn redeem_with_log<T, R, F>(
        &self,
        approved: Approved<T>,
        run: impl FnOnce(T, String, CallLog) -> F,
    ) -> NodeResult<R>
    where
        T: Serialize + DeserializeOwned,
        R: Serialize + DeserializeOwned,
        F: Future<Output = NodeResult<R>>,
    {
        // Unboxed, it would take tens of kilobytes of stack in a debug build, in each caller around it.
        self.watched(Box::pin(self.run_approved(approved, run))).await
    }

    async fn run_approved<T, R, F>(
        &self,
        Approved { call, question, by, .. }: Approved<T>,
        run: impl FnOnce(T, String, CallLog) -> F,
    ) -> NodeResult<R>
    where
        T: Serialize + DeserializeOwned,
        R: Serialize + DeserializeOwned,
        F: Future<Output = NodeResult<R>>,
    {
        self.rests_on_more();
        let busy = self.busy()?;
        let call = json::encode(&call).map_err(|reason| self.not_approved(&reason))?;
        // No key of the node's own holds a NUL in practice, so the two cannot meet.
        let name = format!("\0{question}");
        if !self.with_work(|work| work.keys.insert(name.clone()))? {
            let reason = "this task has redeemed it already, or has tried to; to try again under \
                          the same key, let the node fail and give it a retry";
            return Err(self.not_approved(reason).into());
        }
        let respell = |edit: &Value| json::encode(&json::decode::<T>(edit)?);
        let (task, ticket) = (self.task_info(), Presented { question, by, call, respell });
        let authorized = self.scope.shared().writer().authorize(&task, &ticket).await;
        let Grant { work, call, idempotency_key } =
            match authorized.map_err(|e| self.halt_if_fatal(e))? {
                Ok(grant) => grant,
                Err(renewal) => {
                    self.wait_for("", &Awaited::Question(renewal));
                    drop(busy);
                    return pending().await;
                }
            };
        self.keep_steps_so_far()?;
        let call = async {
            // `recorded` keeps the task busy by the time that it polls this.
            drop(busy);
            let call = json::decode(&call).map_err(|why| self.not_approved(&shown_misfit(&why)))?;
            let _running = ApprovedCall::begin(self)?;
            run(call, idempotency_key, CallLog { cx: self.clone(), question: ticket.question })
                .await
        };
        let result = self.recorded(&work, &name, call, ready(Ok(()))).await;
        if result.as_ref().is_err_and(NodeError::is_certain) {
            self.with_work(|_| ())?;
            self.scope.shared().writer().open().had_no_effect(&work)?;
        }
        result
    }

    fn pose<T>(
        &self,
        key: &str,
        payload: Coded<Value>,
        wanted: Wanted<'_>,
        policy: &GatePolicy<T>,
    ) -> Result<Posed, Error> {
        let key = &self.prefixed(key);
        self.meet_gate(key)?;
        let (task, shared) = (self.task_info(), self.scope.shared());
        let what = format_args!("the question {key:?} of `{}`", task.author);
        let payload = payload.map_err(|why| Error::unstorable(what, why))?;
        let (valid_for, remarks) = (policy.valid_for.map(millis_of), policy.remarks.clone());
        let approvers =
            policy.approvers.clone().in_a_run_on(shared.run_options()).ok_or_else(|| {
                Error::Invalid(format!(
                    "{what} must not be approved by the run's caller, and the run does not say who \
                 that is; start it with `.caller(name)`"
                ))
            })?;
        let (schema, untrusted) = (policy.schema.clone(), self.untrusted_fields());
        let (request, now) = (
            Request { key, payload, wanted, valid_for, approvers, remarks, schema, untrusted },
            shared.now(),
        );
        let posed = shared.writer().open().pose(&task, request, now);
        posed.map_err(|error| self.halt_if_fatal(error))
    }

    /// Yields what `read` makes of the answer, or has the task wait for one.
    fn gate<T: Send + 'static>(
        &self,
        key: &str,
        posed: Result<Posed, Error>,
        read: impl FnOnce(Posed) -> Coded<T>,
    ) -> BoxFuture<'static, Result<T, Error>> {
        let failed = |error| -> BoxFuture<'static, _> { Box::pin(ready(Err(error))) };
        let question = match posed {
            Err(error) => return failed(error),
            Ok(Posed::Waiting { question }) => question,
            Ok(answered) => {
                let asked = match &answered {
                    Posed::Value { question, .. }
                    | Posed::Edited { question, is_claimed: false, .. } => Some(question.clone()),
                    _ => None,
                };
                match (read(answered), asked) {
                    (Ok(value), _) => {
                        return Box::pin(self.clone().in_turn(self.prefixed(key), value));
                    }
                    (Err(reason), None) => return failed(self.not_approved(&reason)),
                    (Err(reason), Some(question)) => {
                        self.scope.shared().writer().open().reopen(&question, &reason);
                        question
                    }
                }
            }
        };
        self.blocked_by(vec![Awaited::Question(question)])
    }

    pub(super) async fn in_turn<T>(self, key: String, answer: T) -> Result<T, Error> {
        let _busy = self.busy()?;
        let mut place = InOrder::begin(&self, &key).map_err(|error| self.halt_if_fatal(error))?;
        self.watched(pin!(async {
            place.finish().await?;
            place.hand_over().await;
            self.end_wait();
            Ok(answer)
        }))
        .await
    }

    fn not_approved(&self, reason: &str) -> Error {
        Error::NotApproved { task: self.task(), reason: reason.into() }
    }
}

fn shown_misfit(why: &str) -> String {
    format!("the call that was shown does not decode: {why}")
}
