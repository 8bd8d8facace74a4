//! Flight's calls: each admits its caller, decodes the command, and hands it to the service.
//!
//! arrow-flight's own `FlightSqlService` has no `GetSchema`, and cannot put a cookie on every response.

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest, Any, Command,
    DoPutPreparedStatementResult, DoPutUpdateResult, ProstMessageExt,
};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use async_trait::async_trait;
use datafusion::common::{Result, not_impl_err, plan_datafusion_err, plan_err};
use futures::{StreamExt, TryStreamExt, future, stream};
use prost::Message;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use super::expiring::Id;
use super::identity::with_cookie;
use super::service::Service;
use super::session_options::Options;
use super::wire::{Messages, external, schema_bytes, status};

const PREPARE: &str = "CreatePreparedStatement";
const CLOSE_STATEMENT: &str = "ClosePreparedStatement";
const SET_OPTIONS: &str = "SetSessionOptions";
const GET_OPTIONS: &str = "GetSessionOptions";
const CLOSE_SESSION: &str = "CloseSession";

type Reply<T> = Result<Response<T>, Status>;

/// Flight's `CloseSessionResult`, which arrow-flight lacks. Status 1 is "closed".
#[derive(Message)]
struct CloseSessionResult {
    #[prost(int32, tag = "1")]
    status: i32,
}

impl Service {
    async fn call<In, Out, F: Future<Output = Result<Out>>>(
        &self,
        request: Request<In>,
        handle: impl FnOnce(Option<Id>, In) -> F,
    ) -> Reply<Out> {
        self.call_as(self.gate.new_id(), request, handle).await
    }

    /// A caller that has no identity is offered `offered`.
    async fn call_as<In, Out, F: Future<Output = Result<Out>>>(
        &self,
        offered: Id,
        request: Request<In>,
        handle: impl FnOnce(Option<Id>, In) -> F,
    ) -> Reply<Out> {
        let client = self.gate.admit(request.metadata())?;
        let message = handle(client, request.into_inner()).await.map_err(status)?;
        Ok(if client.is_some() { Response::new(message) } else { with_cookie(message, offered) })
    }

    fn unsupported<In, Out>(&self, request: &Request<In>, call: &str) -> Reply<Out> {
        self.gate.admit(request.metadata())?;
        Err(Status::unimplemented(format!("this server does not take {call}")))
    }
}

fn decode(bytes: &[u8]) -> Result<Any> {
    Any::decode(bytes).map_err(|error| plan_datafusion_err!("the request is not Flight SQL: {error}"))
}

fn command(bytes: &[u8]) -> Result<Command> {
    Ok(Command::try_from(decode(bytes)?)?)
}

