//! The numerics' integration tests, in one binary.

mod calibration;
mod coverage;
mod tables;
