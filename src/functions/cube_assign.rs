//! `cube_assign(cube, table)`: the table's rows, each with its likeliest component.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, ListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use futures::{StreamExt, TryStreamExt};
use itertools::izip;
use parking_lot::Mutex;
use synopsis_numerics::Axis;
use synopsis_numerics::inference::Statistics;
use synopsis_numerics::nmf::Nmf;
use synopsis_numerics::nmf::classes::{Covariate, LatentClasses};

use super::framework::call::{Rows, result_schema};
use super::framework::{Arguments, Call, Function};
use crate::columns::covariates;
use crate::columns::members::Encoder;
use crate::cube::{Cube, CubeTable};
use crate::exec::{PassContext, spawn};

pub(super) const FUNCTION: Function = Function {
    name: "cube_assign",
    example: "cube_assign(flights_cube, flights)",
    positional: &["cube", "table"],
    options: &["all"],
    plan,
};

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let cube = arguments.required("cube", Arguments::cube)?;
    let table = arguments.required("table", Arguments::rows)?;
    let all = arguments.flag("all")?.unwrap_or(false);
    let covariates = covariates_of(&cube.cube().statistics()?).to_vec();
    let mut inputs = vec![];
    for Covariate { name, levels } in &covariates {
        let column = arguments.find_column("the cube's covariates", name, table.schema())?;
        inputs.push(cast(
            Expr::Column(column),
            if levels.is_some() { DataType::Utf8View } else { DataType::Float64 },
        ));
    }
    inputs.extend(arguments.members_in(&table, &cube.cube().columns.dimension_fields())?);
    let inputs = inputs.into_iter().enumerate().map(|(index, input)| input.alias(format!("__input_{index}")));

    let added = [
        Field::new("component", DataType::Int64, false),
        Field::new("probability", DataType::Float64, false),
        Field::new_list("probabilities", list_item(), false),
    ];
    let schema = result_schema(table.schema().fields(), added.into_iter().take(2 + usize::from(all)));
    let columns = table.schema().columns().into_iter().map(Expr::Column).chain(inputs);
    let plan = LogicalPlanBuilder::from(table.plan.clone()).project(columns)?.build()?;
    Ok(Call::new(schema, (cube, plan, covariates, all), run))
}

fn covariates_of(statistics: &Statistics) -> &[Covariate] {
    statistics.classes().map_or(&[], |classes| &classes.covariates)
}

fn list_item() -> Field {
    Field::new_list_field(DataType::Float64, true)
}

/// `plan` gives the table's columns, the `covariates`, then a column of members for each dimension.
async fn run(
    (table, plan, covariates, all): (CubeTable, LogicalPlan, Vec<Covariate>, bool),
    context: PassContext,
) -> Result<Rows> {
    let cube = table.cube_with_same_columns()?;
    let (nmf, statistics) = (cube.nmf()?, cube.statistics()?);
    if covariates_of(&statistics) != covariates {
        return exec_err!(
            "{} has been fitted again with other covariates. Plan the query again",
            table.name()
        );
    }
    let classes = statistics.classes().map(|classes| (classes.clone(), classes.answers(nmf)));
    let assigner = Arc::new(Assigner { cube, classes, all, spare: Mutex::default() });
    let assign = move |batch: RecordBatch| {
        let assigner = Arc::clone(&assigner);
        spawn(async move { assigner.assign(batch) })
    };
    // Twice as many batches as threads keep the threads busy, and the rows in their order.
    let at_once = 2 * context.state().config().target_partitions();
    Ok(context.run(&plan).await?.map_ok(assign).try_buffered(at_once).boxed())
}

struct Assigner {
    cube: Arc<Cube>,
    /// For a survey: its latent classes, and their mixture of the answers.
    classes: Option<(LatentClasses, Nmf)>,
    all: bool,
    /// Sets of an encoder for each dimension, which no batch is using.
    spare: Mutex<Vec<Vec<Encoder>>>,
}

impl Assigner {
    fn assign(&self, batch: RecordBatch) -> Result<Vec<ArrayRef>> {
        let dimensions = &self.cube.columns.dimensions;
        let spare = self.spare.lock().pop();
        let mut encoders = match spare {
            Some(encoders) => encoders,
            None => dimensions.iter().map(|d| Encoder::knowing(&d.members)).collect::<Result<_>>()?,
        };
        let (_, mut columns, rows) = batch.into_parts();
        let members = columns.split_off(columns.len() - dimensions.len());
        let mut codes = vec![vec![]; dimensions.len()];
        for (encoder, members, codes, dimension) in izip!(&mut encoders, &members, &mut codes, dimensions) {
            encoder.encode(members, codes)?;
            let known = dimension.members.len() as u32;
            codes.iter_mut().filter(|code| **code >= known).for_each(|unseen| *unseen = Axis::EXCLUDED);
        }
        self.spare.lock().push(encoders);

        let (mut mixture, mut priors) = (self.cube.nmf()?, None);
        if let Some((classes, answers)) = &self.classes {
            let mut terms = vec![];
            let values = columns.split_off(columns.len() - classes.covariates.len());
            for (covariate, values) in izip!(&classes.covariates, values) {
                terms.extend(covariates::terms(covariate, &values)?);
            }
            (mixture, priors) = (answers, Some(classes.priors(answers, &terms, rows)));
        }
        let mut all = self.all.then(Vec::new);
        let (components, probabilities) = mixture.assign_with(&codes, priors.as_deref(), all.as_mut());
        let components = Int64Array::from_iter_values(components.iter().map(|&c| i64::from(c) + 1));
        columns.extend([Arc::new(components) as ArrayRef, Arc::new(Float64Array::from(probabilities))]);
        if let Some(all) = all {
            let lengths = OffsetBuffer::from_repeated_length(mixture.components(), rows);
            let values = Arc::new(Float64Array::from(all));
            columns.push(Arc::new(ListArray::try_new(Arc::new(list_item()), lengths, values, None)?));
        }
        Ok(columns)
    }
}
