//! `cube_refresh(cube)`: catches up with the cube's source.
//!
//! If files were added to one table and nothing else changed, only those are read. Otherwise the call that made
//! the cube runs again.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{JoinType, Result, exec_err};
use datafusion::logical_expr::LogicalPlan;
use itertools::{Itertools, izip};

use super::cube_update::with_cells;
use super::cubes;
use super::framework::call::Rows;
use super::framework::fit::plan_again;
use super::framework::{Arguments, Call, Function};
use crate::catalog::Host;
use crate::cube::{Cube, CubeTable};
use crate::exec::PassContext;
use crate::lineage::{Flat, ScannedTable};
use crate::util::walk::reads;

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
    let again = plan_again(call, context).await;
    let (fit, context) =
        again.map_err(|error| error.context(format!("its source, {}, must be declared", cube.source.sql)))?;
    let (now, state) = (fit.source_now(&context).await?, context.state());
    if now.is_same(&cube.source) {
        return Ok(Arc::clone(cube));
    }
    let tables = ScannedTable::all(&fit.cells.table, state.config_options())?;
    let changed =
        izip!(&cube.source.tables, &now.tables, &tables).filter(|(then, now, _)| !then.is_same(now));
    if now.has_same_plan(&cube.source)
        && cube.statistics()?.check_updatable().is_ok()
        && let Ok((then, grown, table)) = changed.exactly_one().map_err(drop)
        && adds_rows_of(&fit.cells.table, table)?
        && let Some(narrowed) = grown.showing_only_files_since(then, table, state).await?
    {
        let added = fit.cells_like(&cube.columns)?.read(&PassContext::new(&narrowed, None)?).await?;
        let source =
            fit.source_read(now, &cube.columns, cube.synopsis.facts() + added.1.total(), &context).await?;
        return with_cells(Arc::clone(cube), added, source, &context).await;
    }
    fit.run(&context).await
}

/// Whether rows that are added to `table` only add rows to the plan's result, whatever its other rows are.
fn adds_rows_of(plan: &LogicalPlan, table: &ScannedTable) -> Result<bool> {
    let is_table = |other: &dyn TableProvider| table.may_share_files_with(other);
    let Ok(flat) = Flat::new(plan, [], false, &AliasGenerator::new()) else { return Ok(false) };
    let mut scans = 0;
    plan.apply_with_subqueries(|node| {
        scans += usize::from(matches!(node, LogicalPlan::TableScan(_)) && reads(node, is_table)?);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let joined = flat
        .relations()
        .filter(|relation| relation.join_type == JoinType::Inner && relation.scan().is_some());
    Ok(scans == 1
        && joined.map(|relation| reads(&relation.plan(), is_table)).fold_ok(false, |a, b| a || b)?)
}
