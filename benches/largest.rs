//! Builds and audits graphs of the most nodes that are allowed, in the shapes that cost most:
//! `cargo bench --bench largest [-- SHAPE...]`.

use std::time::Instant;

use peak_alloc::PeakAlloc;
use state_core::GraphBuilder;
use state_core::prelude::*;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const NODES: usize = 5_000;

#[derive(State, Clone, Default)]
struct Work {
    /// Plain, and written by every node, so that every check has the most to do.
    value: usize,
    #[reducer(reports)]
    #[state(opened_by = START)]
    reports: Reports<u8>,
}

type Builder = GraphBuilder<Work>;
type Shape = fn() -> Builder;

fn name(node: usize) -> String {
    if node < NODES { format!("n{node}") } else { END.into() }
}

fn writers() -> Builder {
    (0..NODES).fold(Graph::builder(), |graph, node| {
        graph.node_reading(name(node), async |_: Reads<work::Value>, _| Ok(work::Value(1)))
    })
}

fn each(graph: Builder, add: impl Fn(Builder, usize) -> Builder) -> Builder {
    (0..NODES).fold(graph, add)
}

fn chain(graph: Builder) -> Builder {
    each(graph.edge(START, name(0)), |graph, node| graph.edge(name(node), name(node + 1)))
}

fn parallel(graph: Builder) -> Builder {
    each(graph, |graph, node| graph.edge(START, name(node)).edge(name(node), END))
}

fn deferred(graph: Builder) -> Builder {
    each(graph, |graph, node| graph.defer(name(node)))
}

/// Each node joins `sources` of the layer before it.
fn layers(width: usize, sources: usize) -> Builder {
    each(writers(), |graph, node| {
        let graph = if node + width < NODES { graph } else { graph.edge(name(node), END) };
        match (node - node % width).checked_sub(width) {
            Some(layer) => {
                graph.join((0..sources).map(|at| name(layer + (node + at) % width)), name(node))
            }
            None => graph.edge(START, name(node)),
        }
    })
}

/// Nine more links from each node, to anywhere.
fn tangle(link: fn(Builder, usize, [String; 9]) -> Builder) -> Builder {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..NODES - 1).fold(chain(writers()), |graph, node| {
        link(graph, node, std::array::from_fn(|_| name(rng.usize(..NODES))))
    })
}

/// Two loops of different lengths, so that each node of one meets each of the other.
fn rings() -> Builder {
    let graph = writers().edge(START, name(0)).edge(START, name(2_499));
    each(graph, |graph, node| match node {
        2_498 => graph.route(name(node), [name(0), END.into()], |_| END),
        4_999 => graph.route(name(node), [name(2_499), END.into()], |_| END),
        _ => graph.edge(name(node), name(node + 1)),
    })
}

fn maps() -> Builder {
    (0..NODES).step_by(2).fold(Graph::builder().edge(START, name(0)), |graph, node| {
        let graph = graph.node(name(node), async |_, _| Ok(work::Value(1)));
        let graph = graph.worker(name(node + 1), async |_: u8, _| Ok(()));
        graph.map(name(node), |_| [0_u8], name(node + 1), name(node + 2))
    })
}

fn reporters() -> Builder {
    chain(each(Graph::builder(), |graph, node| {
        graph.node(name(node), async |_, _| Ok(work::Reports(0))).edge(START, name(node))
    }))
}

fn edges(graph: Builder, node: usize, targets: [String; 9]) -> Builder {
    targets.iter().fold(graph, |graph, to| graph.edge(name(node), to))
}

fn main() {
    let shapes: [(&str, Shape); 14] = [
        ("a chain", || chain(writers())),
        ("a chain of deferred nodes", || deferred(chain(writers()))),
        ("a chain of maps", maps),
        ("a chain of reporters", reporters),
        ("all parallel", || parallel(writers())),
        ("all parallel and deferred", || deferred(parallel(writers()))),
        ("layers of 10, fully joined", || layers(10, 10)),
        ("layers of 10, each joining 9", || layers(10, 9)),
        ("layers of 1,000, each joining 10", || layers(1_000, 10)),
        ("two loops", rings),
        ("random edges", || tangle(edges)),
        ("random edges, all deferred", || deferred(tangle(edges))),
        ("random routers", || {
            tangle(|graph, node, targets| graph.route(name(node), targets, |_| END))
        }),
        ("random joins, all deferred", || {
            deferred(tangle(|graph, node, from| graph.join(from, name(node))))
        }),
    ];
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|arg| !arg.starts_with('-')));
    println!(
        "| Shape | `build()` | Its peak heap | `audit()` | Following a label |\n|---|--:|--:|--:|--:|"
    );
    for (shape, graph) in shapes {
        if !wanted.is_empty() && !wanted.iter().any(|part| shape.contains(part)) {
            continue;
        }
        let labelled = graph().untrusted(name(0)).secret(name(0)).privileged(name(NODES - 1));
        let started = Instant::now();
        // This resolves the wiring and checks both labels, so it bounds what they add to `build()`.
        labelled.description().spread(state_core::Label::Untrusted, &Default::default());
        let followed = started.elapsed();
        drop(labelled);

        let graph = graph();
        let description = graph.description().clone();
        HEAP.reset_peak_usage();
        let started = Instant::now();
        let findings = graph.build().err().into_iter().flat_map(|error| error.findings);
        let (built, heap) = (started.elapsed(), HEAP.peak_usage_as_mb());
        for finding in findings {
            assert_ne!(finding.rule, state_core::Rule::Wiring, "{finding}");
        }
        let started = Instant::now();
        description.audit();
        println!(
            "| {shape} | {built:.1?} | {heap:.0} MB | {:.1?} | {followed:.1?} |",
            started.elapsed()
        );
    }
}
