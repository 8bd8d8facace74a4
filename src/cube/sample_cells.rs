//! The pass that lists a large table's members, and draws a sample of its cells.
//!
//! A cell is in the sample, with all its rows, if its hash starts with enough zeros. More are asked for whenever the
//! sample grows too large, so it does not depend on the order of the rows.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use datafusion::common::Result;
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use synopsis_numerics::squash::Key;
use synopsis_numerics::{Cells, ValueColumn};
use xxhash_rust::xxh3::xxh3_64;

use super::row_batches::RowLayout;
use crate::exec::pass::Pass;
use crate::rows::keys::Groups;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SampleCells {
    pub(super) layout: RowLayout,
    pub(super) most_cells: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(super) members: Vec<BTreeSet<Key>>,
    /// The zeros that a cell's hash must start with.
    zeros: u32,
    cells: FxHashMap<u64, Cell>,
}

#[derive(Serialize, Deserialize)]
struct Cell {
    /// The hash of its key in each dimension.
    members: Vec<u64>,
    facts: f64,
    values: Vec<f64>,
}

impl Sample {
    /// The number of the table's cells that each of these stands for.
    fn scale(&self) -> f64 {
        2_f64.powi(self.zeros as i32)
    }

    /// About how many cells the table has.
    pub(super) fn all_cells(&self) -> f64 {
        self.cells.len() as f64 * self.scale()
    }

    /// The cells, scaled to the whole table.
    pub(super) fn scaled(&self, layout: &RowLayout) -> Cells {
        let cells = self.cells.values().collect_vec();
        let codes = |(dimension, keys): (usize, &BTreeSet<Key>)| {
            let code_of: FxHashMap<u64, u32> = keys.iter().map(|key| xxh3_64(key)).zip(0..).collect();
            cells.iter().map(|cell| code_of[&cell.members[dimension]]).collect()
        };
        let column = |(index, value): (usize, synopsis_numerics::Value)| {
            let scale = if value.is_extreme() { 1.0 } else { self.scale() };
            ValueColumn { value, data: cells.iter().map(|cell| cell.values[index] * scale).collect() }
        };
        let unsorted = Cells {
            shape: self.members.iter().map(BTreeSet::len).collect(),
            codes: self.members.iter().enumerate().map(codes).collect(),
            facts: cells.iter().map(|cell| cell.facts * self.scale()).collect(),
            values: layout.values().into_iter().enumerate().map(column).collect(),
        };
        unsorted.merged()
    }
}

impl SampleCells {
    fn insert(&self, sample: &mut Sample, cells: impl Iterator<Item = (u64, Cell)>) {
        let kinds = self.layout.values();
        for (hash, cell) in cells.filter(|(hash, _)| hash.leading_zeros() >= sample.zeros) {
            let Some(known) = sample.cells.get_mut(&hash) else {
                sample.cells.insert(hash, cell);
                continue;
            };
            known.facts += cell.facts;
            for (kind, total, value) in izip!(&kinds, &mut known.values, cell.values) {
                kind.merge_into(std::slice::from_mut(total), &[0], &[value]);
            }
        }
        while sample.cells.len() > self.most_cells {
            sample.zeros += 1;
            sample.cells.retain(|hash, _| hash.leading_zeros() >= sample.zeros);
        }
    }
}

impl Pass for SampleCells {
    const NAME: &str = "sample_cells";
    type State = Sample;
    /// Each dimension's members, and their hashes.
    type Scratch = (Vec<Groups>, Vec<Vec<u64>>);

    fn start(&self) -> Sample {
        Sample { members: vec![BTreeSet::new(); self.layout.dimensions], ..Sample::default() }
    }

    fn add(
        &self,
        sample: &mut Sample,
        (groups, hashes): &mut Self::Scratch,
        columns: &[ArrayRef],
    ) -> Result<()> {
        let numbers = self.layout.number(groups, columns)?;
        hashes.resize(numbers.len(), vec![]);
        let mut of_rows = vec![0_u64; columns[0].len()];
        for (groups, hashes, members, numbers) in izip!(&*groups, &mut *hashes, &mut sample.members, &numbers)
        {
            let new = &groups.keys[hashes.len()..];
            members.extend(new.iter().cloned());
            hashes.extend(new.iter().map(|key| xxh3_64(key)));
            // The multiplier is odd, and makes the order of the dimensions matter.
            izip!(&mut of_rows, numbers).for_each(|(row, &number)| {
                *row = (row.rotate_left(23) ^ hashes[number]).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            });
        }
        let drawn = of_rows.iter().positions(|hash| hash.leading_zeros() >= sample.zeros).collect_vec();
        let positions = UInt32Array::from_iter_values(drawn.iter().map(|&row| row as u32));
        let rows = self.layout.cells(&take_arrays(&columns[self.layout.dimensions..], &positions, None)?);
        let values = self
            .layout
            .values()
            .into_iter()
            .map(|value| rows.column(value).map_or(&rows.facts, |own| &own.data))
            .collect_vec();
        let cell = |(place, &row): (usize, &usize)| {
            let members = izip!(&*hashes, &numbers).map(|(hashes, numbers)| hashes[numbers[row]]).collect();
            (
                of_rows[row],
                Cell {
                    members,
                    facts: rows.facts[place],
                    values: values.iter().map(|column| column[place]).collect(),
                },
            )
        };
        self.insert(sample, drawn.iter().enumerate().map(cell));
        Ok(())
    }

    fn merge(&self, sample: &mut Sample, other: Sample) {
        izip!(&mut sample.members, other.members).for_each(|(ours, theirs)| ours.extend(theirs));
        sample.zeros = sample.zeros.max(other.zeros);
        sample.cells.retain(|hash, _| hash.leading_zeros() >= sample.zeros);
        self.insert(sample, other.cells.into_iter());
    }

    fn bytes(sample: &Sample) -> usize {
        let of_cell = |cell: &Cell| size_of::<Cell>() + 8 * (cell.members.len() + cell.values.len());
        sample.cells.len() * sample.cells.values().next().map_or(0, of_cell)
    }
}
