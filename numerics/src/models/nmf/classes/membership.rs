//! The multinomial logistic regression of the classes on the covariates.
//!
//! Coefficients are a flat list: for each class but the first, one for each column of the design.

use faer::Mat;
use itertools::{Itertools, chain, izip};

use super::model::{Covariate, softmax};
use super::survey::Survey;
use crate::base::information::Information;
use crate::{Error, Result};

/// Newton's step is halved at most this often before the coefficients are left as they are.
const HALVINGS: usize = 20;
/// No step changes a coefficient by more than this, beyond which the quadratic model says little.
const LONGEST_STEP: f64 = 4.0;

pub(super) struct Membership {
    /// Each stratum's share of the people.
    pub shares: Vec<f64>,
    /// −Σ share · ln share.
    pub entropy: f64,
    /// Strata × columns: 1, then each term in standard units, which keeps the information well conditioned.
    design: Vec<f64>,
    /// Each term's mean and standard deviation.
    standards: Vec<(f64, f64)>,
}

impl Membership {
    pub fn new(survey: &Survey) -> Result<Self> {
        let total = survey.cells.total();
        let mut shares = vec![0.0; survey.cells.shape[0]];
        izip!(&survey.cells.codes[0], &survey.cells.facts)
            .for_each(|(&s, x)| shares[s as usize] += x / total);
        let standard = |values: &Vec<f64>| {
            // Sums about one of the values leave a constant term exactly 0.
            let mean =
                values[0] + izip!(values, &shares).map(|(x, share)| (x - values[0]) * share).sum::<f64>();
            (mean, izip!(values, &shares).map(|(x, share)| (x - mean).powi(2) * share).sum::<f64>().sqrt())
        };
        let standards = survey.terms.iter().map(standard).collect_vec();
        let row = |stratum: usize| {
            let score = move |(values, &(mean, deviation)): (&Vec<f64>, &(f64, f64))| {
                if deviation.is_normal() { (values[stratum] - mean) / deviation } else { 0.0 }
            };
            chain!([1.0], izip!(&survey.terms, &standards).map(score))
        };
        let entropy = shares.iter().filter(|&&share| share > 0.0).map(|share| -share * share.ln()).sum();
        let membership =
            Self { design: (0..shares.len()).flat_map(row).collect(), shares, entropy, standards };

        let even_odds = vec![0.5; 2 * membership.shares.len()];
        let Some(column) = membership.information(&even_odds, 2).redundant() else { return Ok(membership) };
        let term = survey.covariates.iter().flat_map(Covariate::terms).nth(column.saturating_sub(1));
        Err(Error::Invalid(format!(
            "the covariate {} is constant, too large to square, or a combination of the others; leave it out",
            term.unwrap_or_default()
        )))
    }

    pub fn width(&self) -> usize {
        1 + self.standards.len()
    }

    pub fn row(&self, stratum: usize) -> &[f64] {
        &self.design[stratum * self.width()..][..self.width()]
    }

    /// The coefficients that give everybody these shares.
    pub fn constant(&self, weights: &[f64]) -> Vec<f64> {
        let class = |weight: &f64| chain!([(weight / weights[0]).ln()], self.standards.iter().map(|_| 0.0));
        weights[1..].iter().flat_map(class).collect()
    }

    /// The coefficients of the classes in another order, against the first of that.
    pub fn reordered(&self, coefficients: &[f64], order: &[usize]) -> Vec<f64> {
        let of =
            |class: usize, c: usize| class.checked_sub(1).map_or(0.0, |m| coefficients[m * self.width() + c]);
        order[1..]
            .iter()
            .flat_map(|&class| (0..self.width()).map(move |c| of(class, c) - of(order[0], c)))
            .collect()
    }

    /// P(class | stratum), as strata × classes.
    pub fn priors(&self, coefficients: &[f64]) -> Vec<f64> {
        let classes = 1 + coefficients.len() / self.width();
        let mut priors = vec![0.0; self.shares.len() * classes];
        for (stratum, priors) in priors.chunks_exact_mut(classes).enumerate() {
            for (log_odds, own) in izip!(&mut priors[1..], coefficients.chunks_exact(self.width())) {
                *log_odds = izip!(own, self.row(stratum)).map(|(b, x)| b * x).sum();
            }
            softmax(priors);
        }
        priors
    }

