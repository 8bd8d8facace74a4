//! Fits a surface to a high quantile of the probes' errors.
//!
//! 1. Newton's method solves a smoothed quantile regression of the log errors, with a ridge on the effects.
//! 2. The effects are rounded to their steps.
//! 3. The level is set so that the intervals hold their share of the errors, by group and by query. Answers
//!    without `GROUP BY` get a level of their own.

use itertools::{Itertools, izip};
use statrs::statistics::Statistics;

use super::earlier::Deviation;
use super::probe::{Group, Probe};
use super::subject::COVERAGE;
use super::surface::{BASIS, Layout, Point, STEP, Shape, Surface, Term, dot};

/// A group counts as missed by uᵏ / (1 + uᵏ), where u is its error over its half-width. Each step has
/// its k, and the mean miss that goes with 96% coverage. Blunt steps go further, sharp ones end closer.
const STEPS: [(f64, f64, usize); 2] = [(2.0, 0.12, 4), (4.0, 0.06, 5)];
/// An error of this share of the half-width has the mean miss of the last steps. As the stand-in for an
/// inherited error, it leaves a surface as it was if nothing else changed.
const TYPICAL: f64 = 0.503;
/// The level is found to within this much of a logarithm.
const LEVEL_PRECISION: f64 = 1e-3;
/// Stands in for an error of 0, in units of the baseline.
const TINY: f64 = 1e-100;
/// Sweeps of coordinate descent in each step.
const SWEEPS: usize = 3;
/// The pull of each effect towards its prior. A group's pull is about a quarter.
const RIDGE: f64 = 10.0;
/// No sample counts for more than this many, so that one wild group cannot decide an effect.
const HEAVIEST: f64 = 150.0;

/// A group's error.
struct Sample {
    basis: [f64; BASIS],
    /// In units of the baseline.
    deviation: Deviation,
    /// The logarithm of its typical size.
    log_error: f64,
    log_baseline: f64,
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
    /// What the ridge pulls towards.
    prior: f64,
    ridge: f64,
    strata: Vec<(usize, f64)>,
}

