//! Finds each row's posterior probabilities, and its likeliest component. Vectors run across components.

use itertools::izip;
use pulp::{Arch, Simd, WithSimd};

use super::expected_counts::row;
use super::model::Nmf;
use super::real::ln;
use crate::base::simd::LANES;
use crate::table::Axis;

/// What a zero is taken for, so that the components with the fewest zeros share a row.
const UNLIKELY: f64 = 1e-30;
/// A product of this many probabilities of at least [`UNLIKELY`] does not underflow.
const SAFE_PRODUCT: usize = 8;

impl Nmf {
    /// Each row's likeliest component, from 0, and its posterior probability.
    ///
    /// `codes` has a column for each dimension. [`Axis::EXCLUDED`] is a member never seen, and is ignored.
    pub fn assign(&self, codes: &[Vec<u32>]) -> (Vec<u32>, Vec<f64>) {
        self.assign_with(codes, None, None)
    }

    /// The same, with `priors` in place of the weights, and with every component's posterior added to `all`. Both
    /// are rows × components.
    pub fn assign_with(
        &self,
        codes: &[Vec<u32>],
        priors: Option<&[f64]>,
        all: Option<&mut Vec<f64>>,
    ) -> (Vec<u32>, Vec<f64>) {
        Arch::new().dispatch(Assign { model: self, codes, priors, all })
    }

    /// Every component's posterior probability, as rows × components.
    pub(crate) fn posteriors(&self, codes: &[Vec<u32>], priors: Option<&[f64]>) -> Vec<f64> {
        let mut all = Vec::with_capacity(codes.first().map_or(0, Vec::len) * self.components());
        self.assign_with(codes, priors, Some(&mut all));
        all
    }
}

/// 1 less the mean entropy of the cells' posteriors, as a share of the most that it could be. `None` for one component.
pub(crate) fn relative_entropy(posteriors: &[f64], facts: &[f64]) -> Option<f64> {
    let components = Some(posteriors.len() / facts.len()).filter(|&components| components > 1)?;
    let entropy =
        |posteriors: &[f64]| posteriors.iter().map(|&p| -p * ln(p.max(f64::MIN_POSITIVE))).sum::<f64>();
    let total: f64 = izip!(posteriors.chunks_exact(components), facts).map(|(p, x)| x * entropy(p)).sum();
    Some(1.0 - total / (facts.iter().sum::<f64>() * (components as f64).ln()))
}

struct Assign<'a> {
    model: &'a Nmf,
    codes: &'a [Vec<u32>],
    priors: Option<&'a [f64]>,
    all: Option<&'a mut Vec<f64>>,
}

impl WithSimd for Assign<'_> {
    type Output = (Vec<u32>, Vec<f64>);

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let Self { model, codes, priors, mut all } = self;
        let count = model.components();
        let mut weights = model.weights().to_vec();
        weights.resize(weights.len().next_multiple_of(LANES), 0.0);
        let numbers: Vec<f64> = (0..weights.len()).map(|m| m as f64).collect();
        let (ones, mut odds, mut logs) = (vec![1.0; weights.len()], weights.clone(), vec![0.0; count]);
        let mut factors = Vec::new();
        let rows = codes.first().map_or(0, Vec::len);
        let (mut components, mut probabilities) = (vec![0; rows], vec![0.0; rows]);
        for cell in 0..rows {
            if let Some(priors) = priors {
                weights[..count].copy_from_slice(&priors[cell * count..][..count]);
            }
            factors.clear();
            for (profile, codes) in izip!(&model.facts.profiles, codes) {
                if codes[cell] != Axis::EXCLUDED {
                    factors.push(row(profile, codes[cell] as usize));
                }
            }
            if factors.len() <= SAFE_PRODUCT {
                multiply(simd, &mut odds, &weights, &factors);
            } else {
                logs.fill(0.0);
                for (group, factors) in factors.chunks(SAFE_PRODUCT).enumerate() {
                    multiply(simd, &mut odds, if group == 0 { &weights } else { &ones }, factors);
                    izip!(&mut logs, &odds).for_each(|(log, odds)| *log += odds.ln());
                }
                let largest = logs.iter().copied().fold(f64::MIN, f64::max);
                odds[count..].fill(0.0);
                izip!(&mut odds, &logs).for_each(|(odds, log)| *odds = (log - largest).exp());
            }
            (components[cell], probabilities[cell]) = likeliest(simd, &odds, &numbers);
            if let Some(all) = &mut all {
                let total: f64 = odds.iter().sum();
                all.extend(odds[..count].iter().map(|odds| odds / total));
            }
        }
        (components, probabilities)
    }
}

/// Sets `odds` to `start` times each of the `factors`, which are not padded.
#[inline(always)]
fn multiply<S: Simd>(simd: S, odds: &mut [f64], start: &[f64], factors: &[&[f64]]) {
    let lanes = size_of::<S::f64s>() / size_of::<f64>();
    for (vector, (odds, &start)) in izip!(S::as_mut_simd_f64s(odds).0, S::as_simd_f64s(start).0).enumerate() {
        let mut product = start;
        for factor in factors {
            let factor = simd.partial_load_f64s(factor.get(vector * lanes..).unwrap_or_default());
            product = simd.mul_f64s(product, simd.max_f64s(factor, simd.splat_f64s(UNLIKELY)));
        }
        *odds = product;
    }
}

/// The number of the first of the largest `odds`, and its part of their sum. It has no branch to mispredict.
#[inline(always)]
fn likeliest<S: Simd>(simd: S, odds: &[f64], numbers: &[f64]) -> (u32, f64) {
    let [mut sum, mut best, mut best_number] = [simd.splat_f64s(0.0); 3];
    for (&odds, &number) in izip!(S::as_simd_f64s(odds).0, S::as_simd_f64s(numbers).0) {
        best_number = simd.select_f64s(simd.greater_than_f64s(odds, best), number, best_number);
        (best, sum) = (simd.max_f64s(best, odds), simd.add_f64s(sum, odds));
    }
    let largest = simd.reduce_max_f64s(best);
    let is_largest = simd.equal_f64s(best, simd.splat_f64s(largest));
    let first = simd.reduce_min_f64s(simd.select_f64s(is_largest, best_number, simd.splat_f64s(f64::MAX)));
    (first as u32, largest / simd.reduce_sum_f64s(sum))
}
