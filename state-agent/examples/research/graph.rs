//! Asks the user one question, writes a brief, has researchers work in parallel, and ends with a report.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use state_agent::{Agent, Model, Request, Tool, decode, reply, retry};
use state_core::BuildError;
use state_core::prelude::*;

#[derive(State, Clone, Default)]
pub struct Study {
    #[reducer(messages)]
    pub messages: Vec<Message>,
    #[owner("scope")]
    #[state(per_run)]
    brief: String,
    #[owner("lead")]
    #[state(per_run)]
    pub report: Option<Report>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub answer: String,
    pub sources: Vec<String>,
}

#[derive(State, Clone, Default)]
struct Notes {
    #[reducer(messages)]
    messages: Vec<Message>,
}

async fn scope(
    model: impl Model,
    seen: Reads<study::Messages>,
    cx: NodeContext,
) -> NodeResult<study::Brief> {
    let with =
        |more: String| Request::new([seen.messages().clone(), vec![Message::user(more)]].concat());
    let request = with("Ask me one question that narrows this down.".into()).for_user(false);
    let question = reply(&cx, "question", &model, request).await?.text;
    let answer: String = cx.ask_with_schema("narrow", &question).await?;
    let request = with(format!("To {question:?} I say {answer:?}. Write a brief for researchers."));
    Ok(study::Brief(decode(&cx, "brief", &model, request).await?))
}

pub fn graph(model: impl Model + Clone, search: Tool) -> Result<Graph<Study>, BuildError> {
    let researcher = Agent::<notes::Messages>::new(model.clone())
        .instructions("You research one topic, and report what you found with its sources.")
        .tool(search)
        .max_turns(5)
        .build()?;
    let lead = Agent::<study::Messages>::new(model.clone())
        .prepare(|turn, seen: Reads<study::Brief>, cx| {
            turn.instruct(format_args!("Give each topic to a researcher. {}", seen.brief()));
            // What is left of the budget is kept for the report.
            if cx.remaining("tokens").is_some_and(|tokens| tokens < 10_000) {
                turn.tools.retain(|tool| tool.name != "researcher");
            }
            Ok(())
        })
        .agent_tool::<notes::Messages>("researcher", "Researches one topic.", &researcher)
        .limit_calls("researcher", 4)
        .ends_with(|report: Report| study::Report(Some(report)));
    lead.add_to(Graph::builder(), "lead", END)
        .node_reading(study::owner::Scope, move |seen, cx| scope(model.clone(), seen, cx))
        .retry("scope", retry(4))
        .edge(START, "scope")
        .edge("scope", "lead")
        .build()
}
