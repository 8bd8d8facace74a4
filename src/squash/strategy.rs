//! Chooses between the crossed design and the balanced one. The first of these that works gives the result:
//!
//! 1. Crossed, if the columns are few and the points leave every combination of categories and point masses
//!    fairly even weights. Where values are much tied, it returns real rows even by default.
//! 2. Balanced, if they are enough for even weights there.
//! 3. Crossed, and then balanced, with any weights.
//! 4. Crossed, keeping only the point masses that are spikes.
//! 5. The closest match, if the caller accepts one.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use itertools::{Itertools, chain, izip};
use synopsis_numerics::squash::crossed::Crossing;
use synopsis_numerics::squash::{Masses, Method, Options, Regions, Survey};

use super::arrangement::{Arrangement, SUMS_PER_MOMENT};
use super::levels::{self, Levels};
use super::request::Squash;
use crate::exec::PassContext;

/// Below this many rows, a table that hardly shrinks is no sign of a mistake.
const LARGE_TABLE: usize = 1000;
/// Where either design must raise the default points, crossing is worth this many times as many.
const CROSSING_PREMIUM: usize = 2;
/// With more continuous columns than this, regions are too few to cut each of them, and pseudo-points lie where
/// no rows do. On twelve columns, gradient boosting lost 39% on them, and nothing on balanced rows.
const MOST_CROSSED_COLUMNS: usize = 8;
/// Undecided columns stay strata beside balanced rows if each of their moments then has this many points.
const POINTS_PER_STRATUM_MOMENT: usize = 3;
/// A stratified sample, or a closest match that keeps point masses, needs this many points for each group.
const POINTS_PER_GROUP: usize = 4;

/// Why there is no result.
#[derive(Debug)]
pub(crate) enum Refusal {
    /// These categorical columns have nearly a value for each row, or more than `synopsis.max_strata`.
    TooManyValues(Vec<String>),
    /// The strata that the caller named are more than this.
    TooManyStrata {
        most: usize,
    },
    TooManySums {
        sums: usize,
        most: usize,
    },
    /// The default points would leave most of the table, or pass `synopsis.max_points`.
    HardlySmaller {
        points: usize,
        rows: usize,
        suggested: usize,
    },
    /// `masses` are the columns whose point masses add to the need.
    TooFewPoints {
        points: usize,
        enough: usize,
        masses: Vec<String>,
    },
}

type Outcome = Result<RecordBatch, Refusal>;

enum Step {
    /// Cross the strata and these masses.
    Cross(Masses),
    Balance,
}

/// The table with every categorical column crossed.
struct Crossed<'a> {
    arrangement: Arrangement<'a>,
    survey: Arc<Survey>,
    masses: Masses,
    /// The points for even weights, and for a match that is sure, if the masses can be crossed.
    needs: Option<(usize, usize)>,
    /// Whether all masses have been tried with the caller's own options.
    tried: bool,
}

pub(crate) async fn run(squash: &Squash, context: &PassContext) -> Result<Outcome> {
    let (options, max_strata) = (&squash.options, context.settings().max_strata);
    let most = most_strata(options, max_strata);
    let arrangement = Arrangement::crossed(squash);
    let survey = if squash.factors.is_empty() { arrangement.survey(context, most).await? } else { None };
    let Some(survey) = survey.map(Arc::new) else { return with_factors(squash, context, None).await };
    if let Some(rows) = survey.immediate_result(options) {
        return arrangement.batch(&survey, &rows).map(Ok);
    }

    let (surveyed, chosen) = (Arc::clone(&survey), options.clone());
    let found = context.compute(move |_| {
        let masses = match (chosen.method.matches_sums(), chosen.regions) {
            (false, _) => Masses::default(),
            // The caller wants the fewest points, so smooth columns of few values are not divided.
            (true, Regions::None) => Masses::find(&surveyed).spikes(),
            (true, _) => Masses::find(&surveyed),
        };
        let tied = is_free(&chosen) && masses.has_ties_that_matter(surveyed.points(&chosen));
        let preferred = Options { method: if tied { Method::Subset } else { chosen.method }, ..chosen };
        Ok((Crossing::new(&surveyed, &preferred, masses.clone()), masses, preferred))
    });
    let (crossing, masses, preferred) = found.await?;
    let needs = crossing.as_ref().map(|crossing| (crossing.points_for_even_weights(), crossing.need().sure));
    // If the caller named all that is crossed, the balanced design would have just as much to match.
    let no_choice =
        squash.undecided.is_empty() && masses.is_empty() && survey.columns_with_nulls().count() == 0;
    let as_asked = preferred.method == options.method;
    let forced = no_choice && as_asked && options.points.is_some();
    let suits = !is_wide(squash) && needs.is_some_and(|(even, _)| even <= survey.points(options) || forced);
    if let Some(crossing) = crossing.filter(|_| suits)
        && let Some(batch) = arrangement.cross_as(context, &survey, &preferred, crossing).await?
    {
        return Ok(Ok(batch));
    }
    let tried = suits && as_asked;
    with_factors(squash, context, Some(Crossed { arrangement, survey, masses, needs, tried })).await
}

