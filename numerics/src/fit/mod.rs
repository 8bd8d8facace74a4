//! The most accurate model that fits a number of bytes, or the smallest that reaches an error.
//!
//! 1. The whole cube is stored if it fits.
//! 2. Otherwise `choose_margins` spends the bytes on exact margins, and maximum-entropy fits of them answer the rest.
//! 3. If a large dimension is left without some of its pairs, a second candidate has clusters of its members.
//! 4. Unless the margins answer most queries exactly or nearly so, a third has the two-way margins and an NMF.
//! 5. The one with the lowest error on `trials` of the workload wins.
//! 6. Its error bars are calibrated, and the groups far outside them are stored as exceptions.
//! 7. To reach an error, the bytes double until it is met, and are then bisected.
//!
//! A table with too many cells to hold gets an `outline` instead, which chooses margins from a sample of them.

mod budget;
mod choose_margins;
mod counter;
mod draft;
mod mixture;
mod options;
mod outline;
mod search;
mod trials;
mod tuning;
mod update;

pub use options::{Goal, Inputs, Limits, Options};
pub use outline::Outline;
pub use search::fit;
pub use update::update;
