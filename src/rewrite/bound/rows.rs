//! An operator's result, with all that is in doubt about it.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{concat, filter, take};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::LogicalPlan;
use itertools::{Itertools, izip};

use super::range::Range;
use crate::rewrite::kernel::floats;
use crate::rewrite::stand_in::{Given, numbered, stand_in};

#[derive(Debug, Clone)]
pub(in crate::rewrite) struct Rows {
    pub(super) schema: DFSchemaRef,
    pub(super) columns: Vec<Values>,
    pub(super) presence: Vec<Presence>,
    /// Where each row stands in the last sort, while the rows are in that order.
    pub(super) order: Option<Vec<SortKey>>,
}

#[derive(Debug, Clone)]
pub(super) struct Values {
    /// Those of the answer. An estimate has none on a row that is not shown.
    pub answer: ArrayRef,
    /// `None` if the column does not derive from an estimate.
    pub ranges: Option<Arc<[Range]>>,
    /// The counts behind a plain average, by which its error is weighted.
    pub weights: Option<Arc<[f64]>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Presence {
    /// Whether the answer has the row.
    pub is_shown: bool,
    /// At most this chance that the exact result lacks it. A row is in doubt at 1.
    pub absence: f64,
    /// At most this chance that the exact result has it.
    pub chance: f64,
}

/// The sort keys that are exact, as a rank, and the first that is not, in ascending order.
#[derive(Debug, Clone, Copy)]
pub(super) struct SortKey {
    pub partition: u32,
    pub rank: u32,
    pub range: Range,
}

impl Presence {
    pub const SURE: Self = Self { is_shown: true, absence: 0.0, chance: 1.0 };

    pub fn is_sure(self) -> bool {
        self.absence < 1.0
    }

    pub fn matters(self) -> bool {
        self.is_shown || self.chance > 0.0
    }

    /// That of a row which needs both.
    pub fn and(self, other: Self) -> Self {
        let absence = (self.absence + other.absence).min(1.0);
        Self { is_shown: self.is_shown && other.is_shown, absence, chance: self.chance * other.chance }
    }

    /// That of a row which needs either.
    pub fn or(self, other: Self) -> Self {
        let chance = (self.chance + other.chance).min(1.0);
        Self { is_shown: self.is_shown || other.is_shown, absence: self.absence.min(other.absence), chance }
    }

    /// That of a row which is there when this one is not.
    pub fn negated(self) -> Self {
        Self { is_shown: !self.is_shown, absence: self.chance, chance: self.absence }
    }

    /// That of a row which needs a condition, that `holds` in the answer and has this `range`.
    pub fn of_condition(holds: bool, range: Range) -> Self {
        Self {
            is_shown: holds,
            absence: f64::from(!(holds && range.is_true())),
            chance: f64::from(range.may_be_true()),
        }
    }

    /// How many times the row counts in the exact result.
    pub fn multiplicity(self) -> Range {
        Range::between(1.0 - self.absence, self.chance)
    }
}

impl Values {
    pub fn exact(answer: ArrayRef) -> Self {
        Self { answer, ranges: None, weights: None }
    }

    pub fn estimate(answer: ArrayRef, ranges: impl IntoIterator<Item = Range>) -> Self {
        Self { answer, ranges: Some(ranges.into_iter().collect()), weights: None }
    }

    /// Of a value that is no number, a range only tells whether it is NULL.
    pub fn ranges(&self) -> Result<Arc<[Range]>> {
        if let Some(ranges) = &self.ranges {
            return Ok(Arc::clone(ranges));
        }
        let data_type = self.answer.data_type();
        if data_type.is_numeric() || *data_type == arrow::datatypes::DataType::Boolean {
            return Ok(floats(&self.answer)?.iter().map(Range::exactly).collect());
        }
        let nulls = self.answer.logical_nulls();
        let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        Ok((0..self.answer.len())
            .map(|row| if is_null(row) { Range::NULL } else { Range::ANY.without_null() })
            .collect())
    }

    /// The listed rows. A NULL among them gives NULL.
    pub fn take(&self, rows: &UInt32Array) -> Result<Self> {
        fn pick<T: Copy>(values: &Option<Arc<[T]>>, rows: &UInt32Array, null: T) -> Option<Arc<[T]>> {
            values
                .as_ref()
                .map(|values| rows.iter().map(|row| row.map_or(null, |row| values[row as usize])).collect())
        }
        let (ranges, weights) = (pick(&self.ranges, rows, Range::NULL), pick(&self.weights, rows, 0.0));
        Ok(Self { answer: take(&self.answer, rows, None)?, ranges, weights })
    }

