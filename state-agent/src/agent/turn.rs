//! One turn of an agent's model.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use state_core::prelude::*;

use super::ending::{Ending, TurnLimit};
use super::{recover, team};
use crate::conversation::{
    Conversation, Rewrite, Tally, estimate_tokens, squeeze, summarise_with, trim,
};
use crate::model::{Layered, Model, ModelError, Request, ToolChoice, ToolSpec};
use crate::tool::{Toolbox, no_such_tool, result_id};

/// How often a conversation that overflows the model's window is halved.
const HALVINGS: u32 = 5;

const LAST_TURN: &str = "You have no turns left, so call no more tools. Give your best answer now, and say what is unfinished.";

const NOT_ALONE: &str = "This tool runs on the user's page, and this call did not run. Make it again in a reply that calls no other kind of tool.";

/// What an agent's model is given for one turn, for [`prepare`](crate::Agent::prepare) to change.
#[non_exhaustive]
pub struct Turn {
    /// The system message. It is not stored.
    pub instructions: Option<String>,
    /// The tools on offer. A call of any other is refused.
    pub tools: Vec<ToolSpec>,
    /// Whether it must call one, or may not. A call that this does not allow is refused too.
    pub tool_choice: ToolChoice,
    pub(super) model: Layered,
    /// The names of the tools on offer that the user's page runs.
    pub(super) front_end_tools: Vec<String>,
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn").field("instructions", &self.instructions).finish_non_exhaustive()
    }
}

impl Turn {
    /// Adds a paragraph to the instructions.
    pub fn instruct(&mut self, text: impl fmt::Display) {
        let earlier = self.instructions.take().map(|earlier| earlier + "\n\n");
        self.instructions = Some(format!("{}{text}", earlier.unwrap_or_default()));
    }

    /// Asks this model instead, through the same layers.
    pub fn use_model(&mut self, model: impl Model) {
        self.model.model = Arc::new(model);
    }
}

type Prepare<S> = Box<dyn Fn(&mut Turn, &Snapshot<S>, &NodeContext) -> NodeResult + Send + Sync>;

/// An agent as its nodes need it.
pub(super) struct Speaker<M: Conversation> {
    pub model: Layered,
    pub tools: Toolbox<M::State>,
    pub instructions: Option<String>,
    pub prepare: Vec<Prepare<M::State>>,
    /// What it signs its replies with, if it is one of a team.
    pub name: Option<String>,
    /// The agents that it can hand over to.
    pub handoffs: Vec<String>,
    pub trim_to: Option<u64>,
    pub summarise_over: Option<u64>,
    pub ending: Ending<M::State>,
    /// The name of the signals that it takes for messages of the user.
    pub listens_for: Option<String>,
    /// Whether its replies stream, if that is not left to where it runs.
    pub is_for_user: Option<bool>,
}

#[derive(Clone)]
pub(super) struct Exits {
    pub to_tools: String,
    pub when_done: String,
}

/// What a reply leads to.
struct Next<'a, S: State> {
    /// The results that its calls get at once.
    results: Vec<Message>,
    writes: Update<S>,
    node: &'a str,
}

