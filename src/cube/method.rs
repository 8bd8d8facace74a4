//! The kinds of fit, and how each turns cells into a model.

use datafusion::common::Result;
use synopsis_numerics::inference::{assess_classes, assess_loglinear, assess_mixture};
use synopsis_numerics::{Cells, Control, Synopsis, fit, loglinear, nmf};

use super::columns::Columns;
use super::file::bytes_beside_model;
use super::study::Evidence;
use crate::columns::formula::spelled;
use crate::config::Settings;
use crate::exec::from_numerics;
use crate::lineage::Source;

/// The share of the progress bar that a model takes. Its error bars take the rest.
const FITTING: f64 = 0.85;

/// Which model to fit, with its options. The session's limits hold whatever these say.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Method {
    /// As `nmf_fit`.
    Nmf(nmf::Options),
    /// As `loglinear_fit`.
    LogLinear(loglinear::Options),
    /// As `cube_fit`.
    Auto(fit::Options),
}

/// A default cube of a table with times or numbers may be this share of the table's files, up to that many bytes.
const DEFAULT_SIZE: (f64, f64) = (0.03, 4e6);
/// What the numerics spend by default.
const LEAST_DEFAULT_BYTES: f64 = 131_072.0;

fn default_bytes(source: &Source) -> f64 {
    (DEFAULT_SIZE.0 * source.file_bytes()).min(DEFAULT_SIZE.1)
}

/// What `cube_fit` must know beside the cells.
pub(crate) fn inputs(
    columns: &Columns,
    facts: f64,
    source: &Source,
    settings: Settings,
) -> Result<fit::Inputs> {
    let has_levels = columns.dimensions.iter().any(|own| !own.levels.is_empty());
    // Digits that bins leave out, such as microseconds, make files larger and a cube no better. So a value counts as a byte at most.
    let bytes = default_bytes(source).min(DEFAULT_SIZE.0 * facts * columns.dimensions.len() as f64);
    Ok(fit::Inputs {
        layout: columns.layout()?,
        default_bytes: if has_levels { bytes as usize } else { 0 },
        other_bytes: bytes_beside_model(columns, source)?,
        limits: settings.limits(),
        ..fit::Inputs::default()
    })
}

impl Method {
    /// About the size of the cube, if the method has a budget.
    pub(crate) fn bytes(&self, source: &Source) -> Option<f64> {
        let Self::Auto(options) = self else { return None };
        Some(match options.goal {
            fit::Goal::Bytes(bytes) | fit::Goal::Spare(bytes) => bytes as f64,
            fit::Goal::Default | fit::Goal::Error(_) => default_bytes(source).max(LEAST_DEFAULT_BYTES),
        })
    }

    pub(crate) fn fit(
        self,
        columns: &Columns,
        source: &Source,
        cells: &Cells,
        evidence: Evidence,
        settings: Settings,
        control: &Control,
    ) -> Result<Synopsis> {
        let names: Vec<_> = columns.dimensions.iter().map(|d| spelled(d.field.name())).collect();
        let calibrated = |fit| Synopsis::new(cells, fit, &control.part(1.0 - FITTING));
        let synopsis = match self {
            Self::Nmf(options) => {
                let options = nmf::Options { max_parameters: settings.max_parameters, ..options };
                let control = control.part(FITTING);
                let fit = match evidence {
                    Evidence::Survey(survey) => nmf::classes::fit(&survey, &options, &control)
                        .and_then(|analysis| assess_classes(cells, analysis, &control)),
                    _ => nmf::fit(cells, &options, &control)
                        .and_then(|fit| assess_mixture(cells, fit, &control)),
                };
                drop(control);
                fit.and_then(calibrated)
            }
            Self::LogLinear(options) => {
                let options = loglinear::Options { max_cells: settings.max_cells, ..options };
                let fit = match evidence {
                    Evidence::Start(start) => {
                        loglinear::fit_from(&start, cells, &names, &options, &control.part(FITTING))
                    }
                    _ => loglinear::fit(cells, &names, &options, &control.part(FITTING)),
                };
                fit.and_then(|fit| assess_loglinear(cells, fit, control)).and_then(calibrated)
            }
            Self::Auto(options) => {
                fit::fit(cells, &inputs(columns, cells.total(), source, settings)?, &options, control)
            }
        };
        synopsis.map_err(from_numerics)
    }
}
