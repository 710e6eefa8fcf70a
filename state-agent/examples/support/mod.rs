//! What `coder` and `research` share: their flags, and a person at the terminal.

use std::io::stdin;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use state_agent::{Model, Provider};
use state_core::prelude::*;
use state_core::{Question, Stored, Thread, printable};

#[derive(Parser)]
pub struct Flags {
    /// An OpenAI-compatible API, such as http://127.0.0.1:8080/v1. Without it, a script plays all parts
    #[arg(long, requires = "model")]
    base_url: Option<String>,
    /// The model's name. Give it twice for a fallback
    #[arg(long, requires = "base_url")]
    model: Vec<String>,
    #[arg(long, env = "OPENAI_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// What to ask for
    #[arg(requires = "base_url")]
    pub request: Option<String>,
}

impl Flags {
    /// The first model and the last that the flags name, or else the script for both.
    pub fn models(&self, script: impl Model) -> [Arc<dyn Model>; 2] {
        let script: Arc<dyn Model> = Arc::new(script);
        [self.model.first(), self.model.last()].map(|name| match self.base_url.as_ref().zip(name) {
            Some((url, name)) => {
                let model = Provider::openai_compatible(url, name);
                Arc::new(self.api_key.iter().fold(model, |model, key| model.api_key(key)))
            }
            None => script.clone(),
        })
    }

    /// Puts each question to the person, or to the script, until the run ends.
    pub async fn finish<S: Stored>(
        &self,
        thread: &Thread<S>,
        mut outcome: Outcome<S>,
        scripted: &str,
    ) -> Result<S> {
        while let Outcome::Paused(pause) = &outcome {
            for question in &pause.questions {
                let shown = question.payload["preview"].as_str().or(question.payload.as_str());
                let shown = shown.map_or_else(|| question.payload.to_string(), String::from);
                shown.lines().for_each(|line| println!("{}", printable(line)));
                println!(
                    "{}",
                    if question.expects.is_some() {
                        "Your answer:"
                    } else {
                        "Approve? Say yes, or why not:"
                    }
                );
                let said = match self.base_url {
                    Some(_) => stdin().lines().next().context("the input has ended")??,
                    None => scripted.into(),
                };
                thread.answer(&question.id, &question.digest, answer(question, said)).await?;
            }
            outcome = thread.resume().await?;
        }
        outcome.done().context("it has paused")
    }
}

fn answer(question: &Question, said: String) -> Answer {
    match question.expects {
        Some(_) => Answer::value("you", said),
        None if said.trim() == "yes" => Answer::approve("you"),
        None => Answer::reject("you", said),
    }
}
