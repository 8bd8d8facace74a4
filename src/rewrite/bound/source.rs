//! Reads a cube's estimate of an aggregate as rows with ranges.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use datafusion::common::{DFSchema, Result};
use itertools::{Itertools, izip};

use super::range::Range;
use super::rows::{Presence, Rows, Values};
use crate::rewrite::answer::{Estimates, HALF_A_FACT};
use crate::rewrite::error_functions::Statistic;
use crate::rewrite::kernel::floats;

/// The chance that a count is further below its estimate than its bar. By Chebyshev's inequality it falls with the
/// square of the distance.
const BELOW_THE_BAR: f64 = 0.025;

impl Rows {
    /// `batch` has the columns of [`Purpose::Bounded`](crate::rewrite::answer::Purpose), and `schema` is the aggregate's.
    pub fn estimated(schema: &DFSchema, batch: &RecordBatch, estimates: &Estimates) -> Result<Self> {
        let (own, added) = batch.columns().split_at(schema.fields().len());
        let is_total = added[0].as_boolean();
        let numbers = |column| Ok(floats(column)?.iter().map(|value| value.unwrap_or(0.0)).collect_vec());
        let numbers: Vec<Vec<f64>> = added[1..].iter().map(numbers).collect::<Result<_>>()?;
        let (facts, bars, in_cut_bins) = (&numbers[0], &numbers[1], &numbers[2]);

        let presence = |(row, &facts, &bar): (usize, &f64, &f64)| match facts >= HALF_A_FACT {
            _ if is_total.value(row) || estimates.groups_are_exact => Presence::SURE,
            true if facts.round() - bar >= 1.0 => {
                Presence { absence: BELOW_THE_BAR * (bar / facts).powi(2), ..Presence::SURE }
            }
            true => Presence { absence: 1.0, ..Presence::SURE },
            false => Presence { is_shown: false, absence: 1.0, chance: (facts + in_cut_bins[row]).min(1.0) },
        };
        let presence = izip!(0.., facts, bars).map(presence).collect_vec();

        let mut columns = own.iter().cloned().map(Values::exact).collect_vec();
        for (&(column, statistic), numbers) in estimates.columns.iter().zip(numbers[3..].chunks(4)) {
            let (answers, mut weights) = (floats(&own[column])?, Vec::with_capacity(facts.len()));
            let range = |(row, answer): (usize, Option<f64>)| {
                let [count, count_bar, value, bar] = [0, 1, 2, 3].map(|column| numbers[column][row]);
                // A range is of the value given that the group exists, and it then has a whole fact.
                let scale = if presence[row].is_shown { 1.0 } else { 1.0 / facts[row] };
                let counts_every_fact = count >= facts[row] && !is_total.value(row);
                weights.push(count * scale);
                let centre = answer.filter(|_| presence[row].is_shown);
                let range = match statistic {
                    Statistic::Count | Statistic::Sum => around(centre.unwrap_or(value * scale), bar),
                    _ if count <= 0.0 => Range::ANY,
                    _ => around(centre.unwrap_or(value), bar),
                };
                match statistic {
                    Statistic::Count => range.map(|count| count.max(f64::from(counts_every_fact))),
                    _ => range.or_null(!counts_every_fact && count - count_bar < HALF_A_FACT),
                }
            };
            let values = Values::estimate(Arc::clone(&own[column]), answers.iter().enumerate().map(range));
            columns[column] =
                Values { weights: (statistic == Statistic::Average).then(|| weights.into()), ..values };
        }
        Self::new(schema, columns, presence)
    }
}

fn around(value: f64, half_width: f64) -> Range {
    Range::between(value - half_width, value + half_width)
}
