//! Takes the place of `cluster/` in a build without Ballista, and says how to get it.

use datafusion::prelude::SessionContext;

use crate::cli::error::Result;

pub type SchedulerFlags = Ignored;
pub type ExecutorFlags = Ignored;

#[derive(clap::Args)]
pub struct Ignored {
    #[arg(hide = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

#[derive(clap::Args)]
pub struct ClientFlags {}

fn missing() -> Result<()> {
    Err("this synopsis was built without cluster support. Build it again with --features cluster".into())
}

pub async fn connect(_: &SessionContext, _: &str, _: &ClientFlags) -> Result<()> {
    missing()
}

pub async fn scheduler(_: SchedulerFlags) -> Result<()> {
    missing()
}

pub async fn executor(_: ExecutorFlags, _: Option<usize>) -> Result<()> {
    missing()
}
