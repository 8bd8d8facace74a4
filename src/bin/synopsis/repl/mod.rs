//! The interactive prompt.

mod commands;
mod help;
mod plot;
mod prompt;

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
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
/// A quicker statement shows no progress bar.
const PATIENCE: Duration = Duration::from_millis(300);

pub async fn run(engine: &mut Engine, output: &mut Output) -> Result<()> {
    output.max_rows = SHOWN_ROWS;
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
            never = show_progress(&bar) => never,
        };
        bar.finish_and_clear();
        result.unwrap_or_else(report);
    }
}

/// A fit cannot know how many passes it will need, so the bar sweeps, and tells the time.
async fn show_progress(bar: &ProgressBar) -> Result<()> {
    const WIDTH: usize = 20;
    let frames: Vec<String> = (0..WIDTH)
        .chain((0..WIDTH).rev())
        .map(|at| format!("[{:at$}==={:rest$}]", "", "", rest = WIDTH - 1 - at))
        .collect();
    let style = ProgressStyle::with_template("{spinner} {elapsed}, Ctrl-C cancels")?;
    bar.set_style(style.tick_strings(&frames.iter().map(String::as_str).collect::<Vec<_>>()));
    tokio::time::sleep(PATIENCE).await;
    loop {
        bar.tick();
        tokio::time::sleep(PATIENCE / 5).await;
    }
}
