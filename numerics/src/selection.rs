//! How well a model fits, and the record of a search among models.

use statrs::distribution::{ChiSquared, ContinuousCDF};

use crate::sections::Sections;

/// The price of a free parameter when models are compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Criterion {
    Aic,
    Bic,
}

impl Criterion {
    pub(crate) fn penalty(self, facts: f64) -> f64 {
        match self {
            Self::Aic => 2.0,
            Self::Bic => facts.ln(),
        }
    }
}

/// A model's deviance and size.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Score {
    /// Free parameters.
    pub parameters: f64,
    /// G² = 2 Σ x ln(x / estimate).
    pub g2: f64,
}

impl Score {
    /// What selection minimizes. It orders models as AIC or BIC does, but keeps its
    /// precision when the cube has 10²⁷ cells.
    pub fn cost(self, criterion: Criterion, facts: f64) -> f64 {
        self.g2 + criterion.penalty(facts) * self.parameters
    }

    /// Degrees of freedom in a cube of `cells` cells, empty ones included.
    pub fn df(self, cells: f64) -> f64 {
        cells - 1.0 - self.parameters
    }

    /// The chance of so large a deviance if the model were true. `None` without df or a known G².
    pub fn p_value(self, cells: f64) -> Option<f64> {
        chi_squared_tail(self.g2, self.df(cells))
    }
}

/// The chance of so large a chi-squared `statistic`. `None` without df or a known statistic.
pub(crate) fn chi_squared_tail(statistic: f64, df: f64) -> Option<f64> {
    let df = Some(df).filter(|df| df.is_finite() && *df > 0.0 && !statistic.is_nan())?;
    // Far out, the tail is 0 or 1 to the last bit, and its series would take about √df terms to say so.
    match (statistic - df) / df.sqrt() {
        ..-40.0 => Some(1.0),
        2000.0.. => Some(0.0),
        _ => Some(ChiSquared::new(df).ok()?.sf(statistic.max(0.0))),
    }
}

/// Why a model's estimates cannot be taken at face value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Caveat {
    /// Other parameters fit equally well.
    NotIdentified,
    /// A covariate rules a class out for some people, so its coefficient grows without end.
    Separation,
    /// A term has a combination that never occurs, whose effect would be −∞.
    ZeroMargins,
    /// The likelihood keeps rising as some cells go to zero, although their margins are positive.
    VanishingCells,
}

/// A model that selection tried.
#[derive(Debug, Clone, PartialEq)]
pub struct Candidate {
    /// A formula, or the like.
    pub model: String,
    pub score: Score,
    pub chosen: bool,
}

/// A model, and what its fit found out.
#[derive(Debug, Clone)]
pub struct Fitted<M> {
    pub model: M,
    /// The model in a few words, as in [`Candidate::model`].
    pub description: String,
    pub score: Score,
    pub nonzero_parameters: f64,
    /// Σ x ln P.
    pub log_likelihood: f64,
    pub converged: bool,
    /// Every candidate in the order tried; only the model itself if there was no search.
    pub search: Vec<Candidate>,
    /// Further findings, which the cube's file keeps until the cube is updated.
    pub sections: Sections,
}

impl<M> Fitted<M> {
    /// A model of which only the number of free `parameters` is known so far.
    pub(crate) fn new(model: M, parameters: f64) -> Self {
        Self {
            model,
            description: String::new(),
            score: Score { parameters, g2: f64::NAN },
            nonzero_parameters: parameters,
            log_likelihood: f64::NAN,
            converged: true,
            search: vec![],
            sections: Sections::default(),
        }
    }

    pub fn map<N>(self, convert: impl FnOnce(M) -> N) -> Fitted<N> {
        let findings = self.with(());
        findings.with(convert(self.model))
    }

    /// Describes the model, as the only one tried.
    pub(crate) fn name(&mut self, description: String) {
        self.search = vec![Candidate { model: description.clone(), score: self.score, chosen: true }];
        self.description = description;
    }

    /// The same findings, of another form of the model.
    pub(crate) fn with<N>(&self, model: N) -> Fitted<N> {
        let Self { score, nonzero_parameters, log_likelihood, converged, .. } = *self;
        let (description, search, sections) =
            (self.description.clone(), self.search.clone(), self.sections.clone());
        Fitted { model, description, score, nonzero_parameters, log_likelihood, converged, search, sections }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn p_value_matches_r() {
        // R 4.3.3: pchisq(23.0587447163383, 21, lower.tail = FALSE)
        let score = Score { parameters: 26.0, g2: 23.058_744_716_338_3 };
        assert!((score.p_value(48.0).unwrap() - 0.340_854_261_612_127).abs() < 1e-10);
        assert_eq!(score.p_value(27.0), None);
        assert_eq!(score.p_value(1e27), Some(1.0));
        assert_eq!(score.p_value(f64::INFINITY), None);
    }
}
