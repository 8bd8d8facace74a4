//! Queries that arrive as text.

use std::collections::HashMap;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;

use crate::exec::PassContext;
use crate::statement::{parse_one, tokenize};

/// Plans one query. Any other statement is refused, and nothing is run.
pub(crate) async fn plan_query(sql: &str, context: &PassContext) -> Result<LogicalPlan> {
    let options = context.state().config_options();
    let query = parse_one(tokenize(sql, options)?, options)?;
    if !matches!(&query, Statement::Statement(inner) if matches!(**inner, ast::Statement::Query(_))) {
        return plan_err!("it is not one query");
    }
    match context.state().statement_to_plan(query).await? {
        LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) => plan_err!("it is not one query"),
        plan => Ok(plan),
    }
}

/// The one row of a query whose columns are all counts.
pub(crate) async fn numbers(sql: &str, context: &PassContext) -> Result<Vec<usize>> {
    let batches: Vec<_> = context.run(&plan_query(sql, context).await?).await?.try_collect().await?;
    let row = batches
        .iter()
        .find(|batch| batch.num_rows() > 0)
        .ok_or_else(|| exec_datafusion_err!("{sql} gave no row"))?;
    Ok(row.columns().iter().map(|column| column.as_primitive::<Int64Type>().value(0) as usize).collect())
}

/// Runs each query of counts once, however many demands ask for it.
pub(super) struct Counter<'a> {
    context: &'a PassContext,
    known: HashMap<String, Vec<usize>>,
}

impl<'a> Counter<'a> {
    pub fn new(context: &'a PassContext) -> Self {
        Self { context, known: HashMap::new() }
    }

    pub async fn numbers(&mut self, sql: String) -> Result<Vec<usize>> {
        if !self.known.contains_key(&sql) {
            self.known.insert(sql.clone(), numbers(&sql, self.context).await?);
        }
        Ok(self.known[&sql].clone())
    }
}
