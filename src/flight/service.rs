//! What each Flight SQL command does.
//!
//! A prepared statement's handle is a random id followed by its SQL, which is planned anew at each
//! execution. It thereby follows the cubes and settings of that moment, and costs the server no memory.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use arrow_flight::FlightData;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::sql::{
    ActionCreatePreparedStatementResult, Command, CommandStatementIngest, TicketStatementQuery,
};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use futures::stream;
use tokio::runtime::Handle;
use tonic::Status;

use super::clients::{Clients, Session};
use super::expiring::{Expiring, Id};
use super::files::Folders;
use super::identity::Gate;
use super::session_options::{self, INVALID_VALUE, Options, Refusals};
use super::statement::{self, Planned};
use super::wire::{self, Messages, external};
use super::{guard, ingest, jdbc, metadata};
use crate::catalog::Host;
use crate::statement::check_loses_nothing;
use crate::statement::parameters::{self, Row};

const MAX_TICKETS: usize = 4096;
const TICKET_LIFETIME: Duration = Duration::from_secs(300);
const MAX_BOUND_STATEMENTS: usize = 16_384;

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
        let (session, started) = (self.session(client)?, std::time::Instant::now());
        let state = session.lend();
        let plan = parameters::bind(statement::logical_plan(sql, &state, &self.folders).await?, values)?;
        let plan = statement::resolve_execute(plan, &session).await?;
        Ok(Planned::new(plan, &state, Arc::clone(&session)).await?.logged(sql, started))
    }

    /// The schemas of the result and of the parameters, as far as they are known before any are bound.
    async fn describe(&self, client: Option<Id>, sql: &str, for_jdbc: bool) -> Result<(Schema, Schema)> {
        let session = self.session(client)?;
        let state = session.lend();
        let plan = statement::logical_plan(sql, &state, &self.folders).await?;
        // A parameter of unknown type is announced as text, since JDBC can bind nothing to the null type.
        let field = |(index, data_type): (usize, Option<DataType>)| {
            Field::new(format!("${}", index + 1), data_type.unwrap_or(DataType::Utf8), true)
        };
        let fields: Vec<_> = parameters::types(&plan)?.into_iter().enumerate().map(field).collect();
        let mut inputs = wire::plain_schema(&Schema::new(fields));
        if for_jdbc {
            inputs = jdbc::announce(&inputs, &plan)?;
        }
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
        for_jdbc: bool,
    ) -> Result<ActionCreatePreparedStatementResult> {
        let (columns, inputs) = self.describe(client, sql, for_jdbc).await?;
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: [&rand::random::<Id>().to_le_bytes(), sql.as_bytes()].concat().into(),
            dataset_schema: wire::schema_bytes(&columns)?,
            parameter_schema: wire::schema_bytes(&inputs)?,
        })
    }

    pub async fn bind(&self, handle: &[u8], mut upload: FlightRecordBatchStream) -> Result<()> {
        let (id, _) = split_handle(handle)?;
        self.bound.take(id);
        let mut values = None;
        while let Some(batch) = next_parameters(&mut upload).await? {
            for row in 0..batch.num_rows() {
                if values.replace(parameter_row(&batch, row)?).is_some() {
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
            && let (columns, inputs) = self.describe(client, sql, false).await?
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
    pub async fn update_each(
        &self,
        client: Option<Id>,
        handle: &[u8],
        mut upload: FlightRecordBatchStream,
    ) -> Result<i64> {
        let (id, sql) = split_handle(handle)?;
        let mut total = None;
        while let Some(batch) = next_parameters(&mut upload).await? {
            if batch.num_columns() > 0 {
                let total = total.get_or_insert(0);
                for row in 0..batch.num_rows() {
                    *total += self.update(client, sql, parameter_row(&batch, row)?).await?;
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

    /// Stores an upload in a table. Gives its number of rows.
    pub async fn ingest(
        &self,
        client: Option<Id>,
        command: CommandStatementIngest,
        upload: FlightRecordBatchStream,
    ) -> Result<i64> {
        let session = self.session(client)?;
        let state = session.lend();
        if Host::of(&*state).read_only {
            return guard::deny(guard::READ_ONLY);
        }
        let (plan, rows) = ingest::plan(command, upload, &state).await?;
        guard::check_plan(&plan, false, &self.folders)?;
        check_loses_nothing(&plan, &state)?;
        let planned = Planned::new(plan, &state, Arc::clone(&session)).await?;
        planned.run(client, &self.clients, &self.workers).await?.try_collect::<Vec<_>>().await?;
        Ok(rows as i64)
    }

    pub fn options(&self, client: Option<Id>) -> Result<Options> {
        Ok(session_options::current(&self.session(client)?.state))
    }

    /// Each option is set as by `SET`, under the same rules. Those that fail leave the others set.
    pub async fn set_options(&self, client: Id, Options { options }: Options) -> Result<Refusals> {
        let (session, mut result) = (self.session(Some(client))?, Refusals::default());
        for (name, value) in options {
            let set = async {
                let statement = session_options::statement(&name, value, &session.state)?;
                guard::check_plan(&statement, false, &self.folders).or(Err(INVALID_VALUE))?;
                self.clients.change(Some(client), statement).await.or(Err(INVALID_VALUE))
            };
            if let Err(refusal) = set.await {
                result.refusals.insert(name, refusal);
            }
        }
        Ok(result)
    }
}

async fn next_parameters(upload: &mut FlightRecordBatchStream) -> Result<Option<RecordBatch>> {
    upload.try_next().await.map_err(|error| plan_datafusion_err!("cannot read the parameters: {error}"))
}

fn parameter_row(batch: &RecordBatch, row: usize) -> Result<Row> {
    let columns = batch.columns().iter().zip(batch.schema_ref().fields());
    columns
        .map(|(column, field)| jdbc::restore(ScalarValue::try_from_array(column, row)?.compacted(), field))
        .collect()
}

fn split_handle(handle: &[u8]) -> Result<(Id, &str)> {
    let parts = handle.split_first_chunk();
    let parts = parts.and_then(|(id, sql)| Some((Id::from_le_bytes(*id), str::from_utf8(sql).ok()?)));
    parts.ok_or_else(|| plan_datafusion_err!("this server did not issue that handle"))
}
