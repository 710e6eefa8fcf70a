//! A call that a person must approve. It runs at most once for each approval.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use state_core::{
    CallLog, GatePolicy, Message, NodeContext, NodeResult, Rejected, Snapshot, Stored, ToolCall,
    Uncommitted, Update,
};

use super::Ticket;
use super::plan::Task;
use super::toolbox::{Toolbox, failure, invalid_arguments};

const CHANGED: &str =
    "The tool's definition has changed since this call was approved, so it has not run.";
const UNKNOWN: &str = "An approved attempt at this call was interrupted, and may have taken effect. \
                       Find out whether it did. Approving runs the call again.";
const ABANDONED: &str = "The run before this one was stopped during an approved call of this tool, \
                         which may have taken effect. Find out whether it did.";

const FOLLOWS_UNKNOWN: &str = "An earlier call of this tool had no result, and may have taken effect. \
                               Find out whether it did.";

pub(super) fn gate_key(tool: &str) -> String {
    format!("call {tool}")
}

/// What the reviewer is shown.
#[derive(Clone, Serialize, Deserialize)]
struct Proposal {
    tool: String,
    arguments: Value,
    /// What the call would do, as its tool puts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    preview: Option<String>,
    /// Why they are asked again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

impl Proposal {
    fn schema(tool: &str, mut arguments: Value) -> Value {
        // With an id of its own, the references in it keep their meaning inside another schema.
        if let Some(arguments) = arguments.as_object_mut() {
            arguments.entry("$id").or_insert("urn:arguments".into());
        }
        json!({
            "type": "object",
            "properties": { "tool": { "const": tool }, "arguments": arguments },
            "required": ["tool", "arguments"],
        })
    }
}

/// What came of one approval.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", bound = "")]
enum Outcome<S: Stored> {
    Returned {
        result: Box<Message>,
        writes: Update<S>,
    },
    /// The tool now has the definition with this digest.
    Changed {
        definition: String,
    },
    /// An attempt under this key began, and its end was not recorded.
    Unknown {
        arguments: Value,
        idempotency_key: String,
    },
}

/// One approval of a call, and what the ones before it have left.
struct Round<'a, S> {
    task: &'a Task,
    state: &'a Snapshot<S>,
    number: u32,
    definition: String,
    /// The arguments and the key of each attempt that may have taken effect. No two are alike.
    interrupted: Vec<(Value, String)>,
}

impl<S> Round<'_, S> {
    fn key(&self) -> String {
        match self.number {
            1 => gate_key(&self.task.call.name),
            number => format!("{}, request {number}", gate_key(&self.task.call.name)),
        }
    }

    /// The model must not believe that its own call ran, if it was another, or that none did.
    fn explain(&self, mut result: Message, ran: Option<&Value>) -> Message {
        if let Some(arguments) = ran.filter(|ran| **ran != self.task.call.arguments) {
            let note = format!("A reviewer edited this call. Its arguments became {arguments}.");
            result.text = format!("{note}\n{}", result.text);
        }
        result.id.clone_from(&self.task.result_id);
        let repeated = ran.filter(|_| !result.is_error);
        for (arguments, _) in self.interrupted.iter().filter(|(a, _)| Some(a) != repeated) {
            // It goes first, so that it stays when a long result is cut.
            result.text = format!(
                "An earlier attempt, with the arguments {arguments}, was interrupted and may have taken effect.\n{}",
                result.text
            );
        }
        result
    }
}

