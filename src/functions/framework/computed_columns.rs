//! Lists of columns that may also be expressions: `[origin, date_trunc('day', "date") AS day]`.

use std::sync::Arc;

use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, Ident};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use super::arguments::{Arguments, string_literal};
use crate::statement::{ALIASED, dialect};

impl Arguments<'_> {
    /// The listed columns of `table`, which gains those that are computed.
    pub fn computed_columns(&mut self, name: &str, table: &mut LogicalPlan) -> Result<Option<Vec<Column>>> {
        let Some(written) = self.take(name) else { return Ok(None) };
        let mut columns = vec![];
        for item in self.list(name, written)? {
            columns.push(match self.as_expression(item, table) {
                Some((expr, alias)) => self.compute(expr, alias, table)?,
                None => self.resolve_column(name, item, table.schema())?,
            });
        }
        match columns.iter().duplicates().next() {
            Some(column) => Err(self.error(format!("{name} lists {} twice", column.name))),
            None => Ok(Some(columns)),
        }
    }

    /// The item's expression and its name, unless it names a column. DataFusion's parser takes no `AS` in a list, so
    /// in a host's context such an item is written as a string.
    fn as_expression(&self, item: &ast::Expr, table: &LogicalPlan) -> Option<(ast::Expr, Option<Ident>)> {
        match (item, string_literal(item)) {
            (ast::Expr::Identifier(_), _) => None,
            (_, Some(text)) if table.schema().has_column_with_unqualified_name(text) => None,
            (_, Some(text)) => {
                let dialect = dialect(self.context.context_provider().options());
                let mut parser = Parser::new(dialect.as_ref()).try_with_sql(text).ok()?;
                let expr = parser.parse_expr().ok()?;
                let alias =
                    parser.parse_keyword(Keyword::AS).then(|| parser.parse_identifier()).transpose().ok()?;
                (alias.is_some() && parser.peek_token().token == Token::EOF).then_some((expr, alias))
            }
            (ast::Expr::Function(call), _) if call.name.to_string() == ALIASED => {
                let FunctionArguments::List(list) = &call.args else { return None };
                let value = |argument: &FunctionArg| match argument {
                    FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value.clone()),
                    _ => None,
                };
                match list.args.iter().map(value).collect_tuple()? {
                    (Some(expr), Some(ast::Expr::Identifier(alias))) => Some((expr, Some(alias))),
                    _ => None,
                }
            }
            _ => Some((item.clone(), None)),
        }
    }

    fn compute(
        &mut self,
        written: ast::Expr,
        alias: Option<Ident>,
        table: &mut LogicalPlan,
    ) -> Result<Column> {
        let name = alias.map_or_else(|| written.to_string(), |alias| self.context.normalize_ident(alias));
        let expr = self.context.sql_to_expr(written, table.schema())?;
        if let Some(column) = expr.try_as_col().filter(|column| column.name == name) {
            return Ok(column.clone());
        }
        if table.schema().has_column_with_unqualified_name(&name) {
            return Err(self
                .error(format!("there is already a column {name}. List it by name, or give this another")));
        }
        let exprs =
            table.schema().columns().into_iter().map(Expr::Column).chain([expr.alias(&name)]).collect();
        let wider = LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(table.clone()))?);
        *table = TypeCoercion::new().analyze(wider, self.context.context_provider().options())?;
        Ok(Column::new_unqualified(name))
    }
}
