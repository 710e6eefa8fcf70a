//! Faults in the wiring itself: names, links that cannot work, and nodes that are cut off.

use std::collections::HashSet;

use super::Finding;
use crate::schema::manifest::is_within;
use crate::schema::name::{END, EVERY_NODE, START, did_you_mean};
use crate::wiring::bits::Bits;
use crate::wiring::description::{Description, Link, Mark, MigrationSpec};
use crate::wiring::{INPUT, Wiring};

struct Faults<'a> {
    description: &'a Description,
    wiring: &'a Wiring,
    /// The names of the maps that a router or a `goto` can choose.
    chosen_maps: HashSet<&'a String>,
    found: Vec<Finding>,
}

pub(super) fn faults(description: &Description, wiring: &Wiring) -> Vec<Finding> {
    let maps = wiring.choices.iter().flat_map(|choice| &choice.maps);
    let chosen_maps = maps.map(|(name, _)| name).collect();
    let mut faults = Faults { description, wiring, chosen_maps, found: Vec::new() };
    faults.names();
    description.links.iter().for_each(|link| faults.link(link));
    faults.declarations();
    faults.manifest();
    faults.waivers_and_migrations();
    faults.connections();
    let mut seen = HashSet::new();
    faults.found.retain(|finding| seen.insert(finding.message.clone()));
    faults.found
}

