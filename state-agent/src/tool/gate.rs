//! A call that a person must approve. It runs at most once for each approval.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use state_core::{GatePolicy, Message, NodeContext, NodeResult, Rejected, Stored, Update};

use super::Ticket;
use super::task::{Task, Toolbox, failure, invalid_arguments};

const CHANGED: &str =
    "The tool's definition has changed since this call was approved, so it has not run.";
const UNKNOWN: &str = "An approved attempt at this call was interrupted, and may have taken effect. \
                       Find out whether it did. Approving runs the call again.";

/// What the reviewer is shown.
#[derive(Clone, Serialize, Deserialize)]
struct Proposal {
    tool: String,
    arguments: Value,
    /// Why they are asked again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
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
        idempotency_key: String,
    },
}

/// One approval of a call, and what the ones before it have left.
struct Round<'a> {
    task: &'a Task,
    number: u32,
    definition: String,
    /// The arguments and the key of an attempt that may have taken effect.
    interrupted: Option<(Value, String)>,
}

impl Round<'_> {
    fn key(&self) -> String {
        match self.number {
            1 => format!("call {}", self.task.call.name),
            number => format!("call {}, request {number}", self.task.call.name),
        }
    }

    /// The model must not believe that its own call ran, if it was another, or that none did.
    fn explain(&self, mut result: Message, ran: Option<&Value>) -> Message {
        if let Some(arguments) = ran.filter(|ran| **ran != self.task.call.arguments) {
            let note = format!("A reviewer edited this call. Its arguments became {arguments}.");
            result.text = format!("{note}\n{}", result.text);
        }
        let was_repeated = |arguments: &Value| !result.is_error && ran == Some(arguments);
        if let Some((arguments, _)) = self.interrupted.as_ref().filter(|(a, _)| !was_repeated(a)) {
            result.text += &format!(
                "\nAn earlier attempt, with the arguments {arguments}, was interrupted and may have taken effect."
            );
        }
        result
    }
}

impl<S: Stored> Toolbox<S> {
    pub(super) async fn run_gated(
        &self,
        task: &Task,
        cx: &NodeContext,
    ) -> NodeResult<(Message, Update<S>)> {
        let (tool, arguments) = (task.call.name.clone(), task.call.arguments.clone());
        let mut proposal = Proposal { tool, arguments, warning: None };
        let mut round =
            Round { task, number: 1, definition: task.definition.clone(), interrupted: None };
        loop {
            let policy = self.policy(&proposal.tool);
            let approved = match cx.approve_with(&round.key(), proposal.clone(), policy).await? {
                Ok(approved) => approved,
                Err(rejected) => {
                    let (result, writes) = failure(&task.call, &rejection(&rejected));
                    return Ok((round.explain(result, None), writes));
                }
            };
            let by = approved.by().to_owned();
            proposal.arguments = approved.call().arguments.clone();
            let attempt =
                |approved: Proposal, key| self.attempt(&round, approved.arguments, by, key, cx);
            let changed = match cx.redeem(approved, attempt).await? {
                Outcome::Returned { result, writes } => return Ok((*result, writes)),
                Outcome::Changed { definition } => {
                    round.definition = definition;
                    Some(CHANGED)
                }
                Outcome::Unknown { idempotency_key } => {
                    round.interrupted = Some((proposal.arguments.clone(), idempotency_key));
                    None
                }
            };
            let warnings = changed.into_iter().chain(round.interrupted.as_ref().map(|_| UNKNOWN));
            proposal.warning = Some(Vec::from_iter(warnings).join(" "));
            round.number += 1;
        }
    }

    fn policy(&self, name: &str) -> GatePolicy<Proposal> {
        let (name, face) = (name.to_owned(), self.find(name).map(|tool| tool.face.clone()));
        GatePolicy::new().check_edit(move |edit: &Proposal| match edit.tool == name {
            true => face?.admit(&edit.arguments).map(drop),
            false => Err(format!("an edit can change the arguments, but the tool stays `{name}`")),
        })
    }

    async fn attempt(
        &self,
        round: &Round<'_>,
        arguments: Value,
        by: String,
        key: String,
        cx: &NodeContext,
    ) -> NodeResult<Outcome<S>> {
        let idempotency_key = match &round.interrupted {
            Some((earlier, key)) if *earlier == arguments => key.clone(),
            _ => key,
        };
        // This record is stored before the tool runs. An attempt that finds it is not the first.
        let mut is_first = false;
        let check = async {
            is_first = true;
            Ok(self.obstacle(round, &arguments).await)
        };
        if let Some(outcome) = cx.once(&format!("{} began", round.key()), check).await? {
            return Ok(outcome);
        }
        let tool = match self.find(&round.task.call.name) {
            Ok(tool) if is_first => tool,
            Ok(tool)
                if tool.face.is_idempotent && self.obstacle(round, &arguments).await.is_none() =>
            {
                tool
            }
            _ => return Ok(Outcome::Unknown { idempotency_key }),
        };
        let ticket = Ticket::new(arguments.clone(), Some(by), idempotency_key);
        let (result, writes) = tool.invoke(&round.task.call, ticket, cx).await?;
        Ok(Outcome::Returned { result: round.explain(result, Some(&arguments)).into(), writes })
    }

    /// What keeps the approved call from running now, if anything does.
    async fn obstacle(&self, round: &Round<'_>, arguments: &Value) -> Option<Outcome<S>> {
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
