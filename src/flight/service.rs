//! What each Flight SQL command does.
//!
//! A prepared statement's handle is a random id followed by its SQL, which is planned anew at each
//! execution. It thereby follows the cubes and settings of that moment, and costs the server no memory.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef, UInt64Type};
use arrow_flight::FlightData;
use arrow_flight::sql::{ActionCreatePreparedStatementResult, Command, TicketStatementQuery};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use futures::stream::{self, BoxStream};
use tokio::runtime::Handle;
use tonic::Status;

use super::clients::{Clients, Session};
use super::expiring::{Expiring, Id};
use super::files::Folders;
use super::identity::Gate;
use super::metadata;
use super::parameters::{self, Row};
use super::statement::{self, Planned};
use super::wire::{self, Messages, external};

const MAX_TICKETS: usize = 4096;
const TICKET_LIFETIME: Duration = Duration::from_secs(300);
const MAX_BOUND_STATEMENTS: usize = 16_384;

/// The batches that a client sends with a command.
pub(super) type Uploads = BoxStream<'static, Result<RecordBatch>>;

/// What a client learns of a command before it runs.
pub(super) struct Offer {
    pub schema: SchemaRef,
    pub ticket: Command,
    pub may_have_effect: bool,
}

pub(super) struct Service {
    pub gate: Gate,
    pub clients: Clients,
    folders: Folders,
    /// Planned statements that wait to be fetched, and whose they are.
    tickets: Expiring<(Planned, Option<Id>)>,
    bound: Expiring<Row>,
    idle_timeout: Duration,
    workers: Handle,
}

impl Service {
    pub fn new(
        ctx: &SessionContext,
        gate: Gate,
        folders: Folders,
        idle_timeout: Duration,
        workers: Handle,
    ) -> Self {
        Self {
            gate,
            clients: Clients::new(ctx, idle_timeout),
            folders,
            tickets: Expiring::new(MAX_TICKETS, TICKET_LIFETIME.min(idle_timeout)),
            bound: Expiring::new(MAX_BOUND_STATEMENTS, idle_timeout),
            idle_timeout,
            workers,
        }
    }

    pub async fn forget_idle_clients(&self) -> Infallible {
        loop {
            tokio::time::sleep(self.idle_timeout.min(TICKET_LIFETIME) / 4).await;
            self.clients.sweep();
            self.tickets.sweep();
            self.bound.sweep();
        }
    }

    fn session(&self, client: Option<Id>) -> Result<Arc<Session>> {
        match client {
            Some(client) => self.clients.session(client, self.gate.issued(client)),
            None => Ok(Arc::clone(&self.clients.defaults)),
        }
    }

    async fn plan(&self, client: Option<Id>, sql: &str, values: Row) -> Result<Planned> {
        let session = self.session(client)?;
        let state = session.lend();
        let plan = parameters::bind(statement::logical_plan(sql, &state, &self.folders).await?, values)?;
        Planned::new(statement::resolve_execute(plan, &session).await?, &state, Arc::clone(&session)).await
    }

    /// The schemas of the result and of the parameters, as far as they are known before any are bound.
    async fn describe(&self, client: Option<Id>, sql: &str) -> Result<(Schema, Schema)> {
        let session = self.session(client)?;
        let state = session.lend();
        let plan = statement::logical_plan(sql, &state, &self.folders).await?;
        let inputs = wire::plain_schema(&parameters::schema(&plan)?);
        // JDBC takes a statement without columns for an update.
        if statement::counts_rows(&plan) || matches!(plan, LogicalPlan::Ddl(_)) {
            return Ok((Schema::empty(), inputs));
        }
        let plan = statement::resolve_execute(plan, &session).await?;
        let written = Arc::clone(plan.schema());
        // Coercion settles the types of a UNION. It may fail until the parameters are there.
        let coerced = TypeCoercion::new().analyze(plan, state.config_options());
        let columns = coerced.as_ref().map_or(&written, |plan| plan.schema());
        Ok((wire::result_schema(columns.as_arrow(), &[]), inputs))
    }