    /// EM's M-step, as one step of Newton's method from coefficients that give `priors`. `counts` has the people's
    /// expected shares, as strata × classes. Returns about the gain in log-likelihood per person.
    pub fn improve(&self, coefficients: &mut [f64], priors: &[f64], counts: &[f64]) -> f64 {
        let classes = priors.len() / self.shares.len();
        let mut score = vec![0.0; coefficients.len()];
        for (stratum, (priors, counts)) in
            izip!(priors.chunks_exact(classes), counts.chunks_exact(classes)).enumerate()
        {
            for (score, prior, count) in
                izip!(score.chunks_exact_mut(self.width()), &priors[1..], &counts[1..])
            {
                let residual = count - self.shares[stratum] * prior;
                izip!(score, self.row(stratum)).for_each(|(score, x)| *score += residual * x);
            }
        }
        let step = self.information(priors, classes).solve(&score);
        let longest = step.iter().fold(0.0, |longest: f64, step| longest.max(step.abs()));
        let objective =
            |priors: &[f64]| izip!(counts, priors).map(|(n, p)| n * p.max(1e-300).ln()).sum::<f64>();
        let mut length = (LONGEST_STEP / longest).min(1.0);
        for _ in 0..HALVINGS {
            let moved = izip!(&*coefficients, &step).map(|(b, step)| b + length * step).collect_vec();
            // A short step cannot overshoot, and its gain may be below the rounding of the objective.
            if length * longest < 0.01 || objective(&self.priors(&moved)) >= objective(priors) {
                coefficients.copy_from_slice(&moved);
                break;
            }
            length /= 2.0;
        }
        izip!(step, score).map(|(step, score)| step * score).sum::<f64>() / 2.0
    }

    fn information(&self, priors: &[f64], classes: usize) -> Information {
        let (width, size) = (self.width(), self.width() * (classes - 1));
        let mut matrix = vec![0.0; size * size];
        for (stratum, priors) in priors.chunks_exact(classes).enumerate() {
            let (row, priors) = (self.row(stratum), &priors[1..]);
            for (a, b) in (0..classes - 1).flat_map(|a| (0..=a).map(move |b| (a, b))) {
                let weight = self.shares[stratum] * priors[a] * (f64::from(a == b) - priors[b]);
                for (i, x) in row.iter().enumerate() {
                    let entries = &mut matrix[(a * width + i) * size + b * width..];
                    izip!(entries, row).for_each(|(entry, y)| *entry += weight * x * y);
                }
            }
        }
        Information::new(Mat::from_fn(size, size, |i, j| matrix[i * size + j]))
    }

    /// The coefficient of a column in the covariates' own units, as a combination of one class's coefficients.
    pub fn in_own_units(&self, column: usize) -> Vec<f64> {
        let of_term = |(term, (mean, deviation)): (usize, &(f64, f64))| match column {
            0 => -mean / deviation,
            _ => f64::from(term + 1 == column) / deviation,
        };
        chain!([f64::from(column == 0)], self.standards.iter().enumerate().map(of_term)).collect()
    }

    /// The derivative of a class's overall share by each coefficient.
    pub fn weight_gradient(&self, priors: &[f64], class: usize) -> Vec<f64> {
        let classes = priors.len() / self.shares.len();
        let mut gradient = vec![0.0; (classes - 1) * self.width()];
        for (stratum, priors) in priors.chunks_exact(classes).enumerate() {
            for (other, gradient) in izip!(1.., gradient.chunks_exact_mut(self.width())) {
                let slope =
                    self.shares[stratum] * priors[class] * (f64::from(other == class) - priors[other]);
                izip!(gradient, self.row(stratum)).for_each(|(sum, x)| *sum += slope * x);
            }
        }
        gradient
    }
}
