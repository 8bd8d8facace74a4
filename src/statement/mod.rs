//! Guards against statements that DataFusion would crash on, misread, or lose data by. Every front end
//! uses the same ones.

mod depth;
mod destructive_ddl;
mod ignored_clauses;
#[cfg(any(feature = "cli", feature = "flight"))]
pub(crate) mod letter_case;
mod list_aliases;
#[cfg(any(feature = "cli", feature = "flight"))]
pub(crate) mod parameters;
mod row_changes;
mod text;

use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{TokenWithSpan, Tokenizer};

pub use depth::STACK_BYTES;
pub use destructive_ddl::check_loses_nothing;
pub(crate) use list_aliases::ALIASED;
pub(crate) use row_changes::GuardRowChanges;
pub(crate) use text::as_text;

/// The SQL dialect that the settings name.
pub fn dialect(options: &ConfigOptions) -> Box<dyn Dialect> {
    dialect_from_str(options.sql_parser.dialect).unwrap_or_else(|| Box::new(GenericDialect))
}

/// Parses statements as DataFusion does, but refuses one that is too deep for a stack of [`STACK_BYTES`],
/// or that has a clause which DataFusion would ignore.
pub fn parse_statements(tokens: Vec<TokenWithSpan>, options: &ConfigOptions) -> Result<Vec<Statement>> {
    depth::check(&tokens)?;
    let dialect = dialect(options);
    let parser = DFParserBuilder::new(list_aliases::rewrite(tokens))
        .with_dialect(dialect.as_ref())
        .with_recursion_limit(options.sql_parser.recursion_limit.get());
    let statements = Vec::from(parser.build()?.parse_statements()?);
    statements.iter().try_for_each(ignored_clauses::check)?;
    Ok(statements)
}

pub(crate) fn tokenize(sql: &str, options: &ConfigOptions) -> Result<Vec<TokenWithSpan>> {
    Ok(Tokenizer::new(dialect(options).as_ref(), sql).tokenize_with_location().map_err(ParserError::from)?)
}

/// As [`parse_statements`], where there must be just one.
pub(crate) fn parse_one(tokens: Vec<TokenWithSpan>, options: &ConfigOptions) -> Result<Statement> {
    match <[_; 1]>::try_from(parse_statements(tokens, options)?) {
        Ok([statement]) => Ok(statement),
        Err(none) if none.is_empty() => plan_err!("the text holds no SQL statement"),
        Err(all) => plan_err!("the text holds {} SQL statements. Send one at a time", all.len()),
    }
}
