//! Whose a thread is, where several tenants share a store. Its id says so: `tenant:NAME/ID`.
//!
//! Each tenant has a memory, a cache and a share of the workers of its own.
//!
//! ```
//! use state_core::tenant::{prefix_in, prefix_of};
//!
//! let id = prefix_of("acme") + "order-7";
//! assert_eq!(prefix_in(&id), Some("tenant:acme/"));
//! ```

pub(super) const MARK: &str = "tenant:";

/// What the ids of this tenant's threads begin with. No other tenant's prefix begins with it.
pub fn prefix_of(tenant: &str) -> String {
    format!("{MARK}{}/", tenant.replace('%', "%25").replace('/', "%2F"))
}

/// The prefix of a thread that is a tenant's.
pub fn prefix_in(thread: &str) -> Option<&str> {
    thread.find('/').filter(|_| thread.starts_with(MARK)).map(|end| &thread[..=end])
}
