//! Between the passes: how many points the strata need, and on which regions the rest are spent.

use itertools::{Itertools, izip};

use super::pseudo_points::{USUAL_STEPS, step_work};
use super::reduction::Layout;
use super::roots::Roots;
use crate::squash::chart::Space;
use crate::squash::masses::Masses;
use crate::squash::options::{DEFAULT_MAX_POINTS, Method, Options, Regions};
use crate::squash::regions::{Limits, Partition, PilotModel, View};
use crate::squash::rows::Rows;
use crate::squash::survey::{RowShape, Stratum, Survey};
use crate::{Control, Result};

/// The multiplications that the search for pseudo-points may take in all: a few seconds of one core.
pub(super) const TOTAL_WORK: f64 = 2e11;
/// Up to this many roots, it is quicker to try too few points than to doubt them.
const FEW_ROOTS: usize = 16;
/// The rows that the sampling methods draw from a region, at least. Fewer would say nothing of its spread.
pub(super) const DRAWS: usize = 4;
/// Weights count as even if each root has this much of the points that its share of the table would give it.
/// With less, the many rare roots leave the common ones a few very heavy points.
const LEAST_OF_SHARE: f64 = 0.5;

/// How many points some rows take when they are not cut further.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Need {
    /// Fewer hardly ever work.
    least: usize,
    pub usual: usize,
    /// Enough for any data, wherever a method is certain to succeed at all.
    pub sure: usize,
}

impl Need {
    /// `varying` are the numbers of the columns that vary among the rows, ascending.
    fn of_region(options: &Options, shape: RowShape, rows: usize, varying: &[usize]) -> Self {
        let (basis, order) = (options.basis, options.order);
        let columns = varying.partition_point(|&column| column < shape.continuous);
        let own_functions = varying.partition_point(|&column| column < shape.numbers()) - columns;
        let size = basis.size(columns, order) + own_functions;
        let [least, usual, sure] = match options.method {
            Method::Random | Method::Stratified => [1; 3],
            _ if size == 1 => [1; 3],
            // A sample surrounds its region's mean only with several rows for each function.
            Method::Reweighted => [1, 4 * size, 1],
            Method::EmpiricalLikelihood => [size, 10 * size, 10 * size],
            _ if makes_pseudo_points(options, shape) => {
                [basis.fewest_points(columns, order), basis.usual_points(columns, order), size]
            }
            _ => [size; 3],
        };
        Self { least: least.min(rows), usual: usual.min(rows), sure: sure.min(rows) }
    }
}

fn makes_pseudo_points(options: &Options, shape: RowShape) -> bool {
    !options.method.returns_real_rows() && shape.own_functions == 0
}

/// The strata of a survey, divided by point masses.
#[derive(Debug)]
pub struct Crossing {
    roots: Roots,
    /// For each root, its rows in the sample of its stratum, and the points that it needs.
    members: Vec<Vec<usize>>,
    needs: Vec<Need>,
    /// For each root, its share of the table, or 0 if one point is all that it can use.
    shares: Vec<f64>,
}

#[derive(Debug)]
pub struct Plan {
    pub(super) options: Options,
    pub(super) pseudo_points: bool,
    /// The most points to return. Without `options.points`, it gives way to what the roots need.
    pub(super) budget: usize,
    pub(super) needs: Vec<Need>,
    pub layout: Layout,
}

impl Crossing {
    /// For a merged `survey` whose strata each have NULL in the same columns. It gives `None` if the masses
    /// cannot be crossed: they are far too many, or the method samples, and so may have no row on one.
    pub fn new(survey: &Survey, options: &Options, masses: Masses) -> Option<Self> {
        if options.method.samples() && !masses.is_empty() {
            return None;
        }
        let mut roots = Roots::new(masses, survey.strata.len())?;
        let mut members: Vec<Vec<usize>> = Vec::new();
        for (number, stratum) in survey.strata.iter().enumerate() {
            let rows = stratum.sample.len();
            if roots.masses.is_empty() {
                roots.insert(number as u64);
                members.push((0..rows).collect());
                continue;
            }
            let cells = stratum.sample.as_batch(|batch| roots.cells(&batch.columns, &vec![number; rows]));
            for (row, cell) in cells.into_iter().enumerate() {
                let root = roots.insert(cell);
                members.resize(members.len().max(root + 1), Vec::new());
                members[root].push(row);
            }
        }
        let total_weight = survey.total_weight();
        let need = |(stratum, members): (usize, &Vec<usize>)| {
            let stratum = &survey.strata[stratum];
            let mut varying = stratum.ranges.iter().positions(|range| range.varies()).collect_vec();
            for (number, column) in roots.masses.columns() {
                if column.code(stratum.sample.row(members[0])[number]) > 0 {
                    varying.retain(|&other| other != number);
                }
            }
            let rows = (stratum.rows as usize * members.len()).div_ceil(stratum.sample.len());
            let weight = stratum.weight * members.len() as f64 / stratum.sample.len() as f64;
            let share = if varying.is_empty() { 0.0 } else { weight / total_weight };
            (Need::of_region(options, survey.shape, rows, &varying), share)
        };
        let (needs, shares) = izip!(roots.strata(), &members).map(need).unzip();
        Some(Self { roots, members, needs, shares })
    }

