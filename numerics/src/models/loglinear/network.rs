//! A component's terms as a fixed tree of sparse products, which fitting walks many times.
//!
//! Each node lists the pairs of its children's rows that match, so it holds only cells that every
//! margin below it allows. A node's *up* message is the product of the terms below it and its *down*
//! message that of all others; at a term, the two multiply to the fitted margin.

use std::ops::{AddAssign, Mul, Range};

use itertools::Itertools;
use rayon::prelude::*;

use super::factor::{Factor, Matches};
use super::order::order;
use crate::table::{Dims, GroupIds, take};
use crate::{Control, Held, Result};

/// A pair's three row numbers, its keys while they are ranked, and its share of the tables.
const BYTES_PER_PAIR: usize = 64;

/// A node is shared among threads in at most `MAX_CHUNKS` runs of at least this many pairs.
const CHUNK_PAIRS: usize = 1 << 16;
const MAX_CHUNKS: usize = 16;

const LEFT: usize = 0;
const RIGHT: usize = 1;
const OWN: usize = 2;

/// What messages are made of.
pub(crate) trait Value: Copy + Default + AddAssign + Mul<Output = Self> + Send + Sync {
    const ONE: Self;
}

impl Value for f64 {
    const ONE: Self = 1.0;
}

/// Changes a term's factor, given the term, the factor and its down message.
type Update<'a, V> = dyn FnMut(usize, &mut [V], &[V]) + 'a;

struct Node {
    children: [usize; 2],
    /// For the left child, the right child and the node itself.
    sides: [Side; 3],
}

struct Side {
    rows: usize,
    of_pair: Vec<u32>,
    /// Runs of pairs, each with the rows that it reaches. Empty if threads would not pay.
    chunks: Vec<(Range<usize>, Range<usize>)>,
}

pub(crate) struct Network {
    /// Terms are numbered first, then nodes, and the root comes last.
    terms: usize,
    nodes: Vec<Node>,
    /// The matching pairs of all nodes, which measure both memory and the work of a sweep.
    pub pairs: usize,
    memory: Held,
}

impl Network {
    /// `None` if it would hold more than `max_pairs` pairs.
    pub fn new(
        margins: &[Factor],
        shape: &[usize],
        max_pairs: usize,
        control: &Control,
    ) -> Result<Option<Self>> {
        let max_pairs = max_pairs.min(u32::MAX as usize);
        let steps = order(&margins.iter().map(|m| (m.dims, m.len())).collect_vec(), Dims::NONE, shape);
        let mut network = Self { terms: margins.len(), nodes: vec![], pairs: 0, memory: control.hold(0)? };
        let mut tables = margins.iter().cloned().map(Some).collect_vec();
        for (done, step) in steps.iter().enumerate() {
            control.check()?;
            let children = [step.left, step.right];
            let [left, right] = children.map(|child| tables[child].take().expect("a table is used once"));
            let matches = Matches::new(&left, &right);
            let pairs = matches.pairs();
            network.pairs += pairs;
            // Once building gets slow, a forecast far past the limit is reason enough to stop.
            let forecast = || steps[done..].iter().map(|s| s.pairs / step.pairs).sum::<f64>() * pairs as f64;
            if network.pairs > max_pairs
                || network.pairs > (max_pairs / 16).max(1 << 20) && forecast() > 4.0 * max_pairs as f64
            {
                return Ok(None);
            }

            network.memory.grow(pairs * BYTES_PER_PAIR)?;
            let (mut left_rows, mut right_rows) = (Vec::with_capacity(pairs), Vec::with_capacity(pairs));
            for (&key, row) in matches.left.iter().zip(0..) {
                right_rows.extend_from_slice(matches.right.get(key));
                left_rows.resize(right_rows.len(), row);
            }
            let (left_kept, right_kept) = (step.kept & left.dims, step.kept - left.dims);
            let keys = [(left.keys(left_kept), &left_rows), (right.keys(right_kept), &right_rows)];
            let columns = keys.map(|(keys, rows)| (take(&keys.of_row, rows), keys.bound));
            let own = GroupIds::ranked(pairs, columns.iter().map(|(keys, bound)| (&keys[..], *bound)));
            drop(columns);
            control.check()?;

            let sources =
                [(&left, left_kept, &own.pick(&left_rows)[..]), (&right, right_kept, &own.pick(&right_rows))];
            tables.push(Some(Factor::assemble(&sources, vec![vec![0.0; own.bound].into()])));
            let sides = [(left.len(), left_rows), (right.len(), right_rows), (own.bound, own.of_row)];
            network.nodes.push(Node { children, sides: sides.map(|(rows, pairs)| Side::new(rows, pairs)) });
        }
        Ok(Some(network))
    }