/// Each stratum needs a point, except in a random sample.
fn most_strata(options: &Options, max_strata: usize) -> usize {
    options
        .points
        .filter(|_| options.method != Method::Random)
        .map_or(max_strata, |points| points.min(max_strata))
}

/// Whether the options leave open what kind of points the result has.
fn is_free(options: &Options) -> bool {
    options.method == Method::Moments && options.regions != Regions::None
}

fn is_wide(squash: &Squash) -> bool {
    let Squash { options, continuous, .. } = squash;
    is_free(options) && options.regions == Regions::Adaptive && continuous.len() > MOST_CROSSED_COLUMNS
}

/// Surveys the table with factors, for the steps after the first. `crossed` is missing if the combinations
/// are far too many, or not wanted.
async fn with_factors(
    squash: &Squash,
    context: &PassContext,
    crossed: Option<Crossed<'_>>,
) -> Result<Outcome> {
    let (options, settings) = (&squash.options, context.settings());
    let names = chain!(&squash.factors, &squash.undecided).cloned().collect_vec();
    let (mut factors, mut countless) = (vec![], vec![]);
    for (levels, name) in
        izip!(levels::count(context, &squash.source, &names, settings.max_strata).await?, names)
    {
        match levels {
            Some(levels) => factors.push((name, levels)),
            None => countless.push(name),
        }
    }
    if !countless.is_empty() {
        return Ok(Err(Refusal::TooManyValues(countless)));
    }
    let sizes = factors.iter().map(|(name, levels)| (name.clone(), levels.len())).collect_vec();
    let strata = strata_beside_factors(squash, &mut factors, crossed.as_ref());
    let arrangement = Arrangement::with_factors(squash, strata, factors);
    let most = most_strata(options, settings.max_strata);
    let Some(survey) = arrangement.survey(context, most).await?.map(Arc::new) else {
        return too_many_strata(squash, context, most).await.map(Err);
    };
    if let Some(rows) = survey.immediate_result(options) {
        return arrangement.batch(&survey, &rows).map(Ok);
    }
    if !options.method.matches_sums() {
        let batch = arrangement.cross(context, &survey, options, Masses::default()).await?;
        return Ok(batch.ok_or(Refusal::TooManyStrata { most }));
    }
    let identifies_rows = |(_, levels): &(String, usize)| 2 * levels > survey.rows() as usize;
    let identifiers = sizes.into_iter().filter(identifies_rows).map(|(name, _)| name).collect_vec();
    let outcome = try_in_turn(squash, context, &arrangement, &survey, crossed).await?;
    Ok(outcome.map_err(
        |refusal| if identifiers.is_empty() { refusal } else { Refusal::TooManyValues(identifiers) },
    ))
}

