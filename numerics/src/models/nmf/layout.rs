//! Arranges a cube's cells for many quick passes.
//!
//! 1. Small dimensions are fused into *blocks*. A block has a *row* for each member combination that occurs.
//! 2. The block of the smallest dimensions is the *tail*. The other blocks make up a cell's *head*.
//! 3. Cells are sorted into *runs* that share a head, so that each costs only its tail row.
//! 4. Runs are cut into *chunks*, the unit of parallel work. The cuts depend on the data alone.

use std::ops::Range;
use std::sync::OnceLock;

use itertools::Itertools;
use rayon::prelude::*;

use super::real::Real;
use crate::table::{Cells, GroupIds};
use crate::{Control, Result};

/// The tail rows of a run this long stay in the first-level cache.
const LONGEST_RUN: usize = 64;
/// A product of this many probabilities is far from underflow.
const MOST_FUSED: usize = 8;

pub(super) struct Layout {
    /// Each dimension's place among the members of all dimensions.
    pub dimensions: Vec<Range<usize>>,
    /// Each member's share of the facts.
    pub margins: Vec<f64>,
    /// For each member that stands for a missing answer, its dimension. The likelihood leaves such members out.
    pub missing: Vec<Option<usize>>,
    /// The tail first, the largest dimension last.
    pub blocks: Vec<Block>,
    /// Each row's share of the facts.
    pub row_shares: Vec<f64>,
    /// For each run, its row in each block of the head.
    pub heads: Vec<u32>,
    /// Each run's first cell, then the number of cells.
    pub run_starts: Vec<u32>,
    /// Each cell's row in the tail.
    pub tails: Vec<u32>,
    pub chunks: Vec<Chunk>,
    /// Any chunk may touch the rows below this. The others are those of the largest dimension.
    pub shared_rows: usize,
    /// Each cell's share of the facts.
    pub shares: Vec<f64>,
    single_shares: OnceLock<Vec<f32>>,
    /// The saturated model's log-likelihood per fact.
    pub saturated: f64,
    /// Each cell's position in the source.
    order: Vec<u32>,
}

pub(super) struct Block {
    pub rows: Range<usize>,
    /// How many dimensions it fuses.
    pub arity: usize,
    /// Each row's members.
    pub members: Vec<u32>,
}

pub(super) struct Chunk {
    pub runs: Range<usize>,
    /// The rows that it touches besides the shared ones.
    pub own_rows: Range<usize>,
}

impl Layout {
    pub fn new(cells: &Cells, control: &Control) -> Result<Self> {
        let dimensions = consecutive(cells.shape.iter().copied());
        let groups = fuse(cells);
        let rank = |group: &Vec<usize>| control.check().map(|()| cells.ranks(group.iter().copied()));
        let ranks: Vec<GroupIds> = groups.par_iter().map(rank).collect::<Result<_>>()?;
        let rows = consecutive(ranks.iter().map(|ranks| ranks.bound));
        let block = |((group, ranks), rows): ((&Vec<usize>, &GroupIds), Range<usize>)| {
            let mut members = vec![0; rows.len() * group.len()];
            for (place, &d) in group.iter().enumerate() {
                for (row, code) in ranks.pick(&cells.codes[d]).into_iter().enumerate() {
                    members[row * group.len() + place] = dimensions[d].start as u32 + code;
                }
            }
            Block { rows, arity: group.len(), members }
        };
        let blocks: Vec<Block> = groups.par_iter().zip(&ranks).zip(rows).map(block).collect();
        control.check()?;

        let head_columns = ranks[1..].iter().rev().map(|ranks| (ranks.of_row.as_slice(), ranks.bound));
        let (order, run_starts) = sort_into_runs(&GroupIds::ranked(cells.len(), head_columns));
        let mut heads = Vec::with_capacity(run_starts.len() * (blocks.len() - 1));
        for &start in &run_starts[..run_starts.len() - 1] {
            let cell = order[start as usize] as usize;
            let head = blocks.iter().zip(&ranks).skip(1);
            heads.extend(head.map(|(block, ranks)| block.rows.start as u32 + ranks.of_row[cell]));
        }
        control.check()?;

        let total = cells.total();
        let row_shares = ranks.iter().flat_map(|ranks| ranks.sum(&cells.facts)).map(|x| x / total).collect();
        let mut layout = Self {
            margins: vec![0.0; cells.shape.iter().sum()],
            missing: vec![None; cells.shape.iter().sum()],
            dimensions,
            shared_rows: blocks[..blocks.len().max(2) - 1].iter().map(|block| block.rows.len()).sum(),
            blocks,
            row_shares,
            heads,
            run_starts,
            tails: order.iter().map(|&cell| ranks[0].of_row[cell as usize]).collect(),
            chunks: Vec::new(),
            shares: Vec::new(),
            single_shares: OnceLock::new(),
            saturated: 0.0,
            order,
        };
        layout.shares = layout.arrange(&cells.facts, total);
        layout.saturated = layout.shares.iter().filter(|&&share| share > 0.0).map(|x| x * x.ln()).sum();
        layout.chunks = layout.cut();
        let mut margins = std::mem::take(&mut layout.margins);
        for (members, share) in layout.rows().zip(&layout.row_shares) {
            members.iter().for_each(|&member| margins[member as usize] += share);
        }
        Ok(Self { margins, ..layout })
    }

