//! Adds rows to a cube whose own cells are gone.
//!
//! 1. Exact margins add the new cells' margins to their own.
//! 2. The model takes in the new cells as its family does, and learns their new members.
//! 3. A cube that was fitted to a size drops the margins that it can no longer afford.
//! 4. The error bars are calibrated again, with the earlier model and its bars in place of the earlier cells.
//!    So are the exceptions found again.

use itertools::izip;
use rayon::prelude::*;

use super::budget::{grown, shrunk, trim};
use super::counter::tidied;
use super::draft::{Draft, describe};
use super::options::{Goal, Inputs, Limits, Options};
use super::search::fit;
use super::tuning::search::EXCEPTIONS_PART;
use crate::error_model::Exceptions;
use crate::estimator::Estimator;
use crate::format::exceptions_size;
use crate::models::clusters::k_means;
use crate::models::nmf::Nmf;
use crate::models::{Model, loglinear, nmf};
use crate::synopsis::{Synopsis, Totals};
use crate::table::{Cells, CubeLayout, Margin, MarginSet, Request, Schema};
use crate::{Control, Error, Result};

/// The cube of the `earlier` one's facts and of `added`, whose new members have the codes after the known ones.
///
/// The `layout` has the fit's levels, extended to those members. Fit statistics that would take the earlier cells are NaN.
pub fn update(
    earlier: &Synopsis,
    added: &Cells,
    layout: &CubeLayout,
    limits: Limits,
    control: &Control,
) -> Result<Synopsis> {
    if added.is_empty() && added.shape == earlier.shape() {
        return Ok(earlier.clone());
    }
    check_addition(earlier, added)?;
    let schema = match earlier.budget {
        Some(_) => earlier.margins.schema.extended(layout, added)?,
        None => Schema::plain(&added.shape, added.measures()),
    };
    let margins = grown_margins(&earlier.margins, &schema, added, limits.max_cells, &control.part(0.1))?;
    let draft =
        updated_model(earlier, &added.clone().with_only(&schema.modelled()), limits, &control.part(0.4))?;
    let budget = earlier.budget.as_ref().map(|budget| grown(budget, earlier, added)).transpose()?;
    let margins = match &budget {
        None => margins.into_iter().fold(MarginSet::new(schema), |mut set, margin| {
            set.push(margin, false);
            set
        }),
        Some(budget) => {
            let (kept, dropped) =
                trim(budget, margins, schema, draft.size(&added.shape)?, &control.part(0.2))?;
            if let Some(whole) = whole_cube(&kept, &dropped)? {
                let inputs = Inputs { layout: layout.clone(), limits, ..Inputs::default() };
                let options = Options {
                    goal: Goal::Spare(budget.spare),
                    exact: budget.exact.clone(),
                    ..Options::default()
                };
                return fit(&whole, &inputs, &options, &control.part(1.0 - control.done()));
            }
            kept
        }
    };
    let totals = earlier.totals.and(&Totals::of(added));
    let mut updated = draft.assemble(totals, margins, f64::NAN, control)?;
    updated.fit.score.g2 = deviance(earlier, added, &updated);
    let description = budget.as_ref().map(|budget| describe(&updated, &budget.names)).transpose()?;
    updated.fit.name(description.unwrap_or_else(|| earlier.fit.description.clone()));
    let (control, before, now) = (&control.part(1.0 - control.done()), earlier.subject(), updated.subject());
    let calibration = earlier.calibration.updated(&before, added, &now, &control.part(0.7))?;
    let exceptions = budget.as_ref().map(|budget| {
        let fits = |found: &Exceptions| {
            Ok(exceptions_size(&updated.margins.schema, found)? <= budget.spare / EXCEPTIONS_PART)
        };
        Exceptions::find((added, Some(&before)), &now, &calibration, fits, &control.part(0.3))
    });
    let exceptions = exceptions.transpose()?.unwrap_or_default();
    drop(now);
    Ok(Synopsis { calibration, exceptions, budget, ..updated })
}

/// All the cells, if a margin over all dimensions was `dropped`, and every measure's totals in them are known.
fn whole_cube(kept: &MarginSet, dropped: &[Margin]) -> Result<Option<Cells>> {
    let (mut all, schema) = (kept.clone(), &kept.schema);
    let whole = dropped.iter().filter(|margin| margin.dimensions.iter().copied().eq(0..schema.width()));
    whole.for_each(|margin| all.push(margin.clone(), false));
    if all.entries.len() == kept.entries.len() {
        return Ok(None);
    }
    let measures = Vec::from_iter(0..schema.roles.len());
    let request = Request { extremes: measures.clone(), measures, ..Request::whole(kept.shape()) };
    let mut cells = all.exact(&request)?.filter(|cells| cells.measures() == schema.roles.len());
    cells.iter_mut().for_each(|cells| {
        cells.values.sort_by_key(|column| (column.value.is_extreme(), column.value.measure(), column.value))
    });
    Ok(cells)
}

