//! Who may reach a cluster's ports.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use crate::cli::error::Result;
use crate::cli::listen::read;
use crate::cluster::Tls;

/// The flags of a scheduler or an executor.
#[derive(clap::Args)]
pub struct Security {
    /// Use mutual TLS, with this certificate chain in PEM
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The authority that signs the certificates of the cluster and its clients, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    /// Listen on an address other than loopback without TLS, and so let anyone there use the executors' files
    #[arg(long, conflicts_with = "tls_cert")]
    allow_plaintext: bool,
}

/// The flags of a client.
#[derive(clap::Args)]
pub struct ClientFlags {
    /// Show the cluster this certificate chain, in PEM
    #[arg(long, global = true, value_name = "FILE", requires_all = ["cluster", "cluster_key", "cluster_ca"])]
    cluster_cert: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, global = true, value_name = "FILE", requires = "cluster_cert")]
    cluster_key: Option<PathBuf>,
    /// The authority that signs the cluster's certificates, in PEM
    #[arg(long, global = true, value_name = "FILE", requires = "cluster_cert")]
    cluster_ca: Option<PathBuf>,
}

impl ClientFlags {
    pub(super) fn tls(&self) -> Result<Option<Tls>> {
        load([&self.cluster_cert, &self.cluster_key, &self.cluster_ca])
    }
}

impl Security {
    /// Fails if other machines could reach `address` unchecked, unless that was asked for.
    pub fn tls_for(&self, address: SocketAddr) -> Result<Option<Tls>> {
        if self.tls_cert.is_none() && !self.allow_plaintext && !address.ip().to_canonical().is_loopback() {
            return Err(format!(
                "other machines can reach {address}, and could use every file of the executors, so it needs mutual \
                 TLS. Give --tls-cert, --tls-key and --tls-ca, or --allow-plaintext on a network that you trust"
            )
            .into());
        }
        load([&self.tls_cert, &self.tls_key, &self.tls_ca])
    }
}

fn load(files: [&Option<PathBuf>; 3]) -> Result<Option<Tls>> {
    let [Some(certificate), Some(key), Some(authority)] = files else { return Ok(None) };
    Ok(Some(Tls::new(&read(certificate)?, &read(key)?, &read(authority)?)?))
}

pub fn bind(address: SocketAddr) -> Result<TcpListener> {
    let explain =
        |error| format!("cannot listen on {address}: {error}. Choose another address with --listen");
    let listener = TcpListener::bind(address).map_err(explain)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// As it is written before a port.
pub fn host(address: SocketAddr) -> String {
    if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() }
}
