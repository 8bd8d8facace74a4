//! What a latent class analysis finds besides its mixture.

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use crate::base::float::ratio;
use crate::models::nmf::model::Nmf;
use crate::selection::Score;

/// A column that predicts the class.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Covariate {
    pub name: String,
    /// The values of a column of text. Each but the first has a term.
    pub levels: Option<Vec<String>>,
}

impl Covariate {
    /// Its terms, by the names that R gives them.
    pub fn terms(&self) -> Vec<String> {
        match &self.levels {
            Some(levels) => levels.iter().skip(1).map(|level| format!("{}{level}", self.name)).collect(),
            None => vec![self.name.clone()],
        }
    }
}

/// A term's effect on the log-odds of a class against the first.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Coefficient {
    pub estimate: f64,
    pub std_error: f64,
}

/// A standard error is NaN where there is none.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LatentClasses {
    /// For each item, the member that stands for no answer, if it has one.
    pub missing: Vec<Option<u32>>,
    pub covariates: Vec<Covariate>,
    /// For each class but the first: the intercept, then each of the covariates' terms.
    pub coefficients: Vec<Vec<Coefficient>>,
    /// For each class, the standard error of its share.
    pub weight_errors: Vec<f64>,
    /// For each item, the standard errors of its answers' probabilities, as members × classes.
    pub answer_errors: Vec<Vec<f64>>,
    /// For each model that selection tried.
    pub log_likelihoods: Vec<f64>,
    /// The ways to answer all items.
    pub patterns: f64,
}

impl LatentClasses {
    /// The mixture of the answers: P(answer | class, the item was answered), and 1 for a missing answer.
    pub fn answers(&self, mixture: &Nmf) -> Nmf {
        given_answered(mixture, &self.missing)
    }

    /// P(class | covariates) as rows × classes, from a column for each term. A row with a NaN gets the
    /// classes' overall shares.
    pub fn priors(&self, mixture: &Nmf, terms: &[Vec<f64>], rows: usize) -> Vec<f64> {
        let mut priors = vec![0.0; rows * mixture.components()];
        for (row, priors) in priors.chunks_exact_mut(mixture.components()).enumerate() {
            for (log_odds, coefficients) in izip!(&mut priors[1..], &self.coefficients) {
                let slopes = izip!(&coefficients[1..], terms).map(|(slope, x)| slope.estimate * x[row]);
                *log_odds = coefficients[0].estimate + slopes.sum::<f64>();
            }
            if priors.iter().all(|log_odds| log_odds.is_finite()) {
                softmax(priors);
            } else {
                priors.copy_from_slice(mixture.weights());
            }
        }
        priors
    }

    /// A model's degrees of freedom. `people` cannot show more patterns than there are of them.
    pub(crate) fn df(&self, score: Score, people: f64) -> f64 {
        people.min(self.patterns - 1.0) - score.parameters
    }

    /// Whether its sizes are those of `mixture`. One that was read from a file may be damaged.
    pub(crate) fn suits(&self, mixture: &Nmf) -> bool {
        let (classes, profiles) = (mixture.components(), &mixture.facts.profiles);
        let terms = 1 + self.covariates.iter().map(|covariate| covariate.terms().len()).sum::<usize>();
        self.coefficients.len() + 1 == classes
            && self.coefficients.iter().all(|coefficients| coefficients.len() == terms)
            && self.weight_errors.len() == classes
            && self.answer_errors.iter().map(Vec::len).eq(profiles.iter().map(|profile| profile.len()))
            && self.missing.len() == profiles.len()
            && izip!(&self.missing, profiles)
                .all(|(member, p)| member.is_none_or(|m| (m as usize) < p.nrows()))
    }
}

pub(super) fn given_answered(mixture: &Nmf, missing: &[Option<u32>]) -> Nmf {
    let mut answers = mixture.clone();
    for (profile, missing) in izip!(&mut answers.facts.profiles, missing) {
        let Some(missing) = missing.map(|member| member as usize) else { continue };
        profile.row_mut(missing).fill(0.0);
        let answered = profile.columns().into_iter().map(|column| column.sum()).collect_vec();
        profile.indexed_iter_mut().for_each(|((_, class), p)| *p = ratio(*p, answered[class]));
        profile.row_mut(missing).fill(1.0);
    }
    answers
}

/// Turns log-odds into probabilities.
pub(super) fn softmax(values: &mut [f64]) {
    let largest = values.iter().copied().fold(f64::MIN, f64::max);
    values.iter_mut().for_each(|value| *value = (*value - largest).exp());
    let total: f64 = values.iter().sum();
    values.iter_mut().for_each(|value| *value /= total);
}
