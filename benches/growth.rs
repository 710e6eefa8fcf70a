//! Runs each job at a size and at ten times that, and prints how time and peak heap grow:
//! `cargo bench --bench growth`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use peak_alloc::PeakAlloc;
use state_core::GraphBuilder;
use state_core::prelude::*;
use state_store::Sqlite;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const ROUNDS: usize = 3;

#[derive(State, Clone, Default)]
struct Work {
    #[state(overwrite)]
    count: usize,
    #[reducer(append)]
    texts: Vec<String>,
    #[reducer(messages)]
    chat: Vec<Message>,
}

/// Seconds, and bytes of heap at the peak.
type Cost = [f64; 2];

async fn cost(job: impl Future<Output = Result<bool>>) -> Result<Cost> {
    HEAP.reset_peak_usage();
    let (before, started) = (HEAP.current_usage(), Instant::now());
    ensure!(job.await?, "wrong result");
    Ok([started.elapsed().as_secs_f64(), HEAP.peak_usage().saturating_sub(before) as f64])
}

/// Alternates the two, and prints the median ratio.
async fn compare(
    name: &str,
    sizes: [usize; 2],
    job: impl AsyncFn(usize) -> Result<Cost>,
) -> Result<()> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push([job(sizes[0]).await?, job(sizes[1]).await?]);
    }
    let median = |figure: &dyn Fn(&[Cost; 2]) -> f64| {
        let mut figures: Vec<f64> = rounds.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[ROUNDS / 2]
    };
    let [time, heap] = [0, 1].map(|of| median(&|[small, large]| large[of] / small[of]));
    println!(
        "| {name} | {} to {} | {time:.1} | {heap:.1} | {:.1} ms |",
        sizes[0],
        sizes[1],
        median(&|[_, large]| large[0] * 1e3)
    );
    Ok(())
}

fn until(steps: usize) -> GraphBuilder<Work> {
    Graph::<Work>::builder()
        .edge(START, "n")
        .route("n", ["n", END], move |state| if state.count < steps { "n" } else { END })
}

fn history(steps: usize) -> Result<Graph<Work>> {
    Ok(until(steps)
        .node("n", async |state, _| {
            Ok((work::Count(state.count + 1), work::Texts("x".repeat(1_024))))
        })
        .build()?)
}

fn fan_out(tasks: usize, wait: bool) -> Result<Graph<Work>> {
    let worker = move |item: usize, _| async move {
        if wait {
            tokio::time::sleep(Duration::from_millis(item as u64 % 8)).await;
        }
        Ok(work::Texts(item.to_string()))
    };
    Ok(Graph::builder().worker("w", worker).map(START, move |_| 0..tasks, "w", END).build()?)
}

async fn invoke(graph: Graph<Work>, texts: usize) -> Result<Cost> {
    cost(async { Ok(graph.invoke(()).step_limit(u32::MAX).await?.texts.len() == texts) }).await
}

/// The cost of running on so many threads of one file at once, and of then reopening one.
async fn durable(graph: Graph<Work>, texts: usize, threads: usize) -> Result<[Cost; 2]> {
    let dir = tempfile::tempdir()?;
    let open = || anyhow::Ok(Threads::new(Sqlite::open(dir.path().join("db"))?));
    let store = open()?;
    let run = async |id: usize| {
        graph
            .thread(&store, id.to_string())
            .run(())
            .step_limit(u32::MAX)
            .await?
            .done()
            .context("it paused")
    };
    let running = cost(async {
        Ok(try_join_all((0..threads).map(run))
            .await?
            .iter()
            .all(|state| state.texts.len() == texts))
    })
    .await?;
    Ok([
        running,
        cost(async { Ok(graph.thread(&open()?, "0").state().await?.texts.len() == texts) }).await?,
    ])
}

async fn messages(count: usize) -> Result<Cost> {
    let say = |id: usize| work::Chat(Message::assistant("text").with_id(id.to_string()));
    let graph = until(count)
        .node("n", move |state, _| async move {
            Ok((work::Count(state.count + 1), say(state.count), say(state.count / 2)))
        })
        .build()?;
    cost(async { Ok(graph.invoke(()).step_limit(u32::MAX).await?.chat.len() == count) }).await
}

