//! The tools of MCP servers.

mod connection;
mod content;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;
use state_core::{NodeContext, NodeResult};

use crate::model::ToolSpec;
use crate::tool::{MAX_NAME_BYTES, Output, Ticket, Tool, fits_a_name};
use connection::{Address, Connection};

type Rule = dyn Fn(&str, &Value) -> bool + Send + Sync;

/// An MCP server could not be reached, or did not answer in time.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the MCP server {server} {problem}")]
pub struct McpError {
    server: String,
    problem: String,
}

/// How to reach an MCP server. Every call of its tools needs approval, unless
/// [`gated_when`](Self::gated_when) says otherwise. What the server says of its own tools, such as
/// that they only read, is not trusted.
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
    needs_approval: Arc<Rule>,
}

impl std::fmt::Debug for Mcp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Mcp").field(&self.address.name()).finish()
    }
}

impl Mcp {
    fn at(address: Address) -> Self {
        let (patience, needs_approval) =
            (Duration::from_secs(30), Arc::new(|_: &str, _: &Value| true));
        Self { address, patience, prefix: String::new(), needs_approval }
    }

    /// A program and its arguments, which is started and spoken to over stdio. No shell is involved,
    /// and it inherits the environment. If it dies, the next call starts it again.
    pub fn command(words: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self::at(Address::Command(words.into_iter().map(Into::into).collect()))
    }

    /// A server that speaks streamable HTTP, with the bearer token that it wants, if any.
    pub fn http(url: &str, token: Option<&str>) -> Self {
        Self::at(Address::Http { url: url.into(), token: token.map(Into::into) })
    }

    /// How long it may take to start, and to answer each request. The default is 30 seconds.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Puts this before each tool's name, to keep two servers' tools apart.
    pub fn prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Gates only the calls that the rule holds of. It gets the server's own name for the tool, and
    /// the arguments.
    pub fn gated_when(self, rule: impl Fn(&str, &Value) -> bool + Send + Sync + 'static) -> Self {
        Self { needs_approval: Arc::new(rule), ..self }
    }

    /// Connects, and lists the tools. They share the connection, which closes with the last of them.
    pub async fn tools(self) -> Result<Vec<Tool>, McpError> {
        let Self { address, patience, prefix, needs_approval } = self;
        let server = Arc::new(Server {
            connection: Connection::new(address, patience),
            prefix,
            needs_approval,
        });
        Ok(server.connection.list().await?.iter().map(|listed| server.tool(listed)).collect())
    }
}

struct Server {
    connection: Connection,
    prefix: String,
    needs_approval: Arc<Rule>,
}

impl Server {
    fn tool(self: &Arc<Self>, listed: &rmcp::model::Tool) -> Tool {
        let remote = Arc::new(Remote { server: self.clone(), name: listed.name.to_string() });
        let (ruled, looked_up) = (remote.clone(), remote.clone());
        Tool::untyped(
            self.spec(listed),
            Arc::new(move |arguments| (ruled.server.needs_approval)(&ruled.name, arguments)),
            Some(Arc::new(move || looked_up.clone().current_spec().boxed())),
            Arc::new(move |ticket, (), cx| remote.clone().call(ticket, cx).boxed()),
        )
    }

    /// MCP allows names that providers refuse.
    fn spec(&self, listed: &rmcp::model::Tool) -> ToolSpec {
        let name = self.prefix.chars().chain(listed.name.chars()).take(MAX_NAME_BYTES);
        let mut schema = (*listed.input_schema).clone();
        schema.entry("type").or_insert("object".into());
        ToolSpec {
            name: name.map(|c| if fits_a_name(c) { c } else { '_' }).collect(),
            description: listed.description.as_deref().unwrap_or_default().into(),
            schema: schema.into(),
        }
    }
}

/// One tool of a server, by the server's name for it.
struct Remote {
    server: Arc<Server>,
    name: String,
}

impl Remote {
    async fn current_spec(self: Arc<Self>) -> Result<ToolSpec, String> {
        let listed = self.server.connection.list().await.map_err(|error| error.to_string())?;
        let found = listed.iter().find(|tool| tool.name == self.name);
        Ok(self.server.spec(found.ok_or("the MCP server no longer has this tool")?))
    }

    async fn call(self: Arc<Self>, ticket: Ticket<Value>, cx: NodeContext) -> NodeResult<Output> {
        let result = self.server.connection.call(&self.name, ticket.into_inner()).await?;
        Ok(content::output(result, &cx).await)
    }
}
