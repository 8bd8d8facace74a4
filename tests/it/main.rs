//! All integration tests, in one binary: each binary that links DataFusion is slow to build.

#[cfg(feature = "cli")]
mod cli;
mod common;
mod fitting;
mod max_error;
mod plans;
mod random_queries;
mod slt;
mod squash;
