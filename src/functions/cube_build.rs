//! `cube_build(queries)`: chooses, fits and stores the cubes that a set of queries needs.

use datafusion::common::Result;
use itertools::Itertools;

use super::framework::call::{Rows, one_batch};
use super::framework::queries::Queries;
use super::framework::report::{Cell, Report};
use super::framework::{Arguments, Call, Function};
use crate::advice::{Bounds, advise, numbers, plan_query};
use crate::catalog::{Destination, Host};
use crate::config::Settings;
use crate::exec::PassContext;
use crate::rewrite::Outcome;
use crate::util::quote::quoted_text;

pub(super) const FUNCTION: Function = Function {
    name: "cube_build",
    example: "cube_build('dashboard.sql', max_bytes => 5000000, name => 'dashboard')",
    positional: &["queries"],
    options: &["max_bytes", "name", "replace"],
    plan,
};

#[derive(Clone)]
struct Build {
    queries: Queries,
    bounds: Bounds,
    prefix: String,
    replace: bool,
}

fn report() -> Report<(String, Outcome)> {
    Report(vec![
        ("query", Cell::Text(|(query, _)| Some(query.clone()))),
        ("cube", Cell::Text(|(_, outcome)| outcome.cube.clone())),
        ("exact", Cell::Flag(|(_, outcome)| outcome.cube.as_ref().map(|_| outcome.is_exact))),
        ("reason", Cell::Text(|(_, outcome)| outcome.reason())),
    ])
}

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let (queries, bounds) = arguments.workload()?;
    let prefix = arguments.text("name")?.unwrap_or_else(|| "cube".to_string());
    let build = Build { queries, bounds, prefix, replace: arguments.flag("replace")?.unwrap_or(false) };
    Ok(Call::new(report().schema(), build, run))
}

async fn run(build: Build, context: PassContext) -> Result<Rows> {
    let Build { queries, bounds, prefix, replace } = build;
    Host::of(context.state()).allow("build cubes. cube_advise shows them")?;
    let queries = queries.read(&context).await?;
    let (cubes, mut reasons) = advise(&queries, bounds, &context).await?;
    let names: Vec<String> = (1..=cubes.len()).map(|number| format!("{prefix}_{number}")).collect();
    for name in &names {
        Destination { name: name.clone(), replace }.check(context.state()).await?;
    }
    // Each cube may take what those before it left. The exact ones come first, the smallest of them first.
    let mut spare = bounds.max_bytes - cubes.iter().map(|cube| cube.max_bytes).sum::<usize>();
    for (cube, name) in cubes.iter().zip(&names).sorted_by_key(|(cube, _)| (!cube.is_exact(), cube.max_bytes))
    {
        let (arguments, name) = (cube.arguments(spare), quoted_text(name));
        let fit = format!("SELECT bytes FROM cube_fit({arguments}, name => {name}, replace => {replace})");
        spare += cube.max_bytes;
        match numbers(&fit, &context).await {
            Ok(bytes) => spare = spare.saturating_sub(bytes[0]),
            Err(error) => {
                cube.queries.iter().for_each(|&query| reasons[query] = Some(error.message().to_string()))
            }
        }
    }

    let mut state = context.state().clone();
    state
        .config_mut()
        .options_mut()
        .extensions
        .insert(Settings { max_error: bounds.max_error, ..context.settings() });
    let mut rows = vec![];
    for (position, (query, reason)) in queries.into_iter().zip(reasons).enumerate() {
        let plan = async { state.create_physical_plan(&plan_query(&query, &context).await?).await }.await;
        let mut outcome = plan.map(|plan| Outcome::of(plan.as_ref())).unwrap_or_default();
        // Cubes that were made for other queries have reasons too, which are of no interest.
        let own: Vec<String> = (0..cubes.len())
            .filter(|&cube| cubes[cube].queries.contains(&position))
            .map(|cube| format!("{} ", names[cube]))
            .collect();
        outcome.reasons.retain(|reason| own.iter().any(|name| reason.starts_with(name)));
        outcome.reasons.extend(reason);
        rows.push((query, outcome));
    }
    Ok(one_batch(report().columns(&rows)))
}
