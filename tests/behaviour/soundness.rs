//! What `build()` and the audit say of random, seeded graphs, against what their runs do.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use state_core::testing::trace;
use state_core::{Audit, Change, EventKind, Name, Writes};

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

type Nothing = Reads<(), Doc>;

/// A node that reads every field, or none.
fn add<N: Name + 'static, W: Writes<Doc, N> + Send>(
    graph: GraphBuilder<Doc>,
    (name, reads): (N, bool),
    body: impl Fn() -> NodeResult<W> + Send + Sync + 'static,
) -> GraphBuilder<Doc> {
    match reads {
        true => graph.node_reading(name, move |_: Reads<(doc::Title, doc::Count, doc::Log)>, _| {
            ready(body())
        }),
        false => graph.node_reading(name, move |_: Nothing, _| ready(body())),
    }
}

/// The first, the second or, if it may choose `many`, both.
fn choose(dice: &Dice, targets: &[String; 2], many: bool) -> Goto {
    targets[[0..1, 1..2, 0..2][dice.lock().unwrap().usize(..2 + usize::from(many))].clone()]
        .iter()
        .collect()
}

fn random_graph(rng: &mut Rng, dice: &Dice) -> GraphBuilder<Doc> {
    let names = Vec::from_iter((0..rng.usize(3..9)).map(|n| format!("n{n}")));
    let mut graph = Graph::<Doc>::builder();
    let mut self_routed = Vec::new();
    for (at, name) in names.iter().enumerate() {
        let (name, dice) = (name.clone(), dice.clone());
        let (falls_back, reads) = (rng.u8(..10) == 0 && at + 1 < names.len(), rng.u8(..3) == 0);
        let luck = dice.clone();
        let works = move || match falls_back && luck.lock().unwrap().u8(..3) == 0 {
            true => NodeResult::Err("it fails".into()),
            false => Ok(()),
        };
        if falls_back {
            graph = graph.fallback(&name, &names[rng.usize(at + 1..names.len())]);
        }
        if rng.u8(..7) == 0 {
            graph = graph.defer(&name);
        }
        graph = match rng.u8(..10) {
            _ if name == "n2" => {
                add(graph, (doc::owner::N2, reads), move || works().and(Ok(doc::reset::Log)))
            }
            7 => add(graph, (name, reads), move || works().and(Ok(doc::Log(0)))),
            8 | 9 => {
                let target = |offset: usize| names.get(at + offset).cloned().unwrap_or(END.into());
                let (targets, many) = ([target(1), target(rng.usize(..4))], rng.bool());
                self_routed.push(name.clone());
                graph = if many {
                    graph.goto_many(&name, &targets)
                } else {
                    graph.goto(&name, &targets)
                };
                add(graph, (name, reads), move || {
                    works().and(Ok((doc::Count(2), choose(&dice, &targets, many))))
                })
            }
            0 | 1 => add(graph, (name, reads), move || works().and(Ok(doc::Title(String::new())))),
            2 | 3 => add(graph, (name, reads), move || works().and(Ok(doc::Count(1)))),
            _ => add(graph, (name, reads), works),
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
        let other = targets[1].clone();
        graph = match rng.u8(..12) {
            0..=2 => graph.edge(&from, next),
            3 | 4 => graph.edge(&from, next).edge(&from, target(rng)),
            5..=7 => graph.route_reading(&from, targets.clone(), move |_: Nothing| {
                targets[dice.lock().unwrap().usize(..2)].clone()
            }),
            8 => graph.route_many_reading(&from, targets.clone(), move |_: Nothing| {
                choose(&dice, &targets, true)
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
                let (luck, mut mapper) = (dice.clone(), from.clone());
                if rng.u8(..3) == 0 {
                    mapper = format!("m{from}");
                    let targets = [mapper.clone(), targets[1].clone()];
                    let pick = move |_: Nothing| targets[luck.lock().unwrap().usize(..2)].clone();
                    graph = graph.route_reading(&from, [&mapper, &other], pick);
                }
                graph.map_reading(
                    mapper,
                    move |_: Nothing| 0..dice.lock().unwrap().u8(..4),
                    worker,
                    next,
                )
            }
        };
    }
    graph
}

fn seeds() -> u64 {
    std::env::var("SOUNDNESS_SEEDS").map_or(6_000, |count| count.parse().unwrap())
}

/// A graph whose wiring is in order, built whatever its hazards, and what the audit says of it.
fn built_anyway(seed: u64) -> Option<(Graph<Doc>, Audit)> {
    let graph = random_graph(&mut Rng::with_seed(seed), &Dice::new(Rng::with_seed(seed).into()));
    let waived = FIELDS
        .iter()
        .fold(graph, |graph, field| graph.waive(Rule::ParallelWriters, field, "to try"));
    let graph = waived.waive(Rule::SecondWriter, "title", "to try").build().ok()?;
    let audit = graph.audit();
    Some((graph, audit))
}

#[tokio::test]
async fn a_graph_is_refused_if_and_only_if_a_run_can_lose_a_write() {
    let (mut contested, mut rightly_refused, mut wrongly_refused) =
        (0, [0; FIELDS.len()], Vec::new());
    'seeds: for seed in 0..seeds() {
        let Some((graph, Audit { waived: refusals, fields, .. })) = built_anyway(seed) else {
            continue;
        };
        contested += u64::from(
            refusals.is_empty() && fields[..2].iter().any(|field| field.writers.len() > 1),
        );
        for _ in 0..if refusals.is_empty() { 12 } else { 5_000 } {
            if let Err(Error::Conflict { field, .. } | Error::SecondWriter { field, .. }) =
                graph.invoke(()).step_limit(24).await
            {
                let foreseen =
                    refusals.iter().any(|finding| finding.field.as_ref() == Some(&field));
                assert!(
                    foreseen,
                    "seed {seed} lost a write to `{field}`:\n{}",
                    graph.description().mermaid()
                );
                rightly_refused[FIELDS.iter().position(|name| *name == field).unwrap()] += 1;
                continue 'seeds;
            }
        }
        wrongly_refused.extend((!refusals.is_empty()).then_some(seed));
    }
    println!("{contested} contested graphs built, and {rightly_refused:?} were rightly refused");
    assert_eq!(wrongly_refused, [0; 0]);
    // Otherwise the graphs would be too tame, or too wild, to show anything.
    assert!(contested > seeds() / 80 && rightly_refused.iter().all(|&count| count > seeds() / 400));
}

/// By step: the nodes that ran, and each write as its field, its node and whether it erased.
type Steps = BTreeMap<u64, (Vec<String>, Vec<(String, String, bool)>)>;

/// The steps of a run that ended well.
async fn steps_of_a_run(graph: &Graph<Doc>) -> Option<Steps> {
    let (trace, mut steps) = (trace(graph.invoke(()).step_limit(16).stream()).await, Steps::new());
    for event in trace.events {
        let (ran, writes) = steps.entry(event.step).or_default();
        match event.kind {
            EventKind::TaskStarted { task, .. } => ran.push(task.node),
            EventKind::Write(effect) => writes.push((
                effect.field,
                effect.by.node,
                !matches!(effect.change, Change::Append(_)),
            )),
            _ => {}
        }
    }
    trace.result.is_ok().then_some(steps)
}

/// Holds what one run did with a field against the audit, and returns the rules that it tried.
fn check_reads(audit: &Audit, field: usize, steps: &Steps) -> Result<Vec<Rule>, String> {
    let (state_core::FieldAudit { name, readers, writers, .. }, mut tried) =
        (&audit.fields[field], Vec::new());
    let named = |rule: Rule| {
        let mut found = audit.warnings.iter();
        found
            .find(|finding| finding.rule == rule && finding.field.as_ref() == Some(name))
            .map_or(&[][..], |finding| &finding.nodes)
    };
    let mut expect = |rule: Rule, holds: bool| {
        tried.push(rule);
        if holds { Ok(()) } else { Err(format!("{rule} is wrong about `{name}`")) }
    };
    // The nodes whose writes the field holds.
    let (mut held, unread) = (BTreeSet::new(), named(Rule::UnreadWrite).first());
    for (ran, writes) in steps.values() {
        let writes = Vec::from_iter(writes.iter().filter(|(field, ..)| field == name));
        for reader in ran.iter().filter(|node| readers.contains(node)) {
            if writes.iter().any(|(_, writer, _)| writer != reader) {
                expect(Rule::EarlyRead, named(Rule::EarlyRead).contains(reader))?;
            }
            if named(Rule::UnwrittenRead).contains(reader) {
                expect(Rule::UnwrittenRead, held.is_empty())?;
            } else if name == "title"
                && held.is_empty()
                && !writers.is_empty()
                && !writers.contains(reader)
            {
                expect(Rule::StaleRead, named(Rule::StaleRead).contains(reader))?;
            }
            unread.map_or(Ok(()), |writer| expect(Rule::UnreadWrite, !held.contains(writer)))?;
        }
        for (_, writer, erases) in writes {
            held.retain(|_| !erases);
            held.insert(writer);
        }
    }
    unread.map_or(Ok(()), |writer| expect(Rule::UnreadWrite, !held.contains(writer)))?;
    Ok(tried)
}

#[tokio::test]
async fn the_audit_misses_no_early_or_stale_read_and_is_right_about_what_is_unwritten_or_unread() {
    let mut tried = std::collections::HashMap::<Rule, u64>::new();
    for seed in 0..seeds() {
        let Some((graph, audit)) = built_anyway(seed) else { continue };
        for _ in 0..4 {
            let Some(steps) = steps_of_a_run(&graph).await else { continue };
            for field in 0..FIELDS.len() {
                let rules = check_reads(&audit, field, &steps);
                let rules = rules.unwrap_or_else(|why| {
                    panic!("seed {seed}: {why}\n{audit}\n{steps:?}\n{}", json!(graph.description()))
                });
                rules.into_iter().for_each(|rule| *tried.entry(rule).or_default() += 1);
            }
        }
    }
    assert!(tried.len() == 4 && tried.values().all(|&count| count > seeds() / 100), "{tried:?}");
}

#[derive(State, Clone, Debug, Default)]
#[state(check = is_small)]
struct Drawer {
    /// Each write adds a new number to those that its author saw.
    #[reducer(merge_map)]
    #[state(writers("w0", "w1"))]
    files: BTreeMap<u8, Vec<u64>>,
}

fn is_small(drawer: &Drawer) -> Result<(), &'static str> {
    if drawer.files.values().any(|file| file.len() > 3) {
        Err("a file is too long")
    } else {
        Ok(())
    }
}

