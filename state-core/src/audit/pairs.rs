//! Finds every pair of places that can hold tokens at once.
//!
//! It applies each rule of the step machine to pairs until no new pair appears. Looking at pairs
//! alone can find one that no run has, but never misses one, and takes polynomial time.

use std::collections::VecDeque;
use std::mem::{replace, take};

use super::places::{Kind, Place, Places};
use super::together::Together;
use crate::wiring::bits::{Bits, Word, members};
use crate::wiring::{INPUT, NodeId, Wiring};

/// A set that is emptied in the time that it took to fill.
#[derive(Clone)]
struct News {
    bits: Bits,
    words: Vec<u16>,
}

impl News {
    /// Says whether it was empty.
    fn add(&mut self, (at, word): Word) -> bool {
        let (was_empty, known) = (self.words.is_empty(), self.bits.word_mut(at));
        if replace(known, *known | word) == 0 {
            self.words.push(at as u16);
        }
        was_empty
    }

    fn take(&mut self) -> Vec<Word> {
        let words = take(&mut self.words).into_iter().map(usize::from);
        words.map(|at| (at, take(self.bits.word_mut(at)))).collect()
    }
}

enum Job {
    Place(Place),
    Meeting(usize),
}

struct Search<'a> {
    wiring: &'a Wiring,
    places: &'a Places,
    pairs: Vec<Bits>,
    /// By place, its partners that no rule has seen yet.
    news: Vec<News>,
    /// By node, where its task can leave tokens, and where the joins that it completes can.
    next: Vec<Vec<Word>>,
    joined: Vec<Vec<Word>>,
    /// By source of a join, the tokens that there can be just after its step.
    just_after: Vec<Bits>,
    /// By meeting, the words of those and of its arrivals' partners that have changed.
    changed: Vec<Bits>,
    image: News,
    jobs: VecDeque<Job>,
}

pub(super) fn estimate(wiring: &Wiring) -> Together {
    let (places, nodes) = (&Places::of(wiring), wiring.nodes.len());
    let count = places.kinds.len();
    let news = News { bits: Bits::below(count), words: Vec::new() };
    let mut search = Search {
        wiring,
        places,
        pairs: vec![Bits::below(count); count],
        news: vec![news.clone(); count],
        next: vec![Vec::new(); nodes],
        joined: vec![Vec::new(); nodes],
        just_after: vec![Bits::default(); nodes],
        changed: vec![Bits::default(); places.meetings.len()],
        image: news,
        jobs: VecDeque::new(),
    };
    let mut reached = Bits::reach(INPUT, &wiring.successors(), None);
    reached.insert(INPUT);
    reached.iter().for_each(|node| search.fork(node));
    while let Some(job) = search.jobs.pop_front() {
        match job {
            Job::Place(place) => search.follow_up(place),
            Job::Meeting(meeting) => search.complete(meeting),
        }
    }
    search.by_node()
}

fn word_of(place: Place) -> Word {
    (place / 64, 1 << (place % 64))
}

