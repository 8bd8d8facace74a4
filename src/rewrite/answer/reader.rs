//! Turns a marginal's cells into the batches of a `CubeScan`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{DFSchema, DFSchemaRef, Result, TableReference};
use datafusion::physical_expr::PhysicalExpr;
use itertools::Itertools;
use synopsis_numerics::{Cells, Request, Value};

use super::classes::{Classes, Piece};
use super::requirements::{Total, end_names};
use crate::columns::members::decode;
use crate::cube::Columns;
use crate::util::refusal::refuse;

/// The column that tells which marginal a row is of.
pub(super) const MARGINAL: &str = "__marginal";
/// The column for a row's facts that cut bins leave in doubt, over its facts.
pub(super) const DOUBT: &str = "__doubt";
/// An aggregate that needs a row for each fact gets them in one batch, of a few hundred megabytes at most.
const MOST_REPEATED: f64 = 2e7;

/// What a row of the scan is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Rows {
    /// A part of a group, however small.
    Parts,
    /// A group, left out if it has fewer facts than this.
    Groups(f64),
    /// The one row of a query with no `GROUP BY`.
    Total,
}

/// One marginal of a scan.
#[derive(Debug, Clone)]
pub(super) struct Part {
    pub classes: Vec<Arc<Classes>>,
    pub request: Request,
    /// Whether it has a row for each fact.
    pub repeats: bool,
}