/// `errors` gives, for a shape, the function from a group to its point and its error, if it has one.
/// Where they say little, effects stay those of the `prior`. With none at all, so does the whole surface.
/// With `favour_wide`, it fits best where the intervals are widest.
pub(super) fn fit<E>(
    probes: &[Probe],
    (layout, terms): (Layout, impl Fn(&Shape) -> Vec<Term>),
    prior: Option<&Surface>,
    favour_wide: bool,
    errors: impl Fn(&Shape) -> E,
) -> Surface
where
    E: Fn(&Group) -> Option<(Point, Deviation)>,
{
    let (sizes, mut strata) = strata(probes, prior, errors);
    if strata.is_empty() {
        return prior.cloned().unwrap_or_default();
    }
    let everywhere = (0..strata.len()).map(|stratum| (stratum, 1.0)).collect_vec();
    let common = |basis| Unknown {
        basis,
        ridge: if basis > 0 { RIDGE / 4.0 } else { 0.0 },
        strata: everywhere.clone(),
        ..Unknown::default()
    };
    let mut unknowns = (0..BASIS).map(common).collect_vec();
    let effect = Unknown { ridge: RIDGE, ..Unknown::default() };
    for (index, Stratum { shape, .. }) in strata.iter().enumerate() {
        for term in terms(shape) {
            unknowns.resize(unknowns.len().max(BASIS + term.effect + 1), effect.clone());
            unknowns[BASIS + term.effect].basis = term.basis;
            unknowns[BASIS + term.effect].strata.push((index, term.weight));
        }
    }

    if let Some(Surface { common, effects, .. }) = prior {
        unknowns.resize(unknowns.len().max(BASIS + effects.len()), effect);
        let values =
            common.map(f64::from).into_iter().chain(effects.iter().map(|&steps| f64::from(steps) * STEP));
        for (unknown, value) in izip!(&mut unknowns, values).skip(1) {
            unknown.prior = value;
            unknown.shift(value, &mut strata);
        }
    }

    let start = typical_shortfall(&strata);
    unknowns[0].shift(start, &mut strata);
    for (sharpness, miss, steps) in STEPS {
        for _ in 0..steps {
            let log_widths = samples(&strata).map(|(sample, log_width)| sample.log_baseline + log_width);
            let usual = favour_wide.then(|| log_widths.mean());
            strata.iter_mut().for_each(|stratum| stratum.expand(sharpness, miss, usual));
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
    let mut effects: Vec<i8> = unknowns[BASIS..].iter_mut().map(round).collect();
    let (lone, mut grouped): (Vec<_>, Vec<_>) =
        strata.into_iter().partition(|own| own.shape.grouped.is_empty());
    let of_lone = (!lone.is_empty()).then(|| shortfall(&lone));
    if grouped.is_empty() {
        grouped = lone;
    }
    let rise = shortfall(&grouped);
    unknowns[0].value += rise;
    if let Some((of_lone, steps)) = of_lone.zip(effects.get_mut(layout.lone_effect())) {
        *steps = steps.saturating_add(((of_lone - rise) / STEP).ceil() as i8);
    }
    Surface { layout, sizes, common: std::array::from_fn(|basis| unknowns[basis].value as f32), effects }
}

/// The range of the log sizes, and the strata that have samples.
fn strata<'a, E>(
    probes: &'a [Probe],
    prior: Option<&Surface>,
    errors: impl Fn(&Shape) -> E,
) -> ([f32; 2], Vec<Stratum<'a>>)
where
    E: Fn(&Group) -> Option<(Point, Deviation)>,
{
    let mut measured = vec![];
    for probes in probes.chunk_by(|a, b| a.shape == b.shape) {
        let (error, mut points) = (errors(&probes[0].shape), vec![]);
        for probe in probes {
            let weights = [1.0, probe.shown].map(|weight| weight / probe.groups.len() as f64);
            let errors = probe.groups.iter().filter_map(&error);
            let errors = errors.map(|(point, error)| (point, error.in_units_of(point.baseline), weights));
            points.extend(errors.filter(|(_, error, _)| error.given(1.0).is_finite()));
        }
        measured.push((&probes[0].shape, points));
    }
    measured.retain(|(_, points)| !points.is_empty());
    let sizes = measured.iter().flat_map(|(_, points)| points).map(|(point, ..)| point.size);
    let sizes =
        sizes.chain(prior.into_iter().flat_map(|surface| surface.sizes.map(|size| f64::from(size).exp())));
    let sizes =
        sizes.minmax().into_option().map_or([0.0; 2], |(low, high)| [low.ln() as f32, high.ln() as f32]);
    let sample = |(point, deviation, weights): (Point, Deviation, _)| {
        let log_error = deviation.given(TYPICAL).max(TINY).ln();
        Sample { basis: point.basis(sizes), deviation, log_error, log_baseline: point.baseline.ln(), weights }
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

/// A start for the level: what it must rise by to be above most of the typical errors.
fn typical_shortfall(strata: &[Stratum]) -> f64 {
    let mut excesses = samples(strata).map(|(sample, log_width)| sample.log_error - log_width).collect_vec();
    let rank = (COVERAGE * excesses.len() as f64) as usize;
    *excesses.select_nth_unstable_by(rank, f64::total_cmp).1
}

/// How much the level must rise to cover enough of the samples under each weighting.
fn shortfall(strata: &[Stratum]) -> f64 {
    let samples = samples(strata)
        .map(|(s, log_width)| (s.deviation.in_units_of(log_width.exp()), s.weights))
        .collect_vec();
    let covers = |rise: f64| {
        let (width, mut slack) = (rise.exp(), [0.0; 2]);
        for (deviation, weights) in &samples {
            let spare = 1.0 - COVERAGE - deviation.chance_above(width);
            izip!(&mut slack, weights).for_each(|(slack, weight)| *slack += weight * spare);
        }
        slack.iter().all(|&slack| slack >= 0.0)
    };
    let (mut low, mut high) = (-1.0_f64, 1.0);
    while !covers(high) && high < -TINY.ln() {
        (low, high) = (high, 2.0 * high);
    }
    while high - low > LEVEL_PRECISION {
        let middle = low.midpoint(high);
        *if covers(middle) { &mut high } else { &mut low } = middle;
    }
    // The margin keeps errors that tie with the quantile inside, once the coefficients are rounded to f32.
    high + LEVEL_PRECISION / 8.0
}

/// Each sample, and the logarithm of its half-width so far.
fn samples<'a>(strata: &'a [Stratum]) -> impl Iterator<Item = (&'a Sample, f64)> {
    strata
        .iter()
        .flat_map(|stratum| stratum.samples.iter().map(|s| (s, dot(&stratum.coefficients, &s.basis))))
}

impl Stratum<'_> {
    /// Samples count in proportion to their half-widths, above one whose logarithm is `usual`.
    fn expand(&mut self, sharpness: f64, allowed: f64, usual: Option<f64>) {
        (self.descent, self.curvature) = Default::default();
        for Sample { basis, log_error, log_baseline, .. } in &self.samples {
            let log_width = dot(&self.coefficients, basis);
            let miss = 1.0 / (1.0 + (sharpness * (log_width - log_error)).exp());
            let weight =
                usual.map_or(1.0, |usual| (log_width + log_baseline - usual).exp().clamp(1.0, HEAVIEST));
            // Above the true curvature, which vanishes far from the quantile. No step then passes 2 / k.
            let curvature = weight * sharpness * (miss + allowed) / 2.0;
            for (descent, row, value) in izip!(&mut self.descent, &mut self.curvature, basis) {
                *descent += weight * (miss - allowed) * value;
                izip!(row, basis).for_each(|(entry, other)| *entry += curvature * value * other);
            }
        }
    }
}

impl Unknown {
    fn descend(&mut self, strata: &mut [Stratum]) {
        let (mut descent, mut curvature) = (self.ridge * (self.prior - self.value), self.ridge);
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
