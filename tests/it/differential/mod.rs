//! Seeded random SQL on cubes, by name and under `max_error`, against the same SQL on the table.
//!
//! An answer that is not marked as an estimate must be the table's, and `max_error` must never make a query fail.
//! `DIFFERENTIAL_QUERIES` sets how many queries each cube gets, and `DIFFERENTIAL_SEED` where they start.

mod generator;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use datafusion_synopsis::estimating_cubes;
use itertools::Itertools;

use crate::common::{run, session, texts};
use generator::{Generator, Statement};

/// `b`, `rate` and `price` may be NULL, as all of a cube's columns may. `PREPARE` would otherwise simplify `coalesce` before
/// it has its type, on the table alone.
const TABLES: [&str; 5] = [
    "CREATE TABLE t AS SELECT nullif(r % 5, 4) AS a, CAST(nullif((r / 5 + r % 5 / 2) % 4 - 1, 9) AS INT) AS b, \
     arrow_cast(nullif('s' || (r / 20 % 4), 's3'), 'Dictionary(Int8, Utf8)') AS s, nullif(r / 80 % 3, 2) = 0 AS flag, \
     CAST((['0.0', '-0.0', '1.5', '-2.25', 'NaN', 'Infinity', NULL])[r / 3 % 7 + 1] AS DOUBLE) AS f, \
     CAST(CAST(11320 + r % 4 * 20 AS INT) AS DATE) AS day, CAST(nullif(r, -1) % 3 * 1.25 AS DECIMAL(6, 2)) AS rate, \
     r % 23 - 7 AS m, CASE WHEN r % 5 > 0 AND r % 7 > 0 THEN CAST(r % 41 AS DOUBLE) / 8 END AS x, \
     CAST(nullif(r, -1) % 1000 / 100.0 AS DECIMAL(9, 2)) AS price, r % 17 AS unfitted, \
     to_timestamp(978307200 + r * 211) AS at, nullif(r, 0) / 512.0 AS size \
     FROM (SELECT value * value * 7919 % 10007 AS r FROM range(700))",
    "CREATE TABLE l(k BIGINT, g VARCHAR, w DOUBLE, one INT) AS \
     VALUES (0, 'x', 0.5, 1), (1, 'y', NULL, 1), (1, 'x', 2.0, 1), (NULL, 'z', 4.0, 1), (9, NULL, -1.0, 1)",
    "CREATE TABLE u(g VARCHAR, h INT) AS VALUES ('x', 1), ('y', 2), ('z', NULL)",
    "CREATE TABLE d(id INT, label VARCHAR) AS VALUES (-1, 'less'), (0, NULL), (1, 'one'), (2, 'two'), (NULL, 'none')",
    "CREATE VIEW view_of_t AS SELECT * FROM t WHERE b <> 2",
];
const COLUMNS: &str = "[a, b, s, flag, f, day, rate, at, size], measures => [m, x, price], name => 'c'";

#[derive(Debug)]
struct Outcome {
    types: Vec<DataType>,
    rows: Vec<Vec<String>>,
    is_estimate: bool,
    used_cube: bool,
}

async fn outcome(ctx: &SessionContext, statement: &Statement, table: &str) -> Result<Outcome> {
    let mut sql = statement.sql.replace("{t}", table);
    if let Some(value) = statement.parameter {
        drop(ctx.sql("DEALLOCATE p").await);
        ctx.sql(&format!("PREPARE p(BIGINT) AS {sql}")).await?;
        sql = format!("EXECUTE p({value})");
    }
    let plan = ctx.sql(&sql).await?.create_physical_plan().await?;
    let shown = datafusion::physical_plan::displayable(plan.as_ref()).indent(false).to_string();
    Ok(Outcome {
        types: plan.schema().fields().iter().map(|field| field.data_type().clone()).collect(),
        is_estimate: !estimating_cubes(plan.as_ref()).is_empty(),
        used_cube: shown.contains("CubeScan"),
        rows: texts(&collect(plan, ctx.task_ctx()).await?).into_iter().sorted().collect(),
    })
}

async fn aggregate_fails(ctx: &SessionContext, statement: &Statement) -> bool {
    let sql = statement.aggregate.replace("$1", &statement.parameter.unwrap_or(0).to_string());
    outcome(ctx, &Statement { sql, aggregate: String::new(), parameter: None }, "t").await.is_err()
}