impl Part {
    /// About how many rows a cell becomes, once cut bins are shared out.
    pub fn growth(&self) -> f64 {
        self.classes
            .iter()
            .map(|own| (own.examples.len() as f64 / own.axis.classes.max(1) as f64).max(1.0))
            .product()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Slot {
    Member(usize),
    /// The lower or the upper end of a dimension's bin.
    End(usize, usize),
    Facts,
    Value(Value),
    Doubt,
    Marginal,
}

/// The columns that all marginals of a scan share.
#[derive(Debug, Clone)]
pub(super) struct Layout {
    slots: Vec<Slot>,
    pub schema: DFSchemaRef,
}

impl Layout {
    pub fn new(parts: &[Part], columns: &Columns, facts: &TableReference) -> Result<Self> {
        let of_classes = parts.iter().flat_map(|part| &part.classes).flat_map(|classes| {
            let dimension = classes.axis.dimension;
            let ends = classes.ends.iter().flat_map(move |_| [0, 1].map(|end| Slot::End(dimension, end)));
            let member = classes.used.is_shown().then_some(Slot::Member(dimension));
            ends.chain(member).chain((!classes.pieces.is_empty()).then_some(Slot::Doubt))
        });
        let values = parts.iter().flat_map(|part| part.request.values()).map(Slot::Value);
        let slots =
            of_classes.chain([Slot::Facts]).chain(values).chain((parts.len() > 1).then_some(Slot::Marginal));
        let slots = slots.unique().collect_vec();
        let number = |name: String| Field::new(name, DataType::Float64, false);
        let field = |slot: &Slot| match *slot {
            Slot::Member(dimension) => columns.dimensions[dimension].field.as_ref().clone(),
            Slot::End(dimension, end) => {
                columns.dimensions[dimension].field.as_ref().clone().with_name(&end_names(dimension)[end])
            }
            Slot::Facts => number(Total::Facts.name()),
            Slot::Value(Value::Count(measure)) => number(Total::Count(measure).name()),
            Slot::Value(Value::Sum(measure)) => number(Total::Sum(measure).name()),
            Slot::Value(Value::Min(measure)) => number(Total::Min(measure).name()),
            Slot::Value(Value::Max(measure)) => number(Total::Max(measure).name()),
            Slot::Doubt => number(DOUBT.to_string()),
            Slot::Marginal => Field::new(MARGINAL, DataType::UInt32, false),
        };
        let schema = DFSchema::try_from_qualified_schema(
            facts.clone(),
            &Schema::new(slots.iter().map(field).collect_vec()),
        )?;
        Ok(Self { slots, schema: Arc::new(schema) })
    }
}

pub(super) struct Reader {
    pub index: usize,
    pub part: Part,
    pub layout: Layout,
    pub rows: Rows,
    /// Each with whether it is a group's key.
    pub outputs: Vec<(Arc<dyn PhysicalExpr>, bool)>,
    pub schema: SchemaRef,
}

impl Reader {
    pub fn batch(&self, mut cells: Cells) -> Result<RecordBatch> {
        if let Rows::Groups(floor) = self.rows
            && cells.facts.iter().any(|&facts| facts < floor)
        {
            cells = cells.take(
                &cells.facts.iter().positions(|&facts| facts >= floor).map(|row| row as u32).collect_vec(),
            );
        }
        if self.part.repeats {
            cells = repeated(&cells)?;
        }
        let (mut cells, mut doubts) = self.shared_out(cells);
        let rows = if self.rows == Rows::Total { 1 } else { cells.len() };
        let numbers = |numbers: &mut Vec<f64>| -> ArrayRef {
            numbers.resize(rows, 0.0);
            Arc::new(Float64Array::from(std::mem::take(numbers)))
        };
        let mut column = |(slot, field): (&Slot, &Arc<Field>)| {
            let values = |dimension: usize, of: &dyn Fn(&Classes) -> Option<ArrayRef>| {
                let own = self
                    .part
                    .classes
                    .iter()
                    .zip(&cells.codes)
                    .find(|(classes, _)| classes.axis.dimension == dimension);
                match own.and_then(|(classes, codes)| Some((of(classes)?, codes))) {
                    Some((values, codes)) => decode(&values, codes.clone()),
                    None => Ok(new_null_array(field.data_type(), rows)),
                }
            };
            Ok(match *slot {
                Slot::Member(dimension) => values(dimension, &|classes| Some(Arc::clone(&classes.examples)))?,
                Slot::End(dimension, end) => {
                    values(dimension, &|classes| Some(Arc::clone(&classes.ends.as_ref()?[end])))?
                }
                Slot::Facts => numbers(&mut cells.facts),
                Slot::Value(value) => numbers(
                    cells
                        .values
                        .iter_mut()
                        .find(|own| own.value == value)
                        .map_or(&mut vec![], |own| &mut own.data),
                ),
                Slot::Doubt => numbers(&mut doubts),
                Slot::Marginal => Arc::new(UInt32Array::from_value(self.index as u32, rows)),
            })
        };
        let columns = self
            .layout
            .slots
            .iter()
            .zip(self.layout.schema.fields())
            .map(&mut column)
            .collect::<Result<_>>()?;
        let marginal = RecordBatch::try_new(Arc::clone(self.layout.schema.inner()), columns)?;
        let output = |(output, is_key): &(Arc<dyn PhysicalExpr>, bool)| {
            let values = output.evaluate(&marginal)?.into_array(rows)?;
            Ok(if *is_key { normalize_float_zero(&values) } else { values })
        };
        let outputs = self.outputs.iter().map(output).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), outputs, &options)?)
    }

    /// Gives each piece of a cut bin a row, with its share of the totals. Also gives each row's [`DOUBT`].
    fn shared_out(&self, mut cells: Cells) -> (Cells, Vec<f64>) {
        // The share of each row that has been cut.
        let mut shares: Vec<Option<f64>> = vec![];
        for (axis, classes) in
            self.part.classes.iter().enumerate().filter(|(_, classes)| !classes.pieces.is_empty())
        {
            let whole = (classes.axis.classes - classes.pieces.len()) as u32;
            let (mut rows, mut examples, earlier) = (vec![], vec![], std::mem::take(&mut shares));
            for (row, &class) in cells.codes[axis].iter().enumerate() {
                let (share, own) =
                    (earlier.get(row).copied().flatten(), [Piece { example: class, share: 1.0 }]);
                for piece in class.checked_sub(whole).map_or(&own[..], |cut| &classes.pieces[cut as usize]) {
                    rows.push(row as u32);
                    examples.push(piece.example);
                    shares.push(if class < whole { share } else { Some(share.unwrap_or(1.0) * piece.share) });
                }
            }
            cells = cells.take(&rows);
            cells.codes[axis] = examples;
        }
        for totals in cells.values.iter_mut().map(|column| &mut column.data).chain([&mut cells.facts]) {
            totals.iter_mut().zip(&shares).for_each(|(total, share)| *total *= share.unwrap_or(1.0));
        }
        (
            cells,
            shares
                .into_iter()
                .map(|share| share.map_or(0.0, |share| share.max(1.0 - share) / share))
                .collect(),
        )
    }
}

/// A row for each fact.
fn repeated(cells: &Cells) -> Result<Cells> {
    if cells.total() > MOST_REPEATED || cells.facts.iter().any(|facts| facts.fract() != 0.0) {
        refuse!(
            "the aggregate needs the rows themselves, and a cube spells out at most {MOST_REPEATED} whole ones",
            "Filter it, use count, sum, avg, stddev or a quantile, or query the table"
        );
    }
    let rows = (0..)
        .zip(&cells.facts)
        .flat_map(|(row, &facts)| std::iter::repeat_n(row, facts as usize))
        .collect_vec();
    Ok(Cells { facts: vec![1.0; rows.len()], ..cells.take(&rows) })
}
