//! Prints results on stdout, and everything else on stderr.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, BufWriter, Stdout, Write};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use arrow::json::writer::{JsonArray, JsonFormat, LineDelimited};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow::util::pretty::pretty_format_batches_with_options;
use arrow::{csv, json};
use clap::ValueEnum;
use futures::TryStreamExt;
use indicatif::ProgressBar;

use crate::Result;
use crate::engine::Answer;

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
    timing: bool,
    stdout: BufWriter<Stdout>,
    /// A table shows no more rows than this.
    pub max_rows: usize,
    /// Steps aside while anything is printed.
    pub progress: Option<ProgressBar>,
}

impl Output {
    pub fn new(format: Format, timing: bool) -> Self {
        let timing = timing || format == Format::Table;
        Self {
            format,
            timing,
            stdout: BufWriter::with_capacity(1 << 16, io::stdout()),
            max_rows: usize::MAX,
            progress: None,
        }
    }

    pub fn text(&mut self, text: &str) -> Result<()> {
        self.write(format!("{text}\n").as_bytes())?;
        Ok(self.stdout.flush()?)
    }

    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        match &self.progress {
            Some(bar) if !text.is_empty() => {
                bar.suspend(|| self.stdout.write_all(text).and_then(|()| self.stdout.flush()))
            }
            _ => self.stdout.write_all(text),
        }
    }

    fn note(&self, message: impl Display) {
        match &self.progress {
            Some(bar) => bar.suspend(|| note(message)),
            None => note(message),
        }
    }

    /// Runs the statement to its end.
    pub async fn print(&mut self, Answer { mut stream, estimators }: Answer, start: Instant) -> Result<()> {
        let schema = stream.schema();
        let has_columns = !schema.fields().is_empty();
        let mut sink: Box<dyn Sink> = match self.format {
            _ if !has_columns => Box::new(io::sink()),
            Format::Table => Box::new(Table { schema, batches: vec![], room: self.max_rows }),
            Format::Csv => Box::new(Csv { schema, started: false }),
            Format::Json => Box::new(Json::<JsonArray>::new(b"\n")),
            Format::Ndjson => Box::new(Json::<LineDelimited>::new(b"")),
        };
        // Arrow's writers lose the kind of an I/O error, so they write here, and a closed pipe stays recognizable.
        let mut text = vec![];
        let mut rows = 0;
        while let Some(batch) = stream.try_next().await? {
            if batch.num_rows() > 0 {
                rows += batch.num_rows();
                sink.write(batch, &mut text)?;
                self.write(&text)?;
                text.clear();
            }
        }
        sink.finish(&mut text)?;
        self.write(&text)?;
        self.stdout.flush()?;

        if self.format == Format::Table && !estimators.is_empty() {
            self.note(format_args!("Estimated by the cube {}.", estimators.join(" and the cube ")));
        }
        if self.timing {
            let count = match rows {
                _ if !has_columns => "Done".to_string(),
                1 => "1 row".to_string(),
                _ if self.format == Format::Table && rows > self.max_rows => {
                    format!("{} of {rows} rows", self.max_rows)
                }
                _ => format!("{rows} rows"),
            };
            self.note(format_args!("{count} in {:.3} ms", start.elapsed().as_secs_f64() * 1e3));
        }
        Ok(())
    }
}

/// Turns one result into text.
trait Sink {
    fn write(&mut self, batch: RecordBatch, text: &mut Vec<u8>) -> Result<()>;
    fn finish(&mut self, text: &mut Vec<u8>) -> Result<()>;
}

impl Sink for io::Sink {
    fn write(&mut self, _: RecordBatch, _: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }
}

struct Table {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    room: usize,
}

impl Sink for Table {
    fn write(&mut self, batch: RecordBatch, _: &mut Vec<u8>) -> Result<()> {
        let rows = batch.num_rows().min(self.room);
        self.room -= rows;
        self.batches.extend((rows > 0).then(|| batch.slice(0, rows)));
        Ok(())
    }

    fn finish(&mut self, text: &mut Vec<u8>) -> Result<()> {
        self.batches.push(RecordBatch::new_empty(Arc::clone(&self.schema)));
        let options = FormatOptions::default().with_null("NULL");
        Ok(writeln!(text, "{}", pretty_format_batches_with_options(&self.batches, &options)?)?)
    }
}

struct Csv {
    schema: SchemaRef,
    started: bool,
}

impl Sink for Csv {
    fn write(&mut self, batch: RecordBatch, text: &mut Vec<u8>) -> Result<()> {
        let flat = |column: &ArrayRef| -> Result<ArrayRef> {
            if !column.data_type().is_nested() {
                return Ok(Arc::clone(column));
            }
            let formatter = ArrayFormatter::try_new(column, &FormatOptions::default())?;
            Ok(Arc::new(StringArray::from_iter_values(
                (0..column.len()).map(|row| formatter.value(row).to_string()),
            )))
        };
        let names = self.schema.fields().iter().map(|field| field.name());
        let columns = batch.columns().iter().map(flat).collect::<Result<Vec<_>>>()?;
        let batch = RecordBatch::try_from_iter(names.zip(columns))?;
        csv::WriterBuilder::new().with_header(!self.started).build(text).write(&batch)?;
        self.started = true;
        Ok(())
    }

    fn finish(&mut self, text: &mut Vec<u8>) -> Result<()> {
        if self.started { Ok(()) } else { self.write(RecordBatch::new_empty(Arc::clone(&self.schema)), text) }
    }
}

struct Json<F: JsonFormat> {
    writer: json::Writer<Vec<u8>, F>,
    end: &'static [u8],
}

impl<F: JsonFormat> Json<F> {
    fn new(end: &'static [u8]) -> Self {
        Self { writer: json::WriterBuilder::new().with_explicit_nulls(true).build(vec![]), end }
    }
}

impl<F: JsonFormat> Sink for Json<F> {
    fn write(&mut self, batch: RecordBatch, text: &mut Vec<u8>) -> Result<()> {
        self.writer.write(&batch)?;
        text.append(self.writer.get_mut());
        Ok(())
    }

    fn finish(&mut self, text: &mut Vec<u8>) -> Result<()> {
        self.writer.finish()?;
        text.append(self.writer.get_mut());
        text.extend(self.end);
        Ok(())
    }
}

/// Writes a line to stderr, which may be closed too.
pub fn note(message: impl Display) {
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}

pub fn report(error: impl Display) {
    note(format_args!("Error: {error}"));
}

/// A reader such as `head` may stop early, which is no failure.
pub fn is_closed_pipe(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
