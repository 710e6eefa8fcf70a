//! Takes a call to its result, and puts what the server elicits on the way to a person.

use std::collections::BTreeMap;

use rmcp::model::{CallToolRequestParams, CallToolResult, ElicitResult, ElicitationAction};
use serde_json::{Value, json};
use state_core::{Error, NodeContext, NodeResult};

use super::call::{Step, Then, Wanted};
use super::connection::Connection;
use crate::model::is_first_time;
use crate::schema::Checker;
use crate::tool::NO_RESULT;

/// How often one call may come back for input.
const MAX_ROUNDS: u32 = 10;

fn key(round: u32) -> String {
    format!("MCP input {round}")
}

/// Whether the call has paused for input. From then on it sends nothing twice, however often it runs.
pub(super) fn has_asked(cx: &NodeContext) -> bool {
    cx.has_asked(&key(1))
}

pub(super) async fn result_of(
    server: &Connection,
    call: CallToolRequestParams,
    cx: &NodeContext,
) -> NodeResult<CallToolResult> {
    let (held_as, mut answered) = (cx.idempotency_key("MCP call"), None);
    for round in 1..=MAX_ROUNDS {
        let mut wanted = None;
        if !cx.has_asked(&key(round)) {
            if round > 1 && !is_first_time(cx, &format!("{} sent", key(round - 1))).await? {
                return Err(server.error(NO_RESULT, &"the run was interrupted").into());
            }
            match go_on(server, &held_as, call.clone(), answered.take()).await? {
                Step::Done(result) => return Ok(result),
                Step::Wants(input) => wanted = Some(input),
            }
        }
        let first = async { wanted.ok_or_else(|| "the server's request was not recorded".into()) };
        let Wanted { requests, then } = cx.once(&format!("{} wanted", key(round)), first).await?;
        let mut answers = BTreeMap::new();
        for (at, (name, request)) in requests.into_iter().enumerate() {
            let key =
                if at == 0 { key(round) } else { format!("{}, request {}", key(round), at + 1) };
            let mut question = json!({ "server": server.address.name(), "tool": call.name, "message": request["message"] });
            match request.get("url") {
                Some(url) => question["url"] = url.clone(),
                None => question["schema"] = request["requestedSchema"].clone(),
            }
            answers.insert(name, ask(cx, &key, question).await?);
        }
        answered = Some((then, answers));
    }
    Err(server.error("gave no result", &format!("it asked for input {MAX_ROUNDS} times")).into())
}

async fn go_on(
    server: &Connection,
    held_as: &str,
    mut call: CallToolRequestParams,
    answered: Option<(Then, BTreeMap<String, ElicitResult>)>,
) -> NodeResult<Step> {
    match answered {
        Some((Then::Reply, mut answers)) => {
            let (_, answer) = answers.pop_first().ok_or("the server's request was not recorded")?;
            return Ok(server.reply(held_as, answer).await?);
        }
        Some((Then::SendAnswers(state), answers)) => {
            call.input_responses =
                Some(answers.into_iter().map(|(name, answer)| (name, json!(answer))).collect());
            call.request_state = state;
        }
        Some((Then::Repeat, answers))
            if answers.values().any(|answer| answer.action != ElicitationAction::Accept) =>
        {
            return Err(
                "The call did not run, since the person declined to open the server's link.".into(),
            );
        }
        Some((Then::Repeat, _)) | None => {}
    }
    Ok(server.send(held_as, call).await?)
}

/// Asks until the answer fits.
async fn ask(cx: &NodeContext, key: &str, mut question: Value) -> NodeResult<ElicitResult> {
    let form = question.get("schema").map(Checker::new).transpose()?;
    let (accepted, mut tries) = (ElicitResult::new(ElicitationAction::Accept), 0_u64);
    loop {
        tries += 1;
        let key = if tries == 1 { key.into() } else { format!("{key}, try {tries}") };
        let answer = match cx.ask(&key, &question).await {
            Err(Error::Declined { .. }) => Value::Null,
            answer => answer?,
        };
        question["error"] = match (answer, &form) {
            (Value::Null | Value::Bool(false), _) => {
                return Ok(ElicitResult::new(ElicitationAction::Decline));
            }
            (Value::Bool(true), None) => return Ok(accepted),
            (_, None) => {
                "answer `true` once you have followed the link, or `false` to decline".into()
            }
            (content, Some(form)) => match form.check(&content) {
                Ok(()) => return Ok(accepted.with_content(content)),
                Err(why) => {
                    format!("that does not fit the schema, {why}; to decline, answer `false`")
                        .into()
                }
            },
        };
    }
}
