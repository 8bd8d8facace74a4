//! Lets `shop` name a column that a file calls `Shop` or `SHOP`.
//!
//! DataFusion turns a name without quotes into small letters, and then matches it exactly. Where that finds
//! nothing, the one word that the error points at is respelled and the statement is planned again. A statement
//! that is valid as written therefore never changes its meaning.

use datafusion::common::{Column, DataFusionError, Result, SchemaError};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use itertools::Itertools;

use super::parse_one;

/// Plans a statement, given the tokens that it was parsed from.
pub(crate) async fn plan(
    statement: Statement,
    tokens: &[TokenWithSpan],
    state: &SessionState,
) -> Result<LogicalPlan> {
    match state.statement_to_plan(statement).await {
        Err(error) if error.iter().any(|error| other_spelling(error).is_some()) => {}
        planned => return planned,
    }
    let (mut state, mut tokens) = (state.clone(), tokens.to_vec());
    state.config_mut().options_mut().sql_parser.collect_spans = true;
    loop {
        let statement = parse_one(tokens.clone(), state.config_options())?;
        match state.statement_to_plan(statement).await {
            Err(error) if error.iter().filter_map(|error| respell(&mut tokens, error)).count() > 0 => {}
            planned => return planned,
        }
    }
}

/// If the error is of a missing column, the one column whose name differs from it in letter case alone.
fn other_spelling(error: &DataFusionError) -> Option<(&Column, &str)> {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else { return None };
    let SchemaError::FieldNotFound { field, valid_fields } = cause.as_ref() else { return None };
    let names = valid_fields.iter().map(|column| column.name.as_str());
    let name = names.filter(|name| *name != field.name && name.to_lowercase() == field.name.to_lowercase());
    Some((field, name.unique().exactly_one().ok()?))
}

fn respell(tokens: &mut [TokenWithSpan], error: &DataFusionError) -> Option<()> {
    let (missing, name) = other_spelling(error)?;
    let span = missing.spans().first().or_else(|| error.diagnostic()?.span);
    let is_missing = |token: &&mut TokenWithSpan| {
        let is_there = span.is_none_or(|span| {
            (span.end.line, span.end.column) == (token.span.end.line, token.span.end.column)
        });
        is_there
            && matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(&missing.name))
    };
    // Some errors point nowhere, which is enough if the statement has the word just once.
    tokens.iter_mut().filter(is_missing).exactly_one().ok()?.token = Token::make_word(name, Some('"'));
    Some(())
}
