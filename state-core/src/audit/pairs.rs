//! Finds every pair of places that can hold tokens at once.
//!
//! It applies each rule of the step machine to pairs until no new pair appears. Looking at pairs
//! alone can find one that no run has, but never misses one, and takes polynomial time.

use std::mem::{replace, take};

use super::places::{Kind, Place, Places};
use super::table::{Scratch, Table};
use super::together::Together;
use super::worklist::{Job, Worklist};
use crate::wiring::bits::{Bits, Word, members};
use crate::wiring::{INPUT, NodeId, Wiring};

/// How many words of pairs a search may touch, which bounds the time of `build()`.
const EFFORT: u64 = 130_000_000;

struct Search<'a> {
    wiring: &'a Wiring,
    places: &'a Places,
    /// By place, its partners. Its news are those that no rule has seen yet. No rule starts from a
    /// node's having run, so those places have no rows.
    pairs: Table,
    /// By node, where its task can leave tokens, and where the joins that it completes can.
    next: Vec<Vec<Word>>,
    joined: Vec<Vec<Word>>,
    /// By source of a join, the tokens that there can be just after its step.
    just_after: Vec<Bits>,
    is_source: Bits,
    /// By meeting, the words of those and of its arrivals' partners that have changed.
    changed: Vec<Bits>,
    image: Scratch,
    /// A buffer that each step uses again.
    moved: Vec<Word>,
    jobs: Worklist,
    effort: u64,
}

/// `None` if the graph is too tangled.
pub(super) fn estimate(wiring: &Wiring) -> Option<Together> {
    let (places, nodes) = (&Places::of(wiring), wiring.nodes.len());
    let successors = wiring.successors();
    let mut search = Search {
        wiring,
        places,
        pairs: Table::new(places.first_ran, places.kinds.len()),
        next: vec![Vec::new(); nodes],
        joined: vec![Vec::new(); nodes],
        just_after: vec![Bits::default(); nodes],
        is_source: (0..nodes).filter(|&node| !places.meetings_of[node].is_empty()).collect(),
        changed: vec![Bits::default(); places.meetings.len()],
        image: Scratch::default(),
        moved: Vec::new(),
        jobs: Worklist::new(places, &successors),
        effort: 0,
    };
    let mut reached = Bits::reach(INPUT, &successors, None);
    reached.insert(INPUT);
    reached.iter().for_each(|node| search.fork(node));
    let mut news = Vec::new();
    while let Some(job) = search.jobs.pop() {
        match job {
            Job::Place(place) => {
                news.clear();
                search.pairs.take_news(place, &mut news);
                search.follow_up(place, &news);
            }
            Job::Meeting(meeting) => search.complete(meeting),
        }
        if search.effort > EFFORT {
            return None;
        }
    }
    Some(search.by_node())
}

fn word_of(place: Place) -> Word {
    (place / 64, 1 << (place % 64))
}

/// The members of a word that are below `end`.
fn below((at, word): Word, end: Place) -> Word {
    let beyond = u64::MAX.checked_shl(end.saturating_sub(at * 64) as u32).unwrap_or(0);
    (at, word & !beyond)
}

