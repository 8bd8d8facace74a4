//! All integration tests, in one binary: each binary that links DataFusion is slow to build.

#[cfg(feature = "cli")]
mod cli;
#[cfg(all(feature = "cli", feature = "cluster"))]
mod cluster;
mod common;
mod fitting;
#[cfg(feature = "flight")]
mod flight;
#[cfg(feature = "flight")]
mod flight_client;
#[cfg(feature = "flight")]
mod flight_guards;
mod max_error;
mod plans;
mod random_queries;
mod slt;
mod squash;
