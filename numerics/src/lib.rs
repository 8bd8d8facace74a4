//! The numerical methods of `datafusion-synopsis`. Nothing here knows of DataFusion, Arrow or async.
//!
//! A cube's dimensions are numbered from 0, and so are each dimension's members. [`Cells`] holds
//! observed or estimated cells, and every model answers a [`Request`] through [`Estimator`].

mod base;
mod diagnostics;
mod error_model;
mod estimator;
pub mod fit;
pub mod format;
pub mod glm;
pub mod inference;
mod models;
mod pieces;
mod sections;
mod selection;
pub mod squash;
mod synopsis;
mod table;
mod workload;

pub use base::control::{Control, Held, Memory};
pub use base::error::{Error, Result};
pub use diagnostics::{check, outliers};
pub use error_model::Intervals;
pub use estimator::Estimator;
pub use models::clusters::Clusters;
pub use models::maxent::MaxEnt;
pub use models::{Family, Model, loglinear, nmf};
pub use pieces::{Piece, Pieces};
pub use sections::{Section, Sections, Tag, decompress};
pub use selection::{Candidate, Caveat, Criterion, Fitted, Score};
pub use synopsis::{Synopsis, Totals};
pub use table::{
    Axis, Cells, Count, CubeLayout, DimensionKind, DimensionLayout, GroupIds, Level, Link, Margin,
    MeasureLayout, Request, Tally, Value, ValueColumn,
};
pub use workload::{QueryShape, Workload};

/// The seed of every random choice that the caller leaves open.
pub const DEFAULT_SEED: u64 = 42;
