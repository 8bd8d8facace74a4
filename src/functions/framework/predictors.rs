//! Arguments that are a regression's variables: a column or an expression, a list of them, or a formula.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::{find_aggregate_exprs, find_window_exprs};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, ident};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, Ident};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use super::arguments::{Arguments, string_literal};
use crate::columns::formula::find_name;
use crate::columns::numbers::value_type;
use crate::regression::{Predictor, Predictors, formula};

/// Whether a regression can take values of this type as numbers.
pub(crate) fn is_number(data_type: &DataType) -> bool {
    value_type(data_type).is_numeric() || *value_type(data_type) == DataType::Boolean
}

impl Arguments<'_> {
    /// A number or a condition, with its name.
    pub fn numeric_variable(&mut self, name: &str, schema: &DFSchema) -> Result<Option<(String, Expr)>> {
        let Some(written) = self.take(name) else { return Ok(None) };
        match self.variable(name, written, schema)? {
            (variable, data_type) if is_number(&data_type) => Ok(Some(variable)),
            (_, data_type) => Err(self.error(format!(
                "{name} must be a number or a condition such as {written} = 'yes', but {written} is {data_type}"
            ))),
        }
    }

    /// A list of predictors, or a formula. In that, `.` stands for all columns but the `used` ones.
    pub fn model_terms(
        &mut self,
        name: &str,
        schema: &DFSchema,
        used: &[&String],
    ) -> Result<Option<Predictors>> {
        let Some(written) = self.take(name) else { return Ok(None) };
        let Some(text) = string_literal(written) else {
            let items = self.list(name, written)?.iter().map(|item| self.predictor(name, item, schema));
            return Ok(Some(Predictors::main_effects(items.try_collect()?)));
        };
        let columns = schema.fields().iter().map(|field| field.name().as_str()).collect_vec();
        let mut variables: Vec<Predictor> = vec![];
        let terms = formula::parse(text, &mut |word| {
            let items = match word {
                "." => columns
                    .iter()
                    .filter(|&c| !used.iter().any(|name| name == c))
                    .map(|c| quoted(c))
                    .collect(),
                _ => vec![syntax(word, &columns)?],
            };
            let position = |item: &ast::Expr| {
                let variable = self.predictor(name, item, schema).map_err(Refusal::Planning)?;
                refuse_notation_of_r(&variable.expr)?;
                Ok(variables.iter().position(|known| known.name == variable.name).unwrap_or_else(|| {
                    variables.push(variable);
                    variables.len() - 1
                }))
            };
            items.iter().map(position).collect()
        });
        match terms {
            Ok(terms) => Ok(Some(Predictors::new(variables, terms))),
            Err(Refusal::Planning(error)) => Err(error),
            Err(Refusal::Formula(message)) => Err(self.error(message)),
        }
    }

    /// Text is a factor, and so is `factor(x)`. `I(x)` is `x`, whose signs a formula then leaves alone.
    pub fn predictor(&mut self, name: &str, written: &ast::Expr, schema: &DFSchema) -> Result<Predictor> {
        let (as_factor, as_is) = (argument_of("factor", written), argument_of("I", written));
        let inner = as_factor.or(as_is);
        let ((label, expr), data_type) = self.variable(name, inner.unwrap_or(written), schema)?;
        let is_factor = as_factor.is_some() || value_type(&data_type).is_string();
        if !is_factor && !is_number(&data_type) {
            return Err(self.error(format!(
                "a predictor must be a number, a condition or text, but {written} is {data_type}. \
                 factor({written}) makes a term of each value"
            )));
        }
        Ok(Predictor { name: inner.map_or(label, |_| written.to_string()), expr, is_factor })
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

/// Why a formula cannot be read. A planning error already names the function.
enum Refusal {
    Formula(String),
    Planning(datafusion::common::DataFusionError),
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self::Formula(message)
    }
}

fn quoted(column: &str) -> ast::Expr {
    ast::Expr::Identifier(Ident::with_quote('"', column))
}

/// A formula's word as SQL: one of the `columns`, or a call.
fn syntax(word: &str, columns: &[&str]) -> Result<ast::Expr, String> {
    if !word.ends_with(')') {
        return Ok(quoted(columns[find_name(word, columns, "a column")?]));
    }
    let parsed = Parser::new(&GenericDialect).try_with_sql(word).and_then(|mut parser| {
        let call = parser.parse_expr()?;
        parser.expect_token(&Token::EOF).map(|_| call)
    });
    match parsed {
        Ok(call) if argument_of("offset", &call).is_some() => Err(format!("write {word} as offset => …")),
        Ok(call) => Ok(call),
        Err(error) => Err(format!("the formula's {word} is not an SQL expression: {error}")),
    }
}

/// A formula copied from R may hold what is valid SQL too, but means something else there.
fn refuse_notation_of_r(expr: &Expr) -> Result<(), String> {
    let mut remedy = None;
    let _ = expr.exists(|node| {
        remedy = match node {
            Expr::ScalarFunction(call) if call.name() == "log" && call.args.len() == 1 => {
                Some("log has base 10 in SQL. In a formula, write ln(x) or log10(x)")
            }
            Expr::BinaryExpr(binary) if binary.op == Operator::BitwiseXor => {
                Some("^ is not a power in SQL. In a formula, write pow(x, 2)")
            }
            _ => None,
        };
        Ok(remedy.is_some())
    });
    remedy.map_or(Ok(()), |remedy| Err(remedy.into()))
}

/// The `x` of `function(x)`.
fn argument_of<'e>(function: &str, written: &'e ast::Expr) -> Option<&'e ast::Expr> {
    let ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) = written else {
        return None;
    };
    match &list.args[..] {
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(x))]
            if name.to_string().eq_ignore_ascii_case(function) =>
        {
            Some(x)
        }
        _ => None,
    }
}
