//! All integration tests, in one binary: each binary that links DataFusion is slow to build.

#[cfg(feature = "cli")]
mod cli;
#[cfg(all(feature = "cli", feature = "cluster"))]
mod cluster;
mod common;
mod contract;
#[cfg(feature = "cli")]
mod csv;
mod cube_files;
mod differential;
mod fitting;
#[cfg(feature = "flight")]
mod flight;
#[cfg(feature = "flight")]
mod flight_client;
#[cfg(feature = "flight")]
mod flight_guards;
mod inference;
mod layers;
mod library;
mod manual;
mod max_error;
mod plans;
mod random_queries;
mod refresh;
#[cfg(all(feature = "cli", unix))]
mod repl;
mod slt;
mod squash;
mod store;
