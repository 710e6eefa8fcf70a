//! What all requests share, and who makes each.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use futures_util::future::BoxFuture;
use serde_json::json;
use state_core::index::{Index, IndexReader};
use state_core::tenant::prefix_in;
use state_core::{Journal, Threads};

use crate::access::Rules;
use crate::access::identity::Identity;
use crate::access::place::Places;
use crate::api_error::{ApiError, Result};
use crate::console::page::CommandLine;
use crate::field_filter::Revealed;
use crate::hosted::Hosted;
use crate::ids;

pub type Authenticate = Box<dyn Fn(Parts) -> BoxFuture<'static, Option<Identity>> + Send + Sync>;

pub struct App {
    pub threads: Threads,
    pub graphs: BTreeMap<String, Hosted>,
    /// Without it the server is open, and everybody is `local`.
    pub authenticate: Option<Authenticate>,
    pub local: Identity,
    pub rules: Rules,
    pub origins: Vec<String>,
    #[cfg(feature = "webhooks")]
    pub webhooks: Option<crate::Webhooks>,
    pub max_body_bytes: usize,
    pub places: Mutex<Places>,
    pub is_draining: Arc<AtomicBool>,
    /// Set if it serves someone who has the store itself, and so sees all tenants and all fields.
    pub operator: Option<CommandLine>,
}

impl App {
    pub fn now(&self) -> u64 {
        self.threads.now()
    }

    /// The graph with this name, or whose assistant has this id.
    pub fn graph(&self, name: &str) -> Result<&Hosted> {
        let by_id = || {
            self.graphs.values().find(|graph| assistant_id(&graph.name).eq_ignore_ascii_case(name))
        };
        self.graphs.get(name).or_else(by_id).ok_or_else(|| match ids::parse("", name) {
            Ok(id) => ApiError::missing(format_args!("assistant {id}")),
            Err(_) => {
                let known = Vec::from_iter(self.graphs.keys().map(String::as_str)).join(", ");
                ApiError::invalid(format!("there is no graph {name:.80?}; this server has {known}"))
            }
        })
    }

    pub fn check_webhook(&self, url: &str) -> Result<()> {
        #[cfg(feature = "webhooks")]
        if self.webhooks.as_ref().is_some_and(|webhooks| webhooks.admit(url).is_some()) {
            return Ok(());
        }
        Err(ApiError::invalid(format!(
            "the `webhook` {url:.200?} is not among the addresses that this server allows; `Server::webhooks` adds them"
        )))
    }

    /// For a thread whose graph is not hosted here.
    pub fn revealed(&self) -> Revealed {
        if self.operator.is_some() { Revealed::All } else { Revealed::default() }
    }

    async fn identify(&self, request: &Parts) -> Option<Identity> {
        match &self.authenticate {
            Some(authenticate) => authenticate(request.clone()).await,
            None => Some(self.local.clone()),
        }
    }
}

pub fn assistant_id(graph: &str) -> String {
    ids::derived(&json!(["assistant", graph]))
}

/// The server as one identity sees it. Every route reaches the store through this.
#[derive(Clone)]
pub struct Caller {
    pub app: Arc<App>,
    pub identity: Identity,
    request: Arc<Parts>,
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let identity = app.identify(parts).await;
        let unknown =
            || ApiError::new(StatusCode::UNAUTHORIZED, "the request has no valid credentials");
        let request = Arc::new(parts.clone());
        Ok(Self { app: app.clone(), identity: identity.ok_or_else(unknown)?, request })
    }
}

impl Caller {
    /// For work that is done on their behalf, after their request has ended.
    #[cfg(feature = "webhooks")]
    pub fn without_request(app: &Arc<App>, identity: Identity) -> Self {
        Self {
            app: app.clone(),
            identity,
            request: axum::http::Request::new(()).into_parts().0.into(),
        }
    }

    /// With the roles that they have now, if the request's credentials are still theirs.
    pub async fn authenticated_again(&self) -> Option<Self> {
        let (identity, before) = (self.app.identify(&self.request).await?, &self.identity);
        let is_same = identity.name == before.name && identity.tenant == before.tenant;
        is_same.then(|| Self { identity, ..self.clone() })
    }

    /// The id by which they know a stored thread, unless it is not theirs to see.
    pub fn id_of<'a>(&self, stored: &'a str) -> Option<&'a str> {
        let prefix = self.identity.stored_id("");
        let is_own = prefix_in(stored).unwrap_or_default() == prefix || self.app.operator.is_some();
        // The library keeps memory and other rows of its own under ids that begin with `$`.
        stored.strip_prefix(&prefix).filter(|id| is_own && !id.starts_with('$'))
    }

    pub fn journal(&self, id: &str) -> Result<Journal> {
        let stored = self.identity.stored_id(id);
        match self.id_of(&stored) {
            Some(_) => Ok(self.app.threads.journal(stored)),
            None => Err(ApiError::invalid("a thread's id cannot begin with `$` or `tenant:`")),
        }
    }

    /// Reads these lists of their tenant or, for an operator, of all tenants.
    pub async fn index(&self, lists: &[Index<'_>]) -> Result<IndexReader> {
        let tenants = match self.app.operator {
            Some(_) => self.app.threads.tenants().await?,
            None => vec![self.identity.stored_id("")],
        };
        Ok(IndexReader::new(&self.app.threads, &tenants, lists).await?)
    }

    /// The name of their tenant's own list of something.
    pub fn list(&self, what: &str) -> String {
        self.identity.stored_id(what)
    }
}
