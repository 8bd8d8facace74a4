//! Whether any model could answer an aggregate. None gets below the noise of its groups' own counts.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::common::Result;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Aggregate, LogicalPlanBuilder, col, lit};
use futures::TryStreamExt;

use crate::exec::PassContext;

/// The half-widths of Poisson intervals around the groups' facts, over those facts. It is 0 if there are none.
pub(super) async fn least_error(aggregate: &Aggregate, context: &PassContext) -> Result<f64> {
    let groups = LogicalPlanBuilder::from(aggregate.input.clone())
        .aggregate(aggregate.group_expr.clone(), [count(lit(1)).alias("__facts")])?
        .project([col("__facts")])?;
    let (mut batches, mut bars, mut facts) = (context.run(&groups.build()?).await?, 0.0, 0.0);
    while let Some(batch) = batches.try_next().await? {
        for &own in batch.column(0).as_primitive::<Int64Type>().values() {
            bars += 2.0 * (own as f64).sqrt();
            facts += own as f64;
        }
    }
    Ok(bars / f64::max(facts, 1.0))
}
