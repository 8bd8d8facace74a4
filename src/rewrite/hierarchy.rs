//! Pools the members of a dimension by what a lookup table says of them.
//!
//! In `c JOIN products USING (product) GROUP BY category, day`, two products of one category are
//! interchangeable. Reading the lookup first finds that out, and the marginal then has a row for each
//! category and day instead of each product and day. The join itself stays in the plan.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, TableType,
};
use datafusion::physical_plan::execution_plan::Boundedness;
use datafusion::physical_plan::{ExecutionPlanProperties, collect};
use itertools::Itertools;
use synopsis_numerics::Ranks;

use super::needs::{Needs, Reach, is_bound_later};
use super::query::{Lookup, Query, Step};
use crate::columns::members::Encoder;
use crate::columns::numbers::value_type;
use crate::util::walk::{has_node, node_has_expr};

/// A join on `key = <an expression over the lookup>`.
#[derive(Debug, Clone)]
pub(super) struct Hierarchy {
    pub dimension: usize,
    /// Over that dimension alone.
    pub key: Expr,
    /// The condition, as [`conditions`] gives it.
    pub condition: Expr,
    /// The lookup's side of the condition, then each of its columns that the rest of the query uses.
    rows: LogicalPlan,
}

/// A step's conjuncts.
pub(super) fn conditions(step: &Step) -> Vec<Expr> {
    match step {
        Step::Filter(predicate) => vec![predicate.clone()],
        Step::Join(Lookup { on, filter, .. }) => {
            let keys = on.iter().map(|(ours, theirs)| ours.clone().eq(theirs.clone()));
            keys.chain(filter.iter().flat_map(split_conjunction).cloned()).collect()
        }
    }
}

impl Hierarchy {
    pub fn all(query: &Query, needs: &Needs) -> Result<Vec<Self>> {
        let mut hierarchies = vec![];
        for step in &query.steps {
            let Step::Join(lookup) = step else { continue };
            let mut candidates = conditions(step);
            if lookup.join_type == JoinType::Inner {
                let filters = query.steps.iter().filter(|step| matches!(step, Step::Filter(_)));
                candidates.extend(filters.flat_map(conditions));
            }
            if lookup.null_equality == NullEquality::NullEqualsNothing
                && !lookup.null_aware
                && is_plain(&lookup.table)?
            {
                hierarchies.extend(
                    candidates.iter().find_map(|condition| Self::new(condition, lookup, query, needs)),
                );
            }
        }
        Ok(hierarchies)
    }

    fn new(condition: &Expr, lookup: &Lookup, query: &Query, needs: &Needs) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return None };
        let is_ours = |column: &&_| lookup.table.schema().has_column(column);
        let (dimension, key, theirs) =
            [(left, right), (right, left)].into_iter().find_map(|(key, theirs)| {
                let Ok(Reach::Dimension(dimension)) = needs.reach(key) else { return None };
                theirs.column_refs().iter().all(is_ours).then_some((dimension, key, theirs))
            })?;
        // For floats and nested values, a join and a grouping may disagree on what is equal.
        let key_type = key
            .get_type(&query.roots)
            .ok()
            .filter(|ours| theirs.get_type(&query.roots).is_ok_and(|t| t == *ours))?;
        if value_type(&key_type).is_floating()
            || key_type.is_nested()
            || theirs.is_volatile()
            || theirs.column_refs().is_empty()
        {
            return None;
        }

        let mut exprs = query
            .steps
            .iter()
            .flat_map(conditions)
            .chain(query.groups.clone())
            .chain(query.aggregates.clone())
            .collect_vec();
        // A subquery may read the lookup's columns without their showing here.
        if exprs.iter().any(|expr| expr.exists(|expr| Ok(is_bound_later(expr))).unwrap_or(true)) {
            return None;
        }
        exprs.remove(exprs.iter().position(|expr| expr == condition)?);
        if exprs.contains(condition) {
            return None;
        }
        let used =
            exprs.iter().flat_map(Expr::column_refs).filter(is_ours).unique().cloned().map(Expr::Column);
        let columns = [theirs.clone().alias("__key")].into_iter().chain(used);
        let rows =
            LogicalPlanBuilder::from(lookup.table.as_ref().clone()).project(columns).ok()?.build().ok()?;
        Some(Self { dimension, key: *key.clone(), condition: condition.clone(), rows })
    }

    /// Numbers the values of the key, so that those with equal numbers match equal rows of the lookup.
    pub async fn classes(&self, keys: &ArrayRef, session: &dyn Session) -> Result<Vec<u32>> {
        let (mut encoder, mut ours) = (Encoder::new(keys.data_type())?, vec![]);
        encoder.encode(keys, &mut ours)?;
        let plan = session.create_physical_plan(&self.rows).await?;
        if plan.boundedness() != Boundedness::Bounded
            || plan.schema().field(0).data_type() != keys.data_type()
        {
            return Ok(ours);
        }

        let fields = plan.schema().fields().clone();
        let others = fields.iter().skip(1).map(|field| Encoder::new(field.data_type()));
        let mut encoders: Vec<Encoder> = [Ok(encoder)].into_iter().chain(others).try_collect()?;
        let mut codes = vec![vec![]; fields.len()];
        for batch in collect(plan, session.task_ctx()).await? {
            for (column, values) in batch.columns().iter().enumerate() {
                encoders[column].encode(values, &mut codes[column])?;
            }
        }
        let rows = codes[0].len();
        let contents = Ranks::new(
            rows,
            codes
                .iter()
                .zip(&encoders)
                .skip(1)
                .map(|(codes, encoder)| (codes.as_slice(), encoder.distinct())),
        );

        // A class is a sequence of rows, and 0 is none. Most keys match one row, and need no hashing.
        let (mut class_of_key, mut longer) = (vec![0; encoders[0].distinct()], HashMap::new());
        for (&key, &row) in codes[0].iter().zip(&contents.of_row) {
            let (class, next) = (&mut class_of_key[key as usize], 1 + contents.distinct + longer.len());
            *class = if *class == 0 { 1 + row } else { *longer.entry((*class, row)).or_insert(next as u32) };
        }
        let nulls = keys.logical_nulls();
        let is_null = |member| nulls.as_ref().is_some_and(|nulls| nulls.is_null(member));
        let class =
            |(member, key): (usize, u32)| if is_null(member) { 0 } else { class_of_key[key as usize] };
        Ok(ours.into_iter().enumerate().map(class).collect())
    }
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
