//! The numerics' integration tests, in one binary.

mod tables;
