//! What the servers share: an address to listen on, files of TLS, and the signals that stop them.

use std::fs;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;

use crate::cli::error::Result;

/// The value of a `--listen` flag.
pub fn resolve(address: &str) -> Result<SocketAddr> {
    // A server is reached by IPv4 more often than not, and `localhost` has both kinds.
    Ok(address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).ok_or("the host has no address")?)
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    Ok(fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}

#[cfg(unix)]
pub fn shutdown_signal() -> Result<impl Future<Output = ()>> {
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
pub fn shutdown_signal() -> Result<impl Future<Output = ()>> {
    Ok(futures::FutureExt::map(tokio::signal::ctrl_c(), drop))
}
