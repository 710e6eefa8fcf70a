//! The page that shows a thread.

#[doc(hidden)]
pub mod page;
#[doc(hidden)]
pub mod wording;

/// For this project's other crates. Not an API.
#[doc(hidden)]
pub mod __private {
    pub use crate::{page, wording};
}
