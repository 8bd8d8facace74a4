//! Where a cube came from, which queries it stands in for, and whether its tables have changed since.
//!
//! 1. [`flatten`] brings any mix of joins, filters, views and aliases into one form.
//! 2. [`digest`] hashes expressions and plans as trees, so that they can be compared and stored.
//! 3. A [`definition`] is the flat form of a cube's source in digests, and [`view_match`] finds it in a query.
//! 4. A [`fingerprint`] records the contents of each table.

mod definition;
mod digest;
mod files;
mod fingerprint;
mod flatten;
mod freshness;
mod identity;
mod lossless;
mod source;
pub(crate) mod v1;
mod view_match;

pub(crate) use digest::Digester;
pub(crate) use fingerprint::Snapshots;
pub(crate) use flatten::{Flat, Relation, Step, as_key};
pub use freshness::Freshness;
pub(crate) use freshness::FreshnessHook;
pub(crate) use identity::ScannedTable;
pub(crate) use source::{Call, Source};
pub(crate) use view_match::QueryShape;
