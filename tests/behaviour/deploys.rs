//! Hazard 15: the code changes while threads are paused.

use std::collections::BTreeMap;

use state_core::Migration;

use crate::kit::*;

#[derive(State, Clone, Debug, Default)]
#[state(module = old)]
struct Old {
    dollars: u64,
    #[reducer(merge_map(own_key))]
    notes: BTreeMap<String, u8>,
    #[reducer(reports)]
    #[state(opened_by = START)]
    votes: Reports<u8>,
}

#[derive(State, Clone, Debug)]
#[state(module = new)]
struct New {
    cents: u64,
    currency: String,
    #[reducer(merge_map(own_key))]
    notes: BTreeMap<String, u8>,
    #[reducer(reports)]
    #[state(opened_by = START)]
    votes: Reports<u8>,
}

impl Default for New {
    fn default() -> Self {
        Self { cents: 0, currency: "USD".into(), notes: BTreeMap::new(), votes: Reports::default() }
    }
}

async fn ask<S>(_: Snapshot<S>, cx: NodeContext) -> NodeResult {
    cx.once("work", async { Ok(note(&cx, "work")) }).await?;
    Ok(cx.ask("ok", "?").await?)
}

/// Pauses with `review` asking, `price` saved and not committed, and `vote` waiting at a join.
fn old() -> GraphBuilder<Old> {
    let graph = Graph::builder()
        .node("vote", async |_, _| Ok((old::Notes(1), old::Votes(1))))
        .node("price", async |_, _| Ok(old::Dollars(240)));
    graph
        .node("review", ask)
        .idle("a b c end")
        .paths("START vote, START a price END, a review, end b c END")
        .join(["vote", "review"], "end")
}

fn new() -> GraphBuilder<New> {
    let graph = Graph::builder()
        .node("poll", async |_, _| Ok((new::Notes(2), new::Votes(2))))
        .node("price", async |_, _| Ok(new::Cents(1)));
    graph
        .node("check", ask)
        .idle("a b c end")
        .paths("START poll, START a price END, a check, end b c END")
        .join(["poll", "check"], "end")
}

fn migrated() -> GraphBuilder<New> {
    let to_cents = Migration::to_version(2, |old| {
        old.values("cents").for_each(|value| *value = json!(value.as_u64().unwrap() * 100));
        Ok(())
    });
    let renames = [
        Migration::rename_field("dollars", "cents"),
        Migration::rename_node("review", "check"),
        Migration::rename_node("vote", "poll"),
    ];
    renames
        .into_iter()
        .chain([Migration::new_field("currency"), to_cents])
        .fold(new(), GraphBuilder::migrate)
}

async fn paused_thread() -> (Threads, Tally) {
    let (threads, tally) = (Threads::in_memory(), Tally::default());
    paused(old().build().unwrap().provide(tally.clone()).thread(&threads, "t").run(()).await);
    (threads, tally)
}

#[tokio::test]
async fn an_undeclared_change_is_listed_and_refused_and_leaves_the_thread_untouched() {
    let ((threads, _), graph) = (paused_thread().await, new().build().unwrap());
    done(
        loggers("x")
            .paths("START x END")
            .build()
            .unwrap()
            .thread(&threads, "another graph's")
            .run(())
            .await,
    );
    let (thread, before) =
        (graph.thread(&threads, "t"), threads.journal("t").export().await.unwrap());
    refused!(thread.resume().await, Misfit; "field `dollars` is gone", "`currency` is not stored", "run the node `review`", "node `vote` is gone", "join into `end`");
    refused!(thread.state().await, Misfit; "`dollars`");
    assert_eq!(thread.export().await.unwrap(), before);
    let stranded = graph.stranded(&threads).await.unwrap();
    assert_eq!((stranded.len(), &*stranded[0].thread, stranded[0].changes.len()), (1, "t", 6));
    assert_eq!(threads.stranded(graph.description()).await.unwrap(), stranded);
}

