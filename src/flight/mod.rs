//! Serves a session over Arrow Flight SQL, to ADBC, JDBC and other clients.
//!
//! ```no_run
//! use datafusion::prelude::SessionContext;
//! use datafusion_synopsis::flight::Server;
//!
//! # async fn serve() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new();
//! datafusion_synopsis::register(&ctx)?;
//! ctx.sql("CREATE EXTERNAL TABLE flights STORED AS CUBE LOCATION 'flights.cube'").await?;
//!
//! let listener = Server::new().bind(([127, 0, 0, 1], 50051).into())?;
//! listener.serve(ctx, std::future::pending()).await
//! # }
//! ```
//!
//! A statement takes these steps:
//!
//! 1. `identity` checks the token, and tells which client is calling.
//! 2. `clients` finds that client's settings. The catalog is shared.
//! 3. `statement` plans the SQL, `guard` passes or refuses it, and the client gets a ticket. Nothing has run.
//! 4. The ticket runs it, once. `files` confines whatever it reads or writes.
//! 5. `wire` sends the batches in types that every driver reads.

mod abilities;
mod clients;
mod expiring;
mod files;
mod guard;
mod identity;
mod ingest;
mod jdbc;
mod metadata;
mod rpc;
mod service;
mod session_options;
mod statement;
mod wire;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use datafusion::common::{Result, config_datafusion_err, config_err};
use datafusion::prelude::SessionContext;
use futures::FutureExt;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, ServerTlsConfig};

use files::Folders;
use identity::Gate;
use service::Service;
use wire::external;

/// How long running statements get to finish after a shutdown is asked for.
const GRACE: Duration = Duration::from_secs(5);
/// How often a quiet connection is pinged, so that a vanished client's query is cancelled too.
const PING: Duration = Duration::from_secs(30);
const MAX_REQUEST_BYTES: usize = 64 << 20;

/// A Flight SQL server's options. By default it serves loopback only, and lets clients name no file.
pub struct Server {
    token: Option<String>,
    tls: Option<Identity>,
    plaintext: bool,
    folders: Vec<PathBuf>,
    idle_timeout: Duration,
}

impl Default for Server {
    fn default() -> Self {
        Self::new()
    }
}

impl Server {
    /// The default options.
    pub fn new() -> Self {
        let idle_timeout = Duration::from_secs(3600);
        Self { token: None, tls: None, plaintext: false, folders: vec![], idle_timeout }
    }

    /// Requires this secret of every client, as a bearer token or as a basic-auth password.
    pub fn with_token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Serves TLS, with this certificate chain and private key in PEM.
    pub fn with_tls(self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self { tls: Some(Identity::from_pem(certificate, key)), ..self }
    }

    /// Whether an address other than loopback may be served without TLS, as behind a proxy that adds it.
    pub fn with_plaintext(self, plaintext: bool) -> Self {
        Self { plaintext, ..self }
    }

    /// Lets clients read and write the files under this folder, which may be a URL such as `s3://lake/open/`.
    /// May be called for several.
    pub fn with_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folders.push(folder.into());
        self
    }

    /// How long an idle client's settings and bound parameters are kept. The default is an hour.
    pub fn with_idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// Checks the options and opens the port. Must be called inside a tokio runtime.
    ///
    /// Any address but loopback needs a token, and either TLS or [`with_plaintext`](Self::with_plaintext).
    pub fn bind(self, address: SocketAddr) -> Result<Listener> {
        if self.token.as_ref().is_some_and(|token| token.is_empty() || token.trim() != token) {
            return config_err!("the token is empty, or starts or ends with white space. Choose another");
        }
        if !address.ip().to_canonical().is_loopback() {
            if self.token.is_none() {
                return config_err!(
                    "other machines can reach {address}, so it needs a token. Set SYNOPSIS_TOKEN, or listen on \
                     127.0.0.1"
                );
            }
            if self.tls.is_none() && !self.plaintext {
                return config_err!(
                    "other machines can reach {address}, so it needs TLS. Give --tls-cert and --tls-key, or \
                     --allow-plaintext to send the token and the data unencrypted"
                );
            }
        }
        let mut transport = tonic::transport::Server::builder().http2_keepalive_interval(Some(PING));
        if let Some(identity) = self.tls {
            transport = transport.tls_config(ServerTlsConfig::new().identity(identity)).map_err(|error| {
                config_datafusion_err!("the TLS certificate and key must be a pair, in PEM: {error:?}")
            })?;
        }
        let folders = Folders::new(&self.folders)?;
        let incoming = TcpIncoming::bind(address)
            .map_err(|error| config_datafusion_err!("cannot listen on {address}: {error}"))?;
        Ok(Listener {
            address: incoming.local_addr()?,
            // With Nagle's algorithm, a small answer waits 40 ms for an acknowledgement.
            incoming: incoming.with_nodelay(Some(true)),
            transport,
            gate: Gate::new(self.token),
            folders,
            idle_timeout: self.idle_timeout,
        })
    }
}

/// An open port, from [`Server::bind`].
pub struct Listener {
    address: SocketAddr,
    incoming: TcpIncoming,
    transport: tonic::transport::Server,
    gate: Gate,
    folders: Folders,
    idle_timeout: Duration,
}

impl Listener {
    /// The address, with the port that the system picked if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves `ctx` until `shutdown` completes, then gives running statements five seconds to finish.
    ///
    /// Clients share the catalog of `ctx`, and start from its settings, whose limits they cannot raise. If
    /// the extension was registered as read-only, they can change no table.
    ///
    /// Give the server a context of its own: from here on, `ctx` reaches only the allowed folders and the
    /// files of the tables that it has now.
    pub async fn serve(mut self, ctx: SessionContext, shutdown: impl Future<Output = ()>) -> Result<()> {
        files::confine(&ctx, self.folders.clone()).await?;
        // Long statements get threads of their own, so that small ones never queue behind them.
        let (network, workers) = (Threads::start("synopsis-flight")?, Threads::start("synopsis-worker")?);
        let service =
            Arc::new(Service::new(&ctx, self.gate, self.folders, self.idle_timeout, workers.handle()));
        let rpc = FlightServiceServer::from_arc(Arc::clone(&service));
        let router = self.transport.add_service(rpc.max_decoding_message_size(MAX_REQUEST_BYTES));
        let (stop, stopped) = oneshot::channel();
        let serving = router.serve_with_incoming_shutdown(self.incoming, stopped.map(drop));
        let last_call = async {
            shutdown.await;
            stop.send(()).ok();
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            served = network.handle().spawn(serving) => served.map_err(external)?.map_err(external),
            () = last_call => Ok(()),
            never = service.forget_idle_clients() => match never {},
        }
    }
}

/// A runtime whose tasks are cancelled when it is dropped.
struct Threads(Option<Runtime>);

impl Threads {
    fn start(name: &str) -> Result<Self> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        Ok(Self(Some(
            runtime
                .thread_name(name)
                .thread_stack_size(crate::statement::STACK_BYTES)
                .enable_all()
                .build()?,
        )))
    }

    fn handle(&self) -> tokio::runtime::Handle {
        self.0.as_ref().expect("the runtime is only taken on drop").handle().clone()
    }
}

impl Drop for Threads {
    // A runtime's own drop blocks, which panics in async code.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
