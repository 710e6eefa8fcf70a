//! A server's settings, and the two ways to run it.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::from_fn_with_state;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use state_core::json::digest;
use state_core::{Graph, Stored, Threads, Worker};
use tokio::net::{TcpListener, ToSocketAddrs};
use tokio::sync::{Notify, oneshot};

use crate::access::Rules;
use crate::access::guard::{cors, guard};
use crate::access::identity::{Attempt, Identity};
use crate::access::place::Places;
use crate::app::App;
use crate::console::page::CommandLine;
use crate::field_filter::{FieldFilter, Revealed};
use crate::hosted::Hosted;
use crate::listen::listen;
use crate::settings::SettingsType;
use crate::shutdown::{Background, signals};
use crate::{console, routes};

/// Serves graphs over HTTP, and runs them. [The crate's page](crate) has an example.
///
/// Until it is told how to [`authenticate`](Self::authenticate), it is *open*: it answers only on
/// loopback, and takes everybody for one person, named `local`.
///
/// ```
/// # use state_core::prelude::*;
/// use state_server::{Identity, Server};
///
/// # #[derive(State, Clone, Default)] struct Chat { #[state(readers("reply"))] notes: String }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let chat = Graph::<Chat>::builder().node("reply", async |_, _| Ok(()));
/// # let chat = chat.edge(START, "reply").edge("reply", END).build()?;
/// let server = Server::new(&Threads::in_memory())
///     .graph("chat", chat)
///     .reveal("chat", "notes")
///     .bearer_tokens([("a long secret", Identity::new("ana"))])
///     .reviewers("support")
///     .allow_origin("https://app.example.com")
///     .max_body_bytes(1 << 20)
///     .max_streams(2_000)
///     .drain_for(std::time::Duration::from_secs(50))
///     .worker(|worker| worker.max_runs(16));
///
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// let shutdown = std::future::ready(()); // a service would wait for SIGTERM
/// server.serve_on(listener, shutdown).await?;
/// # Ok(()) }
/// ```
#[must_use = "a server does nothing until it is served or mounted"]
pub struct Server {
    app: App,
    worker: Worker,
    drain_for: Duration,
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("graphs", &self.app.graphs.keys()).finish_non_exhaustive()
    }
}

impl Server {
    /// An open server on these threads, with no graph yet. Any number can share one store.
    pub fn new(threads: &Threads) -> Self {
        let app = App {
            threads: threads.clone(),
            graphs: BTreeMap::new(),
            authenticate: None,
            local: Identity::new("local"),
            rules: Rules::default(),
            origins: Vec::new(),
            #[cfg(feature = "webhooks")]
            webhooks: None,
            max_body_bytes: 4 << 20,
            places: Places::new(10_000),
            is_draining: Arc::default(),
            operator: None,
        };
        Self { app, worker: Worker::new(threads), drain_for: Duration::from_secs(20) }
    }

    /// Hosts a graph, with its dependencies. Clients use the name as an `assistant_id`.
    pub fn graph<S: Stored>(mut self, name: &str, graph: Graph<S>) -> Self {
        self.app.graphs.insert(name.into(), Hosted::new(name, graph.clone(), &self.app.threads));
        Self { worker: self.worker.graph(name, graph), ..self }
    }

    /// Says what a graph that has been added is for, in its A2A card.
    pub fn describe(mut self, graph: &str, purpose: &str) -> Self {
        if let Some(hosted) = self.hosted(graph) {
            hosted.purpose = Some(purpose.into());
        }
        self
    }

    /// Gives a type to the [settings](state_core::NodeContext::settings) that clients send to a graph
    /// that has been added. Settings with another key or a wrong value are then refused at once.
    ///
    /// ```
    /// #[derive(Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    /// struct Choices {
    ///     language: String,
    /// }
    ///
    /// # let server = state_server::Server::new(&state_core::Threads::in_memory());
    /// let server = server.settings::<Choices>("chat");
    /// ```
    pub fn settings<T: Serialize + DeserializeOwned + Default + JsonSchema>(
        mut self,
        graph: &str,
    ) -> Self {
        if let Some(hosted) = self.hosted(graph) {
            hosted.settings_type = Some(SettingsType::of::<T>());
        }
        self
    }

    fn hosted(&mut self, graph: &str) -> Option<&mut Hosted> {
        let hosted = self.app.graphs.get_mut(graph);
        if hosted.is_none() {
            tracing::warn!(
                graph,
                "a setting names a graph that has not been added, and does nothing"
            );
        }
        hosted
    }

    /// Sends clients a field that has limited `readers` or that a secret can reach, of a graph that has been added
    /// or of its subgraphs. What is secret only because of that field is then sent too.
    pub fn reveal(mut self, graph: &str, field: &str) -> Self {
        let Some(hosted) = self.hosted(graph) else { return self };
        let mut revealed = hosted.filter.revealed.clone();
        if let Revealed::Only(fields) = &mut revealed {
            fields.insert(field.into());
        }
        hosted.filter = Arc::new(FieldFilter::new(hosted.outline.clone(), revealed));
        self
    }

