//! What a statistician reports of a log-linear model: degrees of freedom, standard errors, residuals and tests.
//!
//! 1. `design` holds the model matrix: a row for each possible cell, and an indicator for each cell of each term.
//! 2. `support` finds the cells whose estimate is positive. The degrees of freedom are their number, less the rank
//!    of their rows (Fienberg and Rinaldo's rule for tables with zeros).
//! 3. `errors` and `leverage` invert the information on those cells, and `compare` tests nested models.
//!
//! All of it is dense linear algebra, within fixed limits on the work. Past them a statistic is `None`, unless it
//! has a closed form, as some have for a decomposable model.

mod compare;
mod design;
mod errors;
mod leverage;
mod support;

pub use compare::Comparison;
pub(super) use design::rank;
pub use support::Support;
