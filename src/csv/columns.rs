//! Finds a table's columns in a file, and converts their values.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Builder, Int64Builder, StringBuilder, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use itertools::Itertools;

use super::dialect::give;
use super::records::Record;
use super::rows::Reader;
use super::values::{self, Reading};

/// For each of the table's columns, the file's that holds it.
pub(super) fn positions(reader: &Reader, schema: &Schema) -> Result<Vec<Option<usize>>> {
    let Reader { file, layout, dialect, .. } = reader;
    let find = |names: &[&str]| names.iter().map(|name| layout.position(name, names)).collect_vec();
    let names = schema.fields().iter().map(|field| field.name().as_str()).collect_vec();
    let in_order =
        (0..names.len()).map(|column| Some(column).filter(|_| column < layout.names.len())).collect_vec();
    let has_as_many = (layout.names.len()..names.len()).is_empty() || dialect.truncated_rows;
    let has_as_many =
        has_as_many && (names.len()..layout.names.len()).all(|extra| layout.unnamed.contains(&extra));

    let header_names = dialect.header_names.iter().flatten().map(String::as_str).collect_vec();
    let found =
        [find(&header_names), find(&names)].into_iter().max_by_key(|found| found.iter().flatten().count());
    let found = found.unwrap_or_default();
    let unknown =
        (0..layout.names.len()).find(|own| !found.contains(&Some(*own)) && !layout.unnamed.contains(own));
    let (Some(lacking), Some(unknown)) = (found.iter().position(Option::is_none), unknown) else {
        return Ok(found);
    };

    // A declaration may rename the columns, as long as it moves none that it does not rename.
    let may_rename = dialect.header_names.as_ref().is_some_and(Vec::is_empty) || !dialect.has_header;
    if may_rename
        && has_as_many
        && found.iter().zip(&in_order).all(|(found, own)| found.is_none() || found == own)
    {
        return Ok(in_order);
    }
    exec_err!(
        "{file} has no column {}, but has {}, which the table lacks. Give the table the columns of its files",
        names[lacking],
        layout.names[unknown]
    )
}

/// What the file's header calls each of the declared columns.
pub(super) fn header_names(reader: &Reader, declared: &Schema) -> Result<Vec<String>> {
    let name = |(position, field): (Option<usize>, &FieldRef)| {
        position.map_or(field.name(), |position| &reader.layout.names[position]).clone()
    };
    Ok(positions(reader, declared)?.into_iter().zip(declared.fields()).map(name).collect())
}

/// The commonest types are parsed as they come. Arrow casts the text of the others.
enum Builder {
    Whole(Int64Builder),
    Real(Float64Builder),
    Text(StringBuilder),
}

pub(super) struct Column {
    field: FieldRef,
    position: usize,
    is_text: bool,
    builder: Builder,
}

impl Column {
    pub fn new(field: FieldRef, position: Option<usize>) -> Self {
        let builder = match field.data_type() {
            DataType::Int64 => Builder::Whole(Int64Builder::new()),
            DataType::Float64 => Builder::Real(Float64Builder::new()),
            _ => Builder::Text(StringBuilder::new()),
        };
        let is_text = match field.data_type() {
            DataType::Dictionary(_, values) => values.is_string(),
            other => other.is_string(),
        };
        Self { field, position: position.unwrap_or(usize::MAX), is_text, builder }
    }

    pub fn push(&mut self, reader: &Reader, row: &Record) -> Result<(), String> {
        let Some(value) = reader.value(row, self.position, self.is_text) else {
            match &mut self.builder {
                Builder::Whole(builder) => builder.append_null(),
                Builder::Real(builder) => builder.append_null(),
                Builder::Text(builder) => builder.append_null(),
            }
            return Ok(());
        };
        let field = &self.field;
        let is_plain = !values::is_code(value);
        match &mut self.builder {
            Builder::Text(builder) if self.is_text => builder.append_value(value),
            Builder::Text(builder) => builder.append_value(respell(value, field, reader)?),
            Builder::Whole(builder) => builder.append_value(match value.parse() {
                Ok(whole) if is_plain => whole,
                _ => respell(value, field, reader)?.parse().map_err(|_| misfit(value, field, reader))?,
            }),
            Builder::Real(builder) => builder.append_value(match value.parse() {
                Ok(real) if is_plain && reader.layout.has_decimal_point == Some(true) => real,
                _ => respell(value, field, reader)?.parse().map_err(|_| misfit(value, field, reader))?,
            }),
        }
        Ok(())
    }

    pub fn finish(&mut self, file: &str) -> Result<ArrayRef> {
        let text = match &mut self.builder {
            Builder::Whole(builder) => return Ok(Arc::new(builder.finish())),
            Builder::Real(builder) => return Ok(Arc::new(builder.finish())),
            Builder::Text(builder) => builder.finish(),
        };
        if self.field.data_type().is_null() {
            return Ok(new_null_array(&DataType::Null, arrow::array::Array::len(&text)));
        }
        cast_with_options(
            &text,
            self.field.data_type(),
            &CastOptions { safe: false, ..CastOptions::default() },
        )
        .map_err(|error| exec_datafusion_err!("{file}, column {}: {error}", self.field.name()))
    }
}

/// The value as Arrow reads it. A type that was only inferred must not cut anything off.
fn respell<'a>(value: &'a str, field: &FieldRef, reader: &Reader) -> Result<Cow<'a, str>, String> {
    let is_inferred = reader.dialect.header_names.is_none();
    let (reading, options) = match field.data_type() {
        DataType::Null => (Reading::Neither, ""),
        number if number.is_numeric() && is_inferred && values::is_code(value) => (Reading::Neither, ""),
        number if number.is_numeric() => {
            (values::number(value).given(reader.layout.has_decimal_point), "'decimal' '.') or ('decimal' ','")
        }
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => (
            values::moment(value).given(reader.dialect.day_first),
            "'date_order' 'dmy') or ('date_order' 'mdy'",
        ),
        _ => return Ok(value.into()),
    };
    if let Reading::Either(first, second) = &reading {
        let (name, remedy) = (field.name(), give(options));
        return Err(format!(
            "{value:?} in the column {name} may be {first} or {second}. To say which, {remedy}"
        ));
    }
    let most_digits = match field.data_type() {
        DataType::Date32 => None,
        DataType::Timestamp(TimeUnit::Second, _) => Some(0),
        DataType::Timestamp(TimeUnit::Millisecond, _) => Some(3),
        DataType::Timestamp(TimeUnit::Microsecond, _) => Some(6),
        _ => Some(usize::MAX),
    };
    match reading.value() {
        Some(plain) if !is_inferred || values::second_digits(&plain) <= most_digits => Ok(plain),
        // Arrow knows further spellings, such as 20240131.
        None if !is_inferred && field.data_type().is_temporal() => Ok(value.into()),
        _ => Err(misfit(value, field, reader)),
    }
}

fn misfit(value: &str, field: &FieldRef, reader: &Reader) -> String {
    let cause = format!(
        "{} does not fit the column {}, which is {}",
        values::quoted(value),
        field.name(),
        field.data_type()
    );
    match reader.dialect.header_names {
        Some(_) => cause,
        None => format!(
            "{cause} by its first rows. Declare the columns, or {}",
            give("'schema_infer_max_rec' '1000000000'")
        ),
    }
}
