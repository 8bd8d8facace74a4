//! Backslash commands.

use std::time::Instant;

use crate::api::{Cube, CubeColumns};
use itertools::Itertools;

use super::help;
use crate::cli::error::Result;
use crate::cli::output::Output;
use crate::cli::script;
use crate::plot::{self, as_sql};
use crate::session::Session;

const SUMMARY: &str = "\
\\d                   list tables and cubes
\\d NAME              show the columns of one
\\dc                  list cubes, with their size and freshness
\\h                   list the topics of the SQL reference
\\h TOPIC             explain one, as in \\h nmf_fit
\\i FILE              run the SQL in a file
\\plot CUBE           draw an NMF cube's profiles
\\plot CUBE FILE.svg  write them to a file, with the model search
\\rows N              show at most N rows of a result
\\timing              turn timings off or on
\\x                   turn on or off showing each value on a line of its own
\\?                   show this list
\\q                   leave (or Ctrl-D)

Tab completes names. Ctrl-C cancels a statement, and keeps the cubes.";

const TABLES: &str = "SELECT table_schema AS schema, table_name AS name, \
    coalesce(kind || ' cube', lower(replace(table_type, 'BASE ', ''))) AS type \
    FROM information_schema.tables LEFT JOIN cubes() ON name = table_name \
    WHERE table_schema <> 'information_schema' ORDER BY 1, 2";
const CUBES: &str = "SELECT name, kind, dimensions, measures, facts, bytes, fresh FROM cubes()";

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
}

pub fn names() -> impl Iterator<Item = &'static str> {
    SUMMARY.lines().filter_map(|line| line.split(' ').next()).filter(|word| word.starts_with('\\')).dedup()
}

pub async fn run(name: &str, rest: &str, session: &mut Session, output: &mut Output) -> Result<()> {
    let sql = match (name, rest) {
        ("\\?", _) => return output.text(SUMMARY),
        ("\\h", topic) => return output.text(&help::on(topic)?),
        ("\\i", "") => return Err("\\i takes a file, as in \\i setup.sql".into()),
        ("\\i", file) => {
            let file = file.trim_matches('\'');
            return script::run(file, script::open(file.as_ref())?, session, output).await;
        }
        ("\\rows", rows) => {
            output.layout.max_rows = rows.parse().map_err(|_| "\\rows takes a number, as in \\rows 100")?;
            return Ok(());
        }
        ("\\timing" | "\\x", state) => {
            let setting = if name == "\\x" { &mut output.layout.expanded } else { &mut output.timing };
            *setting = match state {
                "" => !*setting,
                "on" | "off" => state == "on",
                _ => return Err(format!("{name} takes on, off or nothing").into()),
            };
            let state = if *setting { "on" } else { "off" };
            return output.text(&format!("{name} is {state}."));
        }
        ("\\plot", "") => return Err("\\plot takes a cube, as in \\plot flights_cube".into()),
        ("\\plot", rest) => return output.text(&draw(rest, session).await?),
        ("\\d" | "\\dt", "") => TABLES.to_string(),
        ("\\d", table) => return describe(&as_sql(table.trim_matches('\'')), session, output).await,
        ("\\dc", _) => CUBES.to_string(),
        _ => return Err(format!("there is no command {name}. \\? lists them").into()),
    };
    output.print(session.sql(&sql, vec![]).await?, Instant::now()).await
}

async fn describe(table: &str, session: &mut Session, output: &mut Output) -> Result<()> {
    output.print(session.sql(&format!("DESCRIBE {table}"), vec![]).await?, Instant::now()).await?;
    let Ok(cube) = Cube::named(session.context(), table).await else { return Ok(()) };
    let CubeColumns { dimensions, measures, .. } = cube.columns();
    let measures =
        if measures.is_empty() { String::new() } else { format!(", with sums of {}", measures.join(", ")) };
    output.text(&format!("A cube by {}{measures}.", dimensions.join(", ")))
}

/// `\plot`, given a cube and perhaps a file.
async fn draw(arguments: &str, session: &mut Session) -> Result<String> {
    // A quoted name may hold spaces.
    let mut quoted = false;
    let ends_name = |c: char| {
        quoted ^= c == '"';
        !quoted && c.is_whitespace()
    };
    let (cube, file) = arguments.split_once(ends_name).unwrap_or((arguments, ""));
    match file.trim().trim_matches('\'') {
        "" => plot::in_terminal(cube, session).await,
        file if file.to_lowercase().ends_with(".svg") => {
            let svg = plot::svg(cube, session).await?;
            std::fs::write(file, svg).map_err(|error| format!("cannot write {file}: {error}"))?;
            Ok(format!("Wrote {file}."))
        }
        file => Err(format!("{file} would hold SVG. End its name in .svg").into()),
    }
}
