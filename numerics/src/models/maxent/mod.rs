//! Estimates a margin that is not stored by the table of greatest entropy that agrees with those that are.
//!
//! 1. A large dimension may bring in some of its `proxies`.
//! 2. The stored margins are cut down to those and the wanted dimensions, and `local_fit` fits a log-linear model to
//!    the parts.
//!    Those may be at any levels, and the one-way margins share their facts out to the finest members.
//! 3. Where that model is a tree, which leaves parts out, `refine` rakes its answer to all of them.
//! 4. `model` remembers each fit for the next request over the same dimensions.

mod local_fit;
mod model;
mod proxies;
mod refine;
mod settings;

pub use model::MaxEnt;
pub(crate) use proxies::Hidden;
pub(crate) use settings::Settings;
