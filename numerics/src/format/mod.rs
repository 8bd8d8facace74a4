//! A synopsis's bytes. `docs/file-format.md` describes them.
//!
//! Nothing is lost here, so a cube answers the same before saving and after opening. Fits round their own
//! numbers, and those are then cheap to code. Every constant in this folder is part of the format.
//!
//! 1. `predictor` learns probabilities, and `coder` turns values into decisions for the range coder.
//! 2. `margins`, `tables` and `values` code margins, each against earlier ones. `models` and `profiles` code models.
//! 3. `synopsis` puts those and the `metadata` into sections.
//! 4. Reading checks all that a query relies on, and the work that it does is bounded by the bytes that it has.

mod coder;
mod margins;
mod metadata;
mod models;
mod predictor;
mod profiles;
mod schema;
mod synopsis;
mod tables;
pub mod v1;
mod values;

pub(crate) use margins::{margins_size, push};
pub(crate) use models::{clusters_size, nmf_size};
pub(crate) use schema::exceptions_size;
pub use synopsis::{read, write};
pub(crate) use tables::MOST_POSSIBLE;
