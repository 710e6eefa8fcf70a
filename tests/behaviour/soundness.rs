//! A typed graph that builds never loses a write at run time. The graphs are random, and seeded.

use std::sync::{Arc, Mutex};

use fastrand::Rng;

use crate::kit::*;

type Dice = Arc<Mutex<Rng>>;

#[derive(State, Clone, Debug, Default)]
struct Doc {
    title: String,
    #[state(overwrite)]
    count: u64,
    #[reducer(append)]
    #[state(reset_by = "n2")]
    log: Vec<u8>,
}

const FIELDS: [&str; 3] = ["title", "count", "log"];

fn random_graph(rng: &mut Rng, dice: &Dice) -> GraphBuilder<Doc> {
    let names = Vec::from_iter((0..rng.usize(3..9)).map(|n| format!("n{n}")));
    let mut graph = Graph::<Doc>::builder();
    let mut self_routed = Vec::new();
    let fails = |dice: &Dice| {
        if dice.lock().unwrap().u8(..8) == 0 { Err("it fails".into()) } else { NodeResult::Ok(()) }
    };
    for (at, name) in names.iter().enumerate() {
        let (name, dice) = (name.clone(), dice.clone());
        if rng.u8(..10) == 0 && at + 1 < names.len() {
            graph = graph.fallback(&name, &names[rng.usize(at + 1..names.len())]);
        }
        if rng.u8(..7) == 0 {
            graph = graph.defer(&name);
        }
        graph = match rng.u8(..10) {
            _ if name == "n2" => graph.node(doc::owner::N2, async |_, _| Ok(doc::reset::Log)),
            7 => graph.node(name, async |_, _| Ok(doc::Log(0))),
            8 | 9 => {
                let target = |offset: usize| names.get(at + offset).cloned().unwrap_or(END.into());
                let (targets, many) = ([target(1), target(rng.usize(..4))], rng.bool());
                self_routed.push(name.clone());
                graph = if many {
                    graph.goto_many(&name, &targets)
                } else {
                    graph.goto(&name, &targets)
                };
                graph.node(name, move |_, _| {
                    let first = dice.lock().unwrap().usize(..2);
                    let chosen = &targets[first..if many { 2 } else { first + 1 }];
                    std::future::ready(Ok((doc::Count(2), Goto::from_iter(chosen))))
                })
            }
            0 | 1 => graph.node(name, async |_, _| Ok(doc::Title(String::new()))),
            2 | 3 => graph.node(name, async |_, _| Ok(doc::Count(1))),
            4 => graph.node(name, move |_, _| std::future::ready(fails(&dice))),
            _ => graph.node(name, async |_, _| Ok(())),
        };
    }
    let mut sources = vec![START.to_owned()];
    sources.extend(names.iter().cloned());
    let mut todo = Vec::from_iter(sources.iter().cloned().enumerate());
    while let Some((at, from)) = todo.pop() {
        if self_routed.contains(&from) && rng.u8(..4) > 0 {
            continue;
        }
        let target = |rng: &mut Rng| match rng.u8(..10) {
            0 => names[rng.usize(..names.len())].clone(),
            _ => names.get(at + rng.usize(..3)).cloned().unwrap_or(END.into()),
        };
        // Most links lead on to the next node, or few graphs would be connected.
        let next =
            names.get(at).filter(|_| rng.u8(..4) > 0).cloned().unwrap_or_else(|| target(rng));
        let (targets, dice) = ([next.clone(), target(rng)], dice.clone());
        graph = match rng.u8(..12) {
            0..=2 => graph.edge(&from, next),
            3 | 4 => graph.edge(&from, next).edge(&from, target(rng)),
            5..=7 => graph.route(&from, targets.clone(), move |_| {
                targets[dice.lock().unwrap().usize(..2)].clone()
            }),
            8 => graph.route_many(&from, targets.clone(), move |_| {
                targets[..dice.lock().unwrap().usize(1..3)].iter().collect()
            }),
            9 | 10 => graph.join([&from, &sources[rng.usize(..=at)]], next),
            _ => {
                let worker = format!("w{from}");
                if rng.bool() {
                    todo.push((at, worker.clone()));
                }
                graph = match rng.u8(..8) {
                    0 => {
                        graph.worker(worker.clone(), async |_: u8, _| Ok(doc::Title(String::new())))
                    }
                    1 => graph.worker(worker.clone(), async |_: u8, _| Ok(doc::Count(3))),
                    2..6 => graph.worker(worker.clone(), async |item: u8, _| Ok(doc::Log(item))),
                    _ => graph.worker(worker.clone(), async |_: u8, _| Ok(())),
                };
                graph.map(&from, move |_| 0..dice.lock().unwrap().u8(..3), worker, next)
            }
        };
    }
    graph
}

#[tokio::test]
async fn a_graph_that_builds_never_has_a_conflict_or_a_second_writer() {
    let seeds = std::env::var("SOUNDNESS_SEEDS").map_or(6_000, |count| count.parse().unwrap());
    let (mut contested, mut rightly_refused) = (0, [0; FIELDS.len()]);
    for seed in 0..seeds {
        let dice = Dice::new(Rng::with_seed(seed).into());
        let graph = random_graph(&mut Rng::with_seed(seed), &dice);
        let audit = graph.description().audit();
        let waived = FIELDS
            .iter()
            .fold(graph, |graph, field| graph.waive(Rule::ParallelWriters, field, "to try"));
        let Ok(graph) = waived.waive(Rule::SecondWriter, "title", "to try").build() else {
            continue;
        };
        contested += usize::from(
            audit.errors.is_empty()
                && audit.fields[..2].iter().any(|field| field.writers.len() > 1),
        );
        for _ in 0..12 {
            if let Err(Error::Conflict { field, .. } | Error::SecondWriter { field, .. }) =
                graph.invoke(()).step_limit(16).await
            {
                let foreseen =
                    audit.errors.iter().any(|finding| finding.field.as_ref() == Some(&field));
                assert!(
                    foreseen,
                    "seed {seed} lost a write to `{field}`:\n{}",
                    graph.description().mermaid()
                );
                rightly_refused[FIELDS.iter().position(|name| *name == field).unwrap()] += 1;
                break;
            }
        }
    }
    // Otherwise the graphs would be too tame, or too wild, to show anything.
    assert!(
        contested > seeds as usize / 80 && rightly_refused.iter().all(|&count| count > seeds / 400),
        "{contested} {rightly_refused:?}"
    );
}
