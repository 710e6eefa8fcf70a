//! Routes a customer's question, and answers it from a handbook: `support_desk [QUESTION]`.

use serde::{Deserialize, Serialize};
use state_core::prelude::*;

#[derive(State, Clone, Debug, Default)]
struct Desk {
    #[reducer(messages)]
    messages: Vec<Message>,
    #[owner("classify")]
    route: String,
    /// Plain, with three writers: `build()` sees that the router lets only one of them run.
    answer: Option<Reply>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Reply {
    route: String,
    source: Option<String>,
}

/// Each article's desk, id, keyword and text.
const HANDBOOK: [[&str; 4]; 3] = [
    [
        "billing",
        "refund-timing",
        "refund",
        "A refund shows on your statement within 5 to 10 business days.",
    ],
    ["billing", "invoices", "invoice", "Invoices are under Account, then Billing."],
    ["technical", "password-reset", "password", "Choose \"Forgot password\" on the sign-in page."],
];

fn article(messages: &[Message]) -> Option<[&'static str; 4]> {
    let question = messages.iter().rfind(|message| message.role == state_core::Role::User)?;
    HANDBOOK.into_iter().find(|[_, _, keyword, _]| question.text.to_lowercase().contains(keyword))
}

async fn classify(
    seen: Reads<desk::Messages>,
    _: NodeContext,
) -> NodeResult<(desk::Route, desk::Messages)> {
    let route = article(seen.messages()).map_or("human", |[desk, ..]| desk);
    Ok((desk::Route(route.into()), desk::Messages(Message::system(format!("Routed to {route}.")))))
}

async fn answer(
    seen: Reads<(desk::Messages, desk::Route)>,
    _: NodeContext,
) -> NodeResult<(desk::Answer, desk::Messages)> {
    let article = article(seen.messages());
    let reply = Reply { route: seen.route().clone(), source: article.map(|[_, id, ..]| id.into()) };
    let text = article.map_or("A person will get back to you today.", |[.., text]| text);
    Ok((desk::Answer(Some(reply)), desk::Messages(Message::assistant(text))))
}

fn graph() -> Result<Graph<Desk>, state_core::BuildError> {
    let desks = ["billing", "technical", "human"];
    let graph = Graph::<Desk>::builder()
        .node_reading(desk::owner::Classify, classify)
        .edge(START, "classify")
        .route_reading("classify", desks, |seen: Reads<desk::Route>| seen.route().clone());
    desks
        .into_iter()
        .fold(graph, |graph, desk| graph.node_reading(desk, answer).edge(desk, END))
        .build()
}

const QUESTION: &str = "When will my refund appear on my statement?";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let question = std::env::args().nth(1).unwrap_or(QUESTION.into());
    let state = graph()?.invoke(desk::Messages(Message::user(question))).await?;
    for message in &state.messages {
        println!("{:?}: {}", message.role, message.text.replace(char::is_control, " "));
    }
    if let Some(Reply { route, source }) = state.answer {
        println!("route: {route}, source: {}", source.as_deref().unwrap_or("none"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use state_core::Role;
    use state_core::testing::crash_test;

    use super::*;

    #[tokio::test]
    async fn the_refund_question_is_answered_from_the_handbook() {
        let ask = |text: &str| desk::Messages(Message::user(text));
        let state = graph().unwrap().invoke(ask(QUESTION)).await.unwrap();
        assert_eq!(
            Vec::from_iter(state.messages.iter().map(|m| m.role)),
            [Role::User, Role::System, Role::Assistant]
        );
        let reply = state.answer.unwrap();
        assert_eq!((&*reply.route, reply.source.as_deref()), ("billing", Some("refund-timing")));
        assert_eq!(graph().unwrap().invoke(ask("Hello?")).await.unwrap().route, "human");
        graph().unwrap().audit().assert_clean();
        crash_test(|| graph().unwrap(), |thread| thread.run(ask(QUESTION)), |_| unreachable!())
            .await
            .unwrap();
    }
}
