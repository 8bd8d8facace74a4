//! `cube_refresh` on files. `tests/slt/update.slt` has tables in memory.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;

use crate::common::{error_of, numbers, run, session, texts};

const FITS: [&str; 3] =
    ["nmf_fit(…, M => 2)", "loglinear_fit(…, formula => 'shop*hour, hour*month')", "cube_fit(…)"];
const BY_MONTH: &str = "SELECT month, count(*), sum(price) FROM {} GROUP BY month ORDER BY month";

/// Each month has one more shop than the last.
async fn write_month(folder: &Path, month: usize, rows: usize) {
    let rows = format!(
        "SELECT value % (2 + {month}) AS shop, value % 5 AS hour, value % 7 AS price FROM range({rows})"
    );
    run(&session(), &format!("COPY ({rows}) TO '{}/month={month}/rows.parquet'", folder.display())).await;
}

async fn declare(ctx: &SessionContext, folder: &Path) {
    run(ctx, &format!("CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION '{}/'", folder.display()))
        .await;
}

async fn fitted(folder: &Path, call: &str) -> SessionContext {
    write_month(folder, 1, 600).await;
    write_month(folder, 2, 600).await;
    let ctx = session();
    declare(&ctx, folder).await;
    drop(count_rows(&ctx));
    let source = "(SELECT * REPLACE (counted(hour) AS hour) FROM sales)";
    let call = call.replace('…', &format!("{source}, [shop, hour, month], measures => [price], name => 'c'"));
    run(&ctx, &format!("SELECT count(*) FROM {call}")).await;
    ctx
}

async fn refresh(ctx: &SessionContext) -> Vec<Vec<String>> {
    texts(&run(ctx, "SELECT facts, fresh FROM cube_refresh(c)").await)
}

/// Declares the function `counted`, which gives its argument, and gives how many values it has seen since last asked.
fn count_rows(ctx: &SessionContext) -> impl Fn() -> usize + use<> {
    let rows = Arc::new(AtomicUsize::new(0));
    let seen = Arc::clone(&rows);
    let count = move |arguments: &[ColumnarValue]| {
        seen.fetch_add(arguments[0].to_array(1)?.len(), Ordering::SeqCst);
        Ok(arguments[0].clone())
    };
    ctx.register_udf(create_udf(
        "counted",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(count),
    ));
    move || rows.swap(0, Ordering::SeqCst)
}

#[tokio::test]
async fn a_refresh_reads_only_the_new_files() {
    for call in FITS {
        let folder = tempfile::tempdir().unwrap();
        let ctx = fitted(folder.path(), call).await;
        write_month(folder.path(), 3, 300).await;
        let rows_read = count_rows(&ctx);
        assert_eq!(refresh(&ctx).await, [["1500", "true"]], "{call}");
        assert_eq!(refresh(&ctx).await, [["1500", "true"]], "{call}");
        assert_eq!(rows_read(), 300, "{call}");

        for query in [BY_MONTH, "SELECT shop, count(*), sum(price) FROM {} GROUP BY shop ORDER BY shop"] {
            assert_eq!(
                numbers(&ctx, &query.replace("{}", "c")).await,
                numbers(&ctx, &query.replace("{}", "sales")).await
            );
        }
    }
}

#[tokio::test]
async fn a_changed_or_removed_file_means_a_refit() {
    let folder = tempfile::tempdir().unwrap();
    let ctx = fitted(folder.path(), FITS[0]).await;
    write_month(folder.path(), 1, 100).await;
    write_month(folder.path(), 3, 10).await;
    assert_eq!(refresh(&ctx).await, [["710", "true"]]);
    fs::remove_dir_all(folder.path().join("month=2")).unwrap();
    assert_eq!(refresh(&ctx).await, [["110", "true"]]);
    assert_eq!(numbers(&ctx, "SELECT components, cells FROM cubes()").await, [[2.0, 50.0]]);
}

#[tokio::test]
async fn a_source_that_mixes_rows_is_never_caught_up_file_by_file() {
    let folder = tempfile::tempdir().unwrap();
    let ctx =
        fitted(folder.path(), "nmf_fit((SELECT DISTINCT hour FROM sales), [hour], 1, name => 'c')").await;
    write_month(folder.path(), 3, 300).await;
    assert_eq!(refresh(&ctx).await, [["5", "true"]]);
}

#[tokio::test]
async fn a_saved_cube_catches_up_once_its_table_is_declared() {
    let (folder, saved) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let file = saved.path().join("c.cube");
    run(&fitted(folder.path(), FITS[1]).await, &format!("SELECT * FROM cube_save(c, '{}')", file.display()))
        .await;
    write_month(folder.path(), 3, 300).await;

    let ctx = session();
    run(&ctx, &format!("CREATE EXTERNAL TABLE c STORED AS CUBE LOCATION '{}'", file.display())).await;
    assert!(error_of(&ctx, "SELECT * FROM cube_refresh(c)").await.contains("FROM sales), must be declared"));
    declare(&ctx, folder.path()).await;
    let rows_read = count_rows(&ctx);
    assert_eq!(refresh(&ctx).await, [["1500", "true"]]);
    assert_eq!(rows_read(), 300);
}
