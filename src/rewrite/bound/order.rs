//! Sorting, and the positions that rows may have in the exact result.

use arrow::array::UInt32Array;
use arrow::compute::{SortColumn, SortOptions, lexsort_to_indices, partition, take};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, SortExpr};
use itertools::Itertools;

use super::expr::{OnRows, not_carried};
use super::range::Range;
use super::rows::{Presence, Rows, SortKey};

impl OnRows<'_> {
    /// The answer's order of the rows, and the key of each row in that order.
    pub fn order(&self, partition_by: &[Expr], order_by: &[SortExpr]) -> Result<(UInt32Array, Vec<SortKey>)> {
        let mut columns = vec![];
        for key in partition_by {
            columns.push(SortColumn { values: self.exact(key, "PARTITION BY")?, options: None });
        }
        let mut estimate = None;
        for key in order_by {
            let values = self.values(&key.expr)?;
            if estimate.is_none() {
                estimate = values.ranges.map(|ranges| (columns.len(), ranges, key));
            }
            let options = SortOptions { descending: !key.asc, nulls_first: key.nulls_first };
            columns.push(SortColumn { values: values.answer, options: Some(options) });
        }
        let rows = match columns.is_empty() {
            true => UInt32Array::from_iter_values(0..self.rows.len() as u32),
            false => lexsort_to_indices(&columns, None)?,
        };
        let ranks = |leading: usize| -> Result<Vec<u32>> {
            let sorted: Vec<_> =
                columns[..leading].iter().map(|column| take(&column.values, &rows, None)).try_collect()?;
            if sorted.is_empty() {
                return Ok(vec![0; rows.len()]);
            }
            Ok(partition(&sorted)?
                .ranges()
                .into_iter()
                .zip(0..)
                .flat_map(|(run, rank)| run.map(move |_| rank))
                .collect())
        };
        let partitions = ranks(partition_by.len())?;
        let ranks = ranks(estimate.as_ref().map_or(columns.len(), |(exact, ..)| *exact))?;
        let key = |(place, &row): (usize, &u32)| {
            let range = estimate
                .as_ref()
                .map_or(Range::between(0.0, 0.0), |(_, ranges, key)| ascending(ranges[row as usize], key));
            SortKey { partition: partitions[place], rank: ranks[place], range }
        };
        let keys = rows.values().iter().enumerate().map(key).collect();
        Ok((rows, keys))
    }

    pub fn sorted(&self, order_by: &[SortExpr]) -> Result<Rows> {
        let (rows, keys) = self.order(&[], order_by)?;
        Ok(Rows { order: Some(keys), ..self.rows.take(&rows)? })
    }
}

fn ascending(range: Range, key: &SortExpr) -> Range {
    let values = range.widened().map(|x| if key.asc { x } else { -x }).without_null();
    let null = if key.nulls_first { f64::NEG_INFINITY } else { f64::INFINITY };
    if range.may_be_null { values.or_value(null) } else { values }
}

/// How many rows of its partition may come before each row: from those that surely do to those that possibly do.
pub(super) fn positions(keys: &[SortKey], presence: &[Presence]) -> Vec<Range> {
    type End = (u32, u32, f64);
    let is_before = |a: &End, b: &End| (a.0, a.1).cmp(&(b.0, b.1)).then(a.2.total_cmp(&b.2));
    // Gives the total weight of the rows whose ends come before a point, or do not come after it.
    let tally = |end: fn(&Range) -> f64, weight: fn(&Presence) -> f64, with_ties: bool| {
        let ends = keys
            .iter()
            .zip(presence)
            .map(|(key, row)| ((key.partition, key.rank, end(&key.range) + 0.0), weight(row)));
        let (ends, weights): (Vec<End>, Vec<f64>) = ends.sorted_by(|a, b| is_before(&a.0, &b.0)).unzip();
        let sums = weights.iter().scan(0.0, |sum, weight| Some(*sum + weight).inspect(|next| *sum = *next));
        let sums = [0.0].into_iter().chain(sums).collect_vec();
        move |point: End| {
            let start = ends.partition_point(|end| end.0 < point.0);
            let counts =
                |end: &End| is_before(end, &point).is_lt() || (with_ties && is_before(end, &point).is_eq());
            sums[ends.partition_point(counts)] - sums[start]
        }
    };
    let surely = tally(|range| range.high, |row| f64::from(row.is_sure()), false);
    let possibly = tally(|range| range.low, |row| row.chance, true);
    let position = |(key, row): (&SortKey, &Presence)| {
        let point = |end: f64| (key.partition, key.rank, end + 0.0);
        Range::between(surely(point(key.range.low)), possibly(point(key.range.high)) - row.chance)
    };
    keys.iter().zip(presence).map(position).collect()
}

impl Rows {
    pub(super) fn limited(self, skip: usize, fetch: Option<usize>) -> Result<Self> {
        let wanted = skip..fetch.map_or(usize::MAX, |fetch| skip.saturating_add(fetch));
        let most = self.presence.iter().map(|row| if row.is_shown { 1.0 } else { row.chance }).sum::<f64>();
        if skip == 0 && most <= wanted.end as f64 {
            return Ok(self);
        }
        let is_exact = self.presence.iter().all(|row| *row == Presence::SURE)
            && self.order.iter().flatten().all(|key| key.range.low == key.range.high);
        let positions = match &self.order {
            // Of rows that tie, any will do.
            _ if is_exact => (0..self.len()).map(|row| Range::between(row as f64, row as f64)).collect(),
            Some(keys) => positions(keys, &self.presence),
            None => return Err(not_carried("a LIMIT without ORDER BY")),
        };
        let (first, last, mut shown) = (skip as f64, wanted.end as f64 - 1.0, 0);
        let need = |(row, position): (&Presence, Range)| {
            shown += usize::from(row.is_shown);
            let is_inside = position.low >= first && position.high <= last + 1e-9;
            let may_be_inside = position.high.ceil() >= first && position.low <= last;
            Presence::of_condition(
                row.is_shown && wanted.contains(&(shown - 1)),
                Range::boolean(!is_inside, may_be_inside, false),
            )
        };
        let needs = self.presence.iter().zip(positions).map(need).collect_vec();
        self.restricted(needs)
    }
}
