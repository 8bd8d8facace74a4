//! `synopsis scheduler` and `synopsis executor`: Ballista's own, with the extension installed.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
pub use datafusion_synopsis::cluster::connect;
use datafusion_synopsis::cluster::{self, Address};
use log::{LevelFilter, Log, Metadata, Record};
use tonic::transport::Endpoint;

use crate::Result;
use crate::listen::resolve;
use crate::output::note;

const HEARTBEAT_SECONDS: u64 = 1;
/// After this long without a heartbeat, an executor's tasks go to the others. Ballista's default is 180.
const EXECUTOR_TIMEOUT_SECONDS: u64 = 10;

#[derive(clap::Args)]
pub struct SchedulerFlags {
    /// The address to listen on. Whoever can reach it can read and write the executors' files
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050", value_parser = resolve)]
    listen: SocketAddr,
    /// Log each job and its metrics on stderr
    #[arg(short, long)]
    verbose: bool,
}

#[derive(clap::Args)]
pub struct ExecutorFlags {
    /// The scheduler to work for
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050")]
    scheduler: Address,
    /// The address to listen on. It takes PORT and the next, or two free ports for 0
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0", value_parser = resolve)]
    listen: SocketAddr,
    /// How many partitions to work on at once [default: the machine's cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    cores: Option<u16>,
    /// Log each task and its metrics on stderr
    #[arg(short, long)]
    verbose: bool,
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    let explain =
        |error| format!("cannot listen on {address}: {error}. Choose another address with --listen");
    Ok(TcpListener::bind(address).map_err(explain)?)
}

/// As it is written before a port.
fn host(address: SocketAddr) -> String {
    if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() }
}

pub async fn scheduler(flags: SchedulerFlags) -> Result<()> {
    start_logging(flags.verbose);
    let listener = bind(flags.listen)?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let config = cluster::scheduler(SchedulerConfig {
        external_host: host(address),
        bind_port: address.port(),
        task_distribution: TaskDistributionPolicy::RoundRobin,
        executor_timeout_seconds: EXECUTOR_TIMEOUT_SECONDS,
        expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
        no_executors_grace_period_seconds: EXECUTOR_TIMEOUT_SECONDS,
        ..SchedulerConfig::default()
    });
    let state = BallistaCluster::new_from_config(&config).await?;
    let server = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(state, Arc::new(config)).await?;
    note(format_args!("Scheduler listening on df://{address}"));
    Ok(start_grpc_service_with_listener(listener.try_into()?, server).await?)
}

pub async fn executor(flags: ExecutorFlags, memory_limit: Option<usize>) -> Result<()> {
    start_logging(flags.verbose);
    let ExecutorFlags { scheduler, listen, cores, .. } = flags;
    scheduler.reach().await?;

    // Ballista binds the ports itself, so they are only tried here.
    let next =
        if listen.port() == 0 { 0 } else { listen.port().checked_add(1).ok_or("the port is too high")? };
    let listeners = [bind(listen)?, bind(SocketAddr::new(listen.ip(), next))?];
    let (data, control) = (listeners[0].local_addr()?, listeners[1].local_addr()?);
    drop(listeners);

    let work_dir = tempfile::Builder::new().prefix("synopsis-executor-").tempdir()?;
    let endpoint = Endpoint::from_shared(scheduler.url())?;
    let config = cluster::executor(ExecutorProcessConfig {
        bind_host: host(listen),
        // Without one, the scheduler takes the address that the executor calls from.
        external_host: (!listen.ip().is_unspecified()).then(|| host(listen)),
        port: data.port(),
        grpc_port: control.port(),
        scheduler_host: scheduler.host.clone(),
        scheduler_port: scheduler.port,
        // A scheduler asks to be called back at the address that it listens on, which may be 0.0.0.0.
        override_create_grpc_client_endpoint: Some(Arc::new(move |asked| {
            Ok(if asked.uri() == endpoint.uri() { asked } else { endpoint.clone() })
        })),
        vcores: cores.map_or(0, usize::from),
        memory_pool_size: memory_limit.map(|bytes| bytes as u64),
        work_dir: Some(work_dir.path().display().to_string()),
        executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
        ..ExecutorProcessConfig::default()
    });
    note(format_args!("Executor listening on {data} and {control}, for the scheduler at {scheduler}"));
    Ok(start_executor_process(Arc::new(config)).await.map_err(|error| {
        format!("cannot work for {scheduler}: {error}. The scheduler must be able to reach the address in --listen")
    })?)
}

/// Prints what Ballista logs.
struct Logger;

fn start_logging(verbose: bool) {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(if verbose { LevelFilter::Debug } else { LevelFilter::Warn });
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        let target = metadata.target();
        let has_metrics = ["ballista_executor::metrics", "ballista_scheduler::display"].contains(&target);
        has_metrics || target.starts_with("ballista") && metadata.level() <= LevelFilter::Info
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            note(format_args!("{}: {}", record.level(), record.args()));
        }
    }

    fn flush(&self) {}
}