/// A thousand parallel tasks, each with a router, over a state of this many megabytes.
async fn routers(megabytes: usize) -> Result<Cost> {
    let graph = Graph::<Work>::builder()
        .worker("w", async |_: u32, _| Ok(work::Texts("new".into())))
        .map(START, |_| 0..1_000_u32, "w", END);
    let graph = graph
        .route("w", [END], |state| {
            if state.texts.last().is_some_and(|text| text == "new") { END } else { "wrong" }
        })
        .build()?;
    let run =
        graph.invoke(Vec::from_iter((0..megabytes).map(|_| work::Texts("x".repeat(1 << 20)))));
    cost(async { Ok(run.await?.texts.len() == megabytes + 1_000) }).await
}

/// A router after each of so many tasks that fold into one field, which has `before` items already.
async fn folding(tasks: usize, before: usize, declares_reads: bool) -> Result<Cost> {
    fn push(items: &mut Vec<String>, item: String) {
        items.push(item);
    }
    #[derive(State, Clone, Default)]
    struct Heap {
        #[reducer(with = push, write = String)]
        items: Vec<String>,
    }
    let graph = Graph::<Heap>::builder()
        .worker("w", async |item: usize, _| Ok(heap::Items(item.to_string())))
        .map(START, move |_| 0..tasks, "w", END);
    let graph = match declares_reads {
        true => graph.route_reading("w", [END], |_: Reads<(), Heap>| END),
        false => graph.route("w", [END], |_| END),
    };
    let run = graph
        .build()?
        .invoke(Vec::from_iter((0..before).map(|item| heap::Items(item.to_string()))));
    cost(async { Ok(run.await?.items.len() == before + tasks) }).await
}

