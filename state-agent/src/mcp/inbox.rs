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

/// What outlives any one session.
#[derive(Default)]
pub(super) struct Inbox {
    pub tools: Mutex<Vec<Tool>>,
    /// The server has said that its tools have changed, and they have not been listed since.
    pub is_outdated: AtomicBool,
    pub progress: Notify,
}

/// Receives for one session.
pub(super) struct Session {
    pub inbox: Arc<Inbox>,
    open_calls: Mutex<Vec<mpsc::UnboundedSender<Elicitation>>>,
    /// A call was given up, and the server may still be at work on it.
    pub has_abandoned: AtomicBool,
    /// A request for input was refused, since its call was unclear.
    pub has_refused: AtomicBool,
}

impl Inbox {
    pub async fn list(&self, server: &Peer<RoleClient>) -> Result<(), ServiceError> {
        let tools = server.list_all_tools().await?;
        *lock(&self.tools) = tools;
        self.is_outdated.store(false, Ordering::Relaxed);
        Ok(())
    }
}

impl Session {
    pub fn new(inbox: &Arc<Inbox>) -> Self {
        let (has_abandoned, has_refused) = (false.into(), false.into());
        Self { inbox: inbox.clone(), open_calls: Mutex::default(), has_abandoned, has_refused }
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
        let is_clear = calls.len() == 1 && !self.has_abandoned.load(Ordering::Relaxed);
        self.has_refused.fetch_or(!is_clear, Ordering::Relaxed);
        calls.first().filter(|_| is_clear).cloned()
    }
}

impl ClientHandler for Session {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        let forms = ElicitationCapability::new().with_form(FormElicitationCapability::new());
        info.capabilities.elicitation = Some(forms.with_url(UrlElicitationCapability::new()));
        info
    }

    async fn on_progress(&self, _: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        self.inbox.progress.notify_waiters();
    }

    async fn on_tool_list_changed(&self, context: NotificationContext<RoleClient>) {
        self.inbox.is_outdated.store(true, Ordering::Relaxed);
        // If this fails, the next call lists them.
        let _ = self.inbox.list(&context.peer).await;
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
