//! Where a cube came from, and whether that has changed since.

mod fingerprint;
mod freshness;
pub(crate) mod v1;

pub(crate) use fingerprint::{Fingerprint, Identity, Source, plan_hash};
pub use freshness::Freshness;
pub(crate) use freshness::FreshnessHook;
