//! Answering for the source table: only when asked, only when close enough, and never when stale.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_synopsis::{Extension, Freshness};

use crate::common::{explain, numbers, run, session, texts};

/// Two components explain `shop`, `product` and `day` fully, and nothing explains `noise`.
const ROWS: &str = "SELECT value % 2 * 10 + value % 3 AS shop, value % 2 * 10 + value % 5 AS product, \
    value % 7 AS day, value % 3 * (value % 5) AS noise, 10 + value % 2 AS price FROM range(21000)";
const FIT: &str = "SELECT * FROM nmf_fit(sales, [shop, product, day], 2, measures => [price], name => 'c')";
const QUERY: &str = "SELECT product, count(*), avg(price) FROM sales WHERE shop = 1 GROUP BY product";

async fn fitted(create: &str) -> SessionContext {
    let ctx = session();
    for sql in [create, FIT, "SET synopsis.max_error = 0.25"] {
        run(&ctx, sql).await;
    }
    ctx
}

async fn in_memory() -> SessionContext {
    fitted(&format!("CREATE TABLE sales AS {ROWS}")).await
}

async fn cube_answers(ctx: &SessionContext, sql: &str) -> bool {
    explain(ctx, sql).await.contains("CubeScan")
}

async fn is_fresh(ctx: &SessionContext) -> bool {
    texts(&run(ctx, "SELECT fresh FROM cubes()").await) == [["true"]]
}

#[tokio::test]
async fn a_cube_answers_only_while_the_setting_is_on() {
    let ctx = in_memory().await;
    assert!(explain(&ctx, QUERY).await.contains("CubeScan: cube=c"));
    let sorted = format!("{QUERY} ORDER BY 1");
    let estimate = texts(&run(&ctx, &sorted).await);
    run(&ctx, "SET synopsis.max_error = 0").await;
    assert!(!explain(&ctx, QUERY).await.to_lowercase().contains("cube"));
    assert_eq!(estimate, texts(&run(&ctx, &sorted).await));
}

#[tokio::test]
async fn rewritten_queries_of_every_shape_equal_the_exact_ones() {
    let ctx = in_memory().await;
    run(&ctx, "CREATE TABLE shops AS SELECT value AS shop, value % 2 AS region FROM range(13)").await;
    run(&ctx, "CREATE VIEW weekend AS SELECT shop AS s, price FROM sales WHERE day > 4").await;
    for sql in [
        "SELECT count(*), sum(price), min(day) FROM sales WHERE day > 9",
        "SELECT count(DISTINCT shop) FROM sales",
        "SELECT DISTINCT shop FROM sales ORDER BY 1",
        "SELECT day FROM sales WHERE day > 2 GROUP BY day ORDER BY 1",
        "SELECT s, sum(price) FROM weekend GROUP BY s ORDER BY s",
        "SELECT region, count(*) FROM sales JOIN shops USING (shop) WHERE day = 1 GROUP BY 1 ORDER BY 1",
        "SELECT shop, day, count(*) FROM sales GROUP BY ROLLUP (shop, day) HAVING shop = 2 ORDER BY 1, 2",
        "SELECT max(n) FROM (SELECT shop, count(*) AS n FROM sales WHERE day = 0 OR product = 3 GROUP BY shop)",
        "SELECT count(*) FROM (SELECT shop, product FROM sales GROUP BY 1, 2 HAVING count(*) > 9)",
    ] {
        run(&ctx, "SET synopsis.max_error = 0.25").await;
        assert!(cube_answers(&ctx, sql).await, "{}", explain(&ctx, sql).await);
        let estimate = texts(&run(&ctx, sql).await);
        run(&ctx, "SET synopsis.max_error = 0").await;
        assert_eq!(estimate, texts(&run(&ctx, sql).await), "{sql}");
    }
}

#[tokio::test]
async fn explain_says_why_a_cube_does_not_answer() {
    let ctx = in_memory().await;
    run(&ctx, "SELECT * FROM nmf_fit(sales, [shop, noise], 1, name => 'rough')").await;
    for (sql, reason) in [
        ("SELECT shop, noise, count(*) FROM sales GROUP BY 1, 2", "rough does not answer: its error"),
        (
            "SELECT shop, noise, count(*) FROM sales GROUP BY 1, 2",
            "c does not answer: it does not have the column noise",
        ),
        ("SELECT count(*) FROM sales WHERE price > 10", "c does not answer: WHERE uses the measure price"),
        ("SELECT corr(day, day) FROM sales", "needs the rows"),
        ("SELECT count(DISTINCT shop) FROM sales WHERE day = 1", "which combinations of shop, day occur"),
        ("SELECT DISTINCT shop, day FROM sales", "which combinations of shop, day occur"),
        ("SELECT noise, sum(price) FROM sales WHERE day > 1 GROUP BY 1", "not have the columns day, price"),
        ("SELECT count(*) FROM sales a JOIN sales b USING (shop, product, day)", "rows with each other"),
        ("SELECT count(*) FROM sales, nmf_fit(sales, [day], 1, name => 'hidden')", "reads another estimate"),
    ] {
        let plan = explain(&ctx, sql).await;
        assert!(plan.contains(reason) && !plan.contains("CubeScan"), "{plan}");
    }
    assert_eq!(numbers(&ctx, "SELECT count(*) FROM cubes()").await, [[2.0]]);
    assert_eq!(
        numbers(&ctx, "SELECT count(*), count_error(1) FROM sales WHERE price > 10").await,
        [[10500.0, 0.0]]
    );
}

