//! Whether a cube answers a planned statement, and if not, why.

use datafusion::physical_plan::ExecutionPlan;

use super::fallback_exec::FallbackExec;
use crate::exec::{SourceExec, estimating_cubes};

#[derive(Debug, Clone, Default)]
pub(crate) struct Outcome {
    pub cube: Option<String>,
    pub is_exact: bool,
    /// Each starts with the name of a cube that does not answer.
    pub reasons: Vec<String>,
}

impl Outcome {
    pub fn of(plan: &dyn ExecutionPlan) -> Self {
        let (mut outcome, mut pending) =
            (Self { is_exact: estimating_cubes(plan).is_empty(), ..Self::default() }, vec![plan]);
        while let Some(node) = pending.pop() {
            outcome.cube = outcome.cube.or_else(|| node.downcast_ref::<SourceExec>()?.property("cube"));
            outcome
                .reasons
                .extend(node.downcast_ref::<FallbackExec>().into_iter().flat_map(|own| own.reasons.clone()));
            pending.extend(node.children().into_iter().map(|child| child.as_ref()));
        }
        outcome
    }

    pub fn reason(&self) -> Option<String> {
        self.cube.is_none().then(|| match self.reasons.as_slice() {
            [] => "no cube was fitted on its tables".to_string(),
            reasons => reasons.join("; "),
        })
    }
}
