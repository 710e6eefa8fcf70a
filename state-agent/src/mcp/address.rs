//! Where a server is, and how a session with it begins.

use std::ffi::OsString;
use std::sync::Arc;

use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{ClientCacheConfig, RoleClient};
use state_core::BoxError;

use super::inbox::{Inbox, Session};

pub(super) type Client = RunningService<RoleClient, Session>;

/// What a program needs to start. The rest of the environment may hold keys.
const INHERITED: &[&str] = if cfg!(windows) {
    &[
        "APPDATA",
        "HOMEDRIVE",
        "HOMEPATH",
        "LOCALAPPDATA",
        "PATH",
        "PATHEXT",
        "PROGRAMFILES",
        "SYSTEMDRIVE",
        "SYSTEMROOT",
        "TEMP",
        "USERNAME",
        "USERPROFILE",
    ]
} else {
    &["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER"]
};

pub(super) enum Address {
    Command { words: Vec<OsString>, variables: Vec<(OsString, OsString)> },
    Http { url: String, token: Option<String> },
}

impl Address {
    /// It goes into errors, which the model reads, so it leaves out where a secret may be.
    pub fn name(&self) -> String {
        let name = match self {
            Self::Command { words, .. } => words.first().map(|program| program.to_string_lossy()),
            Self::Http { url, .. } => {
                let host = url.split('/').nth(2).and_then(|host| host.split('?').next());
                host.and_then(|host| host.rsplit('@').next()).map(Into::into)
            }
        };
        name.unwrap_or_default().into()
    }

    pub fn hide_in(&self, text: String) -> String {
        match self {
            Self::Http { url, .. } => text.replace(url, "its URL"),
            Self::Command { .. } => text,
        }
    }

    /// The older handshake goes first, since an old server may exit or stay silent at the new one.
    pub async fn connect(&self, inbox: &Arc<Inbox>) -> Result<Client, BoxError> {
        let client = match self.begin(inbox, ClientLifecycleMode::Initialize).await? {
            Ok(client) => client,
            Err(old) => {
                let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
                let new =
                    self.begin(inbox, ClientLifecycleMode::Discover { preferred_versions }).await?;
                new.map_err(|new| format!("{old}; and by the revision of 2026: {new}"))?
            }
        };
        // A cached list would hide a schema that has changed since an approval.
        client.set_response_cache_config(ClientCacheConfig::disabled()).await;
        Ok(client)
    }

    /// The inner error is that of the handshake.
    async fn begin(
        &self,
        inbox: &Arc<Inbox>,
        mode: ClientLifecycleMode,
    ) -> Result<Result<Client, ClientInitializeError>, BoxError> {
        Ok(match self {
            Self::Command { words, variables } => {
                let (program, arguments) = words.split_first().ok_or("its command is empty")?;
                let inherited =
                    INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
                let mut command = tokio::process::Command::new(program);
                command.args(arguments).kill_on_drop(true);
                command.env_clear().envs(inherited).envs(variables.iter().cloned());
                Session::new(inbox)
                    .serve_with_lifecycle(TokioChildProcess::new(command)?, mode)
                    .await
            }
            Self::Http { url, token } => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(&**url);
                config.auth_header.clone_from(token);
                Session::new(inbox)
                    .serve_with_lifecycle(StreamableHttpClientTransport::from_config(config), mode)
                    .await
            }
        })
    }
}
