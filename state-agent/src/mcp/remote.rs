//! One tool of a server.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use rmcp::model::CallToolRequestParams;
use serde_json::Value;
use state_core::{NodeContext, NodeResult};

use super::connection::Connection;
use super::{Rule, content, lock, questions};
use crate::model::ToolSpec;
use crate::tool::{Output, Remote, Ticket, Tool};

pub(super) struct RemoteTool {
    pub server: Arc<Connection>,
    /// The server's name for it, and the model's.
    pub own_name: String,
    pub name: String,
}

impl RemoteTool {
    pub fn into_tool(self, listed: &rmcp::model::Tool, needs_approval: Arc<Rule>) -> Tool {
        let (own_name, remote) = (self.own_name.clone(), Arc::new(self));
        Tool::untyped(
            remote.spec(listed),
            Arc::new(move |arguments| needs_approval(&own_name, arguments)),
            Some(remote.clone()),
            Arc::new(move |ticket, (), cx| remote.clone().call(ticket, cx).boxed()),
        )
        .going_on_if(questions::has_asked)
    }

    fn spec(&self, listed: &rmcp::model::Tool) -> ToolSpec {
        let mut schema = (*listed.input_schema).clone();
        schema.entry("type").or_insert("object".into());
        let description = listed.description.as_deref().unwrap_or_default().into();
        ToolSpec { name: self.name.clone(), description, schema: schema.into() }
    }

    async fn call(self: Arc<Self>, ticket: Ticket<Value>, cx: NodeContext) -> NodeResult<Output> {
        let mut call = CallToolRequestParams::new(self.own_name.clone());
        call.arguments = serde_json::from_value(ticket.into_inner()).ok();
        let result = questions::result_of(&self.server, call, &cx).await?;
        Ok(content::output(result, &cx).await)
    }
}

impl Remote for RemoteTool {
    fn last_listed(&self) -> Option<ToolSpec> {
        let tools = lock(&self.server.inbox.tools);
        tools.iter().find(|tool| tool.name == self.own_name).map(|listed| self.spec(listed))
    }

    fn list_again(&self) -> BoxFuture<'_, Result<(), String>> {
        self.server.list().map_ok(drop).map_err(|error| error.to_string()).boxed()
    }
}
