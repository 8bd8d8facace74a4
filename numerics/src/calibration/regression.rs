//! Fits a surface to a high quantile of the probes' errors.
//!
//! 1. Newton's method solves a smoothed quantile regression of the log errors, with a ridge on the effects.
//! 2. The effects are rounded to their steps.
//! 3. The level is set so that the intervals hold their share of the errors, by group and by query.

use itertools::{Itertools, izip};

use super::probe::{Group, Probe, Shape};
use super::surface::{BASIS, Layout, Point, STEP, Surface, dot};

/// The share of the probes' groups to cover. It is above 95% since the surface was fitted to them.
const COVERAGE: f64 = 0.96;
/// A group counts as missed by uᵏ / (1 + uᵏ), where u is its error over its half-width. Each step has
/// its k, and the mean miss that goes with 96% coverage. Blunt steps go further, sharp ones end closer.
const STEPS: [(f64, f64, usize); 2] = [(2.0, 0.12, 4), (4.0, 0.06, 5)];
/// Sweeps of coordinate descent in each step.
const SWEEPS: usize = 3;
/// The pull of each effect towards 0. A group's pull is about a quarter.
const RIDGE: f64 = 10.0;

/// A group's error.
struct Sample {
    basis: [f64; BASIS],
    /// The logarithm of the error over the baseline.
    log_error: f64,
    /// Its weight if all queries count the same, and if all groups do.
    weights: [f64; 2],
}

/// The samples of one shape, and the loss as a quadratic in that shape's coefficients.
struct Stratum<'a> {
    shape: &'a Shape,
    samples: Vec<Sample>,
    coefficients: [f64; BASIS],
    descent: [f64; BASIS],
    curvature: [[f64; BASIS]; BASIS],
}

/// A common coefficient or an effect, and its weight in the strata that it applies to.
#[derive(Clone, Default)]
struct Unknown {
    value: f64,
    basis: usize,
    ridge: f64,
    strata: Vec<(usize, f64)>,
}

/// `errors` gives, for a shape, the function from a group to its point and its absolute error, if it has one.
/// With no errors at all, the surface is the baseline.
pub(super) fn fit<E>(probes: &[Probe], layout: Layout, errors: impl Fn(&Shape) -> E) -> Surface
where
    E: Fn(&Group) -> Option<(Point, f64)>,
{
    let (sizes, mut strata) = strata(probes, errors);
    if strata.is_empty() {
        return Surface::default();
    }
    let everywhere = (0..strata.len()).map(|stratum| (stratum, 1.0)).collect_vec();
    let common = |basis| Unknown {
        basis,
        ridge: if basis > 0 { RIDGE / 4.0 } else { 0.0 },
        strata: everywhere.clone(),
        value: 0.0,
    };
    let mut unknowns = (0..BASIS).map(common).collect_vec();
    for (index, Stratum { shape, .. }) in strata.iter().enumerate() {
        for term in layout.terms(&shape.grouped, &shape.filtered) {
            unknowns.resize(
                unknowns.len().max(BASIS + term.effect + 1),
                Unknown { ridge: RIDGE, ..Unknown::default() },
            );
            unknowns[BASIS + term.effect].basis = term.basis;
            unknowns[BASIS + term.effect].strata.push((index, term.weight));
        }
    }

    let start = shortfall(&strata);
    unknowns[0].shift(start, &mut strata);
    for (sharpness, miss, steps) in STEPS {
        for _ in 0..steps {
            strata.iter_mut().for_each(|stratum| stratum.expand(sharpness, miss));
            for _ in 0..SWEEPS {
                unknowns.iter_mut().for_each(|unknown| unknown.descend(&mut strata));
            }
        }
    }
    let round = |unknown: &mut Unknown| {
        let steps = (unknown.value / STEP).round() as i8;
        unknown.shift(f64::from(steps) * STEP - unknown.value, &mut strata);
        steps
    };
    let effects = unknowns[BASIS..].iter_mut().map(round).collect();
    unknowns[0].value += shortfall(&strata);
    Surface { layout, sizes, common: std::array::from_fn(|basis| unknowns[basis].value as f32), effects }
}

