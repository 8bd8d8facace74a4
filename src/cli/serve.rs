//! `synopsis serve`: the session over Arrow Flight SQL.

use std::env::{self, VarError};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::extension::Extension;
use crate::flight::Server;
use datafusion::prelude::SessionContext;

use crate::cli::error::Result;
use crate::cli::listen::{read, resolve, shutdown_signal};
use crate::cli::output::Output;
use crate::cli::script;
use crate::session::Session;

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
    /// Let clients read and write the files in this folder, or under this URL. May be repeated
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

    let mut session = Session::of(ctx.clone());
    for path in &flags.init {
        script::run(&path.display().to_string(), read(path)?.as_slice(), &mut session, output).await?;
    }
    if flags.read_only {
        Extension::new().with_read_only(true).register(&ctx)?;
    }

    let shutdown = shutdown_signal()?;
    let scheme = if flags.tls_cert.is_some() { "grpc+tls" } else { "grpc" };
    eprintln!("Serving Flight SQL on {scheme}://{}", listener.address());
    Ok(listener.serve(ctx, shutdown).await?)
}
