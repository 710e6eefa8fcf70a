//! One namespace, with the settings that its reads and writes use.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::error::{Cause, Error, NodeResult};
use crate::exec::scope::NodeContext;
use crate::journal::row_keys as keys;
use crate::journal::tenant;
use crate::journal::thread::Journal;
use crate::journal::threads::Threads;

const MAX_DEPTH: usize = 12;

type Of<T, R> = Arc<dyn Fn(&T) -> R + Send + Sync>;
type Embed = Arc<dyn Fn(String) -> BoxFuture<'static, NodeResult<Vec<f32>>> + Send + Sync>;

/// Values of one type, by key, in a namespace that all the threads of a store share.
///
/// No write replaces a value that its writer has not seen. [`create`](Self::create) and
/// [`replace`](Self::replace) refuse if another writer came first, and [`update`](Self::update)
/// merges with what that one wrote.
///
/// ```
/// # use state_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), state_core::Error> {
/// let threads = Threads::in_memory();
/// let likes = threads.memory::<Vec<String>>(["users", "ana"]); // or `cx.memory` in a node
/// likes.update("food", |known| [known.unwrap_or_default(), vec!["figs".into()]].concat()).await?;
/// assert_eq!(likes.get("food").await?.unwrap().value, ["figs"]);
/// # Ok(()) }
/// ```
///
/// In a node a write takes effect at once, and not at the step's commit. It is recorded as a
/// [`once`](NodeContext::once) is, so a node that runs again does not write again.
///
/// ```
/// # use std::time::Duration;
/// # use state_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let memory = Threads::in_memory().memory::<String>(["notes"]).of_tenant("acme");
/// // Stands in for an embedding model.
/// let embed = async |text: String| Ok(vec![text.matches("tea").count() as f32, 1.0]);
/// let notes = memory.time_to_live(Duration::from_secs(3600)).searchable(String::clone, embed);
/// notes.create("drink", "likes tea".into()).await?;
/// notes.create("city", "lives in Oslo".into()).await?;
/// assert_eq!(notes.search("tea", 1).await?[0].1.key, "drink");
///
/// let seen = notes.matching(|note| note.contains("Oslo")).list(None, 10).await?.remove(0);
/// notes.labelled("moved").replace(&seen, "lives in Bergen".into()).await?;
/// assert!(notes.remove(&seen).await.is_err(), "it has changed since it was seen");
///
/// assert_eq!(notes.namespaces().await?, [["notes"]]);
/// notes.erase().await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Memory<T> {
    pub(super) user: User,
    pub(super) namespace: Vec<String>,
    pub(super) label: String,
    /// The prefix of the tenant that was asked for.
    pub(super) tenant: Option<String>,
    pub(super) time_to_live: Option<Duration>,
    pub(super) filters: Vec<Of<T, bool>>,
    pub(super) embedder: Option<(Of<T, String>, Embed)>,
}

#[derive(Clone)]
pub(super) enum User {
    Program(Threads),
    Node(NodeContext),
}

impl Threads {
    /// The memory with this namespace, which has at most 12 levels.
    pub fn memory<T>(&self, namespace: impl IntoIterator<Item: Into<String>>) -> Memory<T> {
        Memory::new(User::Program(self.clone()), namespace)
    }
}

impl NodeContext {
    /// As [`Threads::memory`], in the store of the run's thread. If that thread is a
    /// [tenant's](Memory::of_tenant), so is the memory.
    pub fn memory<T>(&self, namespace: impl IntoIterator<Item: Into<String>>) -> Memory<T> {
        Memory::new(User::Node(self.clone()), namespace)
    }
}

impl<T> Clone for Memory<T> {
    fn clone(&self) -> Self {
        Self {
            user: self.user.clone(),
            namespace: self.namespace.clone(),
            label: self.label.clone(),
            tenant: self.tenant.clone(),
            time_to_live: self.time_to_live,
            filters: self.filters.clone(),
            embedder: self.embedder.clone(),
        }
    }
}