#[derive(State, Clone, Debug, Default)]
struct Office {
    #[state(part)]
    drawer: Drawer,
    #[reducer(sum)]
    edits: usize,
}

/// Nodes that send one file to two workers, along routes of any length. `write` makes the workers' write.
fn random_office<W>(
    rng: &mut Rng,
    write: fn(drawer::Files, state_core::Version) -> W,
) -> GraphBuilder<Office>
where
    W: Writes<Office, drawer::owner::W0> + Writes<Office, drawer::owner::W1> + Send,
{
    let edit = move |seen: Option<Vec<u64>>, cx: NodeContext| {
        let longer = [seen.clone().unwrap_or_default(), vec![cx.step()]].concat();
        ready(Ok((
            write(drawer::Files(0, longer), state_core::Version::of(seen.as_ref())),
            office::Edits(1),
        )))
    };
    let mut graph =
        Graph::builder().worker(drawer::owner::W0, edit).worker(drawer::owner::W1, edit);
    let names = [START, "n0", "n1", "n2", "n3", END];
    for at in 0..5 {
        if at > 0 {
            let next = names[rng.usize(at + 1..6)];
            graph = graph
                .node(names[at], async |_, _| Ok(()))
                .edge(names[rng.usize(..at)], names[at])
                .edge(names[at], next);
        }
        if rng.bool() {
            let seen = |seen: Reads<drawer::Files>| [seen.files().get(&0).cloned()];
            graph = graph.map_reading(
                names[at],
                seen,
                ["w0", "w1"][rng.usize(..2)],
                names[rng.usize(at + 1..6)],
            );
        }
    }
    graph
}

