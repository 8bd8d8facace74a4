//! Mutual TLS among the processes of a cluster.
//!
//! Ballista can call out over TLS, but an executor cannot serve it. So each process runs Ballista's servers on
//! loopback, and relays to them the connections that show a certificate of the cluster's authority.

use std::error::Error;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::extension::EndpointOverrideFn;
use ballista_core::utils::{GrpcClientConfig, create_grpc_client_endpoint};
use datafusion::common::{Result, config_datafusion_err};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

pub(super) type AnyError = Box<dyn Error + Send + Sync>;

/// A stranger cannot hold a connection open for longer.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Accepting fails while the process is out of file descriptors.
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);
const BUFFER_BYTES: usize = 64 << 10;

/// A process's certificate and key, and the authority that signs those of the whole cluster.
#[derive(Clone)]
pub struct Tls {
    client: ClientTlsConfig,
    server: TlsAcceptor,
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Tls")
    }
}

impl Tls {
    /// All three are PEM.
    pub fn new(certificate: &[u8], key: &[u8], authority: &[u8]) -> Result<Self> {
        let server = server_config(certificate, key, authority).map_err(|error| {
            config_datafusion_err!(
                "TLS needs a certificate, its key and its authority's certificate, in PEM: {error}"
            )
        })?;
        let client = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(authority))
            .identity(Identity::from_pem(certificate, key));
        Ok(Self { client, server: Arc::new(server).into() })
    }

    /// The same endpoint over TLS.
    pub(crate) fn secure(&self, endpoint: &Endpoint) -> Result<Endpoint, AnyError> {
        let url = format!("https://{}", endpoint.uri().authority().ok_or("the address has no host")?);
        Ok(create_grpc_client_endpoint(url, Some(&GrpcClientConfig::default()))?
            .tls_config(self.client.clone())?)
    }

    /// [`Self::secure`], as Ballista's configurations take it.
    pub(crate) fn endpoints(&self) -> EndpointOverrideFn {
        let tls = self.clone();
        Arc::new(move |endpoint| tls.secure(&endpoint))
    }

    /// Passes the connections of the cluster's members on to a server on loopback.
    pub(crate) async fn relay(self, listener: TcpListener, server: SocketAddr) {
        loop {
            let Ok((outside, _)) = listener.accept().await else {
                sleep(AFTER_FAILED_ACCEPT).await;
                continue;
            };
            let acceptor = self.server.clone();
            tokio::spawn(async move {
                outside.set_nodelay(true)?;
                let mut outside = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(outside)).await??;
                let mut inside = TcpStream::connect(server).await?;
                inside.set_nodelay(true)?;
                copy_bidirectional_with_sizes(&mut outside, &mut inside, BUFFER_BYTES, BUFFER_BYTES).await
            });
        }
    }
}

#[allow(deprecated, reason = "ring is the provider that tonic and object_store are built with")]
fn server_config(certificate: &[u8], key: &[u8], authority: &[u8]) -> Result<ServerConfig, AnyError> {
    let (provider, mut roots) = (Arc::new(ring::default_provider()), RootCertStore::empty());
    for root in CertificateDer::pem_slice_iter(authority) {
        roots.add(root?)?;
    }
    let members = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build()?;
    let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<_, _>>()?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(members)
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key)?)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}
