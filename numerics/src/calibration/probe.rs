//! Random queries, answered both from the model and from the cells.

use itertools::Itertools;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use super::block::{self, Block, Table};
use crate::{Axis, Cells, Control, DEFAULT_SEED, Error, Estimator, Request, Result};

/// The most cells of a block, and the most values in all their lanes.
const BLOCK_CELLS: usize = 1 << 14;
const BLOCK_VALUES: usize = 1 << 21;
/// Blocks are made until they have read this many cells or columns in all, within the limits that follow.
const CELLS_READ: usize = 4_000_000;
const COLUMNS_READ: usize = 256;
const FEWEST_BLOCKS: usize = 8;
const MOST_BLOCKS: usize = 32;
const PROBES_PER_BLOCK: usize = 64;
/// A probe keeps a sample of its groups, which grows as the root of their number up to this.
const MOST_GROUPS: usize = 200;
/// Groups estimated at fewer facts round to none, and no answer shows them.
pub(super) const SHOWN: f64 = 0.5;

/// The dimensions that a query touches, each list in increasing order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    pub grouped: Vec<usize>,
    pub filtered: Vec<usize>,
}

/// A query, and some groups of its answer.
pub(super) struct Probe {
    pub shape: Shape,
    /// About how many groups the whole answer shows.
    pub shown: f64,
    pub groups: Vec<Group>,
}

/// A group's facts and then each measure's count and sum, as estimated and as observed.
pub(super) struct Group(Vec<f64>);

impl Group {
    pub fn estimated(&self) -> &[f64] {
        &self.0[..self.0.len() / 2]
    }

    pub fn observed(&self) -> &[f64] {
        &self.0[self.0.len() / 2..]
    }
}

/// Probes of inexact answers, sorted by shape.
pub(super) fn probes(cells: &Cells, model: &dyn Estimator, control: &Control) -> Result<Vec<Probe>> {
    let columns = 1 + 2 * cells.measures.len();
    let size = BLOCK_CELLS.min(BLOCK_VALUES / (2 * columns));
    let blocks =
        (CELLS_READ / cells.len().max(1)).min(COLUMNS_READ / columns).clamp(FEWEST_BLOCKS, MOST_BLOCKS);
    let seed = DEFAULT_SEED;
    let dealt = block::deal(&cells.shape, blocks, size, &mut Xoshiro256PlusPlus::seed_from_u64(seed));
    let probe_block = |(index, dimensions): (usize, &Vec<usize>)| {
        control.check()?;
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed + 1 + index as u64);
        let block = Block::new(cells, dimensions, size, index % 8 == 7, rng);
        if model.is_exact(&block.request) {
            return Ok(vec![]);
        }
        let estimated = match model.marginal(&block.request) {
            // The model refuses such queries too, so they need no error bars.
            Err(Error::TooLarge(_)) => return Ok(vec![]),
            estimated => estimated?,
        };
        let mut table = Table::zeros(block.request.shape(), 2 * columns);
        table.add(&estimated, &whole_axes(&estimated), 0);
        table.add(cells, &block.request.axes, columns);
        Ok(Prober::new(&block, table).probes(model, rng))
    };
    let probes: Vec<Vec<Probe>> = dealt.par_iter().enumerate().map(probe_block).collect::<Result<_>>()?;
    Ok(probes.into_iter().flatten().sorted_by(|a, b| a.shape.cmp(&b.shape)).collect())
}

fn whole_axes(cells: &Cells) -> Vec<Axis> {
    Request::margin(&cells.shape, &(0..cells.shape.len()).collect_vec()).axes
}

struct Prober<'a> {
    block: &'a Block,
    /// The block's margins made so far, by the bits of their axes.
    margins: Vec<Option<Table>>,
}

impl<'a> Prober<'a> {
    fn new(block: &'a Block, table: Table) -> Self {
        let mut margins = vec![None; (1 << table.shape.len()) - 1];
        margins.push(Some(table));
        Self { block, margins }
    }

