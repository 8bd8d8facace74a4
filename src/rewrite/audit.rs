//! How wrong a cube's answer may be as a whole.
//!
//! The error of an answer is Σ|estimate − exact| / Σ|exact| over its groups, for its worst aggregate.
//! Each group's 95% half-width takes the place of its unknown difference. Groups that are left out for
//! rounding to no facts count in full.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, lit};

use super::errors::ErrorOf;
use super::finish::{HALF_A_FACT, Statistic};

pub(super) struct Audit {
    /// The query's aggregate, then the unrounded count of each group, then a half-width for each of `checked`.
    pub aggregate: Aggregate,
    /// The columns of the query's own aggregate.
    width: usize,
    checked: Vec<(usize, Statistic)>,
}

pub(super) fn as_call(expr: &Expr) -> Option<&AggregateFunction> {
    match expr {
        Expr::Alias(alias) => as_call(&alias.expr),
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    }
}

impl Audit {
    pub fn new(aggregate: &Aggregate) -> Result<Self> {
        let width = aggregate.schema.fields().len();
        let mut added = vec![ErrorOf::function(Statistic::Facts).call(vec![lit(1)])];
        let mut checked = vec![];
        for (column, expr) in (width - aggregate.aggr_expr.len()..).zip(&aggregate.aggr_expr) {
            if let Some(call) = as_call(expr)
                && let Some(statistic) = Statistic::of(&call.func)
            {
                checked.push((column, statistic));
                added.push(Expr::AggregateFunction(AggregateFunction {
                    func: ErrorOf::function(statistic),
                    ..call.clone()
                }));
            }
        }
        let added = added.into_iter().enumerate().map(|(index, call)| call.alias(format!("__audit_{index}")));
        let calls = aggregate.aggr_expr.iter().cloned().chain(added).collect();
        let aggregate =
            Aggregate::try_new(Arc::clone(&aggregate.input), aggregate.group_expr.clone(), calls)?;
        Ok(Self { aggregate, width, checked })
    }

    /// From the result of [`Self::aggregate`], the groups to show and a bound on their error.
    pub fn judge(&self, groups: &RecordBatch) -> Result<(RecordBatch, f64)> {
        let numbers = |column: usize| -> Result<Vec<f64>> {
            let values = cast(groups.column(column), &DataType::Float64)?;
            Ok(values.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(0.0)).collect())
        };
        let facts = numbers(self.width)?;
        // Only a grand total has a row with no facts at all.
        let is_shown = |row: &usize| facts[*row] >= HALF_A_FACT || facts[*row] == 0.0;
        let shown = || (0..facts.len()).filter(is_shown);
        let all: f64 = facts.iter().sum();
        let left_out = relative(all - shown().map(|row| facts[row]).sum::<f64>(), all);

        let mut worst: f64 = 0.0;
        for (index, &(column, statistic)) in self.checked.iter().enumerate() {
            let (values, half_widths) = (numbers(column)?, numbers(self.width + 1 + index)?);
            let weight = |row: usize| if statistic == Statistic::Average { facts[row] } else { 1.0 };
            let total = |of: &[f64]| shown().map(|row| weight(row) * of[row].abs()).sum::<f64>();
            // The exact values may be smaller than the estimates by the error itself.
            worst = worst.max(relative(total(&half_widths), total(&values) - total(&half_widths)));
        }
        let mask: BooleanArray = (0..facts.len()).map(|row| Some(is_shown(&row))).collect();
        Ok((filter_record_batch(groups, &mask)?, worst + left_out))
    }
}

fn relative(error: f64, size: f64) -> f64 {
    match (error == 0.0, size > 0.0) {
        (true, _) => 0.0,
        (_, true) => error / size,
        _ => f64::INFINITY,
    }
}
