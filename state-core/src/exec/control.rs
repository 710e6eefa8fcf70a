//! Stopping runs from outside.

use std::sync::Arc;

use tokio::sync::watch;

/// Cancels or drains the runs that it was given to with [`Run::control`](crate::Run::control).
///
/// Clones share their state, and neither order can be taken back.
///
/// ```
/// # use {refund_example::*, state_core::prelude::*};
/// use state_core::{Control, Error};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let (graph, control) = (refunds(), Control::new());
/// let run = || graph.invoke(refund::Cents(5)).control(&control);
///
/// control.drain(); // as on SIGTERM
/// assert!(matches!(run().await, Err(Error::Drained { .. })));
/// control.cancel();
/// assert!(matches!(run().await, Err(Error::Cancelled { .. })));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Control(Arc<watch::Sender<Directive>>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Directive {
    #[default]
    Run,
    Drain,
    Cancel,
}

impl Control {
    /// A control that has given no order.
    pub fn new() -> Self {
        Self::default()
    }

    /// Drops the running nodes now. Finished tasks stay saved, and a thread can be resumed.
    pub fn cancel(&self) {
        self.give(Directive::Cancel);
    }

    /// Lets each run commit the step that it is in, and then stops it: for a deploy.
    pub fn drain(&self) {
        self.give(Directive::Drain);
    }

    fn give(&self, directive: Directive) {
        self.0.send_modify(|given| *given = directive.max(*given));
    }

    pub(crate) fn directive(&self) -> Directive {
        *self.0.borrow()
    }

    /// Resolves at either order.
    pub(crate) async fn ordered(&self) -> Directive {
        let _ = self.0.subscribe().wait_for(|given| *given != Directive::Run).await;
        self.directive()
    }

    pub(crate) async fn cancelled(&self) {
        let _ = self.0.subscribe().wait_for(|given| *given == Directive::Cancel).await;
    }
}
