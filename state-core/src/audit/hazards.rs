//! Wirings in which a write can be lost, or a private field read. `build()` refuses them.

use super::paths::paths;
use super::{Facts, Finding, involved};
use crate::schema::manifest::Merge;
use crate::schema::name::listed;
use crate::wiring::NodeId;
use crate::wiring::bits::Bits;
use crate::wiring::description::Rule;

const GATHER: &str = "Gather their results in a field with a reducer such as `append`, \
    and give the decision an owner";

pub(super) fn find(facts: &Facts) -> Vec<Finding> {
    let mut found = Vec::new();
    for field in 0..facts.wiring.fields.len() {
        let writers = facts.writers(field);
        let parallel = parallel_writers(facts, field, &writers);
        found.extend(second_writer(facts, field, &writers, parallel.as_ref()));
        found.extend(parallel);
        found.extend(sent_writer(facts, field, &writers));
        found.extend(speakers_at_once(facts, field));
        found.extend(repeated_write(facts, field));
        found.extend(cleared_beside_write(facts, field, &writers));
        found.extend(stray_reporters(facts, field, &writers));
        found.extend(unlisted_readers(facts, field));
    }
    found
}

fn parallel_writers(facts: &Facts, field: usize, writers: &[NodeId]) -> Option<Finding> {
    let spec = &facts.wiring.fields[field];
    let nodes =
        involved(writers, |a, b| spec.merge.is_exclusive() && facts.together().share_a_step(a, b));
    (!nodes.is_empty()).then(|| {
        let message = format!(
            "{} can write `{}` in the same step, and only one write could be kept ({}). {GATHER}",
            listed(facts.wiring.names(nodes.iter().copied())),
            spec.name,
            paths(facts, &nodes),
        );
        facts.finding(Rule::ParallelWriters, Some(field), &nodes, message)
    })
}

fn second_writer(
    facts: &Facts,
    field: usize,
    writers: &[NodeId],
    parallel: Option<&Finding>,
) -> Option<Finding> {
    let spec = &facts.wiring.fields[field];
    let nodes =
        involved(writers, |a, b| spec.merge == Merge::Plain && facts.together().follows(a, b));
    // The same nodes need no second finding, unless the first is waived.
    let reported = parallel.filter(|finding| finding.waiver(facts.description).is_none());
    (nodes.len() > reported.map_or(0, |finding| finding.nodes.len())).then(|| {
        let message = format!(
            "{} can each write the plain field `{}` in one run, so the later would erase the \
             earlier ({}). {GATHER}; or mark it `#[state(overwrite)]` if each write is meant to \
             replace the last",
            listed(facts.wiring.names(nodes.iter().copied())),
            spec.name,
            paths(facts, &nodes),
        );
        facts.finding(Rule::SecondWriter, Some(field), &nodes, message)
    })
}

fn sent_writer(facts: &Facts, field: usize, writers: &[NodeId]) -> Vec<Finding> {
    let spec = &facts.wiring.fields[field];
    let one_per_node = spec.merge.is_exclusive() || spec.merge == Merge::OwnKey;
    let workers = writers.iter().filter(|&&node| {
        let spec = &facts.wiring.nodes[node];
        one_per_node && spec.worker && !spec.recovers && facts.together().share_a_step(node, node)
    });
    let finding = |&worker: &NodeId| {
        let message = format!(
            "the worker `{}` runs once for each Send, so several of its tasks can write `{}` in \
             the same step ({}). {GATHER}",
            facts.wiring.name(worker),
            spec.name,
            paths(facts, &[worker]),
        );
        facts.finding(Rule::ParallelWriters, Some(field), &[worker], message)
    };
    workers.map(finding).collect()
}

/// Each agent would take the other's tool calls for its own, or for ones that were cut off.
fn speakers_at_once(facts: &Facts, field: usize) -> Option<Finding> {
    let (wiring, name) = (facts.wiring, &facts.wiring.fields[field].name);
    let speakers =
        facts.description.nodes.iter().filter(|node| node.speaks_in.as_ref() == Some(name));
    let speakers = Vec::from_iter(speakers.filter_map(|node| wiring.id(&node.name)));
    let nodes = involved(&speakers, |a, b| facts.together().share_a_step(a, b));
    (!nodes.is_empty()).then(|| {
        let message = format!(
            "{} can carry on the conversation `{name}` in the same step, and would mix up their tool \
             calls ({}). Run the agents one after the other, or give each a conversation of its own",
            listed(wiring.names(nodes.iter().copied())),
            paths(facts, &nodes),
        );
        facts.finding(Rule::ParallelWriters, Some(field), &nodes, message)
    })
}

