//! Sums a cube's cells into margins, and remembers what each candidate is like.

use std::borrow::Cow;

use itertools::Itertools;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::tuning::margins::{
    FEWEST_CANDIDATES, JUDGED_CELLS, MOST_CANDIDATES, MOST_WORK, ROUNDING, SORTING_COST,
};
use crate::base::float::UNITS_PER_ONE;
use crate::table::{Cells, Dims, Margin, Schema, Value, ValueColumn};
use crate::{Control, DEFAULT_SEED, Result};

/// What decides whether a margin is worth having.
#[derive(Clone, Copy)]
pub(super) struct Profile {
    pub rows: usize,
    pub entropy: f64,
    /// A guess at the bytes of its facts.
    pub bytes: f64,
    /// Σ √x / Σ x over its cells: the error of their means, in standard deviations of one fact.
    pub noise: f64,
}

pub(super) struct Counter<'a> {
    pub cells: &'a Cells,
    pub schema: &'a Schema,
    /// The cells that candidates are judged on: all of them, or a sample.
    judged: Cow<'a, Cells>,
    /// Whether those are a sample of the table's.
    pub is_sample: bool,
    /// For the facts and each value column, the units in which all are whole, if there are such.
    units: Vec<Option<f64>>,
    /// The measures whose counts are the facts.
    without_nulls: Vec<bool>,
    profiles: FxHashMap<Dims, Profile>,
    work: usize,
}

/// The decimal unit in which the values are whole but for rounding errors, if there is one.
fn decimal_units(values: &[f64]) -> Option<f64> {
    let usual = values.iter().map(|x| x.abs()).sum::<f64>() / values.len() as f64;
    let whole = |units: f64, x: f64| ((x * units).round() / units - x).abs() <= ROUNDING * (x.abs() + usual);
    // In larger sums, rounding errors could pass for a unit.
    UNITS_PER_ONE
        .into_iter()
        .take_while(|units| units * usual * ROUNDING < 1e-4)
        .find(|&units| values.iter().all(|&x| whole(units, x)))
}

/// Rids sums of decimals of their rounding errors, which would cost six bytes each.
fn tidy(cells: &mut Cells, units: impl IntoIterator<Item = Option<f64>>) {
    for (column, (values, units)) in cells.numbers_mut().zip(units).enumerate() {
        let Some(units) = units else { continue };
        let rounded = |x: f64| (x * units).round() / units + 0.0;
        values.iter_mut().filter(|x| column > 0 || rounded(**x) > 0.0).for_each(|x| *x = rounded(*x));
    }
}

fn units_of(cells: &Cells) -> Vec<Option<f64>> {
    let columns = cells
        .values
        .par_iter()
        .map(|column| if column.value.is_extreme() { None } else { decimal_units(&column.data) });
    [vec![decimal_units(&cells.facts)], columns.collect()].concat()
}

pub(super) fn tidied(mut cells: Cells) -> Cells {
    let units = units_of(&cells);
    tidy(&mut cells, units);
    cells
}

/// The facts of about `count` cells. The heaviest are all kept, and each other with a chance in proportion to its facts.
fn thinned(cells: &Cells, count: usize) -> Cells {
    let (step, mut rng) = (cells.total() / count as f64, Xoshiro256PlusPlus::seed_from_u64(DEFAULT_SEED));
    let rows = cells
        .facts
        .iter()
        .positions(|&facts| facts > step * rng.random::<f64>())
        .map(|row| row as u32)
        .collect_vec();
    let kept = cells.take(&rows);
    Cells { facts: kept.facts.iter().map(|facts| facts.max(step)).collect(), values: vec![], ..kept }
}

impl<'a> Counter<'a> {
    pub fn new(cells: &'a Cells, schema: &'a Schema) -> Self {
        let without_nulls = (0..cells.measures()).map(|measure| !cells.has_nulls(measure)).collect();
        // Levels make for thousands of candidates, most of them coarse.

        let is_sample = !schema.levels.is_empty() && cells.len() > 2 * JUDGED_CELLS;
        let judged = if is_sample { Cow::Owned(thinned(cells, JUDGED_CELLS)) } else { Cow::Borrowed(cells) };
        Self {
            cells,
            schema,
            judged,
            is_sample,
            units: units_of(cells),
            without_nulls,
            profiles: FxHashMap::default(),
            work: 0,
        }
    }

    fn units(&self, value: Value) -> Option<f64> {
        self.units[1 + self.cells.values.iter().position(|column| column.value == value)?]
    }