    /// Has `identify` say who makes each request. With `None`, the request is refused with a 401.
    ///
    /// A person then reaches the threads that they have made, and the questions whose gate names one
    /// of their roles. [`reviewers`](Self::reviewers) and [`allow`](Self::allow) permit more.
    ///
    /// ```
    /// # use state_server::{Identity, Server};
    /// # let server = Server::new(&state_core::Threads::in_memory());
    /// // Behind a proxy that has signed the person in, and that alone can reach this server.
    /// let server = server.authenticate(async |request| {
    ///     Some(Identity::new(request.headers.get("x-user")?.to_str().ok()?))
    /// });
    /// ```
    pub fn authenticate<F>(mut self, identify: impl Fn(Parts) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<Identity>> + Send + 'static,
    {
        self.app.authenticate = Some(Box::new(move |request| identify(request).boxed()));
        self
    }

    /// Authenticates by a token in `Authorization: Bearer`, or in `x-api-key`, where LangGraph's
    /// clients put theirs. An empty token admits nobody.
    pub fn bearer_tokens(
        self,
        tokens: impl IntoIterator<Item = (impl AsRef<str>, Identity)>,
    ) -> Self {
        // Comparing digests takes a time that says nothing of the tokens.
        let key = |token: &str| {
            Some(token.trim()).filter(|token| !token.is_empty()).map(|token| digest(&json!(token)))
        };
        let known = HashMap::<String, Identity>::from_iter(
            tokens
                .into_iter()
                .filter_map(|(token, identity)| Some((key(token.as_ref())?, identity))),
        );
        self.authenticate(move |request| {
            let header = |name| request.headers.get(name)?.to_str().ok();
            let bearer = header("authorization")
                .and_then(|value| value.split_once(' '))
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
            let token = bearer.map(|(_, token)| token).or(header("x-api-key"));
            std::future::ready(token.and_then(key).and_then(|key| known.get(&key).cloned()))
        })
    }

    /// Lets those with this role read every thread of their tenant, and answer its questions. A gate's
    /// own rules on approvers still hold.
    pub fn reviewers(mut self, role: impl Into<String>) -> Self {
        self.app.rules.reviewers.push(role.into());
        self
    }

    /// Permits whatever `allows` does, besides all that is permitted already.
    ///
    /// ```
    /// # use state_server::{Action, Server};
    /// # let server = Server::new(&state_core::Threads::in_memory());
    /// // Each person has the memory under ["users", NAME].
    /// let server = server.allow(async |attempt| {
    ///     matches!(attempt.action, Action::ReadMemory | Action::WriteMemory)
    ///         && attempt.namespace.starts_with(&["users".into(), attempt.identity.name])
    /// });
    /// ```
    pub fn allow<F>(mut self, allows: impl Fn(Attempt) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        self.app.rules.allow.push(Box::new(move |attempt| allows(attempt).boxed()));
        self
    }

    /// Has `allows` decide on each action, in place of the default rule. What it denies is a 403, or
    /// is left out of a listing. It is never asked about another tenant's threads, which cannot be
    /// reached at all.
    ///
    /// ```
    /// # use state_server::{Action, Server};
    /// # let server = Server::new(&state_core::Threads::in_memory());
    /// let server = server.authorize(async |attempt| match attempt.action {
    ///     Action::Read | Action::Answer if attempt.identity.roles.contains(&"reviewer".into()) => true,
    ///     Action::Create | Action::Read | Action::Run => attempt.creator == Some(attempt.identity.name),
    ///     _ => false,
    /// });
    /// ```
    pub fn authorize<F>(mut self, allows: impl Fn(Attempt) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        self.app.rules.authorize = Some(Box::new(move |attempt| allows(attempt).boxed()));
        self
    }

    /// Lets the pages of an origin, such as `https://app.example.com`, call it from a browser.
    pub fn allow_origin(mut self, origin: &str) -> Self {
        self.app.origins.push(origin.trim().trim_end_matches('/').into());
        self
    }

    /// Lets a run name a `webhook`, to which its end is posted.
    #[cfg(feature = "webhooks")]
    pub fn webhooks(mut self, webhooks: crate::Webhooks) -> Self {
        self.app.webhooks = Some(webhooks);
        self
    }

    /// The size of the largest body that it takes: 4 MiB by default.
    pub fn max_body_bytes(mut self, bytes: usize) -> Self {
        self.app.max_body_bytes = bytes;
        self
    }

    /// How many streams and waits it has open at once: 10,000 by default. With authentication, one
    /// person or one tenant gets at most half of those that the others leave.
    pub fn max_streams(mut self, streams: usize) -> Self {
        self.app.places = Places::new(streams);
        self
    }

    /// How long its runs have to finish their steps when it shuts down: 20 seconds by default. A step
    /// that takes longer is dropped, and another server runs it again as after a crash.
    pub fn drain_for(self, span: Duration) -> Self {
        Self { drain_for: span, ..self }
    }

    /// Changes the settings of the worker that runs its graphs.
    pub fn worker(self, change: impl FnOnce(Worker) -> Worker) -> Self {
        Self { worker: change(self.worker), ..self }
    }

    /// The routes, to merge or nest in a router of your own, and the work that must go on beside them.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = state_server::Server::new(&state_core::Threads::in_memory());
    /// let (routes, background) = server.mount();
    /// tokio::spawn(background.run(std::future::pending()));
    ///
    /// let app = axum::Router::new().nest("/agents", routes);
    /// let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    /// # let shutdown = std::future::ready(());
    /// axum::serve(listener, app).with_graceful_shutdown(shutdown).await?;
    /// # Ok(()) }
    /// ```
    pub fn mount(self) -> (Router, Background) {
        let routes = routes::router(&self.app).merge(console::router());
        self.split(routes)
    }

    fn split(self, routes: Router<Arc<App>>) -> (Router, Background) {
        let Self { app, worker, drain_for } = self;
        for (graph, hosted) in &app.graphs {
            if hosted.filter.withholds_conversation() {
                tracing::warn!(
                    graph,
                    "a secret can reach the conversation, so clients get none of it; `redacts` or `reveal` mends that"
                );
            } else if let Some(secrets) = &hosted.filter.secrets {
                tracing::info!(graph, fields = ?secrets.fields, "a secret can reach these, so clients do not get them");
            }
        }
        let worker = if app.authenticate.is_some() { worker } else { worker.for_one_person() };
        let app = Arc::new(app);
        (guarded(routes, app.clone()), Background { worker, app, drain_for })
    }

    /// Listens on the address until the process is interrupted or terminated, and then
    /// [drains](Self::drain_for). A second signal ends that at once.
    ///
    /// # Errors
    ///
    /// As [`serve_on`](Self::serve_on), or if the address cannot be bound.
    pub async fn serve(self, address: impl ToSocketAddrs) -> io::Result<()> {
        let addresses = tokio::net::lookup_host(address).await?.collect();
        self.serve_at(addresses).await
    }

    /// This and [`serve_until`](Self::serve_until) are boxed, so that they are compiled here and not
    /// again in each build of the user's crate.
    fn serve_at(self, addresses: Vec<SocketAddr>) -> BoxFuture<'static, io::Result<()>> {
        Box::pin(async move {
            addresses.iter().try_for_each(|address| self.may_listen_on(address))?;
            let (mut signals, first) = (pin!(signals()?), Notify::new());
            let second = async {
                signals.next().await;
                first.notify_one();
                signals.next().await;
            };
            let listener = TcpListener::bind(&addresses[..]).await?;
            tokio::select! {
                served = self.serve_on(listener, first.notified()) => served,
                () = second => Ok(()),
            }
        })
    }

