//! The SQL table functions, one to a file.
//!
//! They are planned by a [`RelationPlanner`], because a plain table function never sees bare lists,
//! named options or subqueries. A function reads its [`Arguments`] and returns a [`Call`](framework::Call), which
//! does the work only when the query executes.

mod cube_advise;
mod cube_assign;
mod cube_build;
mod cube_cells;
mod cube_check;
mod cube_compare;
mod cube_effects;
mod cube_fit;
mod cube_log;
mod cube_outliers;
mod cube_profiles;
mod cube_refresh;
mod cube_save;
mod cube_search;
mod cube_update;
mod cubes;
mod framework;
mod glm_fit;
mod lca_fit;
mod loglinear_fit;
mod nmf_fit;
mod squash;
mod squash_report;

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::TableFactor;

#[cfg(feature = "flight")]
pub(crate) use framework::call::CallTable;
pub(crate) use framework::tables::FindTable;
use framework::{Arguments, Function};
pub use squash::{SquashColumns, squash};

const FUNCTIONS: &[Function] = &[
    cube_advise::FUNCTION,
    cube_assign::FUNCTION,
    cube_build::FUNCTION,
    cube_log::FUNCTION,
    cube_cells::FUNCTION,
    cube_fit::FUNCTION,
    cube_check::FUNCTION,
    cube_compare::FUNCTION,
    cube_effects::FUNCTION,
    cube_outliers::FUNCTION,
    cube_profiles::FUNCTION,
    cube_refresh::FUNCTION,
    cube_save::FUNCTION,
    cube_search::FUNCTION,
    cube_update::FUNCTION,
    cubes::FUNCTION,
    glm_fit::FUNCTION,
    lca_fit::FUNCTION,
    loglinear_fit::FUNCTION,
    nmf_fit::FUNCTION,
    squash::FUNCTION,
    squash_report::FUNCTION,
];

/// Each table function's name and its named options, for an editor to complete.
pub fn table_functions() -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
    FUNCTIONS.iter().map(|function| (function.name, function.options))
}

#[derive(Debug)]
pub(crate) struct FunctionPlanner;

impl RelationPlanner for FunctionPlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (name, arguments, alias, plain) = match &relation {
            TableFactor::Table { name, args: Some(args), alias, sample, with_ordinality, .. } => {
                (name, &args.args, alias, sample.is_none() && !with_ordinality && args.settings.is_none())
            }
            _ => return Ok(RelationPlanning::Original(Box::new(relation))),
        };
        let called = |function: &&Function| match name.0.as_slice() {
            [part] => part.as_ident().is_some_and(|ident| ident.value.eq_ignore_ascii_case(function.name)),
            _ => false,
        };
        let Some(function) = FUNCTIONS.iter().find(called) else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        if !plain {
            return plan_err!("{} takes no TABLESAMPLE, WITH ORDINALITY or SETTINGS clause", function.name);
        }

        let mut arguments = Arguments::new(function, arguments, context)?;
        let call = (function.plan)(&mut arguments)?;
        arguments.finish()?;

        let plan = call.into_scan(function.name)?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.clone()))))
    }
}
