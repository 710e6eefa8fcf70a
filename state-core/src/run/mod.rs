//! The life of a thread's runs, as a state machine with no I/O and no clock.
//!
//! Whatever happens to a run is a [`Command`]. It looks at a [`ThreadRuns`], and either lists its
//! [`Changes`] or refuses. `runner/commands.rs` reads the one, and stores the other in one
//! transaction. Only a [`Report`] is stored elsewhere: it comes from the call that holds the
//! thread, and `session/tracker.rs` adds it to that call's own batch.
//!
//! | Who | Commands |
//! |---|---|
//! | a sender | [`Submit`], `SetSchedule`, [`Unschedule`], [`Signal`] |
//! | a reviewer or an operator | [`GiveAnswer`], [`Resume`], [`Retry`], [`Cancel`], [`Adopt`] |
//! | a worker | [`Wake`], [`Take`], [`Release`] |
//! | the call that holds the thread | [`Report`], [`CloseQuestions`] |

mod adopt;
mod cancel;
mod command;
mod info;
mod plan;
mod report;
mod request;
mod resume;
mod schedule;
mod segment;
mod segments;
mod signal;
mod state;
mod submit;
mod take;
#[cfg(test)]
mod tests;
mod thread_runs;

pub(crate) use adopt::{Adopt, Adopter};
pub(crate) use cancel::{Cancel, CancelRequest};
pub(crate) use command::{Changes, Command, Entry, Needs, Write};
pub use info::{Execution, RunInfo, RunStatus, WhenBusy};
pub(crate) use plan::{Abandonment, NextAction};
pub(crate) use report::{Beginning, CloseQuestions, Ending, Progress, Report};
pub(crate) use request::Request;
pub use request::Start;
pub(crate) use resume::{GiveAnswer, Resume, Retry};
#[cfg(feature = "cron")]
pub(crate) use schedule::SetSchedule;
pub(crate) use schedule::Unschedule;
pub use schedule::{Schedule, ScheduleOptions};
pub use segment::{Segment, SegmentStatus};
pub(crate) use signal::Signal;
pub(crate) use state::{Run, RunState};
pub(crate) use submit::{Submit, Submitted};
pub(crate) use take::{Claimed, Release, Settle, Take, Taken, Verdict, Wake};
pub(crate) use thread_runs::{Standing, ThreadRuns};
