//! Random queries, answered both from the model and from the cells.

use itertools::Itertools;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use super::block::{self, Block, Table};
use super::earlier::known_part;
use super::subject::Subject;
use super::surface::Shape;
use crate::table::{Axis, Cells, Closeness, DimensionKind, MarginSet, Request, Schema};
use crate::{Control, DEFAULT_SEED, Error, Result};

/// The most cells of a block, and the most values in all their lanes.
const BLOCK_CELLS: usize = 1 << 14;
const BLOCK_VALUES: usize = 1 << 21;
/// Blocks are made until they have read this many cells or columns in all, within the limits that follow.
const CELLS_READ: usize = 4_000_000;
const COLUMNS_READ: usize = 256;
const FEWEST_BLOCKS: usize = 8;
const MOST_BLOCKS: usize = 32;
/// A block's probes for each number of dimensions up to [`block::WIDTH`], and for each beyond it.
const PROBES: [f64; 2] = [20.0, 6.0];
/// One probe without `GROUP BY` goes with this many others. It has just one group, so its kind needs many.
const LONE_PART: usize = 2;
/// A probe keeps a sample of its groups, which grows as the root of their number up to this.
const MOST_GROUPS: usize = 200;
/// Groups estimated at fewer facts round to none, and no answer shows them.
pub(crate) const SHOWN: f64 = 0.5;

/// A query, and some groups of its answer.
pub(super) struct Probe {
    pub shape: Shape,
    /// About how many groups the whole answer shows.
    pub shown: f64,
    pub groups: Vec<Group>,
}

/// A group's facts and then each measure's count and sum: as estimated, as observed in the cells, and as
/// estimated by the earlier cube if there is one.
pub(super) struct Group {
    values: Vec<f64>,
    columns: usize,
    /// Whether the earlier cube's answer was inexact.
    pub inherits: bool,
}

impl Group {
    pub fn estimated(&self) -> &[f64] {
        &self.values[..self.columns]
    }

    pub fn observed(&self) -> &[f64] {
        &self.values[self.columns..2 * self.columns]
    }

    pub fn earlier(&self) -> &[f64] {
        &self.values[2 * self.columns..]
    }
}

/// What a model is measured against.
#[derive(Clone, Copy)]
pub(crate) enum Truth<'a> {
    Cells(&'a Cells),
    /// A sample of the cells, and the exact answers to the requests that [`blocks_to_count`] made of it.
    Counted {
        sample: &'a Cells,
        blocks: &'a [Cells],
    },
}

impl<'a> Truth<'a> {
    pub(super) fn cells(self) -> &'a Cells {
        let (Self::Cells(cells) | Self::Counted { sample: cells, .. }) = self;
        cells
    }
}

pub(crate) fn blocks_to_count(sample: &Cells, schema: &Schema) -> Result<Vec<Request>> {
    Ok(draw_blocks(sample, schema, None, MOST_BLOCKS)?.into_iter().map(|(block, _)| block.request).collect())
}

/// The values in each cell of a block's table.
fn lanes(cells: &Cells, earlier: Option<&Subject>) -> usize {
    (1 + 2 * cells.measures()) * if earlier.is_some() { 3 } else { 2 }
}

/// Each block, with the generator of its probes.
fn draw_blocks(
    cells: &Cells,
    schema: &Schema,
    earlier: Option<&Subject>,
    blocks: usize,
) -> Result<Vec<(Block, Xoshiro256PlusPlus)>> {
    let size = BLOCK_CELLS.min(BLOCK_VALUES / lanes(cells, earlier));
    // Successive updates must not repeat one sample's accidents.
    let seed = DEFAULT_SEED.wrapping_add(earlier.map_or(0, |cube| (cube.facts.round() as u64) << 8));
    let dealt = block::deal(&cells.shape, blocks, size, &mut Xoshiro256PlusPlus::seed_from_u64(seed));
    let block = |(index, dimensions): (usize, &Vec<usize>)| {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed.wrapping_add(1 + index as u64));
        Ok((Block::new(cells, (schema, earlier), dimensions, size, index, &mut rng)?, rng))
    };
    dealt.par_iter().enumerate().map(block).collect()
}

