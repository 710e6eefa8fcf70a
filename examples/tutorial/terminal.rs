//! Takes one turn from the command line: a message, or `approve QUESTION DIGEST`.

use anyhow::{Context, bail};
use state_core::Thread;
use state_core::prelude::*;

use crate::triage::{Desk, desk};

pub async fn take_turn(thread: &Thread<Desk>) -> anyhow::Result<()> {
    let outcome = match &Vec::from_iter(std::env::args().skip(1))[..] {
        [text] => thread.run(desk::Messages(Message::user(text))).await?,
        [verb, question, digest] if verb == "approve" => {
            thread.answer(question, digest, Answer::approve("bo").with_roles(["finance"])).await?;
            thread.resume().await?
        }
        _ => bail!("give a message, or `approve QUESTION DIGEST`"),
    };
    match outcome {
        Outcome::Done(desk) => println!("{}", desk.messages.last().context("no reply")?.text),
        Outcome::Paused(pause) => {
            for question in pause.questions {
                println!("waiting: {}", question.payload["arguments"]);
                println!("approve {} {}", question.id, question.digest);
            }
        }
    }
    Ok(())
}
