//! What the fitting functions share: their common arguments, and storing the cube under its name.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Schema;
use datafusion::common::{Column, Result, exec_err};
use futures::future::{BoxFuture, OptionFuture};
use itertools::Itertools;
use synopsis_numerics::Criterion;

use super::arguments::Arguments;
use super::call::{Call, CallTable, Rows};
use crate::catalog::Destination;
use crate::cube::{CellQuery, Cube, Method, Study};
use crate::exec::{OwnTable, PassContext};
use crate::fit::Fit;
use crate::lineage::{self, ScannedTable, Snapshots};
use crate::ordered::bins::Period;
use crate::statement::{parse_one, tokenize};
use crate::util::walk::reads;

pub(crate) const CRITERIA: [(&str, Criterion); 2] = [("aic", Criterion::Aic), ("bic", Criterion::Bic)];

/// Makes a function's result from the cube that it fitted, and the cube's name.
type Present = fn(Option<String>, Arc<Cube>, PassContext) -> BoxFuture<'static, Result<Rows>>;

pub(crate) struct FitArguments {
    pub cells: CellQuery,
    picks_columns: bool,
    pub keeps_spread: bool,
    pub periods: Vec<(Column, Period)>,
    table: String,
    call: lineage::Call,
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
        Self::read(dims, arguments, false)
    }

    /// As [`Self::new`], but without `dims` the fit picks from all columns.
    pub fn with_optional_dims(arguments: &mut Arguments) -> Result<Self> {
        let picks_columns = !arguments.has("dims");
        Self::read("dims", arguments, picks_columns)
    }

    fn read(dims: &str, arguments: &mut Arguments, picks_columns: bool) -> Result<Self> {
        let destination = match arguments.text("name")? {
            Some(name) if name.is_empty() => return Err(arguments.error("name cannot be empty")),
            Some(name) => Some(Destination { name, replace: arguments.flag("replace")?.unwrap_or(false) }),
            None if arguments.has("replace") => return Err(arguments.error("replace needs name => '…'")),
            None => None,
        };
        let call = arguments.unread_as_call();

        let mut table = arguments.required("table", Arguments::table)?;
        let weight = arguments.column("weight", table.schema())?;
        let dimensions = match picks_columns {
            true => table
                .schema()
                .columns()
                .into_iter()
                .filter(|column| Some(column) != weight.as_ref())
                .collect(),
            false => arguments
                .required(dims, |arguments, name| arguments.computed_columns(name, &mut table.plan))?,
        };
        if let Some(name) = dimensions.iter().map(|column: &Column| &column.name).duplicates().next() {
            return Err(arguments.error(format!(
                "several columns are called {name}. Rename all but one with AS, or list dims"
            )));
        }
        let measures = arguments.computed_columns("measures", &mut table.plan)?.unwrap_or_default();
        let cells = CellQuery::new(table.plan, dimensions, measures, weight);
        let cells = cells.map_err(|error| arguments.error(error.message()))?;
        Ok(Self {
            cells,
            picks_columns,
            keeps_spread: true,
            periods: vec![],
            table: table.sql,
            call,
            destination,
            study: None,
        })
    }

    pub fn with_study(self, study: Study) -> Self {
        Self { study: Some(study), ..self }
    }

    pub fn call(self, method: Method, schema: Schema, present: Present) -> Call {
        let fit = Fit {
            cells: self.cells,
            picks_columns: self.picks_columns,
            keeps_spread: self.keeps_spread,
            periods: self.periods,
            method,
            study: self.study,
            table: self.table,
            call: Some(self.call),
        };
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
    let again = OptionFuture::from(fit.call.as_ref().map(|call| plan_again(call, &context))).await;
    let is_same = |(again, _): (Fit, _)| again.cells.table == fit.cells.table;
    let is_repeatable = again.is_some_and(|again| again.is_ok_and(is_same));
    fit.call.take_if(|_| !is_repeatable);

    let cube = fit.run(&context).await?;
    destination.store(context.state(), Arc::clone(&cube)).await?;
    present(Some(destination.name), cube, context).await
}

/// The fit that a call stands for now, and the context in which it means that. The text may come from a file, so
/// nothing else in it is ever run.
pub(crate) async fn plan_again(call: &lineage::Call, context: &PassContext) -> Result<(Fit, PassContext)> {
    let context = call.context(context)?;
    let (sql, options) = (format!("SELECT * FROM {}", call.sql), context.state().config_options());
    let plan = context.state().statement_to_plan(parse_one(tokenize(&sql, options)?, options)?).await?;
    if let [alias] = plan.inputs().as_slice()
        && let [scan] = alias.inputs().as_slice()
        && let Some(fit) = OwnTable::scanned_by::<CallTable>(scan).and_then(|table| table.call.fit.as_ref())
        && !reads(&fit.cells.table, |table| OwnTable::of::<CallTable>(table).is_some())?
    {
        return Ok((fit.clone(), context));
    }
    exec_err!("{} is not a fit of plain tables", call.sql)
}

/// Whether the cube's source is known to have the rows that it was fitted on.
pub(crate) async fn is_fresh(cube: &Cube, context: &PassContext) -> bool {
    let mut tables = vec![];
    // A view may have been replaced, which only planning the source again shows.
    if let Some(call) = &cube.source.call
        && let Ok((fit, context)) = plan_again(call, context).await
    {
        let options = context.state().config_options();
        if cube.source.differs_from(&fit.cells.table, options) {
            return false;
        }
        tables = ScannedTable::all(&fit.cells.table, options).unwrap_or_default();
    }
    cube.source.check_fresh(&tables, &mut Snapshots::new(context.state(), Duration::ZERO)).await.is_ok()
}
