//! Turns the calls of a reply into tasks, and says which must wait for which.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use state_core::{Merge, Message, Role, Stored, ToolCall, Update};

use super::toolbox::{Toolbox, invalid_arguments};
use crate::conversation::Tally;

const TOO_EARLY: &str = "This call did not run, since it rests on data that an earlier call has just changed. Make it again.";

/// Is part of the error of a call whose outcome is unknown.
pub(crate) const NO_RESULT: &str = "gave no result, so the call may or may not have taken effect";

/// A worker's argument. It is fixed before the call first runs, so that no deploy during a pause
/// can take the gate away, or change what the reviewer is shown.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(super) call: ToolCall,
    /// The digest of the definition that the model was given.
    pub(super) definition: String,
    pub(super) is_gated: bool,
    /// Why the call will not run.
    pub(super) refusal: Option<String>,
    /// The id that its result will have.
    pub(super) result_id: Option<String>,
    /// See [`NextTool::earlier_calls`](super::NextTool::earlier_calls).
    #[serde(default)]
    pub(super) earlier_calls: u32,
    /// Whether it is gated, and a call of its tool has had no result since the last that succeeded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) follows_unknown: bool,
    /// The batches that are still to come. One task of each batch has them, and sends the next.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later: Vec<Batch>,
    /// It runs in a user's node, which may pause or fail after it, so its result is recorded.
    #[serde(skip)]
    pub(super) shares_its_node: bool,
}

/// Calls that run in one step, by their places in their reply.
pub(crate) type Batch = Vec<usize>;

/// Ties a result to its reply, which a call's own id does not: some servers repeat those.
pub(crate) fn result_id(reply: &Message, call: usize) -> Option<String> {
    reply.id.as_ref().map(|reply| format!("{reply}-result-{call}"))
}

/// What a call's tool has to do with the state.
#[derive(Default)]
pub(crate) struct Footprint {
    pub reads: Vec<&'static str>,
    pub writes: Vec<&'static str>,
    /// It runs another agent. Those work beside each other, and the commit finds their conflicts.
    pub is_agent: bool,
    /// The name of that agent's memory, which takes one call at a time.
    pub memory: Option<String>,
}

impl Footprint {
    /// How many steps after an earlier call this one must run, if their order matters at all.
    fn steps_after<S: Stored>(&self, earlier: &Self) -> Option<usize> {
        let meet = |own: &[&str], other: &[&str]| own.iter().any(|field| other.contains(field));
        let takes_one_write = |field: &&str| {
            let merge = S::MANIFEST.field(field).map(|field| field.merge);
            matches!(merge, Some(Merge::Plain | Merge::Overwrite | Merge::Owned | Merge::OwnKey))
        };
        let waits = meet(&self.reads, &earlier.writes)
            || meet(
                &Vec::from_iter(self.writes.iter().copied().filter(takes_one_write)),
                &earlier.writes,
            );
        if self.memory.is_some() && self.memory == earlier.memory
            || waits && !(self.is_agent && earlier.is_agent)
        {
            return Some(1);
        }
        (meet(&self.writes, &earlier.reads) || meet(&self.writes, &earlier.writes)).then_some(0)
    }
}

impl<S: Stored> Toolbox<S> {
    /// Whether any call could have to wait for another.
    pub(crate) fn has_order(&self) -> bool {
        let footprints = Vec::from_iter(self.tools.keys().map(|tool| self.footprint(tool)));
        footprints.iter().any(|later| {
            footprints.iter().any(|earlier| later.steps_after::<S>(earlier) == Some(1))
        })
    }

    /// Puts each of these calls of the reply in the first batch that it can be in.
    pub(crate) fn batches(
        &self,
        reply: &Message,
        calls: impl Iterator<Item = usize>,
    ) -> Vec<Batch> {
        // For each tool that has been called, the last batch that has a call of it.
        let (mut batches, mut called) =
            (Vec::<Batch>::new(), Vec::<(&str, Footprint, usize)>::new());
        for index in calls {
            let tool = &*reply.tool_calls[index].name;
            let own = self.footprint(tool);
            let bounds = called
                .iter()
                .filter_map(|(_, earlier, batch)| Some(batch + own.steps_after::<S>(earlier)?));
            let batch = bounds.max().unwrap_or(0);
            batches.resize_with(batches.len().max(batch + 1), Batch::new);
            batches[batch].push(index);
            called.retain(|(earlier, ..)| *earlier != tool);
            called.extend(self.tools.contains_key(tool).then_some((tool, own, batch)));
        }
        batches
    }

