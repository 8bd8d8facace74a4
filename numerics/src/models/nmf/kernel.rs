//! One pass over the cells: it shares each cell's value among the components, by their posterior.
//!
//! 1. Each row of the [`Layout`] gets its factor in each component, scaled so that the largest is 1.
//! 2. A run multiplies its head's factors once. A long head adds logarithms instead, and so cannot underflow.
//! 3. A cell's probability is the dot product of that head with its tail row.
//! 4. Chunks add up their rows apart, and are then added in order, so the thread count changes nothing.
//!
//! Vectors run across components. Closures would not inherit the dispatched instruction set unless inlined,
//! hence the plain loops.

use bytemuck::{cast_slice, cast_slice_mut};
use ndarray::Array2;
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::expected_counts::{ExpectedCounts, row, row_mut};
use super::layout::{Chunk, Layout};
use super::real::{Aligned, Real, exp, ln, weighted_logs};
use crate::{Control, Result};

/// A head of more blocks than this is kept in logarithms; see [`Real::FLOOR`].
const LONGEST_PRODUCT: usize = 3;
/// Runs between two looks at the [`Control`].
const RUNS_PER_CHECK: usize = 256;

/// A model, made ready for passes in precision `T`.
pub(super) struct Kernel<'a, T> {
    layout: &'a Layout,
    control: &'a Control,
    components: usize,
    /// The components, padded to whole cache lines.
    width: usize,
    factors: Aligned<T>,
    /// What scaling the rows took from the log-likelihood per fact.
    log_scale: f64,
}

/// Runs a loop that the compiler can vectorize with the machine's best instructions.
pub(super) fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    Arch::new().dispatch(work)
}

impl<'a, T: Real> Kernel<'a, T> {
    pub fn new(layout: &'a Layout, model: &ExpectedCounts, control: &'a Control) -> Self {
        let components = model.ncols();
        let width = components.next_multiple_of(Aligned::<T>::LINE);
        let factors = Aligned::zeros(layout.row_shares.len() * width);
        let mut kernel = Self { layout, control, components, width, factors, log_scale: 0.0 };
        vectorized(
            #[inline(always)]
            || kernel.fill_factors(model),
        );
        kernel
    }

    #[inline(always)]
    fn fill_factors(&mut self, model: &ExpectedCounts) {
        let layout = self.layout;
        let mut totals = Array2::zeros((layout.dimensions.len(), self.components));
        for (d, members) in layout.dimensions.iter().enumerate() {
            for member in members.clone().filter(|&member| layout.missing[member].is_none()) {
                add_to(row_mut(&mut totals, d), row(model, member));
            }
        }
        let mut product = vec![0.0; self.components];
        for (b, block) in layout.blocks.iter().enumerate() {
            // The tail carries the weights, and each block divides by its dimensions' totals.
            let mut base = vec![1.0; self.components];
            if b == 0 {
                let total: f64 = row(&totals, 0).iter().sum();
                base.iter_mut().zip(row(&totals, 0)).for_each(|(base, weight)| *base = weight / total);
            }
            for &member in &block.members[..block.arity] {
                let d = layout.dimensions.partition_point(|members| members.end <= member as usize);
                // A component this light is dead; eight such divisors do not overflow.
                base.iter_mut().zip(row(&totals, d)).for_each(|(base, total)| *base /= total.max(1e-35));
            }
            let in_logs = b > 0 && layout.head_blocks() > LONGEST_PRODUCT;
            for (r, members) in block.rows.clone().zip(block.members.chunks_exact(block.arity)) {
                product.copy_from_slice(&base);
                for &member in members {
                    // A missing answer could be any, so it takes its dimension's total.
                    let shares = match layout.missing[member as usize] {
                        Some(d) => row(&totals, d),
                        None => row(model, member as usize),
                    };
                    product.iter_mut().zip(shares).for_each(|(p, share)| *p *= share);
                }
                // Positive floats order as their bits do, and a maximum of integers vectorizes.
                let largest = product.iter().map(|p| p.to_bits()).fold(f64::MIN_POSITIVE.to_bits(), u64::max);
                let largest = f64::from_bits(largest);
                self.log_scale += layout.row_shares[r] * largest.ln();
                let factors = &mut self.factors.get_mut()[r * self.width..][..self.width];
                let inverse = 1.0 / largest;
                for (factor, p) in factors.iter_mut().zip(&product) {
                    let scaled = (p * inverse).max(T::FLOOR);
                    *factor = T::of(if in_logs { ln(scaled) } else { scaled });
                }
                if in_logs {
                    factors[self.components..].fill(T::of(T::FLOOR.ln()));
                }
            }
        }
    }

