use crate::table::{Cells, Request};
use crate::{Control, Result};

/// What every kind of cube model can do.
pub trait Estimator: Send + Sync {
    /// The estimated cells of a marginal, unrounded. Its dimensions are the request's axes, its
    /// members their classes, and its value columns the [requested ones](Request::values).
    fn marginal(&self, request: &Request, control: &Control) -> Result<Cells>;

    /// A cheap upper bound on the rows of [`marginal`](Self::marginal), which also bounds its memory.
    /// Callers split or refuse requests by it.
    fn rows_at_most(&self, request: &Request, control: &Control) -> f64;

    /// Whether [`marginal`](Self::marginal) gives the observed values, measures included.
    fn is_exact(&self, request: &Request) -> bool;

    /// The estimated facts of the listed cells: a column of members for each of the cube's dimensions.
    fn expected(&self, codes: &[Vec<u32>], control: &Control) -> Result<Vec<f64>>;
}
