//! `cube_refresh` on files. `tests/slt/update.slt` has tables in memory.

use std::fs::{self, File};
use std::path::Path;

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
    let call = call.replace('…', "sales, [shop, hour, month], measures => [price], name => 'c'");
    run(&ctx, &format!("SELECT count(*) FROM {call}")).await;
    ctx
}

async fn refresh(ctx: &SessionContext) -> Vec<Vec<String>> {
    texts(&run(ctx, "SELECT facts, fresh FROM cube_refresh(c)").await)
}

/// Makes a file unreadable without changing its size, time or inode, and gives back what undoes that.
fn spoil(path: &Path) -> impl FnOnce() {
    let (bytes, modified) = (fs::read(path).unwrap(), path.metadata().unwrap().modified().unwrap());
    let put = move |bytes: &[u8]| {
        fs::write(path, bytes).unwrap();
        File::options().write(true).open(path).unwrap().set_modified(modified).unwrap();
    };
    put(&vec![0; bytes.len()]);
    move || put(&bytes)
}

#[tokio::test]
async fn a_refresh_reads_only_the_new_files() {
    for call in FITS {
        let folder = tempfile::tempdir().unwrap();
        let ctx = fitted(folder.path(), call).await;
        write_month(folder.path(), 3, 300).await;
        let old_file = folder.path().join("month=1/rows.parquet");
        let restore = spoil(&old_file);
        assert_eq!(refresh(&ctx).await, [["1500", "true"]], "{call}");
        assert_eq!(refresh(&ctx).await, [["1500", "true"]], "{call}");
        restore();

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
    assert!(
        error_of(&ctx, "SELECT * FROM cube_refresh(c)").await.contains("its source, sales, must be declared")
    );
    declare(&ctx, folder.path()).await;
    let old_file = folder.path().join("month=2/rows.parquet");
    let _spoiled = spoil(&old_file);
    assert_eq!(refresh(&ctx).await, [["1500", "true"]]);
}