    /// Each member's part of `values` in each component, and the log-likelihood per fact if they are shares of facts.
    pub fn share_out(&self, values: &[T]) -> Result<(ExpectedCounts, f64)> {
        let layout = self.layout;
        let mut rows = Array2::zeros((layout.row_shares.len(), self.components));
        let mut log_likelihood = self.log_scale;
        let pass = |chunk| Arch::new().dispatch(Pass { kernel: self, values, chunk });
        // Waves bound the memory of chunks that wait to be added.
        for wave in layout.chunks.chunks(8 * rayon::current_num_threads()) {
            let results: Vec<_> = match wave {
                [chunk] => vec![pass(chunk)?],
                _ => wave.par_iter().map(pass).collect::<Result<_>>()?,
            };
            for (chunk, (sums, part)) in wave.iter().zip(results) {
                log_likelihood += part;
                let touched = (0..layout.shared_rows).chain(chunk.own_rows.clone());
                vectorized(
                    #[inline(always)]
                    || {
                        for (r, sums) in touched.zip(sums.get().chunks_exact(self.width)) {
                            add_to(row_mut(&mut rows, r), sums);
                        }
                    },
                );
            }
        }
        // The tail's own factors are the same for all its cells, so they come in only now.
        for (r, factors) in layout.blocks[0].rows.clone().zip(self.factors.get().chunks_exact(self.width)) {
            row_mut(&mut rows, r).iter_mut().zip(factors).for_each(|(sum, &factor)| *sum *= factor.into());
        }
        let mut tally = Array2::zeros((layout.margins.len(), self.components));
        for (r, members) in layout.rows().enumerate() {
            for &member in members {
                add_to(row_mut(&mut tally, member as usize), row(&rows, r));
            }
        }
        Ok((tally, log_likelihood))
    }
}

#[inline(always)]
fn add_to<T: Real>(sums: &mut [f64], values: &[T]) {
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += value.into());
}

struct Pass<'a, T> {
    kernel: &'a Kernel<'a, T>,
    values: &'a [T],
    chunk: &'a Chunk,
}

impl<T: Real> WithSimd for Pass<'_, T> {
    /// The sums of the shared rows and then of the chunk's own, and its part of the log-likelihood.
    type Output = Result<(Aligned<T>, f64)>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        // Constant sizes let the compiler keep a head in registers.
        match self.kernel.width * size_of::<T>() / size_of::<T::Vector<S>>() {
            1 => self.run::<S, 1>(simd, 1),
            2 => self.run::<S, 2>(simd, 1),
            4 => self.run::<S, 4>(simd, 1),
            vectors if vectors % 8 == 0 => self.run::<S, 8>(simd, vectors / 8),
            vectors if vectors % 2 == 0 => self.run::<S, 2>(simd, vectors / 2),
            vectors => self.run::<S, 1>(simd, vectors),
        }
    }
}

impl<T: Real> Pass<'_, T> {
    /// A row is `panels` panels of `V` vectors.
    #[inline(always)]
    fn run<S: Simd, const V: usize>(self, simd: S, panels: usize) -> Result<(Aligned<T>, f64)> {
        let Self { kernel, values, chunk } = self;
        let layout = kernel.layout;
        let zero = T::splat(simd, T::of(0.0));
        let (factors, _) = cast_slice::<T, T::Vector<S>>(kernel.factors.get()).as_chunks::<V>();
        let mut buffer = Aligned::zeros((layout.shared_rows + chunk.own_rows.len()) * kernel.width);
        let (sums, _) = cast_slice_mut::<T, T::Vector<S>>(buffer.get_mut()).as_chunks_mut::<V>();
        let skipped_rows = chunk.own_rows.start - layout.shared_rows;
        let mut heads = vec![[zero; V]; panels];
        let mut probabilities = Vec::new();
        let mut log_likelihood = 0.0;

        for first in chunk.runs.clone().step_by(RUNS_PER_CHECK) {
            kernel.control.check()?;
            let runs = first..chunk.runs.end.min(first + RUNS_PER_CHECK);
            let batch = layout.cells_of(runs.clone());
            probabilities.clear();
            probabilities.resize(batch.len(), T::of(0.0));
            for run in runs {
                let cells = layout.cells_of(run..run + 1);
                let (rows, tails, values) =
                    (layout.head(run), &layout.tails[cells.clone()], &values[cells.clone()]);
                let probabilities = &mut probabilities[cells.start - batch.start..][..tails.len()];
                if rows.len() > LONGEST_PRODUCT {
                    let log_scale = add_head::<T, S, V>(simd, factors, rows, &mut heads);
                    log_likelihood += log_scale * values.iter().map(|&value| value.into()).sum::<f64>();
                } else {
                    multiply_head::<T, S, V>(simd, factors, rows, &mut heads);
                }

                for panel in 0..panels {
                    let head = heads[panel];
                    for (probability, &tail) in probabilities.iter_mut().zip(tails) {
                        let tail = &factors[tail as usize * panels + panel];
                        let mut dot = T::mul(simd, head[0], tail[0]);
                        for v in 1..V {
                            dot = T::fma(simd, head[v], tail[v], dot);
                        }
                        *probability += T::sum_lanes(simd, dot);
                    }
                }

                for panel in 0..panels {
                    let head = heads[panel];
                    let mut back = [zero; V];
                    for ((&probability, &value), &tail) in probabilities.iter().zip(values).zip(tails) {
                        let ratio = T::splat(simd, value / probability);
                        let at = tail as usize * panels + panel;
                        let (tail, sum) = (&factors[at], &mut sums[at]);
                        for v in 0..V {
                            back[v] = T::fma(simd, ratio, tail[v], back[v]);
                            sum[v] = T::fma(simd, ratio, head[v], sum[v]);
                        }
                    }
                    for &row in rows {
                        let row = row as usize;
                        let row = if row < layout.shared_rows { row } else { row - skipped_rows };
                        let sum = &mut sums[row * panels + panel];
                        for v in 0..V {
                            sum[v] = T::fma(simd, back[v], head[v], sum[v]);
                        }
                    }
                }
            }
            log_likelihood += weighted_logs(&values[batch], &probabilities);
        }
        Ok((buffer, log_likelihood))
    }
}