/// Steps 2 to 5. `arrangement` and `survey` are those with factors.
async fn try_in_turn(
    squash: &Squash,
    context: &PassContext,
    arrangement: &Arrangement<'_>,
    survey: &Arc<Survey>,
    mut crossed: Option<Crossed<'_>>,
) -> Result<Outcome> {
    let (options, settings) = (&squash.options, context.settings());
    let plan = arrangement.plan_balance(context, survey).await?;
    let (rows, asked, sums) = (survey.rows() as usize, survey.points(options), plan.promised());
    let most_sums = settings.max_moments.saturating_mul(SUMS_PER_MOMENT);
    let (even, sure) = crossed.as_ref().and_then(|crossed| crossed.needs).unwrap_or((usize::MAX, usize::MAX));
    let by_default = !squash.undecided.is_empty() || squash.strata.is_empty();
    let most = match options.points {
        None if by_default && rows >= LARGE_TABLE => settings.max_points.min(rows / 2),
        _ => settings.max_points,
    };
    let cheaper_crossed =
        plan.points() > asked && even <= CROSSING_PREMIUM * plan.points() && !is_wide(squash);
    let balance_first = plan.can_match() && (plan.need()..=most).contains(&plan.points()) && !cheaper_crossed;
    if options.points.is_none() {
        let points = if balance_first { plan.points() } else { even.min(plan.points().max(plan.need())) };
        if points > most && !options.accepts_closest() {
            let suggested = (most / 5).clamp(1, most_sums);
            return Ok(Err(Refusal::HardlySmaller { points, rows, suggested }));
        }
        crossed.take_if(|_| even > most);
    }

    let enough = sure.min(if sums <= most_sums { plan.need() } else { usize::MAX }).max(asked + 1);
    let masses = crossed.as_ref().map(|crossed| crossed.masses.clone()).unwrap_or_default();
    let spikes = masses.spikes();
    let groups = spikes.len() + survey.keys().len();
    let too_few_for_spikes = !spikes.is_empty() && asked < POINTS_PER_GROUP * groups;
    let steps = [
        (balance_first, Step::Balance),
        (crossed.as_ref().is_some_and(|crossed| !crossed.tried), Step::Cross(masses.clone())),
        (plan.can_match(), Step::Balance),
        (spikes.len() < masses.len(), Step::Cross(spikes.clone())),
        (options.accepts_closest() && too_few_for_spikes, Step::Cross(Masses::default())),
        (options.accepts_closest(), Step::Balance),
    ];
    let mut plan = Some(plan);
    for (_, step) in steps.into_iter().filter(|(applies, _)| *applies) {
        let batch = match (step, &crossed) {
            (Step::Cross(masses), Some(Crossed { arrangement, survey, .. })) => {
                arrangement.cross(context, survey, options, masses).await?
            }
            (Step::Balance, _) => match plan.take() {
                Some(plan) => arrangement.balance(context, survey, plan).await?,
                None => None,
            },
            _ => None,
        };
        if let Some(batch) = batch {
            return Ok(Ok(batch));
        }
    }
    Ok(Err(match enough {
        usize::MAX => Refusal::TooManySums { sums, most: most_sums },
        _ => {
            let masses = spikes.column_numbers().map(|column| squash.continuous[column].clone()).collect();
            Refusal::TooFewPoints { points: asked, enough, masses }
        }
    }))
}

/// The strata that the caller named, and those of the undecided `factors` that there is room for: all or none
/// where moments match, and the smallest for a plain sample.
fn strata_beside_factors(
    squash: &Squash,
    factors: &mut Vec<(String, Levels)>,
    crossed: Option<&Crossed>,
) -> Vec<String> {
    let mut strata = squash.strata.clone();
    let points = crossed.map(|crossed| crossed.survey.points(&squash.options)).or(squash.options.points);
    if let Some(points) = points.filter(|_| !squash.options.method.matches_sums() && strata.is_empty()) {
        let mut room = points / POINTS_PER_GROUP;
        factors.sort_by_key(|(_, levels)| levels.len());
        let fits = |(name, levels): &mut (String, Levels)| {
            let fits = squash.undecided.contains(name) && levels.len() <= room;
            room /= if fits { levels.len().max(1) } else { 1 };
            fits
        };
        strata.extend(factors.extract_if(.., fits).map(|(name, _)| name));
    }
    let moments = squash.options.basis.size(squash.continuous.len(), squash.options.order);
    let is_small = |crossed: &Crossed| {
        let needed =
            crossed.survey.keys().len().saturating_mul(moments).saturating_mul(POINTS_PER_STRATUM_MOMENT);
        needed <= crossed.survey.points(&squash.options)
    };
    if is_wide(squash) && crossed.is_some_and(is_small) {
        strata.extend(factors.drain(..).map(|(name, _)| name));
    }
    strata
}

/// Blames single columns if they could not be factors either.
async fn too_many_strata(squash: &Squash, context: &PassContext, most: usize) -> Result<Refusal> {
    let found = levels::count(context, &squash.source, &squash.strata, context.settings().max_strata).await?;
    let countless = izip!(found, &squash.strata).filter(|(levels, _)| levels.is_none());
    let names = countless.map(|(_, name)| name.clone()).collect_vec();
    Ok(if names.is_empty() { Refusal::TooManyStrata { most } } else { Refusal::TooManyValues(names) })
}
