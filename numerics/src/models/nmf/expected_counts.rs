//! A model as EM sees it, and the ways to start one.

use std::ops::Range;

use itertools::Itertools;
use ndarray::{Array2, Axis, s};
use rand::Rng;
use rand_distr::Exp1;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::layout::Layout;

/// P(member, component): a row for each member of each dimension, a column for each component.
///
/// Within a dimension, a column is the component's profile times its weight. Only the first dimension's
/// totals are read as weights, so a tally need not be normalized.
pub(super) type ExpectedCounts = Array2<f64>;

/// A row of a row-major matrix as a slice, whose loops compile to far less than those of a view.
#[inline(always)]
pub(super) fn row(matrix: &Array2<f64>, index: usize) -> &[f64] {
    &matrix.as_slice().expect("row-major")[index * matrix.ncols()..][..matrix.ncols()]
}

#[inline(always)]
pub(super) fn row_mut(matrix: &mut Array2<f64>, index: usize) -> &mut [f64] {
    let columns = matrix.ncols();
    &mut matrix.as_slice_mut().expect("row-major")[index * columns..][..columns]
}

/// The listed columns, row-major.
pub(super) fn columns(matrix: &Array2<f64>, picked: &[usize]) -> Array2<f64> {
    Array2::from_shape_fn((matrix.nrows(), picked.len()), |(r, c)| matrix[[r, picked[c]]])
}

/// Each component's total over one dimension's `members`.
pub(super) fn totals(tally: &ExpectedCounts, members: &Range<usize>) -> Vec<f64> {
    tally.slice(s![members.clone(), ..]).sum_axis(Axis(0)).to_vec()
}

/// The components, heaviest first.
pub(super) fn by_weight(weights: &[f64]) -> Vec<usize> {
    (0..weights.len()).sorted_by(|&a, &b| weights[b].total_cmp(&weights[a])).collect()
}

/// The observed margins, shared among the components at random.
pub(super) fn random(layout: &Layout, components: usize, rng: &mut Xoshiro256PlusPlus) -> ExpectedCounts {
    let share = |(member, _)| layout.margins[member] * rng.sample::<f64, _>(Exp1);
    Array2::from_shape_fn((layout.margins.len(), components), share)
}

/// A model of more components, made by splitting the heaviest ones at random.
pub(super) fn split(
    layout: &Layout,
    tally: &ExpectedCounts,
    components: usize,
    rng: &mut Xoshiro256PlusPlus,
) -> ExpectedCounts {
    let parents =
        by_weight(&totals(tally, &layout.dimensions[0])).into_iter().cycle().take(components).collect_vec();
    let mut split = columns(tally, &parents);
    for (member, margin) in layout.margins.iter().enumerate() {
        let shares = row_mut(&mut split, member);
        for child in tally.ncols()..components {
            let parent = child % tally.ncols();
            shares[child] = shares[parent] * rng.random_range(0.25..0.75);
            shares[parent] -= shares[child];
        }
        // EM is slow to bring a member back to a component that has lost it.
        shares.iter_mut().for_each(|share| *share += 1e-3 * margin / components as f64);
    }
    split
}
