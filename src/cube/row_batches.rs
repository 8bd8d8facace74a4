//! A batch of a table's rows as cells, for the passes that fit a table too large to group.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use datafusion::common::Result;
use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};
use synopsis_numerics::{Cells, Value, ValueColumn};

use crate::rows::floats;
use crate::rows::keys::Groups;

/// The columns of such a pass: each dimension's keys, the weight, and each measure in its units.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct RowLayout {
    pub dimensions: usize,
    pub measures: usize,
    /// As [`Columns::centres`](super::Columns).
    pub centres: Vec<f64>,
}

impl RowLayout {
    /// The value columns of the cube's cells, in order.
    pub fn values(&self) -> Vec<Value> {
        let spreads = self.centres.len();
        [Value::totals(0..self.measures + spreads), Value::extremes(0..spreads)].concat()
    }

    /// Each dimension's members, numbered as they have come to `groups`.
    pub fn number(&self, groups: &mut Vec<Groups>, columns: &[ArrayRef]) -> Result<Vec<Vec<usize>>> {
        groups.resize_with(self.dimensions, Groups::default);
        izip!(groups, columns)
            .map(|(groups, keys)| groups.number(std::slice::from_ref(keys), keys.len()))
            .collect()
    }

    /// The facts and values of rows, given their `numbers`: the columns after the dimensions. A measure without NULLs
    /// has no counts.
    pub fn cells(&self, numbers: &[ArrayRef]) -> Cells {
        let facts = numbers[0].as_primitive::<Float64Type>().values().to_vec();
        let mut values = vec![];
        for (measure, units) in numbers[1..].iter().enumerate() {
            let (has_nulls, units) = (units.null_count() > 0, floats(units));
            let mut push = |value: Value, of_row: &dyn Fn(f64, f64) -> f64| {
                let own = |(&x, &weight): (&f64, &f64)| {
                    if x.is_nan() || weight == 0.0 { value.of_nothing() } else { of_row(x, weight) }
                };
                values.push(ValueColumn { value, data: izip!(&*units, &facts).map(own).collect_vec() });
            };
            let centre = self.centres.get(measure);
            for counted in [Some(measure), centre.map(|_| self.measures + measure)]
                .into_iter()
                .flatten()
                .filter(|_| has_nulls)
            {
                push(Value::Count(counted), &|_, weight| weight);
            }
            push(Value::Sum(measure), &|x, weight| x * weight);
            if let Some(centre) = centre {
                push(Value::Sum(self.measures + measure), &|x, weight| (x - centre).powi(2) * weight);
                push(Value::Min(measure), &|x, _| x + 0.0);
                push(Value::Max(measure), &|x, _| x + 0.0);
            }
        }
        Cells { facts, values, ..Cells::default() }
    }
}