/// Probes of inexact answers, sorted by shape. The model is of the `truth` and of the `earlier` cube's cells.
pub(super) fn probes(
    truth: Truth,
    subject: &Subject,
    earlier: Option<&Subject>,
    control: &Control,
) -> Result<Vec<Probe>> {
    let cells = truth.cells();
    let columns = 1 + 2 * cells.measures();
    let within_limits = |blocks: usize| blocks.min(COLUMNS_READ / columns).clamp(FEWEST_BLOCKS, MOST_BLOCKS);
    let blocks = match (truth, earlier) {
        (Truth::Counted { blocks, .. }, _) => blocks.len(),
        (_, None) => within_limits(CELLS_READ / cells.len().max(1)) * subject.effort,
        // An update has the earlier surfaces to start from.
        (_, Some(cube)) => within_limits(cells.shape.len().saturating_sub(1) * cube.effort.div_ceil(2)),
    };
    let probe_block = |(index, (block, mut rng)): (usize, (Block, Xoshiro256PlusPlus))| {
        let control = &control.part(1.0 / blocks as f64);
        control.check()?;
        if subject.model.is_exact(&block.request) {
            return Ok(vec![]);
        }
        let mut table = Table::zeros(block.request.shape(), lanes(cells, earlier));
        match truth {
            Truth::Cells(cells) => table.add(cells, &block.request.axes, columns),
            Truth::Counted { blocks, .. } => {
                table.add(&blocks[index], &Request::whole(&block.request.shape()).axes, columns)
            }
        }
        let margins = vec![None; 1 << block.named.len()];
        Prober { block: &block, subject, earlier, margins }.probes(table, control, &mut rng)
    };
    // A model that refuses a block refuses such queries too, so they need no error bars.
    let answerable = |probes: &Result<_>| !matches!(probes, Err(Error::TooLarge(_)));
    let drawn = draw_blocks(cells, &subject.margins.schema, earlier, blocks)?;
    let probes = drawn.into_par_iter().enumerate().map(probe_block).filter(answerable);
    let probes: Vec<Vec<Probe>> = probes.collect::<Result<_>>()?;
    Ok(probes.into_iter().flatten().sorted_by(|a, b| a.shape.cmp(&b.shape)).collect())
}

struct Prober<'a> {
    block: &'a Block,
    subject: &'a Subject<'a>,
    earlier: Option<&'a Subject<'a>>,
    /// The block's margins made so far, by the bits of their axes.
    margins: Vec<Option<Table>>,
}

impl Prober<'_> {
    /// For the members that queries may name, on the axes in `set`.
    fn request(&self, set: &[usize]) -> Request {
        let axes = set.iter().map(|&at| self.block.named_axis(at)).collect();
        Request { axes, measures: self.block.request.measures.clone(), ..Request::default() }
    }

    /// Fills in the cubes' answers to a request.
    fn estimate(&self, table: &mut Table, request: &Request, control: &Control) -> Result<()> {
        let axes = Request::whole(&request.shape()).axes;
        table.add(&self.subject.model.marginal(request, control)?, &axes, 0);
        // The measures that were not asked for give no evidence.
        for m in (0..self.block.columns() / 2).filter(|m| !request.measures.contains(m)) {
            table.values.chunks_exact_mut(table.lanes).for_each(|cell| cell[1 + 2 * m..][..2].fill(f64::NAN));
        }
        if let Some(cube) = self.earlier {
            table.add(
                &cube.model.marginal(&known_part(cube, request), control)?,
                &axes,
                2 * self.block.columns(),
            );
        }
        Ok(())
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

    /// `table` holds the block's observed cells.
    fn probes(mut self, mut table: Table, control: &Control, rng: &mut impl Rng) -> Result<Vec<Probe>> {
        let block = self.block;
        // Where answers add up, one request to the model serves for all the block's margins.
        let adds_up = self.earlier.unwrap_or(self.subject).adds_up;
        if adds_up {
            self.estimate(&mut table, &block.request, control)?;
        }
        *self.margins.last_mut().expect("a block has margins") = Some(table);

        let sets = (0..block.named.len()).powerset().filter(|set| !set.is_empty());
        let sets = sets.filter(|set| !self.subject.model.is_exact(&self.request(set))).collect_vec();
        let of_size = sets.iter().counts_by(Vec::len);
        let mut probes = vec![];
        for set in &sets {
            let due = PROBES[usize::from(set.len() > block::WIDTH)] / of_size[&set.len()] as f64;
            let count = (due + rng.random::<f64>()) as usize;
            if count == 0 {
                continue;
            }
            control.check()?;
            let (mut margin, request) =
                (self.margin(set.iter().map(|at| 1 << at).sum()).clone(), self.request(set));
            if !adds_up {
                self.estimate(&mut margin, &request, control)?;
            }
            let inherits = self.earlier.is_some_and(|cube| !cube.model.is_exact(&known_part(cube, &request)));
            let draws = draw_facts(block, &margin, DRAWS * (count + count.div_ceil(LONE_PART)), rng);
            for (turn, facts) in draws.chunks(DRAWS).enumerate() {
                let mut set = set.clone();
                set.shuffle(rng);
                let usual = rng.random_range(set.len().saturating_sub(2).clamp(1, 2)..=2);
                let grouped = match turn < count {
                    true if rng.random_ratio(1, 8) => rng.random_range(1..=set.len()),
                    true => usual.min(set.len()),
                    false => 0,
                };
                probes.extend(probe(
                    block,
                    self.subject.margins,
                    &margin,
                    set.split_at(grouped),
                    facts,
                    inherits,
                    rng,
                )?);
            }
        }
        Ok(probes)
    }
}

