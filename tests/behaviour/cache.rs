//! Nodes that are cached by what they read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use crate::kit::*;

const HOUR: Duration = Duration::from_secs(3_600);

fn cached<W, F>(
    body: impl Fn(Reads<doc::Count>, NodeContext) -> F + Send + Sync + 'static,
) -> GraphBuilder<Doc>
where
    W: state_core::Writes<Doc, &'static str>,
    F: Future<Output = NodeResult<W>> + Send + 'static,
{
    Graph::builder().node_reading("n", body).paths("START n END").cache("n", "v1", HOUR)
}

async fn counts_its_runs(_: Reads<doc::Count>, cx: NodeContext) -> NodeResult<doc::Log> {
    Ok(log(note(&cx, "ran")))
}

/// Runs each graph on a new thread of one store.
struct Site(Threads, Tally);

impl Site {
    fn new() -> Self {
        Self(Threads::in_memory(), Tally::default())
    }

    fn thread(&self, graph: GraphBuilder<Doc>) -> Thread<Doc> {
        graph
            .build()
            .unwrap()
            .provide(self.1.clone())
            .thread(&self.0, fastrand::u64(..).to_string())
    }

    async fn log(&self, graph: GraphBuilder<Doc>, input: impl state_core::Writes<Doc>) -> String {
        done(self.thread(graph).run(input).await).log.join(" ")
    }
}

#[tokio::test]
async fn a_result_is_reused_for_the_same_values_label_and_time() {
    let seconds = Arc::new(AtomicU64::new(0));
    let clock = seconds.clone();
    let threads = Threads::in_memory()
        .clock(move || SystemTime::now() + Duration::from_secs(clock.load(SeqCst)));
    let (site, graph) = (Site(threads, Tally::default()), || cached(counts_its_runs));
    assert_eq!(site.log(graph(), doc::Count(1)).await, "1");
    assert_eq!(site.log(graph(), (doc::Count(1), doc::Title("not read".into()))).await, "1");
    assert_eq!(site.log(graph(), doc::Count(2)).await, "2");
    assert_eq!(site.log(graph().cache("n", "v2", HOUR), doc::Count(1)).await, "3");
    seconds.store(3_590, SeqCst);
    assert_eq!(site.log(graph(), doc::Count(1)).await, "1");
    seconds.store(3_600, SeqCst);
    assert_eq!(site.log(graph(), doc::Count(1)).await, "4");
    assert_eq!(site.log(around(graph()), ()).await, site.log(around(graph()), ()).await);
}

#[tokio::test]
async fn a_worker_is_cached_by_its_argument() {
    let graph = |items: [u8; 2]| {
        let worker =
            async |item: u8, cx: NodeContext| Ok(log(format!("{item}:{}", note(&cx, "ran"))));
        Graph::builder()
            .worker("w", worker)
            .map(START, move |_| items, "w", END)
            .cache("w", "", HOUR)
    };
    let site = Site::new();
    assert_eq!(
        [site.log(graph([7, 8]), ()).await, site.log(graph([9, 7]), ()).await],
        ["7:1 8:2", "9:3 7:1"]
    );
}

#[tokio::test]
async fn h24_an_approval_is_never_served_from_the_cache() {
    // It asks on some runs and not on others, as a model may.
    let refund = async |_: Reads<doc::Count>, cx: NodeContext| {
        if note(&cx, "draft") == 4 {
            return Ok(log("nothing to pay"));
        }
        let Ok(ticket) = cx.approve("refund", 240).await? else { return Ok(log("rejected")) };
        Ok(log(cx.redeem(ticket, async |_, _| Ok(note(&cx, "paid"))).await?))
    };
    let site = Site::new();
    let [first, second] = [site.thread(cached(refund)), site.thread(cached(refund))];
    paused(first.run(()).await);
    reply(&first, Answer::approve("ana")).await;
    assert_eq!(done(first.resume().await).log, ["1"]);
    paused(second.run(()).await);
    assert_eq!(site.log(cached(refund), ()).await, "nothing to pay");
    reply(&second, Answer::reject("ana", "no")).await;
    assert_eq!(done(second.resume().await).log, ["rejected"]);
}