    /// Takes these members, of the dimensions after the first, for missing answers. The first carries the weights.
    pub fn with_missing(mut self, members: &[Option<u32>]) -> Self {
        for (d, member) in (1..).zip(members) {
            if let Some(member) = member {
                self.missing[self.dimensions[d].start + *member as usize] = Some(d);
            }
        }
        self
    }

    /// A column of the source in this order of cells, divided by `unit`.
    pub fn arrange(&self, values: &[f64], unit: f64) -> Vec<f64> {
        self.order.iter().map(|&cell| values[cell as usize] / unit).collect()
    }

    /// The cells' shares in single precision.
    pub fn single_shares(&self) -> &[f32] {
        self.single_shares.get_or_init(|| self.shares.iter().map(|x| x.max(f32::FLOOR) as f32).collect())
    }

    /// G² per fact, from the log-likelihood per fact.
    pub fn deviance(&self, log_likelihood: f64) -> f64 {
        2.0 * (self.saturated - log_likelihood).max(0.0)
    }

    /// The free parameters of a model.
    pub fn parameters(&self, components: usize) -> f64 {
        (components * (1 + self.margins.len() - self.dimensions.len()) - 1) as f64
    }

    /// The members of each row of each block.
    pub fn rows(&self) -> impl Iterator<Item = &[u32]> {
        self.blocks.iter().flat_map(|block| block.members.chunks_exact(block.arity))
    }

    pub fn head_blocks(&self) -> usize {
        self.blocks.len() - 1
    }

    pub fn head(&self, run: usize) -> &[u32] {
        &self.heads[run * self.head_blocks()..][..self.head_blocks()]
    }

    pub fn cells_of(&self, runs: Range<usize>) -> Range<usize> {
        self.run_starts[runs.start] as usize..self.run_starts[runs.end] as usize
    }

    /// The work of one iteration of EM, very roughly in nanoseconds of one core.
    pub fn work(&self, components: usize) -> f64 {
        let visits = self.tails.len() + self.heads.len() + 4 * self.run_starts.len();
        let entries = (self.margins.len() + self.row_shares.len()) * (components + 4);
        (visits * (1 + components.div_ceil(16)) + 3 * entries + 1000) as f64
    }

    fn cut(&self) -> Vec<Chunk> {
        // Each chunk clears and hands in the shared rows, so it must have far more to do than that.
        let least = (24 * self.shared_rows).max(1 << 15);
        let count = 1 << ((self.tails.len() + self.heads.len()) / least).max(1).ilog2();
        let starts = &self.run_starts;
        let first_run = |i: usize| starts.partition_point(|&s| (s as usize) < i * self.tails.len() / count);
        let chunk = |(start, end): (usize, usize)| {
            let own_rows = match (self.head(start).last(), self.head(end - 1).last()) {
                (Some(&first), Some(&last)) => first as usize..last as usize + 1,
                _ => self.shared_rows..self.shared_rows,
            };
            Chunk { runs: start..end, own_rows }
        };
        (0..=count).map(first_run).dedup().tuple_windows().map(chunk).collect()
    }
}

fn consecutive(lengths: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let mut end = 0;
    let next = |length| {
        end += length;
        end - length..end
    };
    lengths.map(next).collect()
}

/// The dimensions of each block.
fn fuse(cells: &Cells) -> Vec<Vec<usize>> {
    // Rows must be few beside the cells, and those of all blocks should fit the second-level cache.
    let most_rows = (16_384 / cells.shape.len()).clamp(32, 2048).min(cells.len() / 16);
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut rows = 1;
    for d in (0..cells.shape.len()).sorted_by_key(|&d| cells.shape[d]) {
        rows *= cells.shape[d];
        match groups.last_mut() {
            Some(group) if rows <= most_rows && group.len() < MOST_FUSED => group.push(d),
            _ => {
                groups.push(vec![d]);
                rows = cells.shape[d];
            }
        }
    }
    groups
}

/// The cells in the order of their heads, and where each run starts.
fn sort_into_runs(heads: &GroupIds) -> (Vec<u32>, Vec<u32>) {
    let mut sizes = vec![0; heads.bound];
    heads.of_row.iter().for_each(|&head| sizes[head as usize] += 1);
    let mut places = consecutive(sizes.into_iter());
    let starts = places.iter().flat_map(|cells| cells.clone().step_by(LONGEST_RUN));
    let starts = starts.chain([heads.of_row.len()]).map(|start| start as u32).collect();
    let mut order = vec![0; heads.of_row.len()];
    for (cell, &head) in heads.of_row.iter().enumerate() {
        let place = &mut places[head as usize].start;
        order[*place] = cell as u32;
        *place += 1;
    }
    (order, starts)
}
