//! Turns the end of a climb into a model that keeps its promises.
//!
//! 1. Negligible probabilities become zeros.
//! 2. A last EM step in double precision shares out each cell's facts in full, so one-way margins are exact.
//! 3. Each measure's counts and sums are shared out in the same proportions, so their margins are exact too.
//! 4. A large model is rounded, to make its file small.

use ndarray::{Array2, ArrayView1, Zip, s};

use super::expected_counts::{self, ExpectedCounts, row_mut};
use super::kernel::Kernel;
use super::layout::Layout;
use super::model::{Effects, Factors, Nmf};
use crate::base::float::ratio;
use crate::table::{Cells, Link};
use crate::{Control, Result};

/// A component that holds less than this part of a member's lightest cell loses the member.
const NEGLIGIBLE: f64 = 1e-3;
/// What the kernel's floor leaves in place of a zero is far below this part, and the margins' precision far above.
const RESIDUE: f64 = 1e-20;
/// A model of more entries than this is rounded, for a G² that is higher by about this part.
pub(super) const UNROUNDED: usize = 1000;
pub(super) const ROUNDING_LOSS: f64 = 2e-5;

/// The finished model, and its log-likelihood per fact.
pub(super) fn finish(
    cells: &Cells,
    layout: &Layout,
    model: ExpectedCounts,
    control: &Control,
) -> Result<(Nmf, f64)> {
    let (model, mut shares, before) = last_step(cells, layout, model, control)?;
    let mut model = model.heaviest_first();
    if shares.len() > UNROUNDED {
        model.round(ROUNDING_LOSS * layout.deviance(before) * cells.total());
        for (profile, members) in model.facts.profiles.iter().zip(&layout.dimensions) {
            shares.slice_mut(s![members.clone(), ..]).assign(&(profile * &ArrayView1::from(model.weights())));
        }
    }
    let (_, log_likelihood) = Kernel::<f64>::new(layout, &shares, control).share_out(&layout.shares)?;
    Ok((model, log_likelihood))
}

/// The unrounded model, its shares, and the log-likelihood per fact before the step.
pub(super) fn last_step(
    cells: &Cells,
    layout: &Layout,
    mut model: ExpectedCounts,
    control: &Control,
) -> Result<(Nmf, ExpectedCounts, f64)> {
    let total = cells.total();
    let lightest = lightest_cells(cells, layout);
    // Some component holds 1 / M of any cell, and so keeps all its members.
    let negligible = NEGLIGIBLE.min(0.5 / model.ncols() as f64);
    prune(&mut model, &lightest, negligible / total);
    let kernel = Kernel::<f64>::new(layout, &model, control);
    drop(model);
    let (mut shares, before) = kernel.share_out(&layout.shares)?;
    prune(&mut shares, &lightest, RESIDUE / total);

    // The parts of a column's values, in units of the largest so that nothing overflows; and that unit.
    let share_out = |values: &[f64]| -> Result<(ExpectedCounts, f64)> {
        let unit = values.iter().fold(f64::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
        let (mut parts, _) = kernel.share_out(&layout.arrange(values, unit))?;
        Zip::from(&mut parts).and(&shares).for_each(|part, &share| *part *= f64::from(share > 0.0));
        Ok((parts, unit))
    };
    let effects = |measure: usize| -> Result<Effects> {
        let counts = cells.has_nulls(measure).then(|| share_out(cells.count(measure))).transpose()?;
        let (base, base_unit) = counts.as_ref().map_or((&shares, total), |(counts, unit)| (counts, *unit));
        let (sums, unit) = share_out(cells.sum(measure))?;
        let mean = |sum: f64, count: f64| if count > 0.0 { sum / count * (unit / base_unit) } else { 0.0 };
        let [sum_totals, base_totals] =
            [&sums, base].map(|tally| expected_counts::totals(tally, &layout.dimensions[0]));
        let means: Vec<f64> = sum_totals.into_iter().zip(base_totals).map(|(s, c)| mean(s, c)).collect();
        let offset =
            |at: (usize, usize)| if base[at] > 0.0 { mean(sums[at], base[at]) - means[at.1] } else { 0.0 };
        let offsets = Array2::from_shape_fn(sums.dim(), offset);
        let counts = counts.as_ref().map(|(counts, unit)| factors(layout, counts, *unit));
        let link = Link::of(cells.sum(measure));
        Ok(Effects { link, counts, means, offsets: by_dimension(layout, &offsets).collect() })
    };
    let measures = (0..cells.measures()).map(effects).collect::<Result<_>>()?;
    drop(kernel);

    let model = Nmf { facts: Factors { total, ..factors(layout, &shares, total) }, measures };
    Ok((model, shares, before))
}

/// The facts of each member's lightest cell; 0 if it has none.
fn lightest_cells(cells: &Cells, layout: &Layout) -> Vec<f64> {
    let mut lightest = vec![f64::INFINITY; layout.margins.len()];
    for (codes, members) in cells.codes.iter().zip(&layout.dimensions) {
        let lightest = &mut lightest[members.clone()];
        for (&code, &facts) in codes.iter().zip(&cells.facts) {
            if facts < lightest[code as usize] {
                lightest[code as usize] = facts;
            }
        }
    }
    lightest.into_iter().map(|facts| if facts.is_finite() { facts } else { 0.0 }).collect()
}

fn prune(model: &mut ExpectedCounts, lightest: &[f64], share_per_fact: f64) {
    for (member, lightest) in lightest.iter().enumerate() {
        let negligible =
            row_mut(model, member).iter_mut().filter(|share| **share < lightest * share_per_fact);
        negligible.for_each(|share| *share = 0.0);
    }
}

fn by_dimension(layout: &Layout, matrix: &Array2<f64>) -> impl Iterator<Item = Array2<f64>> {
    layout.dimensions.iter().map(|members| matrix.slice(s![members.clone(), ..]).to_owned())
}

fn factors(layout: &Layout, tally: &ExpectedCounts, unit: f64) -> Factors {
    let weights = expected_counts::totals(tally, &layout.dimensions[0]);
    let total: f64 = weights.iter().sum();
    let normalize = |(mut profile, members): (Array2<f64>, _)| {
        Zip::from(&mut profile)
            .and_broadcast(&expected_counts::totals(tally, members))
            .for_each(|p, &t| *p = ratio(*p, t));
        profile
    };
    Factors {
        total: total * unit,
        weights: weights.iter().map(|&weight| ratio(weight, total)).collect(),
        profiles: by_dimension(layout, tally).zip(&layout.dimensions).map(normalize).collect(),
    }
}
