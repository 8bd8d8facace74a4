//! Where cubes are kept: the session's catalog, and the store behind it.

mod host;
mod registry;
mod store;

pub(crate) use host::Host;
pub(crate) use registry::{Destination, all_cubes};
pub use store::Store;
pub(crate) use store::StoredSchema;
