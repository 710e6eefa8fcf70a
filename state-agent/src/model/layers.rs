//! Code that wraps each call of a model.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use state_core::{Message, NodeContext, NodeResult};

use super::{Model, ModelError, Request, reply};

type Reply = BoxFuture<'static, NodeResult<Message>>;
type Layer = dyn Fn(Request, NodeContext, NextModel) -> Reply + Send + Sync;

/// A model with layers around it. An [`Agent`](crate::Agent) has one, and a node of your own can too.
///
/// A layer is an async function of the request, the context and what is next. It may change the
/// request or the reply, and ask more than once. Each time is recorded, charged and streamed by itself.
///
/// ```
/// # use state_core::prelude::*;
/// use state_agent::testing::Scripted;
/// use state_agent::{Layered, NextModel, Request};
///
/// async fn sign(mut request: Request, cx: NodeContext, next: NextModel) -> NodeResult<Message> {
///     request.messages.insert(0, Message::system(format!("You speak to {}.", cx.caller::<String>()?)));
///     next.run(request).await
/// }
///
/// # let (large, small) = (Scripted::replies([]), Scripted::replies([]));
/// let model = Layered::new(large).layer(sign).fallback(small);
/// # async fn node(model: Layered, cx: NodeContext) -> NodeResult {
/// let reply = model.reply(&cx, "greeting", Request::new([Message::user("Hello.")])).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Layered {
    pub(crate) model: Arc<dyn Model>,
    /// The outermost comes first.
    layers: Vec<Arc<Layer>>,
    falls_back_outside: bool,
}

impl fmt::Debug for Layered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layered").field("layers", &self.layers.len()).finish_non_exhaustive()
    }
}

impl Layered {
    /// The model, with no layers yet.
    pub fn new(model: impl Model) -> Self {
        Self { model: Arc::new(model), layers: Vec::new(), falls_back_outside: false }
    }

    pub(crate) fn is_private(&self) -> bool {
        self.model.is_private() && !self.falls_back_outside
    }

    /// Adds a layer, inside those that it has.
    pub fn layer<F>(
        mut self,
        layer: impl Fn(Request, NodeContext, NextModel) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = NodeResult<Message>> + Send + 'static,
    {
        self.layers.push(Arc::new(move |request, cx, next| layer(request, cx, next).boxed()));
        self
    }

    /// Adds a layer that asks `other` whenever the model gives a [`ModelError`]. If that fails too, the
    /// error is the first one that another attempt, or a shorter conversation, could mend.
    pub fn fallback(mut self, other: impl Model) -> Self {
        self.falls_back_outside |= !other.is_private();
        let other: Arc<dyn Model> = Arc::new(other);
        self.layer(move |request: Request, _, next: NextModel| {
            let other = other.clone();
            async move {
                let first = match next.run(request.clone()).await {
                    Err(error) if error.downcast_ref::<ModelError>().is_some() => error,
                    ended => return ended,
                };
                let second = next.with_model(other).run(request).await;
                let can_be_mended = first.downcast_ref().is_some_and(ModelError::can_be_mended);
                second.map_err(|second| match second.downcast_ref::<ModelError>() {
                    Some(_) if can_be_mended => first,
                    _ => second,
                })
            }
        })
    }

    /// As [`reply`], through the layers.
    pub fn reply(
        &self,
        cx: &NodeContext,
        key: &str,
        request: Request,
    ) -> BoxFuture<'static, NodeResult<Message>> {
        let (rest, cx, replies) = (self.clone(), cx.clone(), Arc::default());
        NextModel { rest, cx, key: key.into(), replies, is_for_user: None }.run(request)
    }
}

/// The inner layers and the model, as a layer gets them. See [`Layered`].
#[derive(Clone)]
pub struct NextModel {
    rest: Layered,
    cx: NodeContext,
    key: String,
    /// How often the model has been asked under that key.
    replies: Arc<AtomicU32>,
    /// A layer that makes a new request must not make a private reply stream.
    is_for_user: Option<bool>,
}

impl fmt::Debug for NextModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NextModel").field(&self.rest).finish()
    }
}

impl NextModel {
    /// The same layers around another model.
    #[must_use]
    pub fn with_model(&self, model: impl Model) -> Self {
        let mut next = self.clone();
        next.rest.model = Arc::new(model);
        next
    }

    /// Gets a reply. Its record is known by how many calls came before it. So a layer that may skip a
    /// call in one attempt and make it in the next must record that choice with `once`.
    pub fn run(&self, mut request: Request) -> BoxFuture<'static, NodeResult<Message>> {
        request.is_for_user = request.is_for_user.or(self.is_for_user);
        let mut next = Self { is_for_user: request.is_for_user, ..self.clone() };
        if !next.rest.layers.is_empty() {
            let layer = next.rest.layers.remove(0);
            return layer(request, self.cx.clone(), next);
        }
        let key = match self.replies.fetch_add(1, Ordering::Relaxed) {
            0 => self.key.clone(),
            earlier => format!("{}, call {}", self.key, earlier + 1),
        };
        async move { reply(&next.cx, &key, &*next.rest.model, request).await }.boxed()
    }
}
