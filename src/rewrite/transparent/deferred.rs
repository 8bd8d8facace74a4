//! A statement that a cube may answer, as a table.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{CatalogProviderList, Session};
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, LogicalPlanBuilder, WriteOp};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use super::substitute::{Accept, Substitution, cubes_of, cubes_used};
use crate::catalog::all_cubes;
use crate::config::Settings;
use crate::exec::{OwnTable, Scan, SourceExec};
use crate::lineage::ScannedTable;
use crate::rewrite::answer::OPERATOR;
use crate::rewrite::bound::{has_estimate, is_quick};
use crate::rewrite::planner::Planner;
use crate::rewrite::stand_in::{numbered, renamed, stand_in};
use crate::util::refusal::refuse;
use crate::util::walk::{has_node, node_has_expr, reads};

pub(in crate::rewrite) const RULE: &str = "answer_from_cubes";

/// Defers the query in `plan`, if it aggregates and a cube was fitted on one of its tables.
pub(in crate::rewrite) fn defer(
    plan: LogicalPlan,
    catalogs: &dyn CatalogProviderList,
    options: &ConfigOptions,
) -> Result<LogicalPlan> {
    match &plan {
        LogicalPlan::Dml(write) if !matches!(write.op, WriteOp::Insert(_)) => return Ok(plan),
        LogicalPlan::Dml(_) | LogicalPlan::Copy(_) | LogicalPlan::Analyze(_) => {
            return plan.map_children(|query| defer(query, catalogs, options).map(Transformed::yes)).data();
        }
        LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) | LogicalPlan::Explain(_) => return Ok(plan),
        _ => {}
    }
    let plan = undeferred(plan)?;
    let aggregates = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(Distinct::All(_))))
    };
    // Parameters are bound by walking the plan, and such walks do not look inside a table.
    let is_unbound = |node: &LogicalPlan| node_has_expr(node, |expr| matches!(expr, Expr::Placeholder(_)));
    if !has_node(&plan, aggregates)? || has_node(&plan, is_unbound)? {
        return Ok(plan);
    }
    let (cubes, tables) = (all_cubes(catalogs), ScannedTable::all(&plan, options)?);
    if cubes_of(&cubes, &tables).next().is_none() {
        return Ok(plan);
    }
    let schema = Arc::clone(plan.schema());
    // With the statement's own names, DataFusion drops the projection that restores their qualifiers.
    let is_unique = schema.fields().iter().map(|field| field.name()).all_unique();
    let own = if is_unique { Arc::clone(schema.inner()) } else { numbered(schema.fields()) };
    stand_in("cube_or_table", Deferred { statement: plan, schema: own }, &schema)
}

/// A plan that was optimized before may have become part of a larger one, whose result is then the one to bound.
fn undeferred(plan: LogicalPlan) -> Result<LogicalPlan> {
    let restore = |node: LogicalPlan| {
        let (Some(deferred), LogicalPlan::TableScan(scan)) = (OwnTable::scanned_by::<Deferred>(&node), &node)
        else {
            return Ok(Transformed::no(node));
        };
        let columns =
            scan.projection.clone().unwrap_or_else(|| (0..deferred.schema.fields().len()).collect());
        let statement = LogicalPlanBuilder::from(deferred.statement.clone()).select(columns)?.build()?;
        renamed(statement, node.schema()).map(Transformed::yes)
    };
    if reads(&plan, |table| OwnTable::of::<Deferred>(table).is_some())? {
        return plan.transform_up_with_subqueries(restore).data();
    }
    Ok(plan)
}

#[derive(Debug)]
pub(in crate::rewrite) struct Deferred {
    statement: LogicalPlan,
    schema: SchemaRef,
}

#[async_trait]
impl Scan for Deferred {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn is_exact(&self) -> bool {
        false
    }

    async fn scan(
        &self,
        session: &dyn Session,
        columns: Vec<usize>,
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (planner, options) = (Planner::new(session)?, session.config_options());
        // The host's rules that come after this one have not seen the statement yet.
        let mut later = planner.state.analyzer().rules.iter().skip_while(|rule| rule.name() != RULE).skip(1);
        let mut plan = later.try_fold(self.statement.clone(), |plan, rule| rule.analyze(plan, options))?;
        let schema = Arc::new(self.schema.project(&columns)?);
        if !columns.iter().copied().eq(0..self.schema.fields().len()) {
            plan = LogicalPlanBuilder::from(plan).select(columns)?.build()?;
        }

        let (cubes, mut substitution) =
            (all_cubes(planner.state.catalog_list().as_ref()), Substitution::new(planner));
        let max_error = Settings::of(options).max_error;
        for accept in [Accept::Estimates, Accept::ExactOnly].into_iter().filter(|_| max_error > 0.0) {
            let answered =
                substitution.of_all(planner.under_host_rules(plan.clone())?, &cubes, accept).await?;
            let used = cubes_used(&answered)?;
            if used.is_empty() {
                break;
            }
            match finish(answered, &used, &schema, max_error, &substitution).await {
                Ok(answer) => return Ok(answer),
                Err(error) => used
                    .iter()
                    .filter(|(_, is_exact)| accept == Accept::ExactOnly || !is_exact)
                    .for_each(|(cube, _)| substitution.note(cube, &error)),
            }
            if used.iter().all(|(_, is_exact)| *is_exact)
                || used.iter().all(|(_, is_exact)| !is_exact) && used.len() == 1
            {
                break;
            }
        }
        Ok(substitution.explained(planner.for_a_scan(plan).await?))
    }
}

/// The statement's result, given the answers of the cubes that were `used`.
async fn finish(
    plan: LogicalPlan,
    used: &[(String, bool)],
    schema: &SchemaRef,
    max_error: f64,
    substitution: &Substitution<'_>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let is_exact = !has_estimate(&plan)?;
    if is_exact && !is_quick(&plan)? {
        return Ok(substitution.explained(substitution.carrier.planner.for_a_scan(plan).await?));
    }
    if !is_exact {
        substitution.check_only_estimates(&plan)?;
    }
    let rows = substitution.carrier.carry(&plan).await?;
    let error = if is_exact { 0.0 } else { rows.error()? };
    if error.is_infinite() {
        refuse!(
            "its error bars leave the whole result in doubt",
            "Fit it with more bytes, or with exact => [[…]]"
        );
    }
    if error > max_error {
        refuse!(
            "its error may be {error:.3}, above max_error",
            "Fit it with more bytes, or with exact => [[…]]"
        );
    }
    let cubes = used.iter().map(|(cube, _)| cube).unique().join(", ");
    let describe = move || {
        let quality = if is_exact { ("exact", "true".to_string()) } else { ("error", format!("{error:.3}")) };
        vec![("cube", cubes.clone()), quality]
    };
    let estimators = used.iter().filter(|(_, is_exact)| !is_exact).map(|(cube, _)| cube.clone());
    let answer = SourceExec::of_batches(OPERATOR, Arc::clone(schema), describe, vec![rows.answer(schema)?]);
    Ok(Arc::new(answer.estimated_by(estimators)))
}