impl Search<'_> {
    fn by_node(self) -> Together {
        let (places, mut found) = (self.places, Together::empty(self.wiring));
        for node in 0..self.wiring.nodes.len() {
            let mut meetings = Bits::default();
            for place in self.pairs[node].iter() {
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
        for place in places.iter() {
            others.words().for_each(|word| self.pair(place, word));
        }
    }

    fn pair(&mut self, place: Place, (at, others): Word) {
        let (own, mut new) = (word_of(place), others & !self.pairs[place].word(at));
        // A node that is triggered twice runs once, but a worker runs once for each Send.
        let repeats = match self.places.kinds[place] {
            Kind::Task => self.wiring.nodes[place].worker,
            Kind::Arrival => self.places.shares_arrivals,
            Kind::Held(_) | Kind::Ran(_) => false,
        };
        if at == own.0 && !repeats {
            new &= !own.1;
        }
        if new != 0 {
            self.note(place, (at, new));
            members((at, new)).for_each(|other| self.note(other, own));
        }
    }

    fn note(&mut self, place: Place, word: Word) {
        *self.pairs[place].word_mut(word.0) |= word.1;
        if !matches!(self.places.kinds[place], Kind::Ran(_)) && self.news[place].add(word) {
            self.jobs.push_back(Job::Place(place));
        }
    }

    fn note_just_after(&mut self, source: NodeId, (at, word): Word) {
        if !self.places.meetings_of[source].is_empty() {
            let known = self.just_after[source].word_mut(at);
            if word & !replace(known, *known | word) != 0 {
                self.note_change(source, at);
            }
        }
    }

    fn note_change(&mut self, place: Place, word: usize) {
        for &meeting in &self.places.meetings_of[place] {
            if self.changed[meeting].is_empty() {
                self.jobs.push_back(Job::Meeting(meeting));
            }
            self.changed[meeting].insert(word);
        }
    }

    fn follow_up(&mut self, place: Place) {
        let news = self.news[place].take();
        match self.places.kinds[place] {
            Kind::Task => self.step(place, &news),
            Kind::Arrival => news.iter().for_each(|word| self.note_change(place, word.0)),
            Kind::Held(node) => {
                news.into_iter().flat_map(members).for_each(|other| self.release(node, other))
            }
            Kind::Ran(_) => {}
        }
    }

    /// Moves a task and its new partners on by one step.
    fn step(&mut self, node: NodeId, partners: &[Word]) {
        let nodes = self.wiring.nodes.len();
        let tasks = || partners.iter().copied().flat_map(members).filter(|&place| place < nodes);
        for partner in partners.iter().copied().flat_map(members) {
            match self.next.get(partner) {
                Some(next) => next.iter().for_each(|&word| _ = self.image.add(word)),
                None => _ = self.image.add(word_of(partner)),
            }
        }
        let image = self.image.take();
        for next in self.next[node].clone().into_iter().flat_map(members) {
            image.iter().for_each(|&word| self.pair(next, word));
        }
        if !self.places.meetings_of[node].is_empty() {
            tasks().flat_map(|task| &self.joined[task]).for_each(|&word| _ = self.image.add(word));
            let just_after = image.into_iter().chain(self.image.take());
            just_after.for_each(|word| self.note_just_after(node, word));
        }
    }

    /// A join's target pairs with what all its arrivals do, just as one of them comes.
    fn complete(&mut self, at: usize) {
        let (places, meeting) = (self.places, &self.places.meetings[at]);
        let targets = Bits::from_iter(meeting.targets.iter().map(|&target| places.entry(target)));
        self.pair_all(&targets, &targets);
        for word in take(&mut self.changed[at]).iter() {
            let (mut with_all, mut with_last) = (u64::MAX, 0);
            for &(source, arrival) in &meeting.sources {
                with_all &= self.pairs[arrival].word(word);
                with_last |= self.just_after[source].word(word);
                if with_all == 0 {
                    break;
                }
            }
            targets.iter().for_each(|target| self.pair(target, (word, with_all & with_last)));
        }
    }

    /// Lets a held node go while `other` holds a token, if it can.
    fn release(&mut self, node: NodeId, other: Place) {
        let hold_of = |node: NodeId| self.wiring.nodes[node].hold.as_ref();
        let Some(hold) = hold_of(node) else { return };
        match self.places.kinds[other] {
            Kind::Task if hold.deferred || hold.region.has(other) => {}
            Kind::Held(first) if hold.after.has(first) => {}
            Kind::Held(peer) => {
                self.pair(node, word_of(other));
                if hold_of(peer).is_some_and(|p| p.deferred == hold.deferred && !p.after.has(node))
                {
                    self.pair(node, word_of(peer));
                }
            }
            _ => self.pair(node, word_of(other)),
        }
    }
}