    /// The first tasks for the calls of the last reply that have no result.
    pub(crate) fn plan(&self, conversation: &[Message]) -> Vec<Task> {
        let Some((_, reply, results)) = last_reply(conversation) else { return Vec::new() };
        let answered = HashSet::<_>::from_iter(results.iter().map(|result| &result.id));
        let open =
            (0..reply.tool_calls.len()).filter(|&at| !answered.contains(&result_id(reply, at)));
        self.tasks(conversation, &self.batches(reply, open))
    }

    /// The tasks of the first of these batches.
    pub(crate) fn tasks(&self, conversation: &[Message], batches: &[Batch]) -> Vec<Task> {
        let Some(((earlier, reply, _), (batch, later))) =
            last_reply(conversation).zip(batches.split_first())
        else {
            return Vec::new();
        };
        let (mut tally, mut ids, mut tasks) = (Tally::of(earlier), HashSet::new(), Vec::new());
        for (index, call) in reply.tool_calls.iter().enumerate() {
            let (earlier_calls, is_new) = (tally.add_call(&call.name), ids.insert(&call.id));
            if batch.binary_search(&index).is_ok() {
                let task = match is_new {
                    true => self.task(call),
                    false => refused(
                        call,
                        format!("The id {:?} was used before, so this call did not run.", call.id),
                    ),
                };
                let follows_unknown = task.is_gated && has_had_no_result(earlier, &call.name);
                let result_id = result_id(reply, index);
                tasks.push(Task { result_id, earlier_calls, follows_unknown, ..task });
            }
        }
        if let Some(first) = tasks.first_mut() {
            first.later = later.into();
        }
        tasks
    }

    /// The task for a call in a user's node, which has not committed these writes yet.
    pub(super) fn task_after(&self, call: &ToolCall, pending: &Update<S>) -> Task {
        let earlier = Footprint { writes: pending.fields().collect(), ..Footprint::default() };
        match self.footprint(&call.name).steps_after::<S>(&earlier) {
            Some(1) => refused(call, TOO_EARLY.into()),
            _ => Task { shares_its_node: true, ..self.task(call) },
        }
    }

    fn task(&self, call: &ToolCall) -> Task {
        let admitted = self.find(&call.name).and_then(|tool| {
            Ok((
                &tool.face,
                tool.face.admit(&call.arguments).map_err(|why| invalid_arguments(&why))?,
            ))
        });
        match admitted {
            Err(why) => refused(call, why),
            Ok((face, arguments)) => Task {
                definition: face.definition().digest.clone(),
                is_gated: (face.needs_approval)(&arguments),
                refusal: None,
                call: ToolCall::new(&call.id, &call.name, arguments),
                ..refused(call, String::new())
            },
        }
    }
}

fn refused(call: &ToolCall, why: String) -> Task {
    Task {
        call: ToolCall::new(&call.id, &call.name, Value::Null),
        definition: String::new(),
        is_gated: false,
        refusal: Some(why),
        result_id: None,
        earlier_calls: 0,
        follows_unknown: false,
        later: Vec::new(),
        shares_its_node: false,
    }
}

fn has_had_no_result(conversation: &[Message], tool: &str) -> bool {
    let is_of_tool =
        |message: &&Message| message.role == Role::Tool && message.name.as_deref() == Some(tool);
    let results = conversation.iter().rev().filter(is_of_tool);
    results.take_while(|result| result.is_error).any(|result| result.text.contains(NO_RESULT))
}

/// What came before the last reply with calls, that reply, and the results that follow it.
fn last_reply(conversation: &[Message]) -> Option<(&[Message], &Message, Vec<&Message>)> {
    let at = conversation.iter().rposition(|message| !message.tool_calls.is_empty())?;
    let results = conversation[at + 1..].iter().filter(|message| message.role == Role::Tool);
    Some((&conversation[..at], &conversation[at], results.collect()))
}
