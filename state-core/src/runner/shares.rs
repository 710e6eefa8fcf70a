//! Shares a worker among tenants, and a tenant's share among its callers.

use std::collections::{HashMap, HashSet};

use crate::journal::tenant::prefix_in;
use crate::store::rows::Row;

/// A thread that waits for a turn. They sort by how long they have waited.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Due {
    pub since: u64,
    pub thread: String,
    pub graph: String,
    /// The digest of the name of its latest request's caller.
    caller: Option<String>,
}

impl Due {
    pub fn of(row: Row, graph: &str) -> Self {
        Self {
            since: row.rank(),
            caller: row.due_caller(),
            thread: row.thread,
            graph: graph.into(),
        }
    }

    fn parties(&self) -> [Party; 2] {
        let tenant = prefix_in(&self.thread).unwrap_or_default();
        [Party::Tenant(tenant.into()), Party::Caller(tenant.into(), self.caller.clone())]
    }
}

/// A tenant as a whole, or one of its callers. Threads with no tenant count as one more.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Party {
    Tenant(String),
    Caller(String, Option<String>),
}

#[derive(Default)]
pub(super) struct Shares {
    /// By thread, whose the dispatches are that are under way.
    at_work: HashMap<String, [Party; 2]>,
    /// When each party was last given a turn.
    served_at: HashMap<Party, u64>,
}

impl Shares {
    pub fn start(&mut self, due: &Due) {
        self.at_work.insert(due.thread.clone(), due.parties());
    }

    pub fn end(&mut self, thread: &str) {
        self.at_work.remove(thread);
    }

    /// Forgets the parties that have nothing in this backlog, and nothing under way.
    pub fn keep_only(&mut self, backlog: &[Due]) {
        let waiting = backlog.iter().flat_map(Due::parties);
        let parties =
            HashSet::<Party>::from_iter(waiting.chain(self.at_work.values().flatten().cloned()));
        self.served_at.retain(|party, _| parties.contains(party));
    }

    /// Up to `limit` of a sorted backlog: the first thread of each caller, then the second, and so on.
    /// Each choice goes through them all, so no caller has more than it could run at once.
    pub fn shortlist(backlog: Vec<Due>, per_caller: usize, limit: usize) -> Vec<Due> {
        let mut seen = HashMap::<Party, usize>::new();
        let mut placed = Vec::from_iter(backlog.into_iter().map(|due| {
            let [in_tenant, of_caller] = due.parties().map(|party| {
                let count = seen.entry(party).or_default();
                std::mem::replace(count, *count + 1)
            });
            (of_caller, in_tenant, due)
        }));
        placed.retain(|(of_caller, ..)| *of_caller < per_caller);
        placed.sort();
        placed.into_iter().take(limit).map(|(.., due)| due).collect()
    }

    /// Takes out of `waiting` those whose turn it is. A tenant with fewer runs goes first, then one
    /// that has waited longer, and the same among a tenant's callers.
    pub fn choose(&mut self, waiting: &mut Vec<Due>, mut room: Room<'_>, now: u64) -> Vec<Due> {
        let mut running = HashMap::<Party, usize>::new();
        for party in self.at_work.values().flatten() {
            *running.entry(party.clone()).or_default() += 1;
        }
        let mut chosen = Vec::new();
        while room.free > 0 {
            let ranked = waiting.iter().enumerate().filter_map(|(at, due)| {
                let parties = due.parties();
                let is_nameless = parties[1] == Party::Caller(String::new(), None);
                let standing = parties.map(|party| {
                    let served_at = self.served_at.get(&party).copied().unwrap_or(0);
                    (running.get(&party).copied().unwrap_or(0), served_at.max(due.since))
                });
                let left_to_others = match standing {
                    _ if is_nameless => 0,
                    [(0, _), _] => 0,
                    [_, (0, _)] => room.spare / 2,
                    _ => room.spare,
                };
                room.admits(&due.graph, left_to_others).then_some((standing, due, at))
            });
            let Some((.., at)) = ranked.min() else { break };
            let due = waiting.swap_remove(at);
            room.take(&due.graph);
            for party in due.parties() {
                self.served_at.insert(party.clone(), now);
                *running.entry(party).or_default() += 1;
            }
            chosen.push(due);
        }
        chosen
    }
}

/// How many more dispatches a worker may begin.
pub(super) struct Room<'a> {
    pub free: usize,
    /// How many of its last places are kept for those who have no run under way.
    pub spare: usize,
    /// For each graph that has a cap.
    pub under_caps: HashMap<&'a str, usize>,
}

impl Room<'_> {
    pub fn for_graph(&self, graph: &str) -> usize {
        self.under_caps.get(graph).map_or(self.free, |room| self.free.min(*room))
    }

    fn admits(&self, graph: &str, left_to_others: usize) -> bool {
        self.for_graph(graph) > 0 && self.free > left_to_others
    }

    fn take(&mut self, graph: &str) {
        self.free -= 1;
        self.under_caps.get_mut(graph).into_iter().for_each(|room| *room -= 1);
    }
}
