//! Backslash commands.

use std::time::Instant;

use datafusion::common::TableReference;

use super::{help, plot};
use crate::Result;
use crate::engine::Engine;
use crate::output::Output;

pub const NAMES: [&str; 7] = ["\\?", "\\d", "\\dc", "\\h", "\\plot", "\\q", "\\rows"];

const SUMMARY: &str = "\
\\d                   list tables and cubes
\\d NAME              show the columns of one
\\dc                  list cubes, with their size and freshness
\\h                   list the topics of the SQL reference
\\h TOPIC             explain one, as in \\h nmf_fit
\\plot CUBE           draw an NMF cube's profiles
\\plot CUBE FILE.svg  write them to a file, with the model search
\\rows N              show at most N rows of a result
\\q                   leave (or Ctrl-D)

Tab completes names. Ctrl-C cancels a statement, and keeps the cubes.";

const TABLES: &str = "SELECT table_schema AS schema, table_name AS name, \
    coalesce(kind || ' cube', lower(replace(table_type, 'BASE ', ''))) AS type \
    FROM information_schema.tables LEFT JOIN cubes() ON name = table_name \
    WHERE table_schema <> 'information_schema' ORDER BY 1, 2";
const CUBES: &str = "SELECT name, kind, dimensions, measures, facts, bytes, fresh FROM cubes()";

#[derive(Debug, PartialEq, Eq)]
pub enum Command<'a> {
    Quit,
    /// A command's name, and the rest of its line.
    Other(&'a str, &'a str),
}

impl<'a> Command<'a> {
    /// Gives `None` for SQL.
    pub fn parse(input: &'a str) -> Option<Self> {
        let input = input.trim().trim_end_matches(';');
        let (name, rest) = input.split_once(char::is_whitespace).unwrap_or((input, ""));
        match (name, rest.trim()) {
            ("\\q" | "quit" | "exit", "") => Some(Self::Quit),
            ("help", "") => Some(Self::Other("\\?", "")),
            (_, rest) => name.starts_with('\\').then_some(Self::Other(name, rest)),
        }
    }

    pub async fn run(self, engine: &mut Engine, output: &mut Output) -> Result<()> {
        let Self::Other(name, rest) = self else { return Ok(()) };
        let sql = match (name, rest) {
            ("\\?", _) => return output.text(SUMMARY),
            ("\\h", topic) => return output.text(&help::on(topic)?),
            ("\\rows", rows) => {
                output.max_rows = rows.parse().map_err(|_| "\\rows takes a number, as in \\rows 100")?;
                return Ok(());
            }
            ("\\plot", "") => return Err("\\plot takes a cube, as in \\plot flights_cube".into()),
            ("\\plot", rest) => {
                // A quoted name may hold spaces.
                let mut quoted = false;
                let ends_name = |c: char| {
                    quoted ^= c == '"';
                    !quoted && c.is_whitespace()
                };
                let (cube, file) = rest.split_once(ends_name).unwrap_or((rest, ""));
                return match file.trim().trim_matches('\'') {
                    "" => output.text(&plot::in_terminal(&as_sql(cube), engine).await?),
                    file => plot::to_file(&as_sql(cube), file, engine).await,
                };
            }
            ("\\d", "") => TABLES.to_string(),
            ("\\d", table) => format!("DESCRIBE {}", as_sql(table.trim_matches('\''))),
            ("\\dc", _) => CUBES.to_string(),
            _ => return Err(format!("there is no command {name}. \\? lists them").into()),
        };
        output.print(engine.query(&sql).await?, Instant::now()).await
    }
}

/// A table's name, which stays a name whatever it holds.
fn as_sql(name: &str) -> String {
    let parts = TableReference::parse_str(name).to_vec();
    parts.iter().map(|part| format!("\"{}\"", part.replace('"', "\"\""))).collect::<Vec<_>>().join(".")
}
