//! How far one label gets from where it starts, and by which path.

use std::collections::VecDeque;

use super::network::{Network, Place, PlaceId};
use crate::schema::label::Label;
use crate::wiring::Wiring;
use crate::wiring::bits::Bits;

/// Where a label gets to.
#[derive(Default)]
pub(crate) struct Reach {
    /// By place, the one before it on a shortest path. An origin has itself.
    before: Vec<Option<PlaceId>>,
    /// The places that it must not get to, nearest first.
    pub(super) breaches: Vec<PlaceId>,
    pub fields: Bits,
    /// The nodes that can get it, themselves or in a tool.
    pub readers: Bits,
    /// Those that can pass it on in what they return, and in the input of a subgraph.
    pub writers: Bits,
    pub callers: Bits,
}

impl Reach {
    pub(super) fn has(&self, place: PlaceId) -> bool {
        self.before[place].is_some()
    }
}

impl Network {
    /// The label does not enter the fields in `except`.
    pub fn search(
        &self,
        label: Label,
        origins: impl IntoIterator<Item = PlaceId>,
        except: &Bits,
    ) -> Reach {
        let mut reach = Reach { before: vec![None; self.places.len()], ..Reach::default() };
        let mut visited = self.choices.unvisited();
        let mut todo = VecDeque::from_iter(origins.into_iter().map(|origin| (origin, origin)));
        while let Some((before, place)) = todo.pop_front() {
            let is_cut = match self.places[place] {
                Place::Field(field) => except.has(field),
                Place::Result(actor) | Place::Call(actor, _) => self.actors[actor].clears(label),
                _ => false,
            };
            if is_cut || reach.has(place) {
                continue;
            }
            reach.before[place] = Some(before);
            self.note(label, place, &mut reach);
            todo.extend(self.next[place].iter().map(|&next| (place, next)));
            if let Place::Choice { node, targets, .. } = &self.places[place] {
                self.choices.decided(*node, targets, &mut visited, |node| {
                    todo.push_back((place, self.given(node)))
                });
            }
        }
        reach
    }

    fn note(&self, label: Label, place: PlaceId, reach: &mut Reach) {
        match self.places[place] {
            Place::Field(field) => _ = reach.fields.insert(field),
            Place::Given(actor) | Place::Answer(actor, _) => {
                let actor = &self.actors[actor];
                reach.readers.insert(actor.node);
                if matches!(self.places[place], Place::Given(_)) && !actor.clears(label) {
                    reach.callers.insert(actor.node);
                }
                reach.breaches.extend(label.is_barred_by(&actor.marks).then_some(place));
            }
            Place::Result(actor) => _ = reach.writers.insert(self.actors[actor].node),
            Place::Call(_, subgraph) => {
                reach.breaches.extend(
                    self.subgraphs[subgraph][label as usize].to_sink.is_some().then_some(place),
                );
            }
            Place::WholeState | Place::Choice { .. } | Place::Memory => {}
        }
    }

    /// The path to a place that the label gets to, in words, with the part of it that is in subgraphs.
    pub fn path(&self, wiring: &Wiring, label: Label, reach: &Reach, to: PlaceId) -> Vec<String> {
        let before = |&place: &PlaceId| reach.before[place].filter(|&before| before != place);
        let mut places = Vec::from_iter(std::iter::successors(Some(to), before));
        places.reverse();
        let mut path = Vec::new();
        for (at, &place) in places.iter().enumerate() {
            let is_error = at.checked_sub(1).is_some_and(|before| {
                match (&self.places[places[before]], &self.places[place]) {
                    (Place::Given(_), Place::Given(next)) => self.actors[*next].tool.is_none(),
                    (before, next) => matches!((before, next), (Place::Given(_), Place::Field(_))),
                }
            });
            path.extend(is_error.then(|| "its error, which no mark clears".into()));
            let summary = |subgraph: usize| &self.subgraphs[subgraph][label as usize];
            match self.places[place] {
                Place::Field(field) => {
                    path.push(format!("the field `{}`", wiring.fields[field].name))
                }
                Place::WholeState => path.push("the whole state".into()),
                Place::Given(actor) => path.push(self.actors[actor].name(wiring)),
                Place::Memory => path.push("the memory of its subgraph".into()),
                Place::Result(_) => {}
                Place::Call(..) if place != to => {}
                Place::Choice { node, kind, .. } => {
                    path.push(format!("the {kind} of `{}`", wiring.name(node)))
                }
                Place::Call(_, subgraph) => {
                    path.extend(summary(subgraph).to_sink.iter().flatten().cloned())
                }
                Place::Answer(actor, subgraph) => {
                    path.extend(
                        summary(subgraph).from_source.iter().flatten().filter(|_| at == 0).cloned(),
                    );
                    path.push(self.actors[actor].name(wiring));
                }
            }
        }
        path
    }
}
