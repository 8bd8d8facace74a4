//! The interactive prompt.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Completer, Config, Editor, Helper, Highlighter, Hinter};

use crate::Result;
use crate::engine::Engine;
use crate::output::{Output, note, report};
use crate::script::Tokens;

const SHOWN_ROWS: usize = 40;
const HISTORY_LINES: usize = 10_000;

#[derive(Helper, Completer, Highlighter, Hinter)]
struct Prompt;

impl Validator for Prompt {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let input = context.input();
        let complete = is_quit(input) || Tokens::new(input, &GenericDialect).is_complete();
        Ok(if complete { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

fn is_quit(input: &str) -> bool {
    ["\\q", "quit", "exit"].contains(&input.trim().trim_end_matches(';'))
}

pub async fn run(engine: &mut Engine, output: &mut Output) -> Result<()> {
    output.max_rows = SHOWN_ROWS;
    let config = Config::builder().max_history_size(HISTORY_LINES)?.auto_add_history(true).build();
    let mut editor = Editor::<Prompt, DefaultHistory>::with_config(config)?;
    editor.set_helper(Some(Prompt));
    // The prompt works as well without a history file, so failing to read or write one is no error.
    let history = std::env::home_dir().map(|home| home.join(".synopsis_history"));
    let _ = history.as_ref().map(|path| editor.load_history(path));

    note(format_args!(
        "synopsis {}. End statements with ; and leave with \\q or Ctrl-D.",
        env!("CARGO_PKG_VERSION")
    ));
    loop {
        let input = match editor.readline("synopsis> ") {
            Ok(input) if is_quit(&input) => return Ok(()),
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let _ = history.as_ref().map(|path| editor.append_history(path));
        let tokens = Tokens::new(&input, engine.dialect().as_ref());
        tokio::select! {
            result = tokens.run(0, engine, output) => result.unwrap_or_else(|failure| report(failure.error)),
            _ = tokio::signal::ctrl_c() => note("Cancelled."),
        }
    }
}
