//! Between the passes: how many points there are to spend, and on which regions.

use itertools::Itertools;

use super::chart::Space;
use super::options::{DEFAULT_MAX_POINTS, Method, Options};
use super::pilot::{Pilot, Response};
use super::pseudo_points::{USUAL_STEPS, step_work};
use super::reduction::Layout;
use super::regions::{Forest, Regions, View, grow};
use super::rows::{Range, Rows, standard};
use super::survey::{Stratum, Survey};
use super::transform::Map;
use crate::glm::Family;
use crate::{Control, Result};

/// The multiplications that the search for pseudo-points may take in all: a few seconds of one core.
pub(super) const TOTAL_WORK: f64 = 2e11;
/// Up to this many strata, it is quicker to try too few points than to doubt them.
const FEW_STRATA: usize = 16;

/// The most strata columns whose boundaries guide the cuts.
const MAX_BOUNDARIES: usize = 4;
/// With more continuous columns, finding a boundary would cost more than the passes.
const MAX_BOUNDARY_COLUMNS: usize = 64;
/// The rows that the sampling methods draw from a region, at least.
pub(super) const DRAWS: usize = 4;

/// How many points the strata take when none is cut further.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Need {
    /// Fewer hardly ever work.
    least: usize,
    pub usual: usize,
    /// Enough for any data, wherever a method is certain to succeed at all.
    pub sure: usize,
}

impl Need {
    pub fn of(survey: &Survey, options: &Options) -> Self {
        let each = survey.strata.iter().map(|stratum| Self::of_stratum(stratum, options));
        each.fold(Self { least: 0, usual: 0, sure: 0 }, |a, b| Self {
            least: a.least + b.least,
            usual: a.usual + b.usual,
            sure: a.sure + b.sure,
        })
    }

    pub(super) fn of_stratum(stratum: &Stratum, options: &Options) -> Self {
        Self::of_region(options, stratum.rows as usize, stratum.varying_columns())
    }

    pub fn of_region(options: &Options, rows: usize, columns: usize) -> Self {
        let (basis, order) = (options.basis, options.order);
        let size = basis.size(columns, order);
        let [least, usual, sure] = match options.method {
            Method::Random => [0; 3],
            _ if columns == 0 => [1; 3],
            Method::Moments | Method::Likelihood(_) => {
                [basis.fewest_points(columns, order), basis.usual_points(columns, order), size]
            }
            Method::Subset => [size; 3],
            // A sample surrounds its region's mean only with several rows for each function.
            Method::Reweighted => [1, 4 * size, 1],
            Method::EmpiricalLikelihood => [size, 10 * size, 10 * size],
            Method::Stratified => [1; 3],
        };
        Self { least: least.min(rows), usual: usual.min(rows), sure: sure.min(rows) }
    }
}

/// What follows the first pass.
#[derive(Debug)]
pub enum Next {
    /// The result: rows for each of the survey's strata.
    Done(Vec<Rows>),
    /// A second pass by the plan's layout, and then [`Plan::solve`].
    Reduce(Box<Plan>),
    /// The points asked for cannot do. [`Need::sure`] is the remedy.
    TooFewPoints,
}

#[derive(Debug)]
pub struct Plan {
    pub(super) options: Options,
    /// The most points to return. Without `options.points`, it gives way to what the strata need.
    pub(super) budget: usize,
    pub layout: Layout,
}

