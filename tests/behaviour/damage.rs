//! Damage to the open step is reported, and never stands in the way of a discard.

use state_core::store::{Batch, MemoryStore, QuestionQuery, Store};

use crate::kit::*;

/// On a store that lets `spoil` change what it writes.
fn spoiled(
    graph: GraphBuilder<Doc>,
    spoil: impl Fn(&mut Batch) + Send + Sync + 'static,
) -> Thread<Doc> {
    let store = Hooked::new(move |batch| std::future::ready(Ok(spoil(batch))));
    graph.build().unwrap().provide(Tally::default()).thread(&Threads::new(store), "t")
}

#[tokio::test]
async fn a_damaged_subgraph_call() {
    for part in ["/head", "/record/"] {
        let inner = with_gate(loggers("a"), "START a gate END");
        let thread = spoiled(around(inner), move |batch| {
            let notes = batch.notes.iter_mut().filter(|(key, _)| key.contains(part));
            notes.filter_map(|(_, note)| note.as_mut()).for_each(|note| note.push(b'!'));
        });
        paused(thread.run(()).await);
        refused!(thread.open_calls().await, Damaged;);
        paused(thread.run(()).discard().await);
    }
}

#[tokio::test]
async fn a_damaged_question_counts_as_work() {
    let thread = spoiled(with_gate(Graph::builder(), "START gate END"), |batch| {
        batch.questions.iter_mut().for_each(|question| question.body.push(b'!'));
    });
    paused(thread.run(()).await);
    refused!(thread.run(()).await, PendingWork; "1 open question");
}

#[tokio::test]
async fn a_damaged_answer_about_the_same_call_may_have_been_a_rejection() {
    for (confirmed, pays) in [(240, false), (5, true)] {
        let graph = Graph::<Doc>::builder()
            .node("ask", async |_, cx| {
                Ok(doc::Title(json!(cx.approve("refund", 240).await??).to_string()))
            })
            .node("confirm", move |_, cx| async move {
                Ok(drop(cx.approve("refund", confirmed).await?))
            })
            .node("pay", async |state, cx| {
                pay(&cx, serde_json::from_str(&state.title)?).await.map(log)
            });
        let graph = graph.paths("START ask confirm pay END").pause_before("pay");
        let (graph, store) =
            (graph.build().unwrap().provide(Tally::default()), MemoryStore::default());
        let thread = graph.thread(&Threads::new(store.clone()), "t");
        paused(thread.run(()).await);
        let mut asked = Vec::new();
        for _ in 0..2 {
            asked = pending(&thread).await;
            reply(&thread, yes()).await;
            paused(thread.resume().await);
        }
        let mut rows = store.questions(QuestionQuery::All("t")).await.unwrap();
        rows.retain(|row| row.id == asked[0].id);
        rows[0].answer = Some(b"spoiled".into());
        let spoiling =
            Hooked::new(move |batch| std::future::ready(Ok(batch.questions.extend(rows.clone()))));
        let resumed = graph.thread(&Threads::new(Hooked { store, ..spoiling }), "t").resume().await;
        assert_eq!(resumed.is_ok(), pays, "{resumed:?}");
    }
}