    fn margin(&mut self, bits: usize) -> &Table {
        if self.margins[bits].is_none() {
            let axes = self.block.request.axes.iter().enumerate();
            let missing = axes.filter(|(at, _)| bits >> at & 1 == 0).min_by_key(|(_, axis)| axis.classes);
            let (at, axis) = missing.expect("the margin over all axes is there from the start");
            self.margins[bits] = Some(self.margin(bits | 1 << at).fold(at, 0..axis.classes));
        }
        self.margins[bits].as_ref().expect("it was just made")
    }

    fn probes(&mut self, model: &dyn Estimator, rng: &mut impl Rng) -> Vec<Probe> {
        let block = self.block;
        let axes = &block.request.axes;
        let is_inexact = |set: &Vec<usize>| {
            let axes = set.iter().map(|&at| axes[at].clone()).collect();
            !model.is_exact(&Request { axes, measures: block.request.measures.clone(), floor: 0.0 })
        };
        let sets = (0..axes.len()).powerset().filter(|set| set.len() > 1).filter(is_inexact).collect_vec();
        let of_size = sets.iter().counts_by(Vec::len);
        // Each number of dimensions gets an equal part of the probes.
        let mut probes = vec![];
        for set in &sets {
            let due = PROBES_PER_BLOCK as f64 / (of_size.len() * of_size[&set.len()]) as f64;
            let count = (due + rng.random::<f64>()) as usize;
            if count > 0 {
                let margin = self.margin(set.iter().map(|at| 1 << at).sum());
                let facts = draw_facts(block, margin, DRAWS * count, rng);
                probes.extend(facts.chunks(DRAWS).filter_map(|facts| probe(block, margin, set, facts, rng)));
            }
        }
        probes
    }
}

/// The facts whose members a filter may list.
const DRAWS: usize = 4;

/// The cells of random facts, among those whose members can be named.
fn draw_facts(block: &Block, margin: &Table, draws: usize, rng: &mut impl Rng) -> Vec<usize> {
    let cells = margin.cells_within(&block.named);
    let mut total = 0.0;
    let running_total = |&cell: &usize| {
        total += margin.cell(cell)[margin.lanes / 2];
        total
    };
    let totals = cells.iter().map(running_total).collect_vec();
    let draw = |_| {
        let point = rng.random::<f64>() * total;
        cells[totals.partition_point(|&total| total <= point).min(cells.len() - 1)]
    };
    (0..draws).map(draw).collect()
}

/// A query that touches the axes in `set`. Its filters keep the first of the `facts`.
fn probe(block: &Block, margin: &Table, set: &[usize], facts: &[usize], rng: &mut impl Rng) -> Option<Probe> {
    let mut set = set.to_vec();
    set.shuffle(rng);
    let usual = rng.random_range(set.len().saturating_sub(2).clamp(1, 2)..=2);
    let grouped = if rng.random_ratio(1, 8) { rng.random_range(0..=set.len()) } else { usual };
    let (grouped, filtered) = set.split_at(grouped);

    let mut answer = std::borrow::Cow::Borrowed(margin);
    for &at in filtered {
        let (first, named) = (margin.class(facts[0], at), block.named[at]);
        let kept = match rng.random_range(0..4) {
            0 => facts.iter().map(|&fact| margin.class(fact, at)).sorted().dedup().collect(),
            1 => (first..named.min(first + 1 + named / 3)).collect(),
            _ => vec![first],
        };
        answer = std::borrow::Cow::Owned(answer.fold(at, kept.into_iter()));
    }
    let mut shown = answer.cells_within(&block.named);
    shown.retain(|&cell| answer.cell(cell)[0] >= SHOWN);
    let axes = &block.request.axes;
    let unseen = grouped.iter().map(|&at| axes[at].class_of.len() as f64 / block.named[at] as f64);
    let dimensions = |set: &[usize]| set.iter().map(|&at| axes[at].dimension).sorted().collect();
    // A sample favours the members that have many groups, so the others add less than their number.
    let in_all = shown.len() as f64 * unseen.product::<f64>().sqrt();
    let sample = shown.choose_multiple(rng, (4 + (1.5 * in_all.sqrt()) as usize).min(MOST_GROUPS));
    (!shown.is_empty()).then(|| Probe {
        shape: Shape { grouped: dimensions(grouped), filtered: dimensions(filtered) },
        shown: in_all,
        groups: sample.map(|&cell| Group(answer.cell(cell).to_vec())).collect(),
    })
}
