//! A model calls tools until it answers. The stop is in code, calls run in parallel, a call that
//! times out is not applied twice, and a risky one needs approval.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use state_core::prelude::*;
use state_core::{Retry, Role};

const MAX_TURNS: u32 = 4;

#[derive(State, Clone, Debug, Default)]
struct Agent {
    #[reducer(messages)]
    messages: Vec<Message>,
    #[owner("model")]
    calls: Vec<Call>,
    #[reducer(sum)]
    #[state(per_run)]
    turns: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Call {
    Stock(String),
    Reserve(String),
    DeleteOrder(String),
}

/// A stand-in: the calls to make and the words to say, from the number of tool results so far.
struct Model(fn(usize) -> (Vec<Call>, &'static str));

/// Applies each key once. It applies a reservation and then stalls, the first time.
#[derive(Clone, Default)]
struct Shop(Arc<Mutex<BTreeMap<String, Call>>>);

impl Shop {
    async fn run(&self, call: Call, key: String) -> NodeResult<String> {
        let first =
            self.0.lock().map_err(|_| "the shop is down")?.insert(key, call.clone()).is_none();
        if first && matches!(call, Call::Reserve(_)) {
            std::future::pending::<()>().await;
        }
        Ok(format!("{call:?}: done"))
    }
}

async fn model(
    state: Snapshot<Agent>,
    cx: NodeContext,
) -> NodeResult<(agent::Calls, agent::Messages, agent::Turns)> {
    let results = state.messages.iter().filter(|message| message.role == Role::Tool).count();
    let (calls, text) = match state.turns {
        MAX_TURNS.. => (Vec::new(), "I have run out of turns."),
        _ => cx.dependency::<Model>()?.0(results),
    };
    Ok((agent::Calls(calls), agent::Messages(Message::assistant(text)), agent::Turns(1)))
}

async fn tool(call: Call, cx: NodeContext) -> NodeResult<agent::Messages> {
    let shop = cx.dependency::<Shop>()?;
    let result = match call {
        Call::DeleteOrder(_) => match cx.approve("call", call).await? {
            Ok(approved) => cx.redeem(approved, |call, key| shop.run(call, key)).await?,
            Err(rejected) => rejected.to_string(),
        },
        _ => cx.once("call", shop.run(call, cx.idempotency_key("call"))).await?,
    };
    Ok(agent::Messages(Message::tool(result)))
}

fn graph(script: Model, shop: Shop) -> Result<Graph<Agent>, state_core::BuildError> {
    let graph =
        Graph::<Agent>::builder()
            .node(agent::owner::Model, model)
            .worker("tool", tool)
            .edge(START, "model")
            .route("model", ["dispatch", END], |state| {
                if state.calls.is_empty() { END } else { "dispatch" }
            })
            .map("dispatch", |state| state.calls.clone(), "tool", "model")
            .timeout("tool", Duration::from_millis(200))
            .retry("tool", Retry::attempts(2));
    Ok(graph.build()?.provide(script).provide(shop))
}

const SCRIPT: Model = Model(|results| match results {
    0 => (
        vec![Call::Stock("lamp".into()), Call::Reserve("lamp".into())],
        "I will reserve a new lamp.",
    ),
    2 => (vec![Call::DeleteOrder("A-7".into())], "Now the old order can go."),
    _ => (Vec::new(), "Your lamp is on its way."),
});

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let thread = graph(SCRIPT, Shop::default())?.thread(&Threads::in_memory(), "demo");
    let mut outcome = thread.run(agent::Messages(Message::user("Replace my broken lamp."))).await?;
    while let Outcome::Paused(pause) = outcome {
        for question in pause.questions {
            println!("approving {}", question.payload);
            thread.answer(&question.id, &question.digest, Answer::approve("operator")).await?;
        }
        outcome = thread.resume().await?;
    }
    thread
        .state()
        .await?
        .messages
        .iter()
        .for_each(|message| println!("{:?}: {}", message.role, message.text));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_timed_out_tool_is_applied_once_and_a_rejected_one_never() {
        let shop = Shop::default();
        let thread = graph(SCRIPT, shop.clone()).unwrap().thread(&Threads::in_memory(), "t");
        let question = thread.run(()).await.unwrap().paused().unwrap().questions.remove(0);
        thread
            .answer(&question.id, &question.digest, Answer::reject("ana", "keep it"))
            .await
            .unwrap();
        assert!(thread.resume().await.unwrap().done().is_some());
        let mut applied: Vec<String> =
            shop.0.lock().unwrap().values().map(|call| format!("{call:?}")).collect();
        applied.sort();
        assert_eq!(applied, [r#"Reserve("lamp")"#, r#"Stock("lamp")"#]);
    }

    #[tokio::test]
    async fn each_run_of_a_thread_has_its_own_turns() {
        let graph = graph(Model(|_| (Vec::new(), "Hello.")), Shop::default()).unwrap();
        let thread = graph.thread(&Threads::in_memory(), "t");
        for _ in 0..2 * MAX_TURNS {
            let state = thread.run(()).await.unwrap().done().unwrap();
            assert_eq!(state.messages.last().unwrap().text, "Hello.");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_model_that_never_stops_is_stopped() {
        let endless = Model(|_| (vec![Call::Stock("lamp".into())], "One more look."));
        let state = graph(endless, Shop::default()).unwrap().invoke(()).await.unwrap();
        assert_eq!(
            (state.turns, &*state.messages.last().unwrap().text),
            (MAX_TURNS + 1, "I have run out of turns.")
        );
        let graph = || graph(SCRIPT, Shop::default()).unwrap();
        graph().audit().assert_clean();
        state_core::testing::crash_test(graph, |thread| thread.run(()), |_| Answer::approve("ana"))
            .await
            .unwrap();
    }
}
