//! Reads the model of a file of format version 1: one stream of a context-mixing range coder.
//!
//! This is frozen. Each of its steps mirrors what that release wrote, so none may be shared with the current format
//! or improved. Only `synopsis`, which hands the result to today's types, follows changes in those.

mod context_mixer;
mod decoder;
mod profiles;
mod synopsis;
mod tables;
mod values;

pub use synopsis::read;
