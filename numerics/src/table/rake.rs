//! Raking: adjusts the rows of one table until its groups have given totals.
//!
//! The file format predicts margins this way, so the order of these operations is part of it.

use itertools::{Itertools, izip};

use super::group_ids::GroupIds;
use crate::base::float::ratio;

/// A grouping of a table's rows, and the total that each group should have.
pub(crate) struct Target<'a> {
    pub groups: &'a GroupIds,
    pub totals: Vec<f64>,
}

/// Iterative proportional fitting: scales the groups of each target in turn.
pub(crate) fn scale(values: &mut [f64], targets: &[Target], sweeps: usize) {
    for Target { groups, totals } in targets.iter().cycle().take(sweeps * targets.len()) {
        let ratios = izip!(totals, groups.sum(values)).map(|(&total, sum)| ratio(total, sum)).collect_vec();
        izip!(&mut *values, &groups.of_row).for_each(|(x, &group)| *x *= ratios[group as usize]);
    }
}

/// Backfitting: shifts the means of each target's groups in turn. `sums` are of `counts` values each.
pub(crate) fn shift(sums: &mut [f64], counts: &[f64], targets: &[Target], sweeps: usize) {
    let sizes = targets.iter().map(|target| target.groups.sum(counts)).collect_vec();
    for (Target { groups, totals }, sizes) in izip!(targets, &sizes).cycle().take(sweeps * targets.len()) {
        let shifts = izip!(totals, groups.sum(sums), sizes)
            .map(|(total, sum, &n)| ratio(total - sum, n))
            .collect_vec();
        izip!(&mut *sums, counts, &groups.of_row).for_each(|(x, n, &group)| *x += n * shifts[group as usize]);
    }
}
