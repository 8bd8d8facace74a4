//! What the fitting functions share: their common arguments, and storing the cube under its name.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{Result, exec_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use futures::future::BoxFuture;
use synopsis_numerics::Criterion;

use super::arguments::Arguments;
use super::call::{Call, CallTable, Rows};
use crate::catalog::Destination;
use crate::cube::{CellQuery, Cube, Method, Study};
use crate::exec::PassContext;
use crate::fit::Fit;
use crate::lineage::plan_hash;
use crate::util::walk::reads;

pub(crate) const CRITERIA: [(&str, Criterion); 2] = [("aic", Criterion::Aic), ("bic", Criterion::Bic)];

/// Makes a function's result from the cube that it fitted, and the cube's name.
type Present = fn(Option<String>, Arc<Cube>, PassContext) -> BoxFuture<'static, Result<Rows>>;

pub(crate) struct FitArguments {
    pub cells: CellQuery,
    table: String,
    call: String,
    destination: Option<Destination>,
    study: Option<Study>,
}

impl FitArguments {
    /// Reads `table`, `dims`, `measures`, `weight`, `name` and `replace`, before any other argument.
    pub fn new(arguments: &mut Arguments) -> Result<Self> {
        Self::over("dims", arguments)
    }

    /// The same, for a function that has another name for `dims`.
    pub fn over(dims: &str, arguments: &mut Arguments) -> Result<Self> {
        let destination = match arguments.text("name")? {
            Some(name) if name.is_empty() => return Err(arguments.error("name cannot be empty")),
            Some(name) => Some(Destination { name, replace: arguments.flag("replace")?.unwrap_or(false) }),
            None if arguments.has("replace") => return Err(arguments.error("replace needs name => '…'")),
            None => None,
        };
        let call = arguments.unread_as_call();

        let table = arguments.required("table", Arguments::table)?;
        let schema = table.schema();
        let dimensions = arguments.required(dims, |arguments, name| arguments.columns(name, schema))?;
        let measures = arguments.columns("measures", schema)?.unwrap_or_default();
        let weight = arguments.column("weight", schema)?;
        let cells = CellQuery::new(table.plan, dimensions, measures, weight);
        let cells = cells.map_err(|error| arguments.error(error.message()))?;
        Ok(Self { cells, table: table.sql, call, destination, study: None })
    }

    pub fn with_study(self, study: Study) -> Self {
        Self { study: Some(study), ..self }
    }

    pub fn call(self, method: Method, schema: Schema, present: Present) -> Call {
        let fit =
            Fit { cells: self.cells, method, study: self.study, table: self.table, call: Some(self.call) };
        Call::new(schema, (fit.clone(), self.destination, present), run).with_fit(fit)
    }
}

async fn run(
    (mut fit, destination, present): (Fit, Option<Destination>, Present),
    context: PassContext,
) -> Result<Rows> {
    let Some(destination) = destination else {
        return present(None, fit.run(&context).await?, context).await;
    };
    destination.check(context.state()).await?;
    // A call that names a CTE means something else, or nothing, outside its statement.
    let again = plan_again(fit.call.as_deref().unwrap_or_default(), &context).await;
    fit.call
        .take_if(|_| !again.is_ok_and(|again| plan_hash(&again.cells.table) == plan_hash(&fit.cells.table)));

    let cube = fit.run(&context).await?;
    destination.store(context.state(), Arc::clone(&cube)).await?;
    present(Some(destination.name), cube, context).await
}

/// The fit that a call stands for now. The text may come from a file, so nothing else in it is ever run.
pub(crate) async fn plan_again(call: &str, context: &PassContext) -> Result<Fit> {
    let plan = context.state().create_logical_plan(&format!("SELECT * FROM {call}")).await?;
    if let [LogicalPlan::TableScan(scan)] = plan.inputs().as_slice()
        && let Some(table) = source_as_provider(&scan.source)?.downcast_ref::<CallTable>()
        && let Some(fit) = &table.call.fit
        && !reads(&fit.cells.table, |table| table.is::<CallTable>())?
    {
        return Ok(fit.clone());
    }
    exec_err!("{call} is not a fit of plain tables")
}
