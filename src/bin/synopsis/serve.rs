//! `synopsis serve`: the session over Arrow Flight SQL.

use std::env::{self, VarError};
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_synopsis::Extension;
use datafusion_synopsis::flight::Server;

use crate::engine::Engine;
use crate::listen::resolve;
use crate::output::Output;
use crate::{Result, script};

#[derive(clap::Args)]
#[command(after_help = "Clients must present the token in SYNOPSIS_TOKEN, if it is set. Any address but \
                        loopback needs one, and either TLS or --allow-plaintext.")]
pub struct Flags {
    /// The address to listen on. Port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50051", value_parser = resolve)]
    listen: SocketAddr,
    /// Run this SQL first, to declare tables, fit cubes, and set defaults and limits
    #[arg(long, value_name = "FILE")]
    init: Vec<PathBuf>,
    /// Let clients create, change and drop nothing
    #[arg(long)]
    read_only: bool,
    /// Let clients read and write the files in this folder. May be repeated
    #[arg(long, value_name = "DIR")]
    allow_dir: Vec<PathBuf>,
    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve an address other than loopback without TLS
    #[arg(long, conflicts_with = "tls_cert")]
    allow_plaintext: bool,
    /// Forget a client's settings when it has been idle this long
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = clap::value_parser!(u64).range(1..))]
    idle_timeout: u64,
}

fn read(path: &Path) -> Result<Vec<u8>> {
    Ok(fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}

pub async fn run(flags: Flags, ctx: SessionContext, output: &mut Output) -> Result<()> {
    let mut server = Server::new()
        .with_plaintext(flags.allow_plaintext)
        .with_idle_timeout(Duration::from_secs(flags.idle_timeout));
    server = flags.allow_dir.iter().fold(server, Server::with_folder);
    match env::var("SYNOPSIS_TOKEN") {
        Ok(token) => server = server.with_token(token),
        Err(VarError::NotPresent) => {}
        Err(VarError::NotUnicode(_)) => return Err("SYNOPSIS_TOKEN must be UTF-8 text".into()),
    }
    if let (Some(certificate), Some(key)) = (&flags.tls_cert, &flags.tls_key) {
        server = server.with_tls(read(certificate)?, read(key)?);
    }
    // A wrong flag is reported before the script spends minutes on fits.
    let listener = server.bind(flags.listen)?;

    let mut engine = Engine::new(ctx.clone());
    for path in &flags.init {
        script::run(&path.display().to_string(), read(path)?.as_slice(), &mut engine, output).await?;
    }
    if flags.read_only {
        Extension::new().with_read_only(true).register(&ctx)?;
    }

    let shutdown = shutdown_signal()?;
    let scheme = if flags.tls_cert.is_some() { "grpc+tls" } else { "grpc" };
    eprintln!("Serving Flight SQL on {scheme}://{}", listener.address());
    Ok(listener.serve(ctx, shutdown).await?)
}

#[cfg(unix)]
fn shutdown_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn shutdown_signal() -> Result<impl Future<Output = ()>> {
    Ok(futures::FutureExt::map(tokio::signal::ctrl_c(), drop))
}