impl<M: Conversation> Speaker<M> {
    pub async fn take_turn(
        &self,
        state: &Snapshot<M::State>,
        exits: &Exits,
        cx: &NodeContext,
    ) -> NodeResult<(Update<M::State>, Goto)> {
        let stored = M::list(state);
        let mut conversation = recover::mended(stored, cx).await?;
        // A signal is used up once it is taken, so it is committed before a model can fail.
        if self.take_messages(&mut conversation, cx).await? {
            let heard = Update::new().with(Rewrite::<M>::new(stored, &conversation));
            return Ok((heard, Goto::to(&*cx.task().node)));
        }
        let mut turn = Turn {
            instructions: self.instructions.clone(),
            tools: self.tools.specs(),
            tool_choice: ToolChoice::Auto,
            model: self.model.clone(),
            front_end_tools: Vec::new(),
        };
        let own_field = M::State::MANIFEST.fields[M::FIELD].name;
        if let Some(front_end) =
            cx.front_end().filter(|front_end| front_end.conversation == own_field)
        {
            turn.add_context(&front_end);
            // A call of a page's tool ends the run, which must not skip a later node or a result.
            if exits.when_done == END && !self.ending.has_result() {
                turn.add_tools(front_end);
            }
        }
        self.prepare.iter().try_for_each(|prepare| prepare(&mut turn, state, cx))?;
        let limit = self.ending.reached_limit(&conversation, self.name.as_deref(), cx)?;
        let conversation = self.shortened(conversation, &turn, cx).await?;

        let mut reply = self.ask(&turn, &conversation, limit.is_some(), cx).await?;
        reply.name.clone_from(&self.name);
        // A layer may have made the reply, and its results are known by its id.
        reply.id.get_or_insert_with(|| cx.idempotency_key("message"));
        let next = self.follow(&mut reply, &turn, &conversation, limit, exits, cx).await?;
        let rewrite = match &conversation {
            Cow::Borrowed(_) => Rewrite::<M>::default(),
            Cow::Owned(changed) => Rewrite::new(stored, changed),
        };
        let said = Rewrite::<M>::new(&[], &[vec![reply], next.results].concat());
        Ok((Update::new().with((rewrite, said, next.writes)), Goto::to(next.node)))
    }

    async fn follow<'a>(
        &'a self,
        reply: &mut Message,
        turn: &Turn,
        conversation: &[Message],
        limit: Option<TurnLimit>,
        exits: &'a Exits,
        cx: &NodeContext,
    ) -> NodeResult<Next<'a, M::State>> {
        let next = |results, writes, node| Ok(Next { results, writes, node });
        let refusals = refuse_calls(reply, turn);
        if refusals.is_empty()
            && let Some((receipt, writes)) = self.ending.result_in(reply)
        {
            return next(vec![receipt], writes, &exits.when_done);
        }
        if let Some(limit) = limit {
            reply.tool_calls.clear();
            if reply.text.trim().is_empty() && !self.ending.has_result() {
                return Err(limit.into());
            }
        }
        if reply.tool_calls.is_empty() {
            let seen =
                || self.messages(turn, &[conversation, std::slice::from_ref(reply)].concat());
            let writes = self.ending.ask_for_result(&turn.model, seen, cx).await?;
            return next(Vec::new(), writes, &exits.when_done);
        }
        if refusals.is_empty() && turn.front_end_tools.contains(&reply.tool_calls[0].name) {
            return next(Vec::new(), Update::new(), END);
        }
        match team::handoff(reply, &self.handoffs).filter(|_| refusals.is_empty()) {
            Some((member, receipt)) => next(vec![receipt], Update::new(), member),
            None => next(
                self.refuse_past_step_limit(reply, refusals, cx),
                Update::new(),
                &exits.to_tools,
            ),
        }
    }

    /// A subgraph that reaches the step limit stops its caller's run, so a step is kept for the answer.
    fn refuse_past_step_limit(
        &self,
        reply: &Message,
        mut refusals: Vec<Message>,
        cx: &NodeContext,
    ) -> Vec<Message> {
        if cx.is_in_subgraph() {
            let is_open =
                |&at: &usize| refusals.iter().all(|refusal| refusal.id != result_id(reply, at));
            let batches = self.tools.batches(reply, (0..reply.tool_calls.len()).filter(is_open));
            let too_late =
                batches.into_iter().skip(super::ending::steps_for_tools(cx) as usize).flatten();
            refusals.extend(
                too_late.map(|at| {
                    refusal(reply, at, "You have no steps left, so this call did not run.")
                }),
            );
        }
        refusals
    }

    /// Whether any had come.
    async fn take_messages(
        &self,
        conversation: &mut Cow<'_, [Message]>,
        cx: &NodeContext,
    ) -> NodeResult<bool> {
        let has_steps = !super::ending::is_out_of_steps(cx);
        let Some(name) = self.listens_for.as_ref().filter(|_| has_steps) else { return Ok(false) };
        let before = conversation.len();
        for number in 1_u32.. {
            let key = format!("message {number}");
            let Some(text) = cx.signal_within::<String>(&key, name, Duration::ZERO).await? else {
                break;
            };
            conversation.to_mut().push(Message::user(text).with_id(cx.idempotency_key(&key)));
        }
        Ok(conversation.len() > before)
    }

    async fn shortened<'a>(
        &self,
        conversation: Cow<'a, [Message]>,
        turn: &Turn,
        cx: &NodeContext,
    ) -> NodeResult<Cow<'a, [Message]>> {
        let Some(limit) = self.summarise_over.filter(|&limit| length(&conversation) > limit) else {
            return Ok(conversation);
        };
        let ask = |key: String, request| turn.model.reply(cx, &key, request);
        let mut shorter = summarise_with(&ask, "summary", &conversation, limit / 2).await?;
        if self.ending.max_turns.is_some() || !self.tools.layers.is_empty() {
            Tally::of(&conversation).keep_in(&mut shorter);
        }
        Ok(shorter.into())
    }

    async fn ask(
        &self,
        turn: &Turn,
        conversation: &[Message],
        is_last: bool,
        cx: &NodeContext,
    ) -> NodeResult<Message> {
        let (mut messages, mut halvings) = (self.messages(turn, conversation), 0);
        loop {
            let mut request = Request::new(
                messages.iter().cloned().chain(is_last.then(|| Message::user(LAST_TURN))),
            );
            (request.tools, request.is_for_user) = (turn.tools.clone(), self.is_for_user);
            request.tool_choice = match is_last {
                true if self.ending.has_result() => ToolChoice::Auto,
                true => ToolChoice::Forbidden,
                false => turn.tool_choice.clone(),
            };
            let key = if halvings == 0 {
                "reply".into()
            } else {
                format!("reply, halved {halvings} times")
            };
            let error = match turn.model.reply(cx, &key, request).await {
                Err(error)
                    if halvings < HALVINGS
                        && matches!(error.downcast_ref(), Some(ModelError::TooLong(_))) =>
                {
                    error
                }
                ended => return ended,
            };
            let shorter = squeeze(&messages, length(&messages) / 2);
            if length(&shorter) >= length(&messages) {
                return Err(error);
            }
            (messages, halvings) = (shorter, halvings + 1);
        }
    }

    /// The instructions, and as much of the conversation as the model is shown.
    fn messages(&self, turn: &Turn, conversation: &[Message]) -> Vec<Message> {
        let seen = match &self.name {
            Some(name) => Cow::Owned(team::as_seen_by(name, conversation)),
            None => Cow::Borrowed(conversation),
        };
        let instructions = turn.instructions.as_ref().map(Message::system);
        let messages = match self.trim_to {
            Some(tokens) => {
                trim(&seen, tokens.saturating_sub(length(instructions.as_slice())), estimate_tokens)
            }
            None => seen.into_owned(),
        };
        instructions.into_iter().chain(messages).collect()
    }
}

