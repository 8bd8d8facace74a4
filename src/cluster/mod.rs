//! Runs the passes over source rows on a Ballista cluster. It needs the cargo feature `cluster`.
//!
//! 1. The client takes the session's `QueryPlanner` slot, and picks the parts of each plan that read
//!    only files. Cubes, table functions and tables in memory stay with the client.
//! 2. It makes each part physical itself, which fixes the files that are read. A fit therefore reads
//!    exactly the files that its cube is stamped with, whatever a scheduler has cached.
//! 3. Ballista cuts the part into stages and runs them. A codec carries the extension's functions.
//!
//! ```no_run
//! # use ballista_executor::executor_process::ExecutorProcessConfig;
//! # use ballista_scheduler::config::SchedulerConfig;
//! # use datafusion::prelude::SessionContext;
//! use datafusion_synopsis::cluster;
//!
//! # async fn example(ctx: SessionContext) -> datafusion::error::Result<()> {
//! // One of these in each process.
//! let scheduler = cluster::scheduler(SchedulerConfig::default());
//! let executor = cluster::executor(ExecutorProcessConfig::default());
//! cluster::connect(&ctx, "df://localhost:50050").await?;
//! # Ok(())
//! # }
//! ```

mod address;
mod codec;
mod csv_scan;
mod job;
mod route;
mod session_functions;
mod submit;
mod tls;

use std::sync::Arc;

use ballista_executor::executor_process::ExecutorProcessConfig;
use ballista_scheduler::config::SchedulerConfig;
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;

pub use address::Address;
use codec::Codec;
use route::Router;
use submit::MOST_MESSAGE_BYTES;
pub use tls::Tls;

/// Installs the extension as [`register`](crate::register) does, and sends the session's work on files
/// to the scheduler at `url`, such as `df://localhost:50050`.
///
/// If `ctx` is already a Ballista session, the queries that do not involve the extension go to Ballista
/// as before. If it is not, the call fails unless the scheduler answers.
pub async fn connect(ctx: &SessionContext, url: &str) -> Result<()> {
    connect_to(ctx, url.parse()?).await
}

/// As [`connect`], for an address that may have [`Tls`].
pub async fn connect_to(ctx: &SessionContext, scheduler: Address) -> Result<()> {
    let router = Router::new(scheduler, &ctx.state());
    if router.is_sole_client() {
        router.scheduler.reach().await?;
    }
    crate::extension::register(ctx)?;
    let state = ctx.state_ref();
    let mut state = state.write();
    let builder =
        SessionStateBuilder::new_from_existing(state.clone()).with_session_id(state.session_id().into());
    *state = builder.with_query_planner(Arc::new(router)).build();
    Ok(())
}

/// Adds the extension to a scheduler's configuration, keeping any codec that it has.
pub fn scheduler(config: SchedulerConfig) -> SchedulerConfig {
    SchedulerConfig {
        override_physical_codec: Some(Codec::over(config.override_physical_codec)),
        grpc_server_max_decoding_message_size: MOST_MESSAGE_BYTES,
        grpc_server_max_encoding_message_size: MOST_MESSAGE_BYTES,
        grpc_client_max_message_size: MOST_MESSAGE_BYTES as _,
        ..config
    }
}

/// Adds the extension to an executor's configuration, keeping any codec and functions that it has.
pub fn executor(config: ExecutorProcessConfig) -> ExecutorProcessConfig {
    // Ballista's own default lacks DataFusion's functions on arrays.
    let functions = || Arc::new((&SessionStateBuilder::new_with_default_features().build()).into());
    let functions = config.override_function_registry.unwrap_or_else(functions);
    ExecutorProcessConfig {
        override_function_registry: Some(Arc::new(session_functions::follow_settings(&functions))),
        override_physical_codec: Some(Codec::over(config.override_physical_codec)),
        grpc_max_decoding_message_size: MOST_MESSAGE_BYTES,
        grpc_max_encoding_message_size: MOST_MESSAGE_BYTES,
        ..config
    }
}
