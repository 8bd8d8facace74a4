//! Has DataFusion group the rows of the marginals as the query does.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Case, Expr, ExprSchemable, Filter, LogicalPlan, Projection, bitwise_and, cast, lit,
};
use itertools::Itertools;

use crate::rewrite::kernel::Kernel;

fn column(kind: &str, index: usize) -> Expr {
    Expr::Column(Column::new_unqualified(format!("__{kind}_{index}")))
}

/// The position of `expr` in the list, to which it is added if need be.
fn position(list: &mut Vec<Expr>, expr: Expr) -> usize {
    list.iter().position(|known| *known == expr).unwrap_or_else(|| {
        list.push(expr);
        list.len() - 1
    })
}

/// The values that an answer needs of each group.
#[derive(Default)]
pub(super) struct Totals {
    /// Whether each row of the marginal is a whole group already, so that nothing need be added up.
    pub rows_are_groups: bool,
    /// Picks the rows of the marginal in hand, where there are several.
    pub own_rows: Option<Expr>,
    /// Expressions over a row.
    parts: Vec<Expr>,
    /// Aggregates over those.
    calls: Vec<Expr>,
}

impl Totals {
    fn part(&mut self, value: Expr) -> Expr {
        let only_own = |own: &Expr| {
            Expr::Case(Case::new(None, vec![(Box::new(own.clone()), Box::new(value.clone()))], None))
        };
        let part = self.own_rows.as_ref().map_or_else(|| value.clone(), only_own);
        column("part", position(&mut self.parts, part))
    }

    /// A group's sum of an expression over its rows.
    pub fn sum(&mut self, part: Expr) -> Expr {
        if self.rows_are_groups {
            return part;
        }
        let call = sum(self.part(part));
        column("total", position(&mut self.calls, call))
    }

    /// Any other aggregate of a group's rows.
    pub fn call(&mut self, mut call: AggregateFunction) -> Result<Expr> {
        let filter =
            call.params.filter.take().map(|filter| *filter).or(self.own_rows.as_ref().map(|_| lit(true)));
        call.params.filter = filter.map(|filter| Box::new(self.part(filter)));
        let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
        // A constant is a setting of the function, such as a separator.
        for input in call.params.args.iter_mut().chain(order).filter(|input| input.any_column_refs()) {
            *input = self.part(std::mem::take(input));
        }
        Ok(column("total", position(&mut self.calls, Expr::AggregateFunction(call))))
    }
}

/// The groups of an aggregate, over the rows of its marginals.
pub(super) struct Groups {
    /// The result's leading columns.
    pub keys: Vec<Expr>,
    /// Whether a group has a row even without facts, as the grand total does.
    pub is_total: Expr,
    grouping: Vec<Expr>,
}

impl Groups {
    pub fn new(aggregate: &Aggregate) -> Result<Self> {
        let written = grouping_set_to_exprlist(&aggregate.group_expr)?;
        let mut keys = (0..written.len()).map(|index| column("key", index)).collect_vec();
        let [sets @ Expr::GroupingSet(_)] = aggregate.group_expr.as_slice() else {
            return Ok(Self { is_total: lit(keys.is_empty()), grouping: keys.clone(), keys });
        };
        let key = |group: Expr| {
            let index = written.iter().position(|&known| *known == group);
            Ok(index.map_or(Transformed::no(group), |index| Transformed::yes(column("key", index))))
        };
        // All of the low bits of the grand total's id are set.
        let id = Expr::Column(Column::new_unqualified(Aggregate::INTERNAL_GROUPING_ID));
        let all = lit(u64::MAX.checked_shr(64_u32.saturating_sub(written.len() as u32)).unwrap_or(0));
        let is_total = bitwise_and(cast(id.clone(), DataType::UInt64), all.clone()).eq(all);
        keys.push(id);
        Ok(Self { keys, is_total, grouping: vec![sets.clone().map_children(key).data()?] })
    }

    /// Groups `rows` by `groups`, and keeps the groups that are `present`.
    pub fn plan(
        self,
        rows: LogicalPlan,
        groups: &[Expr],
        totals: Totals,
        present: Expr,
    ) -> Result<LogicalPlan> {
        // Keys are computed first: two that were written differently may be equal once inlined.
        let named = |kind: &str, exprs: &[Expr], schema: &DFSchema| {
            let name = |(index, expr): (usize, &Expr)| {
                let is_total = matches!(expr, Expr::Column(own) if own.name.starts_with("__"));
                let value = if is_total {
                    expr.clone()
                } else {
                    Kernel::opaque(expr.clone(), expr.get_type(schema)?)
                };
                Ok(value.alias(format!("__{kind}_{index}")))
            };
            exprs.iter().enumerate().map(name).collect::<Result<Vec<_>>>()
        };
        let inputs =
            [named("key", groups, rows.schema())?, named("part", &totals.parts, rows.schema())?].concat();
        let inputs = LogicalPlan::Projection(Projection::try_new(inputs, Arc::new(rows))?);
        let calls =
            totals.calls.into_iter().enumerate().map(|(index, call)| call.alias(format!("__total_{index}")));
        let plan =
            LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(inputs), self.grouping, calls.collect())?);
        if groups.is_empty() {
            return Ok(plan);
        }
        let present = if self.is_total == lit(false) { present } else { present.or(self.is_total) };
        Filter::try_new(present, Arc::new(plan)).map(LogicalPlan::Filter)
    }
}
