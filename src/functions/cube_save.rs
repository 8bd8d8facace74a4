//! `cube_save(cube, 'x.cube')`: writes a cube to one file.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};

use super::framework::call::{Rows, one_batch};
use super::framework::report::{Cell, Report};
use super::framework::{Arguments, Call, Function};
use crate::catalog::Host;
use crate::cube::{Cube, CubeFile, CubeTable};
use crate::exec::{PassContext, compute};

pub(super) const FUNCTION: Function = Function {
    name: "cube_save",
    example: "cube_save(flights_cube, 'flights.cube')",
    positional: &["cube", "path"],
    options: &["replace"],
    plan,
};

fn report() -> Report<(String, usize)> {
    Report(vec![
        ("path", Cell::Text(|(path, _)| Some(path.clone()))),
        ("bytes", Cell::Count(|row| Some(row.1))),
    ])
}

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let table = arguments.required("cube", Arguments::cube)?;
    let path = arguments.required("path", Arguments::text)?;
    let replace = arguments.flag("replace")?.unwrap_or(false);
    Ok(Call::new(report().schema(), (table, path, replace), run))
}

async fn run((table, path, replace): (CubeTable, String, bool), context: PassContext) -> Result<Rows> {
    Host::of(context.state()).allow("save a cube")?;
    let cube = table.cube();
    let file = CubeFile::at(&path, context.state())?;
    let earlier_fit =
        |old: Cube| old.source.sql == cube.source.sql && old.columns.schema() == cube.columns.schema();
    if !replace && file.exists().await? && !file.read().await.is_ok_and(earlier_fit) {
        return exec_err!(
            "{path} exists, and is not a cube of the same source and columns. Add replace => true, or choose \
             another path"
        );
    }
    let saved = Arc::clone(&cube);
    let bytes = compute(move |_| saved.to_bytes()).await?;
    let size = bytes.len();
    file.write(bytes).await?;
    Ok(one_batch(report().columns(&[(path, size)])))
}
