//! `cube_refresh(cube)`: catches up with the cube's source.
//!
//! If files were added and nothing else changed, only those are read. Otherwise the call that made
//! the cube runs again.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::LogicalPlan;

use super::cube_update::with_cells;
use super::cubes;
use super::framework::call::Rows;
use super::framework::fit::plan_again;
use super::framework::{Arguments, Call, Function};
use crate::catalog::Host;
use crate::cube::{Cube, CubeTable};
use crate::exec::PassContext;
use crate::lineage::{Fingerprint, plan_hash};
use crate::util::walk::has_node;

pub(super) const FUNCTION: Function = Function {
    name: "cube_refresh",
    example: "cube_refresh(flights_cube)",
    positional: &["cube"],
    options: &[],
    plan,
};

fn plan(arguments: &mut Arguments) -> Result<Call> {
    Ok(Call::new(cubes::schema(), arguments.required("cube", Arguments::cube)?, run))
}

async fn run(table: CubeTable, context: PassContext) -> Result<Rows> {
    Host::of(context.state()).allow("refresh a cube")?;
    loop {
        let old = table.cube();
        let new = caught_up(&old, &context).await;
        let new = new.map_err(|error| error.context(format!("cannot refresh the cube {}", table.name())))?;
        if Arc::ptr_eq(&old, &new) || table.advance(context.state(), old, Arc::clone(&new)).await? {
            return cubes::rows(vec![(Some(table.name().to_string()), new)], &context).await;
        }
    }
}

async fn caught_up(cube: &Arc<Cube>, context: &PassContext) -> Result<Arc<Cube>> {
    let Some(call) = &cube.source.call else {
        return exec_err!(
            "it has no source to catch up with: it was changed by cube_update, or fitted on a CTE, a \
             DataFrame or another function's result. Add rows with cube_update, or fit it again"
        );
    };
    let fit = plan_again(call, context).await;
    let fit =
        fit.map_err(|error| error.context(format!("its source, {}, must be declared", cube.source.sql)))?;
    let now = Fingerprint::all(&fit.cells.table, context.state()).await?;
    if plan_hash(&fit.cells.table) == cube.source.plan
        && let (Some(then), Some(stamps)) = (&cube.source.stamps, &now)
    {
        if then == stamps {
            return Ok(Arc::clone(cube));
        }
        if let ([then], [stamp]) = (then.as_slice(), stamps.as_slice())
            && cube.statistics()?.check_updatable().is_ok()
            && maps_rows(&fit.cells.table)?
            && let Some(narrowed) =
                stamp.showing_only_files_since(then, &fit.cells.table, context.state()).await?
        {
            let added = fit.cells.read(&PassContext::new(&narrowed, None)?).await?;
            return with_cells(Arc::clone(cube), added, fit.source(now, context).await?, context).await;
        }
    }
    fit.run(context).await
}

/// Whether each row of the result comes from one row of one table, whatever the other rows are.
fn maps_rows(plan: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::{Filter, Projection, SubqueryAlias, TableScan};
    let mixes_rows =
        |node: &LogicalPlan| Ok(!matches!(node, Filter(_) | Projection(_) | SubqueryAlias(_) | TableScan(_)));
    Ok(!has_node(plan, mixes_rows)?)
}
