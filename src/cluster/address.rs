//! Where a scheduler is, and whether it can take work.

use std::error::Error;
use std::fmt;
use std::future::poll_fn;
use std::str::FromStr;
use std::time::Duration;

use ballista_core::utils::{GrpcClientConfig, create_grpc_client_endpoint};
use datafusion::common::{DataFusionError, Result, config_datafusion_err, exec_datafusion_err};
use tokio::time::{Instant, sleep, timeout};
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::{Request, StatusCode};
use tonic::transport::Endpoint;
use url::Url;

use super::tls::{AnyError, Tls};

/// Ballista's own default.
const DEFAULT_PORT: u16 = 50050;
/// How long a scheduler may stay silent, or without executors, before work is refused.
const PATIENCE: Duration = Duration::from_secs(5);
/// The same once a job is running. It outlasts the restart of an executor.
const PATIENCE_IN_JOB: Duration = Duration::from_secs(15);
const BETWEEN_TRIES: Duration = Duration::from_millis(100);
const BETWEEN_CHECKS: Duration = Duration::from_secs(2);

/// A scheduler's address. It is parsed from `df://HOST:PORT` or `HOST:PORT`.
#[derive(Debug, Clone)]
pub struct Address {
    /// A name or an IP address. An IPv6 address is in brackets.
    pub host: String,
    /// 50050 if none was given.
    pub port: u16,
    /// Needed if the cluster runs with mutual TLS.
    pub tls: Option<Tls>,
}

impl FromStr for Address {
    type Err = DataFusionError;

    fn from_str(text: &str) -> Result<Self> {
        let url = Url::parse(&if text.contains("://") { text.to_string() } else { format!("df://{text}") });
        let address = url.ok().filter(|url| url.scheme() == "df" && url.path().len() <= 1).and_then(|url| {
            Some(Self {
                host: url.host_str()?.to_string(),
                port: url.port().unwrap_or(DEFAULT_PORT),
                tls: None,
            })
        });
        address.ok_or_else(|| config_datafusion_err!("a scheduler's address is df://HOST:PORT, not {text}"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Address {
    /// The URL of the scheduler's gRPC service.
    pub fn url(&self) -> String {
        format!("http://{self}")
    }

    pub(crate) fn endpoint(&self) -> Result<Endpoint, AnyError> {
        let plain = create_grpc_client_endpoint(self.url(), Some(&GrpcClientConfig::default()))?;
        self.tls.as_ref().map_or(Ok(plain.clone()), |tls| tls.secure(&plain))
    }

    /// Fails unless a scheduler answers here within a few seconds, in which it may still be starting.
    pub async fn reach(&self) -> Result<()> {
        self.wait(PATIENCE, false).await
    }

    /// Runs `job`, unless the scheduler is or goes silent, or has no executors. Ballista would wait forever.
    pub(super) async fn watch<T>(&self, job: impl Future<Output = Result<T>>) -> Result<T> {
        self.wait(PATIENCE, true).await?;
        let trouble = async {
            loop {
                sleep(BETWEEN_CHECKS).await;
                if let Err(error) = self.wait(PATIENCE_IN_JOB, true).await {
                    break error;
                }
            }
        };
        tokio::select! {
            result = job => match result {
                // A scheduler that has died shows only as a broken connection.
                Err(error) => self.reach().await.and(Err(error)),
                done => done,
            },
            error = trouble => Err(error),
        }
    }

    async fn wait(&self, patience: Duration, for_executors: bool) -> Result<()> {
        let deadline = Instant::now() + patience;
        loop {
            let cause = match timeout(patience, self.readiness()).await {
                Ok(Ok(StatusCode::OK)) => return Ok(()),
                Ok(Ok(StatusCode::SERVICE_UNAVAILABLE)) if !for_executors => return Ok(()),
                _ if Instant::now() < deadline => {
                    sleep(BETWEEN_TRIES).await;
                    continue;
                }
                Ok(Ok(StatusCode::SERVICE_UNAVAILABLE)) => {
                    return Err(exec_datafusion_err!(
                        "the scheduler at {self} has no executors. Start one: synopsis executor --scheduler {self}"
                    ));
                }
                Ok(Ok(status)) => format!("another kind of server answers, with {status}"),
                Ok(Err(error)) => root_cause(error.as_ref()),
                Err(_) => "no answer".to_string(),
            };
            return Err(exec_datafusion_err!(
                "cannot reach the scheduler at {self} ({cause}). Check the address, and that both ends use \
                 TLS with one authority or neither does. To start one there: synopsis scheduler --listen {self}"
            ));
        }
    }

    /// Ballista serves its readiness probe on the same port as gRPC.
    async fn readiness(&self) -> Result<StatusCode, AnyError> {
        let mut channel = self.endpoint()?.connect().await?;
        poll_fn(|context| channel.poll_ready(context)).await?;
        Ok(channel.call(Request::get("/readyz").body(Body::empty())?).await?.status())
    }
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
