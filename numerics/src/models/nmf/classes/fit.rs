//! Fits latent classes, and chooses their number.

use itertools::{Itertools, izip};
use ndarray::{Array2, s};

use super::errors::{Errors, Scores};
use super::membership::Membership;
use super::model::{Coefficient, LatentClasses, given_answered};
use super::refine::{Maximum, Refinement};
use super::survey::Survey;
use crate::base::float::ratio;
use crate::estimator::Estimator;
use crate::models::nmf::assign::relative_entropy;
use crate::models::nmf::em::Em;
use crate::models::nmf::expected_counts::{ExpectedCounts, totals};
use crate::models::nmf::layout::Layout;
use crate::models::nmf::model::{Factors, Nmf};
use crate::models::nmf::options::{Components, Options};
use crate::selection::{Candidate, Caveat, Fitted, Score};
use crate::table::Cells;
use crate::{Control, Error, Result};

/// The most classes that selection tries. It tries each number in turn.
const MOST_SELECTED: usize = 32;
/// Selection stops when the criterion has been worse than its best this often.
const PATIENCE: usize = 2;
/// The most coefficients of the covariates, for all classes together. Each iteration solves for them.
const MOST_COEFFICIENTS: usize = 500;
/// A coefficient diverges when its standard error is this many log-odds for each standard deviation of its term.
const DIVERGING_ERROR: f64 = 100.0;
/// A class is ruled out for people whose covariates give it less than this chance.
const RULED_OUT: f64 = 1e-6;

/// The result of [`fit`].
pub struct Analysis {
    /// G² is that of the people who answered every item.
    pub fitted: Fitted<Nmf>,
    pub classes: LatentClasses,
    /// Pearson's X², of the same people.
    pub x2: f64,
    pub entropy: Option<f64>,
    pub caveat: Option<Caveat>,
}

/// Fits a model by maximum likelihood.
pub fn fit(survey: &Survey, options: &Options, control: &Control) -> Result<Analysis> {
    options.validate()?;
    survey.cells.validate()?;
    let needed = match options.components {
        Components::Fixed(classes) => classes.min(survey.cells.len()),
        _ => 1,
    };
    let most =
        options.most_components(&survey.cells, needed)?.min(1 + MOST_COEFFICIENTS / (1 + survey.terms.len()));
    if needed > most || survey.terms.len() >= MOST_COEFFICIENTS {
        return Err(Error::TooLarge(format!(
            "the classes' membership takes more than {MOST_COEFFICIENTS} coefficients; use fewer classes, or \
             covariates with fewer values"
        )));
    }
    let layout_of = |cells: &Cells| {
        Layout::new(cells, &control.part(0.02)).map(|layout| layout.with_missing(&survey.missing))
    };
    let layout = layout_of(&survey.cells)?;
    let pooled = (survey.cells.shape[0] > 1).then(|| layout_of(&survey.without_covariates())).transpose()?;
    let search = Search {
        survey,
        membership: Membership::new(survey)?,
        pooled: pooled.as_ref().unwrap_or(&layout),
        layout: &layout,
        complete: survey.complete_cases(),
        options,
    };
    let trials = match options.components {
        Components::Fixed(_) => vec![search.climb(needed, None, &control.part(0.8))?],
        _ => search.select(most.min(MOST_SELECTED), &control.part(0.8))?,
    };
    search.analyse(trials, control)
}

struct Search<'a> {
    survey: &'a Survey,
    membership: Membership,
    layout: &'a Layout,
    /// The layout without the covariates.
    pooled: &'a Layout,
    complete: Cells,
    options: &'a Options,
}

/// The best model found of one size.
struct Trial {
    /// Its start, which has no covariates.
    rough: ExpectedCounts,
    maximum: Maximum,
    mixture: Nmf,
    score: Score,
    x2: f64,
}