/// Sets `head` to the product of the factors of `rows`.
#[inline(always)]
fn multiply_head<T: Real, S: Simd, const V: usize>(
    simd: S,
    factors: &[[T::Vector<S>; V]],
    rows: &[u32],
    head: &mut [[T::Vector<S>; V]],
) {
    let panels = head.len();
    for (panel, head) in head.iter_mut().enumerate() {
        let mut product = [T::splat(simd, T::of(1.0)); V];
        for &row in rows {
            for (product, &factor) in product.iter_mut().zip(&factors[row as usize * panels + panel]) {
                *product = T::mul(simd, *product, factor);
            }
        }
        for (head, product) in head.iter_mut().zip(product) {
            *head = T::max(simd, product, T::splat(simd, T::of(T::FLOOR)));
        }
    }
}

/// The same for factors in logarithms. The largest product is scaled to 1, and its logarithm returned.
#[inline(always)]
fn add_head<T: Real, S: Simd, const V: usize>(
    simd: S,
    factors: &[[T::Vector<S>; V]],
    rows: &[u32],
    head: &mut [[T::Vector<S>; V]],
) -> f64 {
    let panels = head.len();
    let mut largest = T::splat(simd, T::of(f64::NEG_INFINITY));
    for (panel, head) in head.iter_mut().enumerate() {
        let mut logs = [T::splat(simd, T::of(0.0)); V];
        for &row in rows {
            for (log, &factor) in logs.iter_mut().zip(&factors[row as usize * panels + panel]) {
                *log = T::add(simd, *log, factor);
            }
        }
        for log in logs {
            largest = T::max(simd, largest, log);
        }
        *head = logs;
    }
    let largest: f64 = T::max_lane(simd, largest).into();
    for log in head.as_flattened_mut() {
        *log = exp::<T, S>(simd, T::add(simd, *log, T::splat(simd, T::of(-largest))));
    }
    largest
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;
    use crate::Cells;
    use crate::models::nmf::expected_counts;

    #[test]
    fn plain_em_never_lowers_the_likelihood_and_both_precisions_agree() {
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(1);
        let control = Control::default();
        for (dimensions, components) in [(2, 3), (4, 21), (300, 5)] {
            let codes = (0..dimensions).map(|_| (0..400).map(|_| rng.random_range(0..9)).collect()).collect();
            let cells = Cells { shape: vec![9; dimensions], codes, facts: vec![1.0; 400], values: vec![] };
            let layout = Layout::new(&cells.merged(), &control).unwrap();
            let (mut model, mut last) = (expected_counts::random(&layout, components, rng), f64::MIN);
            for _ in 0..30 {
                let (rough, _) =
                    Kernel::new(&layout, &model, &control).share_out(layout.single_shares()).unwrap();
                let (next, now) = Kernel::new(&layout, &model, &control).share_out(&layout.shares).unwrap();
                assert!(now > last - 1e-10, "{now} after {last}");
                assert!((rough - &next).iter().all(|gap| gap.abs() < 1e-5));
                (model, last) = (next, now);
            }
        }
    }
}
