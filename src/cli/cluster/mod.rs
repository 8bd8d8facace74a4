//! A Ballista cluster's processes, and its clients.

mod executor;
mod logger;
mod scheduler;
mod security;

use datafusion::prelude::SessionContext;

use crate::cli::error::Result;
use crate::cluster::{Address, connect_to};
pub use executor::{ExecutorFlags, executor};
pub use scheduler::{SchedulerFlags, scheduler};
pub use security::ClientFlags;

pub async fn connect(ctx: &SessionContext, url: &str, flags: &ClientFlags) -> Result<()> {
    Ok(connect_to(ctx, Address { tls: flags.tls()?, ..url.parse()? }).await?)
}
