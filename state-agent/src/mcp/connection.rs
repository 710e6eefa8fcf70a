//! A connection to one server, on which nothing waits without end.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{CallToolRequestParams, CallToolResult, Tool};
use rmcp::service::{RunningService, ServiceError};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{ClientCacheConfig, RoleClient, ServiceExt};
use serde_json::Value;
use state_core::BoxError;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::McpError;

type Client = RunningService<RoleClient, ()>;

pub(super) enum Address {
    Command(Vec<OsString>),
    Http { url: String, token: Option<String> },
}

impl Address {
    /// It goes into errors, which the model reads, so it leaves out where a secret may be.
    pub fn name(&self) -> String {
        let name = match self {
            Self::Command(words) => words.first().map(|program| program.to_string_lossy()),
            Self::Http { url, .. } => {
                let host = url.split('/').nth(2).and_then(|host| host.split('?').next());
                host.and_then(|host| host.rsplit('@').next()).map(Into::into)
            }
        };
        format!("`{}`", name.unwrap_or_default())
    }

    async fn connect(&self) -> Result<Client, BoxError> {
        let client = match self {
            Self::Command(words) => {
                let (program, arguments) = words.split_first().ok_or("its command is empty")?;
                let mut command = tokio::process::Command::new(program);
                command.args(arguments).kill_on_drop(true);
                ().serve(TokioChildProcess::new(command)?).await?
            }
            Self::Http { url, token } => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(&**url);
                config.auth_header.clone_from(token);
                ().serve(StreamableHttpClientTransport::from_config(config)).await?
            }
        };
        // A cached list would hide a schema that has changed since an approval.
        client.set_response_cache_config(ClientCacheConfig::disabled()).await;
        Ok(client)
    }
}

pub(super) struct Connection {
    address: Address,
    patience: Duration,
    client: Mutex<Option<Arc<Client>>>,
}

impl Connection {
    pub fn new(address: Address, patience: Duration) -> Self {
        Self { address, patience, client: Mutex::new(None) }
    }

    pub async fn list(&self) -> Result<Vec<Tool>, McpError> {
        let client = self.client().await?;
        self.patiently("did not list its tools", client.list_all_tools()).await
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Result<CallToolResult, McpError> {
        let mut request = CallToolRequestParams::new(tool.to_owned());
        request.arguments = serde_json::from_value(arguments).ok();
        let client = self.client().await?;
        let answered = async {
            match client.peer().call_tool(request).await {
                Err(ServiceError::McpError(refusal)) => Ok(Err(refusal)),
                other => other.map(Ok),
            }
        };
        let unknown = "gave no result, so the call may or may not have taken effect";
        let answer = self.patiently(unknown, answered).await?;
        answer.map_err(|refusal| self.error(format!("refused the call: {}", refusal.message)))
    }

    async fn client(&self) -> Result<Arc<Client>, McpError> {
        // The wait for the lock counts too, or calls behind a hung start would wait in turn.
        let connected = async {
            let mut known = self.client.lock().await;
            if let Some(client) = known.clone().filter(|client| !client.is_transport_closed()) {
                return Ok::<_, BoxError>(client);
            }
            Ok(known.insert(self.address.connect().await?.into()).clone())
        };
        self.patiently("could not be reached", connected).await
    }

    async fn patiently<T>(
        &self,
        problem: &str,
        work: impl Future<Output = Result<T, impl std::fmt::Display>>,
    ) -> Result<T, McpError> {
        let why = match timeout(self.patience, work).await {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("it was silent for {:?}", self.patience),
        };
        let why = match &self.address {
            Address::Http { url, .. } => why.replace(url, "its URL"),
            Address::Command(_) => why,
        };
        Err(self.error(format!("{problem}: {why}")))
    }

    fn error(&self, problem: String) -> McpError {
        McpError { server: self.address.name(), problem }
    }
}
