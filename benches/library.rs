//! Times SQL through `ctx.sql`, as a host would run it. `benches/shapes.py` drives it.
//!
//! Given a script of one statement to a line, it prints each statement's seconds. Given none, it prints
//! how much the extension slows the planning of queries that do not concern it.

use std::time::Instant;

use datafusion::common::Result;
use datafusion::prelude::SessionContext;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    datafusion_synopsis::register(&ctx)?;
    let Some(script) = std::env::args().skip(1).find(|argument| !argument.starts_with("--")) else {
        return planning_overhead([SessionContext::new(), ctx]).await;
    };
    for statement in std::fs::read_to_string(script)?.lines() {
        let start = Instant::now();
        ctx.sql(statement).await?.collect().await?;
        println!("{}", start.elapsed().as_secs_f64());
    }
    Ok(())
}

async fn planning_overhead(contexts: [SessionContext; 2]) -> Result<()> {
    const ROUNDS: usize = 3000;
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
    let [without, with] =
        seconds.map(|mut seconds| *seconds.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
    println!(
        "Planning takes {:.3} ms without the extension, and {:+.1}% with it.",
        without * 1e3,
        100.0 * (with / without - 1.0)
    );
    Ok(())
}