    pub fn concat(parts: &[&Self]) -> Result<Self> {
        let answer = concat(&parts.iter().map(|part| part.answer.as_ref()).collect_vec())?;
        if parts.iter().all(|part| part.ranges.is_none()) {
            return Ok(Self::exact(answer));
        }
        let ranges: Vec<_> = parts.iter().map(|part| part.ranges()).try_collect()?;
        let weights: Option<Vec<_>> = parts.iter().map(|part| part.weights.as_deref()).collect();
        Ok(Self {
            weights: weights.map(|weights| weights.concat().into()),
            ..Self::estimate(answer, ranges.concat())
        })
    }
}

impl Rows {
    pub(super) fn new(schema: &DFSchema, columns: Vec<Values>, presence: Vec<Presence>) -> Result<Self> {
        // Rows that are not shown hold NULLs in any column.
        let fields = schema.iter().zip(&columns).map(|((table, field), values)| {
            (table.cloned(), Arc::new(Field::new(field.name(), values.answer.data_type().clone(), true)))
        });
        let schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), Default::default())?);
        Ok(Self { schema, columns, presence, order: None })
    }

    /// The rows of an exact result.
    pub fn exact(schema: &DFSchema, batch: &RecordBatch) -> Result<Self> {
        let columns = batch.columns().iter().cloned().map(Values::exact).collect();
        Self::new(schema, columns, vec![Presence::SURE; batch.num_rows()])
    }

    pub fn len(&self) -> usize {
        self.presence.len()
    }

    /// Whether the answer surely has the exact result's rows, whatever their values.
    pub(super) fn are_all_sure(&self) -> bool {
        self.presence.iter().all(|row| row.is_shown && row.is_sure())
    }

    pub(super) fn shown(&self) -> BooleanArray {
        self.presence.iter().map(|row| row.is_shown).collect()
    }

    /// All rows, shown or not.
    pub(super) fn batch(&self) -> Result<RecordBatch> {
        batch(
            self.schema.inner(),
            self.columns.iter().map(|values| Arc::clone(&values.answer)).collect(),
            self.len(),
        )
    }

    /// The rows that are shown, with the names and types of `schema`.
    pub fn answer(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let shown = self.shown();
        let columns = self.columns.iter().map(|values| filter(&values.answer, &shown)).try_collect()?;
        batch(schema, columns, shown.true_count())
    }

    pub(super) fn take(&self, rows: &UInt32Array) -> Result<Self> {
        let rows_of = || rows.values().iter().map(|&row| row as usize);
        Ok(Self {
            schema: Arc::clone(&self.schema),
            columns: self.columns.iter().map(|values| values.take(rows)).try_collect()?,
            presence: rows_of().map(|row| self.presence[row]).collect(),
            order: self.order.as_ref().map(|keys| rows_of().map(|row| keys[row]).collect()),
        })
    }

    /// Each row needs one more thing. Those that neither the answer nor the exact result has are dropped.
    pub(super) fn restricted(mut self, needs: impl IntoIterator<Item = Presence>) -> Result<Self> {
        self.presence.iter_mut().zip(needs).for_each(|(row, need)| *row = row.and(need));
        let kept = self.presence.iter().positions(|row| row.matters()).map(|row| row as u32);
        let kept = UInt32Array::from_iter_values(kept);
        if kept.len() == self.len() { Ok(self) } else { self.take(&kept) }
    }

    /// With one more column, which has no qualifier.
    pub(super) fn with(mut self, name: &str, values: Values) -> Result<Self> {
        let field = Field::new(name, values.answer.data_type().clone(), true);
        self.schema = Arc::new(self.schema.join(&DFSchema::try_from(Schema::new(vec![field]))?)?);
        self.columns.push(values);
        Ok(self)
    }

    /// With each row's position as a column.
    pub(super) fn numbered_as(self, name: &str) -> Result<Self> {
        let positions = UInt32Array::from_iter_values(0..self.len() as u32);
        self.with(name, Values::exact(Arc::new(positions)))
    }

    /// All rows as a table, for DataFusion to work on.
    pub(super) fn plan(&self) -> Result<LogicalPlan> {
        let batch = batch(&numbered(self.schema.fields()), self.batch()?.columns().to_vec(), self.len())?;
        stand_in("rows", Given(batch), &self.schema)
    }

    /// A bound on Σ|answer − exact| / Σ|exact| for the worst estimated column, or on the share of wrong rows if no
    /// column is an estimate.
    pub fn error(&self) -> Result<f64> {
        let estimates = self.columns.iter().filter(|values| values.ranges.is_some()).collect_vec();
        let ones = Values::exact(Arc::new(UInt32Array::from_value(1, self.len())));
        // With no row to compare with, any row that was missed is an error without measure.
        let mut worst: f64 = if self.presence.iter().any(|row| row.is_shown) { 0.0 } else { f64::INFINITY };
        for values in if estimates.is_empty() { vec![&ones] } else { estimates } {
            let (mut error, mut size) = (0.0, 0.0);
            for (row, presence, answer, range) in
                izip!(0.., &self.presence, &floats(&values.answer)?, &*values.ranges()?)
            {
                let weight = values.weights.as_ref().map_or(1.0, |weights| weights[row]);
                let (answer, range) = (answer.unwrap_or(0.0), range.null_as_zero());
                if weight > 0.0 && presence.is_shown {
                    let distance = range.distance(answer);
                    let least = (answer.abs() - distance).max(0.0);
                    error += weight * (distance + presence.absence * least);
                    size += weight * (1.0 - presence.absence) * least;
                } else if weight > 0.0 {
                    error += weight * presence.chance * range.distance(0.0);
                }
            }
            let relative = if error == 0.0 { 0.0 } else { error / size };
            worst = worst.max(if relative.is_nan() { f64::INFINITY } else { relative });
        }
        Ok(worst)
    }
}

fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}
