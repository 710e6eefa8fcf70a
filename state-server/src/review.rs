//! A call as the ready-made review pages show it, and their answers, which quote no digest.

use serde::Deserialize;
use serde_json::{Value, json};
use state_core::{Answer, Question};

use crate::answers::NO_REASON;
use crate::messages::as_text;
use crate::request::{Object, contains, is_same_in_javascript};

/// The name under which a payload that is no object is shown as an argument.
const VALUE: &str = "value";

/// A call as a name and named arguments.
#[derive(PartialEq)]
pub struct ShownCall {
    pub name: String,
    pub arguments: Object,
}

/// The payload of a gated tool has these two keys.
pub fn is_of_tool(payload: &Value) -> bool {
    payload["tool"].is_string() && payload["arguments"].is_object()
}

impl ShownCall {
    /// `None` unless it asks for an approval.
    pub fn of(question: &Question) -> Option<Self> {
        let payload = &question.payload;
        let (name, arguments) = match payload["tool"].as_str().filter(|_| is_of_tool(payload)) {
            Some(tool) => (tool, &payload["arguments"]),
            None => (&*question.key, payload),
        };
        let arguments = arguments
            .as_object()
            .cloned()
            .unwrap_or_else(|| Object::from_iter([(VALUE.into(), arguments.clone())]));
        question.expects.is_none().then(|| Self { name: name.into(), arguments })
    }

    /// The keys that agent-chat-ui and agent-inbox look for in an interrupt's value.
    pub fn for_review_pages(question: &Question) -> Option<[(&'static str, Value); 2]> {
        let Self { name, arguments } = Self::of(question)?;
        let mut request = json!({ "name": name, "args": arguments, "arguments": arguments });
        if let Some(notes) = notes_on(question) {
            request["description"] = notes.into();
        }
        let decisions = if question.takes_edits() {
            json!(["approve", "edit", "reject"])
        } else {
            json!(["approve", "reject"])
        };
        Some([
            ("action_requests", json!([request])),
            ("review_configs", json!([{ "action_name": name, "allowed_decisions": decisions }])),
        ])
    }
}

/// All that a reviewer is told beside the call's name and arguments.
pub fn notes_on(question: &Question) -> Option<String> {
    let others = question
        .payload
        .as_object()
        .filter(|_| is_of_tool(&question.payload))
        .into_iter()
        .flatten();
    let others = others.filter(|(key, _)| !matches!(&***key, "tool" | "arguments"));
    let others = others.map(|(_, note)| as_text(note));
    let untrusted = (!question.untrusted.is_empty())
        .then(|| format!("It rests on what an outsider wrote: {}.", question.untrusted.join(", ")));
    Some(
        Vec::from_iter(question.reopened.clone().into_iter().chain(others).chain(untrusted))
            .join("\n\n"),
    )
    .filter(|notes| !notes.is_empty())
}

/// The schema of a [`ShownCall`]'s arguments, or of its one `value`.
fn schema_of(question: &Question) -> Option<&Value> {
    let schema = question.schema.as_ref()?;
    Some(if is_of_tool(&question.payload) { &schema["properties"]["arguments"] } else { schema })
}

/// Whether a schema takes a string, if it says.
fn takes_text(schema: &Value, root: &Value, depth: u8) -> Option<bool> {
    let referred = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
    let options = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    match &schema["type"] {
        Value::String(kind) => Some(kind == "string"),
        Value::Array(kinds) => Some(kinds.iter().any(|kind| kind == "string")),
        _ => referred
            .into_iter()
            .chain(options)
            .map(|option| takes_text(option, root, depth.checked_sub(1)?))
            .reduce(|a, b| Some(a? || b?))?,
    }
}

/// A form gives each argument as text. The schema says which are none, or else the call that was shown does.
fn retyped(question: &Question, mut arguments: Object) -> Object {
    let (shown, root) = (
        ShownCall::of(question).map(|call| call.arguments).unwrap_or_default(),
        schema_of(question),
    );
    for (name, value) in &mut arguments {
        let schema =
            root.map(
                |root| if question.payload.is_object() { &root["properties"][name] } else { root },
            );
        let is_text = schema.zip(root).and_then(|(schema, root)| takes_text(schema, root, 8));
        let is_text = is_text.unwrap_or(shown.get(name).is_none_or(Value::is_string));
        let text = value.as_str().filter(|_| !is_text && shown.get(name) != Some(value));
        if let Some(typed) = text.and_then(|text| serde_json::from_str(text).ok()) {
            *value = typed;
        }
    }
    arguments
}

/// Approves the question's call, with these arguments in place of those that were shown.
pub fn edit(question: &Question, arguments: Object, by: &str) -> Answer {
    let (mut arguments, payload) = (retyped(question, arguments), &question.payload);
    match payload {
        _ if ShownCall::of(question).is_some_and(|shown| shown.arguments == arguments) => {
            Answer::approve(by)
        }
        _ if is_of_tool(payload) => {
            Answer::edit(by, json!({ "tool": payload["tool"], "arguments": arguments }))
        }
        _ if payload.is_object() || arguments.len() != 1 => Answer::edit(by, arguments),
        _ => Answer::edit(by, arguments.remove(VALUE).unwrap_or(arguments.into())),
    }
}

#[derive(Deserialize)]
pub struct SentCall {
    #[serde(alias = "action")]
    name: String,
    args: Object,
}

/// The first three are agent-chat-ui's, and the others agent-inbox's, which has an `edit` too.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Decision {
    Approve,
    Reject {
        message: Option<String>,
    },
    Edit {
        #[serde(alias = "args")]
        edited_action: SentCall,
    },
    Accept {
        args: SentCall,
    },
    Response {
        args: String,
    },
    Ignore,
}

