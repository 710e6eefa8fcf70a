//! Where `build()` says that a label can go in random, seeded graphs, against where their runs take it.
//!
//! Each value carries its label through the run. A choice has no value to carry one, so each graph also
//! runs on several texts, and a node that sees any difference between them has been reached.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use state_core::{Label, ReadSet, Writes};

use crate::kit::*;

/// A hash of all that went into it, and whether any of that was labelled.
type Tracked = (u32, bool);

#[derive(State, Clone, Debug, Default)]
struct Case {
    #[state(untrusted, secret)]
    text: u32,
    #[reducer(union)]
    a: BTreeSet<Tracked>,
    #[reducer(union)]
    b: BTreeSet<Tracked>,
    #[reducer(union)]
    c: BTreeSet<Tracked>,
}

fn hash(value: impl Hash) -> u32 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish() as u32
}

fn tracked(values: &BTreeSet<Tracked>) -> Tracked {
    (hash(values), values.iter().any(|(_, is_labelled)| *is_labelled))
}

/// What each node and router has seen, and the trusted luck that they decide with.
#[derive(Clone, Default)]
struct Notes(Arc<Mutex<(u32, SeenBy)>>);

type SeenBy = BTreeMap<String, Vec<Tracked>>;

impl Notes {
    fn see(&self, who: &str, seen: Tracked) -> Tracked {
        let (luck, notes) = &mut *self.0.lock().unwrap();
        let own = notes.entry(who.into()).or_default();
        own.push(seen);
        (hash((*luck, who, own.len(), seen.0)), seen.1)
    }
}

#[derive(Clone)]
struct Body {
    name: String,
    notes: Notes,
    clears: bool,
    can_fail: bool,
}

impl Body {
    fn run<W>(&self, seen: Tracked, write: fn(Tracked) -> W) -> NodeResult<Option<W>> {
        let made = self.notes.see(&self.name, seen);
        if self.can_fail && made.0.is_multiple_of(2) {
            return Err(json!(made).to_string().into());
        }
        Ok((!self.clears).then(|| write(made)))
    }
}

/// Calls a function with a random way to read the state.
macro_rules! reading {
    ($rng:expr, $function:ident($($argument:expr),*)) => {
        match $rng.u8(..9) {
            0 => $function($($argument,)* |seen: Reads<case::Text, Case>| (*seen.text(), true)),
            1 => $function($($argument,)* |seen: Reads<case::A, Case>| tracked(seen.a())),
            2 => $function($($argument,)* |seen: Reads<case::B, Case>| tracked(seen.b())),
            3 => $function($($argument,)* |seen: Reads<case::C, Case>| tracked(seen.c())),
            _ => $function($($argument,)* |_: Reads<(), Case>| (0, false)),
        }
    };
}

type Builder = GraphBuilder<Case>;
type Look<R> = fn(Reads<R, Case>) -> Tracked;

fn node<R: ReadSet<Case, String>>(graph: Builder, body: Body, field: u8, look: Look<R>) -> Builder {
    fn add<R: ReadSet<Case, String>, W: Writes<Case, String> + Send>(
        graph: Builder,
        body: Body,
        look: Look<R>,
        write: fn(Tracked) -> W,
    ) -> Builder {
        graph.node_reading(body.name.clone(), move |seen, _| ready(body.run(look(seen), write)))
    }
    match field {
        0 => add(graph, body, look, case::A),
        1 => add(graph, body, look, case::B),
        2 => add(graph, body, look, case::C),
        _ => add(graph, body, look, drop),
    }
}

fn router<R: ReadSet<Case, String>>(
    graph: Builder,
    notes: Notes,
    from: String,
    to: [String; 2],
    many: bool,
    look: Look<R>,
) -> Builder {
    let (name, targets) = (format!("after {from}"), to.clone());
    let pick = move |seen| notes.see(&name, look(seen)).0 as usize;
    match many {
        true => graph.route_many_reading(from, targets, move |seen| {
            to[[0..1, 1..2, 0..2][pick(seen) % 3].clone()].iter().collect()
        }),
        false => graph.route_reading(from, targets, move |seen| to[pick(seen) % 2].clone()),
    }
}

fn map<R: ReadSet<Case, String>>(
    graph: Builder,
    notes: Notes,
    from: String,
    collector: String,
    look: Look<R>,
) -> Builder {
    let body =
        Body { name: format!("w{from}"), notes: notes.clone(), clears: false, can_fail: false };
    let (worker, name) = (body.name.clone(), format!("after {from}"));
    let items = move |seen| {
        let item = notes.see(&name, look(seen));
        vec![item; item.0 as usize % 3]
    };
    graph
        .worker(worker.clone(), move |item, _| ready(body.run(item, case::C)))
        .map_reading(from, items, worker, collector)
}

