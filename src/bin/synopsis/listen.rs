//! The value of a `--listen` flag.

use std::net::{SocketAddr, ToSocketAddrs};

use crate::Result;

pub fn resolve(address: &str) -> Result<SocketAddr> {
    // A server is reached by IPv4 more often than not, and `localhost` has both kinds.
    Ok(address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).ok_or("the host has no address")?)
}
