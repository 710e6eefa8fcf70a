//! Values that all the threads of a store share.

mod handle;
mod item;
mod read;
mod search;
mod write;

pub use handle::Memory;
pub use item::Item;
