//! Fits through SQL: the same at any parallelism, on cubes of any size, and polite to the runtime.

use std::time::Duration;

use datafusion::prelude::SessionConfig;
use itertools::Itertools;

use crate::common::{error_of, numbers, run, session, session_with, texts};

#[tokio::test]
async fn a_model_does_not_depend_on_partitions_batches_or_row_order() {
    let mut profiles = vec![];
    for (partitions, batch_size, order) in [(1, 8192, "value"), (5, 17, "value DESC"), (3, 100, "value % 13")]
    {
        let ctx =
            session_with(SessionConfig::new().with_target_partitions(partitions).with_batch_size(batch_size));
        let columns = "value * value % 11 AS a, 'm' || (value * value % 11 + value % 3) AS b, value % 4 AS c";
        run(&ctx, &format!("CREATE TABLE t AS SELECT {columns} FROM range(3000) ORDER BY {order}")).await;
        profiles.push(numbers(&ctx, "SELECT weight, probability FROM nmf_fit(t, [a, b, c], 4)").await);
    }
    assert!(profiles.iter().all_equal());
}

#[tokio::test]
async fn a_cube_of_astronomically_many_cells_costs_only_its_facts() {
    let ctx = session();
    let columns = (0..40).map(|d| format!("(value * {} + value / 10) % 10 AS d{d}", d + 1)).join(", ");
    let names = (0..40).map(|d| format!("d{d}")).join(", ");
    run(
        &ctx,
        &format!("SELECT * FROM nmf_fit((SELECT {columns} FROM range(200)), [{names}], 2, name => 'c')"),
    )
    .await;

    assert_eq!(numbers(&ctx, "SELECT round(log10(cells)), facts FROM cubes()").await, [[40.0, 200.0]]);
    assert_eq!(numbers(&ctx, "SELECT count(*) FROM c WHERE d7 = 3").await, [[20.0]]);
    assert_eq!(numbers(&ctx, "SELECT estimate FROM cube_cells(c) LIMIT 3").await.len(), 3);
    for sql in
        ["SELECT count(*) FROM cube_cells(c)".to_string(), format!("SELECT count(*) FROM c GROUP BY {names}")]
    {
        let error = error_of(&ctx, &sql).await;
        assert!(error.contains("raise synopsis.max_cells"), "{error}");
    }
}

#[tokio::test]
async fn a_large_answer_streams_whole() {
    let ctx = session();
    let table = "(SELECT value % 900 AS a, value / 2 % 700 AS b FROM range(1800))";
    run(&ctx, &format!("SELECT count(*) FROM nmf_fit({table}, [a, b], 1, name => 'c')")).await;
    let cells = "SELECT count(*), count(DISTINCT a * 1000 + b), round(sum(estimate), 6) FROM cube_cells(c)";
    assert_eq!(numbers(&ctx, cells).await, [[630_000.0, 630_000.0, 1800.0]]);
}

#[tokio::test]
async fn an_update_is_held_to_max_parameters_and_not_to_max_cells() {
    let ctx = session();
    let update = "SELECT facts FROM cube_update(c, (SELECT 1 AS a, 1 AS b))";
    run(&ctx, "SELECT count(*) FROM nmf_fit((SELECT value % 10 AS a, value % 7 AS b FROM range(6000)), [a, b], 4, name => 'c')").await;
    run(&ctx, "SET synopsis.max_cells = 60").await;
    assert_eq!(numbers(&ctx, update).await, [[6001.0]]);
    run(&ctx, "SET synopsis.max_parameters = 60").await;
    assert!(error_of(&ctx, update).await.contains("raise synopsis.max_parameters"));
}

/// The runtime has one thread, so the timer fires only if the fit leaves that thread free. The
/// runtime then waits for the fit's own thread, which would run for hours unless it were cancelled.
#[tokio::test]
async fn a_fit_leaves_the_runtime_free_and_stops_when_dropped() {
    let ctx = session();
    let table = "(SELECT value % 97 AS a, value * value % 101 AS b, value % 7 AS c FROM range(5000))";
    let endless = format!(
        "SELECT * FROM nmf_fit({table}, [a, b, c], 200, restarts => 100000, tolerance => 0, name => 'c')"
    );
    assert!(tokio::time::timeout(Duration::from_millis(700), run(&ctx, &endless)).await.is_err());
    assert_eq!(numbers(&ctx, "SELECT count(*) FROM cubes()").await, [[0.0]]);
}

/// A low `max_cells` sends a small table the way of one whose cells are too many to hold.
#[tokio::test]
async fn a_table_of_too_many_cells_is_fitted_from_a_sample_and_counted_whole() {
    let columns = "'shop ' || (value * value % 7) AS shop, CASE WHEN value = 777 THEN 'rare' ELSE 'usual' END AS kind, \
         to_timestamp(1e9 + value * 601) AS at, value * value % 1009 AS x, \
         CASE WHEN value <> 19999 THEN value * value % 1009 + value * 7919 % 101 END AS y";
    let mut models = vec![];
    for (partitions, batch_size, order) in [(1, 8192, "value"), (3, 700, "value % 13")] {
        let ctx =
            session_with(SessionConfig::new().with_target_partitions(partitions).with_batch_size(batch_size));
        run(&ctx, &format!("CREATE TABLE t AS SELECT {columns} FROM range(20000) ORDER BY {order}")).await;
        run(&ctx, "SET synopsis.max_cells = 4000").await;
        models.push(texts(
            &run(
                &ctx,
                "SELECT model, facts, bytes <= 40000 FROM cube_fit(t, max_bytes => 40000, name => 'c')",
            )
            .await,
        ));
        run(&ctx, "SET synopsis.max_cells = 1000000").await;

        for exact in [
            "SELECT kind, count(*) FROM {} GROUP BY 1 ORDER BY 1",
            "SELECT count(y), sum(y), min(y), max(x), round(stddev(y), 6), max(at) FROM {}",
            "SELECT date_trunc('week', at), count(*) FROM {} GROUP BY 1 ORDER BY 1",
        ] {
            assert_eq!(
                texts(&run(&ctx, &exact.replace("{}", "c")).await),
                texts(&run(&ctx, &exact.replace("{}", "t")).await)
            );
        }
        let related = "WHERE x < 300 AND y > 250 AND shop = 'shop 1'";
        let found = &numbers(&ctx, &format!("SELECT count(*), count_error(*) FROM c {related}")).await[0];
        let truth = numbers(&ctx, &format!("SELECT count(*) FROM t {related}")).await[0][0];
        assert!((found[0] - truth).abs() <= found[1] && found[1] < truth, "{found:?} for {truth}");
    }
    assert_eq!(models[0][0][1..], ["20000", "true"]);
    assert_eq!(models[0], models[1]);
}
