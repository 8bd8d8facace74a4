//! Fits that read more of a table than its cells: its columns' profiles, a starting table, or a survey's covariates.

use arrow::array::{Array, ArrayRef};
use datafusion::common::utils::quote_identifier;
use datafusion::common::{Column, Result, exec_err};
use itertools::{Itertools, chain};
use synopsis_numerics::nmf::classes::Survey;
use synopsis_numerics::{Cells, GroupIds};

use super::columns::Columns;
use super::count_margins::AllRows;
use super::read_cells::{Allowance, CellQuery};
use crate::columns::covariates;
use crate::columns::members::decode;
use crate::exec::{PassContext, compute, from_numerics};

#[derive(Debug, Clone)]
pub(crate) enum Study {
    /// The columns and their bins are chosen to suit a size.
    Within(Allowance),
    /// Only the cells with a row can occur. Their expected counts are in proportion to the `offset`'s sums.
    ListedCells { offset: Option<Column> },
    /// NULL is a missing answer.
    LatentClasses { covariates: Vec<Column> },
}

/// What a [`Study`] has read.
pub(crate) enum Evidence {
    CellsAlone,
    /// The cells are only a sample of the table's.
    Sampled(Box<AllRows>),
    Start(Cells),
    Survey(Survey),
}

impl Study {
    /// The cube's columns and cells, as `query` alone would give them, and the rest.
    pub async fn read(
        study: Option<&Self>,
        query: &CellQuery,
        context: &PassContext,
    ) -> Result<(Columns, Cells, Evidence)> {
        match study {
            None => {
                query.read_facts(context).await.map(|(columns, cells)| (columns, cells, Evidence::CellsAlone))
            }
            Some(Self::Within(allowance)) => {
                let (columns, cells, rows) = query.read_within(allowance, context).await?;
                Ok((
                    columns,
                    cells,
                    rows.map_or(Evidence::CellsAlone, |rows| Evidence::Sampled(Box::new(rows))),
                ))
            }
            Some(Self::ListedCells { offset }) => {
                let (columns, cells) = query.read_facts(context).await?;
                let (theirs, start) =
                    CellQuery { weight: offset.clone(), ..query.clone() }.read(context).await?;
                let (_, mut start) = columns.extended(theirs, start)?;
                if start.shape != cells.shape {
                    return Err(from_numerics(synopsis_numerics::Error::changed_rows()));
                }
                if offset.is_none() {
                    start.facts.fill(1.0);
                }
                Ok((columns, cells, Evidence::Start(start)))
            }
            Some(Self::LatentClasses { covariates }) => {
                let dimensions = chain!(covariates, &query.dimensions).cloned().collect();
                let (columns, cells) = CellQuery { dimensions, ..query.clone() }.read_facts(context).await?;
                let count = covariates.len();
                compute(move |_| {
                    let (columns, survey) = survey(columns, cells, count)?;
                    Ok((columns, survey.item_cells(), Evidence::Survey(survey)))
                })
                .await
            }
        }
    }
}

/// The items' columns and the survey, from cells whose first `count` dimensions are covariates.
fn survey(mut columns: Columns, mut cells: Cells, count: usize) -> Result<(Columns, Survey)> {
    let strata = GroupIds::ranked(cells.len(), (0..count).map(|d| (&cells.codes[d][..], cells.shape[d])));
    let (mut described, mut terms) = (vec![], vec![]);
    for (d, dimension) in columns.dimensions.drain(..count).enumerate() {
        let values = decode(&dimension.members, strata.pick(&cells.codes[d]))?;
        let covariate = covariates::describe(dimension.field.name(), &values)?;
        terms.extend(covariates::terms(&covariate, &values)?);
        described.push(covariate);
    }
    cells.shape.splice(..count, [strata.bound]);
    cells.codes.splice(..count, [strata.of_row]);

    let null_member =
        |members: &ArrayRef| members.logical_nulls()?.iter().position(|valid| !valid).map(|m| m as u32);
    let missing = columns.dimensions.iter().map(|item| null_member(&item.members)).collect_vec();
    let is_unanswered = |&item: &usize| cells.codes[1 + item].iter().all(|&code| Some(code) == missing[item]);
    if let Some(item) = (0..missing.len()).find(is_unanswered) {
        let name = quote_identifier(columns.dimensions[item].field.name());
        return exec_err!("nobody answered {name}: it is NULL in every row. Leave it out of items");
    }
    Ok((columns, Survey { cells, missing, covariates: described, terms }))
}
