//! How large the cube for a demand would be.

use arrow::datatypes::DataType;
use datafusion::common::Result;
use itertools::Itertools;

use super::demand::Demand;
use super::queries::numbers;
use crate::exec::PassContext;

/// The bytes of a file's sections that do not grow with the cube.
const FIXED_BYTES: f64 = 3000.0;
/// A member's value, a cell's facts, and a cell's sum of whole numbers or of floats, in bytes.
const MEMBER: f64 = 5.0;
const FACTS: f64 = 1.5;
const SUM: (f64, f64) = (3.5, 8.0);
/// A measure's squares and extremes take this many times the bytes of its sums.
const SPREAD: f64 = 2.5;
/// Floats are kept in about this many bins.
const BINS: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Size {
    /// The bytes of the members and their own totals, which every cube has.
    pub members: usize,
    /// The bytes of all cells too.
    pub exact: usize,
}

/// Counting stops at more cells than `max_bytes` can hold, so that it takes little memory.
pub(super) async fn measure(demand: &Demand, max_bytes: usize, context: &PassContext) -> Result<Size> {
    let (floats, counted): (Vec<_>, Vec<_>) =
        demand.dimensions.iter().partition(|(_, own)| own.is_floating());
    let as_kept = |(position, (sql, data_type)): (usize, &(&String, &DataType))| match data_type {
        DataType::Timestamp(..) if !sql.contains('(') => format!("date_trunc('day', {sql}) AS d{position}"),
        _ => format!("{sql} AS d{position}"),
    };
    let counts = if counted.is_empty() {
        vec![1]
    } else {
        let members = (0..counted.len()).map(|position| format!("count(DISTINCT d{position})")).join(", ");
        let columns = counted.iter().enumerate().map(as_kept).join(", ");
        let cells = format!("SELECT DISTINCT {columns} {} LIMIT {max_bytes}", demand.source);
        numbers(&format!("SELECT count(*), {members} FROM ({cells})"), context).await?
    };

    let sum = |data_type: &DataType| if data_type.is_floating() { SUM.1 } else { SUM.0 };
    let sums = demand.measures.values().map(sum).sum::<f64>();
    let cell = FACTS + sums * if demand.needs_spread { 1.0 + SPREAD } else { 1.0 };
    let members = counts[1..].iter().sum::<usize>() + floats.len() * BINS;
    let members = FIXED_BYTES + members as f64 * (MEMBER + cell);
    let cells = counts[0] as f64 * (BINS as f64).powi(floats.len() as i32);
    Ok(Size { members: members as usize, exact: (members + cells * cell) as usize })
}
