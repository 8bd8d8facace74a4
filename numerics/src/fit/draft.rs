//! Makes a cube of chosen margins and a model.

use itertools::Itertools;

use super::tuning::search::MOST_DESCRIBED;
use crate::format::{self, clusters_size, nmf_size};
use crate::models::Model;
use crate::models::clusters::Clusters;
use crate::models::maxent::{MaxEnt, Settings};
use crate::models::nmf::Nmf;
use crate::selection::Fitted;
use crate::synopsis::{Synopsis, Totals};
use crate::table::{Axis, MarginSet, formula, maximal};
use crate::{Control, Result};

/// A model before the margins beside it are settled.
pub(super) enum Draft {
    MaxEnt,
    /// Each member's cluster, and the clusters' patterns.
    Clusters(Axis, Nmf),
    /// One that does not depend on the margins.
    Fitted(Box<Fitted<Model>>),
}

impl Draft {
    /// The bytes that it takes from a budget.
    pub fn size(&self, shape: &[usize]) -> Result<usize> {
        match self {
            Self::MaxEnt => Ok(0),
            Self::Clusters(axis, patterns) => clusters_size(shape, axis, patterns),
            Self::Fitted(fit) => fit.model.nmf().map_or(Ok(0), nmf_size),
        }
    }

    /// The cube, without a description or error bars. `saturated` is the greatest log-likelihood of its cells.
    pub fn assemble(
        self,
        totals: Totals,
        margins: MarginSet,
        saturated: f64,
        control: &Control,
    ) -> Result<Synopsis> {
        let fit = match self {
            Self::MaxEnt => {
                let model = MaxEnt::new(&margins, &totals.links, Settings::of(&margins.schema), None);
                model.assess(saturated, control)?.with(Model::MaxEnt(model))
            }
            Self::Clusters(axis, patterns) => {
                let model =
                    Clusters::new(axis, patterns, &margins, &totals.links, Settings::of(&margins.schema))?;
                model.maxent.assess(saturated, control)?.with(Model::Clusters(Box::new(model)))
            }
            Self::Fitted(fit) => *fit,
        };
        Ok(Synopsis::uncalibrated(totals, margins, fit))
    }
}

/// What `cube_fit` chose, in a few words.
pub(super) fn describe(synopsis: &Synopsis, names: &[String]) -> Result<String> {
    let schema = &synopsis.margins.schema;
    let terms = maximal(maximal(synopsis.margins.closures()).into_iter().map(|term| schema.finest(term)));
    // A level goes by its number of members.
    let level = |a: usize| format!("{}/{}", names[schema.dimension(a)], schema.shape[a]);
    let names = &[names, &(schema.width()..schema.shape.len()).map(level).collect_vec()].concat();
    let margins = if terms.len() <= MOST_DESCRIBED {
        formula(&terms, names)
    } else {
        let widths = terms.iter().map(|term| term.len()).dedup_with_count();
        format!("margins: {}", widths.map(|(count, width)| format!("{count} {width}-way")).join(", "))
    };
    Ok(match synopsis.model()? {
        Model::Clusters(clusters) => {
            let Axis { dimension, classes, .. } = clusters.raked.axis;
            format!("{classes} clusters of {}; {margins}", names[dimension])
        }
        Model::Nmf(nmf) => format!("M = {}; {margins}", nmf.components()),
        Model::MaxEnt(_) | Model::LogLinear(_) => margins,
    })
}

pub(super) fn file_size(synopsis: &Synopsis) -> Result<usize> {
    Ok(format::write(synopsis)?.to_bytes()?.len())
}
