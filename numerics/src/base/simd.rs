//! Vector operations for the bodies that `pulp` dispatches. Callers that pad their slices to a
//! multiple of [`LANES`] never reach the scalar remainders.

use pulp::Simd;

/// The `f64`s in the widest vector register.
pub(crate) const LANES: usize = 8;

/// `sums += more`, where speed does not matter.
pub(crate) fn add_all(sums: &mut [f64], more: &[f64]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

/// `target += factor * source`, over the length of `target`.
#[inline(always)]
pub(crate) fn add_scaled<S: Simd>(simd: S, target: &mut [f64], factor: f64, source: &[f64]) {
    let (source, source_rest) = S::as_simd_f64s(&source[..target.len()]);
    let (target, target_rest) = S::as_mut_simd_f64s(target);
    let factors = simd.splat_f64s(factor);
    for (t, &s) in target.iter_mut().zip(source) {
        *t = simd.mul_add_e_f64s(factors, s, *t);
    }
    for (t, s) in target_rest.iter_mut().zip(source_rest) {
        *t += factor * s;
    }
}

/// The inner product, over the length of `a`.
#[inline(always)]
pub(crate) fn dot<S: Simd>(simd: S, a: &[f64], b: &[f64]) -> f64 {
    let (b, b_rest) = S::as_simd_f64s(&b[..a.len()]);
    let (a, a_rest) = S::as_simd_f64s(a);
    let mut sums = simd.splat_f64s(0.0);
    for (&a, &b) in a.iter().zip(b) {
        sums = simd.mul_add_e_f64s(a, b, sums);
    }
    simd.reduce_sum_f64s(sums) + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

/// The least and the greatest of `values`, none of which is NaN.
#[inline(always)]
pub(crate) fn extremes<S: Simd>(simd: S, values: &[f64]) -> (f64, f64) {
    let (vectors, rest) = S::as_simd_f64s(values);
    let (mut low, mut high) = (simd.splat_f64s(f64::INFINITY), simd.splat_f64s(f64::NEG_INFINITY));
    for &vector in vectors {
        (low, high) = (simd.min_f64s(low, vector), simd.max_f64s(high, vector));
    }
    let start = (simd.reduce_min_f64s(low), simd.reduce_max_f64s(high));
    rest.iter().fold(start, |(low, high), &value| (low.min(value), high.max(value)))
}
