//! The numerical methods of `datafusion-synopsis`. Nothing here knows of DataFusion, Arrow or async.
//!
//! A cube's dimensions are numbered from 0, and so are each dimension's members. [`Cells`] holds
//! observed or estimated cells, and every model answers a [`Request`] through [`Estimator`].

mod base;
mod bridges;
pub mod budget;
mod calibration;
mod cells;
pub mod check;
mod clusters;
mod codec;
mod estimator;
pub mod glm;
mod joins;
mod keys;
pub mod loglinear;
mod margin;
pub mod nmf;
pub mod outliers;
mod pieces;
mod ranks;
mod request;
mod selection;
pub mod squash;
mod synopsis;
mod update;

pub use base::control::{Control, Held, Memory};
pub use base::error::{Error, Result};
pub use calibration::Intervals;
pub use cells::{Cells, Measure};
pub use estimator::Estimator;
pub use margin::Margin;
pub use pieces::{Piece, Pieces};
pub use ranks::Ranks;
pub use request::{Axis, Request};
pub use selection::{Candidate, Criterion, Fitted, Score};
pub use synopsis::{Model, Synopsis};

/// The seed of every random choice that the caller leaves open.
pub const DEFAULT_SEED: u64 = 42;
