//! Runs the extension's work inside DataFusion: passes over rows, fits, and the operator that gives their results.

mod memory;
mod own_table;
pub(crate) mod pass;
mod pass_context;
#[cfg(feature = "cluster")]
pub(crate) mod portable;
mod progress;
mod source_exec;
mod tasks;

pub(crate) use memory::pooled_control;
pub(crate) use own_table::{OwnTable, Scan};
#[cfg(feature = "cluster")]
pub(crate) use pass_context::RunsPasses;
pub(crate) use pass_context::{PassContext, WORKING_COPIES, exact_state, state_of};
pub use progress::{Progress, Stage};
pub use source_exec::estimating_cubes;
pub(crate) use source_exec::{Batches, SourceExec};
pub(crate) use tasks::{CancelOnDrop, answer_pieces, block_on, compute, from_numerics, spawn};
