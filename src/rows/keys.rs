//! Names for groups of rows that mean the same in every partition: their values in Arrow's row format.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::common::utils::normalize_float_zero;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use synopsis_numerics::squash::Key;

use crate::exec::pass::Pass;

/// Numbers the distinct rows of some columns, as `GROUP BY` tells them apart.
#[derive(Default)]
pub(crate) struct Groups {
    /// The lock is never taken: it only makes the table `Sync`, as accumulators must be.
    table: Option<Mutex<Box<dyn GroupValues>>>,
    /// By number. Keys sort as their values do.
    pub keys: Vec<Key>,
}

impl Groups {
    /// The number of each of `rows` rows.
    pub fn number(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<usize>> {
        if columns.is_empty() {
            self.keys.resize(1, Key::new());
            return Ok(vec![0; rows]);
        }
        let types = || columns.iter().map(|column| column.data_type().clone());
        let table = match &mut self.table {
            Some(table) => table.get_mut(),
            none => {
                let schema =
                    Schema::new(types().map(|data_type| Field::new("", data_type, true)).collect_vec());
                none.insert(Mutex::new(new_group_values(Arc::new(schema), &GroupOrdering::None)?)).get_mut()
            }
        };
        let mut numbers = Vec::with_capacity(rows);
        table.intern(columns, &mut numbers)?;

        let known = self.keys.len();
        if table.len() > known {
            let mut examples = vec![0; table.len() - known];
            for (row, &number) in (0..).zip(&numbers).filter(|&(_, &number)| number >= known) {
                examples[number - known] = row;
            }
            let examples = UInt32Array::from(examples);
            let example = |column: &ArrayRef| take(column, &examples, None).map(|v| normalize_float_zero(&v));
            let rows = converter(types())?
                .convert_columns(&columns.iter().map(example).try_collect::<_, Vec<_>, _>()?)?;
            self.keys.extend(rows.iter().map(|row| row.data().to_vec()));
        }
        Ok(numbers)
    }
}

fn converter(types: impl Iterator<Item = DataType>) -> Result<RowConverter> {
    Ok(RowConverter::new(types.map(SortField::new).collect())?)
}

/// The columns, of these types, whose rows have the given keys.
pub(crate) fn values<'a>(types: &[DataType], keys: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
    if types.is_empty() {
        return Ok(vec![]);
    }
    let converter = converter(types.iter().cloned())?;
    let parser = converter.parser();
    let columns = converter.convert_rows(keys.map(|key| parser.parse(key)))?;
    // Dictionaries come back as their values.
    Ok(columns.iter().zip(types).map(|(column, data_type)| cast(column, data_type)).try_collect()?)
}

/// Finds the distinct values of each column, NULL aside. It gives up on one that has more than `most`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Distinct {
    pub columns: usize,
    pub most: usize,
}

impl Pass for Distinct {
    const NAME: &str = "synopsis_distinct";
    type State = Vec<BTreeSet<Key>>;
    type Scratch = Vec<Groups>;

    fn start(&self) -> Self::State {
        vec![BTreeSet::new(); self.columns]
    }

    fn add(&self, found: &mut Self::State, groups: &mut Vec<Groups>, columns: &[ArrayRef]) -> Result<()> {
        groups.resize_with(self.columns, Groups::default);
        for ((found, groups), column) in found.iter_mut().zip(groups).zip(columns) {
            if found.len() <= self.most {
                let column = arrow::compute::filter(column, &arrow::compute::is_not_null(column)?)?;
                let known = groups.keys.len();
                groups.number(std::slice::from_ref(&column), column.len())?;
                found.extend(groups.keys[known..].iter().take(self.most + 1).cloned());
            }
        }
        Ok(())
    }

    fn merge(&self, found: &mut Self::State, other: Self::State) {
        for (found, other) in found.iter_mut().zip(other).filter(|(found, _)| found.len() <= self.most) {
            found.extend(other);
        }
    }
}