    /// About what a cell's sum of a measure takes.
    pub fn bytes_per_sum(&self, measure: usize) -> f64 {
        if self.units(Value::Sum(measure)).is_some() { 1.5 } else { 7.0 }
    }

    /// The margin, with those of the values that the cells have.
    pub fn margin(&self, attributes: Dims, values: &[Value]) -> Margin {
        let (dimensions, own) = (attributes.iter().collect_vec(), Vec::from_iter(0..self.schema.width()));
        let is_facts = |value: &Value| matches!(*value, Value::Count(measure) if self.without_nulls[measure]);
        let mut cells = self.schema.margin(
            self.cells,
            &own,
            &dimensions,
            &values.iter().copied().filter(|value| !is_facts(value)).collect_vec(),
        );
        let mut summed = std::mem::take(&mut cells.values).into_iter();
        let column = |&value: &Value| {
            if is_facts(&value) {
                Some(ValueColumn { value, data: cells.facts.clone() })
            } else {
                summed.next()
            }
        };
        cells.values =
            values.iter().filter(|&&value| self.cells.column(value).is_some()).filter_map(column).collect();
        let units = cells.values.iter().map(|column| self.units(column.value)).collect_vec();
        tidy(&mut cells, [self.units[0]].into_iter().chain(units));
        Margin { dimensions, cells }
    }

    fn is_dense(&self, attributes: Dims) -> bool {
        attributes.cells(&self.schema.shape) <= (3 * self.judged.len()) as f64
    }

    /// The facts of a margin's cells in any order, perhaps among zeros.
    fn facts(&self, attributes: Dims) -> Vec<f64> {
        let (own, wanted) = (Vec::from_iter(0..self.schema.width()), attributes.iter().collect_vec());
        let tally = self.schema.tally(&self.judged, &own, &wanted, &[]);
        if tally.is_dense() {
            tally.count(&self.judged).facts
        } else {
            self.schema.margin(&self.judged, &own, &wanted, &[]).facts
        }
    }

    fn measure(&self, attributes: Dims) -> Profile {
        let mut facts = self.facts(attributes);
        facts.retain(|&x| x > 0.0);
        let cells = Cells { facts, ..Cells::default() };
        // Weights that are shares rather than counts still stand for a fact in each cell.
        let unit = (self.cells.len() as f64 / cells.total()).max(1.0);
        // A count costs about as much as its place and its Poisson noise.
        let bits: f64 = cells.facts.iter().map(|x| 2.0 + (1.0 + x * unit).log2() / 2.0).sum();
        let noise = cells.facts.iter().map(|x| (x / unit).sqrt()).sum::<f64>() / cells.total();
        // Miller and Madow's correction. Without it, a sample's noise makes every fine margin look informative.
        let bias = if self.is_sample { cells.len() as f64 / (2 * self.judged.len()) as f64 } else { 0.0 };
        Profile { rows: cells.len(), entropy: cells.entropy() + bias, bytes: bits / 8.0, noise }
    }

    pub fn profile(&mut self, attributes: Dims) -> Profile {
        if !self.profiles.contains_key(&attributes) {
            self.profiles.insert(attributes, self.measure(attributes));
        }
        self.profiles[&attributes]
    }

    /// Profiles as many of the `sets` as the limits allow, smallest first and in parallel, and returns those.
    pub fn affordable(&mut self, mut sets: Vec<Dims>, control: &Control) -> Result<Vec<Dims>> {
        sets.sort_by(|a, b| a.cells(&self.schema.shape).total_cmp(&b.cells(&self.schema.shape)));
        let mut new = vec![];
        for &set in sets.iter().filter(|set| !self.profiles.contains_key(set)) {
            let count = self.profiles.len() + new.len();
            // Pairs matter most, and their finer levels come late. So they may take as much work again.
            let most_work = MOST_WORK * if set.len() <= 2 { 2 } else { 1 };
            if count < FEWEST_CANDIDATES || count < MOST_CANDIDATES && self.work < most_work {
                self.work = self.work.saturating_add(
                    self.judged.len() * (set.len() + 1) * if self.is_dense(set) { 1 } else { SORTING_COST },
                );
                new.push(set);
            }
        }
        let new: Vec<_> = new
            .into_par_iter()
            .map(|set| control.check().map(|()| (set, self.measure(set))))
            .collect::<Result<_>>()?;
        self.profiles.extend(new);
        sets.retain(|set| self.profiles.contains_key(set));
        Ok(sets)
    }
}
