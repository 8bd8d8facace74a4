//! Sessions, and results in forms that are easy to compare.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;
use datafusion::prelude::{SessionConfig, SessionContext};

pub fn session() -> SessionContext {
    session_with(SessionConfig::new().with_target_partitions(2))
}

pub fn session_with(config: SessionConfig) -> SessionContext {
    let ctx = SessionContext::new_with_config(config.with_information_schema(true));
    datafusion_synopsis::register(&ctx).unwrap();
    ctx
}

pub async fn try_run(ctx: &SessionContext, sql: &str) -> Result<Vec<RecordBatch>> {
    ctx.sql(sql).await?.collect().await
}

pub async fn run(ctx: &SessionContext, sql: &str) -> Vec<RecordBatch> {
    try_run(ctx, sql).await.unwrap_or_else(|error| panic!("{sql}\nfailed: {error}"))
}

pub async fn error_of(ctx: &SessionContext, sql: &str) -> String {
    try_run(ctx, sql).await.expect_err(sql).to_string()
}

pub async fn explain(ctx: &SessionContext, sql: &str) -> String {
    texts(&run(ctx, &format!("EXPLAIN {sql}")).await).concat().join("\n")
}

/// The result's rows, with each value as a number and NULL as NaN.
pub async fn numbers(ctx: &SessionContext, sql: &str) -> Vec<Vec<f64>> {
    rows_of(&run(ctx, sql).await, |column| {
        let column = cast(column, &DataType::Float64).unwrap();
        column.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN)).collect()
    })
}

/// The rows, with each value as text. Floats are rounded to six decimals.
pub fn texts(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    rows_of(batches, |column| {
        let formatter = ArrayFormatter::try_new(column, &FormatOptions::default().with_null("NULL")).unwrap();
        let text = |row| {
            let text = formatter.value(row).to_string();
            match text.parse::<f64>() {
                Ok(x) if column.data_type().is_floating() => ((x * 1e6).round() / 1e6 + 0.0).to_string(),
                _ if text.is_empty() => "(empty)".to_string(),
                _ => text,
            }
        };
        (0..column.len()).map(text).collect()
    })
}

fn rows_of<T: Clone>(batches: &[RecordBatch], values: impl Fn(&dyn Array) -> Vec<T>) -> Vec<Vec<T>> {
    let rows = |batch: &RecordBatch| {
        let columns: Vec<_> = batch.columns().iter().map(|column| values(column)).collect();
        (0..batch.num_rows()).map(move |row| columns.iter().map(|column| column[row].clone()).collect())
    };
    batches.iter().flat_map(rows).collect()
}
