//! One call on one thread.

pub(crate) mod call;
pub(crate) mod checkpoint;
pub(crate) mod growth;
pub(crate) mod writer;
