//! Where cubes are kept: the session's catalog, and the store behind it.

mod host;
mod registry;
mod store;
mod stored_schema;

pub(crate) use host::Host;
pub(crate) use registry::{Destination, all_cubes};
pub use store::Store;
pub(crate) use stored_schema::StoredSchema;