fn updated_model(earlier: &Synopsis, added: &Cells, limits: Limits, control: &Control) -> Result<Draft> {
    let fit = match earlier.model()? {
        Model::MaxEnt(_) => return Ok(Draft::MaxEnt),
        Model::Clusters(clusters) => {
            let tables = k_means::extended(&clusters.raked, added, control)?;
            return Ok(Draft::Clusters(tables.axis.clone(), tables.patterns(added.unit())));
        }
        Model::LogLinear(model) => {
            loglinear::update(model, added, limits.max_cells, control)?.map(Model::LogLinear)
        }
        Model::Nmf(model) => {
            let shrink = earlier
                .budget
                .as_ref()
                .map(|budget| move |nmf: &Nmf| shrunk(nmf, model, added, budget, control));
            nmf::update(model, added, limits.max_parameters, shrink, control)?.map(Model::Nmf)
        }
    };
    Ok(Draft::Fitted(Box::new(fit)))
}

fn grown_margins(
    earlier: &MarginSet,
    schema: &Schema,
    added: &Cells,
    max_cells: usize,
    control: &Control,
) -> Result<Vec<Margin>> {
    let entries: Vec<_> = earlier.iter().collect();
    // In order, so that no two threads decode the same faces.
    let stored: Vec<_> = entries
        .iter()
        .map(|entry| control.check().and_then(|()| earlier.read(entry)))
        .collect::<Result<_>>()?;
    let margin = |Margin { dimensions, cells }: &Margin| {
        control.check()?;
        let cells = tidied(cells.plus(&schema.margin(
            added,
            &Vec::from_iter(0..schema.width()),
            dimensions,
            &cells.kinds(),
        )));
        control.advance(1.0 / entries.len() as f64);
        Ok(Margin { dimensions: dimensions.clone(), cells })
    };
    let margins: Vec<Margin> = stored.into_par_iter().map(margin).collect::<Result<_>>()?;
    match margins.iter().map(|margin| margin.cells.len()).find(|&cells| cells > max_cells) {
        None => Ok(margins),
        Some(cells) => Err(Error::TooLarge(format!(
            "an exact margin would have {cells} cells, and the limit is {max_cells}. Fit the cube again, or \
             raise synopsis.max_cells"
        ))),
    }
}

/// G² takes every cell's total. Those are known if the cube is exact, or all added cells have a new member.
fn deviance(earlier: &Synopsis, added: &Cells, updated: &Synopsis) -> f64 {
    if updated.is_exact(&Request::whole(&added.shape)) {
        return 0.0;
    }
    let is_new = |cell: usize| {
        izip!(&added.codes, earlier.shape()).any(|(codes, &known)| codes[cell] as usize >= known)
    };
    let before = earlier.fit.log_likelihood + earlier.fit.score.g2 / 2.0;
    if (before + updated.fit.log_likelihood).is_nan() || !(0..added.len()).all(is_new) {
        return f64::NAN;
    }
    let between = [earlier.facts(), added.total()].map(|facts| facts * (facts / updated.facts()).ln());
    let saturated = before + added.saturated_log_likelihood() + between[0] + between[1];
    2.0 * (saturated - updated.fit.log_likelihood).max(0.0)
}

fn check_addition(earlier: &Synopsis, added: &Cells) -> Result<()> {
    let has_all_members = izip!(&added.shape, earlier.shape()).all(|(now, before)| now >= before);
    let overflows = |m: usize| !(earlier.magnitude(m) + added.magnitude(m)).is_finite();
    let problem = if added.shape.len() != earlier.shape().len() || added.measures() != earlier.measures() {
        "the added rows need the cube's dimensions and measures; to change those, fit the cube again"
    } else if !has_all_members {
        "the added rows must number the cube's members as it does"
    } else if added.is_empty() {
        "the table has no facts to add; it needs a row of positive weight"
    } else if !(earlier.facts() + added.total()).is_finite() {
        "the total weight is out of range; rescale the weights"
    } else if (0..added.measures()).any(overflows) {
        "the sum of a measure is not finite; filter out or rescale its values"
    } else {
        return Ok(());
    };
    Err(Error::Invalid(problem.into()))
}