impl<T> fmt::Debug for Memory<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Memory").field(&self.namespace).finish()
    }
}

impl<T> Memory<T> {
    fn new(user: User, namespace: impl IntoIterator<Item: Into<String>>) -> Self {
        let (label, tenant, time_to_live, filters, embedder) = Default::default();
        let namespace = namespace.into_iter().map(Into::into).collect();
        Self { user, namespace, label, tenant, time_to_live, filters, embedder }
    }

    /// What is written through the handle that this returns expires so long after the write. A write
    /// through a handle with no such setting leaves an item's expiry as it is.
    pub fn time_to_live(&self, span: Duration) -> Self {
        Self { time_to_live: Some(span), ..self.clone() }
    }

    /// The handle that this returns lists and finds only the values that `keep` holds of.
    pub fn matching(&self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        let mut memory = self.clone();
        memory.filters.push(Arc::new(keep));
        memory
    }

    /// The handle that this returns can [`search`](Self::search), and stores with each value the
    /// embedding of its `text`.
    ///
    /// If a plain handle or a client changes such an item, the next search embeds it again.
    pub fn searchable<F>(
        &self,
        text: impl Fn(&T) -> String + Send + Sync + 'static,
        embed: impl Fn(String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = NodeResult<Vec<f32>>> + Send + 'static,
    {
        let embed: Embed = Arc::new(move |text| embed(text).boxed());
        Self { embedder: Some((Arc::new(text), embed)), ..self.clone() }
    }

    /// A task may write an item once under each label, since that is how a replay finds the write.
    pub fn labelled(&self, label: &str) -> Self {
        Self { label: label.into(), ..self.clone() }
    }

    /// The same namespace as this tenant of `state-server` has it. Each tenant has its own.
    pub fn of_tenant(&self, tenant: &str) -> Self {
        Self { tenant: Some(tenant::prefix_of(tenant)), ..self.clone() }
    }

    /// Does something with the namespace's rows. In a node, a failure of the store stops the run.
    pub(super) async fn with_rows<R, F>(&self, act: impl FnOnce(Journal) -> F) -> Result<R, Error>
    where
        F: Future<Output = Result<R, Error>>,
    {
        if self.namespace.len() > MAX_DEPTH {
            return Err(Error::Invalid(format!(
                "a memory's namespace may have {MAX_DEPTH} levels, not {}; join some of them",
                self.namespace.len()
            )));
        }
        let id =
            |own: Option<&str>| keys::namespace(self.tenant.as_deref().or(own), &self.namespace);
        match &self.user {
            User::Program(threads) => act(threads.journal(id(None))).await,
            User::Node(cx) => {
                cx.rests_on_more();
                let thread = cx.own_thread("a memory")?;
                let rows = thread.threads.journal(id(tenant::prefix_in(&thread.id)));
                act(rows).await.map_err(|error| cx.halt_if_fatal(error))
            }
        }
    }

    /// The text's embedding, scaled to a length of 1.
    pub(super) async fn embed(&self, text: String) -> Result<Vec<f32>, Error> {
        let Some((_, embed)) = &self.embedder else {
            return Err(Error::Invalid(format!(
                "the memory {:?} has no embedder to search with; give it one with `searchable`",
                self.namespace
            )));
        };
        let vector = embed(text).await.map_err(|error| Error::Embedder(Cause(error.0.into())))?;
        let length = vector.iter().map(|&number| f64::from(number).powi(2)).sum::<f64>().sqrt();
        if vector.is_empty() || !length.is_finite() {
            let why = "its vector is empty, or has a number that is not finite";
            return Err(Error::Embedder(why.to_owned().into()));
        }
        let scaled = |number: f32| (f64::from(number) / length.max(f64::MIN_POSITIVE)) as f32;
        Ok(vector.into_iter().map(scaled).collect())
    }
}
