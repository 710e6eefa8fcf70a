//! A response's place among those that stay open, which it has for as long as its reader has access.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::http::StatusCode;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::access::identity::{Action, Identity};
use crate::api_error::{ApiError, Result};
use crate::app::Caller;

/// How often a reader is checked, and how long a check may take. Together they are under 10 seconds.
const CHECK_EVERY: Duration = Duration::from_secs(5);
const CHECK_WITHIN: Duration = Duration::from_secs(4);

pub const LOST_ACCESS: &str = "the request's credentials no longer give access to this thread";

/// A tenant and, for one person's places, a name.
type Holder = (Option<String>, Option<String>);

pub struct Places {
    free: usize,
    held: HashMap<Holder, usize>,
}

impl Places {
    pub fn new(count: usize) -> Mutex<Self> {
        Mutex::new(Self { free: count, held: HashMap::new() })
    }
}

fn holders(Identity { name, tenant, .. }: &Identity) -> impl Iterator<Item = Holder> {
    let of_tenant = tenant.clone().map(|tenant| (Some(tenant), None));
    [(tenant.clone(), Some(name.clone()))].into_iter().chain(of_tenant)
}

pub struct Place {
    caller: Caller,
}

impl Caller {
    fn places(&self) -> MutexGuard<'_, Places> {
        self.app.places.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A person is admitted while more places are free than they and their tenant hold. So whatever
    /// one of them takes, as many are left for the others.
    pub fn admit_stream(&self) -> Result<Place> {
        let mut places = self.places();
        let held = holders(&self.identity).filter_map(|holder| places.held.get(&holder)).sum();
        let detail = if places.free == 0 {
            "the server has as many open streams as it allows; try again later"
        } else if places.free <= held && self.app.authenticate.is_some() {
            "you or your tenant have your share of the server's open streams; close some"
        } else {
            places.free -= 1;
            holders(&self.identity).for_each(|holder| *places.held.entry(holder).or_default() += 1);
            return Ok(Place { caller: self.clone() });
        };
        Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, detail))
    }

    async fn has_access(&self, thread: Option<&str>) -> Result<bool> {
        let Some(caller) = self.authenticated_again().await else { return Ok(false) };
        // Under the default rule, only a change to their roles can take a thread from them.
        let is_as_before = !self.app.rules.has_functions() && caller.identity == self.identity;
        let Some(thread) = thread.filter(|_| !is_as_before) else { return Ok(true) };
        let thread = caller.look_up(thread).await?;
        Ok(!thread.exists() || thread.may(Action::Read).await?)
    }
}

impl Place {
    /// Resolves once the caller is no longer authenticated, or may no longer read this thread. A check
    /// that fails or hangs counts as that.
    pub fn until_shut_out(self, thread: Option<String>) -> impl Future<Output = ()> + Send {
        // A task of its own goes on checking while a slow reader keeps the response from being polled.
        let (mut checks, caller) = (JoinSet::new(), self.caller.clone());
        checks.spawn(async move {
            if caller.may_do_anything() {
                return std::future::pending().await;
            }
            loop {
                sleep(CHECK_EVERY).await;
                let check = timeout(CHECK_WITHIN, caller.has_access(thread.as_deref()));
                if !matches!(check.await, Ok(Ok(true))) {
                    return;
                }
            }
        });
        async move {
            checks.join_next().await;
            drop(self);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut places = self.caller.places();
        places.free += 1;
        for holder in holders(&self.caller.identity) {
            if let Some(rest @ 1..) = places.held.remove(&holder).map(|held| held - 1) {
                places.held.insert(holder, rest);
            }
        }
    }
}