impl Search<'_> {
    fn select(&self, most: usize, control: &Control) -> Result<Vec<Trial>> {
        let mut trials: Vec<Trial> = vec![];
        for classes in 1..=most {
            let control = &control.part((1.0 - control.done()) / 4.0);
            trials.push(self.climb(classes, trials.last().map(|trial| &trial.rough), control)?);
            let finished = match self.options.components {
                Components::WithinG2(limit) => trials[classes - 1].score.g2 <= limit,
                // A model with more parameters than the table has degrees of freedom cannot be identified.
                _ => {
                    self.best(&trials) + PATIENCE < classes
                        || self.pattern_parameters(classes + 1) >= self.patterns()
                }
            };
            if finished {
                return Ok(trials);
            }
        }
        match self.options.components {
            Components::WithinG2(limit) => Err(Error::TooLarge(format!(
                "max_g2 = {limit} is out of reach: G² is still {:.3} with {most} classes, the most that selection \
                 tries; raise max_g2, or give the number of classes",
                trials[most - 1].score.g2
            ))),
            _ => Ok(trials),
        }
    }

    fn best(&self, trials: &[Trial]) -> usize {
        let Components::Best(criterion) = self.options.components else { return trials.len() - 1 };
        let people = self.survey.cells.total();
        let cost = |trial: &Trial| {
            criterion.penalty(people.max(1.0)) * trial.score.parameters
                - 2.0 * people * trial.maximum.log_likelihood
        };
        trials.iter().map(cost).position_min_by(f64::total_cmp).unwrap_or(0)
    }

    /// Each item's number of possible answers.
    fn answer_counts(&self) -> impl Iterator<Item = f64> {
        let members = izip!(&self.survey.cells.shape[1..], &self.survey.missing);
        members.map(|(members, missing)| (members - usize::from(missing.is_some())) as f64)
    }

    fn patterns(&self) -> f64 {
        self.answer_counts().product()
    }

    /// The free parameters without the covariates' slopes.
    fn pattern_parameters(&self, classes: usize) -> f64 {
        classes as f64 * (1.0 + self.answer_counts().map(|answers| answers - 1.0).sum::<f64>()) - 1.0
    }

    fn climb(&self, classes: usize, smaller: Option<&ExpectedCounts>, control: &Control) -> Result<Trial> {
        let Self { layout, pooled, options, .. } = *self;
        let rough = match classes {
            1 => Array2::from_shape_fn((pooled.margins.len(), 1), |(member, _)| pooled.margins[member]),
            _ => Em { layout: pooled, options, control, components: classes }.fit(smaller)?.0,
        };
        let maximum = Refinement { layout, membership: &self.membership, options, control }.run(&rough)?;
        let mixture = self.mixture(&maximum.counts);

        let mut answers = given_answered(&mixture, &self.survey.missing);
        answers.facts.total = self.complete.total();
        let (g2, x2) = self.complete.goodness_of_fit(&answers.expected(&self.complete.codes, control)?);
        let parameters = self.pattern_parameters(classes) + ((classes - 1) * self.survey.terms.len()) as f64;
        Ok(Trial { rough, maximum, mixture, score: Score { parameters, g2 }, x2 })
    }

    /// The NMF with these counts of the items' members.
    fn mixture(&self, counts: &ExpectedCounts) -> Nmf {
        // The pooled layout's one stratum comes before the items' members.
        let items = self.pooled.dimensions[1..]
            .iter()
            .map(|members| members.start - 1..members.end - 1)
            .collect_vec();
        let weights = totals(counts, &items[0]);
        let profile = |members: &std::ops::Range<usize>| {
            let (mut profile, totals) =
                (counts.slice(s![members.clone(), ..]).to_owned(), totals(counts, members));
            profile.indexed_iter_mut().for_each(|((_, class), count)| *count = ratio(*count, totals[class]));
            profile
        };
        let facts = Factors {
            total: self.survey.cells.total(),
            weights,
            profiles: items.iter().map(profile).collect(),
        };
        Nmf { facts, measures: vec![] }
    }

    fn analyse(&self, mut trials: Vec<Trial>, control: &Control) -> Result<Analysis> {
        let Self { survey, membership, .. } = self;
        let (best, people) = (self.best(&trials), survey.cells.total());
        let describe = |trial: &Trial| format!("M = {}", trial.mixture.components());
        let candidate = |(index, trial): (usize, &Trial)| Candidate {
            model: describe(trial),
            score: trial.score,
            chosen: index == best,
        };
        let search = trials.iter().enumerate().map(candidate).collect();
        let log_likelihoods = trials.iter().map(|trial| trial.maximum.log_likelihood * people).collect_vec();
        let description = describe(&trials[best]);
        let Trial { maximum, mixture, score, x2, .. } = trials.swap_remove(best);

        let (classes, width) = (mixture.components(), membership.width());
        let _memory = control.hold(2 * survey.cells.len() * classes * size_of::<f64>())?;
        let (answers, priors) =
            (given_answered(&mixture, &survey.missing), membership.priors(&maximum.coefficients));
        let of_cells = survey.cells.codes[0]
            .iter()
            .flat_map(|&stratum| &priors[stratum as usize * classes..][..classes]);
        let posteriors = answers.posteriors(survey.answers(), Some(&of_cells.copied().collect_vec()));
        let scores =
            Scores { survey, membership, answers: &answers, priors: &priors, posteriors: &posteriors };
        // Covariates can identify what the answers alone do not.
        let too_many = score.parameters > people.max(survey.cells.len() as f64)
            || (width == 1 && score.parameters >= self.patterns());
        let errors = if too_many { Errors::NotIdentified } else { scores.errors(control)? };
        let covariance = if let Errors::Known(covariance) = &errors { Some(covariance) } else { None };
        let std_error =
            |first: usize, gradient: &[f64]| covariance.map_or(f64::NAN, |c| c.std_error(first, gradient));

        let coefficients = |(class, own): (usize, &[f64])| {
            let coefficient = |gradient: Vec<f64>| Coefficient {
                estimate: izip!(&gradient, own).map(|(factor, b)| factor * b).sum(),
                std_error: std_error(class * width, &gradient),
            };
            (0..width).map(|column| coefficient(membership.in_own_units(column))).collect()
        };
        let answer_errors = |item: usize| {
            let error = |((answer, class), _)| {
                covariance.map_or(f64::NAN, |c| c.answer_error(&answers, item, answer, class))
            };
            answers.profile(item).indexed_iter().map(error).collect()
        };
        let found = LatentClasses {
            missing: survey.missing.clone(),
            covariates: survey.covariates.clone(),
            coefficients: maximum.coefficients.chunks_exact(width).enumerate().map(coefficients).collect(),
            weight_errors: (0..classes)
                .map(|class| std_error(0, &membership.weight_gradient(&priors, class)))
                .collect(),
            answer_errors: (0..survey.missing.len()).map(answer_errors).collect(),
            patterns: self.patterns(),
            log_likelihoods,
        };

        let is_slope = |parameter: &usize| !parameter.is_multiple_of(width);
        let mut slopes = (0..maximum.coefficients.len()).filter(is_slope);
        let caveat = match errors {
            // Once a class is ruled out entirely, the scores no longer depend on its coefficients.
            Errors::NotIdentified if width > 1 && priors.iter().any(|&prior| prior < RULED_OUT) => {
                Some(Caveat::Separation)
            }
            Errors::NotIdentified => Some(Caveat::NotIdentified),
            _ => slopes.any(|slope| std_error(slope, &[1.0]) > DIVERGING_ERROR).then_some(Caveat::Separation),
        };
        let fitted = Fitted {
            description,
            score,
            nonzero_parameters: scores.nonzero_parameters() as f64,
            log_likelihood: found.log_likelihoods[best],
            converged: maximum.converged && caveat != Some(Caveat::Separation),
            search,
            ..Fitted::new(mixture, score.parameters)
        };
        Ok(Analysis {
            fitted,
            classes: found,
            x2,
            entropy: relative_entropy(&posteriors, &survey.cells.facts),
            caveat,
        })
    }
}
