//! Reads a table function's arguments from the syntax tree, once for all functions.
//!
//! Each getter takes the argument's name and gives `None` if the call leaves it out; wrap it in
//! [`Arguments::required`] if it may not. An argument that no getter reads is an error.

use std::fmt::Display;

use arrow::datatypes::DataType;
use datafusion::common::utils::quote_identifier;
use datafusion::common::{Column, DFSchema, DataFusionError, Result, ScalarValue, plan_datafusion_err};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr};
use itertools::Itertools;

use super::call::Call;
use crate::columns::numbers::expect_numeric;
use crate::lineage;
use crate::util::suggest::hint;

/// The declaration of a table function.
pub(crate) struct Function {
    pub name: &'static str,
    /// A call that shows the form of the arguments, for error messages.
    pub example: &'static str,
    /// The arguments that can be given by position, in order. They can be named too.
    pub positional: &'static [&'static str],
    /// The arguments that can only be named.
    pub options: &'static [&'static str],
    pub plan: fn(&mut Arguments) -> Result<Call>,
}

pub(crate) struct Arguments<'a> {
    function: &'static Function,
    given: Vec<(&'static str, &'a FunctionArg)>,
    pub(super) unread: Vec<(&'static str, &'a ast::Expr)>,
    pub(crate) context: &'a mut dyn RelationPlannerContext,
}

