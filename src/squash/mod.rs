//! Squashing as passes over a table. The methods are in `synopsis_numerics`; this module chooses among them,
//! plans the passes, and turns Arrow into numbers and back.

mod arrangement;
mod comparison;
mod levels;
mod passes;
mod payload;
mod reader;
mod request;
mod strategy;

#[cfg(feature = "cluster")]
use crate::exec::portable::Portable;
pub(crate) use comparison::{Comparison, Line};
pub(crate) use request::{RegressionColumns, Squash};
pub(crate) use strategy::{Refusal, run};

/// This module's passes, for a cluster's processes to recognize.
#[cfg(feature = "cluster")]
pub(crate) const PASSES: &[Portable] = &[
    Portable::of::<passes::SurveyPass>(),
    Portable::of::<passes::ReductionPass>(),
    Portable::of::<passes::PoolPass>(),
    Portable::of::<levels::LevelsPass>(),
    Portable::of::<comparison::TallyPass>(),
];
