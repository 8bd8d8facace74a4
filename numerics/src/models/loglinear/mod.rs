//! Hierarchical log-linear models, on sparse tables throughout.
//!
//! 1. The terms are given, or a [search](Terms::Search) picks them.
//! 2. The model is cut into irreducible components. A component of one term is its observed margin.
//! 3. Any other is fitted by accelerated IPF, on the cells that its margins allow.
//! 4. A measure's mean is a product of effects on the same terms, or their sum if it can be negative.
//!    If it has NULLs, its non-NULL count is a log-linear model of its own: never negative, but outside the
//!    terms it may pass the facts.

mod effects;
mod factor;
mod fit;
mod inference;
mod ipf;
mod likelihood;
mod model;
mod network;
mod options;
mod order;
mod query;
mod scorer;
mod search;
mod terms;
mod update;

pub use effects::Effect;
pub(crate) use fit::fit_roughly;
pub use fit::{fit, fit_from};
pub use inference::{Comparison, Support};
pub use model::{LogLinear, Parts};
pub use options::{DEFAULT_MAX_CELLS, Direction, Options, Rule, Terms};
pub(crate) use update::update;
