//! A connection to one server, which is made again when it is lost.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use state_core::BoxError;
use tokio::time::timeout;

use super::address::{Address, Client};
use super::call::HeldCall;
use super::inbox::{Inbox, Session};
use super::{McpError, lock};

pub(super) struct Connection {
    pub address: Address,
    pub patience: Duration,
    pub inbox: Arc<Inbox>,
    /// The calls that wait for a person, by their idempotency keys.
    pub held: Mutex<HashMap<String, HeldCall>>,
    client: tokio::sync::Mutex<Option<Arc<Client>>>,
}

impl Connection {
    pub fn new(address: Address, patience: Duration) -> Self {
        Self {
            address,
            patience,
            inbox: Arc::default(),
            held: Mutex::default(),
            client: None.into(),
        }
    }

    /// Lists the tools into the inbox, and yields the session that did. Servers have many ways to refuse
    /// a session that they have forgotten, so any refusal is followed by a new session.
    pub async fn list(&self) -> Result<Arc<Client>, McpError> {
        let failed = |why: &dyn Display| self.error("did not list its tools", why);
        let mut lost = None;
        loop {
            let client = self.client(lost.as_ref()).await?;
            match timeout(self.patience, self.inbox.list(client.peer())).await {
                Ok(Ok(())) => return Ok(client),
                Ok(Err(_)) if lost.is_none() => lost = Some(client),
                Ok(Err(error)) => return Err(failed(&error)),
                Err(_) => return Err(failed(&self.silence())),
            }
        }
    }

    /// A session in which to make a call. Over HTTP only a request shows whether the server has
    /// restarted, and a list is safe to repeat where a call is not.
    pub async fn live_client(&self) -> Result<Arc<Client>, McpError> {
        match self.address {
            Address::Http { .. } => self.list().await,
            Address::Command { .. } => self.client(None).await,
        }
    }

    async fn client(&self, lost: Option<&Arc<Client>>) -> Result<Arc<Client>, McpError> {
        let works = |client: &Arc<Client>| {
            !client.is_transport_closed()
                && lost.is_none_or(|lost| !Arc::ptr_eq(lost, client))
                && !self.would_refuse_again(client.service())
        };
        // The wait for the lock counts too, or calls behind a hung start would wait in turn.
        let connected = async {
            let mut known = self.client.lock().await;
            if let Some(client) = known.clone().filter(works) {
                return Ok::<_, BoxError>(client);
            }
            Ok(known.insert(self.address.connect(&self.inbox).await?.into()).clone())
        };
        let connected =
            timeout(self.patience, connected).await.unwrap_or_else(|_| Err(self.silence().into()));
        connected.map_err(|why| self.error("could not be reached", &why))
    }

    /// A call that was given up, or that waits for a person, would make each later request for input
    /// unclear too. A new session costs a server its state, so none is begun until that has happened.
    fn would_refuse_again(&self, session: &Session) -> bool {
        session.has_refused.swap(false, Ordering::Relaxed)
            && (session.has_abandoned.load(Ordering::Relaxed) || !lock(&self.held).is_empty())
    }

    pub fn silence(&self) -> String {
        format!("it was silent for {:?}", self.patience)
    }

    pub fn error(&self, problem: &str, why: &dyn Display) -> McpError {
        McpError {
            server: self.address.name(),
            problem: format!("{problem}: {}", self.address.hide_in(why.to_string())),
        }
    }
}
