//! One call on one thread: take the lease, load, fit to the code, save, release.
//!
//! A [`call::Session`] loads a thread and prepares it for a run, a resume, a fork or an edit. From
//! then on its steps are stored through a [`recorder::Recorder`], and all that comes before each
//! commit through a [`writer::StepWriter`], until the call ends in one of the ways in `leave`.

pub(crate) mod abandon;
mod attachments;
pub(crate) mod blueprint;
pub(crate) mod call;
pub(crate) mod checkpoint;
mod edit;
mod event_log;
mod fork;
mod growth;
pub(crate) mod leave;
pub(crate) mod meter;
pub(crate) mod naming;
mod outcome;
pub(crate) mod plan;
pub(crate) mod recorder;
pub(crate) mod results;
pub(crate) mod secrets;
mod shared_step;
mod signals;
pub(crate) mod subgraph;
pub(crate) mod traces;
pub(crate) mod tracker;
mod unsent;
pub(crate) mod writer;
