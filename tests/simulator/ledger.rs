//! The state, in either of its versions.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::BoxFuture;
use state_core::prelude::*;
use state_core::{Attachment, GraphBuilder, Stored, Version};

use crate::bank::Payment;
use crate::history::Finish;
use crate::nodes::Place;

/// All that a node takes from the state.
pub struct Seen {
    pub place: Place,
    pub ticket: Option<Approved<Payment>>,
    pub total: u64,
}

/// A part, in which each stamp is filed twice over, until `sweep` takes it out.
#[derive(State, Clone, Debug, Default)]
#[state(check = is_filed_twice)]
pub struct Shelf {
    #[reducer(merge_map)]
    papers: BTreeMap<u64, u64>,
    #[reducer(union)]
    marks: BTreeSet<u64>,
    #[reducer(sum)]
    #[state(check = grows)]
    filed: i64,
}

fn is_filed_twice(shelf: &Shelf) -> Result<(), &'static str> {
    shelf.papers.keys().eq(&shelf.marks).then_some(()).ok_or("the papers are not the marks")
}

fn grows(old: &i64, new: &i64) -> Result<(), &'static str> {
    (new > old).then_some(()).ok_or("the count falls")
}

pub type Ran<S> = BoxFuture<'static, NodeResult<Update<S>>>;

pub trait Ledger: Stored {
    fn seen(&self) -> Seen;
    fn callers(self) -> Vec<String>;
    fn input(caller: &str, stamp: Option<u64>) -> Update<Self>;
    /// An input that breaks one of the rules.
    fn bad_input(which: usize) -> Update<Self>;
    fn price(price: u64) -> Update<Self>;
    fn keep(ticket: Approved<Payment>) -> Update<Self>;
    fn receipt(number: u64) -> Update<Self>;
    fn scan(scan: Attachment) -> Update<Self>;
    fn writes(total: Option<u64>, stamp: u64, finish: &Finish) -> Update<Self>;
    /// Adds a node that declares what it reads.
    fn add_reader(
        graph: GraphBuilder<Self>,
        name: String,
        run: impl Fn(Seen, NodeContext) -> Ran<Self> + Send + Sync + 'static,
    ) -> GraphBuilder<Self>;
}

macro_rules! ledger {
    ($version:ident, #[$merge:meta] $total:expr) => {
        pub mod $version {
            use super::*;

            #[derive(State, Clone, Debug, Default)]
            pub struct Books {
                /// In a subgraph, who called it, and who has so far if it has a memory.
                #[state(overwrite, required)]
                caller: String,
                #[state(part)]
                shelf: Shelf,
                #[reducer(append)]
                callers: Vec<String>,
                #[reducer(append)]
                log: Vec<u64>,
                #[reducer(append)]
                #[state(per_run)]
                turn: Vec<u64>,
                /// That of the latest input: its stamp, in dollars or, from version 2, in cents.
                #[state(overwrite)]
                price: u64,
                #[$merge]
                total: u64,
                #[reducer(append)]
                #[state(reset_by = "sweep")]
                scratch: Vec<u64>,
                #[reducer(last_write_wins = "to see that a drop is reported")]
                latest: u64,
                #[reducer(append)]
                tickets: Vec<Approved<Payment>>,
                /// A new number from each task that has met a gate.
                #[reducer(append)]
                receipts: Vec<u64>,
                #[reducer(last_write_wins = "so that a prune has attachments to take")]
                scan: Option<Attachment>,
            }

            impl Ledger for Books {
                fn seen(&self) -> Seen {
                    let place = Place::new(&self.caller, &self.log);
                    Seen { place, ticket: self.tickets.last().cloned(), total: self.total }
                }

                fn callers(self) -> Vec<String> {
                    self.callers
                }

                fn input(caller: &str, stamp: Option<u64>) -> Update<Self> {
                    Update::new().with((
                        books::Caller(caller.into()),
                        books::Callers(caller.into()),
                        stamp.map(|stamp| (books::Log(stamp), books::Turn(stamp))),
                        stamp.filter(|&stamp| stamp > 0).map(|stamp| {
                            (shelf::Papers(stamp, stamp), shelf::Marks(stamp), shelf::Filed(1))
                        }),
                    ))
                }

                fn bad_input(which: usize) -> Update<Self> {
                    let input = Self::input("", None);
                    match which {
                        0 => input.with(shelf::Marks(0)),
                        1 => input.with(shelf::Filed(-1)),
                        2 => {
                            input.with(shelf::remove::Papers(0).if_unchanged(Version::of(Some(&0))))
                        }
                        _ => Update::new(),
                    }
                }

                fn price(price: u64) -> Update<Self> {
                    Update::new().with(books::Price(price))
                }

                fn keep(ticket: Approved<Payment>) -> Update<Self> {
                    Update::new().with(books::Tickets(ticket))
                }

                fn receipt(number: u64) -> Update<Self> {
                    Update::new().with(books::Receipts(number))
                }

                fn scan(scan: Attachment) -> Update<Self> {
                    Update::new().with(books::Scan(Some(scan)))
                }

                fn writes(total: Option<u64>, stamp: u64, finish: &Finish) -> Update<Self> {
                    let total = total.filter(|_| finish.adds > 0);
                    let paper = shelf::Papers(stamp, stamp).if_unchanged(Version::of::<u64>(None));
                    let unfile = |stamp| {
                        (
                            shelf::remove::Papers(stamp).if_unchanged(Version::of(Some(&stamp))),
                            shelf::remove::Marks(stamp),
                        )
                    };
                    Update::new().with((
                        (stamp > 0).then_some((paper, shelf::Marks(stamp), shelf::Filed(1))),
                        finish.unfiles.map(unfile),
                        books::Log(stamp),
                        books::Turn(stamp),
                        books::Latest(stamp),
                        total.map(|total| books::Total($total(total, finish.adds))),
                        finish.resets.then_some(books::reset::Scratch),
                        finish.scribbles.then_some(books::Scratch(stamp)),
                    ))
                }

                fn add_reader(
                    graph: GraphBuilder<Self>,
                    name: String,
                    run: impl Fn(Seen, NodeContext) -> Ran<Self> + Send + Sync + 'static,
                ) -> GraphBuilder<Self> {
                    type Read = Reads<(books::Caller, books::Log, books::Total, books::Tickets)>;
                    graph.node_reading(name, move |read: Read, cx| {
                        let place = Place::new(read.caller(), read.log());
                        let ticket = read.tickets().last().cloned();
                        run(Seen { place, ticket, total: *read.total() }, cx)
                    })
                }
            }
        }
    };
}

ledger!(
    summed,
    #[reducer(sum)]
    |_, adds| adds
);
ledger!(
    overwritten,
    #[state(overwrite)]
    |total, adds| total + adds
);