#[tokio::test]
async fn a_result_that_rests_on_the_caller_or_on_a_memory_is_not_kept() {
    let site = Site::new();
    let greet = || cached(async |_, cx| Ok(log(cx.caller::<String>()?)));
    for caller in ["ana", "bo"] {
        assert_eq!(done(site.thread(greet()).run(()).caller(caller).await).log, [caller]);
    }
    let inner = loggers("a").paths("START a END").build().unwrap().with_memory("m");
    let thread = site.thread(cached(move |_, cx| {
        let call = cx.call("k", &inner, ());
        async { Ok(log(call.await?.log.len())) }
    }));
    done(thread.run(()).await);
    assert_eq!(done(thread.run(()).await).log, ["1", "2"]);
}

#[tokio::test]
async fn a_resume_can_discard_a_cached_result_that_the_commit_refuses() {
    let lost = async |_, cx: NodeContext| {
        Ok(Goto::to(if note(&cx, "ran") == 1 { "nowhere" } else { END }))
    };
    let site = Site::new();
    let graph = || cached(lost).goto("n", [END]);
    let thread = site.thread(graph());
    refused!(thread.run(()).await, Route; "nowhere");
    done(thread.resume().discard().await);
    site.log(graph(), ()).await;
    assert_eq!(site.1.count("ran"), 2);
}

#[tokio::test]
async fn a_cache_needs_a_read_set_and_a_store_that_has_one() {
    refused!(loggers("n").paths("START n END").cache("n", "", HOUR).build(); "`n` has no read set");
    refused!(cached(counts_its_runs).cache("m", "", HOUR).build(); "a cache", "`m`");
    let plain = Hooked::new(|_| async { Ok(()) });
    state_core::testing::check_store(&plain).await.unwrap();
    let site = Site(Threads::new(plain), Tally::default());
    refused!(site.thread(cached(counts_its_runs)).run(()).await, Store; "it has no cache");
}

#[tokio::test]
async fn a_record_of_an_earlier_attempt_keeps_the_result_out() {
    let greet = async |_: Reads<doc::Count>, cx: NodeContext| {
        let who: String = cx.once("who", async { Ok(cx.caller()?) }).await?;
        if cx.attempt() == 1 { Err("down".into()) } else { Ok(log(who)) }
    };
    let site = Site::new();
    for caller in ["ana", "bo"] {
        let thread = site.thread(cached(greet).retry("n", at_once(2)));
        assert_eq!(done(thread.run(()).caller(caller).await).log, [caller]);
    }
}

#[tokio::test]
async fn a_fork_into_a_cached_nodes_subgraph_runs() {
    let inner = Graph::builder().nodes("a b", async |_, cx| Ok(log(note(&cx, "ran"))));
    let inner: Graph<Doc> = inner.paths("START a b END").build().unwrap();
    let thread = Site::new().thread(cached(move |_, cx| {
        let call = cx.call("k", &inner, ());
        async { Ok(log(call.await?.log.join("+"))) }
    }));
    assert_eq!(done(thread.run(()).await).log, ["1+2"]);
    assert_eq!(done(thread.fork_inside("1/n/k", 1).await).log, ["1+3"]);
}

#[tokio::test]
async fn each_tenant_has_a_cache_of_its_own() {
    let count =
        async |_: Reads<doc::Title>, cx: NodeContext| Ok(doc::Count(note(&cx, "ran") as u64));
    let graph = Graph::<Doc>::builder().node_reading("n", count).paths("START n END");
    let graph = graph.cache("n", "v1", std::time::Duration::from_secs(60)).build().unwrap();
    let (graph, threads) = (graph.provide(Tally::default()), Threads::in_memory());
    for (id, run) in [("tenant:a/1", 1), ("tenant:b/1", 2), ("1", 3), ("tenant:a/2", 1), ("2", 3)] {
        assert_eq!(done(graph.thread(&threads, id).run(()).await).count, run, "{id}");
    }
}