/// The facts whose members a filter may list.
const DRAWS: usize = 4;

/// The cells of random facts, among those whose members can be named.
fn draw_facts(block: &Block, margin: &Table, draws: usize, rng: &mut impl Rng) -> Vec<usize> {
    let cells = margin.cells_within(&block.named);
    let mut total = 0.0;
    let running_total = |&cell: &usize| {
        total += margin.cell(cell).iter().step_by(block.columns()).skip(1).sum::<f64>();
        total
    };
    let totals = cells.iter().map(running_total).collect_vec();
    let draw = |_| {
        let point = rng.random::<f64>() * total;
        cells[totals.partition_point(|&total| total <= point).min(cells.len() - 1)]
    };
    (0..draws).map(draw).collect()
}

/// A query that groups by some axes and filters on others. Its filters keep the first of the `facts`.
fn probe(
    block: &Block,
    exact: &MarginSet,
    margin: &Table,
    (grouped, filtered): (&[usize], &[usize]),
    facts: &[usize],
    inherits: bool,
    rng: &mut impl Rng,
) -> Result<Option<Probe>> {
    let axes = &block.request.axes;
    let mut request =
        Request { axes: grouped.iter().map(|&at| block.named_axis(at)).collect(), ..Request::default() };

    let mut answer = std::borrow::Cow::Borrowed(margin);
    for &at in filtered {
        let (first, named) = (margin.class(facts[0], at), block.named[at]);
        let listed = facts.iter().map(|&fact| margin.class(fact, at)).sorted().dedup();
        // Queries on a number mostly keep one of its ends.
        let kinds = if exact.schema.kind(axes[at].dimension) == DimensionKind::Number { 12 } else { 8 };
        let kept: Vec<_> = match rng.random_range(0..kinds) {
            0 | 1 => vec![first],
            2 => listed.collect(),
            3 => (first..named.min(first + 1 + named / 3)).collect(),
            4 => (rng.random_range(0..=first)..=rng.random_range(first..named)).collect(),
            5 | 8 | 10 => (0..=first).collect(),
            6 | 9 | 11 => (first..named).collect(),
            _ => {
                let excluded = listed.filter(|&class| class != first).collect_vec();
                (0..named).filter(|class| !excluded.contains(class)).collect()
            }
        };
        let class_of = axes[at]
            .class_of
            .iter()
            .map(|&class| if kept.binary_search(&(class as usize)).is_ok() { 0 } else { Axis::EXCLUDED });
        request.axes.push(Axis {
            dimension: axes[at].dimension,
            class_of: if Closeness::reads_members(&exact.schema, axes[at].dimension) {
                class_of.collect()
            } else {
                vec![]
            },
            classes: 1,
        });
        answer = std::borrow::Cow::Owned(answer.fold(at, kept.into_iter()));
    }
    let mut shown = answer.cells_within(&block.named);
    shown.retain(|&cell| answer.cell(cell)[0] >= SHOWN);
    let unseen = grouped.iter().map(|&at| block.all[at] as f64 / block.named[at] as f64);
    let dimensions = |set: &[usize]| set.iter().map(|&at| axes[at].dimension).sorted().collect();
    // A sample favours the members that have many groups, so the others add less than their number.
    let in_all = shown.len() as f64 * unseen.product::<f64>().sqrt();
    let sample = shown.choose_multiple(rng, (4 + (1.5 * in_all.sqrt()) as usize).min(MOST_GROUPS));
    let closeness = Closeness::of(&request, exact)?;
    Ok((!shown.is_empty()).then(|| Probe {
        shape: Shape { grouped: dimensions(grouped), filtered: dimensions(filtered), closeness },
        shown: in_all,
        groups: sample
            .map(|&cell| Group { values: answer.cell(cell).to_vec(), columns: block.columns(), inherits })
            .collect(),
    }))
}
