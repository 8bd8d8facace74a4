//! Answers a statement on cubes' sources from those cubes, when `synopsis.max_error` allows it.
//!
//! The rule only notes that a cube might answer, by putting the whole statement inside a table. Whether one does is
//! settled each time the plan is made physical, because only then can files be listed:
//!
//! 1. [`substitute`] has the best fresh cube work out each aggregate that one can.
//! 2. Exact answers simply take their aggregates' places.
//! 3. Estimates stand if their error bars, [carried](super::bound) to the statement's result, add up to no more than
//!    `max_error` of it.
//! 4. Whatever goes wrong, the statement runs as DataFusion would have run it, and `EXPLAIN` says why.

mod deferred;
mod fallback_exec;
#[cfg(any(feature = "cli", feature = "flight"))]
mod logged_call;
mod outcome;
mod query_log;
mod substitute;

pub(super) use deferred::{Deferred, RULE, defer};
#[cfg(any(feature = "cli", feature = "flight"))]
pub(crate) use logged_call::LoggedCall;
pub(crate) use outcome::Outcome;
pub(crate) use query_log::{Logged, QueryLog};
