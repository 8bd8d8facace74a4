//! A cube's statistics, from its stored findings and its model.

use std::sync::Arc;

use itertools::izip;

use super::findings::Findings;
use super::sparsity::looks_sparse;
use crate::base::error::require;
use crate::diagnostics::outliers::Outlier;
use crate::models::Family;
use crate::models::loglinear::{Comparison, Effect, LogLinear};
use crate::models::nmf::classes::LatentClasses;
use crate::selection::{Caveat, Criterion, Score, chi_squared_tail};
use crate::synopsis::Synopsis;
use crate::table::Cells;
use crate::{Control, Error, Result};

/// A cell with a leverage this close to 1 is fitted exactly, whatever it holds.
const FITTED_EXACTLY: f64 = 1e-8;

/// A statistic is `None` if it does not apply, was too costly, or needs cells that an update has mixed in.
#[derive(Debug, Clone)]
pub struct Statistics {
    synopsis: Arc<Synopsis>,
    findings: Findings,
    classes: Option<LatentClasses>,
}

impl Statistics {
    pub fn of(synopsis: &Arc<Synopsis>) -> Result<Self> {
        let fit = synopsis.fit();
        let classes: Option<LatentClasses> = fit.sections.get()?;
        if let Some(classes) = &classes {
            let suits = synopsis.model()?.nmf().is_some_and(|mixture| classes.suits(mixture));
            require(suits, "its latent classes do not fit its model").map_err(Error::damaged)?;
        }
        let findings = fit.sections.get::<Findings>()?.unwrap_or_else(|| {
            // An NMF's degrees of freedom need no cells, but those of a log-linear model depend on its zeros.
            let adjusted_df = (fit.model == Family::Nmf).then(|| fit.score.df(synopsis.cells()));
            let is_testable = !looks_sparse(synopsis.facts(), synopsis.cells());
            Findings { adjusted_df, is_testable, ..Findings::default() }
        });
        Ok(Self { synopsis: Arc::clone(synopsis), findings, classes })
    }

    /// The family of the model, in a word.
    pub fn kind(&self) -> &'static str {
        if self.classes.is_some() { "lca" } else { self.synopsis.kind() }
    }

    pub fn classes(&self) -> Option<&LatentClasses> {
        self.classes.as_ref()
    }

    /// The degrees of freedom of a model that selection tried, without regard to zeros.
    pub fn df(&self, score: Score) -> f64 {
        match &self.classes {
            Some(classes) => classes.df(score, self.synopsis.facts()),
            None => score.df(self.synopsis.cells()),
        }
    }

    /// Its AIC or BIC, relative to the saturated model.
    pub fn information(&self, score: Score, criterion: Criterion) -> f64 {
        score.g2 - criterion.penalty(self.synopsis.facts()) * self.df(score)
    }

    /// The log-likelihood of the model at this position of the search.
    pub fn log_likelihood(&self, position: usize) -> Option<f64> {
        let fit = self.synopsis.fit();
        let candidate = fit.search.get(position)?;
        match &self.classes {
            Some(classes) => classes.log_likelihoods.get(position).copied(),
            None if candidate.chosen => Some(fit.log_likelihood),
            None => Some(fit.log_likelihood - (candidate.score.g2 - fit.score.g2) / 2.0),
        }
    }

    /// −2 ln L plus the criterion's penalty.
    pub fn penalized(&self, log_likelihood: f64, score: Score, criterion: Criterion) -> f64 {
        criterion.penalty(self.synopsis.facts()) * score.parameters - 2.0 * log_likelihood
    }

    /// Pearson's X².
    pub fn x2(&self) -> Option<f64> {
        self.findings.x2
    }

    /// From 0, if the cells say nothing of their components, to 1, if they leave no doubt.
    pub fn entropy(&self) -> Option<f64> {
        self.findings.entropy
    }

    pub fn intercept(&self) -> Option<f64> {
        self.findings.intercept
    }

    /// The degrees of freedom on the cells that can have facts.
    pub fn adjusted_df(&self) -> Option<f64> {
        self.findings.adjusted_df
    }

    /// The chance of so large a G² if the model were true.
    pub fn p_value(&self) -> Option<f64> {
        chi_squared_tail(
            self.synopsis.fit().score.g2,
            self.adjusted_df().filter(|_| self.findings.is_testable)?,
        )
    }

    pub fn caveat(&self) -> Option<Caveat> {
        self.findings.caveat
    }

    /// Fails, with the reason, unless the model can take in more cells without those that it was fitted to.
    pub fn check_updatable(&self) -> Result<()> {
        let has_start =
            self.synopsis.fit().model == Family::LogLinear && self.loglinear()?.parts().start().is_some();
        let reason = match (&self.classes, has_start) {
            (Some(_), _) => "latent classes need every person's answers",
            (_, true) => "its structural zeros or offset would have to change too",
            _ => return Ok(()),
        };
        Err(Error::Invalid(format!(
            "rows cannot be added to this cube, because {reason}. Add them to its table and call cube_refresh, or \
             fit it again"
        )))
    }

    fn loglinear(&self) -> Result<&LogLinear> {
        let kind = self.kind();
        let other = || {
            Error::Invalid(format!("this {kind} cube has no effects. loglinear_fit makes a cube that has"))
        };
        self.synopsis.model()?.loglinear().ok_or_else(other)
    }

    /// As [`LogLinear::effects`], with standard errors.
    pub fn effects(&self, max_rows: usize, control: &Control) -> Result<Vec<Effect>> {
        let model = self.loglinear()?;
        let mut effects = model.effects(max_rows, control)?;
        model.add_std_errors(&mut effects, self.findings.support.as_ref(), control)?;
        Ok(effects)
    }

    /// Fills in the residuals' adjustment for leverage, if this is a log-linear model of these very `cells`.
    pub fn standardize(&self, outliers: &mut [Outlier], cells: &Cells, control: &Control) -> Result<()> {
        let Some(model) = self.synopsis.model()?.loglinear().filter(|model| model.has_margins_of(cells))
        else {
            return Ok(());
        };
        let codes: Vec<Vec<u32>> =
            (0..cells.shape.len()).map(|d| outliers.iter().map(|cell| cell.codes[d]).collect()).collect();
        let leverages = model.leverages(&codes, self.findings.support.as_ref(), control)?;
        for (cell, leverage) in izip!(outliers, leverages.unwrap_or_default()) {
            cell.std_residual =
                (1.0 - leverage > FITTED_EXACTLY).then(|| cell.residual / (1.0 - leverage).sqrt());
        }
        Ok(())
    }

    /// The likelihood-ratio test between two log-linear models of one table, in either order.
    pub fn compare(&self, other: &Self, control: &Control) -> Result<Comparison> {
        let is_nested = |a: &Self, b: &Self| Ok::<_, Error>(a.loglinear()?.is_nested_in(b.loglinear()?));
        let (smaller, larger) = match (is_nested(self, other)?, is_nested(other, self)?) {
            (true, _) => (self, other),
            (_, true) => (other, self),
            _ => {
                let [a, b] = [self, other].map(|cube| &cube.synopsis.fit().description);
                return Err(Error::Invalid(format!(
                    "the models are not nested: neither of '{a}' and '{b}' has all terms of the other. Compare their \
                     ll_aic or ll_bic in cubes()"
                )));
            }
        };
        let g2 =
            2.0 * (larger.synopsis.fit().log_likelihood - smaller.synopsis.fit().log_likelihood).max(0.0);
        smaller.loglinear()?.test_against(larger.loglinear()?, smaller.findings.support.as_ref(), g2, control)
    }
}
