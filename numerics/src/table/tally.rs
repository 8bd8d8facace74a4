//! Counts a marginal from rows that come a batch at a time, in memory that follows the marginal.

use std::ops::Range;

use itertools::{Itertools, izip};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::cells::Cells;
use super::request::Axis;
use super::values::{Value, ValueColumn};

/// A marginal of up to this many cells has a row for each, which spares it a hash table.
const MOST_DENSE: f64 = (1 << 17) as f64;

/// Rows whose positions stay in the first cache.
const CHUNK: usize = 2048;
/// The rows of one parallel task. Sums do not depend on the threads, since this does not.
const PART: usize = 1 << 19;

/// What to count. Its axes exclude no member, and have fewer than 2⁶⁴ combinations.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tally {
    pub(crate) axes: Vec<Axis>,
    pub(crate) values: Vec<Value>,
}

/// What has been counted so far.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Count {
    /// The row of each cell's position, unless those are the same.
    rows: Option<FxHashMap<u64, u32>>,
    pub(crate) facts: Vec<f64>,
    /// `None` for a measure's counts while they are the facts.
    columns: Vec<Option<Vec<f64>>>,
}

impl Count {
    pub fn bytes(&self) -> usize {
        let columns = 1 + self.columns.iter().flatten().count() + 2 * usize::from(self.rows.is_some());
        self.facts.len() * columns * size_of::<f64>()
    }
}

impl Tally {
    pub(crate) fn combinations(&self) -> f64 {
        self.axes.iter().map(|axis| axis.classes as f64).product()
    }

    pub(crate) fn is_dense(&self) -> bool {
        self.combinations() <= MOST_DENSE
    }

    /// The count of a table that is all there.
    pub(crate) fn count(&self, cells: &Cells) -> Count {
        let part = |first: usize| {
            let mut count = self.start();
            self.add_range(&mut count, cells, first..cells.len().min(first + PART));
            count
        };
        let parts: Vec<_> = (0..cells.len()).into_par_iter().step_by(PART).map(part).collect();
        let merge = |mut count, other| {
            self.merge(&mut count, &other);
            count
        };
        parts.into_iter().reduce(merge).unwrap_or_else(|| self.start())
    }

    pub fn start(&self) -> Count {
        let column = |value: &Value| (!matches!(value, Value::Count(_))).then(Vec::new);
        let rows = (!self.is_dense()).then(FxHashMap::default);
        Count { rows, facts: vec![], columns: self.values.iter().map(column).collect() }
    }

    /// `rows` may repeat cells, and may lack the counts of a measure that has no NULLs among them.
    pub fn add(&self, count: &mut Count, rows: &Cells) {
        self.add_range(count, rows, 0..rows.len());
    }

    fn add_range(&self, count: &mut Count, rows: &Cells, range: Range<usize>) {
        let mut positions = [0; CHUNK];
        for chunk in range.clone().step_by(CHUNK).map(|first| first..range.end.min(first + CHUNK)) {
            let positions = &mut positions[..chunk.len()];
            positions.fill(0);
            for Axis { dimension, class_of, classes } in &self.axes {
                for (position, &code) in izip!(&mut *positions, &rows.codes[*dimension][chunk.clone()]) {
                    *position = *position * *classes as u64 + u64::from(class_of[code as usize]);
                }
            }
            let columns =
                self.values.iter().map(|&value| rows.column(value).map(|column| &column.data[chunk.clone()]));
            self.add_at(count, positions, &rows.facts[chunk.clone()], columns);
        }
    }

    pub fn merge(&self, count: &mut Count, other: &Count) {
        self.add_at(count, &positions(other), &other.facts, other.columns.iter().map(Option::as_deref));
    }

    fn add_at<'a>(
        &self,
        count: &mut Count,
        positions: &[u64],
        facts: &[f64],
        columns: impl Iterator<Item = Option<&'a [f64]>>,
    ) {
        let (rows, size) = match &mut count.rows {
            None => (positions.iter().map(|&at| at as u32).collect_vec(), self.combinations() as usize),
            Some(known) => {
                let row = |&position: &u64| {
                    let next = known.len() as u32;
                    *known.entry(position).or_insert(next)
                };
                (positions.iter().map(row).collect(), known.len())
            }
        };
        for (value, totals, added) in izip!(&self.values, &mut count.columns, columns) {
            if totals.is_some() || added.is_some() {
                let totals = totals.get_or_insert_with(|| count.facts.clone());
                totals.resize(size, value.of_nothing());
                value.merge_into(totals, &rows, added.unwrap_or(facts));
            }
        }
        count.facts.resize(size, 0.0);
        izip!(rows, facts).for_each(|(row, facts)| count.facts[row as usize] += facts);
    }

    /// The non-empty cells of the axes' classes, in order.
    pub(crate) fn finish(&self, count: Count) -> Cells {
        let (positions, mut stride) = (positions(&count), 1);
        let codes = |axis: &Axis| {
            let (own, classes) = (stride, axis.classes as u64);
            stride *= classes;
            positions.iter().map(|position| (position / own % classes) as u32).collect_vec()
        };
        let mut codes = self.axes.iter().rev().map(codes).collect_vec();
        codes.reverse();
        let column = |(&value, data): (&Value, Option<Vec<f64>>)| ValueColumn {
            value,
            data: data.unwrap_or_else(|| count.facts.clone()),
        };
        let values = izip!(&self.values, count.columns).map(column).collect();
        Cells {
            shape: self.axes.iter().map(|axis| axis.classes).collect(),
            codes,
            facts: count.facts,
            values,
        }
        .merged()
    }
}

fn positions(count: &Count) -> Vec<u64> {
    let mut positions = (0..count.facts.len() as u64).collect_vec();
    count.rows.iter().flatten().for_each(|(&position, &row)| positions[row as usize] = position);
    positions
}
