//! Adds cells to a model without the cells that it was fitted to: incremental EM (Neal and Hinton, 1998).
//!
//! 1. The model's shares of each member among the components stand in for the earlier cells, and stay fixed.
//! 2. EM shares out the added cells under the model of both, which teaches it the new members.
//! 3. The two sets of shares add up, and so do the measures' sums. One-way margins stay exact.

use itertools::izip;
use ndarray::{Array1, Array2, s};

use super::expected_counts::ExpectedCounts;
use super::finish::{ROUNDING_LOSS, UNROUNDED, last_step};
use super::kernel::Kernel;
use super::layout::Layout;
use super::model::{Effects, Factors, Nmf};
use super::options::Options;
use crate::base::float::ratio;
use crate::selection::Fitted;
use crate::table::Cells;
use crate::{Control, Result};

/// The part of a member's added facts that each component starts with, by weight, so that it can win more.
const OPENING: f64 = 0.01;
/// The gain in log-likelihood per fact of the whole cube at which EM stops.
const TOLERANCE: f64 = 5e-4;
const USUAL_ITERATIONS: f64 = 8.0;
const MAX_ITERATIONS: usize = 200;

/// The model of its own cells and of `added`, without a description, a likelihood or G².
///
/// A `shrink` function replaces the usual fine rounding. The components are still in their earlier order then.
pub(crate) fn update(
    model: &Nmf,
    added: &Cells,
    max_parameters: usize,
    shrink: Option<impl FnOnce(&Nmf) -> Result<Nmf>>,
    control: &Control,
) -> Result<Fitted<Nmf>> {
    added.validate()?;
    Options { max_parameters, ..Default::default() }.most_components(added, model.components())?;
    // EM usually takes few iterations here, so the steps around it count for much.
    let layout = Layout::new(added, &control.part(0.2))?;
    let (both, converged) = climb(&model.facts, added.total(), &layout, &control.part(0.5))?;
    let (later, shares, log_likelihood) = last_step(added, &layout, both, &control.part(0.3))?;
    let mut model = merge(model, &later);
    if let Some(shrink) = shrink {
        model = shrink(&model)?;
    } else if shares.len() > UNROUNDED {
        // A few added cells are far from any model, which says nothing of the whole cube's G².
        model.round(ROUNDING_LOSS * layout.deviance(log_likelihood).min(1.0) * model.facts.total);
    }
    let model = model.heaviest_first();
    let (parameters, nonzero_parameters) =
        (layout.parameters(model.components()), model.nonzero_parameters());
    Ok(Fitted { nonzero_parameters, converged, ..Fitted::new(model, parameters) })
}

/// The shares of the earlier and the added facts together, in units of the `added` ones; and whether EM converged.
fn climb(
    earlier: &Factors,
    added: f64,
    layout: &Layout,
    control: &Control,
) -> Result<(ExpectedCounts, bool)> {
    let mut fixed = ExpectedCounts::zeros((layout.margins.len(), earlier.weights.len()));
    for (dimension, members) in layout.dimensions.iter().enumerate() {
        fixed.slice_mut(s![members.clone(), ..]).assign(&(earlier.tally(dimension, members.len()) / added));
    }
    let opening = |(member, m): (usize, usize)| OPENING * layout.margins[member] * earlier.weights[m];
    let mut both = &fixed + &ExpectedCounts::from_shape_fn(fixed.dim(), opening);
    let mut previous = f64::NEG_INFINITY;
    for _ in 0..MAX_ITERATIONS {
        let (later, log_likelihood) =
            Kernel::new(layout, &both, control).share_out(layout.single_shares())?;
        control.advance((1.0 - control.done()) / USUAL_ITERATIONS);
        both = later + &fixed;
        if (log_likelihood - previous) * added / (added + earlier.total) <= TOLERANCE {
            return Ok((both, true));
        }
        previous = log_likelihood;
    }
    Ok((both, false))
}

impl Factors {
    fn totals(&self) -> Array1<f64> {
        self.weights.iter().map(|weight| weight * self.total).collect()
    }

    /// The count of each member in each component, with rows of zeros up to `members`.
    fn tally(&self, dimension: usize, members: usize) -> Array2<f64> {
        padded(&self.profiles[dimension], members) * self.totals()
    }
}

fn padded(matrix: &Array2<f64>, rows: usize) -> Array2<f64> {
    let mut padded = Array2::zeros((rows, matrix.ncols()));
    padded.slice_mut(s![..matrix.nrows(), ..]).assign(matrix);
    padded
}

/// Adds up two models, component by component. The later one has all the members.
fn merge(earlier: &Nmf, later: &Nmf) -> Nmf {
    let effects = |(first, second): (&Effects, &Effects)| {
        let counts =
            [(first, earlier), (second, later)].map(|(e, nmf)| e.counts.as_ref().unwrap_or(&nmf.facts));
        let has_nulls = first.counts.is_some() || second.counts.is_some();
        let (means, offsets) = merge_averages([first, second], counts);
        Effects {
            counts: has_nulls.then(|| merge_factors(counts)),
            means,
            offsets,
            link: first.link.and(second.link),
        }
    };
    Nmf {
        facts: merge_factors([&earlier.facts, &later.facts]),
        measures: izip!(&earlier.measures, &later.measures).map(effects).collect(),
    }
}

fn merge_factors([earlier, later]: [&Factors; 2]) -> Factors {
    let totals = earlier.totals() + later.totals();
    let profile = |(dimension, profile): (usize, &Array2<f64>)| {
        let mut both = earlier.tally(dimension, profile.nrows()) + later.tally(dimension, profile.nrows());
        both.zip_mut_with(&totals, |count, &total| *count = ratio(*count, total));
        both
    };
    let total = totals.sum();
    Factors {
        total,
        weights: totals.iter().map(|&part| ratio(part, total)).collect(),
        profiles: later.profiles.iter().enumerate().map(profile).collect(),
    }
}

/// The means and offsets of two models' sums together.
fn merge_averages(effects: [&Effects; 2], counts: [&Factors; 2]) -> (Vec<f64>, Vec<Array2<f64>>) {
    let own_means = effects.map(|effects| Array1::from(effects.means.clone()));
    let [earlier, later] = counts.map(Factors::totals);
    let mut means = &earlier * &own_means[0] + &later * &own_means[1];
    means.zip_mut_with(&(earlier + later), |sum, &count| *sum = ratio(*sum, count));
    let offsets = |(dimension, profile): (usize, &Array2<f64>)| {
        let members = profile.nrows();
        let [earlier, later] = counts.map(|counts| counts.tally(dimension, members));
        let [first, second] =
            [0, 1].map(|i| padded(&effects[i].offsets[dimension], members) + (&own_means[i] - &means));
        let mut offsets = first * &earlier + second * &later;
        offsets.zip_mut_with(&(earlier + later), |sum, &count| *sum = ratio(*sum, count));
        offsets
    };
    (means.to_vec(), counts[1].profiles.iter().enumerate().map(offsets).collect())
}
