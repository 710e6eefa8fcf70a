//! An assistant that remembers its earlier turns, and whose risky tools wait for a person.
//!
//! ```text
//! cargo run -p state-agent --example assistant -- --db PATH --thread ID --base-url URL --model NAME [--mcp "COMMAND"] "MESSAGE"
//! ```
//!
//! When a call needs approval, it prints the call and exits. After `state-cli approve`, the same
//! command without a message goes on. With no arguments it plays all that on a scripted model.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Parser;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use state_agent::testing::{Scripted, call};
use state_agent::{Agent, Mcp, Model, Provider, Ticket, Tool};
use state_core::prelude::*;
use state_core::{Error, Pause, Status, Thread};
use state_store::Sqlite;

/// How long a killed process keeps the next one from its thread.
const LEASE: Duration = Duration::from_secs(3);

#[derive(State, Clone, Default)]
struct Chat {
    #[reducer(messages)]
    messages: Vec<Message>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Refund {
    order: String,
    cents: u64,
}

async fn refund(refund: Ticket<Refund>, _: NodeContext) -> NodeResult<String> {
    Ok(format!("paid {} cents for order {}", refund.cents, refund.order))
}

fn assistant(model: impl Model) -> Agent<chat::Messages> {
    Agent::new(model).instructions("You are a helpful assistant.").tool(Tool::gated(
        "refund",
        "Pays a customer back for an order.",
        refund,
    ))
}

#[derive(Parser)]
struct Options {
    /// A SQLite file, which is made if need be
    #[arg(long)]
    db: String,
    #[arg(long)]
    thread: String,
    /// An OpenAI-compatible API, such as http://127.0.0.1:8080/v1
    #[arg(long)]
    base_url: String,
    #[arg(long)]
    model: String,
    #[arg(long, env = "OPENAI_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// The most that one reply may have
    #[arg(long)]
    max_tokens: Option<u32>,
    /// The command of an MCP server, whose tools all need approval
    #[arg(long)]
    mcp: Vec<String>,
    /// Leave it out to go on after an approval
    message: Option<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    if std::env::args_os().len() == 1 {
        return play_script().await;
    }
    let options = Options::parse();
    let mut model = Provider::openai_compatible(&options.base_url, &options.model);
    model = options.api_key.iter().fold(model, |model, key| model.api_key(key));
    let mut agent = assistant(options.max_tokens.into_iter().fold(model, Provider::max_tokens));
    for command in &options.mcp {
        let words = shlex::split(command).context("--mcp has a quote that is not closed")?;
        agent = agent.tools(Mcp::command(words).tools().await?);
    }
    let threads = Threads::new(Sqlite::open(&options.db)?).lease_duration(LEASE);
    let thread = agent.build()?.thread(&threads, &options.thread);
    let outcome = match take_turn(&thread, &options).await {
        Err(error) if matches!(error.downcast_ref(), Some(Error::Busy { .. })) => {
            tokio::time::sleep(LEASE).await;
            take_turn(&thread, &options).await
        }
        outcome => outcome,
    };
    match outcome? {
        Outcome::Paused(pause) => show_calls(&pause, &options.db)?,
        Outcome::Done(chat) => show_reply(&chat),
    }
    Ok(())
}

async fn take_turn(thread: &Thread<Chat>, options: &Options) -> Result<Outcome<Chat>> {
    let status = match thread.info().await {
        Err(Error::NotFound { .. }) => None,
        info => Some(info?.status),
    };
    Ok(match (&options.message, status) {
        (None, None) => bail!("the thread {:?} is new, so give a message", options.thread),
        (None, Some(Status::Done)) => Outcome::Done(thread.state().await?),
        (None, Some(_)) => thread.resume().await?,
        (Some(_), Some(Status::Paused)) => bail!(
            "the message was not sent, since a call waits; approve or reject it with `state-cli`, \
             and run this without a message first"
        ),
        // The turn before may have failed or been killed. The agent tells its model what came of it.
        (Some(text), _) => thread.run(chat::Messages(Message::user(text))).discard().await?,
    })
}

fn show_calls(pause: &Pause, db: &str) -> Result<()> {
    for question in &pause.questions {
        println!("needs approval: {}", printable(&question.payload.to_string()));
        question.reopened.iter().for_each(|why| println!("  asked again: {}", printable(why)));
        let (id, digest) = (&*question.id, &*question.digest);
        let words =
            ["state-cli", "--store", db, "approve", &question.thread, id, "--digest", digest];
        println!("  {} --by YOU", shlex::try_join(words)?);
    }
    Ok(())
}

fn show_reply(chat: &Chat) {
    println!("{}", printable(chat.messages.last().map_or("", |reply| reply.text.trim_end())));
}

/// A model's words must not move the cursor, or turn the text around.
fn printable(text: &str) -> String {
    let is_unsafe = |c: char| {
        c.is_control() && !"\n\t".contains(c)
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() })
        .collect()
}

async fn play_script() -> Result<()> {
    let model = Scripted::new(|request| {
        Ok(match request.messages.last().filter(|last| last.tool_call_id.is_some()) {
            Some(result) => Message::assistant(format!("Done: I {}.", result.text)),
            None => call("refund", json!({ "order": "A-17", "cents": 2400 })),
        })
    });
    let thread = assistant(model).build()?.thread(&Threads::in_memory(), "demo");
    let asked = Message::user("Order A-17 arrived broken.");
    println!("user: {}", asked.text);
    let pause = thread.run(chat::Messages(asked)).await?.paused().context("it should ask")?;
    for question in &pause.questions {
        println!("needs approval: {}\napproved by the script", question.payload);
        thread.answer(&question.id, &question.digest, Answer::approve("the script")).await?;
    }
    show_reply(&thread.resume().await?.done().context("it should end")?);
    Ok(())
}
