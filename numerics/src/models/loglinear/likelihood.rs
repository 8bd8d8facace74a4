//! The sums that a log-likelihood is made of.

use itertools::izip;

/// Σ x ln y, over the positive x.
pub(super) fn x_ln_y(x: &[f64], y: &[f64]) -> f64 {
    izip!(x, y).filter(|(x, _)| **x > 0.0).map(|(x, y)| x * y.ln()).sum()
}

/// Σ x ln x. Most cells hold a few whole facts, so those are tallied and share their logarithms.
pub(super) fn x_ln_x(values: &[f64]) -> f64 {
    let (mut tally, mut sum) = ([0_usize; 256], 0.0);
    for &x in values {
        if f64::from(x as u8) == x {
            tally[usize::from(x as u8)] += 1;
        } else {
            sum += x * x.ln();
        }
    }
    let small = izip!(0_u32.., tally).skip(2).filter(|&(_, count)| count > 0);
    sum + small.map(|(x, count)| count as f64 * f64::from(x) * f64::from(x).ln()).sum::<f64>()
}
