//! `synopsis scheduler`: Ballista's own, with the extension installed.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ballista_core::utils::default_session_builder;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};

use super::logger;
use super::security::{Security, bind, host};
use crate::cli::error::Result;
use crate::cli::listen::resolve;
use crate::cli::output::note;
use crate::cluster::{self, Tls};
use crate::files;

pub(super) const HEARTBEAT_SECONDS: u64 = 1;
/// After this long without a heartbeat, an executor's tasks go to the others. Ballista's default is 180.
const EXECUTOR_TIMEOUT_SECONDS: u64 = 10;

#[derive(clap::Args)]
pub struct SchedulerFlags {
    /// The address to listen on. Any but loopback needs mutual TLS or --allow-plaintext
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050", value_parser = resolve)]
    listen: SocketAddr,
    #[command(flatten)]
    security: Security,
    /// Log each job and its metrics on stderr
    #[arg(short, long)]
    verbose: bool,
}

pub async fn scheduler(flags: SchedulerFlags) -> Result<()> {
    logger::start(flags.verbose);
    let tls = flags.security.tls_for(flags.listen)?;
    let mut listener = bind(flags.listen)?;
    let address = listener.local_addr()?;
    // The scheduler opens no file, but reading a plan looks up the stores that it names.
    let runtime = files::with_object_stores(RuntimeEnvBuilder::new()).build_arc()?;
    let config = cluster::scheduler(SchedulerConfig {
        external_host: host(address),
        bind_port: address.port(),
        task_distribution: TaskDistributionPolicy::RoundRobin,
        executor_timeout_seconds: EXECUTOR_TIMEOUT_SECONDS,
        expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
        no_executors_grace_period_seconds: EXECUTOR_TIMEOUT_SECONDS,
        override_create_grpc_client_endpoint: tls.as_ref().map(Tls::endpoints),
        override_session_builder: Some(Arc::new(move |config| {
            let state = SessionStateBuilder::from(default_session_builder(config)?);
            Ok(state.with_runtime_env(Arc::clone(&runtime)).build())
        })),
        ..SchedulerConfig::default()
    });
    if let Some(tls) = tls {
        let outside = std::mem::replace(&mut listener, bind((Ipv4Addr::LOCALHOST, 0).into())?);
        tokio::spawn(tls.relay(outside.try_into()?, listener.local_addr()?));
    }
    let state = BallistaCluster::new_from_config(&config).await?;
    let server = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(state, Arc::new(config)).await?;
    note(format_args!("Scheduler listening on df://{address}"));
    Ok(start_grpc_service_with_listener(listener.try_into()?, server).await?)
}
