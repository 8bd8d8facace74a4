//! Answers aggregates over a cube from its model.
//!
//! ```sql
//! SELECT origin, avg(delay) FROM flights_cube WHERE hour >= 18 GROUP BY origin
//! -- becomes, in effect,
//! SELECT origin, sum(__sum_0) / sum(__count_0) FROM <the marginal by origin, of hours from 18> GROUP BY origin
//! ```
//!
//! 1. [`query`] flattens what lies under the aggregate into one cube, filters and lookup joins.
//! 2. [`recipe`] turns each aggregate into plain sums over the marginal's columns.
//! 3. [`needs`] works out which members are masked out, and which must be told apart.
//! 4. [`plan`] puts DataFusion's joins, filters and grouping on top of the [`scan`] of that marginal,
//!    or nothing at all when its rows are already the groups. Without a join, they are [`sealed`] in.
//! 5. [`finish`] divides and rounds, and [`errors`] attaches error bars.
//!
//! Under `synopsis.max_error`, [`substitute`] takes aggregates over a cube's source the same way.
//!
//! This is an analyzer rule because it changes what a plan means. It thereby sees a query as it was
//! written, and runs at each `EXECUTE` of a prepared statement, with the cube and settings of that moment.

mod additive;
mod audit;
mod errors;
mod finish;
mod hierarchy;
mod needs;
mod note;
mod plan;
mod query;
mod recipe;
mod refusal;
mod scan;
mod sealed;
mod standing;
mod substitute;

use std::borrow::Cow;
use std::sync::{Arc, Weak};

use datafusion::catalog::CatalogProviderList;
use datafusion::common::Result;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, TableScan};
use datafusion::optimizer::AnalyzerRule;

use crate::catalog::all_cubes;
use crate::config::Settings;
use crate::cube::CubeTable;
use crate::util::walk::has_node;
pub(crate) use errors::{CountErrorOfRows, ErrorOf};
use query::Query;
pub(crate) use standing::definitions;

#[derive(Debug)]
pub(crate) struct AnswerFromCubes {
    /// Where to look for the cubes of a source table. Rules are not shown the catalog.
    pub catalogs: Weak<dyn CatalogProviderList>,
}

impl AnalyzerRule for AnswerFromCubes {
    fn name(&self) -> &str {
        "answer_from_cubes"
    }

    fn analyze(&self, mut plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let concerns_us = |node: &LogicalPlan| {
            Ok(matches!(node, LogicalPlan::TableScan(scan) if is_cube(scan))
                || errors::error_function(node).is_some())
        };
        if has_node(&plan, concerns_us)? {
            let aliases = AliasGenerator::new();
            let rewrite = |node| {
                errors::check_knowable(&node)?;
                Ok(answer(&node, &aliases)?.map_or(Transformed::no(node), Transformed::yes))
            };
            plan = plan.transform_up_with_subqueries(rewrite).data()?;
        }
        if Settings::of(options).max_error > 0.0
            && let Some(catalogs) = self.catalogs.upgrade()
        {
            plan = substitute::defer_all(plan, &all_cubes(catalogs.as_ref()))?;
        }
        Ok(plan)
    }
}

fn is_cube(scan: &TableScan) -> bool {
    CubeTable::scanned_by(scan).is_some()
}

/// `SELECT DISTINCT` is a grouping by all columns.
fn as_aggregate(node: &LogicalPlan) -> Result<Option<Cow<'_, Aggregate>>> {
    Ok(match node {
        LogicalPlan::Aggregate(aggregate) => Some(Cow::Borrowed(aggregate)),
        LogicalPlan::Distinct(Distinct::All(input)) => {
            let columns = input.schema().columns().into_iter().map(Expr::Column).collect();
            Some(Cow::Owned(Aggregate::try_new(Arc::clone(input), columns, vec![])?))
        }
        _ => None,
    })
}

/// What replaces `node`, if it aggregates a cube: the answer, or a refusal.
fn answer(node: &LogicalPlan, aliases: &AliasGenerator) -> Result<Option<LogicalPlan>> {
    let Some(aggregate) = as_aggregate(node)? else { return Ok(None) };
    let Some(table) = query::find_scan(&aggregate.input, &is_cube).and_then(CubeTable::scanned_by) else {
        return Ok(None);
    };
    let answer = Query::new(&aggregate, &is_cube, aliases)
        .and_then(|query| plan::answer(query, table.name(), table.cube_with_same_columns()?));
    answer.or_else(|reason| refusal::plan(table.name(), &reason, node.schema())).map(Some)
}
