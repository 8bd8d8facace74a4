//! Between the passes: what is to match, with how many points, and which rows the pool should favour.

use itertools::Itertools;

use super::design::{Design, Sketch};
use super::grouping::Grouping;
use super::histograms::Histograms;
use super::margins::{Kind, Menu, POINTS_PER_FUNCTION};
use crate::squash::calibration::{bytes_of_factorization, factorize};
use crate::squash::chart::{Chart, Space};
use crate::squash::masses::Masses;
use crate::squash::options::{Method, Options, Regions};
use crate::squash::regions::{Limits, Partition, PilotModel, View};
use crate::squash::rows::{Rows, mean_and_variance};
use crate::squash::survey::{Stratum, Survey};
use crate::{Control, Result};

/// Without `points`, each promised function gets this many, which leaves room for even weights.
const DEFAULT_POINTS_PER_FUNCTION: usize = 3;
/// With fewer points than [`POINTS_PER_FUNCTION`] the pool is recombined, which takes seconds for this many.
pub(super) const MOST_RECOMBINED: usize = 1200;
/// The rows in the pool for each point. More would balance only a little better, at a cost in proportion.
const POOL_PER_POINT: usize = 8;
/// A pool of this many rows costs next to nothing, and gives even a few points a wide choice.
const LEAST_POOL: usize = 1 << 13;
/// The most values that the pool's basis functions may have, and the points' other functions: 200 MB of them.
const MOST_VALUES: usize = 25_000_000;
/// The regions of a chosen scheme take at most this share of the points for their functions.
const REGIONS_SHARE: f64 = 0.2;
/// A row that a sample lacked counts as if it were this many times rarer than a lone row of the sample.
pub(super) const RARITY: f64 = 4.0;

/// A categorical column whose codes, from 0, are in the rows. Commoner levels have lower codes.
#[derive(Debug, Clone, Copy)]
pub struct Factor {
    pub levels: usize,
    /// Whether the caller made it a factor. If not, its rarer levels may keep only their totals.
    pub named: bool,
}

#[derive(Debug)]
pub struct Plan {
    pub(super) options: Options,
    pub(super) points: usize,
    /// The number of functions that must match.
    promised: usize,
    most_functions: usize,
    /// The passes so far whose pools could not express the sums.
    pub(super) repeats: i32,
    pub design: Design,
}

impl Plan {
    /// `models` are as for the crossed design. At most `most_functions` sums are matched.
    pub fn new(
        survey: &Survey,
        options: &Options,
        masses: &Masses,
        factors: &[Factor],
        models: &[PilotModel],
        most_functions: usize,
        control: &Control,
    ) -> Result<Self> {
        let (shape, _memory) = (survey.shape, control.hold(survey.bytes())?);
        let samples = survey.strata.iter().map(Stratum::weighted_sample).collect_vec();
        let space = Space::new(survey, options, &samples);
        let (sample, _) = pooled_sample(survey, LEAST_POOL);
        let centre = |column: usize| {
            let mapped = samples.iter().flat_map(|rows| rows.weighted(column)).filter(|(v, _)| !v.is_nan());
            mean_and_variance(mapped.map(|(value, weight)| (space.maps[column].apply(value), weight))).0
        };
        let centres = (0..shape.numbers()).map(centre).collect_vec();
        let basis = Chart::of_table(&space, &centres).functions;

        let mut groupings = categorical_groupings(survey, factors);
        let categorical = groupings.iter().map(|(_, grouping)| grouping.clone()).collect();
        let nulls = survey.columns_with_nulls().map(|column| Grouping::Nulls { column });
        let masses_of =
            masses.columns().map(|(column, masses)| Grouping::Masses { column, masses: masses.clone() });
        groupings.extend(nulls.chain(masses_of).map(|grouping| (Kind::Indicator, grouping)));
        let menu = |groupings: &[(Kind, Grouping)]| Menu {
            basis: &basis,
            groupings: groupings.iter().map(|(kind, grouping)| (*kind, grouping.len())).collect(),
        };
        let points = options
            .points
            .unwrap_or_else(|| default_points(survey, options, &menu(&groupings), most_functions));

        // The local search forms regions of its own, which take the place of the adaptive ones.
        let chosen = matches!(options.regions, Regions::Rectangles | Regions::Spheres | Regions::Wavelet);
        if (chosen || matches!(options.method, Method::Likelihood(_))) && shape.numbers() > 0 {
            let view = View::new(options, &space.maps, models, &samples, control)?;
            let functions = basis.up_to_degree(1);
            let limits = Limits {
                cost: &|_, _| functions,
                points: (REGIONS_SHARE * points as f64) as usize,
                regions: points,
            };
            let partition =
                Partition::grow(options, &space, view, samples.into_iter().enumerate(), &limits, control)?;
            let mut groups = vec![0; partition.forest.len()];
            partition.forest.leaves().enumerate().for_each(|(group, leaf)| groups[leaf] = group);
            groupings.push((Kind::DefaultFactor, Grouping::Regions { partition, groups }));
        }

        let menu = menu(&groupings);
        let margins = menu.choose(points, most_functions, options.accepts_closest());
        let points = points.min(MOST_VALUES / margins.functions.max(2 * basis.len()));
        let pool_rows = (POOL_PER_POINT * points).max(LEAST_POOL).min(MOST_VALUES / basis.len());
        let design = Design {
            keys: survey.keys().cloned().collect(),
            width: shape.width(),
            histograms: Histograms::new(categorical, shape.numbers(), masses, &sample),
            groupings: groupings.into_iter().map(|(_, grouping)| grouping).collect(),
            space,
            centres,
            margins,
            pool_rows,
            seed: options.seed,
            sketch: None,
        };
        Ok(Self {
            options: options.clone(),
            points,
            promised: menu.promised().0,
            most_functions,
            repeats: 0,
            design,
        })
    }