/// The range of the log sizes, and the strata that have samples.
fn strata<E>(probes: &[Probe], errors: impl Fn(&Shape) -> E) -> ([f32; 2], Vec<Stratum<'_>>)
where
    E: Fn(&Group) -> Option<(Point, f64)>,
{
    let mut measured = vec![];
    for probes in probes.chunk_by(|a, b| a.shape == b.shape) {
        let (error, mut points) = (errors(&probes[0].shape), vec![]);
        for probe in probes {
            let weights = [1.0, probe.shown].map(|weight| weight / probe.groups.len() as f64);
            let errors = probe.groups.iter().filter_map(&error);
            let usable = errors.filter(|(point, error)| (error / point.baseline).is_finite());
            points.extend(usable.map(|(point, error)| (point, error, weights)));
        }
        measured.push((&probes[0].shape, points));
    }
    measured.retain(|(_, points)| !points.is_empty());
    let sizes = measured.iter().flat_map(|(_, points)| points).map(|(point, ..)| point.size);
    let sizes =
        sizes.minmax().into_option().map_or([0.0; 2], |(low, high)| [low.ln() as f32, high.ln() as f32]);
    let sample = |(point, error, weights): (Point, f64, _)| {
        let log_error = (error / point.baseline).max(f64::MIN_POSITIVE).ln();
        Sample { basis: point.basis(sizes), log_error, weights }
    };
    let stratum = |(shape, points): (_, Vec<_>)| Stratum {
        shape,
        samples: points.into_iter().map(sample).collect(),
        coefficients: [0.0; BASIS],
        descent: [0.0; BASIS],
        curvature: [[0.0; BASIS]; BASIS],
    };
    (sizes, measured.into_iter().map(stratum).collect())
}

/// How much the level must rise to cover enough of the samples under both weightings.
fn shortfall(strata: &[Stratum]) -> f64 {
    let mut excesses = vec![];
    for Stratum { samples, coefficients, .. } in strata {
        excesses.extend(samples.iter().map(|s| (s.log_error - dot(coefficients, &s.basis), s.weights)));
    }
    let allowed =
        |weighting: usize| (1.0 - COVERAGE) * excesses.iter().map(|(_, w)| w[weighting]).sum::<f64>();
    let mut allowed = [allowed(0), allowed(1)];
    excesses.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    let first_covered = excesses.iter().find(|(_, weights)| {
        izip!(&mut allowed, weights).for_each(|(allowed, weight)| *allowed -= weight);
        allowed.iter().any(|&allowed| allowed < 0.0)
    });
    // The margin keeps errors that tie with the quantile inside, after the coefficients are rounded to f32.
    first_covered.map_or(0.0, |(excess, _)| excess + 1e-3)
}

impl Stratum<'_> {
    fn expand(&mut self, sharpness: f64, allowed: f64) {
        (self.descent, self.curvature) = Default::default();
        for Sample { basis, log_error, .. } in &self.samples {
            let miss = 1.0 / (1.0 + (sharpness * (dot(&self.coefficients, basis) - log_error)).exp());
            // Above the true curvature, which vanishes far from the quantile. No step then passes 2 / k.
            let curvature = sharpness * (miss + allowed) / 2.0;
            for (descent, row, value) in izip!(&mut self.descent, &mut self.curvature, basis) {
                *descent += (miss - allowed) * value;
                izip!(row, basis).for_each(|(entry, other)| *entry += curvature * value * other);
            }
        }
    }
}

impl Unknown {
    fn descend(&mut self, strata: &mut [Stratum]) {
        let (mut descent, mut curvature) = (-self.ridge * self.value, self.ridge);
        for &(stratum, weight) in &self.strata {
            descent += weight * strata[stratum].descent[self.basis];
            curvature += weight * weight * strata[stratum].curvature[self.basis][self.basis];
        }
        self.shift(descent / curvature, strata);
    }

    fn shift(&mut self, change: f64, strata: &mut [Stratum]) {
        self.value += change;
        for &(stratum, weight) in &self.strata {
            let Stratum { coefficients, descent, curvature, .. } = &mut strata[stratum];
            coefficients[self.basis] += weight * change;
            izip!(descent, &curvature[self.basis]).for_each(|(descent, c)| *descent -= weight * change * c);
        }
    }
}
