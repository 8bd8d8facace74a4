//! Small helpers that every layer uses.

#[cfg(any(feature = "flight", feature = "cluster"))]
pub(crate) mod batches;
pub(crate) mod quote;
pub(crate) mod refusal;
pub(crate) mod suggest;
pub(crate) mod walk;
#[cfg(feature = "files")]
pub(crate) mod warnings;
