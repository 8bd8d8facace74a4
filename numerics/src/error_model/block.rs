//! Blocks: small dense marginals, in which estimates and observations lie side by side.

use itertools::{Itertools, izip};
use rand::Rng;
use rand::seq::SliceRandom;

use super::earlier;
use super::subject::Subject;
use super::surface::WIDEST;
use crate::Result;
use crate::table::{Axis, Cells, DimensionKind, Request, Role, Schema, Value, take};

/// The dimensions of most blocks. Small dimensions join beyond it while the block stays small.
pub(super) const WIDTH: usize = 4;
/// The most measures of a block that are not modelled.
const OTHER_MEASURES: usize = 4;
/// Rows whose keys stay in the first cache.
const CHUNK: usize = 2048;

/// The dimensions of each block, so that all get their turn.
pub(super) fn deal(shape: &[usize], blocks: usize, size: usize, rng: &mut impl Rng) -> Vec<Vec<usize>> {
    let mut turns = vec![0; shape.len()];
    let mut deck = (0..shape.len()).collect_vec();
    let block = |block: usize| {
        deck.shuffle(rng);
        deck.sort_by_key(|&d| turns[d]);
        let least = if block % 6 == 5 { WIDEST } else { WIDTH };
        let mut cells = 1_usize;
        let fits = |&(taken, &d): &(usize, &usize)| {
            cells = cells.saturating_mul(shape[d]);
            taken < least || cells <= size
        };
        let dimensions =
            deck.iter().take(WIDEST).enumerate().take_while(fits).map(|(_, &d)| d).sorted().collect_vec();
        dimensions.iter().for_each(|&d| turns[d] += 1);
        dimensions
    };
    (0..blocks).map(block).collect()
}

/// A block's marginal, and how each of its axes came to be small.
pub(super) struct Block {
    pub request: Request,
    /// For each axis, the classes that queries may name. A further class holds all other members.
    pub named: Vec<usize>,
    /// For each axis, the groups that the named classes stand for.
    pub all: Vec<usize>,
    /// The cube's.
    measures: usize,
}

impl Block {
    /// Dimensions too large for `size` cells are cut into ranges, or else keep a sample of their members.
    pub fn new(
        cells: &Cells,
        (schema, earlier): (&Schema, Option<&Subject>),
        dimensions: &[usize],
        size: usize,
        turn: usize,
        rng: &mut impl Rng,
    ) -> Result<Self> {
        let ranges = turn % 16 == 7;
        let mut quotas = vec![0; dimensions.len()];
        let mut room = size as f64;
        for (done, at) in (0..dimensions.len()).sorted_by_key(|&at| cells.shape[dimensions[at]]).enumerate() {
            let share = room.powf(1.0 / (dimensions.len() - done) as f64) as usize;
            quotas[at] = cells.shape[dimensions[at]].min(share.max(3));
            room /= quotas[at] as f64;
        }
        // All axes take their members from the same cells, so that a sparse cube's block is not empty.
        let draws = 4 * quotas.iter().max().unwrap_or(&0);
        let rows = (0..draws).map(|_| rng.random_range(0..cells.len())).collect_vec();
        let axis = |(&dimension, quota): (&usize, usize)| {
            let levels = schema.attributes(dimension).collect_vec();
            let (is_ordered, kind) = (levels.len() > 1, schema.kinds[dimension].0);
            // Numbers are mostly cut anywhere, and times mostly looked at by one of their levels.
            let ranges = if is_ordered {
                rng.random_ratio(if kind == DimensionKind::Number { 5 } else { 2 }, 8)
            } else {
                ranges
            };
            let attribute =
                if is_ordered && !ranges { levels[rng.random_range(0..levels.len())] } else { dimension };
            let (members, of_member) = (schema.shape[attribute], schema.of_member(attribute));
            let axis = |class_of: Vec<u32>, classes| Axis {
                dimension,
                class_of: take(&class_of, &of_member),
                classes,
            };
            if ranges && is_ordered && quota < members {
                // People cut where the values are, and now and then in a tail.
                let edge = |(turn, &row): (usize, &usize)| {
                    if turn % 4 == 3 {
                        rng.random_range(0..members)
                    } else {
                        cells.codes[dimension][row] as usize
                    }
                };
                let edges = rows
                    .iter()
                    .enumerate()
                    .map(edge)
                    .filter(|&edge| edge > 0)
                    .unique()
                    .take(quota - 1)
                    .sorted()
                    .collect_vec();
                let class = |member: usize| edges.partition_point(|&edge| edge <= member) as u32;
                return Ok((
                    axis((0..members).map(class).collect(), edges.len() + 1),
                    (edges.len() + 1, edges.len() + 1),
                ));
            }
            if ranges || quota >= members {
                let quota = quota.min(members);
                let class = |member: usize| (member * quota / members) as u32;
                return Ok((axis((0..members).map(class).collect(), quota), (quota, members)));
            }
            let before = earlier.map(|cube| earlier::members(cube, dimension, draws, rng)).transpose()?;
            let common = rows.iter().map(|&row| cells.codes[dimension][row]);
            let common = common
                .interleave(before.unwrap_or_default())
                .map(|member| of_member[member as usize] as usize);
            let any = (0..draws).map(|_| rng.random_range(0..members));
            let sample = common.interleave(any).unique().take(quota - 1).sorted().collect_vec();
            let mut class_of = vec![sample.len() as u32; members];
            izip!(&sample, 0..).for_each(|(&member, class)| class_of[member] = class);
            Ok((axis(class_of, sample.len() + 1), (sample.len(), members)))
        };
        let (axes, (named, all)) = izip!(dimensions, quotas).map(axis).collect::<Result<(_, (_, _))>>()?;
        // Each measure that is not modelled takes a fit of its own, so a block has only a few.
        let (mut measures, others): (Vec<_>, Vec<_>) =
            (0..cells.measures()).partition(|&m| schema.roles[m] == Role::Modelled);
        measures
            .extend(others.iter().cycle().skip(turn * OTHER_MEASURES).take(OTHER_MEASURES.min(others.len())));
        Ok(Self {
            request: Request { axes, measures, ..Request::default() },
            named,
            all,
            measures: cells.measures(),
        })
    }