fn body<T: ProstMessageExt>(action: &Action) -> Result<T> {
    let body = decode(&action.body)?.unpack()?;
    body.ok_or_else(|| plan_datafusion_err!("the body of {} must be a {}", action.r#type, T::type_url()))
}

fn messages<T: Send + 'static>(
    messages: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
) -> Messages<T> {
    stream::iter(messages).map(Ok).boxed()
}

/// Given a schema, ADBC fetches in the background, and cancels that at the cursor's next statement. Without
/// one it waits for the result's first message, so a `CREATE` or a fit is done even if nobody reads it.
fn fetches_in_background(headers: &MetadataMap) -> bool {
    agent(headers).contains("ADBC")
}

fn agent(headers: &MetadataMap) -> &str {
    headers.get("user-agent").and_then(|agent| agent.to_str().ok()).unwrap_or_default()
}

#[async_trait]
impl FlightService for Service {
    type HandshakeStream = Messages<HandshakeResponse>;
    type ListFlightsStream = Messages<FlightInfo>;
    type DoGetStream = Messages<FlightData>;
    type DoPutStream = Messages<PutResult>;
    type DoExchangeStream = Messages<FlightData>;
    type DoActionStream = Messages<arrow_flight::Result>;
    type ListActionsStream = Messages<ActionType>;

    async fn handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        self.gate.admit(request.metadata())?;
        Ok(self.gate.with_bearer(messages([HandshakeResponse::default()])))
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let in_background = fetches_in_background(request.metadata());
        self.call(request, |client, descriptor| async move {
            let offer = self.offer(client, command(&descriptor.cmd)?).await?;
            let ticket = Ticket::new(offer.ticket.into_any().encode_to_vec());
            let mut info = FlightInfo::new().with_endpoint(FlightEndpoint::new().with_ticket(ticket));
            if !(in_background && offer.may_have_effect) {
                info.schema = schema_bytes(&offer.schema)?;
            }
            Ok(info.with_descriptor(descriptor).with_ordered(true))
        })
        .await
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        self.call(request, |client, descriptor| async move {
            let schema = self.schema(client, command(&descriptor.cmd)?).await?;
            Ok(SchemaResult { schema: schema_bytes(&schema)? })
        })
        .await
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        self.call(request, |client, ticket| async move { self.fetch(client, command(&ticket.ticket)?).await })
            .await
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        self.call(request, |client, mut data| async move {
            let mut first = data.message().await.map_err(external)?.unwrap_or_default();
            let Some(descriptor) = first.flight_descriptor.take() else {
                return plan_err!("DoPut must start with a Flight SQL command");
            };
            let data = stream::iter([Ok(first)]).chain(data).map_err(FlightError::from);
            let data = data.try_filter(|message| future::ready(!message.data_header.is_empty()));
            let upload = FlightRecordBatchStream::new_from_flight_data(data);
            let updated = |record_count| DoPutUpdateResult { record_count }.encode_to_vec();
            let result = match command(&descriptor.cmd)? {
                Command::CommandStatementUpdate(update) => {
                    updated(self.update(client, &update.query, vec![]).await?)
                }
                Command::CommandStatementIngest(ingest) => {
                    updated(self.ingest(client, ingest, upload).await?)
                }
                Command::CommandPreparedStatementUpdate(update) => {
                    updated(self.update_each(client, &update.prepared_statement_handle, upload).await?)
                }
                Command::CommandPreparedStatementQuery(query) => {
                    self.bind(&query.prepared_statement_handle, upload).await?;
                    let prepared_statement_handle = Some(query.prepared_statement_handle);
                    DoPutPreparedStatementResult { prepared_statement_handle }.encode_to_vec()
                }
                other => return not_impl_err!("this server does not take {}", other.type_url()),
            };
            Ok(messages([PutResult { app_metadata: result.into() }]))
        })
        .await
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let (offered, is_jdbc) = (self.gate.new_id(), agent(request.metadata()).contains("grpc-java"));
        self.call_as(offered, request, |client, action| async move {
            let result = match action.r#type.as_str() {
                PREPARE => {
                    let request: ActionCreatePreparedStatementRequest = body(&action)?;
                    Some(self.prepare(client, &request.query, is_jdbc).await?.as_any().encode_to_vec())
                }
                CLOSE_STATEMENT => {
                    let request: ActionClosePreparedStatementRequest = body(&action)?;
                    self.close_statement(&request.prepared_statement_handle)?;
                    None
                }
                // Flight has this call open a session, by the cookie that comes with its answer.
                SET_OPTIONS => {
                    let options = Options::decode(action.body)
                        .map_err(|error| plan_datafusion_err!("cannot read the options: {error}"))?;
                    Some(self.set_options(client.unwrap_or(offered), options).await?.encode_to_vec())
                }
                GET_OPTIONS => Some(self.options(client)?.encode_to_vec()),
                CLOSE_SESSION => {
                    client.into_iter().for_each(|client| self.clients.close(client));
                    Some(CloseSessionResult { status: 1 }.encode_to_vec())
                }
                other => return not_impl_err!("this server does not take the action {other}"),
            };
            Ok(messages(result.map(arrow_flight::Result::new)))
        })
        .await
    }

    async fn list_actions(&self, request: Request<Empty>) -> Reply<Self::ListActionsStream> {
        let actions = [
            (PREPARE, "Prepares a statement, without running it"),
            (CLOSE_STATEMENT, "Forgets a prepared statement's parameters"),
            (SET_OPTIONS, "Changes the client's settings, or its current catalog or schema"),
            (GET_OPTIONS, "Lists the client's settings"),
            (CLOSE_SESSION, "Forgets the client's settings"),
        ];
        let actions =
            actions.map(|(name, does)| ActionType { r#type: name.into(), description: does.into() });
        self.call(request, |_, _| future::ok(messages(actions))).await
    }

    async fn list_flights(&self, request: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        self.unsupported(&request, "ListFlights")
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<PollInfo> {
        self.unsupported(&request, "PollFlightInfo")
    }

    async fn do_exchange(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        self.unsupported(&request, "DoExchange")
    }
}
