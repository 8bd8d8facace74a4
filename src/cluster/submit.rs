//! Runs a serialized plan on the cluster, and cancels it if nobody waits for it any more.
//!
//! Ballista's own `execute_physical_plan` keeps the job's id to itself, so its jobs always run to their end.

use std::fmt::Display;
use std::time::Duration;

use arrow::array::RecordBatch;
use ballista_core::client::BallistaClient;
use ballista_core::error::BallistaError;
use ballista_core::extension::{SessionConfigExt, SessionConfigHelperExt};
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::get_job_status_result::FlightProxy;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, ExecuteQueryParams, GetJobStatusParams, PartitionLocation, execute_query_result,
};
use ballista_core::utils::{GrpcClientConfig, create_grpc_client_endpoint};
use ballista_core::version::insert_version_header;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionConfig;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tonic::Request;

use super::address::Address;

/// The largest gRPC message. A pass's whole state is one value, and a plan lists all its files.
pub(super) const MOST_MESSAGE_BYTES: u32 = i32::MAX as u32;
/// The wait between two questions about a job is a twentieth of its age, within these bounds.
const BETWEEN_POLLS: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(50));

#[derive(Clone)]
pub(super) struct Submission {
    pub scheduler: Address,
    pub config: SessionConfig,
    pub session_id: String,
}

/// The pieces of a result, and the proxy to fetch them through.
type Finished = (Vec<PartitionLocation>, Option<Address>);

impl Submission {
    pub async fn run(self, plan: Vec<u8>) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let ((sender, receiver), follower) = (oneshot::channel(), self.clone());
        // The task outlives this future, so that it can cancel the job.
        tokio::spawn(async move {
            let finished = follower.follow(plan, || sender.is_closed()).await;
            sender.send(finished).ok();
        });
        let (pieces, proxy) = receiver.await.map_err(failure)??;
        let fetch = move |piece| self.clone().fetch(piece, proxy.clone());
        Ok(stream::iter(pieces).then(fetch).map_ok(|batches| batches.map_err(failure)).try_flatten().boxed())
    }

    async fn follow(&self, plan: Vec<u8>, is_abandoned: impl Fn() -> bool) -> Result<Finished> {
        let grpc = GrpcClientConfig::from(&self.config.ballista_config());
        let mut endpoint = create_grpc_client_endpoint(self.scheduler.url(), Some(&grpc)).map_err(failure)?;
        if let Some(own) = self.config.ballista_override_create_grpc_client_endpoint() {
            endpoint = own.configure_endpoint(endpoint).map_err(failure)?;
        }
        let headers = self.config.ballista_grpc_interceptor().as_ref().clone();
        let mut scheduler =
            SchedulerGrpcClient::with_interceptor(endpoint.connect().await.map_err(failure)?, headers)
                .max_encoding_message_size(MOST_MESSAGE_BYTES as usize)
                .max_decoding_message_size(MOST_MESSAGE_BYTES as usize);

        let mut request = Request::new(ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(plan)),
            settings: self.config.to_key_value_pairs(),
            session_id: self.session_id.clone(),
            operation_id: String::new(),
        });
        insert_version_header(request.metadata_mut());
        let job_id = match scheduler.execute_query(request).await.map_err(failure)?.into_inner().result {
            Some(execute_query_result::Result::Success(accepted)) => accepted.job_id,
            refusal => return exec_err!("the scheduler refused the job: {refusal:?}"),
        };

        let start = Instant::now();
        loop {
            sleep((start.elapsed() / 20).clamp(BETWEEN_POLLS.0, BETWEEN_POLLS.1)).await;
            let question = GetJobStatusParams { job_id: job_id.clone() };
            let answer = scheduler.get_job_status(question).await.map_err(failure)?.into_inner();
            match answer.status.and_then(|job| job.status) {
                Some(Status::Successful(job)) => {
                    let proxy = match answer.flight_proxy {
                        Some(FlightProxy::External(proxy)) => Some(proxy.parse()?),
                        Some(FlightProxy::Local(true)) => Some(self.scheduler.clone()),
                        Some(FlightProxy::Local(false)) | None => None,
                    };
                    return Ok((job.partition_location, proxy));
                }
                Some(Status::Failed(job)) => return Err(failure(job.error)),
                // A job that is still queued cannot be cancelled yet.
                Some(Status::Running(_)) if is_abandoned() => {
                    scheduler.cancel_job(CancelJobParams { job_id }).await.map_err(failure)?;
                    return exec_err!("the job was cancelled");
                }
                _ => {}
            }
        }
    }

    async fn fetch(
        self,
        piece: PartitionLocation,
        proxy: Option<Address>,
    ) -> Result<SendableRecordBatchStream> {
        let layout = piece.layout();
        let (Some(executor), Some(id)) = (piece.executor_meta, piece.partition_id) else {
            return Err(failure("a part of the result has no address"));
        };
        let holder = (executor.host.as_str(), executor.port as u16);
        let (host, port) = proxy.as_ref().map_or(holder, |proxy| (&proxy.host, proxy.port));
        let grpc = GrpcClientConfig::from(&self.config.ballista_config());
        let fetch = async {
            let mut client = BallistaClient::try_new(
                host,
                port,
                MOST_MESSAGE_BYTES as usize,
                grpc.use_tls,
                self.config.ballista_override_create_grpc_client_endpoint(),
                grpc.io_retries_times,
                grpc.io_retry_wait_time_ms,
                grpc.initial_connection_window_size,
                grpc.initial_stream_window_size,
            )
            .await?;
            client
                .fetch_partition_proxied(
                    &executor.id,
                    &id.into(),
                    piece.file_id,
                    layout,
                    holder.0,
                    holder.1,
                    true,
                )
                .await
        };
        fetch
            .await
            .map_err(|error: BallistaError| failure(format!("an executor holds part of the result. {error}")))
    }
}

fn failure(error: impl Display) -> DataFusionError {
    let message = error.to_string();
    // A task's own error arrives in its `Debug` form, inside those of the stage and the job.
    let own = message.split_once("runtime execution error: DataFusionError(").and_then(|(_, task)| {
        Some(task.split_once("Execution(\"")?.1.rsplit_once("\")")?.0.replace("\\\"", "\""))
    });
    match own {
        Some(own) => DataFusionError::Execution(own),
        None => exec_datafusion_err!("the cluster did not finish the job: {}", message.trim_end()),
    }
}
