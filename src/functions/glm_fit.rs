//! `glm_fit(table, response, [predictors])`: a linear, logistic or Poisson regression with frequency weights.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::{find_aggregate_exprs, find_window_exprs};
use datafusion::logical_expr::{Expr, ExprSchemable, ident};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use synopsis_numerics::glm::{Family, Fit, Flaw, Term};

use super::framework::arguments::string_literal;
use super::framework::call::{Rows, one_batch};
use super::framework::report::{Cell, Report};
use super::framework::{Arguments, Call, Function};
use crate::columns::numbers::value_type;
use crate::exec::PassContext;
use crate::regression::Regression;
use crate::rows::Source;

pub(super) const FUNCTION: Function = Function {
    name: "glm_fit",
    example: "glm_fit(flights, delay > 15, [distance, hour], family => 'binomial')",
    positional: &["table", "response", "predictors"],
    options: &["family", "weight"],
    plan,
};

const FAMILIES: [(&str, Family); 3] =
    [("gaussian", Family::Gaussian), ("binomial", Family::Binomial), ("poisson", Family::Poisson)];

fn report<'a>() -> Report<(&'a String, &'a Term, &'a Fit)> {
    Report(vec![
        ("term", Cell::Text(|(name, ..)| Some(name.to_string()))),
        ("estimate", Cell::Number(|(_, term, _)| term.estimate)),
        ("std_error", Cell::Number(|(_, term, _)| term.std_error)),
        ("p_value", Cell::Number(|(_, term, _)| term.p_value)),
        ("n", Cell::Number(|(.., fit)| Some(fit.facts))),
        ("converged", Cell::Flag(|(.., fit)| Some(fit.converged))),
        ("note", Cell::Text(|(_, term, _)| term.flaw.map(|flaw| note(flaw).to_string()))),
    ])
}

fn note(flaw: Flaw) -> &'static str {
    match flaw {
        Flaw::Collinear => "collinear with earlier terms",
        Flaw::Diverging => "separation: no finite estimate",
    }
}

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let table = arguments.required("table", Arguments::rows)?;
    let schema = table.schema();
    let regression = Regression {
        response: arguments.required("response", |arguments, _| arguments.response(schema))?,
        predictors: arguments.required("predictors", |arguments, _| arguments.predictors(schema))?,
        family: arguments.family()?,
    };
    let weight = arguments.weight(schema)?.map(|column| column.name);
    Ok(Call::new(report().schema(), (Source::new(table.plan, weight), regression), run))
}

async fn run((table, regression): (Source, Regression), context: PassContext) -> Result<Rows> {
    let found = regression.fit(&context, &table).await?;
    let rows = found.names.iter().zip(&found.fit.terms).map(|(name, term)| (name, term, &found.fit));
    Ok(one_batch(report().columns(&rows.collect_vec())))
}

/// Whether a regression can take values of this type as numbers.
pub(super) fn is_number(data_type: &DataType) -> bool {
    value_type(data_type).is_numeric() || *value_type(data_type) == DataType::Boolean
}

impl Arguments<'_> {
    pub(super) fn family(&mut self) -> Result<Family> {
        Ok(self.choice("family", &FAMILIES)?.unwrap_or_default())
    }

    pub(super) fn response(&mut self, schema: &DFSchema) -> Result<Option<(String, Expr)>> {
        let Some(written) = self.take("response") else { return Ok(None) };
        match self.variable("response", written, schema)? {
            (variable, data_type) if is_number(&data_type) => Ok(Some(variable)),
            (_, data_type) => Err(self.error(format!(
                "response must be a number or a condition such as {written} = 'yes', but {written} is {data_type}"
            ))),
        }
    }

    pub(super) fn predictors(&mut self, schema: &DFSchema) -> Result<Option<Vec<(String, Expr)>>> {
        let Some(written) = self.take("predictors") else { return Ok(None) };
        let mut predictors = vec![];
        for item in self.list("predictors", written)? {
            let (variable, data_type) = self.variable("predictors", item, schema)?;
            if !is_number(&data_type) && !value_type(&data_type).is_string() {
                return Err(self.error(format!(
                    "a predictor must be a number, a condition or text, but {item} is {data_type}. Convert \
                     it: CAST({item} AS VARCHAR) makes a term of each value"
                )));
            }
            predictors.push(variable);
        }
        Ok(Some(predictors))
    }

    /// A column or an expression, with its name and its type.
    fn variable(
        &mut self,
        name: &str,
        written: &ast::Expr,
        schema: &DFSchema,
    ) -> Result<((String, Expr), DataType)> {
        let (label, expr) =
            if matches!(written, ast::Expr::Identifier(_)) || string_literal(written).is_some() {
                let column = self.resolve_column(name, written, schema)?;
                (column.name.clone(), ident(column.name))
            } else {
                (written.to_string(), unnormalize_col(self.context.sql_to_expr(written.clone(), schema)?))
            };
        if !find_aggregate_exprs([&expr]).is_empty() || !find_window_exprs([&expr]).is_empty() {
            return Err(self.error(format!("{written} depends on other rows. Compute it in a subquery")));
        }
        let data_type = expr.get_type(schema)?;
        Ok(((label, expr), data_type))
    }
}