impl<S: Stored> Toolbox<S> {
    pub(super) async fn run_gated(
        &self,
        task: &Task,
        state: &Snapshot<S>,
        cx: &NodeContext,
    ) -> NodeResult<(Message, Update<S>)> {
        let preview = match self.preview(&task.call, state, cx).await? {
            Ok(preview) => preview,
            Err(why) => return Ok(failure(&task.call, &why)),
        };
        let (tool, arguments) = (task.call.name.clone(), task.call.arguments.clone());
        let abandoned = abandoned_attempts(&tool, cx).await?;
        let warning = (!abandoned.is_empty()).then_some(ABANDONED);
        let warning = warning.or(task.follows_unknown.then_some(FOLLOWS_UNKNOWN)).map(String::from);
        let interrupted = abandoned
            .into_iter()
            .flatten()
            .filter(|(earlier, _)| *earlier == arguments)
            .take(1)
            .collect();
        let mut proposal = Proposal { tool, arguments, preview, warning };
        let mut round =
            Round { task, state, number: 1, definition: task.definition.clone(), interrupted };
        loop {
            let policy = self.policy(&proposal);
            let approved = match cx.approve_with(&round.key(), proposal.clone(), policy).await? {
                Ok(approved) => approved,
                Err(rejected) => {
                    let (result, writes) = failure(&task.call, &rejection(&rejected));
                    return Ok((round.explain(result, None), writes));
                }
            };
            let by = approved.by().to_owned();
            proposal.preview.take_if(|_| approved.is_edited());
            proposal.arguments = approved.call().arguments.clone();
            let attempt = |approved: Proposal, key, log| {
                self.attempt(&round, approved.arguments, by, key, log, cx)
            };
            let changed = match cx.redeem_with_log(approved, attempt).await? {
                Outcome::Returned { result, writes } => return Ok((*result, writes)),
                Outcome::Changed { definition } => {
                    round.definition = definition;
                    Some(CHANGED)
                }
                Outcome::Unknown { arguments, idempotency_key } => {
                    if round.interrupted.iter().all(|(_, key)| *key != idempotency_key) {
                        round.interrupted.push((arguments, idempotency_key));
                    }
                    None
                }
            };
            let unknown = round.interrupted.first().map(|_| UNKNOWN);
            let others = round.interrupted.iter().filter(|_| round.interrupted.len() > 1);
            let others = others.map(|(arguments, _)| format!("One attempt was with {arguments}."));
            let warnings = changed.into_iter().chain(unknown).map(String::from).chain(others);
            proposal.warning = Some(Vec::from_iter(warnings).join(" "));
            round.number += 1;
        }
    }

    /// It is recorded, and not added to a question that was asked without it, so that a deploy changes
    /// nothing that a reviewer has seen.
    async fn preview(
        &self,
        call: &ToolCall,
        state: &Snapshot<S>,
        cx: &NodeContext,
    ) -> NodeResult<Result<Option<String>, String>> {
        let (key, preview) = (
            gate_key(&call.name),
            self.find(&call.name).ok().and_then(|tool| tool.preview.as_ref()),
        );
        let has_asked = cx.has_asked(&key);
        if preview.is_none() && !has_asked {
            return Ok(Ok(None));
        }
        let show = async {
            Ok(preview
                .filter(|_| !has_asked)
                .map(|preview| preview(&call.arguments, state.clone()))
                .transpose())
        };
        cx.once(&format!("{key} preview"), show).await
    }

    fn policy(&self, shown: &Proposal) -> GatePolicy<Proposal> {
        let (shown, face) = (shown.clone(), self.find(&shown.tool).map(|tool| tool.face.clone()));
        let approvers = face.as_ref().map(|face| face.approvers.clone()).unwrap_or_default();
        let arguments =
            face.as_ref().map_or(json!({}), |face| face.definition().spec.schema.clone());
        let schema = Proposal::schema(&shown.tool, arguments);
        let has_second_reviewer = approvers.count > 1;
        let policy = GatePolicy::new().approvers(approvers).schema(schema).remark("warning");
        policy.remark("preview").check_edit(
            move |edit: &Proposal| {
                let Proposal { tool, arguments, preview, .. } = shown;
                if edit.preview.is_some() && edit.preview != preview {
                    return Err("the `preview` only shows what the call would do; edit its `arguments`".into());
                }
                if edit.tool != tool {
                    return Err(format!(
                        "an edit can change the arguments, but the tool stays `{tool}`"
                    ));
                }
                if has_second_reviewer && edit.preview.is_some() {
                    return Err("the `preview` is not of your edit, and would mislead the others who approve; leave it out".into());
                }
                let face = face?;
                (face.check_edit)(&arguments, &face.admit(&edit.arguments)?)
            },
        )
    }

