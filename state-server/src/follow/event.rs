//! What a segment tells its followers, in no protocol yet.

use std::sync::Arc;

use serde_json::Value;
use state_core::{Author, Message, StepKind};

use crate::field_filter::FieldFilter;
use crate::ids::Point;
use crate::messages;
use crate::request::Object;
use crate::segment::Ending;

/// The task that something came from.
#[derive(Clone)]
pub struct Source {
    /// For each subgraph that it is in, the caller as `node:task_id`.
    pub namespace: Vec<String>,
    pub task: Author,
    pub step: u64,
}

/// A state that is put into the clients' shape only if it is sent.
#[derive(Clone)]
pub struct Values {
    pub state: Arc<Object>,
    pub filter: Arc<FieldFilter>,
    /// Otherwise the state is empty, and the event is there only to keep the numbers of those after it.
    pub is_read: bool,
}

impl Values {
    pub fn new(state: Arc<Object>, filter: Arc<FieldFilter>) -> Self {
        Self { state, filter, is_read: true }
    }

    pub fn unread(filter: Arc<FieldFilter>) -> Self {
        Self { state: Arc::default(), filter, is_read: false }
    }

    pub fn shown(&self) -> Object {
        self.filter.values(&self.state)
    }

    /// As it is stored.
    pub fn conversation(&self) -> &[Value] {
        self.filter.conversation().map_or(&[], |field| messages::in_field(Some(&self.state), field))
    }
}

pub enum SegmentEvent {
    Began,
    /// More of a message that is not yet committed.
    Piece {
        source: Source,
        id: String,
        text: String,
        reasoning: String,
    },
    /// A node's message is committed. `unsent` is the end of its text that no piece had.
    Message {
        source: Source,
        message: Box<Message>,
        unsent: String,
        was_streamed: bool,
    },
    Custom {
        source: Source,
        value: Value,
    },
    /// The task with this id is next.
    Planned {
        source: Source,
        id: String,
    },
    /// Its writes are committed.
    Update {
        source: Source,
        id: String,
        writes: Value,
    },
    /// The thread has a new step. Its values follow.
    Checkpoint {
        step: u64,
        parent: Option<Point>,
        kind: StepKind,
    },
    Values {
        namespace: Vec<String>,
        values: Values,
    },
    /// Tokens or custom events of this step have expired, or a crash may have taken some.
    Missed {
        step: u64,
    },
    /// All that was stored before the follower came has been told.
    CaughtUp,
    Ended {
        ending: Ending,
        values: Values,
    },
}
