//! Plans one aggregate on one cube.
//!
//! ```sql
//! SELECT origin, avg(delay) FROM flights_cube WHERE hour >= 18 GROUP BY origin
//! -- becomes, in effect,
//! SELECT origin, sum(__sum_0) / sum(__count_0) FROM <the marginal by origin, of hours from 18> GROUP BY origin
//! ```
//!
//! 1. [`requirements`] works out which members are masked out and which must be told apart, and [`classes`] sorts
//!    the members accordingly.
//!    Bins that the query cuts are shared out by [`cut_bins`].
//! 2. Each aggregate [`call`] picks a [`method`], most often sums over a [`marginal`]'s columns.
//! 3. [`regroup`] puts DataFusion's joins, filters and grouping on top of the [`scan`] of the marginals, unless
//!    its rows are already the groups.
//! 4. [`finish`] divides and rounds, and [`error_bars`] says how far off that may be.

mod call;
mod classes;
mod cut_bins;
mod distribution;
mod error_bars;
mod finish;
mod linear;
mod lookups;
mod marginal;
mod method;
mod plan;
mod query;
mod reader;
mod regroup;
mod requirements;
mod scan;
mod steps;
mod units;

pub(super) use finish::HALF_A_FACT;
pub(super) use plan::{Answer, Estimates, Purpose, Shape, plan};
pub(super) use query::{Query, find_scan, obstacle};
pub(crate) use query::{as_aggregate, as_call};
pub(super) use scan::{CubeScan, OPERATOR, PLANNED_ROWS};
