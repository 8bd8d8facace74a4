//! Error bars, from a model's errors against the exact cells.
//!
//! 1. `block` picks a few dozen small marginals. Each costs one pass over the cells and one request to the model.
//! 2. `probe` answers hundreds of random queries from them, both ways.
//! 3. `regression` fits a high quantile of the errors as a `surface`: a function of the dimensions that a
//!    query groups by and filters on, and of the group's estimated size.
//! 4. Counts and averages have a surface each. A sum's surface corrects what those two imply.

mod block;
mod probe;
mod regression;
mod surface;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{Cells, Control, Estimator, Result};
use probe::{Group, Probe, SHOWN, Shape};
use surface::{Curve, Layout, Point, Surface};

/// The room for effects in the surface of the facts, and in those of all averages together.
const ROOM: usize = 180;
const ROOM_FOR_AVERAGES: usize = 360;
/// Rounding leaves estimates this far off, relatively, even where the model is right.
const PRECISION: f64 = 1e-9;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Calibration {
    facts: Surface,
    /// Whether all observed counts are whole numbers.
    whole: bool,
    measures: Vec<MeasureBars<Surface>>,
}

/// A measure's surfaces, or their curves for one shape of query.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct MeasureBars<S> {
    /// `None` if the measure has no NULLs.
    count: Option<S>,
    average: S,
    sum: S,
    /// The usual size of an average.
    unit: f64,
    /// Whether all observed sums are whole numbers.
    whole: bool,
}

impl Calibration {
    pub fn new(cells: &Cells, model: &dyn Estimator, control: &Control) -> Result<Self> {
        let probes = probe::probes(cells, model, control)?;
        let layout =
            |room: usize| Layout { dimensions: cells.shape.len() as u32, room: room.min(ROOM) as u8 };
        let facts = fit_counts(&probes, layout(ROOM), 0);
        let room = ROOM_FOR_AVERAGES / cells.measures.len().max(1);
        let measure = |measure| {
            control.check()?;
            Ok(fit_measure(&probes, measure, &facts, layout(room), layout(room / 6)))
        };
        let measures = (0..cells.measures.len()).into_par_iter().map(measure).collect::<Result<_>>()?;
        Ok(Self { facts, whole: is_whole(&probes, 0), measures })
    }

    pub fn intervals(&self, grouped: &[usize], filtered: &[usize]) -> Intervals {
        let curve = |surface: &Surface| surface.curve(grouped, filtered);
        let measure = |bars: &MeasureBars<Surface>| MeasureBars {
            count: bars.count.as_ref().map(curve),
            average: curve(&bars.average),
            sum: curve(&bars.sum),
            unit: bars.unit,
            whole: bars.whole,
        };
        Intervals {
            facts: curve(&self.facts),
            whole: self.whole,
            measures: self.measures.iter().map(measure).collect(),
        }
    }
}

fn groups(probes: &[Probe]) -> impl Iterator<Item = &Group> {
    probes.iter().flat_map(|probe| &probe.groups)
}

fn is_whole(probes: &[Probe], column: usize) -> bool {
    groups(probes).all(|group| group.observed()[column].fract() == 0.0)
}

fn error(estimated: f64, observed: f64) -> f64 {
    (estimated - observed).abs().max(PRECISION * observed.abs())
}

fn fit_counts(probes: &[Probe], layout: Layout, column: usize) -> Surface {
    regression::fit(probes, layout, |_| {
        |group: &Group| {
            let count = group.estimated()[column];
            Some((count_point(count), error(count, group.observed()[column])))
        }
    })
}