    /// An axis that excludes the members that queries may not name.
    pub fn named_axis(&self, at: usize) -> Axis {
        let mut axis = self.request.axes[at].clone();
        axis.class_of
            .iter_mut()
            .filter(|class| **class as usize >= self.named[at])
            .for_each(|class| *class = Axis::EXCLUDED);
        axis
    }

    /// The facts, and each measure's count and sum.
    pub fn columns(&self) -> usize {
        1 + 2 * self.measures
    }
}

/// A dense table, row-major, with several values in each cell.
#[derive(Clone)]
pub(super) struct Table {
    pub shape: Vec<usize>,
    pub lanes: usize,
    pub values: Vec<f64>,
}

impl Table {
    pub fn zeros(shape: Vec<usize>, lanes: usize) -> Self {
        Self { values: vec![0.0; shape.iter().product::<usize>() * lanes], shape, lanes }
    }

    /// Adds the facts, and then each measure's count and sum, to the lanes from `first` on.
    /// `axes` say which of the cells' dimensions and members go where.
    pub fn add(&mut self, cells: &Cells, axes: &[Axis], first: usize) {
        let mut stride = self.values.len();
        let offsets = |axis: &Axis| {
            stride /= axis.classes;
            axis.class_of.iter().map(|&class| class * stride as u32).collect_vec()
        };
        let offsets = axes.iter().map(offsets).collect_vec();
        let totals = cells.values.iter().filter(|column| !column.value.is_extreme());
        let lane = |value: Value| 1 + 2 * value.measure() + usize::from(matches!(value, Value::Sum(_)));
        let lanes =
            totals.map(|column| (lane(column.value), &column.data)).chain([(0, &cells.facts)]).collect_vec();
        let mut keys = [0_u32; CHUNK];
        for start in (0..cells.len()).step_by(CHUNK) {
            let rows = start..cells.len().min(start + CHUNK);
            keys.fill(first as u32);
            for (axis, offsets) in izip!(axes, &offsets) {
                let codes = &cells.codes[axis.dimension][rows.clone()];
                izip!(&mut keys, codes).for_each(|(key, &code)| *key += offsets[code as usize]);
            }
            for &(lane, column) in &lanes {
                izip!(&keys, &column[rows.clone()])
                    .for_each(|(&key, x)| self.values[key as usize + lane] += x);
            }
        }
    }

    /// Sums some classes of an axis into one.
    pub fn fold(&self, axis: usize, classes: impl Iterator<Item = usize> + Clone) -> Self {
        let inner = self.shape[axis + 1..].iter().product::<usize>() * self.lanes;
        let mut shape = self.shape.clone();
        shape[axis] = 1;
        let mut folded = Self::zeros(shape, self.lanes);
        let slabs = self.values.chunks_exact(inner * self.shape[axis]);
        for (sums, slab) in izip!(folded.values.chunks_exact_mut(inner), slabs) {
            for class in classes.clone() {
                izip!(&mut *sums, &slab[class * inner..]).for_each(|(sum, value)| *sum += value);
            }
        }
        folded
    }

    pub fn cell(&self, cell: usize) -> &[f64] {
        &self.values[cell * self.lanes..][..self.lanes]
    }

    /// The cells whose class on each axis is below `named`.
    pub fn cells_within(&self, named: &[usize]) -> Vec<usize> {
        izip!(&self.shape, named).fold(vec![0], |cells, (&classes, &named)| {
            let mut longer = Vec::with_capacity(cells.len() * classes);
            cells.iter().for_each(|cell| longer.extend(cell * classes..cell * classes + classes.min(named)));
            longer
        })
    }

    pub fn class(&self, cell: usize, axis: usize) -> usize {
        cell / self.shape[axis + 1..].iter().product::<usize>() % self.shape[axis]
    }
}
