//! Fits the surfaces of a cube's facts and measures to the errors of its probes.

use rayon::prelude::*;

use super::earlier::{self, Deviation};
use super::intervals::{Bars, Intervals, MeasureBars, Statistic};
use super::probe::{self, Group, Probe, SHOWN, Truth};
use super::regression;
use super::subject::Subject;
use super::surface::{Layout, Shape, Surface};
use crate::table::{Cells, Closeness};
use crate::{Control, Result};

/// The room for effects in the surface of the facts, and in those of all averages together.
const ROOM: usize = 180;
const ROOM_FOR_AVERAGES: usize = 360;
/// Rounding leaves estimates this far off, relatively, even where the model is right.
const PRECISION: f64 = 1e-9;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Calibration(pub Bars<Surface>);

impl Calibration {
    pub fn new(truth: Truth, model: &Subject, control: &Control) -> Result<Self> {
        Self::fit(truth, model, None, control)
    }

    /// For a `model` of the `added` cells and of those of an `earlier` cube, which had this calibration.
    pub fn updated(
        &self,
        earlier: &Subject,
        added: &Cells,
        model: &Subject,
        control: &Control,
    ) -> Result<Self> {
        Self::fit(Truth::Cells(added), model, Some((earlier, &self.0)), control)
    }

    pub fn intervals(&self, grouped: &[usize], filtered: &[usize], closeness: &Closeness) -> Intervals {
        Intervals(self.0.curves(&Shape {
            grouped: grouped.to_vec(),
            filtered: filtered.to_vec(),
            closeness: closeness.clone(),
        }))
    }

    fn fit(
        truth: Truth,
        model: &Subject,
        earlier: Option<(&Subject, &Bars<Surface>)>,
        control: &Control,
    ) -> Result<Self> {
        let (cells, (cube, earlier)) = (truth.cells(), earlier.unzip());
        let probes = probe::probes(truth, model, cube, &control.part(0.8))?;
        let control = control.part(0.2);
        let evidence = Evidence { probes, dimensions: cells.shape.len(), earlier };
        let facts = evidence.surface(Statistic::Facts, ROOM, &Bars::default());
        let whole = earlier.is_none_or(|bars| bars.whole) && evidence.is_whole(0);
        let bars = Bars { facts, whole, measures: vec![] };
        let measure = |measure| {
            control.check()?;
            control.advance(1.0 / (1 + cells.measures()) as f64);
            Ok(evidence.measure(measure, ROOM_FOR_AVERAGES / cells.measures(), bars.clone()))
        };
        let measures = (0..cells.measures()).into_par_iter().map(measure).collect::<Result<_>>()?;
        Ok(Self(Bars { measures, ..bars }))
    }
}

struct Evidence<'a> {
    probes: Vec<Probe>,
    dimensions: usize,
    earlier: Option<&'a Bars<Surface>>,
}

impl Evidence<'_> {
    fn groups(&self) -> impl Iterator<Item = &Group> {
        self.probes.iter().flat_map(|probe| &probe.groups)
    }

    fn is_whole(&self, column: usize) -> bool {
        self.groups().all(|group| group.observed()[column].fract() == 0.0)
    }

    /// Fits a measure's surfaces in turn, since each builds on those before it. `bars` has that of the facts.
    fn measure(&self, measure: usize, room: usize, mut bars: Bars<Surface>) -> MeasureBars<Surface> {
        let earlier = self.earlier.and_then(|bars| bars.measures.get(measure));
        let (count, sum) = (1 + 2 * measure, 2 + 2 * measure);
        let size = |column: usize| {
            self.groups().map(|group| group.estimated()[column].abs()).filter(|x| !x.is_nan()).sum::<f64>()
        };
        let unit = Some(size(sum) / size(count)).filter(|unit| unit.is_normal()).unwrap_or(1.0);
        let whole = earlier.is_none_or(|bars| bars.whole) && self.is_whole(sum);
        bars.measures.push(MeasureBars { unit, whole, ..MeasureBars::default() });

        let mut probed = self.groups().filter(|group| !group.estimated()[count].is_nan());
        let has_nulls = probed.any(|group| group.observed()[count] != group.observed()[0]);
        if has_nulls || earlier.is_some_and(|bars| bars.count.is_some()) {
            bars.measures[0].count = Some(self.surface(Statistic::Count(measure), room, &bars));
        }
        bars.measures[0].average = self.surface(Statistic::Average(measure), room, &bars);
        bars.measures[0].sum = self.surface(Statistic::Sum(measure), room / 6, &bars);
        bars.measures.swap_remove(0)
    }

    /// `bars` holds the statistic's measure alone, if it has one.
    fn surface(&self, statistic: Statistic, room: usize, bars: &Bars<Surface>) -> Surface {
        let layout = Layout { dimensions: self.dimensions as u32, room: room.min(ROOM) as u8 };
        let prior = self.earlier.map(|bars| bars.of(statistic));
        // The few small groups with extreme averages would otherwise get bars many times their errors.
        let favour_wide = matches!(statistic, Statistic::Average(_));
        let terms = |shape: &Shape| layout.terms(shape, statistic.measure());
        regression::fit(&self.probes, (layout, terms), prior, favour_wide, |shape| {
            let shape = Shape { closeness: shape.closeness.only(statistic.measure()), ..shape.clone() };
            let (curves, earlier) =
                (bars.curves(&shape), self.earlier.map(|bars| bars.only(statistic).curves(&shape)));
            move |group: &Group| {
                let [estimated, observed] =
                    [group.estimated(), group.observed()].map(|v| statistic.totals(v));
                let before = earlier.as_ref().map_or([0.0; 2], |_| statistic.totals(group.earlier()));
                let all = [observed[0] + before[0], observed[1] + before[1]];
                let (estimate, truth) =
                    (statistic.value(estimated).filter(|x| !x.is_nan())?, statistic.value(all)?);
                let drift = (estimate - truth).abs().max(PRECISION * truth.abs());
                let inherited = earlier.as_ref().filter(|_| group.inherits).map_or(0.0, |curves| {
                    let share = match statistic {
                        Statistic::Average(_) => before[0] / all[0],
                        // No interval was calibrated for so small a group, and it most likely had no facts.
                        _ => (before[0] / SHOWN).clamp(0.0, 1.0).sqrt(),
                    };
                    earlier::grown(
                        share * curves.half_width(statistic.of_first(), before),
                        before[0],
                        observed[0],
                    )
                });
                Some((curves.point(statistic.of_first(), estimated), Deviation { drift, inherited }))
            }
        })
    }
}
