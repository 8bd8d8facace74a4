//! `synopsis executor`: Ballista's own, with the extension installed. It works until a signal stops it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ballista_core::extension::SessionConfigExt;
use ballista_core::utils::default_config_producer;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::executor_server::TERMINATING;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use futures::FutureExt;
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::logger;
use super::scheduler::HEARTBEAT_SECONDS;
use super::security::{Security, bind, host};
use crate::cli::error::Result;
use crate::cli::listen::{resolve, shutdown_signal};
use crate::cli::output::note;
use crate::cluster::{self, Address, Tls};
use crate::files;

const BETWEEN_JOINS: Duration = Duration::from_millis(500);
/// Ballista serves the ports that it announces, so behind a relay it needs the same ports at another address.
const LOOPBACKS: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2)),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

#[derive(clap::Args)]
pub struct ExecutorFlags {
    /// The scheduler to work for
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050")]
    scheduler: Address,
    /// The address to listen on. It takes PORT and the next, or two free ports for 0. Any but loopback needs
    /// mutual TLS or --allow-plaintext
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0", value_parser = resolve)]
    listen: SocketAddr,
    #[command(flatten)]
    security: Security,
    /// How many partitions to work on at once [default: the machine's cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    cores: Option<u16>,
    /// Log each task and its metrics on stderr
    #[arg(short, long)]
    verbose: bool,
}

pub async fn executor(flags: ExecutorFlags, memory_limit: Option<usize>) -> Result<()> {
    logger::start(flags.verbose);
    let ExecutorFlags { mut scheduler, mut listen, cores, security, .. } = flags;
    scheduler.tls = security.tls_for(listen)?;
    scheduler.reach().await?;
    if scheduler.tls.is_some() && listen.ip().is_unspecified() {
        listen.set_ip(TcpStream::connect(scheduler.to_string()).await?.local_addr()?.ip());
    }
    let next =
        if listen.port() == 0 { 0 } else { listen.port().checked_add(1).ok_or("the port is too high")? };
    let listeners = [bind(listen)?, bind(SocketAddr::new(listen.ip(), next))?];
    let (data, control) = (listeners[0].local_addr()?, listeners[1].local_addr()?);
    let served = serve_behind_tls(listeners, scheduler.tls.as_ref())?.unwrap_or(data);

    let work_dir = tempfile::Builder::new().prefix("synopsis-executor-").tempdir()?;
    let runtime = files::with_object_stores(RuntimeEnvBuilder::new().with_temp_file_path(work_dir.path()))
        .build_arc()?;
    let settings = scheduler.tls.iter().fold(default_config_producer(), |settings, tls| {
        settings.with_ballista_override_create_grpc_client_endpoint(tls.endpoints())
    });
    let config = || {
        let (own, runtime, settings) = (scheduler.clone(), Arc::clone(&runtime), settings.clone());
        cluster::executor(ExecutorProcessConfig {
            bind_host: host(served),
            // Without one, the scheduler takes the address that the executor calls from.
            external_host: (!listen.ip().is_unspecified()).then(|| host(listen)),
            port: data.port(),
            grpc_port: control.port(),
            scheduler_host: scheduler.host.clone(),
            scheduler_port: scheduler.port,
            // A scheduler asks to be called back at the address that it listens on, which may be 0.0.0.0.
            override_create_grpc_client_endpoint: Some(Arc::new(move |_| own.endpoint())),
            override_runtime_producer: Some(Arc::new(move |_| Ok(Arc::clone(&runtime)))),
            override_config_producer: Some(Arc::new(move || settings.clone())),
            vcores: cores.map_or(0, usize::from),
            memory_pool_size: memory_limit.map(|bytes| bytes as u64),
            work_dir: Some(work_dir.path().display().to_string()),
            executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
            ..ExecutorProcessConfig::default()
        })
    };
    note(format_args!("Executor listening on {data} and {control}, for the scheduler at {scheduler}"));
    work_until_stopped(config, &scheduler).await
}

/// With TLS, gives the address at which Ballista is to serve the same ports. Without, frees them for Ballista.
fn serve_behind_tls(listeners: [TcpListener; 2], tls: Option<&Tls>) -> Result<Option<SocketAddr>> {
    let Some(tls) = tls else { return Ok(None) };
    let ports = [listeners[0].local_addr()?.port(), listeners[1].local_addr()?.port()];
    let is_free = |ip: &IpAddr| ports.iter().all(|&port| TcpListener::bind((*ip, port)).is_ok());
    let inside =
        LOOPBACKS.into_iter().find(is_free).ok_or("the ports in --listen must be free on loopback too")?;
    for (listener, port) in listeners.into_iter().zip(ports) {
        tokio::spawn(tls.clone().relay(listener.try_into()?, (inside, port).into()));
    }
    Ok(Some((inside, ports[0]).into()))
}

/// Ballista's executor ends when its heartbeats fail, or when a scheduler that has missed them says so.
async fn work_until_stopped(config: impl Fn() -> ExecutorProcessConfig, scheduler: &Address) -> Result<()> {
    let (mut stop, mut has_joined) = (pin!(shutdown_signal()?), false);
    loop {
        let ended = start_executor_process(Arc::new(config())).await;
        if stop.as_mut().now_or_never().is_some() {
            return Ok(());
        }
        match ended {
            Ok(()) => note(format_args!("Lost touch with the scheduler at {scheduler}. Joining it again")),
            Err(error) if !has_joined => {
                let remedy = "The scheduler must be able to reach the address in --listen";
                return Err(format!("cannot work for {scheduler}: {error}. {remedy}").into());
            }
            Err(error) => log::info!(target: "ballista_executor", "Cannot join yet: {error}"),
        }
        has_joined = true;
        TERMINATING.store(false, Ordering::Release);
        tokio::select! {
            () = &mut stop => return Ok(()),
            () = sleep(BETWEEN_JOINS) => {}
        }
    }
}
