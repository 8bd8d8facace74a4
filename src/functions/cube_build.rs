//! `cube_build(queries)`: chooses, fits and stores the cubes that a set of queries needs.

use datafusion::common::Result;

use super::framework::call::{Rows, one_batch};
use super::framework::queries::Queries;
use super::framework::report::{Cell, Report};
use super::framework::{Arguments, Call, Function};
use crate::advice::{advise, numbers, plan_query};
use crate::catalog::{Destination, Host};
use crate::config::Settings;
use crate::exec::PassContext;
use crate::rewrite::Outcome;

pub(super) const FUNCTION: Function = Function {
    name: "cube_build",
    example: "cube_build('dashboard.sql', max_bytes => 5000000, name => 'dashboard')",
    positional: &["queries"],
    options: &["max_bytes", "name", "replace"],
    plan,
};

/// The bound under which queries are tried on the new cubes, if the session sets none.
const USUAL_ERROR: f64 = 0.05;

#[derive(Clone)]
struct Build {
    queries: Queries,
    max_bytes: usize,
    prefix: String,
    replace: bool,
    max_error: f64,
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
    let (queries, max_bytes) = arguments.workload()?;
    let max_error = Settings::of(arguments.context.context_provider().options()).max_error;
    let build = Build {
        queries,
        max_bytes,
        prefix: arguments.text("name")?.unwrap_or_else(|| "cube".to_string()),
        replace: arguments.flag("replace")?.unwrap_or(false),
        max_error: if max_error > 0.0 { max_error } else { USUAL_ERROR },
    };
    Ok(Call::new(report().schema(), build, run))
}

async fn run(build: Build, context: PassContext) -> Result<Rows> {
    let Build { queries, max_bytes, prefix, replace, max_error } = build;
    Host::of(context.state()).allow("build cubes. cube_advise shows them")?;
    let queries = queries.read(&context).await?;
    let (cubes, mut reasons) = advise(&queries, max_bytes, &context).await?;
    let names: Vec<String> = (1..=cubes.len()).map(|number| format!("{prefix}_{number}")).collect();
    for name in &names {
        Destination { name: name.clone(), replace }.check(context.state()).await?;
    }
    for (cube, name) in cubes.iter().zip(&names) {
        let (arguments, name) = (cube.arguments(), name.replace('\'', "''"));
        let fit = format!("SELECT bytes FROM cube_fit({arguments}, name => '{name}', replace => {replace})");
        if let Err(error) = numbers(&fit, &context).await {
            cube.queries.iter().for_each(|&query| reasons[query] = Some(error.message().to_string()));
        }
    }

    let mut state = context.state().clone();
    state.config_mut().options_mut().extensions.insert(Settings { max_error, ..context.settings() });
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
