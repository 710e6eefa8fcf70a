//! What builds, but may not do what was meant.

use super::{Facts, Finding, involved, reads, unread};
use crate::schema::manifest::Merge;
use crate::schema::name::listed;
use crate::wiring::bits::Bits;
use crate::wiring::description::{Description, FieldSpec, Rule};
use crate::wiring::laps::forward_links;
use crate::wiring::{Field, INPUT, NodeId};

/// What the manifest alone shows.
pub(super) fn fields(description: &Description) -> Vec<Finding> {
    let findings = description.fields.iter().flat_map(|field| {
        let warnings = doubtful_reducer(field).into_iter().chain(nested_state(field));
        warnings.map(|(rule, message)| Finding {
            rule,
            field: Some(field.name.clone()),
            ..Finding::wiring(Vec::new(), message)
        })
    });
    findings.collect()
}

fn doubtful_reducer(field: &FieldSpec) -> Option<(Rule, String)> {
    let name = &field.name;
    match field.merge {
        Merge::LastWriteWins => Some((
            Rule::LossyReducer,
            format!(
                "`{name}` keeps only the last write of a step (\"{}\"); if the others matter, \
                 gather them and give the decision an owner",
                field.reason.as_deref().unwrap_or_default()
            ),
        )),
        Merge::Custom => Some((
            Rule::CustomReducer,
            format!(
                "`{name}` has a custom reducer, which may lose writes, and which a thread stores \
                 whole at each step that writes it; check it with `testing::order_test`"
            ),
        )),
        _ => None,
    }
}

fn nested_state(field: &FieldSpec) -> Option<(Rule, String)> {
    let message = format!(
        "`{}` holds the state `{}` as a plain value, so that state's owners, reducers and checks do \
         not apply; give it a field with `#[state(part)]`, or `waive` this if it is only a copy",
        field.name,
        field.holds.as_ref()?
    );
    Some((Rule::NestedState, message))
}

pub(super) fn find(facts: &Facts) -> Vec<Finding> {
    let forward = forward_links(&facts.successors);
    let (later, mut found) = (Bits::closure(&forward), Vec::new());
    silent_owners(facts, &mut found);
    repeated_writes(facts, &mut found);
    (1..facts.wiring.nodes.len()).for_each(|node| node_habits(facts, node, &mut found));
    uneven_branches(facts, &forward, &later, &mut found);
    unordered_writers(facts, &later, &mut found);
    late_reports(facts, &later, &mut found);
    if facts.wiring.declares_reads {
        found.extend(reads::find(facts, &later));
        found.extend(unread::find(facts));
    }
    found
}

fn silent_owners(facts: &Facts, found: &mut Vec<Finding>) {
    let wiring = facts.wiring;
    // A listed writer may write, and nothing counts on it to.
    let counts_on =
        |(_, field): &(usize, &Field)| matches!(field.merge, Merge::Owned | Merge::Reports);
    for (index, field) in wiring.fields.iter().enumerate().filter(counts_on) {
        for &id in field.allowed.iter().filter(|&&id| id != INPUT) {
            let node = &wiring.nodes[id];
            if !node.untyped && !node.writes.has(index) {
                let message = format!(
                    "`{}` counts on `{}`, whose return type has no write to it; return one",
                    field.name, node.name
                );
                found.push(facts.finding(Rule::SilentOwner, Some(index), &[id], message));
            }
        }
    }
}

fn repeated_writes(facts: &Facts, found: &mut Vec<Finding>) {
    for (index, field) in
        facts.wiring.fields.iter().enumerate().filter(|(_, f)| f.merge.is_exclusive())
    {
        for node in facts.description.nodes.iter().filter(|n| n.may_repeat.contains(&field.name)) {
            let message = format!(
                "one result of `{}` can hold several writes to `{}`, which the commit refuses; \
                 return one, or an `Option` of one",
                node.name, field.name
            );
            let id = facts.wiring.id(&node.name);
            found.push(facts.finding(Rule::RepeatedWrite, Some(index), id.as_slice(), message));
        }
    }
}

fn node_habits(facts: &Facts, id: NodeId, found: &mut Vec<Finding>) {
    let (wiring, node) = (facts.wiring, &facts.wiring.nodes[id]);
    let name = &node.name;
    let mut warn =
        |rule: Rule, message: String| found.push(facts.finding(rule, None, &[id], message));
    if node.untyped {
        warn(
            Rule::UntypedNode,
            format!(
                "`{name}` returns an `Update`, so the audit cannot vouch for its writes and only the \
             commit checks them; return a tuple of `Option`s if you can"
            ),
        );
    }
    let joined = node.arrivals.iter().filter_map(|&(join, _)| wiring.joins[join].target);
    let routed = node.routers.iter().flat_map(|&router| &wiring.choices[router].targets);
    let fixed: Bits = node.edges.iter().chain(routed).copied().chain(joined).collect();
    let fixed = wiring.names(fixed.iter());
    if node.goto.is_some() && !fixed.is_empty() {
        warn(
            Rule::GotoBesideEdge,
            format!(
                "`{name}` goes on to {} as well as to wherever its `Goto` says; \
             if it should choose, make those `goto` targets",
                listed(&fixed)
            ),
        );
    }
    let sent = wiring.choices.iter().any(|choice| !choice.is_map && choice.targets.contains(&id));
    if node.worker && sent && !fixed.is_empty() {
        warn(
            Rule::SendWithoutCollector,
            format!(
                "when the worker `{name}` is sent no items, {} will not run; use `map`, \
             whose collector runs once for any count",
                listed(&fixed)
            ),
        );
    }
}