#[tokio::test]
async fn a_write_on_an_old_value_is_always_flagged_and_with_a_version_never_committed() {
    let mut seen = BTreeMap::<String, u64>::new();
    let is_whole = |office: &Office| office.drawer.files[&0].len() == office.edits;
    for seed in 0..seeds() {
        let Ok(blind) = random_office(&mut Rng::with_seed(seed), |write, _| write).build() else {
            continue;
        };
        let is_flagged =
            blind.audit().warnings.iter().any(|found| found.rule == Rule::UnorderedWriters);
        let has_lost = blind.invoke(()).await.is_ok_and(|office| !is_whole(&office));
        assert!(
            is_flagged || !has_lost,
            "seed {seed} lost an edit:\n{}",
            blind.description().mermaid()
        );

        let careful =
            random_office(&mut Rng::with_seed(seed), drawer::Files::if_unchanged).build().unwrap();
        let ended = match careful.invoke(()).await {
            Ok(office) => {
                assert!(
                    is_whole(&office) && office.edits <= 3 && !has_lost,
                    "seed {seed}: {office:?}"
                );
                if is_flagged { "flagged" } else { "clean" }.into()
            }
            Err(error) => error.kind(),
        };
        *seen.entry(ended).or_default() += 1;
    }
    println!("{seen:?}");
    for ending in ["clean", "stale_write", "key_conflict", "check_failed"] {
        assert!(seen.contains_key(ending), "no graph came to {ending}: {seen:?}");
    }
}
