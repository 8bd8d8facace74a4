//! Small helpers that know nothing of cubes.

#[cfg(any(feature = "flight", feature = "cluster"))]
pub(crate) mod batches;
pub(crate) mod suggest;
pub(crate) mod walk;
#[cfg(feature = "files")]
pub(crate) mod warnings;