    /// Visits each term once, with its factor and its down message, which reflects all changes so far.
    pub fn sweep<V: Value>(
        &self,
        factors: Vec<Vec<V>>,
        control: &Control,
        update: &mut Update<V>,
    ) -> Result<()> {
        let mut up = factors;
        up.resize(self.terms + self.nodes.len(), vec![]);
        self.visit(up.len() - 1, &[V::ONE], &mut up, control, update)
    }

    fn visit<V: Value>(
        &self,
        at: usize,
        down: &[V],
        up: &mut [Vec<V>],
        control: &Control,
        update: &mut Update<V>,
    ) -> Result<()> {
        let Some(node) = at.checked_sub(self.terms).map(|node| &self.nodes[node]) else {
            update(at, &mut up[at], down);
            return Ok(());
        };
        up[at].clear();
        for (side, other) in [(LEFT, RIGHT), (RIGHT, LEFT)] {
            control.check()?;
            self.refresh(node.children[other], up);
            let message = node.send(side, (other, &up[node.children[other]]), (OWN, down));
            self.visit(node.children[side], &message, up, control, update)?;
        }
        Ok(())
    }

    /// Computes an up message if it is stale, which an empty one is.
    fn refresh<V: Value>(&self, at: usize, up: &mut [Vec<V>]) {
        if at >= self.terms && up[at].is_empty() {
            let node = &self.nodes[at - self.terms];
            node.children.iter().for_each(|&child| self.refresh(child, up));
            up[at] = node.send(OWN, (LEFT, &up[node.children[LEFT]]), (RIGHT, &up[node.children[RIGHT]]));
        }
    }
}

impl Node {
    /// The message to one side, given the messages from the other two.
    fn send<V: Value>(&self, to: usize, (a, from_a): (usize, &[V]), (b, from_b): (usize, &[V])) -> Vec<V> {
        let target = &self.sides[to];
        let accumulate = |(pairs, rows): &(Range<usize>, Range<usize>)| {
            let mut sums = vec![V::default(); rows.len()];
            let [to, a, b] = [to, a, b].map(|side| &self.sides[side].of_pair[pairs.clone()]);
            for ((&to, &a), &b) in to.iter().zip(a).zip(b) {
                sums[to as usize - rows.start] += from_a[a as usize] * from_b[b as usize];
            }
            sums
        };
        if target.chunks.is_empty() {
            return accumulate(&(0..target.of_pair.len(), 0..target.rows));
        }
        let parts: Vec<Vec<V>> = target.chunks.par_iter().map(accumulate).collect();
        let mut sums = vec![V::default(); target.rows];
        for ((_, rows), part) in target.chunks.iter().zip(parts) {
            sums[rows.clone()].iter_mut().zip(part).for_each(|(sum, value)| *sum += value);
        }
        sums
    }
}

impl Side {
    fn new(rows: usize, of_pair: Vec<u32>) -> Self {
        let pairs = of_pair.len();
        let split = |count: usize| -> Vec<_> {
            let chunk = |i| {
                let run = i * pairs / count..(i + 1) * pairs / count;
                let widen = |(low, high): (u32, u32), &row: &u32| (low.min(row), high.max(row));
                let (low, high) = of_pair[run.clone()].iter().fold((u32::MAX, 0), widen);
                (run, low as usize..high as usize + 1)
            };
            (0..count).map(chunk).collect()
        };
        // Each chunk sums into rows of its own, and adding those up must stay a small part of the work.
        let pays = |chunks: &Vec<(_, Range<usize>)>| {
            chunks.iter().map(|(_, rows)| rows.len()).sum::<usize>() <= pairs / 4
        };
        let most = (pairs / CHUNK_PAIRS).min(MAX_CHUNKS);
        let counts = [most, 2].into_iter().filter(|_| most >= 2 && rows <= pairs / 4);
        Self { rows, chunks: counts.map(split).find(pays).unwrap_or_default(), of_pair }
    }
}
