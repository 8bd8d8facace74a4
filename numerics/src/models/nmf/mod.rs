//! Non-negative multi-way array factorization: P(i, j, …) = Σₘ P(m) · P(i | m) · P(j | m) · …
//!
//! 1. `layout` arranges the non-empty cells, over which `kernel` makes one pass of EM.
//! 2. `em` takes the best of many starts to a maximum of the likelihood, and `search` chooses the number of components.
//! 3. `finish` prunes the winner, makes its one-way margins exact, and adds the measures.
//! 4. `marginal` answers queries from the profiles, and `assign` sorts rows into components.
//!
//! `classes` fits the same mixture to a survey with missing answers.

mod assign;
pub mod classes;
mod em;
mod expected_counts;
mod finish;
mod fit;
mod kernel;
mod layout;
mod marginal;
mod merge;
mod model;
mod options;
mod real;
mod round;
mod search;
mod update;

pub(crate) use assign::relative_entropy;
pub use fit::fit;
pub use model::Nmf;
pub(crate) use model::{Effects, Factors};
pub use options::{Components, Options};
pub(crate) use round::{likeliest, remainder};
pub(crate) use update::update;