#[tokio::test]
async fn declared_changes_carry_the_open_step_over() {
    let (threads, tally) = paused_thread().await;
    let graph = migrated().build().unwrap().provide(tally.clone());
    assert_eq!(
        (
            graph.stranded(&threads).await.unwrap(),
            threads.stranded(graph.description()).await.unwrap()
        ),
        (vec![], vec![])
    );
    let thread = graph.thread(&threads, "t");
    assert_eq!(paused(thread.resume().await).next[0].node, "check");
    reply(&thread, Answer::value("ana", ())).await;
    let state = done(thread.resume().await);
    assert_eq!(
        (state.cents, &*state.currency, state.notes["poll"], tally.count("work")),
        (24_000, "USD", 1, 1)
    );
    assert_eq!(state.votes.complete().unwrap()[0].0.node, "poll");
    assert_eq!(
        (thread.state().await.unwrap().cents, thread.state_at(1).await.unwrap().currency),
        (24_000, "USD".into())
    );
    refused!(old().build().unwrap().thread(&threads, "t").run(()).await, Misfit; "at version 2");
    assert_eq!(paused(thread.fork(1).await).next[0].node, "check");
}

#[tokio::test]
async fn a_failed_migration_or_a_misspelt_one_is_an_error() {
    let (threads, _) = paused_thread().await;
    let failing =
        migrated().migrate(Migration::to_version(3, |_| Err("no rate".into()))).build().unwrap();
    refused!(failing.thread(&threads, "t").resume().await, Misfit; "version 3 failed: no rate");
    let wrong = new()
        .migrate(Migration::rename_field("dollars", "cnets"))
        .migrate(Migration::drop_node("a"))
        .migrate(Migration::to_version(1, |_| Ok(())));
    refused!(wrong.build(); "out of order");
    refused!(new().migrate(Migration::rename_field("dollars", "cnets")).migrate(Migration::drop_node("a")).build(); "`cnets`", "still has");
}

#[tokio::test]
async fn a_value_that_no_longer_decodes_is_an_error_with_its_path() {
    #[derive(State, Clone, Default)]
    struct Cart<T> {
        #[reducer(append)]
        items: Vec<T>,
    }
    #[derive(Clone, Default, Serialize, Deserialize)]
    struct Priced {
        price: u8,
    }
    #[derive(Clone, Default, Serialize, Deserialize)]
    struct Renamed {
        cost: Option<u64>,
    }
    fn cart<
        T: Clone + Default + Serialize + serde::de::DeserializeOwned + Send + Sync + 'static,
    >(
        threads: &Threads,
    ) -> Thread<Cart<T>> {
        single(async |_, _| Ok(())).build().unwrap().thread(threads, "t")
    }
    let threads = Threads::in_memory();
    done(
        cart::<Value>(&threads)
            .run([1, 999].map(|price| cart::Items(json!({ "price": price }))))
            .await,
    );
    refused!(cart::<Priced>(&threads).state().await, Misfit; "`items`", "at `[1].price`");
    refused!(cart::<Renamed>(&threads).run(()).await, Misfit; "`items`", "no place for `[0].price`");
}

#[tokio::test]
async fn dropped_fields_and_nodes_go_only_when_declared() {
    #[derive(State, Clone, Default)]
    struct Less {
        title: String,
    }
    let threads = Threads::in_memory();
    paused(
        loggers("a b")
            .paths("START a b END")
            .pause_before("b")
            .build()
            .unwrap()
            .thread(&threads, "t")
            .run(doc::Title("kept".into()))
            .await,
    );
    let less = |node| {
        ["count", "log", "notes", "total"]
            .map(Migration::drop_field)
            .into_iter()
            .fold(Graph::<Less>::builder().idle(node), GraphBuilder::migrate)
    };
    let without_b =
        less("a").paths("START a END").migrate(Migration::drop_node("b")).build().unwrap();
    refused!(without_b.thread(&threads, "t").resume().await, Misfit; "waits to run the node `b`");
    let without_a =
        less("b").paths("START b END").migrate(Migration::drop_node("a")).build().unwrap();
    assert_eq!(done(without_a.thread(&threads, "t").resume().await).title, "kept");
}