fn length(messages: &[Message]) -> u64 {
    messages.iter().map(estimate_tokens).sum()
}

/// The model is not told whether a tool that it was not offered exists.
fn refuse_calls(reply: &Message, turn: &Turn) -> Vec<Message> {
    let offered = || turn.tools.iter().map(|tool| &tool.name);
    let is_of_page = |tool: &str| turn.front_end_tools.iter().any(|name| name == tool);
    let may_call = |tool: &str| offered().any(|name| name == tool) && turn.tool_choice.allows(tool);
    let is_for_page =
        reply.tool_calls.iter().all(|call| is_of_page(&call.name) && may_call(&call.name));
    let why = |tool: &str| match offered().any(|name| name == tool) {
        true if may_call(tool) => (is_of_page(tool) && !is_for_page).then(|| NOT_ALONE.into()),
        true => Some(format!("`{tool}` may not be called in this turn, so this call did not run.")),
        false => Some(no_such_tool(tool, offered())),
    };
    let calls = reply.tool_calls.iter().enumerate();
    calls.filter_map(|(at, call)| Some(refusal(reply, at, why(&call.name)?))).collect()
}

fn refusal(reply: &Message, call: usize, why: impl Into<String>) -> Message {
    let mut result = Message::tool_error(&reply.tool_calls[call], why);
    result.id = result_id(reply, call);
    result
}
