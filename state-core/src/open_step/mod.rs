//! All that is known of a step before its commit.

pub(crate) mod notes;
pub(crate) mod question;
pub(crate) mod spending;
