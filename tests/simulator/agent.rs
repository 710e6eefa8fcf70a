//! An agent whose model drifts and fails, and whose gated tool ignores its idempotency key.

use std::collections::{HashMap, HashSet};

use serde_json::json;
use state_agent::testing::{Scripted, call};
use state_agent::{Agent, ModelError, Output, Ticket, Tool};
use state_core::prelude::*;
use state_core::{Question, Role, ToolCall};

use crate::bank::Payment;
use crate::nodes::Task;
use crate::world::{World, ensure};

/// The key under which nodes call it.
pub const KEY: &str = "agent";

#[derive(State, Clone, Default)]
struct Chat {
    #[reducer(messages)]
    #[state(untrusted)]
    messages: Vec<Message>,
    #[reducer(sum)]
    paid: u64,
}

#[derive(Default)]
pub struct Reviews {
    /// What each person has approved.
    approved: HashMap<String, Payment>,
    /// Whose approvals have been used, in which epoch.
    used: HashSet<(String, u32)>,
}

impl Reviews {
    fn spend(&mut self, by: &str, payment: &Payment, epoch: u32) -> Result<(), String> {
        ensure!(self.approved.get(by) == Some(payment), "{by} did not approve {payment:?}");
        ensure!(self.used.insert((by.into(), epoch)), "the approval of {by} runs its tool twice");
        Ok(())
    }
}

pub fn review(world: &World, question: &Question, by: &str, approves: bool) -> Answer {
    world.log(format!("{by} reviews {}: {approves}", question.payload));
    question.payload.get("warning").inspect(|_| world.saw("unknown outcome"));
    if question.untrusted != ["messages", "paid"] {
        world.check(Err(format!(
            "the reviewer is told that the call rests on {:?}",
            question.untrusted
        )));
    }
    if !approves {
        return Answer::reject(by, "no");
    }
    let mut payment: Payment =
        serde_json::from_value(question.payload["arguments"].clone()).unwrap();
    payment.cents += 1_000 * u64::from(world.one_in(3));
    world.facts().reviews.approved.insert(by.into(), payment.clone());
    let mut edit = question.payload.clone();
    edit["arguments"] = json!(payment);
    Answer::edit(by, edit)
}

async fn pay(ticket: Ticket<Payment>, cx: NodeContext) -> NodeResult<Output<chat::Paid>> {
    let task = Task { world: cx.dependency()?, cx: &cx };
    task.breathe().await;
    {
        let facts = &mut *task.world.facts();
        facts.log(format!("    the tool pays {:?}", *ticket));
        let verdict =
            facts.reviews.spend(ticket.approved_by().unwrap_or_default(), &ticket, facts.epoch);
        facts.check(verdict);
        facts.saw(if ticket.cents < 1_000 { "tool call" } else { "edited tool call" });
    }
    task.stumble(8)
        .await
        .map(|()| Output::text(ticket.cents.to_string()).writing(chat::Paid(ticket.cents)))
}

/// It comes after the payment in the same reply, so it must see that.
async fn total(_: Payment, seen: Reads<chat::Paid>, _: NodeContext) -> NodeResult<u64> {
    Ok(*seen.paid())
}

fn model(world: World) -> Scripted {
    Scripted::new(move |request| match &request.messages[..] {
        _ if world.trouble(8) => Err(ModelError::Invalid("bad luck".into())),
        [asked] => {
            let payment = json!({ "invoice": asked.text, "cents": world.below(1_000) });
            Ok(call("pay", payment.clone()).with_tool_call(ToolCall::new("", "total", payment)))
        }
        [_, reply, result, total] if result.role == Role::Tool => {
            let paid = result.text.lines().find_map(|line| line.parse::<u64>().ok());
            if total.text != paid.unwrap_or(0).to_string() {
                world.check(Err(format!("after {result:?} the total is {total:?}")));
            }
            world.saw("ordered tool calls");
            let is_other = paid.is_some_and(|paid| reply.tool_calls[0].arguments["cents"] != paid);
            if is_other && !result.text.contains("edited") {
                world.check(Err(format!("the model is not told of an edit: {result:?}")));
            }
            Ok(Message::assistant("done"))
        }
        other => Err(ModelError::Invalid(format!("the conversation is {other:?}"))),
    })
}

pub async fn consult(world: &World, cx: &NodeContext, invoice: &str) -> NodeResult {
    let agent = Agent::<chat::Messages>::new(model(world.clone()))
        .fallback(model(world.clone()))
        .tool(
            Tool::gated("pay", "", pay)
                .privileged()
                .preview(|payment: &Payment, ()| Ok(payment.cents.to_string())),
        )
        .tool(Tool::reading("total", "", total))
        .limit_calls("pay", 1);
    cx.call(KEY, &agent.build()?, chat::Messages(Message::user(invoice))).await?;
    Ok(())
}
