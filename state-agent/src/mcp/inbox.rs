//! What a server sends unasked: progress, a change of its tools, and requests for a person's input.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, ElicitationCapability,
    FormElicitationCapability, ProgressNotificationParam, ProtocolVersion, Tool,
    UrlElicitationCapability,
};
use rmcp::service::{NotificationContext, Peer, RequestContext, ServiceError};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, oneshot};

use super::lock;

/// How long a call is held open for a person's input.
const LONGEST_WAIT: Duration = Duration::from_secs(3_600);

/// A request for a person's input, and where the answer goes.
pub(super) type Elicitation = (Value, oneshot::Sender<ElicitResult>);

/// It outlives any one session.
#[derive(Clone, Default)]
pub(super) struct Inbox(Arc<Received>);

#[derive(Default)]
pub(super) struct Received {
    pub tools: Mutex<Vec<Tool>>,
    /// The server has said that its tools have changed, and they have not been listed since.
    pub is_outdated: AtomicBool,
    pub progress: Notify,
    open_calls: Mutex<Vec<mpsc::UnboundedSender<Elicitation>>>,
}

impl std::ops::Deref for Inbox {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.0
    }
}

impl Inbox {
    pub async fn list(&self, server: &Peer<RoleClient>) -> Result<(), ServiceError> {
        let tools = server.list_all_tools().await?;
        *lock(&self.tools) = tools;
        self.is_outdated.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// A call counts as open until this receiver is dropped.
    pub fn open_call(&self) -> mpsc::UnboundedReceiver<Elicitation> {
        let ((sender, receiver), mut calls) = (mpsc::unbounded_channel(), lock(&self.open_calls));
        calls.retain(|call| !call.is_closed());
        calls.push(sender);
        receiver
    }

    fn only_open_call(&self) -> Option<mpsc::UnboundedSender<Elicitation>> {
        let mut calls = lock(&self.open_calls);
        calls.retain(|call| !call.is_closed());
        calls.first().filter(|_| calls.len() == 1).cloned()
    }
}

impl ClientHandler for Inbox {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        let forms = ElicitationCapability::new().with_form(FormElicitationCapability::new());
        info.capabilities.elicitation = Some(forms.with_url(UrlElicitationCapability::new()));
        info
    }

    async fn on_progress(&self, _: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        self.progress.notify_waiters();
    }

    async fn on_tool_list_changed(&self, context: NotificationContext<RoleClient>) {
        self.is_outdated.store(true, Ordering::Relaxed);
        // If this fails, the next call lists them.
        let _ = self.list(&context.peer).await;
    }

    /// Before the revision of 2026, such a request does not name its call. A guess could put one
    /// thread's question to another thread's person.
    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let fail = |why: &'static str| ErrorData::internal_error(why, None);
        let unclear = "nobody was asked, since it is unclear which call this is for; make the call again by itself";
        let (reply, replied) = oneshot::channel();
        let call = self.only_open_call().ok_or_else(|| fail(unclear))?;
        call.send((json!(request), reply)).map_err(|_| fail("the call has ended"))?;
        let answer =
            context.ct.run_until_cancelled(tokio::time::timeout(LONGEST_WAIT, replied)).await;
        answer.and_then(|answer| answer.ok()?.ok()).ok_or_else(|| fail("nobody has answered"))
    }
}
