//! The graph on the first page of `state-core`'s documentation, which most of its other examples use.

include!("../../state-core/doc/refund.rs");
