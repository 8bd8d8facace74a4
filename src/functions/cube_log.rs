//! `cube_log()`: the aggregate queries that this session ran with `max_error` set.

use datafusion::common::Result;

use super::framework::call::{Rows, one_batch};
use super::framework::report::{Cell, Report};
use super::framework::{Arguments, Call, Function};
use crate::exec::PassContext;
use crate::rewrite::{Logged, QueryLog};

pub(super) const FUNCTION: Function =
    Function { name: "cube_log", example: "cube_log()", positional: &[], options: &[], plan };

fn report() -> Report<(String, Logged)> {
    Report(vec![
        ("query", Cell::Text(|(query, _)| Some(query.clone()))),
        ("calls", Cell::Count(|(_, logged)| Some(logged.calls))),
        ("seconds", Cell::Number(|(_, logged)| Some(logged.seconds))),
        ("cube", Cell::Text(|(_, logged)| logged.outcome.cube.clone())),
        ("reason", Cell::Text(|(_, logged)| logged.outcome.reason())),
    ])
}

fn plan(_: &mut Arguments) -> Result<Call> {
    Ok(Call::new(report().schema(), (), run))
}

async fn run((): (), context: PassContext) -> Result<Rows> {
    let log = context.state().config().get_extension::<QueryLog>().unwrap_or_default();
    Ok(one_batch(report().columns(&log.entries())))
}