impl Search<'_> {
    fn by_node(self) -> Together {
        let (places, mut found) = (self.places, Together::empty(self.wiring));
        for node in 0..self.wiring.nodes.len() {
            let mut meetings = Bits::default();
            for place in self.pairs.words(node).flat_map(members) {
                match places.kinds[place] {
                    Kind::Task => found.same_step[node].insert(place),
                    Kind::Held(held) => found.waiting[node].insert(held),
                    Kind::Ran(ran) => found.earlier[node].insert(ran),
                    // A shared arrival stays for good, so it does not show that a join waits.
                    Kind::Arrival => {
                        !places.shares_arrivals && meetings.insert(places.meetings_of[place][0])
                    }
                };
            }
            let targets = meetings.iter().flat_map(|meeting| &places.meetings[meeting].targets);
            targets.for_each(|&target| _ = found.waiting[node].insert(target));
        }
        found
    }

    /// Pairs the tokens that one task can leave.
    fn fork(&mut self, id: NodeId) {
        let (wiring, places, node) = (self.wiring, self.places, &self.wiring.nodes[id]);
        let entries = |nodes: &[NodeId]| Bits::from_iter(nodes.iter().map(|&to| places.entry(to)));
        let (mut left, mut joined) = (entries(&node.edges), Bits::default());
        for meeting in places.meetings_of[id].iter().map(|&meeting| &places.meetings[meeting]) {
            let (own, targets) =
                (meeting.sources.partition_point(|from| from.0 < id), entries(&meeting.targets));
            left.insert(meeting.sources[own].1);
            joined.add_all(&targets);
        }
        places.ran[id].into_iter().for_each(|ran| _ = left.insert(ran));
        self.pair_all(&left, &left);
        for choice in wiring.own_choices(id) {
            let mut chosen = Bits::default();
            for pick in wiring.picks(choice).iter().map(|pick| entries(pick)) {
                self.pair_all(&pick, &pick);
                chosen.add_all(&pick);
            }
            self.pair_all(&chosen, &left);
            if choice.many {
                self.pair_all(&chosen, &chosen);
            }
            left.add_all(&chosen);
        }
        self.joined[id] = joined.words().collect();
        joined.add_all(&left);
        joined.words().for_each(|word| self.note_just_after(id, word));
        // A task that takes its fallback follows none of its other links.
        left.add_all(&entries(node.fallback.as_slice()));
        self.next[id] = left.words().collect();
    }

    fn pair_all(&mut self, places: &Bits, others: &Bits) {
        let others = Vec::from_iter(others.words());
        for place in places.iter() {
            others.iter().for_each(|&word| self.pair(place, word));
        }
    }

    #[inline]
    fn pair(&mut self, place: Place, (at, others): Word) {
        self.effort += 1;
        let known = if place < self.places.first_ran { self.pairs.word(place, at) } else { 0 };
        if others & !known != 0 {
            self.add_pairs(place, (at, others & !known));
        }
    }

    fn add_pairs(&mut self, place: Place, (at, mut new): Word) {
        let (places, own, nodes) = (self.places, word_of(place), self.wiring.nodes.len());
        // A node that is triggered twice runs once, but a worker runs once for each Send.
        let repeats = || match places.kinds[place] {
            Kind::Task => self.wiring.nodes[place].worker,
            Kind::Arrival => places.shares_arrivals,
            Kind::Held(_) | Kind::Ran(_) => false,
        };
        if at == own.0 && !repeats() {
            new &= !own.1;
        }
        if place < places.first_ran && self.pairs.add(place, (at, new)) {
            self.jobs.push(Job::Place(place));
        }
        for other in members(below((at, new), places.first_ran)) {
            self.effort += 1;
            // One task's step moves both tasks on. Only a join needs to hear of it from its source.
            if place < nodes && other < nodes && !self.is_source.has(other) {
                self.pairs.add_quietly(other, own);
            } else if self.pairs.add(other, own) {
                self.jobs.push(Job::Place(other));
            }
        }
    }

    fn note_just_after(&mut self, source: NodeId, (at, word): Word) {
        if self.is_source.has(source) {
            let known = self.just_after[source].word_mut(at);
            if word & !replace(known, *known | word) != 0 {
                self.note_change(source, at);
            }
        }
    }

    fn note_change(&mut self, place: Place, word: usize) {
        for &meeting in &self.places.meetings_of[place] {
            if self.changed[meeting].is_empty() {
                self.jobs.push(Job::Meeting(meeting));
            }
            self.changed[meeting].insert(word);
        }
    }

    fn follow_up(&mut self, place: Place, news: &[Word]) {
        match self.places.kinds[place] {
            Kind::Task => self.step(place, news),
            Kind::Arrival => news.iter().for_each(|word| self.note_change(place, word.0)),
            Kind::Held(node) => news.iter().for_each(|&word| self.release(node, word)),
            Kind::Ran(_) => {}
        }
    }

    /// Moves a task and its new partners on by one step.
    fn step(&mut self, node: NodeId, partners: &[Word]) {
        let nodes = self.wiring.nodes.len();
        for &word in partners {
            let tasks = below(word, nodes);
            self.image.add((word.0, word.1 ^ tasks.1));
            for task in members(tasks) {
                self.next[task].iter().for_each(|&word| self.image.add(word));
            }
        }
        let (mut moved, own) = (take(&mut self.moved), take(&mut self.next[node]));
        self.image.move_to(&mut moved);
        for next in own.iter().copied().flat_map(members) {
            moved.iter().for_each(|&word| self.pair(next, word));
        }
        if self.is_source.has(node) {
            let tasks = partners.iter().flat_map(|&word| members(below(word, nodes)));
            tasks.flat_map(|task| &self.joined[task]).for_each(|&word| self.image.add(word));
            self.image.move_to(&mut moved);
            moved.iter().for_each(|&word| self.note_just_after(node, word));
        }
        moved.clear();
        (self.moved, self.next[node]) = (moved, own);
    }

    /// A join's target pairs with what all its arrivals do, just as one of them comes.
    fn complete(&mut self, at: usize) {
        let (places, meeting) = (self.places, &self.places.meetings[at]);
        self.effort += self.pairs.width() as u64;
        let targets = Bits::from_iter(meeting.targets.iter().map(|&target| places.entry(target)));
        self.pair_all(&targets, &targets);
        let targets = Vec::from_iter(targets.iter());
        for word in take(&mut self.changed[at]).iter() {
            let (mut with_all, mut with_last) = (u64::MAX, 0);
            for &(source, arrival) in &meeting.sources {
                self.effort += 1;
                with_all &= self.pairs.word(arrival, word);
                with_last |= self.just_after[source].word(word);
                if with_all == 0 {
                    break;
                }
            }
            targets.iter().for_each(|&target| self.pair(target, (word, with_all & with_last)));
        }
    }

    /// Lets a held node go while these places hold tokens, where it can.
    fn release(&mut self, node: NodeId, others: Word) {
        let hold_of = |node: NodeId| self.wiring.nodes[node].hold.as_ref();
        let Some(hold) = hold_of(node) else { return };
        let mut blocking = 0;
        self.effort += u64::from(others.1.count_ones());
        for other in members(below(others, self.places.first_ran)) {
            match self.places.kinds[other] {
                Kind::Task if hold.deferred || hold.region.has(other) => {
                    blocking |= word_of(other).1
                }
                Kind::Held(first) if hold.after.has(first) => blocking |= word_of(other).1,
                Kind::Held(peer)
                    if hold_of(peer)
                        .is_some_and(|p| p.deferred == hold.deferred && !p.after.has(node)) =>
                {
                    self.image.add(word_of(peer));
                }
                _ => {}
            }
        }
        let mut free = vec![(others.0, others.1 & !blocking)];
        self.image.move_to(&mut free);
        free.into_iter().for_each(|word| self.pair(node, word));
    }
}