fn random_graph(rng: &mut Rng, notes: &Notes) -> Builder {
    let names = Vec::from_iter((0..rng.usize(3..9)).map(|n| format!("n{n}")));
    let sources = Vec::from_iter([START.to_owned()].into_iter().chain(names.clone()));
    let mut graph = Graph::builder();
    for (at, from) in sources.iter().cloned().enumerate() {
        let later = |rng: &mut Rng| names.get(at + rng.usize(..3)).cloned().unwrap_or(END.into());
        let next = names.get(at).filter(|_| rng.u8(..5) > 0).cloned().unwrap_or_else(|| later(rng));
        let other =
            if rng.u8(..8) == 0 { names[rng.usize(..names.len())].clone() } else { later(rng) };
        let (kind, clears) = (rng.u8(..16), rng.u8(..8) == 0);
        let body = Body {
            name: from.clone(),
            notes: notes.clone(),
            clears,
            can_fail: kind == 0 && !clears && next != END,
        };
        if at > 0 {
            graph = reading!(rng, node(graph, body.clone(), rng.u8(..6)));
            graph = if clears {
                graph.vouches(&from, "it writes nothing").redacts(&from, "it writes nothing")
            } else {
                graph
            };
            graph = if rng.u8(..10) == 0 { graph.defer(&from) } else { graph };
        }
        graph = match kind {
            0 if at > 0 && body.can_fail => {
                let handler = Body { name: format!("f{from}"), can_fail: false, ..body };
                let graph = graph
                    .fallback(&from, &handler.name)
                    .edge(&handler.name, &next)
                    .edge(&from, &next);
                graph.node_reading(
                    handler.name.clone(),
                    move |_: Reads<(), Case>, cx: NodeContext| {
                        let (_, error) =
                            cx.failures().into_iter().find(|(task, _)| task.node == from).unwrap();
                        ready(handler.run(serde_json::from_str(&error).unwrap(), case::B))
                    },
                )
            }
            0..=5 => graph.edge(&from, next),
            6 | 7 => graph.edge(&from, next).edge(&from, later(rng)),
            8..=12 => reading!(rng, router(graph, notes.clone(), from, [next, other], kind == 12)),
            13 => graph.join([&from, &sources[rng.usize(..=at)]], next),
            _ => reading!(rng, map(graph, notes.clone(), from, next)),
        };
    }
    graph
}

/// What the nodes saw in two runs, of which the second begins with what the first has left. `None` if one fails.
async fn observe(
    graph: &Graph<Case>,
    notes: &Notes,
    luck: u32,
    text: u32,
) -> Option<BTreeMap<String, Vec<Tracked>>> {
    *notes.0.lock().unwrap() = (luck, BTreeMap::new());
    let mut state = Case::default();
    for _ in 0..2 {
        let [a, b, c] = [state.a, state.b, state.c].map(Vec::from_iter).map(Vec::into_iter);
        let kept = (
            Vec::from_iter(a.map(case::A)),
            Vec::from_iter(b.map(case::B)),
            Vec::from_iter(c.map(case::C)),
        );
        state = graph.invoke((case::Text(text), kept)).step_limit(30).await.ok()?;
    }
    let mut seen = std::mem::take(&mut notes.0.lock().unwrap().1);
    seen.retain(|who, _| !who.starts_with("after "));
    Some(seen)
}

/// The nodes that the text has reached. `None` if hardly a run ends well.
async fn really_reached(
    graph: &Graph<Case>,
    notes: &Notes,
    effort: u32,
) -> Option<BTreeSet<String>> {
    let (mut reached, mut comparisons) = (BTreeSet::new(), 0);
    for luck in 0..effort {
        let mut first = None;
        for text in 0..4 {
            let Some(seen) = observe(graph, notes, luck, text).await else { continue };
            comparisons += u32::from(first.is_some());
            let first = first.get_or_insert_with(|| seen.clone());
            let has_label = |who: &String| {
                seen.get(who).is_some_and(|values| values.iter().any(|value| value.1))
            };
            reached.extend(
                seen.keys()
                    .chain(first.keys())
                    .filter(|who| has_label(who) || seen.get(*who) != first.get(*who))
                    .cloned(),
            );
        }
    }
    (comparisons >= effort).then_some(reached)
}

#[tokio::test]
async fn no_label_gets_where_the_check_says_that_it_cannot() {
    let seeds = std::env::var("SOUNDNESS_SEEDS").map_or(1_500, |count| count.parse().unwrap());
    let (mut graphs, mut allowed, mut refused, mut falsely_refused) = (0, 0, 0, 0);
    for seed in 0..seeds {
        let notes = Notes::default();
        let builder = || random_graph(&mut Rng::with_seed(seed), &notes);
        let Ok(graph) = builder().build() else { continue };
        let Some(reached) = really_reached(&graph, &notes, 12).await else { continue };
        let spread = graph.description().spread(Label::Untrusted, &BTreeSet::new());
        assert_eq!(spread, graph.description().spread(Label::Secret, &BTreeSet::new()));
        let missed = Vec::from_iter(reached.difference(&spread.readers));
        assert!(
            missed.is_empty(),
            "seed {seed} misses {missed:?}:\n{}",
            json!(graph.description())
        );

        let sink = format!("n{}", seed % 3);
        for marked in [builder().privileged(&sink), builder().discloses(&sink)] {
            assert_eq!(marked.build().is_err(), spread.readers.contains(&sink), "seed {seed}");
        }
        graphs += 1;
        allowed +=
            json!(graph.description())["nodes"].as_array().unwrap().len() - spread.readers.len();
        refused += spread.readers.len();
        falsely_refused += spread.readers.difference(&reached).count();
    }
    println!(
        "{graphs} graphs: {allowed} nodes could be sinks and {refused} could not, of which no run reached {falsely_refused}"
    );
    assert!(
        allowed as u64 > seeds / 2 && refused as u64 > seeds / 2 && falsely_refused * 5 < refused
    );
}
