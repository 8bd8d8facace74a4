//! Why a cube does not answer a query. That is no fault, and is kept apart from real errors.

use std::error::Error;
use std::fmt;

use datafusion::common::DataFusionError;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::sql::unparser::expr_to_sql;
use serde::{Deserialize, Serialize};

/// It travels inside a `DataFusionError`, because that is all that DataFusion's tree walks and kernels return.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Refusal {
    /// Follows "the cube cannot answer this query:", so "it" is the cube.
    pub reason: String,
    /// A sentence without its full stop.
    pub remedy: String,
}

impl Refusal {
    pub fn new(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { reason: reason.into(), remedy: remedy.into() }
    }

    /// The refusal that an error carries, if it is one.
    pub fn of(error: &DataFusionError) -> Option<&Self> {
        match error.find_root() {
            DataFusionError::External(inner) => inner.downcast_ref(),
            _ => None,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}. {}", self.reason, self.remedy)
    }
}

impl Error for Refusal {}

impl From<Refusal> for DataFusionError {
    fn from(refusal: Refusal) -> Self {
        Self::External(Box::new(refusal))
    }
}

/// Returns a [`Refusal`]. The reason and the remedy are format strings that capture their arguments.
macro_rules! refuse {
    ($reason:literal, $remedy:literal $(,)?) => {
        return Err($crate::util::refusal::Refusal::new(format!($reason), format!($remedy)).into())
    };
}
pub(crate) use refuse;

/// An expression for a message. Unlike `Display`, this keeps its parentheses.
pub(crate) fn as_sql(expr: &Expr) -> String {
    let bare = unnormalize_col(expr.clone());
    expr_to_sql(&bare).map_or_else(|_| bare.human_display().to_string(), |sql| sql.to_string())
}
