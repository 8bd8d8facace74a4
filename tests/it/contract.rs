//! `max_error` bounds the rows that a statement returns, whatever lies between them and the estimate.

use std::collections::BTreeMap;

use datafusion::prelude::SessionContext;

use crate::common::{explain, run, session, texts};

const MAX_ERROR: f64 = 0.2;
/// Shops differ in size, and are independent of days and products but for noise.
const SALES: &str = "CREATE TABLE sales AS SELECT CAST(sqrt(h % 36) AS BIGINT) AS shop, h / 36 % 4 AS day, \
    h / 144 % 3 AS product, 10 + h / 432 % 5 AS price \
    FROM (SELECT (value * value % 1000003 * 48271 + value) % 2147483647 AS h FROM range(120000))";
const BY_SHOP: &str =
    "SELECT shop, count(*) AS n, sum(price) AS total FROM sales WHERE day = 1 GROUP BY shop";

async fn fitted() -> (SessionContext, SessionContext) {
    let exact = session();
    run(&exact, SALES).await;
    run(&exact, "CREATE TABLE shops AS SELECT value AS shop, value % 2 AS region FROM range(8)").await;
    run(&exact, "SELECT * FROM nmf_fit(sales, [shop, day, product], 1, measures => [price], name => 'c')")
        .await;
    let estimating = SessionContext::new_with_state(exact.state());
    run(&estimating, &format!("SET synopsis.max_error = {MAX_ERROR}")).await;
    (exact, estimating)
}

/// The last column of each row, by the others.
async fn values(ctx: &SessionContext, sql: &str) -> BTreeMap<Vec<String>, f64> {
    let value = |mut row: Vec<String>| (row.pop().unwrap().parse().unwrap_or(0.0), row);
    texts(&run(ctx, sql).await).into_iter().map(value).map(|(value, key)| (key, value)).collect()
}

#[tokio::test]
async fn the_bound_is_carried_through_each_operator() {
    let (exact, estimating) = fitted().await;
    for above in [
        "SELECT shop, total * 1.0 / n FROM #",
        "SELECT shop, round(coalesce(total, 0) / nullif(n, 0) + 0.5, 1) FROM #",
        "SELECT shop, CASE WHEN n > 10 THEN n ELSE 0 END FROM #",
        "SELECT shop, n FROM # WHERE n > 1600",
        "SELECT shop, n FROM # ORDER BY n LIMIT 1",
        "SELECT shop, n FROM # ORDER BY shop DESC LIMIT 2 OFFSET 1",
        "SELECT shop, n * 100.0 / sum(n) OVER () FROM #",
        "SELECT shop, sum(n) OVER (ORDER BY shop) FROM #",
        "SELECT shop, lag(n) OVER (ORDER BY shop) FROM #",
        "SELECT shop, n FROM (SELECT *, row_number() OVER (ORDER BY n) AS place FROM #) WHERE place = 1",
        "SELECT shop, n * 1.0 / (SELECT count(*) FROM sales) FROM #",
        "SELECT region, sum(n) FROM # JOIN shops USING (shop) GROUP BY region",
        "SELECT shops.shop, n FROM shops LEFT JOIN # USING (shop)",
        "SELECT shop, n FROM # UNION ALL SELECT 9, count(*) FROM sales WHERE day = 2 AND product = 0",
        "SELECT count(*) FROM #",
        "SELECT avg(n) FROM #",
    ] {
        let sql = above.replace('#', &format!("({BY_SHOP}) AS r"));
        let plan = explain(&estimating, &sql).await;
        assert!(plan.contains("CubeScan: cube=c, error="), "{above}\n{plan}");
        let (mut answer, truth) = (values(&estimating, &sql).await, values(&exact, &sql).await);
        let missed: f64 =
            truth.iter().map(|(key, value)| (answer.remove(key).unwrap_or(0.0) - value).abs()).sum();
        let error = (missed + answer.values().map(|x| x.abs()).sum::<f64>())
            / truth.values().map(|x| x.abs()).sum::<f64>();
        assert!(error <= MAX_ERROR, "{above}: {error}");
    }
}

#[tokio::test]
async fn the_table_answers_where_the_result_is_in_doubt() {
    let (exact, estimating) = fitted().await;
    let by_day = "SELECT day, count(*) AS n, count(*) FILTER (WHERE product = 0) AS first, \
        count(*) FILTER (WHERE product = 1) AS second FROM sales WHERE shop = 3 GROUP BY day";
    for (above, reason) in [
        ("SELECT day, first - second FROM #", "its error"),
        ("SELECT day, n FROM # ORDER BY n DESC LIMIT 1", "its error"),
        ("SELECT day, n FROM # WHERE n > 5833", "its error"),
        ("SELECT day, n FROM # WHERE n > 1000000", "the whole result in doubt"),
        ("SELECT day, n * 1.0 / lag(n) OVER (ORDER BY day) - 1 FROM #", "its error"),
        ("SELECT n, count(*) FROM # GROUP BY n", "carried through GROUP BY"),
        ("SELECT median(n) FROM #", "carried through median()"),
        ("SELECT day, (n - 1) % 7 FROM #", "carried through ((n - 1) % 7)"),
        ("SELECT count(*) FROM shops WHERE shop + 5833 IN (SELECT n FROM #)", "carried through IN"),
    ] {
        let sql = above.replace('#', &format!("({by_day}) AS r"));
        let plan = explain(&estimating, &sql).await;
        assert!(plan.contains(reason) && !plan.contains("CubeScan"), "{above}\n{plan}");
        assert_eq!(values(&estimating, &sql).await, values(&exact, &sql).await, "{above}");
    }
}

#[tokio::test]
async fn the_fallback_is_the_plan_that_datafusion_would_have_run() {
    let (exact, estimating) = fitted().await;
    let operators = |plan: String| {
        let lines = plan.split("physical_plan").last().unwrap().lines().map(|line| line.trim().to_string());
        lines.filter(|line| !line.is_empty() && !line.starts_with("ExactAnswer")).collect::<Vec<_>>()
    };
    for sql in [
        "SELECT day, sum(price) FROM sales JOIN shops USING (shop) WHERE region = 1 AND (price < 12 OR day = 1) GROUP BY day",
        "SELECT shop, corr(price, day) AS m FROM sales WHERE price > (SELECT min(region) FROM shops) GROUP BY 1 ORDER BY m LIMIT 2",
    ] {
        assert_eq!(operators(explain(&estimating, sql).await), operators(explain(&exact, sql).await));
    }
}