fn fit_measure(
    probes: &[Probe],
    measure: usize,
    facts: &Surface,
    layout: Layout,
    small: Layout,
) -> MeasureBars<Surface> {
    let column = 1 + 2 * measure;
    let pair = |values: &[f64]| (values[column], values[column + 1]);
    let has_nulls = groups(probes).any(|group| group.observed()[column] != group.observed()[0]);
    let count = has_nulls.then(|| fit_counts(probes, layout, column));
    let totals = groups(probes).map(|group| pair(group.observed()));
    let (counts, sums) =
        totals.fold((0.0, 0.0), |(counts, sums), (count, sum)| (counts + count, sums + sum.abs()));
    let unit = if sums > 0.0 { sums / counts } else { 1.0 };

    let average = regression::fit(probes, layout, |_| {
        |group: &Group| {
            let ((count, sum), (true_count, true_sum)) = (pair(group.estimated()), pair(group.observed()));
            (count > 0.0 && true_count > 0.0)
                .then(|| (average_point(count, sum, unit), error(sum / count, true_sum / true_count)))
        }
    });
    let sum = regression::fit(probes, small, |Shape { grouped, filtered }| {
        let curves =
            [count.as_ref().unwrap_or(facts), &average].map(|surface| surface.curve(grouped, filtered));
        move |group: &Group| {
            let (count, sum) = pair(group.estimated());
            Some((sum_point(count, sum, unit, curves), error(sum, pair(group.observed()).1)))
        }
    });
    MeasureBars { count, average, sum, unit, whole: is_whole(probes, column + 1) }
}

/// The baseline is the interval of a Poisson count.
fn count_point(count: f64) -> Point {
    let size = count.max(SHOWN);
    Point { size, covariate: 0.0, baseline: 2.0 * size.sqrt() }
}

fn mean(count: f64, sum: f64) -> f64 {
    if count > 0.0 { sum / count } else { 0.0 }
}

/// The baseline is the interval of a sample's mean. The covariate lets errors grow with the average.
fn average_point(count: f64, sum: f64, unit: f64) -> Point {
    let size = count.max(SHOWN);
    // The bounds keep averages near 0, and wild ones, from swaying the fit.
    let covariate = ((mean(count, sum) / unit).abs().min(100.0) + 0.1).ln();
    Point { size, covariate, baseline: 2.0 * unit / size.sqrt() }
}

/// The baseline takes the errors of the count and of the average to be independent.
fn sum_point(count: f64, sum: f64, unit: f64, [counts, averages]: [Curve; 2]) -> Point {
    let point = average_point(count, sum, unit);
    let of_count = mean(count, sum) * counts.half_width(count_point(count));
    Point { baseline: of_count.hypot(point.size * averages.half_width(point)), ..point }
}

/// Half-widths of the 95% intervals around the groups of one inexact answer.
///
/// They take unrounded estimates, and hold for counts and integer sums after rounding.
#[derive(Debug, Clone)]
pub struct Intervals {
    facts: Curve,
    whole: bool,
    measures: Vec<MeasureBars<Curve>>,
}

impl Intervals {
    /// Around a group's estimated facts.
    pub fn count(&self, facts: f64) -> f64 {
        self.rounded_count(&self.facts, facts)
    }

    /// Around the estimated count of a measure's values.
    pub fn measure_count(&self, measure: usize, count: f64) -> f64 {
        self.rounded_count(self.counts(measure), count)
    }

    /// Around the estimated `sum` of `count` values.
    pub fn sum(&self, measure: usize, count: f64, sum: f64) -> f64 {
        let Some(bars) = self.measures.get(measure) else { return f64::MAX };
        let width =
            bars.sum.half_width(sum_point(count, sum, bars.unit, [*self.counts(measure), bars.average]));
        // The sum is rounded if its type is an integer, and not if it is a float that holds integers.
        finite(if bars.whole { width.max(reach(sum, width)) } else { width })
    }

    /// Around `sum / count`.
    pub fn average(&self, measure: usize, count: f64, sum: f64) -> f64 {
        let Some(bars) = self.measures.get(measure) else { return f64::MAX };
        finite(bars.average.half_width(average_point(count, sum, bars.unit)))
    }

    fn counts(&self, measure: usize) -> &Curve {
        self.measures.get(measure).and_then(|bars| bars.count.as_ref()).unwrap_or(&self.facts)
    }

    fn rounded_count(&self, curve: &Curve, count: f64) -> f64 {
        let width = curve.half_width(count_point(count));
        // An estimate never claims to be exact, even if its interval holds no other whole number.
        finite(if self.whole {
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
