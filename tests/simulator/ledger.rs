//! The state, in either of its versions.

use futures_util::future::BoxFuture;
use state_core::prelude::*;
use state_core::{Attachment, GraphBuilder, Stored};

use crate::bank::Payment;
use crate::history::Finish;
use crate::nodes::Place;

/// All that a node takes from the state.
pub struct Seen {
    pub place: Place,
    pub ticket: Option<Approved<Payment>>,
    pub total: u64,
}

pub type Ran<S> = BoxFuture<'static, NodeResult<Update<S>>>;

pub trait Ledger: Stored {
    fn seen(&self) -> Seen;
    fn callers(self) -> Vec<String>;
    fn input(caller: &str, stamp: Option<u64>) -> Update<Self>;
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
                #[state(overwrite)]
                caller: String,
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
                    ))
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
                    Update::new().with((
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
