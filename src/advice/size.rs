//! How large the cube for a demand would be.
//!
//! No join is run. Each table tells how many combinations of its own dimensions it has, and the facts are taken to fall
//! evenly on the product of those. So a hierarchy costs only its finest level.

use arrow::datatypes::DataType;
use datafusion::common::Result;
use itertools::Itertools;

use super::demand::{Demand, Dimension};
use super::queries::Counter;
use crate::ordered::bins::Period;

/// The bytes of a file's sections that do not grow with the cube.
const FIXED_BYTES: f64 = 1500.0;
/// A member's value, a cell's facts, and a cell's sum of whole numbers, decimals or floats, in bytes.
const MEMBER: f64 = 3.0;
const FACTS: f64 = 1.0;
const SUMS: [f64; 3] = [2.5, 4.0, 8.0];
/// A measure's squares and extremes take this many times the bytes of its sums.
const SPREAD: f64 = 2.5;
/// Floats are kept in about this many bins.
const BINS: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Size {
    /// What the times that are filtered on are kept to, if there are any.
    pub period: Option<Period>,
    /// The bytes of the members and their own totals, which every cube has.
    pub members: usize,
    /// The bytes of all cells too.
    pub exact: usize,
}

/// The size at each period, from the longest to the first that passes `max_bytes`.
pub(super) async fn measure(
    demand: &Demand,
    max_bytes: usize,
    counter: &mut Counter<'_>,
) -> Result<Vec<Size>> {
    let times = demand.dimensions.values().filter(|own| own.has_periods()).collect_vec();
    let has_hours = times.iter().any(|own| matches!(own.data_type, DataType::Timestamp(..)));
    let periods =
        [Period::YEAR, Period::MONTH, Period::DAY].into_iter().chain(has_hours.then_some(Period::HOUR));
    let mut sizes = Vec::<Size>::new();
    for period in if times.is_empty() { vec![None] } else { periods.map(Some).collect() } {
        if sizes.last().is_none_or(|size| size.exact <= max_bytes) {
            sizes.push(measure_at(period, demand, max_bytes, counter).await?);
        }
    }
    Ok(sizes)
}

/// Counting stops at more cells than `max_bytes` can hold, so that it takes little memory.
async fn measure_at(
    period: Option<Period>,
    demand: &Demand,
    max_bytes: usize,
    counter: &mut Counter<'_>,
) -> Result<Size> {
    let (floats, counted): (Vec<_>, Vec<_>) =
        demand.dimensions.iter().partition(|(_, own)| own.data_type.is_floating());
    let as_kept = |(position, (sql, own)): (usize, &(&String, &Dimension))| match period
        .filter(|_| own.has_periods())
    {
        Some(period) => format!("date_trunc('{}', {sql}) AS d{position}", period.name),
        None => format!("{sql} AS d{position}"),
    };
    let mut members = floats.len() * BINS;
    let mut factors = vec![BINS as f64; floats.len()];
    for (table, own) in counted
        .into_iter()
        .into_group_map_by(|(_, own)| &own.table)
        .into_iter()
        .sorted_by_key(|group| group.0)
    {
        let distinct = (0..own.len()).map(|position| format!("count(DISTINCT d{position})")).join(", ");
        let columns = own.iter().enumerate().map(as_kept).join(", ");
        let cells = format!(
            "SELECT DISTINCT {columns} {} LIMIT {max_bytes}",
            table.as_ref().unwrap_or(&demand.source)
        );
        let counts = counter.numbers(format!("SELECT count(*), {distinct} FROM ({cells})")).await?;
        members += counts[1..].iter().sum::<usize>();
        factors.push(counts[0].max(1) as f64);
    }
    let possible = factors.iter().product::<f64>();
    let cells = match factors.len() {
        _ if demand.dimensions.len() < 2 => 0.0,
        1 => possible,
        _ => -possible * (-(demand.facts as f64) / possible).exp_m1(),
    };

    let sum = |data_type: &DataType| {
        SUMS[usize::from(!data_type.is_integer()) + usize::from(data_type.is_floating())]
    };
    let sums = demand.measures.values().map(sum).sum::<f64>();
    let cell = FACTS + sums * if demand.needs_spread { 1.0 + SPREAD } else { 1.0 };
    let members = FIXED_BYTES + members as f64 * (MEMBER + cell);
    Ok(Size { period, members: members as usize, exact: (members + cells * cell) as usize })
}
