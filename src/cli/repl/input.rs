//! What was typed or pasted at the prompt: SQL, and commands on lines of their own.

use datafusion::sql::sqlparser::dialect::Dialect;

use super::commands::Command;
use crate::cli::script::Tokens;

pub enum Part<'a> {
    Sql(Tokens),
    Command(Command<'a>),
}

pub fn split<'a>(input: &'a str, dialect: &dyn Dialect) -> Vec<Part<'a>> {
    let (mut parts, mut sql) = (vec![], String::new());
    for line in input.split_inclusive('\n') {
        if let Some(command) = Command::parse(line) {
            let before = Tokens::new(&sql, dialect);
            // `exit` may be a column's name, and a backslash may start a line of a string.
            if before.is_complete() || (line.trim_start().starts_with('\\') && before.is_well_formed()) {
                parts.extend([Part::Sql(before), Part::Command(command)]);
                sql.clear();
                continue;
            }
        }
        sql += line;
    }
    parts.push(Part::Sql(Tokens::new(&sql, dialect)));
    parts
}

/// Whether Enter runs the input, rather than starting another line.
pub fn is_complete(input: &str, dialect: &dyn Dialect) -> bool {
    !matches!(split(input, dialect).last(), Some(Part::Sql(tokens)) if !tokens.is_complete())
}