impl Decision {
    /// An interrupt shows one call, so its answer is a list of one.
    pub fn of(given: &Value) -> Option<Self> {
        <[Self; 1]>::deserialize(given.get("decisions").unwrap_or(given)).ok().map(|[only]| only)
    }

    /// Whether a page that shows this question could have sent it.
    pub fn fits(&self, question: &Question) -> bool {
        ShownCall::of(question).is_some_and(|call| match self {
            Self::Accept { args: sent } => {
                call.name == sent.name
                    && is_same_in_javascript(
                        &call.arguments.into(),
                        &retyped(question, sent.args.clone()).into(),
                    )
            }
            Self::Edit { edited_action: sent } => call.name == sent.name,
            _ => true,
        })
    }

    pub fn approves(&self) -> bool {
        matches!(self, Self::Approve | Self::Accept { .. } | Self::Edit { .. })
    }

    pub fn answer(self, question: &Question, by: &str) -> Answer {
        match self {
            Self::Approve | Self::Accept { .. } => Answer::approve(by),
            Self::Edit { edited_action } => edit(question, edited_action.args, by),
            Self::Reject { message } => Answer::reject(by, message.unwrap_or(NO_REASON.into())),
            Self::Response { args } => Answer::reject(by, args),
            Self::Ignore => Answer::reject(by, "the reviewer ignored it"),
        }
    }
}

/// The id of the call in the conversation that a question is about. Of equal calls, each question of a pause has the next.
pub fn call_id<'a>(
    question: &Question,
    pause: &[Question],
    conversation: &'a [Value],
) -> Option<&'a str> {
    let shown = ShownCall::of(question)
        .filter(|_| question.callers.is_empty() && is_of_tool(&question.payload))?;
    let reply = conversation.iter().rposition(|message| message.get("tool_calls").is_some())?;
    let is_open = |call: &&Value| {
        conversation[reply..].iter().all(|result| result["tool_call_id"] != call["id"])
    };
    let calls = conversation[reply]["tool_calls"].as_array()?.iter().filter(is_open);
    let mut calls = Vec::from_iter(calls.filter_map(|call| {
        // The question has the arguments with their defaults filled in.
        let given = call["arguments"]
            .as_object()
            .filter(|given| call["name"] == shown.name && contains(&shown.arguments, given))?;
        Some((given.len(), call["id"].as_str()?))
    }));
    calls.sort_by_key(|&(given, _)| std::cmp::Reverse(given));
    let earlier = pause
        .iter()
        .take_while(|other| other.id != question.id)
        .filter(|other| ShownCall::of(other).as_ref() == Some(&shown));
    calls.get(earlier.count()).map(|&(_, id)| id)
}
