//! What all table functions share: reading their arguments, running later, and returning rows.

pub(super) mod arguments;
pub(super) mod call;
mod computed_columns;
pub(super) mod fit;
mod lists;
pub(super) mod predictors;
pub(super) mod queries;
pub(super) mod report;
pub(super) mod tables;

pub(super) use arguments::{Arguments, Function};
pub(super) use call::Call;
