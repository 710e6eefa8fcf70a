//! Who makes a request, and what they try to do.

use serde::Serialize;
use serde_json::{Map, Value};
use state_core::tenant::prefix_of;

/// Who makes a request. It is the [caller](state_core::NodeContext::caller) of the runs that they
/// start, and its name is the one on their answers.
///
/// ```
/// let ana = state_server::Identity::new("ana").of_tenant("acme").with_roles(["finance"]);
/// assert_eq!(ana.stored_id("7"), "tenant:acme/7");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Identity {
    /// Tells them from everybody else in their tenant.
    pub name: String,
    /// Whose threads and memory they see. With none, those that belong to no tenant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// For gates that [require a role](state_core::Approvers::with_role).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<String>,
}

impl Identity {
    /// Someone with no tenant and no roles.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), tenant: None, roles: Vec::new() }
    }

    /// The same person, in this tenant.
    #[must_use]
    pub fn of_tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// The same person, with these roles.
    #[must_use]
    pub fn with_roles(self, roles: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { roles: roles.into_iter().map(Into::into).collect(), ..self }
    }

    /// The id under which the store has the thread that they know by this id.
    pub fn stored_id(&self, thread: &str) -> String {
        self.tenant.as_deref().map(prefix_of).unwrap_or_default() + thread
    }
}

/// What a request would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Action {
    /// Make a thread.
    Create,
    /// See a thread, with its state, history, runs and questions.
    Read,
    /// Start a run, or have one go on. New input abandons a pause.
    Run,
    /// Answer a question, or approve or reject a call.
    Answer,
    /// Write to the state as a node, or change the metadata.
    Edit,
    /// Stop a run, or roll it back.
    Cancel,
    /// Make, change or delete a cron.
    Schedule,
    /// Delete a thread.
    Delete,
    /// Read a namespace of memory.
    ReadMemory,
    /// Write or delete an item of memory.
    WriteMemory,
    /// Edit as a node that owns a field, reports to one, vouches, or waits at a gate with rules on its
    /// approvers, or write a tool's result. It is asked besides `Edit`, with the
    /// `graph` and the `node` and nothing of the thread, so a rule about one's own threads denies it.
    EditAsOwner,
    /// Send a signal from the console. It is asked besides `Read`, with the `graph` and nothing of the
    /// thread, so a rule about one's own threads denies it.
    Signal,
    /// See an assistant that a client has made, or run with it.
    ReadAssistant,
    /// Make, change or delete an assistant.
    WriteAssistant,
}

/// What [`Server::allow`](crate::Server::allow) and [`Server::authorize`](crate::Server::authorize)
/// are asked about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// Who tries.
    pub identity: Identity,
    /// What they try.
    pub action: Action,
    /// The thread's id as they know it. Memory has none.
    pub thread: Option<String>,
    /// The name of whoever made the thread or the assistant, if that was through a server. Once the thread has been
    /// erased, it is `None` unless it is their own.
    pub creator: Option<String>,
    /// The thread's or the assistant's metadata, which clients can set.
    pub metadata: Map<String, Value>,
    /// The name of the graph that is to run, or else that the thread last ran.
    pub graph: Option<String>,
    /// The namespace of memory.
    pub namespace: Vec<String>,
    /// The node that an [`Action::EditAsOwner`] stands for.
    pub node: Option<String>,
}

impl Attempt {
    pub(crate) fn new(identity: &Identity, action: Action) -> Self {
        let (thread, creator, metadata, graph, namespace, node) = Default::default();
        Self {
            identity: identity.clone(),
            action,
            thread,
            creator,
            metadata,
            graph,
            namespace,
            node,
        }
    }
}
