//! The statistics that take a fit's observed cells. They are stored with the cube, since the cells are not.

use serde::{Deserialize, Serialize};

use super::sparsity::is_sparse;
use crate::estimator::Estimator;
use crate::models::Model;
use crate::models::loglinear::{LogLinear, Support};
use crate::models::nmf::classes::{Analysis, LatentClasses};
use crate::models::nmf::{Nmf, relative_entropy};
use crate::sections::{Section, Tag};
use crate::selection::{Caveat, Fitted};
use crate::table::Cells;
use crate::{Control, Result};

/// The limits on the non-empty cells, and on those times the components, for statistics that visit every cell.
/// Within them a visit takes about 10 ms.
const MOST_CELLS: usize = 100_000;
const MOST_POSTERIORS: usize = 1_000_000;
/// The limit on the rows of a model's margins for working out its intercept, which takes all its effects.
const MOST_MARGIN_ROWS: usize = 20_000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Findings {
    pub x2: Option<f64>,
    pub entropy: Option<f64>,
    pub intercept: Option<f64>,
    pub adjusted_df: Option<f64>,
    /// Whether G² follows the chi-squared distribution closely enough for a p-value.
    pub is_testable: bool,
    pub caveat: Option<Caveat>,
    pub support: Option<Support>,
}

impl Section for Findings {
    const TAG: Tag = *b"infr";
}

impl Section for LatentClasses {
    const TAG: Tag = *b"lcls";
}

impl Findings {
    fn of(
        model: &dyn Estimator,
        cells: &Cells,
        df: Option<f64>,
        affordable: bool,
        control: &Control,
    ) -> Result<Self> {
        let expected = affordable.then(|| model.expected(&cells.codes, control)).transpose()?;
        let sparse =
            df.filter(|&df| df > 0.0).map(|df| is_sparse(model, &cells.shape, cells.total(), df, control));
        Ok(Self {
            x2: expected.map(|expected| cells.goodness_of_fit(&expected).1),
            adjusted_df: df,
            is_testable: sparse.transpose()? == Some(false),
            ..Self::default()
        })
    }

    fn add_to(&self, mut fitted: Fitted<Model>) -> Result<Fitted<Model>> {
        fitted.sections.put(self).map(|()| fitted)
    }
}

/// Completes an NMF of `cells`.
pub fn assess_mixture(cells: &Cells, fitted: Fitted<Nmf>, control: &Control) -> Result<Fitted<Model>> {
    let (model, components) = (&fitted.model, fitted.model.components());
    // A member without facts has no part in the model.
    let in_use = |d| model.profile(d).rows().into_iter().filter(|row| row.sum() > 0.0).count() as f64;
    let members: Vec<f64> = (0..cells.shape.len()).map(in_use).collect();
    let parameters = components as f64 * (1.0 + members.iter().map(|n| n - 1.0).sum::<f64>()) - 1.0;
    let df = members.iter().product::<f64>() - 1.0 - parameters;
    // The components of a two-way table can be rotated, as those of a factor analysis can.
    let rotates = components > 1 && members.iter().filter(|&&n| n > 1.0).count() < 3;

    let affordable = cells.len() <= MOST_CELLS.min(MOST_POSTERIORS / components);
    let mut findings = Findings::of(model, cells, (!rotates).then_some(df), affordable, control)?;
    findings.caveat = (rotates || df < 0.0).then_some(Caveat::NotIdentified);
    if affordable {
        findings.entropy = relative_entropy(&model.posteriors(&cells.codes, None), &cells.facts);
    }
    findings.add_to(fitted.map(Model::Nmf))
}

/// Completes a log-linear model of `cells`.
pub fn assess_loglinear(
    cells: &Cells,
    mut fitted: Fitted<LogLinear>,
    control: &Control,
) -> Result<Fitted<Model>> {
    let model = &fitted.model;
    let support = model.support(cells, control)?;
    let mut findings =
        Findings::of(model, cells, support.as_ref().map(Support::df), cells.len() <= MOST_CELLS, control)?;
    findings.caveat = model.caveat(support.as_ref());
    let is_determined = matches!(findings.caveat, None | Some(Caveat::ZeroMargins));
    if is_determined
        && model.parts().margins.iter().map(|term| term.cells.len()).sum::<usize>() <= MOST_MARGIN_ROWS
    {
        findings.intercept = model.effects(MOST_MARGIN_ROWS, control)?.first().map(|effect| effect.lambda[0]);
    }
    findings.support = support;
    fitted.converged &= findings.caveat != Some(Caveat::VanishingCells);
    findings.add_to(fitted.map(Model::LogLinear))
}

/// Completes a latent class analysis. `cells` are its people over the items.
pub fn assess_classes(cells: &Cells, analysis: Analysis, control: &Control) -> Result<Fitted<Model>> {
    let Analysis { mut fitted, classes, x2, entropy, caveat } = analysis;
    let df = classes.patterns - 1.0 - fitted.score.parameters;
    // G² is of the complete cases, and pooled over the covariates. It is a likelihood ratio only without either.
    let is_ratio = classes.covariates.is_empty() && classes.missing.iter().all(Option::is_none);
    let test =
        Findings::of(&fitted.model, cells, (is_ratio && caveat.is_none()).then_some(df), false, control)?;
    let adjusted_df = Some(classes.df(fitted.score, cells.total()));
    fitted.sections.put(&classes)?;
    Findings { x2: Some(x2), entropy, adjusted_df, caveat, ..test }.add_to(fitted.map(Model::Nmf))
}