#[tokio::test]
async fn a_paused_subgraph_follows_its_own_migrations() {
    fn outer<C: state_core::Stored>(
        inner: GraphBuilder<C>,
        threads: &Threads,
        tally: &Tally,
    ) -> Thread<Doc> {
        let call = single(async |_, cx: NodeContext| {
            Ok(drop(cx.call("k", cx.dependency::<Graph<C>>()?, ()).await?))
        });
        call.build()
            .unwrap()
            .provide(inner.build().unwrap())
            .provide(tally.clone())
            .thread(threads, "t")
    }
    let (threads, tally) = (Threads::in_memory(), Tally::default());
    paused(outer(old(), &threads, &tally).run(()).await);
    reply(&threads.journal("t"), Answer::value("ana", ())).await;
    refused!(outer(new(), &threads, &tally).resume().await, Misfit; "in the subgraph `New`", "`review`");
    done(outer(migrated(), &threads, &tally).resume().await);
    assert_eq!(tally.count("work"), 1);
}

#[tokio::test]
async fn trimming_old_migrations_does_not_repeat_the_rest() {
    let all = [
        Migration::rename_field("name", "title"),
        Migration::drop_field("count"),
        Migration::new_field("count"),
    ];
    let graph = |from: usize| {
        all[from..].iter().cloned().fold(loggers("a").paths("START a END"), GraphBuilder::migrate)
    };
    let threads = Threads::in_memory();
    done(graph(0).build().unwrap().thread(&threads, "t").run(doc::Count(7)).await);
    assert_eq!(done(graph(1).build().unwrap().thread(&threads, "t").run(()).await).count, 7);
}

#[tokio::test]
async fn a_survey_passes_over_a_small_graph_whose_nodes_a_large_one_happens_to_have() {
    #[derive(State, Clone, Default)]
    struct Other {
        size: u8,
    }
    let threads = Threads::in_memory();
    let small = Graph::<Other>::builder().idle("a").paths("START a END").build().unwrap();
    done(small.thread(&threads, "t").run(()).await);
    let large = Graph::<Doc>::builder().idle("a").idle("b").idle("c").paths("START a b c END");
    assert_eq!(large.build().unwrap().stranded(&threads).await.unwrap(), []);
}

#[tokio::test]
async fn a_survey_judges_short_long_and_large_threads_alike() {
    #[derive(State, Clone, Default)]
    struct Numbered {
        title: u8,
    }
    let dir = tempfile::tempdir().unwrap();
    let threads = Threads::new(state_store::Sqlite::open(dir.path().join("db")).unwrap());
    let old = single::<Doc, _, _>(async |_, _| Ok(())).build().unwrap();
    for (id, runs, title) in [("large", 1, 20_000), ("long", 70, 1), ("short", 1, 1)] {
        for _ in 0..runs {
            done(old.thread(&threads, id).run(doc::Title("x".repeat(title))).await);
        }
    }
    assert_eq!(old.stranded(&threads).await.unwrap(), []);
    let dropped = ["count", "log", "notes", "total"].map(Migration::drop_field);
    let new = single::<Numbered, _, _>(async |_, _| Ok(()));
    let new = dropped.into_iter().fold(new, GraphBuilder::migrate).build().unwrap();
    let stranded = new.stranded(&threads).await.unwrap();
    assert_eq!(Vec::from_iter(stranded.iter().map(|s| &*s.thread)), ["large", "long", "short"]);
    assert!(
        stranded.iter().all(|thread| thread.changes.concat().contains("`title`")),
        "{stranded:?}"
    );
}
