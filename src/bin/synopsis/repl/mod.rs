//! The interactive prompt.

mod bar;
mod commands;
mod help;
mod plot;
mod prompt;

use indicatif::ProgressBar;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor};

use crate::Result;
use crate::engine::Engine;
use crate::output::{Output, note, report};
use crate::script::Tokens;
use commands::Command;
use prompt::Prompt;

const SHOWN_ROWS: usize = 40;
const HISTORY_LINES: usize = 10_000;

pub async fn run(engine: &mut Engine, output: &mut Output) -> Result<()> {
    output.max_rows = SHOWN_ROWS;
    let progress = engine.progress();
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
        editor.set_helper(Some(Prompt::new(engine).await));
        let input = match editor.readline("synopsis> ") {
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let _ = history.as_ref().map(|path| editor.append_history(path));
        let command = Command::parse(&input);
        if command == Some(Command::Quit) {
            return Ok(());
        }

        let bar = ProgressBar::new_spinner();
        output.progress = Some(bar.clone());
        let work = async {
            match command {
                Some(command) => command.run(engine, output).await,
                None => Tokens::new(&input, engine.dialect().as_ref())
                    .run(0, engine, output)
                    .await
                    .map_err(|failure| failure.error),
            }
        };
        let result = tokio::select! {
            result = work => result,
            _ = tokio::signal::ctrl_c() => Err("cancelled".into()),
            never = bar::show(&bar, &progress) => never,
        };
        bar.finish_and_clear();
        result.unwrap_or_else(report);
    }
}