impl<'a> Arguments<'a> {
    pub fn new(
        function: &'static Function,
        given: &'a [FunctionArg],
        context: &'a mut dyn RelationPlannerContext,
    ) -> Result<Self> {
        let mut arguments = Self { function, given: vec![], unread: vec![], context };
        let mut by_position = function.positional.iter();
        for argument in given {
            let (name, value) = match argument {
                FunctionArg::Unnamed(value) => match by_position.next() {
                    Some(name) => (*name, value),
                    None => {
                        return Err(arguments.misuse(format!("there is no place for the argument {value}")));
                    }
                },
                FunctionArg::Named { name, arg, .. } => (arguments.known(&name.value)?, arg),
                FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, .. } => {
                    (arguments.known(&name.value)?, arg)
                }
                FunctionArg::ExprNamed { name, arg, .. } => (arguments.known(&name.to_string())?, arg),
            };
            let FunctionArgExpr::Expr(value) = value else {
                return Err(arguments.misuse(format!("{name} cannot be {value}")));
            };
            if arguments.has(name) {
                return Err(arguments.error(format!("{name} is given twice")));
            }
            arguments.given.push((name, argument));
            arguments.unread.push((name, value));
        }
        Ok(arguments)
    }

    fn known(&self, given: &str) -> Result<&'static str> {
        let names = || self.function.positional.iter().chain(self.function.options).copied();
        let found = names().find(|name| name.eq_ignore_ascii_case(given));
        found.ok_or_else(|| self.error(format!("there is no option {given}. {}", hint(given, names()))))
    }

    pub fn finish(self) -> Result<()> {
        match self.unread.first() {
            Some((name, _)) => {
                Err(self.error(format!("{name} has no effect with the other arguments. Leave it out")))
            }
            None => Ok(()),
        }
    }

    /// An error that names the function.
    pub fn error(&self, message: impl Display) -> DataFusionError {
        plan_datafusion_err!("{}: {message}", self.function.name)
    }

    /// An error that also shows what a call looks like.
    pub fn misuse(&self, message: impl Display) -> DataFusionError {
        self.error(format!("{message}. A call looks like {}", self.function.example))
    }

    /// Whether the argument is given, and not yet read.
    pub fn has(&self, name: &str) -> bool {
        self.unread.iter().any(|(given, _)| *given == name)
    }

    /// The unread arguments by name, as SQL.
    pub fn as_written(&self) -> Vec<(&'static str, String)> {
        self.unread.iter().map(|(name, value)| (*name, value.to_string())).collect()
    }

    /// A call of this function with the arguments that are not yet read, as they were written.
    pub fn unread_as_call(&self) -> lineage::Call {
        let arguments = self.given.iter().filter(|(name, _)| self.has(name)).map(|(_, argument)| argument);
        let sql = format!("{}({})", self.function.name, arguments.format(", "));
        lineage::Call::new(sql, self.context.context_provider().options())
    }

    /// The argument as it was written.
    pub fn take(&mut self, name: &str) -> Option<&'a ast::Expr> {
        let position = self.unread.iter().position(|(given, _)| *given == name)?;
        Some(self.unread.remove(position).1)
    }

    /// Reads an argument that must be given, as in `required("order", Arguments::count)`.
    pub fn required<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Self, &str) -> Result<Option<T>>,
    ) -> Result<T> {
        read(self, name)?.ok_or_else(|| self.misuse(format!("{name} is missing")))
    }

    /// Evaluates a constant argument, and converts it if it is what is `wanted`.
    fn constant<T>(
        &mut self,
        name: &str,
        wanted: &str,
        convert: impl FnOnce(ScalarValue) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(written) = self.take(name) else { return Ok(None) };
        let schema = DFSchema::empty();
        let simplifier = ExprSimplifier::new(SimplifyContext::default());
        let planned = self.context.sql_to_expr(written.clone(), &schema);
        let value = match planned.and_then(|expr| simplifier.simplify(simplifier.coerce(expr, &schema)?)) {
            Ok(Expr::Literal(value, _)) => convert(value),
            _ => None,
        };
        value.map(Some).ok_or_else(|| self.error(format!("{name} must be {wanted}, not {written}")))
    }

    /// A whole number, 0 or more.
    pub fn whole(&mut self, name: &str) -> Result<Option<u64>> {
        self.constant(name, "a whole number, 0 or more", as_whole)
    }

    /// A whole number, 1 or more.
    pub fn count(&mut self, name: &str) -> Result<Option<usize>> {
        let positive = |value| as_whole(value).filter(|&n| n > 0)?.try_into().ok();
        self.constant(name, "a whole number, 1 or more", positive)
    }

    /// A finite number, 0 or more.
    pub fn number(&mut self, name: &str) -> Result<Option<f64>> {
        let finite = |value| as_number(&value).filter(|x| (0.0..=f64::MAX).contains(x));
        self.constant(name, "a number, 0 or more", finite)
    }

    pub fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.constant(name, "true or false", |value| value.try_into().ok())
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        self.constant(name, "a string in single quotes", |value| Some(value.try_as_str()??.to_string()))
    }

    /// One of a few words, in any letter case.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(given) = self.text(name)? else { return Ok(None) };
        match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&given)) {
            Some(&(_, choice)) => Ok(Some(choice)),
            None => {
                let hint = hint(&given, choices.iter().map(|(word, _)| format!("'{word}'")));
                Err(self.error(format!("{name} cannot be '{given}'. {hint}")))
            }
        }
    }

    /// A column of `schema`, bare or as a string.
    pub fn column(&mut self, name: &str, schema: &DFSchema) -> Result<Option<Column>> {
        self.take(name).map(|written| self.resolve_column(name, written, schema)).transpose()
    }

    /// A list of different columns of `schema`.
    pub fn columns(&mut self, name: &str, schema: &DFSchema) -> Result<Option<Vec<Column>>> {
        self.take(name).map(|written| self.resolve_columns(name, written, schema)).transpose()
    }

    /// The `weight` option.
    pub fn weight(&mut self, schema: &DFSchema) -> Result<Option<Column>> {
        let weight = self.column("weight", schema)?;
        self.expect_numeric("weight", weight.as_slice(), schema)?;
        Ok(weight)
    }

    pub fn expect_numeric(&self, name: &str, columns: &[Column], schema: &DFSchema) -> Result<()> {
        expect_numeric(name, columns, schema).map_err(|error| self.error(error.message()))
    }

    pub fn resolve_columns(&self, name: &str, written: &ast::Expr, schema: &DFSchema) -> Result<Vec<Column>> {
        let resolve = |item| self.resolve_column(name, item, schema);
        let columns: Vec<Column> = self.list(name, written)?.iter().map(resolve).try_collect()?;
        match columns.iter().duplicates().next() {
            Some(column) => Err(self.error(format!("{name} lists {} twice", column.name))),
            None => Ok(columns),
        }
    }

    /// The items of `[a, b]`.
    pub fn list<'e>(&self, name: &str, written: &'e ast::Expr) -> Result<&'e [ast::Expr]> {
        match written {
            ast::Expr::Array(array) => Ok(&array.elem),
            _ => Err(self.error(format!("{name} must be a list such as [a, b], not {written}"))),
        }
    }

    pub fn resolve_column(&self, name: &str, written: &ast::Expr, schema: &DFSchema) -> Result<Column> {
        let given = match (written, string_literal(written)) {
            (ast::Expr::Identifier(ident), _) => self.context.normalize_ident(ident.clone()),
            (_, Some(text)) => text.to_string(),
            _ => {
                return Err(self.error(format!(
                    "{name} takes column names, not {written}. Compute it in a subquery: \
                     (SELECT *, {written} AS x FROM …)"
                )));
            }
        };
        self.find_column(name, &given, schema)
    }

    /// The column called exactly `given`, which the argument `name` needs.
    pub fn find_column(&self, name: &str, given: &str, schema: &DFSchema) -> Result<Column> {
        match schema.columns_with_unqualified_name(given).into_iter().at_most_one() {
            Ok(Some(column)) => Ok(column),
            Ok(None) => {
                // As in a query, a name in lower case finds the one column that differs from it only in case.
                let alike = schema.columns().into_iter().filter(|column| column.name.to_lowercase() == given);
                if let Ok(column) = alike.exactly_one() {
                    return Ok(column);
                }
                let hint = hint(given, schema.fields().iter().map(|field| quote_identifier(field.name())));
                Err(self.error(format!("there is no column {} for {name}. {hint}", quote_identifier(given))))
            }
            Err(_) => {
                Err(self.error(format!("several columns are called {given}. Rename all but one with AS")))
            }
        }
    }
}

pub(crate) fn string_literal(written: &ast::Expr) -> Option<&str> {
    match written {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) => {
            Some(text)
        }
        _ => None,
    }
}

fn as_number(value: &ScalarValue) -> Option<f64> {
    let numeric = value.data_type().is_numeric().then_some(value)?;
    numeric.cast_to(&DataType::Float64).ok()?.try_into().ok()
}

fn as_whole(value: ScalarValue) -> Option<u64> {
    as_number(&value).filter(|number| number.fract() == 0.0)?;
    value.cast_to(&DataType::UInt64).ok()?.try_into().ok()
}
