//! Small results whose columns are each declared once: a name, and how to get its value from a row.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray};
use arrow::datatypes::{Field, Schema};

pub(crate) enum Cell<Row> {
    Text(fn(&Row) -> Option<String>),
    /// NaN, which stands for what cannot be known, becomes NULL.
    Number(fn(&Row) -> Option<f64>),
    Count(fn(&Row) -> Option<usize>),
    Flag(fn(&Row) -> Option<bool>),
}

pub(crate) struct Report<Row>(pub Vec<(&'static str, Cell<Row>)>);

impl<Row> Report<Row> {
    pub fn schema(&self) -> Schema {
        let field =
            |((name, _), empty): (&(&str, _), ArrayRef)| Field::new(*name, empty.data_type().clone(), true);
        Schema::new(self.0.iter().zip(self.columns(&[])).map(field).collect::<Vec<_>>())
    }

    pub fn columns(&self, rows: &[Row]) -> Vec<ArrayRef> {
        let column = |(_, cell): &(_, Cell<Row>)| -> ArrayRef {
            let rows = rows.iter();
            match cell {
                Cell::Text(value) => Arc::new(rows.map(value).collect::<StringArray>()),
                Cell::Number(value) => {
                    Arc::new(rows.map(|row| value(row).filter(|x| !x.is_nan())).collect::<Float64Array>())
                }
                Cell::Count(value) => {
                    Arc::new(rows.map(|row| Some(value(row)? as i64)).collect::<Int64Array>())
                }
                Cell::Flag(value) => Arc::new(rows.map(value).collect::<BooleanArray>()),
            }
        };
        self.0.iter().map(column).collect()
    }
}