#[tokio::test]
async fn a_cube_stands_only_for_all_rows_of_a_table_counted_once() {
    let ctx = session();
    run(&ctx, &format!("CREATE TABLE sales AS {ROWS}")).await;
    run(&ctx, "SET synopsis.max_error = 0.25").await;
    let query = "SELECT day / 2, count(*) FROM sales GROUP BY 1";
    for (arguments, stands) in [
        ("(SELECT day / 2 AS pair FROM sales), [pair]", true),
        ("(SELECT day AS renamed, shop AS day FROM sales), [renamed, day]", true),
        ("(SELECT day / 3 AS pair FROM sales), [pair]", false),
        ("(SELECT shop AS day FROM sales), [day]", false),
        ("(SELECT day FROM sales WHERE shop > 0), [day]", false),
        ("(SELECT day FROM sales LIMIT 9), [day]", false),
        ("(SELECT DISTINCT day FROM sales), [day]", false),
        ("(SELECT day, random() > 0.5 AS coin FROM sales), [day, coin]", false),
        ("sales, [day], weight => price", false),
    ] {
        run(&ctx, &format!("SELECT * FROM nmf_fit({arguments}, M => 1, name => 'c', replace => true)")).await;
        assert_eq!(cube_answers(&ctx, query).await, stands, "{arguments}");
        assert_eq!(numbers(&ctx, &format!("{query} ORDER BY 1")).await[3], [3.0, 3000.0]);
    }
}

#[tokio::test]
async fn a_refit_learns_from_the_table_and_not_from_the_old_cube() {
    let ctx = session();
    run(&ctx, &format!("CREATE TABLE sales AS {ROWS}")).await;
    run(&ctx, "SELECT * FROM nmf_fit(sales, [shop, product], 1, name => 'rough')").await;
    run(&ctx, "SET synopsis.max_error = 1").await;
    run(&ctx, "SELECT * FROM nmf_fit(sales, [shop, product], 2, name => 'c')").await;
    assert_eq!(numbers(&ctx, "SELECT count(*) FROM c WHERE shop = 1 AND product = 11").await, [[0.0]]);
}

/// Checks that the cube answers before `change` and not after it, in a prepared statement too.
async fn assert_goes_stale(ctx: &SessionContext, change: impl Future<Output = ()>) {
    let total = "SELECT sum(price) FROM sales WHERE shop = 1";
    run(ctx, &format!("PREPARE total AS {total}")).await;
    let frame = ctx.sql(total).await.unwrap().into_optimized_plan().unwrap();
    let before = numbers(ctx, "EXECUTE total").await;
    assert!(cube_answers(ctx, total).await && is_fresh(ctx).await);

    change.await;
    assert!(explain(ctx, total).await.contains("c does not answer: it is stale") && !is_fresh(ctx).await);
    let after = numbers(ctx, total).await;
    assert_ne!(after, before);
    assert_eq!(numbers(ctx, "EXECUTE total").await, after);
    let planned = ctx.execute_logical_plan(frame).await.unwrap().collect().await.unwrap();
    assert_eq!(texts(&planned), [[after[0][0].to_string()]]);
}

#[tokio::test]
async fn a_change_to_a_table_in_memory_makes_its_cube_stale() {
    for change in [
        "INSERT INTO sales VALUES (1, 1, 1, 1, 1)",
        "UPDATE sales SET price = 0 WHERE day = 3",
        "DELETE FROM sales WHERE day = 3",
    ] {
        let ctx = in_memory().await;
        assert_goes_stale(&ctx, async { drop(run(&ctx, change).await) }).await;
    }
    let ctx = in_memory().await;
    run(&ctx, &format!("CREATE OR REPLACE TABLE sales AS {ROWS} WHERE value > 0")).await;
    assert!(!cube_answers(&ctx, QUERY).await);
}

#[tokio::test]
async fn a_dropped_cube_answers_no_more() {
    let ctx = in_memory().await;
    let plan = ctx.sql(QUERY).await.unwrap().into_optimized_plan().unwrap();
    run(&ctx, "DROP TABLE c").await;
    let plan = ctx.state().create_physical_plan(&plan).await.unwrap();
    assert!(datafusion_synopsis::estimating_cubes(plan.as_ref()).is_empty());
}

