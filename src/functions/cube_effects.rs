//! `cube_effects(cube)`: the main effects and interactions of a log-linear cube, or the coefficients of
//! latent classes' covariates.

use std::iter::repeat;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use futures::{StreamExt, stream};
use itertools::{Itertools, chain, izip};
use synopsis_numerics::loglinear::Effect;
use synopsis_numerics::nmf::classes::{Covariate, LatentClasses};

use super::framework::call::{Rows, one_batch};
use super::framework::{Arguments, Call, Function};
use crate::columns::formula::spelled;
use crate::columns::members::as_text;
use crate::columns::numbers::finite_numbers;
use crate::cube::Cube;
use crate::exec::{compute, from_numerics};

pub(super) const FUNCTION: Function = Function {
    name: "cube_effects",
    example: "cube_effects(flights_cube)",
    positional: &["cube"],
    options: &[],
    plan,
};

/// A term whose subsets would take more rows is given as main effects and one interaction.
const ROWS_PER_TERM: usize = 1_000_000;
const ROWS_PER_BATCH: usize = 8192;

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let table = arguments.required("cube", Arguments::cube)?;
    Ok(Call::new(schema(), table, |table, _| rows(table.cube())))
}

pub(super) fn schema() -> Schema {
    Schema::new(vec![
        Field::new("term", DataType::Utf8, false),
        Field::new("members", DataType::Utf8, false),
        Field::new("lambda", DataType::Float64, true),
        Field::new("std_error", DataType::Float64, true),
    ])
}

/// A row for each term and each class but the first.
fn coefficients(classes: &LatentClasses) -> Vec<ArrayRef> {
    let terms =
        chain!(["(Intercept)".into()], classes.covariates.iter().flat_map(Covariate::terms)).collect_vec();
    let rows =
        || izip!(2.., &classes.coefficients).flat_map(|(class, own)| izip!(&terms, repeat(class), own));
    vec![
        Arc::new(StringArray::from_iter(rows().map(|(term, ..)| Some(term)))),
        Arc::new(StringArray::from_iter(rows().map(|(_, class, _)| Some(usize::to_string(&class))))),
        finite_numbers(rows().map(|(.., coefficient)| coefficient.estimate)),
        finite_numbers(rows().map(|(.., coefficient)| coefficient.std_error)),
    ]
}

pub(super) async fn rows(cube: Arc<Cube>) -> Result<Rows> {
    let statistics = cube.statistics()?;
    if let Some(classes) = statistics.classes() {
        return Ok(one_batch(coefficients(classes)));
    }
    let dimensions = &cube.columns.dimensions;
    let names = dimensions.iter().map(|d| spelled(d.field.name())).collect_vec();
    let members: Vec<ArrayRef> = dimensions.iter().map(|d| as_text(&d.members)).try_collect()?;
    let effects = compute(move |control| statistics.effects(ROWS_PER_TERM, control).map_err(from_numerics));
    let effects = effects.await?.into_iter().filter(|effect| !effect.dimensions.is_empty()).map(Arc::new);

    let batch = move |(effect, start): (Arc<Effect>, usize)| {
        let rows = start..effect.lambda.len().min(start + ROWS_PER_BATCH);
        let texts = effect.dimensions.iter().map(|&d| members[d].as_string::<i32>()).collect_vec();
        let (mut combinations, mut combination) = (StringBuilder::new(), String::new());
        for row in rows.clone() {
            combination.clear();
            for (texts, codes) in texts.iter().zip(&effect.codes) {
                let member = codes[row] as usize;
                combination.push_str(if texts.is_null(member) { "NULL" } else { texts.value(member) });
                combination.push_str(", ");
            }
            combinations.append_value(&combination[..combination.len() - 2]);
        }
        let term = effect.dimensions.iter().map(|&d| &names[d]).join("*");
        Ok(vec![
            Arc::new(StringArray::new_repeated(term, rows.len())) as ArrayRef,
            Arc::new(combinations.finish()),
            finite_numbers(effect.lambda[rows.clone()].iter().copied()),
            finite_numbers(effect.std_error[rows].iter().copied()),
        ])
    };
    let starts = |effect: Arc<Effect>| {
        (0..effect.lambda.len()).step_by(ROWS_PER_BATCH).map(move |start| (Arc::clone(&effect), start))
    };
    Ok(stream::iter(effects.flat_map(starts).map(batch)).boxed())
}
