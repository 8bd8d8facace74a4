//! The numerical methods of `datafusion-synopsis`. Nothing here knows of DataFusion, Arrow or async.
//!
//! A cube's dimensions are numbered from 0, and so are each dimension's members. [`Cells`] holds
//! observed or estimated cells, and every model answers a [`Request`] through [`Estimator`].

mod base;
mod diagnostics;
mod error_model;
mod estimator;
pub mod fit;
mod format;
pub mod glm;
mod models;
mod pieces;
mod selection;
pub mod squash;
mod synopsis;
mod table;

pub use base::control::{Control, Held, Memory};
pub use base::error::{Error, Result};
pub use diagnostics::{check, outliers};
pub use error_model::Intervals;
pub use estimator::Estimator;
pub use models::{loglinear, nmf};
pub use pieces::{Piece, Pieces};
pub use selection::{Candidate, Criterion, Fitted, Score};
pub use synopsis::{Model, Synopsis};
pub use table::{Axis, Cells, GroupIds, Margin, Measure, Ranks, Request};

/// The seed of every random choice that the caller leaves open.
pub const DEFAULT_SEED: u64 = 42;
