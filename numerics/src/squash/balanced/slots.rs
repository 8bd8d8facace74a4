//! Each candidate's chance to be picked, and groups of similar candidates of which exactly one is.

use itertools::{Itertools, izip};

use super::histograms::Binned;
use crate::squash::rows::mean_and_variance;

/// Rare kinds of row get about this many points for each function that depends on them alone. With fewer,
/// their means would lie outside what the points span; with more, the weights are needlessly uneven.
const POINTS_PER_LEVERAGE: f64 = 3.0;
/// Short of points, leverage claims only this share of them, but never less than one for each function.
const LEVERAGE_SHARE: f64 = 0.6;
/// Rows are grouped by their weights before anything else: a factor of e counts as this many deviations.
const WEIGHT_DISTANCE: f64 = 3.0;

/// Chances that add up to `points`. They follow the rows' `shares` of the table, except that no row's is less
/// than a multiple of its `leverages`, which are at most 1.
pub(super) fn chances(shares: &[f64], leverages: &[f64], points: usize) -> Vec<f64> {
    let affordable = points as f64 / leverages.iter().sum::<f64>();
    let multiple =
        (LEVERAGE_SHARE * affordable).clamp(1.0, POINTS_PER_LEVERAGE).min(LEVERAGE_SHARE.sqrt() * affordable);
    let chances =
        |rate: f64| izip!(shares, leverages).map(move |(s, l)| (rate * s).max(multiple * l).min(1.0));
    // The rate is sought by bisection of its logarithm, since weights may span many orders of size.
    let (mut low, mut high) = (-20.0_f64, 700.0);
    for _ in 0..60 {
        let middle = (low + high) / 2.0;
        *if chances(middle.exp()).sum::<f64>() > points as f64 { &mut high } else { &mut low } = middle;
    }
    chances(low.exp()).collect()
}

/// Deals the rows into at most `points` slots whose `chances` add up to about 1, by a k-d tree on the ranks
/// of the first `columns` bins. A row that is certain has a slot to itself.
pub(super) fn deal(
    binned: &Binned,
    columns: usize,
    chances: &[f64],
    weights: &[f64],
    points: usize,
) -> Vec<Vec<usize>> {
    let (certain, mut open): (Vec<usize>, Vec<usize>) =
        (0..chances.len()).partition(|&row| chances[row] >= 1.0);
    let mut axes = (0..columns).map(|column| ranks(binned, column, chances)).collect_vec();
    axes.push(weights.iter().map(|weight| WEIGHT_DISTANCE * weight.ln()).collect());
    let mut slots = certain.into_iter().map(|row| vec![row]).collect_vec();
    let count = points.saturating_sub(slots.len()).min(open.len());
    if count > 0 {
        divide(&axes, chances, &mut open, count, &mut slots);
    }
    slots
}

/// The midrank of each row's bin, standardized.
fn ranks(binned: &Binned, column: usize, chances: &[f64]) -> Vec<f64> {
    let bin = |row: usize| usize::from(binned.row(row)[column]);
    let mut totals = [0.0; 1 << u8::BITS];
    chances.iter().enumerate().for_each(|(row, chance)| totals[bin(row)] += chance);
    let midrank =
        |below: &mut f64, &total: &f64| Some(std::mem::replace(below, *below + total) + total / 2.0);
    let midranks = totals.iter().scan(0.0, midrank).collect_vec();
    let deviation = mean_and_variance(izip!(midranks.iter().copied(), totals)).1.sqrt().max(1.0);
    (0..chances.len()).map(|row| midranks[bin(row)] / deviation).collect()
}

/// Halves `rows` along their widest axis until they fill `count` slots.
fn divide(axes: &[Vec<f64>], chances: &[f64], rows: &mut [usize], count: usize, slots: &mut Vec<Vec<usize>>) {
    if count == 1 {
        slots.push(rows.to_vec());
        return;
    }
    let variances =
        axes.iter().map(|axis| mean_and_variance(rows.iter().map(|&row| (axis[row], chances[row]))).1);
    let widest = &axes[variances.position_max_by(f64::total_cmp).unwrap_or(0)];
    rows.sort_by(|&a, &b| widest[a].total_cmp(&widest[b]));

    // The cut goes between two values, near their mean, and then to the nearest whole number of slots.
    let mean = mean_and_variance(rows.iter().map(|&row| (widest[row], chances[row]))).0;
    let total: f64 = rows.iter().map(|&row| chances[row]).sum();
    let below: f64 = rows.iter().filter(|&&row| widest[row] <= mean).map(|&row| chances[row]).sum();
    let share = if below < total { below / total } else { 0.5 };
    let left = ((share * count as f64).round() as usize)
        .clamp(count.div_ceil(LOPSIDED), count - count.div_ceil(LOPSIDED));
    let mut missing = total * left as f64 / count as f64;
    let wanted = rows.iter().take_while(|&&row| {
        missing -= chances[row];
        missing > -chances[row] / 2.0
    });
    let middle = wanted.count().clamp(left, rows.len() - (count - left));
    let (lower, upper) = rows.split_at_mut(middle);
    divide(axes, chances, lower, left, slots);
    divide(axes, chances, upper, count - left, slots);
}

/// No side of a cut has less than one part in this many, which bounds the depth of the tree.
const LOPSIDED: usize = 16;
