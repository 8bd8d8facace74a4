//! Infers a table's columns from the first rows of each of its files.

use std::sync::Arc;

use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::{ObjectMeta, ObjectStore};

use super::columns;
use super::dialect::{Dialect, give};
use super::records::Record;
use super::rows::{Reader, Rows};
use super::values::{self, Evidence, Reading};
use crate::util::warnings::Warnings;

/// Files after the first share the sample, but each gives at least this many rows.
const FEWEST_ROWS: usize = 100;
/// A sorted file may have many rows before a day past the 12th shows the order of its dates.
const MOST_ROWS_FOR_DATE_ORDER: usize = 1_000_000;
/// A number with one of these is text, but deserves the warning.
const UNITS: [char; 6] = ['$', '€', '£', '¥', '%', ' '];

/// A column takes the greatest of its values' kinds, if they are all of one family.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    #[default]
    Missing,
    Boolean,
    Whole,
    Real,
    /// With the digits of a second, if it has a time.
    Moment(Option<usize>),
    /// Digits that are no quantity.
    Code,
    Text,
}

impl Kind {
    fn with(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Missing, kind) | (Self::Whole, kind @ Self::Real) | (_, kind @ Self::Code) => kind,
            (Self::Moment(_), kind @ Self::Moment(_)) => kind,
            (low, high) if low == high => high,
            _ => Self::Text,
        }
    }
}

#[derive(Clone, Default)]
struct Column {
    kind: Kind,
    numbers_and_dates: usize,
    words: usize,
    /// The first of the words, and where it is.
    example: Option<String>,
    has_na: bool,
}

impl Column {
    fn data_type(&self, has_seen_all: bool) -> DataType {
        match self.kind {
            Kind::Missing if has_seen_all && !self.has_na => DataType::Null,
            Kind::Boolean => DataType::Boolean,
            Kind::Whole => DataType::Int64,
            Kind::Real => DataType::Float64,
            Kind::Moment(None) => DataType::Date32,
            Kind::Moment(Some(0)) => DataType::Timestamp(TimeUnit::Second, None),
            Kind::Moment(Some(1..=3)) => DataType::Timestamp(TimeUnit::Millisecond, None),
            Kind::Moment(Some(4..=6)) => DataType::Timestamp(TimeUnit::Microsecond, None),
            Kind::Moment(Some(_)) => DataType::Timestamp(TimeUnit::Nanosecond, None),
            Kind::Missing | Kind::Code | Kind::Text => DataType::Utf8,
        }
    }

    fn merge(&mut self, other: Self) {
        self.kind = self.kind.with(other.kind);
        self.numbers_and_dates += other.numbers_and_dates;
        self.words += other.words;
        self.example = self.example.take().or(other.example);
        self.has_na |= other.has_na;
    }
}

/// What the first rows of one file show.
#[derive(Default)]
struct Sample {
    columns: Vec<Column>,
    date_order: Evidence,
    has_line_breaks: bool,
    is_whole_file: bool,
}

impl Sample {
    async fn of(
        store: &Arc<dyn ObjectStore>,
        file: &ObjectMeta,
        dialect: &Dialect,
        size: usize,
    ) -> Result<(Reader, Self)> {
        let mut rows = Rows::open(Arc::clone(store), file, None, dialect).await?;
        let columns = vec![Column::default(); rows.reader.layout.names.len()];
        let (mut sample, mut seen) = (Self { columns, ..Self::default() }, 0);
        let read = rows.visit(|reader, row| {
            sample.add(reader, row);
            seen += 1;
            let Evidence { first, second, is_needed } = sample.date_order;
            let is_in_doubt = is_needed && !first && !second && dialect.day_first.is_none();
            Ok(seen < size || (is_in_doubt && seen < MOST_ROWS_FOR_DATE_ORDER))
        });
        sample.is_whole_file = !read.await?;
        Ok((rows.reader, sample))
    }

    fn add(&mut self, reader: &Reader, row: &Record) {
        self.has_line_breaks |= row.text.contains(['\n', '\r']);
        for (index, column) in self.columns.iter_mut().enumerate() {
            let Some(value) = reader.value(row, index, false) else {
                column.has_na |= reader.value(row, index, true) == Some("NA");
                continue;
            };
            // A column that starts with many words is text, and needs no warning.
            if column.kind == Kind::Text && column.words > FEWEST_ROWS + 3 * column.numbers_and_dates {
                continue;
            }
            let kind = kind_of(value, reader, &mut self.date_order);
            column.kind = column.kind.with(kind);
            match kind {
                Kind::Whole | Kind::Real | Kind::Moment(_) => column.numbers_and_dates += 1,
                Kind::Text if value.trim_matches(UNITS).parse::<f64>().is_ok() => {
                    column.numbers_and_dates += 1
                }
                _ => column.words += 1,
            }
            if kind == Kind::Text && column.example.is_none() {
                column.example =
                    Some(format!("{} ({})", values::quoted(value), row.place.describe(&reader.file)));
            }
        }
    }
}

