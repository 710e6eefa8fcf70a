//! The tools of MCP servers.

mod address;
mod call;
mod connection;
mod content;
mod inbox;
mod questions;
mod remote;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::Value;
use state_core::FlowMark;

use crate::tool::{MAX_NAME_BYTES, OUTSIDE, Tool, fits_a_name};
use address::Address;
use connection::Connection;
use remote::RemoteTool;

type Rule = dyn Fn(&str, &Value) -> bool + Send + Sync;

/// An MCP server could not be reached, did not answer in time, or has a tool that cannot be called.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the MCP server `{server}` {problem}")]
pub struct McpError {
    server: String,
    problem: String,
}

/// How to reach an MCP server. Every call of its tools needs approval, unless
/// [`gated_when`](Self::gated_when) says otherwise. What the server says of its own tools, such as
/// that they only read, is not trusted.
///
/// Each tool is marked [`untrusted`](Tool::untrusted) and [`discloses`](Tool::discloses), which
/// [`in_house`](Tool::in_house) takes back.
///
/// Just before an approved call, the server is asked for the tool's schema again. After a server
/// has elicited input, the protocol may have the call sent again, which its first approval covers.
///
/// A server older than the revision of July 2026 keeps its call open meanwhile. The answer must
/// then reach the same process within an hour, or the model hears that the outcome is unknown. Such
/// a server does not say which call it asks for. So it is refused while another call of any thread
/// may be open, and the model is told to try again. If that other call was given up or waits for a
/// person, the next one begins a new session, which over stdio is a new process.
///
/// ```
/// # use std::time::Duration;
/// use state_agent::Mcp;
///
/// # #[tokio::main] async fn main() {
/// let remote = Mcp::http("https://tools.example.com/mcp", Some("a token")).prefix("crm_");
/// let files = Mcp::command(["./mcp-server-filesystem", "notes"])
///     .gated_when(|tool, _arguments| tool != "read_text_file")
///     .patience(Duration::from_secs(10));
///
/// // Nothing is started or dialled until now.
/// match files.tools().await {
///     Ok(tools) => println!("{} tools for `Agent::tools`", tools.len()),
///     Err(error) => println!("{error}"),
/// }
/// # }
/// ```
#[must_use = "call `tools()` to connect"]
pub struct Mcp {
    address: Address,
    patience: Duration,
    prefix: String,
    /// Both go by the server's own names for its tools.
    renamed: BTreeMap<String, String>,
    left_out: BTreeSet<String>,
    /// With none, every call does.
    needs_approval: Option<Arc<Rule>>,
}

impl std::fmt::Debug for Mcp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Mcp").field(&self.address.name()).finish()
    }
}

impl Mcp {
    fn at(address: Address) -> Self {
        Self {
            address,
            patience: Duration::from_secs(30),
            prefix: String::new(),
            renamed: BTreeMap::new(),
            left_out: BTreeSet::new(),
            needs_approval: None,
        }
    }

    /// A program and its arguments, which is started and spoken to over stdio. No shell is involved. If it
    /// dies, the next call starts it again.
    ///
    /// Of the environment it gets only what programs need to start, such as `PATH` and `HOME`.
    pub fn command(words: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self::at(Address::Command {
            words: words.into_iter().map(Into::into).collect(),
            variables: Vec::new(),
        })
    }

    /// Gives the program of a [`command`](Self::command) one more environment variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        if let Address::Command { variables, .. } = &mut self.address {
            variables.push((name.into(), value.into()));
        }
        self
    }

    /// A server that speaks streamable HTTP, with the bearer token that it wants, if any.
    pub fn http(url: &str, token: Option<&str>) -> Self {
        Self::at(Address::Http { url: url.into(), token: token.map(Into::into) })
    }

    /// How long it may take to start, and then be silent. A report of progress ends a silence. The
    /// default is 30 seconds.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Puts this before each tool's name, to keep two servers' tools apart.
    pub fn prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Gives the server's tool `name` another name, with no prefix.
    pub fn rename(mut self, name: &str, new_name: &str) -> Self {
        self.renamed.insert(name.into(), new_name.into());
        self
    }

    /// Leaves out the server's tool `name`.
    pub fn without(mut self, name: &str) -> Self {
        self.left_out.insert(name.into());
        self
    }

    /// Gates only the calls that the rule holds of. It gets the server's own name for the tool, and
    /// the arguments.
    pub fn gated_when(self, rule: impl Fn(&str, &Value) -> bool + Send + Sync + 'static) -> Self {
        Self { needs_approval: Some(Arc::new(rule)), ..self }
    }

    /// Connects, and lists the tools. They share the connection, which closes with the last of them.
    ///
    /// They follow the server when it changes or withdraws one. A tool that it adds later is not among them.
    ///
    /// # Errors
    ///
    /// The server cannot be reached, a tool's schema is invalid, two tools would have one name, or it has
    /// no tool of a name that was given here.
    pub async fn tools(self) -> Result<Vec<Tool>, McpError> {
        let Self { address, patience, prefix, renamed, left_out, needs_approval } = self;
        let server = Arc::new(Connection::new(address, patience));
        server.list().await?;
        let listed = lock(&server.inbox.tools).clone();
        let unknown = renamed
            .keys()
            .chain(&left_out)
            .filter(|name| listed.iter().all(|tool| tool.name != **name));
        let mut faults = Vec::from_iter(unknown.map(|name| format!("it has no tool {name:?}")));
        let (mut tools, mut taken) = (Vec::new(), BTreeMap::new());
        for listed in listed.iter().filter(|tool| !left_out.contains(&*tool.name)) {
            let own_name = listed.name.to_string();
            let name = renamed
                .get(&own_name)
                .cloned()
                .unwrap_or_else(|| sendable_name(&prefix, &own_name));
            if let Some(other) = taken.insert(name.clone(), own_name.clone()) {
                faults.push(format!(
                    "{other:?} and {own_name:?} would both be named `{name}`, so `rename` one"
                ));
            }
            let remote = RemoteTool { server: server.clone(), own_name: own_name.clone(), name };
            let tool = match needs_approval.clone() {
                Some(rule) => remote.into_tool(listed, rule),
                None => remote.into_tool(listed, Arc::new(|_, _| true)).marked([FlowMark::Gated]),
            };
            let tool = tool.marked(OUTSIDE);
            faults.extend(
                tool.fault()
                    .map(|fault| format!("{fault}; leave it out with `without({own_name:?})`")),
            );
            tools.push(tool);
        }
        match faults.is_empty() {
            true => Ok(tools),
            false => Err(server.error("has tools that cannot be used", &faults.join("; "))),
        }
    }
}

/// MCP allows names that providers refuse.
fn sendable_name(prefix: &str, name: &str) -> String {
    let name = prefix.chars().chain(name.chars()).take(MAX_NAME_BYTES);
    name.map(|c| if fits_a_name(c) { c } else { '_' }).collect()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
