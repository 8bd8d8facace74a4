//! From surfaces to the half-widths of counts, sums and averages.

use super::probe::SHOWN;
use super::surface::{Curve, Point, Shape, Surface};

/// What an interval is around. All but the facts are of a measure.
#[derive(Debug, Clone, Copy)]
pub(super) enum Statistic {
    Facts,
    Count(usize),
    Sum(usize),
    Average(usize),
}

/// A count, and the sum of the values counted.
pub(super) type Totals = [f64; 2];

impl Statistic {
    pub fn measure(self) -> Option<usize> {
        match self {
            Self::Facts => None,
            Self::Count(measure) | Self::Sum(measure) | Self::Average(measure) => Some(measure),
        }
    }

    /// The same statistic of measure 0.
    pub fn of_first(self) -> Self {
        match self {
            Self::Facts => Self::Facts,
            Self::Count(_) => Self::Count(0),
            Self::Sum(_) => Self::Sum(0),
            Self::Average(_) => Self::Average(0),
        }
    }

    /// Its totals among a group's facts, counts and sums.
    pub fn totals(self, columns: &[f64]) -> Totals {
        self.measure()
            .map_or([columns[0], 0.0], |measure| [columns[1 + 2 * measure], columns[2 + 2 * measure]])
    }

    pub fn value(self, [count, sum]: Totals) -> Option<f64> {
        match self {
            Self::Facts | Self::Count(_) => Some(count),
            Self::Sum(_) => Some(sum),
            Self::Average(_) => (count > 0.0).then(|| sum / count),
        }
    }
}

/// A cube's surfaces, or their curves for one shape of query.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Bars<S> {
    pub facts: S,
    /// Whether all observed counts are whole numbers.
    pub whole: bool,
    pub measures: Vec<MeasureBars<S>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct MeasureBars<S> {
    /// `None` if the measure has no NULLs.
    pub count: Option<S>,
    pub average: S,
    pub sum: S,
    /// The usual size of an average.
    pub unit: f64,
    /// Whether all observed sums are whole numbers.
    pub whole: bool,
}

impl<S> Bars<S> {
    fn measure(&self, statistic: Statistic) -> Option<&MeasureBars<S>> {
        self.measures.get(statistic.measure()?)
    }

    pub(super) fn of(&self, statistic: Statistic) -> &S {
        match (statistic, self.measure(statistic)) {
            (Statistic::Sum(_), Some(bars)) => &bars.sum,
            (Statistic::Average(_), Some(bars)) => &bars.average,
            (_, bars) => bars.and_then(|bars| bars.count.as_ref()).unwrap_or(&self.facts),
        }
    }
}

impl Bars<Surface> {
    /// Leaves out all measures but the statistic's.
    pub(super) fn only(&self, statistic: Statistic) -> Self {
        let measures = self.measure(statistic).into_iter().cloned().collect();
        Self { facts: self.facts.clone(), whole: self.whole, measures }
    }

    pub(super) fn curves(&self, shape: &Shape) -> Bars<Curve> {
        let measure = |(m, bars): (usize, &MeasureBars<Surface>)| MeasureBars {
            count: bars.count.as_ref().map(|count| count.curve(shape, Some(m))),
            average: bars.average.curve(shape, Some(m)),
            sum: bars.sum.curve(shape, Some(m)),
            unit: bars.unit,
            whole: bars.whole,
        };
        Bars {
            facts: self.facts.curve(shape, None),
            whole: self.whole,
            measures: self.measures.iter().enumerate().map(measure).collect(),
        }
    }
}

impl Bars<Curve> {
    /// Around the unrounded estimate.
    pub(super) fn half_width(&self, statistic: Statistic, totals: Totals) -> f64 {
        self.of(statistic).half_width(self.point(statistic, totals))
    }

    pub(super) fn point(&self, statistic: Statistic, totals @ [count, sum]: Totals) -> Point {
        let size = count.max(SHOWN);
        let mean = if count > 0.0 { sum / count } else { 0.0 };
        let unit = self.measure(statistic).map_or(1.0, |bars| bars.unit);
        // Errors may grow with the average. The bounds keep averages near 0, and wild ones, from swaying the fit.
        let covariate = || ((mean / unit).abs().min(100.0) + 0.1).ln();
        match statistic {
            // The baselines are the intervals of a Poisson count and of a sample's mean.
            Statistic::Facts | Statistic::Count(_) => {
                Point { size, covariate: 0.0, baseline: self.of(statistic).scale * 2.0 * size.sqrt() }
            }
            Statistic::Average(_) => Point {
                size,
                covariate: covariate(),
                baseline: self.of(statistic).scale * 2.0 * unit / size.sqrt(),
            },
            Statistic::Sum(measure) => {
                let of_count = mean * self.half_width(Statistic::Count(measure), totals);
                let of_average = size * self.half_width(Statistic::Average(measure), totals);
                Point { size, covariate: covariate(), baseline: of_count.hypot(of_average) }
            }
        }
    }
}

/// Half-widths of the 95% intervals around the groups of one inexact answer.
///
/// They take unrounded estimates, and hold for counts and integer sums after rounding. They say nothing of
/// groups too small to show: a bound on a whole answer's error must add those groups' estimates.
#[derive(Debug, Clone)]
pub struct Intervals(pub(super) Bars<Curve>);

impl Intervals {
    /// Around a group's estimated facts.
    pub fn count(&self, facts: f64) -> f64 {
        self.rounded_count(Statistic::Facts, facts)
    }

    /// Around the estimated count of a measure's values.
    pub fn measure_count(&self, measure: usize, count: f64) -> f64 {
        self.rounded_count(Statistic::Count(measure), count)
    }

    /// Around the estimated `sum` of `count` values.
    pub fn sum(&self, measure: usize, count: f64, sum: f64) -> f64 {
        let width = finite(self.0.half_width(Statistic::Sum(measure), [count, sum]));
        // The sum is rounded if its type is an integer, and not if it is a float that holds integers.
        let whole = self.0.measures.get(measure).is_some_and(|bars| bars.whole);
        finite(if whole && width > 0.0 { width.max(reach(sum, width)) } else { width })
    }

    /// Around `sum / count`.
    pub fn average(&self, measure: usize, count: f64, sum: f64) -> f64 {
        finite(self.0.half_width(Statistic::Average(measure), [count, sum]))
    }

    fn rounded_count(&self, statistic: Statistic, count: f64) -> f64 {
        let width = finite(self.0.half_width(statistic, [count, 0.0]));
        if width == 0.0 {
            return 0.0;
        }
        // An estimate never claims to be exact, even if its interval holds no other whole number.
        finite(if self.0.whole {
            reach(count, width).max(width.min(0.5))
        } else {
            width + (count - count.round()).abs()
        })
    }
}

/// How far the whole numbers within `width` of an estimate lie from its rounded value.
fn reach(estimate: f64, width: f64) -> f64 {
    ((estimate + width).floor() - estimate.round()).max(estimate.round() - (estimate - width).ceil())
}

/// What is not a number says nothing, so it becomes the widest interval.
fn finite(width: f64) -> f64 {
    width.abs().min(f64::MAX)
}