fn differs(found: &Outcome, exact: &Outcome) -> bool {
    let is_near = |(a, b): (&String, &String)| {
        a == b || a.parse::<f64>().ok().zip(b.parse::<f64>().ok()).is_some_and(|(a, b)| (a - b).abs() < 2e-6)
    };
    let same_rows = found.rows.len() == exact.rows.len()
        && found.rows.concat().iter().zip(&exact.rows.concat()).all(is_near);
    found.types != exact.types || !(found.is_estimate || same_rows)
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Gives the shares of the queries that the cube answered, by name and under `max_error`.
async fn check(fit: &str, by_name: bool) -> [f64; 2] {
    let ctx = session();
    for sql in TABLES.into_iter().chain([format!("SELECT * FROM cube_fit({fit})").as_str()]) {
        run(&ctx, sql).await;
    }
    if by_name {
        run(&ctx, "CREATE VIEW view_of_c AS SELECT * FROM c WHERE b <> 2").await;
    }
    let estimating = SessionContext::new_with_state(ctx.state());
    run(&estimating, "SET synopsis.max_error = 0.3").await;

    let (first, queries) = (setting("DIFFERENTIAL_SEED", 0), setting("DIFFERENTIAL_QUERIES", 120));
    let (mut failures, mut answered, mut valid) = (vec![], [0, 0], 0);
    for seed in first..first + queries {
        let statement = Generator::new(seed).statement();
        let Ok(exact) = outcome(&ctx, &statement, "t").await else { continue };
        valid += 1;
        for (way, ctx, table) in
            [(0, &ctx, "c"), (1, &estimating, "t")].into_iter().skip(usize::from(!by_name))
        {
            let problem = match outcome(ctx, &statement, table).await {
                Ok(found) if differs(&found, &exact) => format!("{found:?}\nnot {exact:?}"),
                Ok(found) => {
                    answered[way] += u32::from(found.used_cube);
                    continue;
                }
                // A refusal speaks of the cube, or of the column that it lacks. An estimate may divide by a count of 0.
                // A function that DataFusion lacks for a type fails on members, where no row of the table may reach it.
                Err(error)
                    if table == "c"
                        && ["cube", "No field named unfitted", "Divide by zero", "Unsupported data type"]
                            .iter()
                            .any(|word| error.to_string().contains(word)) =>
                {
                    continue;
                }
                // On the table, the optimizer drops a call that fails if nothing reads it.
                Err(_) if table == "c" && aggregate_fails(ctx, &statement).await => continue,
                Err(error) => error.strip_backtrace(),
            };
            failures.push(format!("seed {seed}, on {table}: {}\n{problem:.600}", statement.sql));
        }
    }
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.iter().take(12).join("\n\n"));
    assert!(valid > queries * 3 / 4, "only {valid} queries run on the table");
    answered.map(|answered| f64::from(answered) / valid as f64)
}

#[tokio::test]
async fn an_exact_cube_gives_the_tables_answers() {
    let answered = check(&format!("t, {COLUMNS}"), true).await;
    assert!(answered.iter().all(|&share| share > 0.5), "{answered:?}");
}

#[tokio::test]
async fn a_small_cube_marks_all_that_it_estimates() {
    let answered =
        check(&format!("t, {COLUMNS}, max_bytes => 12000, periods => [[day, 'month']]"), true).await;
    assert!(answered.iter().all(|&share| share > 0.15), "{answered:?}");
}

#[tokio::test]
async fn a_cube_of_a_join_answers_only_for_that_join() {
    for (source, looked_up, least) in [
        ("t JOIN l ON a = k", "g, w", 0.01),
        ("t LEFT JOIN (SELECT * FROM l WHERE w > 1) ON a = k", "g, w", 0.0),
        // This join neither drops nor repeats a fact, so the cube serves queries without it too.
        ("t JOIN d ON b = id", "label", 0.5),
    ] {
        let columns = COLUMNS.replace("[a,", &format!("[a, {looked_up},"));
        let [_, answered] = check(&format!("(SELECT * FROM {source}), {columns}"), false).await;
        assert!(answered >= least, "{source}: {answered}");
    }
}
