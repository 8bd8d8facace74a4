//! `cube_assign(cube, table)`: the table's rows, each with its likeliest component.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::{StreamExt, TryStreamExt};
use itertools::izip;
use parking_lot::Mutex;
use synopsis_numerics::Axis;

use super::framework::call::{Rows, result_schema};
use super::framework::{Arguments, Call, Function};
use crate::columns::members::Encoder;
use crate::cube::{Cube, CubeTable};
use crate::exec::{PassContext, spawn};

pub(super) const FUNCTION: Function = Function {
    name: "cube_assign",
    example: "cube_assign(flights_cube, flights)",
    positional: &["cube", "table"],
    options: &[],
    plan,
};

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let cube = arguments.required("cube", Arguments::cube)?;
    let table = arguments.required("table", Arguments::rows)?;
    let dimensions = cube.cube().columns.dimension_fields();
    let members = arguments.members_in(&table, &dimensions)?.into_iter().enumerate();
    let members = members.map(|(index, member)| member.alias(format!("__member_{index}")));

    let added = [
        Field::new("component", DataType::Int64, false),
        Field::new("probability", DataType::Float64, false),
    ];
    let schema = result_schema(table.schema().fields(), added);
    let columns = table.schema().columns().into_iter().map(Expr::Column).chain(members);
    let plan = LogicalPlanBuilder::from(table.plan.clone()).project(columns)?.build()?;
    Ok(Call::new(schema, (cube, plan), run))
}

/// `plan` gives the table's columns, then a column of members for each dimension.
async fn run((table, plan): (CubeTable, LogicalPlan), context: PassContext) -> Result<Rows> {
    let cube = table.cube_with_same_columns()?;
    cube.nmf()?;
    let assigner = Arc::new(Assigner { cube, spare: Mutex::default() });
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
        let (_, mut columns, _) = batch.into_parts();
        let members = columns.split_off(columns.len() - dimensions.len());
        let mut codes = vec![vec![]; dimensions.len()];
        for (encoder, members, codes, dimension) in izip!(&mut encoders, &members, &mut codes, dimensions) {
            encoder.encode(members, codes)?;
            let known = dimension.members.len() as u32;
            codes.iter_mut().filter(|code| **code >= known).for_each(|unseen| *unseen = Axis::EXCLUDED);
        }
        self.spare.lock().push(encoders);
        let (components, probabilities) = self.cube.nmf()?.assign(&codes);
        let components = Int64Array::from_iter_values(components.iter().map(|&c| i64::from(c) + 1));
        columns.extend([Arc::new(components) as ArrayRef, Arc::new(Float64Array::from(probabilities))]);
        Ok(columns)
    }
}