pub async fn write_rows(path: &Path, filter: &str) {
    run(&session(), &format!("COPY ({ROWS} WHERE {filter}) TO '{}'", path.display())).await;
}

#[tokio::test]
async fn an_added_removed_or_rewritten_file_makes_a_cube_stale() {
    for change in ["add", "remove", "rewrite"] {
        let folder = tempfile::tempdir().unwrap();
        let file = |name: &str| folder.path().join(format!("{name}.parquet"));
        write_rows(&file("a"), "value < 10500").await;
        write_rows(&file("b"), "value >= 10500").await;
        let location = folder.path().display();
        let ctx =
            fitted(&format!("CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION '{location}/'")).await;
        assert_goes_stale(&ctx, async {
            match change {
                "add" => write_rows(&file("c"), "value < 100").await,
                "remove" => std::fs::remove_file(file("a")).unwrap(),
                _ => write_rows(&file("a"), "value < 100").await,
            }
        })
        .await;
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_file_that_keeps_its_size_and_time_is_still_found_changed() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("sales.csv");
    let write = |price: u32| {
        std::fs::write(&file, format!("shop,product,day,price\n1,1,1,{price}\n2,2,2,5\n")).unwrap()
    };
    write(3);
    let ctx =
        fitted(&format!("CREATE EXTERNAL TABLE sales STORED AS CSV LOCATION '{}'", file.display())).await;
    assert_goes_stale(&ctx, async {
        let modified = file.metadata().unwrap().modified().unwrap();
        write(4);
        std::fs::File::options().write(true).open(&file).unwrap().set_modified(modified).unwrap();
    })
    .await;
}

#[tokio::test]
async fn max_staleness_spares_files_a_second_check() {
    let folder = tempfile::tempdir().unwrap();
    write_rows(&folder.path().join("a.parquet"), "true").await;
    let ctx = fitted(&format!(
        "CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION '{}/'",
        folder.path().display()
    ))
    .await;
    run(&ctx, "SET synopsis.max_staleness = 3600").await;
    assert!(cube_answers(&ctx, QUERY).await);
    write_rows(&folder.path().join("b.parquet"), "value < 100").await;
    assert!(cube_answers(&ctx, QUERY).await);
    run(&ctx, "SET synopsis.max_staleness = 0").await;
    assert!(!cube_answers(&ctx, QUERY).await);
}

#[tokio::test]
async fn a_saved_cube_finds_its_files_again_but_not_another_reading_of_them() {
    let folder = tempfile::tempdir().unwrap();
    let (data, cube) = (folder.path().join("sales.csv"), folder.path().join("c.cube"));
    write_rows(&data, "true").await;
    let table = format!("CREATE EXTERNAL TABLE sales STORED AS CSV LOCATION '{}'", data.display());
    run(&fitted(&table).await, &format!("SELECT * FROM cube_save(c, '{}')", cube.display())).await;
    for (options, answers) in [("", true), ("OPTIONS ('comment' '2')", false)] {
        let ctx = session();
        run(&ctx, &format!("CREATE EXTERNAL TABLE c STORED AS CUBE LOCATION '{}'", cube.display())).await;
        run(&ctx, &format!("{table} {options}")).await;
        run(&ctx, "SET synopsis.max_error = 0.25").await;
        assert_eq!(cube_answers(&ctx, QUERY).await, answers);
    }
}

/// A host's table, which the extension cannot look into.
#[derive(Debug)]
struct Versioned {
    rows: Arc<dyn TableProvider>,
    version: AtomicU32,
}

#[async_trait]
impl TableProvider for Versioned {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.rows.scan(session, projection, filters, limit).await
    }
}

#[derive(Debug)]
struct Versions;

#[async_trait]
impl Freshness for Versions {
    async fn version(&self, table: &dyn TableProvider) -> Result<Option<String>> {
        Ok(table.downcast_ref::<Versioned>().map(|table| table.version.load(Ordering::SeqCst).to_string()))
    }
}

#[tokio::test]
async fn a_hosts_table_needs_a_freshness_hook() {
    for hooked in [false, true] {
        let ctx = session();
        if hooked {
            Extension::new().with_freshness(Arc::new(Versions)).register(&ctx).unwrap();
        }
        let table = Arc::new(Versioned { rows: ctx.sql(ROWS).await.unwrap().into_view(), version: 0.into() });
        ctx.register_table("sales", table.clone()).unwrap();
        run(&ctx, FIT).await;
        run(&ctx, "SET synopsis.max_error = 0.25").await;
        assert_eq!(cube_answers(&ctx, QUERY).await, hooked);
        table.version.fetch_add(1, Ordering::SeqCst);
        assert!(!cube_answers(&ctx, QUERY).await);
    }
}