/// A value that could be read in two ways counts for its kind. The scan that needs it asks which is meant.
fn kind_of(value: &str, reader: &Reader, date_order: &mut Evidence) -> Kind {
    let spelling = |reading| match reading {
        Reading::Either(first, second) => Some(if first.contains('.') { first } else { second }.into()),
        reading => Reading::value(reading),
    };
    if let Some(number) = spelling(values::number(value).given(reader.layout.has_decimal_point)) {
        return match number.parse::<i64>() {
            _ if values::is_code(value) => Kind::Code,
            Ok(_) => Kind::Whole,
            Err(_) if number.bytes().skip(1).all(|byte| byte.is_ascii_digit()) && number.len() > 18 => {
                Kind::Code
            }
            Err(_) => Kind::Real,
        };
    }
    if value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false") {
        return Kind::Boolean;
    }
    let moment = values::moment(value);
    date_order.add(&moment);
    match spelling(moment).filter(|moment| string_to_datetime(&chrono::Utc, moment).is_ok()) {
        Some(moment) => Kind::Moment(values::second_digits(&moment)),
        None => Kind::Text,
    }
}

/// Gives the table's columns, and completes the dialect with what the rows show.
pub(super) async fn settle(
    dialect: &mut Dialect,
    declared: Option<SchemaRef>,
    session: &dyn Session,
    store: &Arc<dyn ObjectStore>,
    files: &[ObjectMeta],
) -> Result<SchemaRef> {
    dialect.header_names = declared.as_ref().map(|_| vec![]);
    let share = dialect.sampled_rows.min(FEWEST_ROWS.max(dialect.sampled_rows / files.len().max(1)));
    let sizes = [dialect.sampled_rows].into_iter().chain(std::iter::repeat(share));
    let reads =
        files.iter().zip(sizes).map(|(file, size)| Sample::of(store, file, dialect, size)).collect_vec();
    let concurrency = session.config_options().execution.meta_fetch_concurrency.into();
    let mut samples: Vec<_> = stream::iter(reads).buffered(concurrency).try_collect().await?;
    samples.retain(|(reader, _)| !reader.layout.names.is_empty());

    let any = |test: fn(&Sample) -> bool| samples.iter().any(|(_, sample)| test(sample));
    let (first, second) = (any(|sample| sample.date_order.first), any(|sample| sample.date_order.second));
    dialect.day_first = dialect.day_first.or(Evidence { first, second, is_needed: true }.is_first());
    dialect.newlines_in_values |= any(|sample| sample.has_line_breaks);
    if let Some(declared) = declared {
        dialect.header_names = Some(match samples.first() {
            Some((reader, _)) => columns::header_names(reader, &declared)?,
            None => vec![],
        });
        return Ok(declared);
    }

    let has_seen_all = !any(|sample| !sample.is_whole_file);
    let columns = union_by_name(samples, session)?;
    warn_of_text(&columns, session);
    let field = |(name, column): (String, Column)| {
        Field::new(
            name,
            if dialect.sampled_rows == 0 { DataType::Utf8 } else { column.data_type(has_seen_all) },
            true,
        )
    };
    Ok(Arc::new(Schema::new(columns.into_iter().map(field).collect_vec())))
}

fn union_by_name(samples: Vec<(Reader, Sample)>, session: &dyn Session) -> Result<Vec<(String, Column)>> {
    let mut all: Vec<(String, Column)> = vec![];
    for (Reader { file, layout, .. }, sample) in samples {
        let names = all.iter().map(|(name, _)| name.as_str()).collect_vec();
        let positions = names.iter().map(|name| layout.position(name, &names)).collect_vec();
        if !all.is_empty() && positions.iter().all(Option::is_none) {
            return plan_err!(
                "{file} has none of the columns of the files before it. Does it lack a header?"
            );
        }
        let lacking = positions.iter().position(Option::is_none).map(|column| names[column].to_string());
        for (index, (name, column)) in layout.names.into_iter().zip(sample.columns).enumerate() {
            if let Some(known) = positions.iter().position(|position| *position == Some(index)) {
                all[known].1.merge(column);
            } else if column.kind != Kind::Missing || !layout.unnamed.contains(&index) {
                if let Some(lacking) = &lacking {
                    let effect = "They are read as two columns, each NULL where a file lacks it";
                    Warnings::add(
                        session,
                        format!("{file} has a column {name}, and none called {lacking}. {effect}"),
                    );
                }
                all.push((name, column));
            }
        }
    }
    Ok(all)
}

fn warn_of_text(columns: &[(String, Column)], session: &dyn Session) {
    let numbers_have_na =
        columns.iter().any(|(_, column)| column.has_na && column.numbers_and_dates > column.words);
    for (name, column) in columns.iter().filter(|(_, column)| column.kind == Kind::Text) {
        if let Some(example) =
            column.example.as_ref().filter(|_| 3 * column.numbers_and_dates >= column.words)
        {
            Warnings::add(
                session,
                format!("the column {name} has numbers or dates, but is text because of {example}"),
            );
        } else if column.has_na && numbers_have_na {
            let remedy = give("'null_regex' '^NA$'");
            Warnings::add(
                session,
                format!("NA is read as a word in the column {name}. If it is a missing value, {remedy}"),
            );
        }
    }
}