/// Emits a state with these fields, and a function that makes 10,000 steps, each writing two.
macro_rules! wide {
    ($run:ident $state:ident $module:ident: $($field:ident)*) => {
        #[derive(State, Clone, Default)]
        struct $state { count: u32, #[reducer(sum)] total: u32, $($field: u64),* }

        async fn $run() -> Result<Cost> {
            let graph = Graph::<$state>::builder().node("n", async |state, _| Ok(($module::Count(state.count + 1), $module::Total(1))));
            let graph = graph.edge(START, "n").route("n", ["n", END], |state| if state.count < 10_000 { "n" } else { END }).build()?;
            cost(async { Ok(graph.invoke(()).step_limit(u32::MAX).await?.total == 10_000) }).await
        }
    };
}

wide!(twenty_fields Twenty twenty:
    f0 f1 f2 f3 f4 f5 f6 f7 f8 f9 f10 f11 f12 f13 f14 f15 f16 f17
);
wide!(two_hundred_fields TwoHundred two_hundred:
    f0 f1 f2 f3 f4 f5 f6 f7 f8 f9 f10 f11 f12 f13 f14 f15 f16 f17 f18 f19 f20 f21 f22 f23 f24
    f25 f26 f27 f28 f29 f30 f31 f32 f33 f34 f35 f36 f37 f38 f39 f40 f41 f42 f43 f44 f45 f46 f47
    f48 f49 f50 f51 f52 f53 f54 f55 f56 f57 f58 f59 f60 f61 f62 f63 f64 f65 f66 f67 f68 f69 f70
    f71 f72 f73 f74 f75 f76 f77 f78 f79 f80 f81 f82 f83 f84 f85 f86 f87 f88 f89 f90 f91 f92 f93
    f94 f95 f96 f97 f98 f99 f100 f101 f102 f103 f104 f105 f106 f107 f108 f109 f110 f111 f112
    f113 f114 f115 f116 f117 f118 f119 f120 f121 f122 f123 f124 f125 f126 f127 f128 f129 f130
    f131 f132 f133 f134 f135 f136 f137 f138 f139 f140 f141 f142 f143 f144 f145 f146 f147 f148
    f149 f150 f151 f152 f153 f154 f155 f156 f157 f158 f159 f160 f161 f162 f163 f164 f165 f166
    f167 f168 f169 f170 f171 f172 f173 f174 f175 f176 f177 f178 f179 f180 f181 f182 f183 f184
    f185 f186 f187 f188 f189 f190 f191 f192 f193 f194 f195 f196 f197
);

/// Builds and audits layers of ten nodes, each layer joined into a node that writes and routes back.
async fn build(nodes: usize) -> Result<Cost> {
    let (mut graph, mut last) = (Graph::<Work>::builder(), START.to_owned());
    for layer in 0..nodes / 10 {
        let (names, join) =
            (Vec::from_iter((0..9).map(|n| format!("n{layer}.{n}"))), format!("join{layer}"));
        for name in &names {
            graph = graph
                .node(name.clone(), async |_, _| Ok(work::Texts(String::new())))
                .edge(&last, name);
        }
        graph = graph.node(join.clone(), async |_, _| Ok(work::Count(1))).join(names, &join);
        last = join;
    }
    let graph = graph.node("again", async |_, _| Ok(())).route(last, ["again", END], |_| END);
    let graph = (0..9).fold(graph, |graph, n| graph.edge("again", format!("n0.{n}")));
    cost(async { Ok(graph.build()?.audit().is_clean()) }).await
}

/// The audit's worst case: every node can share a step with every other, and all write one field.
async fn refuse(nodes: usize) -> Result<Cost> {
    let names = Vec::from_iter((0..nodes).map(|n| format!("n{n}")));
    let graph = names.iter().fold(Graph::<Work>::builder(), |graph, name| {
        graph.node(name.clone(), async |_, _| Ok(work::Count(1))).edge(name, "boss")
    });
    let graph = graph.node("boss", async |_, _| Ok(())).edge(START, "boss").route_many(
        "boss",
        names.iter().map(String::as_str).chain([END]),
        |_| Goto::none(),
    );
    cost(async { Ok(graph.build().is_err()) }).await
}

#[tokio::main]
async fn main() -> Result<()> {
    println!(
        "| Job | Size | Time ratio | Heap ratio | Time at the larger size |\n|---|---|---|---|---|"
    );
    compare("fan-out", [10_000, 100_000], async |n| invoke(fan_out(n, false)?, n).await).await?;
    compare("fan-out of tasks that wait", [10_000, 100_000], async |n| {
        invoke(fan_out(n, true)?, n).await
    })
    .await?;
    compare("steps of history", [2_000, 20_000], async |n| invoke(history(n)?, n).await).await?;
    compare("messages replaced and appended by id", [1_000, 10_000], messages).await?;
    compare("MB of state under 1,000 parallel routers", [1, 10], routers).await?;
    compare("routers over an empty `with` field", [500, 5_000], async |n| {
        folding(n, 0, false).await
    })
    .await?;
    compare("routers over a `with` field of as many items", [500, 5_000], async |n| {
        folding(n, n, false).await
    })
    .await?;
    compare("the same, if their read set leaves it out", [500, 5_000], async |n| {
        folding(n, n, true).await
    })
    .await?;
    compare("fields", [20, 200], async |n| {
        if n == 20 { twenty_fields().await } else { two_hundred_fields().await }
    })
    .await?;
    compare("nodes built and audited, in layers", [100, 1_000], build).await?;
    compare("nodes refused, all parallel", [100, 1_000], refuse).await?;
    compare("fan-out of tasks that wait, on SQLite", [1_000, 10_000], async |n| {
        Ok(durable(fan_out(n, true)?, n, 1).await?[0])
    })
    .await?;
    compare("steps of history, on SQLite", [2_000, 20_000], async |n| {
        Ok(durable(history(n)?, n, 1).await?[0])
    })
    .await?;
    compare("steps of a thread reopened", [2_000, 20_000], async |n| {
        Ok(durable(history(n)?, n, 1).await?[1])
    })
    .await?;
    compare("threads of 100 steps at once, on one file", [1, 100], async |n| {
        Ok(durable(history(100)?, 100, n).await?[0])
    })
    .await
}
