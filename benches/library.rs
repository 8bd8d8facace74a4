//! Times SQL through `ctx.sql`, as a host would run it. `benches/shapes.py` drives it.
//!
//! Given a script of one statement to a line, it prints each statement's seconds. Given none, it prints
//! how much the extension slows the planning of queries that do not concern it, and the time of a prepared query.

use std::time::Instant;

use datafusion::common::{Result, ScalarValue};
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;

const ROUNDS: usize = 3000;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    datafusion_synopsis::register(&ctx)?;
    let Some(script) = std::env::args().skip(1).find(|argument| !argument.starts_with("--")) else {
        prepared_query(&ctx).await?;
        return planning_overhead([SessionContext::new(), ctx]).await;
    };
    for statement in std::fs::read_to_string(script)?.lines() {
        let start = Instant::now();
        ctx.sql(statement).await?.collect().await?;
        println!("{}", start.elapsed().as_secs_f64());
    }
    Ok(())
}

async fn prepared_query(ctx: &SessionContext) -> Result<()> {
    let rows =
        "SELECT value % 50 AS shop, value * value % 97 AS product, value % 7 AS day FROM range(100000)";
    ctx.sql(&format!("SELECT * FROM cube_fit(({rows}), name => 'sales')")).await?.collect().await?;
    let query = "SELECT day, count(*) FROM sales WHERE shop = $1 GROUP BY day";
    ctx.sql(&format!("PREPARE by_day AS {query}")).await?;
    let (state, task) = (ctx.state(), ctx.task_ctx());
    let (plan, mut seconds) = (state.create_logical_plan(query).await?, [vec![], vec![]]);
    for shop in (0..50_i64).cycle().take(ROUNDS) {
        let start = Instant::now();
        let bound = plan.clone().with_param_values(vec![ScalarValue::from(shop)])?;
        collect(datafusion_synopsis::physical_plan(bound, &state).await?, task.clone()).await?;
        seconds[0].push(start.elapsed().as_secs_f64());
        let start = Instant::now();
        ctx.sql(&format!("EXECUTE by_day({shop})")).await?.collect().await?;
        seconds[1].push(start.elapsed().as_secs_f64());
    }
    let [planned, executed] = seconds.map(|seconds| median(seconds) * 1e3);
    println!(
        "A prepared query takes {planned:.3} ms through physical_plan, and {executed:.3} ms by EXECUTE."
    );
    Ok(())
}

fn median(mut seconds: Vec<f64>) -> f64 {
    *seconds.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
}

async fn planning_overhead(contexts: [SessionContext; 2]) -> Result<()> {
    for ctx in &contexts {
        ctx.sql("CREATE TABLE t (a INT, b INT, x DOUBLE) AS VALUES (1, 2, 3), (4, 5, 6)").await?;
    }
    contexts[1].sql("SELECT * FROM nmf_fit(t, [a, b], 1, name => 'c')").await?.collect().await?;

    let mut seconds = [vec![], vec![]];
    for round in 0..2 * ROUNDS {
        // In the order 0, 1, 1, 0, so that neither always follows the other.
        let side = round.div_ceil(2) % 2;
        let start = Instant::now();
        let query = contexts[side].sql("SELECT a, count(*), avg(x) FROM t WHERE b > 1 GROUP BY a").await?;
        query.create_physical_plan().await?;
        seconds[side].push(start.elapsed().as_secs_f64());
    }
    let [without, with] = seconds.map(median);
    println!(
        "Planning takes {:.3} ms without the extension, and {:+.1}% with it.",
        without * 1e3,
        100.0 * (with / without - 1.0)
    );
    Ok(())
}