fn repeated_write(facts: &Facts, field: usize) -> Option<Finding> {
    let spec = facts.wiring.fields.get(field).filter(|spec| spec.merge.is_exclusive())?;
    let node = facts.description.nodes.iter().find(|node| node.repeats.contains(&spec.name))?;
    let message = format!(
        "`{}` returns more than one write to `{}`, and only one could be kept; return one",
        node.name, spec.name
    );
    Some(facts.finding(
        Rule::ParallelWriters,
        Some(field),
        facts.wiring.id(&node.name).as_slice(),
        message,
    ))
}

/// A reset, or the opening of a round, would wipe what another task writes in the same step.
fn cleared_beside_write(facts: &Facts, field: usize, writers: &[NodeId]) -> Option<Finding> {
    let (wiring, spec) = (facts.wiring, &facts.wiring.fields[field]);
    let resetter = spec.reset_by.filter(|&node| wiring.nodes[node].resets.has(field));
    let clearer = resetter.or(spec.opened_by)?;
    let beside = |&node: &NodeId| facts.together().share_a_step(clearer, node);
    let own_report = |node: NodeId| node == clearer && spec.opened_by.is_some();
    let rivals = writers.iter().copied().chain(resetter);
    let writer = rivals.into_iter().find(|node| own_report(*node) || beside(node))?;
    let message = format!(
        "`{}` can clear `{}` in the step in which `{}` writes it ({}). Run them one after the other",
        wiring.name(clearer),
        spec.name,
        wiring.name(writer),
        paths(facts, &[clearer, writer]),
    );
    Some(facts.finding(Rule::ParallelWriters, Some(field), &[clearer, writer], message))
}

fn stray_reporters(facts: &Facts, field: usize, writers: &[NodeId]) -> Vec<Finding> {
    let (wiring, spec) = (facts.wiring, &facts.wiring.fields[field]);
    if spec.merge != Merge::Reports {
        return Vec::new();
    }
    let mut links = facts.successors.clone();
    spec.opened_by.iter().for_each(|&opener| links[opener].clear());
    let within_a_round = Bits::closure(&links);
    let finding = |&node: &NodeId| {
        let (name, field_name) = (wiring.name(node), &spec.name);
        let started_by = |opener: NodeId| {
            let targets = wiring.choices_of(opener).flat_map(|choice| &choice.targets);
            wiring.nodes[opener].edges.iter().chain(targets).any(|&target| target == node)
        };
        let message = match spec.opened_by {
            Some(opener) if spec.allowed.is_empty() && !started_by(opener) => format!(
                "`{name}` reports to `{field_name}`, which expects only the tasks that `{}` starts; \
                 start it from there, or list the reporters",
                wiring.name(opener)
            ),
            _ if within_a_round[node].has(node) => format!(
                "`{name}` reports to `{field_name}` in a loop in which no round opens, so its reports \
                 would pile up; name the node that starts each lap in `#[state(opened_by = \"..\")]`"
            ),
            _ => return None,
        };
        Some(facts.finding(Rule::ReportRound, Some(field), &[node], message))
    };
    writers.iter().filter_map(finding).collect()
}

fn unlisted_readers(facts: &Facts, field: usize) -> Option<Finding> {
    let (wiring, spec) = (facts.wiring, &facts.wiring.fields[field]);
    let readers = spec.readers.as_ref()?;
    let sees = |reads: &Option<Bits>| reads.as_ref().is_none_or(|reads| reads.has(field));
    let (mut nodes, mut who) = (Vec::new(), Vec::new());
    for (id, node) in wiring.nodes.iter().enumerate().filter(|(id, _)| !readers.has(*id)) {
        let (own, routed) = (sees(&node.reads), sees(&node.router_reads));
        who.extend(own.then(|| format!("`{}`", node.name)));
        who.extend(routed.then(|| format!("a router or map after `{}`", node.name)));
        nodes.extend((own || routed).then_some(id));
    }
    let message = format!(
        "only {} may read `{}`, but it is open to {}{}; a function that takes the whole state reads \
         every field, so have it take `Reads<..>` instead, or list its node among the `readers`",
        listed(wiring.names(readers.iter())),
        spec.name,
        who[..who.len().min(12)].join(", and to "),
        if who.len() > 12 { ", and to more" } else { "" },
    );
    (!nodes.is_empty()).then(|| facts.finding(Rule::UnlistedReader, Some(field), &nodes, message))
}
