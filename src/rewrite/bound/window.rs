//! Window functions over estimates.
//!
//! A function that never falls when its input rises, such as `sum` or `lag`, gives the ends of its range from the
//! ends of the input's. A rank's range is the positions that the row may have.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, UInt32Array};
use arrow::datatypes::{DataType, UInt32Type};
use datafusion::common::Result;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, WindowFrameBound, WindowFrameUnits, cast, col};
use itertools::Itertools;

use super::aggregate::{inputs, share};
use super::carry::Carrier;
use super::expr::{OnRows, not_carried};
use super::order::positions;
use super::range::Range;
use super::rows::{Rows, Values};
use crate::rewrite::kernel::floats;

impl Carrier<'_> {
    pub(super) async fn window(&self, call: &Expr, rows: &Rows) -> Result<Values> {
        let Expr::WindowFunction(call) = call.clone().unalias() else { return Err(not_carried("a window")) };
        let (on, params, name) = (OnRows { rows, evaluator: &self.evaluator }, &call.params, call.fun.name());
        let is_estimate = on.is_estimate(&Expr::WindowFunction(call.clone()));
        if !is_estimate && rows.are_all_sure() {
            return Ok(Values::exact(self.evaluate(rows.clone(), *call, None).await?.swap_remove(0)));
        }
        let (order, keys) = on.order(&params.partition_by, &params.order_by)?;
        if ["row_number", "rank"].contains(&name) {
            let (presence, mut ranks) = (rows.take(&order)?.presence, vec![Range::ANY; rows.len()]);
            for (&row, position) in order.values().iter().zip(positions(&keys, &presence)) {
                ranks[row as usize] = position.map(|before| (before + 1.0 - 1e-9).ceil());
            }
            return Ok(Values::estimate(
                self.evaluate(rows.clone(), *call, None).await?.swap_remove(0),
                ranks,
            ));
        }

        let frame = &params.window_frame;
        let is_open =
            |bound: &WindowFrameBound| bound.is_unbounded() || *bound == WindowFrameBound::CurrentRow;
        let counts_rows = frame.units != WindowFrameUnits::Range
            && !(is_open(&frame.start_bound) && is_open(&frame.end_bound));
        let is_ordered_exactly = !params.order_by.iter().any(|key| on.is_estimate(&key.expr));
        let mut ends = (*call).clone();
        let ranges = match (name, params.args.split_first()) {
            _ if !is_ordered_exactly || params.distinct => None,
            ("sum" | "count", _) if rows.are_all_sure() || !counts_rows => {
                (ends.fun, ends.params.filter) = (sum_udaf().into(), None);
                let inputs = inputs(&params.args, params.filter.as_deref(), &on)?.into_iter();
                Some(
                    inputs
                        .map(
                            |(value, row)| if name == "sum" { share(value, row) } else { row.multiplicity() },
                        )
                        .collect(),
                )
            }
            (
                "avg" | "min" | "max" | "lag" | "lead" | "first_value" | "last_value" | "nth_value",
                Some((value, others)),
            ) if rows.are_all_sure()
                && !others.iter().chain(params.filter.as_deref()).any(|other| on.is_estimate(other)) =>
            {
                // The third argument of `lag` is its default.
                ends.params
                    .args
                    .iter_mut()
                    .skip(2)
                    .for_each(|default| *default = cast(default.clone(), DataType::Float64));
                let values = on.values(value)?;
                let is_settled = |range: &Range| range.has_values() != range.may_be_null;
                Some(values.ranges()?.to_vec())
                    .filter(|all| values.answer.data_type().is_numeric() && all.iter().all(is_settled))
            }
            _ => None,
        };
        let Some(ranges) = ranges else { return Err(not_carried(format_args!("this use of {name}() OVER"))) };
        let results = self.evaluate(rows.clone(), (*call).clone(), Some((ends, ranges))).await?;
        let (low, high) = (floats(&results[1])?, floats(&results[2])?);
        let range = |ends: (Option<f64>, Option<f64>)| {
            ends.0.zip(ends.1).map_or(Range::NULL, |(a, b)| Range::between(a, b))
        };
        Ok(Values::estimate(Arc::clone(&results[0]), low.iter().zip(&high).map(range)))
    }

    /// The call's values in the answer, and those of another call on each end of some ranges, in the order of `rows`.
    async fn evaluate(
        &self,
        mut rows: Rows,
        mut call: WindowFunction,
        ends: Option<(WindowFunction, Vec<Range>)>,
    ) -> Result<Vec<ArrayRef>> {
        let (shown, count) = (rows.shown(), rows.len());
        if shown.true_count() < count {
            rows = rows.with("__shown", Values::exact(Arc::new(shown)))?;
            call.params.partition_by.push(col("__shown"));
        }
        let mut calls = vec![call];
        if let Some((call, ranges)) = ends {
            for (name, end) in
                [("__low", (|range| range.low) as fn(&Range) -> f64), ("__high", |range| range.high)]
            {
                let values: Float64Array =
                    ranges.iter().map(|range| range.has_values().then(|| end(range))).collect();
                rows = rows.with(name, Values::exact(Arc::new(values)))?;
                calls.push(call.clone());
                calls.last_mut().into_iter().for_each(|call| call.params.args[0] = col(name));
            }
        }
        let names = (0..calls.len()).map(|index| format!("__window_{index}")).collect_vec();
        let calls = calls.into_iter().zip(&names).map(|(call, name)| Expr::from(call).alias(name));
        let plan = calls
            .into_iter()
            .try_fold(LogicalPlanBuilder::from(rows.numbered_as("__row")?.plan()?), |plan, call| {
                plan.window([call])
            })?;
        let results = self
            .run(
                plan.project(["__row"].into_iter().chain(names.iter().map(String::as_str)).map(col))?
                    .build()?,
            )
            .await?;
        let mut places = vec![0; count];
        for (place, &row) in results.column(0).as_primitive::<UInt32Type>().values().iter().enumerate() {
            places[row as usize] = place as u32;
        }
        let places = UInt32Array::from(places);
        Ok(results.columns()[1..]
            .iter()
            .map(|values| arrow::compute::take(values, &places, None))
            .try_collect()?)
    }
}