/// Decides how to squash the table of a merged `survey`, which has rows.
///
/// `responses` are those that a regression on the result may have: the given one for
/// [`Method::Likelihood`], and otherwise each strata column with two values, as 0 and 1.
pub fn plan(survey: &Survey, options: &Options, responses: Vec<Response>, control: &Control) -> Result<Next> {
    let strata = survey.strata.len();
    let points = options.points.unwrap_or((survey.rows() as usize / 100).clamp(1, DEFAULT_MAX_POINTS));
    if survey.distinct.is_some_and(|distinct| distinct <= points) {
        return Ok(Next::Done(survey.strata.iter().map(Stratum::distinct_rows).collect()));
    }
    if options.method == Method::Random {
        return Ok(Next::Done(survey.random_sample(points)));
    }
    let need = Need::of(survey, options);
    let hopeless = options.exact && points < need.least && strata > FEW_STRATA;
    let budget = match options.points {
        Some(_) if points < strata || hopeless => return Ok(Next::TooFewPoints),
        Some(_) => points,
        None => points.max(need.usual),
    };

    // The room that a survey counts for its growth now takes the copies of its samples.
    let _memory = control.hold(survey.bytes())?;
    let samples = survey.strata.iter().map(Stratum::weighted_sample).collect_vec();
    let space = space(survey, options, &samples);
    let (view, forest) = if options.regions == Regions::None || survey.columns == 0 {
        (View::Columns(Vec::new()), Forest::new(strata))
    } else {
        let view = view(options, &space, responses, &samples, control)?;
        let viewed = samples.iter().enumerate().map(|(s, rows)| viewed(&view, &space, s, rows)).collect_vec();
        let cost = |rows: usize, varying: &[usize]| {
            let columns = match view {
                View::Columns(_) => varying.partition_point(|&coordinate| coordinate < survey.columns),
                _ => survey.columns * usize::from(!varying.is_empty()),
            };
            if options.method.samples() {
                DRAWS.min(rows)
            } else {
                Need::of_region(options, rows, columns).usual
            }
        };
        let units = view.units(&viewed);
        let forest = grow(options.regions, viewed, &units, &cost, limits(options, &space, budget), control)?;
        (view, forest)
    };
    let layout = Layout { keys: survey.keys().cloned().collect(), width: survey.width, space, view, forest };
    Ok(Next::Reduce(Box::new(Plan { options: options.clone(), budget, layout })))
}

fn space(survey: &Survey, options: &Options, samples: &[Rows]) -> Space {
    let mut ranges = vec![Range::EMPTY; survey.columns];
    survey.strata.iter().for_each(|stratum| Range::merge_all(&mut ranges, &stratum.ranges));
    let map = |(column, &range): (usize, &Range)| {
        let values = samples.iter().flat_map(|rows| rows.weighted(column));
        Map::new(options.transform, values, range)
    };
    let maps = ranges.iter().enumerate().map(map).collect();
    Space { basis: options.basis, order: options.kept_order(), maps, ranges }
}

fn view(
    options: &Options,
    space: &Space,
    mut responses: Vec<Response>,
    samples: &[Rows],
    control: &Control,
) -> Result<View> {
    let standards = |rows: &Rows| {
        let mapped = |(c, map): (usize, &Map)| standard(rows.weighted(c).map(|(v, w)| (map.apply(v), w)));
        space.maps.iter().enumerate().map(mapped).collect()
    };
    Ok(match (options.method, options.regions) {
        (Method::Likelihood(family), _) => {
            View::Likelihood(Pilot::fit(family, responses.remove(0), space.columns(), samples, control)?)
        }
        (_, Regions::Spheres) => View::Spheres(samples.iter().map(standards).collect()),
        (_, Regions::Adaptive) if space.columns() <= MAX_BOUNDARY_COLUMNS => {
            let fit = |response| Pilot::fit(Family::Binomial, response, space.columns(), samples, control);
            let mut pilots: Vec<_> = responses.into_iter().map(fit).try_collect()?;
            pilots.sort_by(|a, b| b.steepness().total_cmp(&a.steepness()));
            pilots.truncate(MAX_BOUNDARIES);
            View::Columns(pilots)
        }
        _ => View::Columns(Vec::new()),
    })
}

/// One stratum's sample in the coordinates that trees cut.
fn viewed(view: &View, space: &Space, stratum: usize, sample: &Rows) -> Rows {
    let columns = (0..space.columns()).map(|column| sample.column(column).collect_vec()).collect_vec();
    let slices = columns.iter().map(Vec::as_slice).collect_vec();
    let coordinates = view.coordinates(&space.maps, &slices, &vec![stratum; sample.len()]);
    let mut rows = Rows::new(coordinates.len());
    for (row, &weight) in sample.weights.iter().enumerate() {
        rows.push(coordinates.iter().map(|values| values[row]), weight);
    }
    rows
}

/// The cost at which trees stop growing, and the most regions that they may have.
fn limits(options: &Options, space: &Space, budget: usize) -> (usize, usize) {
    let (columns, size) = (space.columns(), space.size(space.columns()));
    // Costs are estimates. Cuts too many can be undone, but none can be added later.
    let generous = budget + budget / 10;
    match options.method {
        Method::Moments | Method::Likelihood(_) => {
            let work = USUAL_STEPS * step_work(size, columns, space.basis.usual_points(columns, space.order));
            (generous, ((TOTAL_WORK / work) as usize).max(budget / size))
        }
        Method::Subset => (generous, budget),
        // Each region costs a recombination, which is worth it only beside enough points.
        _ => (budget - budget / 10, 16 * budget / size),
    }
}