impl Faults<'_> {
    fn add(&mut self, node: &str, message: String) {
        self.found.push(Finding::wiring(vec![node.into()], message));
    }

    /// Reports a name that no node has. `role` says where it was used.
    fn known(&mut self, name: &str, role: impl FnOnce() -> String) {
        if self.wiring.id(name).is_none() {
            // Past a screenful, suggestions cost more than they help.
            let nodes = self.wiring.nodes.iter().filter(|_| self.found.len() < 100);
            let mut hint = did_you_mean(name, nodes.map(|node| &*node.name));
            if hint.is_empty() {
                hint = "; add it with `node`".into();
            }
            self.add(name, format!("{} `{name}`, which is not a node of the graph{hint}", role()));
        }
    }

    fn is_worker(&self, name: &str) -> bool {
        self.wiring.id(name).is_some_and(|id| self.wiring.nodes[id].worker)
    }

    fn names(&mut self) {
        let mut seen = HashSet::new();
        for name in self.description.nodes.iter().map(|node| &node.name) {
            if [START, END, EVERY_NODE].contains(&name.as_str()) {
                self.add(name, format!("the name `{name}` is reserved; rename the node"));
            } else if name.trim().is_empty() {
                self.add(name, "a node's name is empty; name it".into());
            } else if !seen.insert(name) {
                self.add(name, format!("two nodes are named `{name}`; rename one"));
            }
        }
    }

    fn link(&mut self, link: &Link) {
        let (kind, sources) = (link.kind(), link.sources());
        let from = sources.first().map_or("any node", |from| from);
        for source in sources {
            if source == END {
                self.add(source, format!("nothing follows `END`; remove the {kind} from it"));
            } else if !self.chosen_maps.contains(source) {
                self.known(source, || format!("the {kind} starts at"));
            }
        }
        self.chosen_map(link);
        for target in link.targets() {
            if target == START {
                self.add(from, format!("the {kind} from `{from}` leads to `START`; name a node"));
            }
            if self.chosen_maps.contains(target) {
                continue;
            }
            self.known(target, || format!("the {kind} from `{from}` leads to"));
            let may_send = match link {
                Link::Route { many, .. } | Link::Goto { many, .. } => *many,
                Link::Map { collector, .. } => target != collector,
                _ => false,
            };
            if self.is_worker(target) && !may_send {
                let message = format!(
                    "the {kind} from `{from}` cannot give the worker `{target}` an argument; \
                     use `map`, or a Send from `route_many` or `goto_many`"
                );
                self.add(target, message);
            }
        }
        let problem = match link {
            Link::Join { from, to } if from.is_empty() => {
                format!("the join into `{to}` has no sources; list them")
            }
            Link::Route { targets, .. } | Link::Goto { targets, .. } if targets.is_empty() => {
                format!("the {kind} from `{from}` has no targets; list them, `END` included")
            }
            Link::Goto { from, .. } | Link::Fallback { from: Some(from), .. } if from == START => {
                format!("`START` is no node, so it has no {kind}; use `route`")
            }
            Link::Fallback { to, .. } if to == END => {
                format!("a fallback to `END` would hide the failure of `{from}`; name a node")
            }
            Link::Map { worker, .. }
                if worker == END
                    || self.wiring.id(worker).is_some_and(|id| !self.wiring.nodes[id].worker) =>
            {
                format!("the map from `{from}` sends items to `{worker}`; add that with `worker`")
            }
            _ => return,
        };
        self.add(from, problem);
    }

    /// A map's own name is no node, so only a choice can lead to it, and only the map from it.
    fn chosen_map(&mut self, link: &Link) {
        let (is_choice, is_map) = (
            matches!(link, Link::Route { .. } | Link::Goto { .. }),
            matches!(link, Link::Map { .. }),
        );
        let sources = link.sources().iter().filter(|_| !is_map);
        let mut misused = sources.chain(link.targets().filter(|_| !is_choice));
        if let Some(name) = misused.find(|name| self.chosen_maps.contains(name)) {
            let message = format!(
                "`{name}` names a map and not a node, so this {} cannot start or end there; \
                 link to the map from a router, and on from its collector",
                link.kind()
            );
            self.add(name, message);
        }
    }

    fn declarations(&mut self) {
        let mut seen = HashSet::new();
        for link in &self.description.links {
            let from = link.sources().first().map_or("any node", |from| from);
            let single = matches!(link, Link::Goto { .. } | Link::Fallback { .. })
                || link.sources().iter().any(|name| self.chosen_maps.contains(name));
            if single && !seen.insert((link.kind(), from)) {
                self.add(from, format!("`{from}` has a {} declared twice; keep one", link.kind()));
            }
        }
        for node in &self.description.nodes {
            let name = &node.name;
            match (node.goto, seen.contains(&("goto", name))) {
                (true, false) => self.add(name, format!("`{name}` returns a `Goto`; declare its targets with `goto`")),
                (false, true) => self.add(name, format!("`{name}` has `goto` targets, but returns no `Goto`; return one, or use `edge`")),
                _ => {}
            }
        }
        for subgraph in &self.description.subgraphs {
            let role = || format!("the subgraph `{}` is declared for", subgraph.graph.state);
            subgraph.callers.iter().for_each(|caller| self.known(caller, role));
        }
        for (mark, name) in &self.description.marks {
            self.known(name, || "a deferral, an optional branch or a breakpoint names".into());
            let Some(id) = self.wiring.id(name) else { continue };
            let (node, fields) = (&self.wiring.nodes[id], 0..self.wiring.fields.len());
            let problem = match mark {
                _ if id == INPUT => "is not a node; name the node that it leads to",
                Mark::Defer if node.worker => "is a worker, and Sends cannot be deferred",
                Mark::Optional if node.fallback.is_some() => {
                    "is optional and has a fallback; keep one"
                }
                Mark::Optional if !fields.into_iter().any(|f| self.wiring.reports_to(id, f)) => {
                    "is optional, but writes no `Reports` field, so its failure would be lost; \
                     have it report, or give it a fallback"
                }
                _ => continue,
            };
            self.add(name, format!("`{name}` {problem}"));
        }
    }

    fn manifest(&mut self) {
        let wiring = self.wiring;
        for field in &self.description.fields {
            let before = self.found.len();
            let roles = [
                ("is owned by", field.owner.as_slice()),
                ("may be written by", &field.writers),
                ("is reset by", field.reset_by.as_slice()),
                ("is opened by", field.opened_by.as_slice()),
                ("expects a report from", &field.reporters),
                ("may be read by", &field.readers),
            ];
            for (role, names) in roles {
                for name in names.iter().filter(|name| wiring.holders(name).is_empty()) {
                    self.known(name, || format!("`{}` {role}", field.name));
                }
            }
            let strangers = self.description.nodes.iter().filter(|node| {
                let is_named = |name: &String| {
                    *name == node.name || node.tools.iter().any(|tool| tool.name == *name)
                };
                field.limited_to().next().is_some()
                    && node.writes.contains(&field.name)
                    && !field.limited_to().any(is_named)
            });
            for node in strangers {
                let (node, field) = (&node.name, &field.name);
                let message = format!(
                    "`{node}` writes `{field}`, but the field's attribute does not name it; add it there, or write another field"
                );
                self.add(node, message);
            }
            self.found[before..].iter_mut().for_each(|f| f.field = Some(field.name.clone()));
        }
    }

    fn waivers_and_migrations(&mut self) {
        let description = self.description;
        let is_field = |name: &str| description.fields.iter().any(|field| field.name == name);
        for waiver in &description.waivers {
            let (rule, subject) = (waiver.rule, &waiver.subject);
            let problem = match rule.instead_of_a_waiver() {
                Some(fix) => &format!("cannot be granted; {fix}"),
                None if waiver.reason.trim().is_empty() => "gives no reason; say why it is safe",
                None if !is_field(subject) && !description.has_node(subject) => {
                    "names no field and no node"
                }
                None => continue,
            };
            self.add(subject, format!("the waiver of `{rule}` for `{subject}` {problem}"));
        }
        // Walking backwards, a name is in use if the code has it or a later migration takes it.
        let mut fields: HashSet<&str> = description.fields.iter().map(|f| &*f.name).collect();
        let mut nodes: HashSet<&str> = description.nodes.iter().map(|n| &*n.name).collect();
        let (mut next_version, mut rewritten) = (u32::MAX, false);
        for migration in description.migrations.iter().rev() {
            let (names, old, new) = match migration {
                MigrationSpec::RenameField(old, new) => (&mut fields, Some(old), Some(new)),
                MigrationSpec::RenameNode(old, new) => (&mut nodes, Some(old), Some(new)),
                MigrationSpec::NewField(new) => (&mut fields, None, Some(new)),
                MigrationSpec::DropField(old) => (&mut fields, Some(old), None),
                MigrationSpec::DropNode(old) => (&mut nodes, Some(old), None),
                MigrationSpec::IntoPart(part) => {
                    let before = fields.len();
                    fields.retain(|field| !is_within(field, part));
                    if fields.len() == before && !rewritten {
                        self.add(part, format!("a migration makes `{part}` a part, and the state has no such part; check its spelling"));
                    }
                    fields.insert(part);
                    continue;
                }
                MigrationSpec::Version(version) => {
                    if !(2..next_version).contains(version) {
                        self.add("", format!("the migration to version {version} is out of order; number them upwards from 2"));
                    }
                    (next_version, rewritten) = (*version, true);
                    continue;
                }
            };
            if let Some(new) = new.filter(|new| !names.remove(new.as_str()) && !rewritten) {
                self.add(new, format!("a migration leads to `{new}`, which the graph does not have; check its spelling"));
            }
            if let Some(old) = old.filter(|old| !names.insert(old) && !rewritten) {
                self.add(old, format!("a migration renames or drops `{old}`, which the graph still has; remove one of the two"));
            }
        }
    }

    fn connections(&mut self) {
        let wiring = self.wiring;
        let reached = Bits::reach(INPUT, &wiring.successors(), None);
        let successors = wiring.successors_on_success();
        // `END` is one more node here, and the search runs backwards from it.
        let end = wiring.nodes.len();
        let mut predecessors = vec![Bits::default(); end + 1];
        for (id, node) in wiring.nodes.iter().enumerate() {
            let mut onward = successors[id].iter().peekable();
            if node.ends || (node.worker && onward.peek().is_none()) {
                predecessors[end].insert(id);
            }
            onward.for_each(|next| _ = predecessors[next].insert(id));
        }
        // A link to an unknown name is reported already, and is no dead end besides.
        let is_unknown =
            |name: &String| wiring.id(name).is_none() && !self.chosen_maps.contains(name);
        for link in self.description.links.iter().filter(|link| link.targets().any(is_unknown)) {
            link.sources()
                .iter()
                .filter_map(|from| wiring.id(from))
                .for_each(|id| _ = predecessors[end].insert(id));
        }
        let ending = Bits::reach(end, &predecessors, None);
        if !self
            .description
            .links
            .iter()
            .any(|link| link.sources().iter().any(|from| from == START))
        {
            self.add(START, "nothing leaves `START`; add `edge(START, ..)`".into());
        }
        for (id, node) in wiring.nodes.iter().enumerate().skip(1) {
            let name = &node.name;
            if !reached.has(id) {
                self.add(
                    name,
                    format!("`{name}` is unreachable from `START`; link to it, or remove it"),
                );
            }
            if !ending.has(id) {
                self.add(
                    name,
                    format!("there is no way from `{name}` to `END`; add an edge or a route"),
                );
            }
        }
    }
}
