//! An aggregate over estimates. DataFusion computes the answer from the rows that are shown.

use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::UInt32Type;
use datafusion::common::Result;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlanBuilder, col};
use itertools::{Itertools, izip};
use synopsis_numerics::GroupIds;

use super::carry::Carrier;
use super::expr::{OnRows, not_carried};
use super::range::Range;
use super::rows::{Presence, Rows, Values};
use crate::columns::members::Encoder;
use crate::rewrite::answer::as_call;
use crate::rewrite::error_functions::Statistic;

impl Carrier<'_> {
    pub(super) async fn aggregate(&self, aggregate: &Aggregate, rows: Rows) -> Result<Rows> {
        if matches!(aggregate.group_expr.as_slice(), [Expr::GroupingSet(_)]) {
            return Err(not_carried("ROLLUP, CUBE or GROUPING SETS"));
        }
        let on = OnRows { rows: &rows, evaluator: &self.evaluator };
        let keys: Vec<_> =
            aggregate.group_expr.iter().map(|key| on.exact(key, "GROUP BY or DISTINCT")).try_collect()?;
        let mut codes = vec![];
        for key in &keys {
            let (mut encoder, mut own) = (Encoder::new(key.data_type())?, vec![]);
            encoder.encode(key, &mut own)?;
            codes.push((own, encoder.distinct()));
        }
        let mut groups =
            GroupIds::ranked(rows.len(), codes.iter().map(|(codes, distinct)| (codes.as_slice(), *distinct)));
        let mut presence: Vec<Option<Presence>> = vec![None; groups.bound];
        for (&group, &row) in groups.of_row.iter().zip(&rows.presence) {
            presence[group as usize] = Some(presence[group as usize].map_or(row, |others| others.or(row)));
        }
        let firsts = UInt32Array::from(groups.pick(&(0..rows.len() as u32).collect_vec()));
        let mut columns: Vec<_> =
            keys.iter().map(|key| take(key, &firsts, None).map(Values::exact)).try_collect()?;
        if keys.is_empty() {
            (groups.bound, presence) = (1, vec![Some(Presence::SURE)]);
        }

        let ranges: Vec<_> =
            aggregate.aggr_expr.iter().map(|call| ranges(call, &on, &groups)).try_collect()?;
        if !ranges.is_empty() {
            let tagged = rows
                .clone()
                .with("__group", Values::exact(Arc::new(UInt32Array::from(groups.of_row.clone()))))?;
            let shown =
                tagged.restricted(rows.presence.iter().map(|row| Presence { chance: 0.0, ..*row }))?;
            let grouping = (!keys.is_empty()).then(|| col("__group"));
            let calls = aggregate
                .aggr_expr
                .iter()
                .enumerate()
                .map(|(i, call)| call.clone().unalias().alias(format!("#{i}")));
            let answer = self
                .run(LogicalPlanBuilder::from(shown.plan()?).aggregate(grouping, calls)?.build()?)
                .await?;
            let mut places = vec![keys.is_empty().then_some(0); groups.bound];
            let (found, values) = answer.columns().split_at(usize::from(!keys.is_empty()));
            for (place, &group) in
                found.iter().flat_map(|groups| groups.as_primitive::<UInt32Type>().values()).enumerate()
            {
                places[group as usize] = Some(place as u32);
            }
            let places = UInt32Array::from(places);
            for (values, ranges) in values.iter().zip(ranges) {
                columns.push(Values::estimate(take(values, &places, None)?, ranges));
            }
        }
        Rows::new(&aggregate.schema, columns, presence.into_iter().flatten().collect())
    }
}

/// Each row's value for an aggregate, and whether the aggregate takes it in.
pub(super) fn inputs(
    arguments: &[Expr],
    filter: Option<&Expr>,
    on: &OnRows,
) -> Result<Vec<(Range, Presence)>> {
    let [argument] = arguments else { return Err(not_carried("an aggregate of several values")) };
    let passes =
        filter.map_or_else(|| Ok(vec![Presence::SURE; on.rows.len()]), |filter| on.condition(filter))?;
    let input = |(value, row, passes): (&Range, &Presence, Presence)| {
        let has_value =
            Presence::of_condition(true, Range::boolean(value.may_be_null, value.has_values(), false));
        (value.without_null(), row.and(passes).and(has_value))
    };
    Ok(izip!(&*on.values(argument)?.ranges()?, &on.rows.presence, passes).map(input).collect())
}

/// What a row adds to a sum.
pub(super) fn share(value: Range, presence: Presence) -> Range {
    if presence.chance > 0.0 {
        value.combine(presence.multiplicity(), |a, b| a * b)
    } else {
        Range::between(0.0, 0.0)
    }
}

/// What is known of a group's values.
#[derive(Clone, Copy)]
struct Tally {
    count: Range,
    sum: Range,
    /// Holds every value that it may have.
    all: Range,
    /// The least high end and the greatest low end of the values that it surely has.
    sure: [f64; 2],
}

fn ranges(call: &Expr, on: &OnRows, groups: &GroupIds) -> Result<Vec<Range>> {
    let Some(AggregateFunction { func, params }) = as_call(call).filter(|call| !call.params.distinct) else {
        return Err(not_carried("a DISTINCT aggregate"));
    };
    let zero = Range::between(0.0, 0.0);
    let empty =
        Tally { count: zero, sum: zero, all: Range::NOTHING, sure: [f64::INFINITY, f64::NEG_INFINITY] };
    let mut tallies = vec![empty; groups.bound];
    let statistic = Statistic::of(func);
    let is_number = params
        .args
        .iter()
        .all(|argument| on.values(argument).is_ok_and(|v| v.answer.data_type().is_numeric()));
    if statistic != Some(Statistic::Count) && !is_number {
        return Err(not_carried(format_args!("{}() of what is no number", func.name())));
    }
    for (&group, (value, presence)) in
        groups.of_row.iter().zip(inputs(&params.args, params.filter.as_deref(), on)?)
    {
        let tally = &mut tallies[group as usize];
        tally.count = tally.count.combine(presence.multiplicity(), |a, b| a + b);
        tally.sum = tally.sum.combine(share(value, presence), |a, b| a + b);
        if presence.chance > 0.0 {
            tally.all = tally.all.or(value.widened());
        }
        if presence.is_sure() {
            tally.sure = [tally.sure[0].min(value.widened().high), tally.sure[1].max(value.widened().low)];
        }
    }
    let range: fn(&Tally) -> Range = match statistic {
        Some(Statistic::Count) => return Ok(tallies.iter().map(|tally| tally.count).collect()),
        Some(Statistic::Sum) => |tally| tally.sum,
        Some(Statistic::Average) => |tally| {
            let mean = tally.sum.divide(tally.count);
            Range::between(mean.low.max(tally.all.low), mean.high.min(tally.all.high))
        },
        None if func.inner().is::<Min>() => {
            |tally| Range::between(tally.all.low, tally.sure[0].min(tally.all.high))
        }
        None if func.inner().is::<Max>() => {
            |tally| Range::between(tally.sure[1].max(tally.all.low), tally.all.high)
        }
        _ => return Err(not_carried(format_args!("{}()", func.name()))),
    };
    let nullable = |tally: &Tally| {
        if tally.all.has_values() { range(tally).or_null(tally.count.low <= 0.0) } else { Range::NULL }
    };
    Ok(tallies.iter().map(nullable).collect())
}
