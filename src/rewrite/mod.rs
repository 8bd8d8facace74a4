//! Answers aggregates from cubes.
//!
//! - [`answer`] plans one aggregate on one cube, from the cube's marginals.
//! - [`named`] does so where a query names the cube, and refuses what it cannot answer.
//! - [`transparent`] does so for a query on a cube's source under `synopsis.max_error`, if [`bound`] can carry the
//!   error bars to the statement's result and they are small enough there.
//!
//! This is an analyzer rule because it changes what a plan means. It thereby sees a query as it was
//! written, and runs at each `EXECUTE` of a prepared statement, with the cube and settings of that moment.

mod answer;
mod bound;
mod error_functions;
mod evaluate;
mod kernel;
mod named;
mod planner;
mod rule;
mod shortcut;
mod stand_in;
mod transparent;

pub(crate) use answer::{as_aggregate, as_call};
pub(crate) use error_functions::{CountErrorOfRows, ErrorOf};
pub(crate) use rule::AnswerFromCubes;
pub use shortcut::physical_plan;
#[cfg(any(feature = "cli", feature = "flight"))]
pub(crate) use transparent::LoggedCall;
pub(crate) use transparent::{Logged, Outcome, QueryLog};