    /// The fewest points with which every root has [`LEAST_OF_SHARE`].
    pub fn points_for_even_weights(&self) -> usize {
        let given = |points: usize| {
            let each = |(need, share): (&Need, &f64)| {
                need.usual.max((LEAST_OF_SHARE * share * points as f64) as usize)
            };
            izip!(&self.needs, &self.shares).map(each).sum::<usize>()
        };
        std::iter::successors(Some(given(0)), |&points| Some(given(points)).filter(|&more| more > points))
            .last()
            .unwrap_or(0)
    }

    pub fn need(&self) -> Need {
        self.needs.iter().fold(Need::default(), |a, b| Need {
            least: a.least + b.least,
            usual: a.usual + b.usual,
            sure: a.sure + b.sure,
        })
    }

    /// Cuts the regions, or gives `None` if the points asked for cannot do.
    ///
    /// `models` are the regressions that the result may be used for: the given one for
    /// [`Method::Likelihood`], and otherwise one for each strata column with two values.
    pub fn plan(
        self,
        survey: &Survey,
        options: &Options,
        models: &[PilotModel],
        control: &Control,
    ) -> Result<Option<Plan>> {
        let (need, count, shape) = (self.need(), self.members.len(), survey.shape);
        let budget = match options.points {
            Some(points) if points < count => return Ok(None),
            Some(points) if options.exact && points < need.least && count > FEW_ROOTS => return Ok(None),
            Some(points) => points,
            // The shrinkage decides the number of points, short of a result that is hardly smaller.
            None if options.regions == Regions::Wavelet => DEFAULT_MAX_POINTS.min(survey.rows() as usize / 4),
            None => survey.points(options),
        };
        let budget =
            if options.points.is_none() { budget.max(self.points_for_even_weights()) } else { budget };

        // The room that a survey counts for its growth now takes the copies of its samples.
        let _memory = control.hold(survey.bytes())?;
        let samples = survey.strata.iter().map(Stratum::weighted_sample).collect_vec();
        let space = Space::new(survey, options, &samples);
        let pseudo_points = makes_pseudo_points(options, shape);
        let partition = if options.regions == Regions::None || shape.numbers() == 0 {
            Partition::uncut(count)
        } else {
            let view = View::new(options, &space.maps, models, &samples, control)?;
            let sees_columns = matches!(view, View::Columns(_));
            let all_columns = (0..shape.numbers()).collect_vec();
            let cost = |rows: usize, varying: &[usize]| match options.method.samples() {
                true => DRAWS.min(rows),
                false if sees_columns || varying.is_empty() => {
                    Need::of_region(options, shape, rows, varying).usual
                }
                false => Need::of_region(options, shape, rows, &all_columns).usual,
            };
            let (points, regions) = limits(options, &space, pseudo_points, budget);
            let of_root =
                |(stratum, members): (usize, Vec<usize>)| (stratum, Rows::select(&samples[stratum], members));
            let roots = izip!(self.roots.strata(), self.members).map(of_root);
            Partition::grow(options, &space, view, roots, &Limits { cost: &cost, points, regions }, control)?
        };
        let keys = survey.keys().cloned().collect();
        let layout = Layout { keys, width: shape.width(), space, roots: self.roots, partition };
        Ok(Some(Plan { options: options.clone(), pseudo_points, budget, needs: self.needs, layout }))
    }
}

/// The cost at which trees stop growing, and the most regions that they may have.
fn limits(options: &Options, space: &Space, pseudo_points: bool, budget: usize) -> (usize, usize) {
    let (columns, size) = (space.continuous(), space.size());
    // Costs are estimates. Cuts too many can be undone, but none can be added later.
    let generous = budget + budget / 10;
    if pseudo_points {
        let work = USUAL_STEPS * step_work(size, columns, space.basis.usual_points(columns, space.order));
        (generous, ((TOTAL_WORK / work) as usize).max(budget / size))
    } else if options.method.samples() {
        // Each region costs a recombination, which is worth it only beside enough points.
        (budget - budget / 10, 16 * budget / size)
    } else {
        (generous, budget)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;
    use crate::squash::crossed::Reduction;
    use crate::squash::{Batch, Key};

    #[test]
    fn a_cancelled_pass_stops_within_its_batch() {
        let (values, control) = ((0..5000).map(f64::from).collect_vec(), Control::default());
        let (batch, strata) = (Batch { columns: vec![&values], weights: &[1.0; 5000] }, [0; 5000]);
        let options = Options { points: Some(2), ..Options::new(3) };
        let mut survey = Survey::new(&options, RowShape { continuous: 1, ..RowShape::default() });
        survey.add(&batch, &strata, &[Key::new()]);
        let crossing = Crossing::new(&survey, &options, Masses::default()).unwrap();
        let plan = crossing.plan(&survey, &options, &[], &control).unwrap().unwrap();

        control.cancel();
        let added = Reduction::new(&plan.layout).add(&plan.layout, &batch, &strata, &[Key::new()], &control);
        assert_eq!(added, Err(Error::Cancelled));
    }
}
