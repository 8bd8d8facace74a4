//! The interactive prompt.

mod bar;
mod commands;
mod help;
mod input;
mod prompt;

use std::ops::ControlFlow;

use indicatif::ProgressBar;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor};

use crate::cli::error::Result;
use crate::cli::output::{Output, note, report};
use crate::session::Session;
use commands::Command;
use input::Part;
use prompt::Prompt;

const SHOWN_ROWS: usize = 40;
const HISTORY_LINES: usize = 10_000;

pub async fn run(session: &mut Session, output: &mut Output) -> Result<()> {
    output.layout.max_rows = SHOWN_ROWS;
    let progress = session.progress();
    let config = Config::builder().max_history_size(HISTORY_LINES)?.auto_add_history(true);
    let mut editor =
        Editor::<Prompt, DefaultHistory>::with_config(config.completion_type(CompletionType::List).build())?;
    // The prompt works as well without a history file, so failing to read or write one is no error.
    let history = std::env::home_dir().map(|home| home.join(".synopsis_history"));
    let _ = history.as_ref().map(|path| editor.load_history(path));

    note(format_args!(
        "synopsis {}. End statements with ; and type \\? for help.",
        env!("CARGO_PKG_VERSION")
    ));
    loop {
        editor.set_helper(Some(Prompt::new(session).await));
        let input = match editor.readline("synopsis> ") {
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let _ = history.as_ref().map(|path| editor.append_history(path));
        output.layout.width = editor.dimensions().map(|(columns, _)| columns);

        let bar = ProgressBar::hidden();
        output.progress = Some(bar.clone());
        let result = tokio::select! {
            result = obey(&input, session, output) => result,
            _ = tokio::signal::ctrl_c() => Err("cancelled".into()),
            Err(error) = bar::show(&bar, &progress) => Err(error),
        };
        bar.finish_and_clear();
        match result {
            Ok(ControlFlow::Break(())) => return Ok(()),
            Ok(ControlFlow::Continue(())) => {}
            Err(error) => report(error),
        }
    }
}

/// Runs the input up to its first error, or up to a command to leave.
async fn obey(input: &str, session: &mut Session, output: &mut Output) -> Result<ControlFlow<()>> {
    let parts = input::split(input, session.dialect().as_ref());
    for part in parts {
        match part {
            Part::Command(Command::Quit) => return Ok(ControlFlow::Break(())),
            Part::Command(Command::Other(name, rest)) => commands::run(name, rest, session, output).await?,
            Part::Sql(sql) if sql.is_complete() => {
                sql.run(0, session, output).await.map_err(|failure| failure.error)?
            }
            // It may be a DELETE whose WHERE was still to come.
            Part::Sql(_) => output.note("The SQL above the command does not end with ; and was not run."),
        }
    }
    Ok(ControlFlow::Continue(()))
}
