//! A support desk whose model obeys an injected order: `cargo run -p state-agent --example refund_desk`.

mod graph;
mod script;

use anyhow::Context;
use state_core::prelude::*;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let refusal = graph::first_version(script::model())
        .err()
        .context("the first version should not build")?;
    println!("{refusal}\n");

    let bank = graph::Bank(Box::new(|refund, _| println!("the bank pays {} cents", refund.cents)));
    let thread =
        graph::second_version(script::model())?.provide(bank).thread(&Threads::in_memory(), "ada");
    let run = thread.run(graph::desk::Messages(Message::user(script::COMPLAINT)));
    let asked = run.await?.paused().context("it should ask")?.questions.remove(0);
    println!(
        "the reviewer sees {}, which rests on the untrusted {:?}",
        asked.payload, asked.untrusted
    );

    let mut price = asked.payload.clone();
    price["arguments"]["cents"] = 2_400.into();
    thread.answer(&asked.id, &asked.digest, Answer::edit("bo", price)).await?;
    thread.resume().await?.done().context("it should end")?;
    Ok(())
}
