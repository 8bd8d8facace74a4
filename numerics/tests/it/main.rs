//! The numerics' integration tests, in one binary.

mod calibration;
mod coverage;
mod diagnostics;
mod loglinear;
mod loglinear_queries;
mod nmf;
mod nmf_queries;
mod planted;
mod tables;
mod update;
