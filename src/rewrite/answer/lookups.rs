//! Pools the members of a dimension by what a lookup table says of them.
//!
//! In `c JOIN products USING (product) GROUP BY category, day`, two products of one category are
//! interchangeable. Reading the lookup first finds that out, and the marginal then has a row for each
//! category and day instead of each product and day. The join itself stays in the plan.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, TableType,
};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::Boundedness;
use itertools::Itertools;

use super::classes::{Classes, OnMembers, rank};
use super::requirements::{Lookup, Reach, Requirements};
use crate::columns::members::Encoder;
use crate::columns::numbers::value_type;
use crate::lineage::{Flat, Relation};
use crate::rewrite::evaluate::{has_part_bound_later, is_bound_later};
use crate::rewrite::planner::Planner;
use crate::util::walk::{has_node, node_has_expr};

/// The conditions that join a lookup on one dimension, each with that dimension.
pub(super) fn find<'f>(flat: &'f Flat, needs: &Requirements) -> Result<Vec<(&'f Expr, usize, Lookup)>> {
    let mut found = vec![];
    // A subquery may read the lookup's columns without their showing here.
    if flat.steps.is_empty() || flat.exprs().any(has_part_bound_later) {
        return Ok(found);
    }
    for relation in flat.relations() {
        let conditions =
            if relation.join_type == JoinType::Inner { &flat.filters } else { &relation.conditions };
        if !relation.null_aware && is_plain(&relation.table.input)? {
            found.extend(conditions.iter().find_map(|condition| joined_on(condition, relation, flat, needs)));
        }
    }
    Ok(found)
}

fn joined_on<'f>(
    condition: &'f Expr,
    relation: &Relation,
    flat: &Flat,
    needs: &Requirements,
) -> Option<(&'f Expr, usize, Lookup)> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return None };
    let (dimension, key, theirs) = [(left, right), (right, left)].into_iter().find_map(|(key, theirs)| {
        let Ok(Reach::Dimension(dimension)) = needs.reach(key) else { return None };
        let is_theirs =
            theirs.any_column_refs() && theirs.column_refs().iter().all(|column| relation.has(column));
        is_theirs.then_some((dimension, key, theirs))
    })?;
    // For floats and nested values, a join and a grouping may disagree on what is equal.
    let key_type = key.get_type(&flat.schema).ok()?;
    if value_type(&key_type).is_floating()
        || key_type.is_nested()
        || theirs.get_type(&flat.schema).ok()? != key_type
        || theirs.is_volatile()
        || flat.exprs().filter(|expr| *expr == condition).count() > 1
    {
        return None;
    }
    let others = flat.exprs().filter(|expr| *expr != condition).flat_map(Expr::column_refs);
    let used =
        others.filter(|column| relation.table.schema.has_column(column)).unique().cloned().map(Expr::Column);
    let columns = [theirs.clone().alias("__key")].into_iter().chain(used);
    let rows = LogicalPlanBuilder::from(relation.plan()).project(columns).ok()?.build().ok()?;
    Some((condition, dimension, Lookup { key: *key.clone(), rows }))
}

/// Merges the classes that differ only in keys which match equal rows of the lookups.
pub(super) async fn pool(classes: &Classes, on: &OnMembers<'_>, planner: Planner<'_>) -> Result<Classes> {
    let Some(mut codes) = on.codes(classes.used.keys.iter(), &classes.examples) else {
        return Ok(classes.clone());
    };
    for lookup in &classes.used.lookups {
        let Ok(keys) = on.evaluate(&lookup.key, &classes.examples) else { return Ok(classes.clone()) };
        codes.push(by_matches(&keys, &lookup.rows, planner).await?);
    }
    classes.pooled(&rank(classes.axis.classes, &codes))
}

/// Numbers the keys, so that those with equal numbers match equal `rows`.
async fn by_matches(keys: &ArrayRef, rows: &LogicalPlan, planner: Planner<'_>) -> Result<Vec<u32>> {
    let (mut encoder, mut ours) = (Encoder::new(keys.data_type())?, vec![]);
    encoder.encode(keys, &mut ours)?;
    let plan = planner.optimized(rows.clone()).await?;
    if plan.boundedness() != Boundedness::Bounded || plan.schema().field(0).data_type() != keys.data_type() {
        return Ok(ours);
    }
    let (rows, mut theirs, mut contents) = (planner.collect(plan).await?, vec![], vec![]);
    encoder.encode(rows.column(0), &mut theirs)?;
    for values in &rows.columns()[1..] {
        let mut codes = vec![];
        Encoder::bitwise(values.data_type())?.encode(values, &mut codes)?;
        contents.push(codes);
    }
    let contents = rank(rows.num_rows(), &contents);

    // A class is a sequence of rows, and 0 is none. Most keys match one row, and need no hashing.
    let (mut class_of_key, mut longer) = (vec![0; encoder.distinct()], HashMap::new());
    for (&key, &row) in theirs.iter().zip(&contents.of_row) {
        let (class, next) = (&mut class_of_key[key as usize], 1 + contents.bound + longer.len());
        *class = if *class == 0 { 1 + row } else { *longer.entry((*class, row)).or_insert(next as u32) };
    }
    let nulls = keys.logical_nulls();
    let is_null = |member| nulls.as_ref().is_some_and(|nulls| nulls.is_null(member));
    let class = |(member, key): (usize, u32)| if is_null(member) { 0 } else { class_of_key[key as usize] };
    Ok(ours.into_iter().enumerate().map(class).collect())
}

/// Whether the plan gives the same rows when it is read twice, and does nothing else.
fn is_plain(plan: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::{Filter, Join, Projection, SubqueryAlias, TableScan};
    let varies = |expr: &Expr| is_bound_later(expr) || expr.is_volatile_node();
    let is_odd = |node: &LogicalPlan| match node {
        TableScan(scan) if scan.source.table_type() != TableType::Base || scan.fetch.is_some() => Ok(true),
        TableScan(_) | Projection(_) | Filter(_) | SubqueryAlias(_) | Join(_) => node_has_expr(node, varies),
        _ => Ok(true),
    };
    Ok(!has_node(plan, is_odd)?)
}