/// A node runs twice if, while it runs, another is on its way to trigger it.
fn uneven_branches(facts: &Facts, forward: &[Bits], later: &[Bits], found: &mut Vec<Finding>) {
    let wiring = facts.wiring;
    let meets = |id: NodeId| forward.iter().filter(|targets| targets.has(id)).count() > 1;
    for (id, node) in wiring.nodes.iter().enumerate().filter(|(id, n)| !n.worker && meets(*id)) {
        let beside = facts.together().beside(id);
        if let Some(late) = beside.iter().find(|&other| later[other].has(id)) {
            let message = format!(
                "`{}` can run twice: once for a short branch, and again when the branch through \
                 `{}` arrives; use `join`, or `defer` it",
                node.name,
                wiring.name(late)
            );
            found.push(facts.finding(Rule::RunsTwice, None, &[id, late], message));
        }
    }
}

fn late_reports(facts: &Facts, later: &[Bits], found: &mut Vec<Finding>) {
    let wiring = facts.wiring;
    for (index, field) in wiring.fields.iter().enumerate() {
        let Some(opener) = field.opened_by else { continue };
        let beside = facts.together().beside(opener);
        let reporter = |slow: NodeId| {
            later[slow].iter().find(|&node| wiring.reports_to(node, index)).map(|node| (slow, node))
        };
        let mut overtaken = beside.iter().filter(|&node| field.in_round.has(node));
        if let Some((slow, reporter)) = overtaken.find_map(reporter) {
            let message = format!(
                "`{}` can open another round of `{}` while the branch through `{}` is still on its \
                 way to `{}`, whose report is then late and does not count; `join` the reporters \
                 before the loop goes round",
                wiring.name(opener),
                field.name,
                wiring.name(slow),
                wiring.name(reporter)
            );
            found.push(facts.finding(Rule::LateReport, Some(index), &[opener, reporter], message));
        }
    }
}

fn unordered_writers(facts: &Facts, later: &[Bits], found: &mut Vec<Finding>) {
    let wiring = facts.wiring;
    let mut overtaking: Vec<Option<Bits>> = vec![None; wiring.nodes.len()];
    for (index, field) in wiring.fields.iter().enumerate() {
        let what = match field.merge {
            Merge::Overwrite => "value",
            Merge::MergeMap => "key",
            Merge::ById => "item",
            _ => continue,
        };
        let writers = facts.writers(index);
        // What can run in a later step than a writer, on a branch beside it.
        for &writer in writers.iter().filter(|_| writers.len() > 1) {
            overtaking[writer].get_or_insert_with(|| {
                let mut nodes = Bits::default();
                let beside = facts.together().beside(writer);
                beside.iter().for_each(|other| nodes.add_all(&later[other]));
                nodes.add_all(
                    &beside.iter().filter(|&o| !facts.together().share_a_step(writer, o)).collect(),
                );
                nodes.without(&later[writer])
            });
        }
        let is_blind = |node: NodeId| !wiring.nodes[node].versioned.has(index);
        let nodes = involved(&writers, |a, b| {
            overtaking[a].as_ref().is_some_and(|nodes| nodes.has(b))
                && !later[b].has(a)
                && is_blind(b)
        });
        if nodes.is_empty() {
            let workers =
                writers.iter().filter(|&&node| wiring.nodes[node].worker && is_blind(node));
            let late =
                workers.filter_map(|&worker| sent_too_early(facts, later, index, worker, &writers));
            found.extend(late.take(1));
        } else {
            let message = format!(
                "{} are on separate branches, so whichever runs in the later step can replace the \
                 other's {what} in `{}`; order them, or give each a field or a key of its own",
                listed(wiring.names(nodes.iter().copied())),
                field.name
            );
            found.push(facts.finding(Rule::UnorderedWriters, Some(index), &nodes, message));
        }
    }
}

/// A worker does not read the state, so it cannot see what is written while its argument is on its way.
fn sent_too_early(
    facts: &Facts,
    later: &[Bits],
    field: usize,
    worker: NodeId,
    writers: &[NodeId],
) -> Option<Finding> {
    let (wiring, together) = (facts.wiring, facts.together());
    let sends =
        |node: NodeId| wiring.choices_of(node).any(|choice| choice.targets.contains(&worker));
    let (writer, other) = writers.iter().find_map(|&writer| {
        let misses_it = |&other: &NodeId| {
            other != writer
                && (writer == worker
                    && later[other].has(worker)
                    && !facts.only_collects(other, worker)
                    || sends(other) && together.share_a_step(writer, other))
        };
        together.beside(writer).iter().find(misses_it).map(|other| (writer, other))
    })?;
    let name = &wiring.fields[field].name;
    let message = format!(
        "the worker `{}` can get its argument by way of `{}` while `{}` is writing `{name}`, and then \
         replace a value that it never saw; order the two routes, or say with `if_unchanged` which \
         version its write rests on",
        wiring.name(worker),
        wiring.name(other),
        wiring.name(writer),
    );
    Some(facts.finding(Rule::UnorderedWriters, Some(field), &[worker, other], message))
}