    /// The most rows that the result will have.
    pub fn points(&self) -> usize {
        self.points
    }

    /// The number of sums that must match.
    pub fn promised(&self) -> usize {
        self.promised
    }

    /// The points that give fairly even weights.
    pub fn need(&self) -> usize {
        (self.promised as f64 * POINTS_PER_FUNCTION).ceil() as usize
    }

    /// Whether the points are enough for an exact match, if perhaps with uneven weights.
    pub fn can_match(&self) -> bool {
        let enough = if self.promised > MOST_RECOMBINED { self.need() } else { self.promised };
        self.promised <= self.most_functions && enough <= self.points
    }

    /// Finds out from the survey's sample which rows are unusual. It comes before the second pass.
    pub fn aim(&mut self, survey: &Survey, control: &Control) -> Result<()> {
        let design = &mut self.design;
        if survey.rows() <= design.pool_rows as u64 {
            return Ok(());
        }
        let (mut sample, strata) = pooled_sample(survey, design.pool_rows.min(2 * LEAST_POOL));
        sample.scale_to(1.0);
        let (chart, functions) = (design.chart(), design.margins.functions);
        let _memory =
            control.hold(chart.bytes_of_values(sample.len()) + bytes_of_factorization(functions))?;
        let features = sample.as_batch(|batch| design.features(&chart, batch, &strata));
        let scales = features.scales(&sample.weights, &[]);
        let factor = factorize(features.gram(&sample.weights), &[], &scales)?;
        design.sketch = Some(Sketch::new(&factor, RARITY * sample.len() as f64, design.seed));
        Ok(())
    }
}

/// The strata, heaviest first, unless there is only one; and the factors.
fn categorical_groupings(survey: &Survey, factors: &[Factor]) -> Vec<(Kind, Grouping)> {
    let mut groups = vec![0; survey.strata.len()];
    let by_weight =
        (0..groups.len()).sorted_by(|&a, &b| survey.strata[b].weight.total_cmp(&survey.strata[a].weight));
    by_weight.enumerate().for_each(|(group, stratum)| groups[stratum] = group);
    let factor = |(column, factor): (usize, &Factor)| {
        let kind = if factor.named { Kind::NamedFactor } else { Kind::DefaultFactor };
        (kind, Grouping::Factor { column, levels: factor.levels })
    };
    let factors = (survey.shape.numbers()..).zip(factors).map(factor);
    let all = std::iter::once((Kind::Strata, Grouping::Strata(groups))).chain(factors);
    all.filter(|(_, grouping)| grouping.len() > 1).collect()
}

/// The survey's default, raised to what the functions need. Only promises raise it past a quarter of the rows.
fn default_points(survey: &Survey, options: &Options, menu: &Menu, most_functions: usize) -> usize {
    let (always, given_enough) = menu.promised();
    let wanted = DEFAULT_POINTS_PER_FUNCTION
        * if given_enough <= most_functions { given_enough } else { always.min(most_functions) };
    let least =
        if options.accepts_closest() { 0 } else { (always as f64 * POINTS_PER_FUNCTION).ceil() as usize };
    wanted.min(survey.rows() as usize / 4).max(least).max(survey.points(options))
}

/// A random sample of the whole table, and the stratum of each of its rows.
fn pooled_sample(survey: &Survey, rows: usize) -> (Rows, Vec<usize>) {
    let (mut pooled, mut strata) = (Rows::new(survey.shape.width()), Vec::new());
    for (stratum, sample) in survey.random_sample(rows).iter().enumerate() {
        pooled.append(sample);
        strata.resize(pooled.len(), stratum);
    }
    (pooled, strata)
}
