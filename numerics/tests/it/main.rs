//! The numerics' integration tests, in one binary.

mod budget;
mod calibration;
mod codec;
mod coverage;
mod diagnostics;
mod exceptions;
mod inference;
mod large_dimensions;
mod levels;
mod loglinear;
mod loglinear_queries;
mod nmf;
mod nmf_queries;
mod planted;
mod tables;
mod update;
