//! What the rule does to plans, and what it must leave alone.

use datafusion::common::ScalarValue;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_synopsis::Extension;

use crate::common::{error_of, explain, run, session, texts};

/// Two components with no shop or product in common.
const SALES: &str = "CREATE TABLE sales AS SELECT value % 2 * 10 + value % 3 AS shop, \
    value % 2 * 10 + value % 5 AS product, value % 7 AS day FROM range(2100)";
const FIT: &str = "SELECT * FROM nmf_fit(sales, [shop, product, day], 2, name => 'c')";

async fn fitted() -> SessionContext {
    let ctx = session();
    run(&ctx, SALES).await;
    run(&ctx, FIT).await;
    ctx
}

#[tokio::test]
async fn explain_shows_the_components_that_a_slice_uses() {
    let ctx = fitted().await;
    let plan = explain(&ctx, "SELECT product, count(*) FROM c WHERE shop = 11 GROUP BY product").await;
    let scan =
        "CubeScan: cube=c, members=[shop: 1 of 6 in 1, product: 10 of 10 in 10], exact=false, components=1/2";
    assert!(plan.contains(scan), "{plan}");
    assert!(!plan.contains("Aggregate") && !plan.contains("Repartition"), "{plan}");
}

#[tokio::test]
async fn members_that_a_query_does_not_tell_apart_are_pooled() {
    let plan = explain(&fitted().await, "SELECT count(*) FROM c WHERE shop = 1 OR day > 2").await;
    assert!(
        plan.contains("members=[shop: 6 of 6 in 2, day: 7 of 7 in 2], exact=false, components=2/2"),
        "{plan}"
    );
}

#[tokio::test]
async fn only_a_large_marginal_leaves_its_grouping_in_the_plan() {
    let ctx = session();
    run(&ctx, "CREATE TABLE t AS SELECT value % 400 AS a, value / 400 AS b FROM range(100000)").await;
    run(&ctx, "SELECT count(*) FROM nmf_fit(t, [a, b], 1, name => 'c')").await;
    for (key, is_large) in [("a < 7 OR coalesce(b, 0) < 7", false), ("coalesce((a * b) % 5, 0)", true)] {
        let query = |table: &str| {
            format!("SELECT {key}, count(*), avg(a) FROM {table} GROUP BY ROLLUP ({key}) ORDER BY 1")
        };
        assert_eq!(explain(&ctx, &query("c")).await.contains("AggregateExec"), is_large, "{key}");
        assert_eq!(texts(&run(&ctx, &query("c")).await), texts(&run(&ctx, &query("t")).await), "{key}");
    }
}

#[tokio::test]
async fn a_lookup_pools_the_members_that_it_does_not_tell_apart() {
    let ctx = session();
    for sql in [
        "CREATE TABLE t AS SELECT nullif(value % 2000, 0) AS product, value * value % 97 AS day FROM range(6000)",
        "SELECT count(*) FROM loglinear_fit(t, [product, day], 'product*day', name => 'c')",
        // Some products have no row, some have two, and one row has no product.
        "CREATE TABLE products AS SELECT nullif(value % 1500, 7) AS id, value % 3 AS category, \
         value % 1500 % 2 AS size, value AS unused FROM range(1700)",
        "CREATE TABLE categories AS SELECT value AS category, value % 2 AS aisle FROM range(3)",
    ] {
        run(&ctx, sql).await;
    }
    for (query, members) in [
        ("SELECT category, day, count(*) FROM {} JOIN products ON product = id", "2000 of 2000 in 7,"),
        ("SELECT category, day, sum(size) FROM {} LEFT JOIN products ON id = product", "2000 of 2000 in 13,"),
        (
            "SELECT size, day, count(*) FROM products, {} WHERE product = id AND product > 999",
            "1000 of 2000 in 3,",
        ),
        (
            "SELECT aisle, day, count(*) FROM {} JOIN products ON product = id JOIN categories USING (category)",
            "in 7,",
        ),
        ("SELECT id, day, count(*) FROM {} JOIN products ON product = id", "in 1499,"),
        (
            "SELECT category, day, count(*) FROM {} JOIN products ON product = id AND product > category",
            "in 2000,",
        ),
    ] {
        let [on_cube, on_table] =
            ["c", "t"].map(|table| query.replace("{}", table) + " GROUP BY 1, 2 ORDER BY 1, 2");
        let plan = explain(&ctx, &on_cube).await;
        assert!(plan.contains(members), "{query}: {}", plan.split("CubeScan").last().unwrap());
        assert_eq!(texts(&run(&ctx, &on_cube).await), texts(&run(&ctx, &on_table).await), "{query}");
    }
}

#[tokio::test]
async fn queries_on_the_table_plan_as_without_the_extension() {
    let (ours, plain) =
        (fitted().await, SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2)));
    run(&plain, SALES).await;
    for sql in [
        "SELECT count(*) FROM sales",
        "SELECT shop, count(*), avg(day) FROM sales WHERE product > 3 GROUP BY ROLLUP (shop)",
        "SELECT DISTINCT shop, product FROM sales",
    ] {
        assert_eq!(explain(&ours, sql).await, explain(&plain, sql).await);
    }
}

#[tokio::test]
async fn parameters_can_be_bound_after_optimizing() {
    let ctx = fitted().await;
    let query = ctx.sql("SELECT count(*) FROM c WHERE shop = $1 AND product = 1").await.unwrap();
    let plan =
        query.into_optimized_plan().unwrap().with_param_values(vec![ScalarValue::from(2_i64)]).unwrap();
    let answer = ctx.execute_logical_plan(plan).await.unwrap().collect().await.unwrap();
    assert_eq!(texts(&answer), [["70"]]);
}

#[tokio::test]
async fn a_read_only_session_fits_but_keeps_nothing() {
    let ctx = fitted().await;
    Extension::new().with_read_only(true).register(&ctx).unwrap();
    datafusion_synopsis::register(&ctx).unwrap();
    run(&ctx, "SELECT * FROM nmf_fit(sales, [shop], 1)").await;
    for call in ["nmf_fit(sales, [shop], 1, name => 'c', replace => true)", "cube_save(c, 'c.cube')"] {
        let error = error_of(&ctx, &format!("SELECT * FROM {call}")).await;
        assert!(error.contains("this session is read-only"), "{error}");
    }
}

#[tokio::test]
async fn registering_twice_keeps_cubes_and_settings() {
    let ctx = fitted().await;
    run(&ctx, "SET synopsis.max_cells = 77").await;
    datafusion_synopsis::register(&ctx).unwrap();
    assert_eq!(texts(&run(&ctx, "SHOW synopsis.max_cells").await)[0][1], "77");
    assert_eq!(texts(&run(&ctx, "SELECT count(*) FROM c").await), [["2100"]]);
}