    async fn attempt(
        &self,
        round: &Round<'_, S>,
        arguments: Value,
        by: String,
        key: String,
        log: CallLog,
        cx: &NodeContext,
    ) -> NodeResult<Outcome<S>> {
        // An edit that only leaves out a default is the same call.
        let admitted =
            self.find(&round.task.call.name).and_then(|tool| tool.face.admit(&arguments));
        let arguments = admitted.unwrap_or(arguments);
        let repeats = round.interrupted.iter().find(|(earlier, _)| *earlier == arguments);
        let idempotency_key = repeats.map_or(key, |(_, key)| key.clone());
        // This record is stored before the tool runs. An attempt that finds it is not the first.
        let mut is_first = false;
        let check = async {
            is_first = true;
            Ok(self.obstacle(round, &arguments).await)
        };
        if let Some(outcome) = cx.once(&format!("{} began", round.key()), check).await? {
            return Ok(outcome);
        }
        // What the tool recorded for other arguments must not be replayed for these.
        let cx =
            &match round.interrupted.first().is_some_and(|(_, first)| *first != idempotency_key) {
                true => cx.with_key_prefix(&format!("{idempotency_key} ")),
                false => cx.clone(),
            };
        let tool = match self.find(&round.task.call.name) {
            Ok(tool) if is_first => tool,
            Ok(tool)
                if tool.face.can_go_on(cx) && self.obstacle(round, &arguments).await.is_none() =>
            {
                tool
            }
            _ => return Ok(Outcome::Unknown { arguments, idempotency_key }),
        };
        // Any other tool only goes on from a question of its own, and sends nothing twice.
        if is_first || tool.face.is_idempotent {
            log.begin(&idempotency_key).await?;
        }
        let ticket = Ticket::new(arguments.clone(), Some(by), idempotency_key);
        let (result, writes) = self.invoke(tool, &round.task.call, ticket, round.state, cx).await?;
        log.end(result.is_error.then_some(&result.text))?;
        Ok(Outcome::Returned { result: round.explain(result, Some(&arguments)).into(), writes })
    }

    /// What keeps the approved call from running now, if anything does.
    async fn obstacle(&self, round: &Round<'_, S>, arguments: &Value) -> Option<Outcome<S>> {
        let changed = async {
            let face = &self.find(&round.task.call.name)?.face;
            let current = face.current_definition().await;
            let current = current.map_err(|why| format!("The call did not run: {why}"))?;
            face.admit(arguments).map_err(|why| invalid_arguments(&why))?;
            Ok::<_, String>((current.digest != round.definition).then(|| current.digest.clone()))
        };
        match changed.await {
            Ok(changed) => changed.map(|definition| Outcome::Changed { definition }),
            Err(why) => {
                let (result, writes) = failure(&round.task.call, &why);
                Some(Outcome::Returned { result: round.explain(result, None).into(), writes })
            }
        }
    }
}

/// The calls of this tool that the run before left with no result. The thread itself gives an equal
/// call the key of one that never returned. One that returned as unknown has its arguments and key here.
async fn abandoned_attempts(
    tool: &str,
    cx: &NodeContext,
) -> NodeResult<Vec<Option<(Value, String)>>> {
    let attempts = cx.abandoned().await?.into_iter().filter_map(|work| match work {
        Uncommitted::Redeemed { key, finished, result, .. }
            if key.split(", request").next().is_some_and(|key| key.ends_with(&gate_key(tool))) =>
        {
            let unknown = &result["unknown"];
            let attempt = unknown["idempotency_key"]
                .as_str()
                .map(|key| (unknown["arguments"].clone(), key.into()));
            (!finished || attempt.is_some()).then_some(attempt)
        }
        _ => None,
    });
    Ok(attempts.collect())
}

fn rejection(rejected: &Rejected) -> String {
    match rejected {
        Rejected::By { reason, .. } => format!("A reviewer rejected this call: {reason}"),
        other => format!("The call was not approved: {other}"),
    }
}

/// The result in the record of an approved call, and whether the tool also had writes.
pub(crate) fn recorded_result(record: &Value) -> Option<(Message, bool)> {
    let returned = record.get("returned")?;
    let has_writes = returned["writes"].as_array().is_some_and(|writes| !writes.is_empty());
    Some((Message::deserialize(&returned["result"]).ok()?, has_writes))
}
