//! Prints results on stdout, and everything else on stderr.

mod table;
mod text;

use std::error::Error;
use std::fmt::Display;
use std::io::{self, BufWriter, Stdout, Write};
use std::time::Instant;

use arrow::array::RecordBatch;
use clap::ValueEnum;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SendableRecordBatchStream;
use futures::{StreamExt, TryStreamExt, future};
use indicatif::ProgressBar;

use crate::cli::error::Result;
use crate::session::{Answer, Session, with_advice};
use table::Layout;
use text::Encode;

/// A smaller batch is written sooner than another thread would wake. So is the first, which is often the only one.
const PARALLEL_ROWS: usize = 1000;
const BATCHES_AHEAD: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    /// One line for each result: an array of row objects
    Json,
    /// One line for each row
    Ndjson,
}

pub struct Output {
    format: Format,
    pub timing: bool,
    pub layout: Layout,
    stdout: BufWriter<Stdout>,
    /// Steps aside while anything is printed.
    pub progress: Option<ProgressBar>,
}

impl Output {
    pub fn new(format: Format, timing: bool) -> Self {
        Self {
            format,
            timing: timing || format == Format::Table,
            layout: Layout::default(),
            stdout: BufWriter::with_capacity(1 << 16, io::stdout()),
            progress: None,
        }
    }

    pub fn text(&mut self, text: &str) -> Result<()> {
        self.write(format!("{text}\n").as_bytes())?;
        Ok(self.stdout.flush()?)
    }

    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        match &self.progress {
            Some(bar) => bar.suspend(|| self.stdout.write_all(text).and_then(|()| self.stdout.flush())),
            None => self.stdout.write_all(text),
        }
    }

    pub fn note(&self, message: impl Display) {
        match &self.progress {
            Some(bar) => bar.suspend(|| note(message)),
            None => note(message),
        }
    }

    pub fn warn(&self, session: &Session) {
        session.warnings().take().iter().for_each(|warning| self.note(format_args!("Warning: {warning}")));
    }

    /// Runs the statement to its end.
    pub async fn print(&mut self, Answer { stream, estimators }: Answer, start: Instant) -> Result<()> {
        let has_columns = !stream.schema().fields().is_empty();
        let rows = match self.format {
            _ if !has_columns => stream.try_for_each(|_| future::ok(())).await.map(|()| 0)?,
            Format::Table => self.table(stream).await?,
            Format::Csv => self.encoded(stream, text::csv, b"").await?,
            Format::Json => self.encoded(stream, text::json_array, b"]\n").await?,
            Format::Ndjson => self.encoded(stream, text::json_lines, b"").await?,
        };

        let is_table = self.format == Format::Table;
        if is_table && !estimators.is_empty() {
            self.note(format_args!("Estimated by the cube {}.", estimators.join(" and the cube ")));
        }
        let is_cut = is_table && rows > self.layout.max_rows;
        let count = match rows {
            _ if !has_columns => "Done".to_string(),
            _ if is_cut => format!("{} of {rows} rows", self.layout.max_rows),
            1 => "1 row".to_string(),
            _ => format!("{rows} rows"),
        };
        if self.timing {
            self.note(format_args!("{count} in {:.3} ms", start.elapsed().as_secs_f64() * 1e3));
        } else if is_cut {
            self.note(count);
        }
        Ok(())
    }

    /// Gives the number of rows, shown or not.
    async fn table(&mut self, mut stream: SendableRecordBatchStream) -> Result<usize> {
        let (schema, mut shown, mut rows) = (stream.schema(), vec![], 0);
        while let Some(batch) = stream.try_next().await? {
            let room = self.layout.max_rows.saturating_sub(rows);
            shown.extend((room > 0).then(|| batch.slice(0, batch.num_rows().min(room))));
            rows += batch.num_rows();
        }
        let (table, hidden) = table::render(&schema, &shown, self.layout)?;
        self.text(&table)?;
        if !hidden.is_empty() {
            self.note(format_args!("No room for {}. \\x shows every column.", hidden.join(", ")));
        }
        Ok(rows)
    }

    /// Gives the number of rows. Arrow's writers lose the kind of an I/O error, so they never see stdout,
    /// and a closed pipe stays recognizable.
    async fn encoded(
        &mut self,
        stream: SendableRecordBatchStream,
        encode: Encode,
        end: &[u8],
    ) -> Result<usize> {
        let (schema, mut rows) = (stream.schema(), 0);
        let text = |(index, batch): (usize, Result<RecordBatch, _>)| async move {
            let batch = batch?;
            let (length, work) = (batch.num_rows(), move || encode(&batch, index == 0));
            let text = if index == 0 || length < PARALLEL_ROWS {
                work()
            } else {
                SpawnedTask::spawn(async move { work() }).await?
            };
            Result::<_>::Ok((length, text?))
        };
        let batches = stream.try_filter(|batch| future::ready(batch.num_rows() > 0));
        let mut texts = batches.enumerate().map(text).buffered(BATCHES_AHEAD);
        while let Some((length, text)) = texts.try_next().await? {
            rows += length;
            self.write(&text)?;
        }
        if rows == 0 {
            self.write(&encode(&RecordBatch::new_empty(schema), true)?)?;
        }
        self.write(end)?;
        self.stdout.flush()?;
        Ok(rows)
    }
}

/// Writes a line to stderr, which may be closed too.
pub fn note(message: impl Display) {
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}

pub fn report(error: impl Display) {
    note(format_args!("Error: {}", with_advice(error)));
}

/// A reader such as `head` may stop early, which is no failure.
pub fn is_closed_pipe(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