    /// Serves until `shutdown` resolves. Each run then has [some time](Self::drain_for) to finish its
    /// step, and is left to other servers.
    ///
    /// # Errors
    ///
    /// If it is open and the listener is not on loopback, or if its worker's settings cannot work.
    pub async fn serve_on(
        self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let (stop, stopped) = oneshot::channel();
        let pass_on = async {
            shutdown.await;
            drop(stop);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = pass_on => never,
            served = self.serve_until(listener, stopped) => served,
        }
    }

    fn serve_until(
        self,
        listener: TcpListener,
        stopped: oneshot::Receiver<()>,
    ) -> BoxFuture<'static, io::Result<()>> {
        Box::pin(async move {
            self.may_listen_on(&listener.local_addr()?)?;
            let routes =
                routes::router(&self.app).merge(console::router()).fallback(StatusCode::NOT_FOUND);
            let (routes, background) = self.split(routes);
            tokio::select! {
                () = listen(listener, routes) => Ok(()),
                worked = background.run(stopped.map(drop)) => worked.map_err(io::Error::other),
            }
        })
    }

    fn may_listen_on(&self, address: &SocketAddr) -> io::Result<()> {
        if self.app.authenticate.is_some() || address.ip().is_loopback() {
            return Ok(());
        }
        let advice = "anybody could then approve calls; give it `bearer_tokens` or `authenticate`, or use 127.0.0.1";
        Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            format!("a server with no authentication cannot listen on {address}, since {advice}"),
        ))
    }
}

/// Serves the console alone, to someone who has the store itself.
pub async fn serve_console(
    threads: &Threads,
    listener: TcpListener,
    who: Identity,
    command: CommandLine,
) -> io::Result<()> {
    let app = App { local: who, operator: Some(command), ..Server::new(threads).app };
    let routes = console::router()
        .route("/", axum::routing::get(axum::response::Redirect::temporary("console")));
    listen(listener, guarded(routes, app.into())).await;
    Ok(())
}

fn guarded(routes: Router<Arc<App>>, app: Arc<App>) -> Router {
    let routes = routes.layer(DefaultBodyLimit::max(app.max_body_bytes)).with_state(app.clone());
    routes.layer(from_fn_with_state(app.clone(), guard)).layer(cors(app))
}
