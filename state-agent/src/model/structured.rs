//! A reply as a value of the user's type.

use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use state_core::{Message, NodeContext, NodeResult};

use super::{Ask, Model, ModelError, Request, reply};
use crate::schema::{self, Checker};

const DEFAULT_REPAIRS: u32 = 2;

/// As [`reply`], where the model is given the schema of `T`. A reply that does not fit goes back to
/// it with the reason, as often as [`Request::repairs`] allows.
///
/// # Errors
///
/// [`ModelError::Malformed`] once the repairs are used up. Resuming then asks the model afresh.
///
/// ```
/// # use state_core::prelude::*;
/// # use state_agent::{Request, decode, testing::Scripted};
/// # #[derive(State, Clone, Default)] struct Mail { text: String, is_spam: bool }
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Verdict {
///     is_spam: bool,
/// }
///
/// async fn judge(mail: Snapshot<Mail>, cx: NodeContext) -> NodeResult<mail::IsSpam> {
///     let model = Scripted::replies(["Yes!", r#"{"is_spam": true}"#].map(Message::assistant));
///     let request = Request::new([Message::user(&mail.text)]).repairs(1);
///     let verdict: Verdict = decode(&cx, "verdict", &model, request).await?;
///     Ok(mail::IsSpam(verdict.is_spam))
/// }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let graph = Graph::builder().node("judge", judge).edge(START, "judge").edge("judge", END);
/// # assert!(graph.build()?.invoke(mail::Text("You have won".into())).await?.is_spam);
/// # Ok(()) }
/// ```
pub async fn decode<T: DeserializeOwned + JsonSchema>(
    cx: &NodeContext,
    key: &str,
    model: &dyn Model,
    request: Request,
) -> NodeResult<T> {
    let schema = schema::of::<T>();
    let checker = Checker::new(&schema).map_err(ModelError::Invalid)?;
    let ask = |key: String, request| async move { reply(cx, &key, model, request).await }.boxed();
    decode_with(&ask, cx, key, request, schema, |text| read(text, &checker)).await
}

/// [`decode`], where `read` says what a reply's text is, or why it does not fit.
pub(crate) async fn decode_with<T>(
    ask: &Ask<'_>,
    cx: &NodeContext,
    key: &str,
    mut request: Request,
    schema: Value,
    read: impl Fn(&str) -> Result<T, String>,
) -> NodeResult<T> {
    request.schema = Some(schema);
    request.is_for_user.get_or_insert(false);
    let (repairs, asked) = (request.repairs.unwrap_or(DEFAULT_REPAIRS), request.messages.len());
    let mut number = 0_u64;
    loop {
        number += 1;
        let key = format!("{key}/{number}");
        let reply = ask(key.clone(), request.clone()).await?;
        let why = match read(&reply.text) {
            Ok(value) => return Ok(value),
            Err(why) => why,
        };
        if !number.is_multiple_of(u64::from(repairs) + 1) {
            let complaint =
                format!("That does not fit the schema: {why}. Send only the corrected JSON.");
            request.messages.extend([reply, Message::user(complaint)]);
        } else if is_first_time(cx, &format!("{key} failed")).await? {
            return Err(ModelError::Malformed(format!("{why}, after {repairs} repairs")).into());
        } else {
            // These replies have failed the task before. Replaying them would fail it for ever.
            request.messages.truncate(asked);
        }
    }
}

fn read<T: DeserializeOwned>(text: &str, checker: &Checker) -> Result<T, String> {
    checker.check(&serde_json::from_str(text).map_err(|error| error.to_string())?)?;
    serde_json::from_str(text).map_err(|error| error.to_string())
}

/// Whether no earlier attempt of the task has come this far.
pub(crate) async fn is_first_time(cx: &NodeContext, key: &str) -> NodeResult<bool> {
    let mut is_first = false;
    let mark = async {
        is_first = true;
        Ok(())
    };
    cx.once(key, mark).await.map(|()| is_first)
}
