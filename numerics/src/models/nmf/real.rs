//! The two precisions of the kernel, and the vector functions that pulp lacks.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};
use std::ops::{AddAssign, Div};

use bytemuck::Pod;
use pulp::Simd;

pub(super) trait Real: Pod + Send + Sync + Into<f64> + AddAssign + Div<Output = Self> {
    type Vector<S: Simd>: Pod;
    /// Factors are raised to this, so that a product of three is never denormal.
    const FLOOR: f64;
    /// [`exp`] halves its argument this often, which brings ln `FLOOR` above −1.
    const HALVINGS: u32;
    /// The terms of the exponential series that reach this precision between −1 and 0.
    const TERMS: usize;

    fn of(value: f64) -> Self;
    fn splat<S: Simd>(simd: S, value: Self) -> Self::Vector<S>;
    fn add<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn mul<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn max<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// a · b + c.
    fn fma<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>, c: Self::Vector<S>) -> Self::Vector<S>;
    fn sum_lanes<S: Simd>(simd: S, a: Self::Vector<S>) -> Self;
    fn max_lane<S: Simd>(simd: S, a: Self::Vector<S>) -> Self;
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty = $method:ident;)*) => {$(
        #[inline(always)]
        fn $name<S: Simd>(simd: S, $($argument: $type),*) -> $output {
            simd.$method($($argument),*)
        }
    )*};
}

impl Real for f32 {
    type Vector<S: Simd> = S::f32s;
    const FLOOR: f64 = 1e-12;
    const HALVINGS: u32 = 5;
    const TERMS: usize = 9;

    #[inline(always)]
    fn of(value: f64) -> Self {
        value as f32
    }

    forward! {
        splat(value: f32) -> S::f32s = splat_f32s;
        add(a: S::f32s, b: S::f32s) -> S::f32s = add_f32s;
        mul(a: S::f32s, b: S::f32s) -> S::f32s = mul_f32s;
        max(a: S::f32s, b: S::f32s) -> S::f32s = max_f32s;
        fma(a: S::f32s, b: S::f32s, c: S::f32s) -> S::f32s = mul_add_e_f32s;
        sum_lanes(a: S::f32s) -> f32 = reduce_sum_f32s;
        max_lane(a: S::f32s) -> f32 = reduce_max_f32s;
    }
}

impl Real for f64 {
    type Vector<S: Simd> = S::f64s;
    const FLOOR: f64 = 1e-100;
    const HALVINGS: u32 = 8;
    const TERMS: usize = 16;

    #[inline(always)]
    fn of(value: f64) -> Self {
        value
    }

    forward! {
        splat(value: f64) -> S::f64s = splat_f64s;
        add(a: S::f64s, b: S::f64s) -> S::f64s = add_f64s;
        mul(a: S::f64s, b: S::f64s) -> S::f64s = mul_f64s;
        max(a: S::f64s, b: S::f64s) -> S::f64s = max_f64s;
        fma(a: S::f64s, b: S::f64s, c: S::f64s) -> S::f64s = mul_add_e_f64s;
        sum_lanes(a: S::f64s) -> f64 = reduce_sum_f64s;
        max_lane(a: S::f64s) -> f64 = reduce_max_f64s;
    }
}

/// max(eˣ, `FLOOR`) for x ≤ 0.
#[inline(always)]
pub(super) fn exp<T: Real, S: Simd>(simd: S, x: T::Vector<S>) -> T::Vector<S> {
    const INVERSE_FACTORIALS: [f64; 16] = {
        let (mut terms, mut n) = ([1.0; 16], 1);
        while n < terms.len() {
            terms[n] = terms[n - 1] / n as f64;
            n += 1;
        }
        terms
    };
    let x = T::max(simd, x, T::splat(simd, T::of(T::FLOOR.ln())));
    let x = T::mul(simd, x, T::splat(simd, T::of(1.0 / f64::from(1 << T::HALVINGS))));
    let mut power = T::splat(simd, T::of(0.0));
    for &term in INVERSE_FACTORIALS[..T::TERMS].iter().rev() {
        power = T::fma(simd, power, x, T::splat(simd, T::of(term)));
    }
    for _ in 0..T::HALVINGS {
        power = T::mul(simd, power, power);
    }
    power
}

/// Σ weight · ln value, for positive normal values.
#[inline(always)]
pub(super) fn weighted_logs<T: Real>(weights: &[T], values: &[T]) -> f64 {
    let mut terms = [0.0; 64];
    for (weights, values) in weights.chunks(terms.len()).zip(values.chunks(terms.len())) {
        for ((term, &weight), &value) in terms.iter_mut().zip(weights).zip(values) {
            *term += weight.into() * ln(value.into());
        }
    }
    terms.iter().sum()
}

/// The logarithm of a positive normal number. Unlike the standard one, it has no branch, so loops vectorize.
#[inline(always)]
pub(super) fn ln(x: f64) -> f64 {
    let exponent = (x.to_bits() as i64 - FRAC_1_SQRT_2.to_bits() as i64) >> 52;
    let mantissa = f64::from_bits((x.to_bits() as i64 - (exponent << 52)) as u64);
    let z = (mantissa - 1.0) / (mantissa + 1.0);
    let series = (0..9).rev().fold(0.0, |sum, n| sum * (z * z) + 2.0 / f64::from(2 * n + 1));
    f64::from(exponent as i32) * LN_2 + z * series
}

/// Zeroed numbers that start on a cache line, so that no vector straddles two.
pub(super) struct Aligned<T> {
    buffer: Vec<T>,
    start: usize,
}

impl<T: Real> Aligned<T> {
    /// The numbers in a cache line, which is also the widest vector.
    pub const LINE: usize = 64 / size_of::<T>();

    pub fn zeros(len: usize) -> Self {
        let mut buffer = vec![T::zeroed(); len + Self::LINE];
        let start = buffer.as_ptr().align_offset(64).min(Self::LINE);
        buffer.truncate(start + len);
        Self { buffer, start }
    }

    pub fn get(&self) -> &[T] {
        &self.buffer[self.start..]
    }

    pub fn get_mut(&mut self) -> &mut [T] {
        &mut self.buffer[self.start..]
    }
}

#[cfg(test)]
mod tests {
    use pulp::Scalar;

    use super::*;

    #[test]
    fn exp_and_ln_match_the_standard_library() {
        for x in (0..2300).map(|i| f64::from(i) * -0.1) {
            assert!((exp::<f64, _>(Scalar, x) / x.exp() - 1.0).abs() < 1e-10, "{x}");
            let single = f64::from(exp::<f32, _>(Scalar, x as f32));
            assert!((single / x.exp().max(f32::FLOOR) - 1.0).abs() < 1e-4, "{x}");
            for x in [x, 3.0 * x, -x] {
                assert!((ln(x.exp()) - x).abs() < 1e-14 * (1.0 + x.abs()), "{x}");
            }
        }
    }
}