    pub async fn prepare(
        &self,
        client: Option<Id>,
        sql: &str,
    ) -> Result<ActionCreatePreparedStatementResult> {
        let (columns, inputs) = self.describe(client, sql).await?;
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: [&rand::random::<Id>().to_le_bytes(), sql.as_bytes()].concat().into(),
            dataset_schema: wire::schema_bytes(&columns)?,
            parameter_schema: wire::schema_bytes(&inputs)?,
        })
    }

    pub async fn bind(&self, handle: &[u8], mut uploads: Uploads) -> Result<()> {
        let (id, _) = split_handle(handle)?;
        self.bound.take(id);
        let mut values = None;
        while let Some(batch) = uploads.try_next().await? {
            for row in 0..batch.num_rows() {
                if values.replace(parameters::row(&batch, row)?).is_some() {
                    return plan_err!("a query takes one row of parameters. Execute it once for each");
                }
            }
        }
        values.into_iter().for_each(|values| self.bound.insert(id, values));
        Ok(())
    }

    pub fn close_statement(&self, handle: &[u8]) -> Result<()> {
        self.bound.take(split_handle(handle)?.0);
        Ok(())
    }

    pub async fn schema(&self, client: Option<Id>, command: Command) -> Result<SchemaRef> {
        if let Command::CommandPreparedStatementQuery(query) = &command
            && let (id, sql) = split_handle(&query.prepared_statement_handle)?
            && self.bound.get(id).is_none()
            && let (columns, inputs) = self.describe(client, sql).await?
            && !inputs.fields().is_empty()
        {
            return Ok(Arc::new(columns));
        }
        Ok(match self.plan_query(client, &command).await? {
            Some(planned) => planned.schema,
            None => self.metadata(command).await?.schema(),
        })
    }

    pub async fn offer(&self, client: Option<Id>, command: Command) -> Result<Offer> {
        let Some(planned) = self.plan_query(client, &command).await? else {
            let schema = self.metadata(command.clone()).await?.schema();
            return Ok(Offer { schema, ticket: command, may_have_effect: false });
        };
        let id: Id = rand::random();
        let ticket = TicketStatementQuery { statement_handle: id.to_le_bytes().to_vec().into() };
        let (schema, may_have_effect) = (Arc::clone(&planned.schema), planned.may_have_effect());
        self.tickets.insert(id, (planned, client));
        Ok(Offer { schema, ticket: Command::TicketStatementQuery(ticket), may_have_effect })
    }

    /// Plans the command, if it is SQL.
    async fn plan_query(&self, client: Option<Id>, command: &Command) -> Result<Option<Planned>> {
        let (sql, values) = match command {
            Command::CommandStatementQuery(query) => (query.query.as_str(), None),
            Command::CommandPreparedStatementQuery(query) => {
                let (id, sql) = split_handle(&query.prepared_statement_handle)?;
                (sql, self.bound.get(id))
            }
            _ => return Ok(None),
        };
        self.plan(client, sql, values.unwrap_or_default()).await.map(Some)
    }

    async fn metadata(&self, command: Command) -> Result<RecordBatch> {
        metadata::answer(command, &self.clients.defaults.state).await
    }

    pub async fn fetch(&self, client: Option<Id>, ticket: Command) -> Result<Messages<FlightData>> {
        let Command::TicketStatementQuery(ticket) = ticket else {
            let batch = self.metadata(ticket).await?;
            return Ok(wire::send(batch.schema(), stream::iter([Ok(batch)])));
        };
        let Some((planned, owner)) = self.tickets.take(split_handle(&ticket.statement_handle)?.0) else {
            let message = "this ticket was used before, or has expired. Execute the statement again";
            return Err(external(Status::not_found(message)));
        };
        let schema = Arc::clone(&planned.schema);
        wire::send_result(schema, planned.run(owner.or(client), &self.clients, &self.workers).await?).await
    }

    /// Runs a prepared statement once for each row of parameters, or just once if it has none.
    pub async fn update_each(&self, client: Option<Id>, handle: &[u8], mut uploads: Uploads) -> Result<i64> {
        let (id, sql) = split_handle(handle)?;
        let mut total = None;
        while let Some(batch) = uploads.try_next().await? {
            if batch.num_columns() > 0 {
                let total = total.get_or_insert(0);
                for row in 0..batch.num_rows() {
                    *total += self.update(client, sql, parameters::row(&batch, row)?).await?;
                }
            }
        }
        match total {
            Some(total) => Ok(total),
            None => self.update(client, sql, self.bound.get(id).unwrap_or_default()).await,
        }
    }

    /// Runs any statement to its end. Gives the number of rows that it wrote or, for a query, returned.
    pub async fn update(&self, client: Option<Id>, sql: &str, values: Row) -> Result<i64> {
        let planned = self.plan(client, sql, values).await?;
        let counts_rows = planned.counts_rows;
        let mut batches = planned.run(client, &self.clients, &self.workers).await?;
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            rows += match batch.columns().first().and_then(|counts| counts.as_primitive_opt::<UInt64Type>()) {
                Some(counts) if counts_rows => counts.iter().flatten().sum(),
                _ => batch.num_rows() as u64,
            };
        }
        Ok(rows as i64)
    }
}

fn split_handle(handle: &[u8]) -> Result<(Id, &str)> {
    let parts = handle.split_first_chunk();
    let parts = parts.and_then(|(id, sql)| Some((Id::from_le_bytes(*id), str::from_utf8(sql).ok()?)));
    parts.ok_or_else(|| plan_datafusion_err!("this server did not issue that handle"))
}
