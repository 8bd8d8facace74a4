//! A Flight SQL server on a free loopback port, and clients for it.

use arrow::array::RecordBatch;
use arrow_flight::FlightInfo;
use arrow_flight::error::FlightError;
use arrow_flight::sql::client::FlightSqlServiceClient;
use datafusion::common::runtime::SpawnedTask;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_synopsis::flight::Server;
use futures::TryStreamExt;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use crate::common::{run, texts};

/// 2,100 sales, and a cube of them that is exact on one dimension only.
pub const SALES: [&str; 2] = [
    "CREATE TABLE sales AS SELECT value % 7 AS day, 'shop ' || (value % 21) AS shop FROM range(2100)",
    "SELECT * FROM nmf_fit(sales, [day, shop], 2, name => 'sales_cube')",
];

/// A session that reads `FROM 'file'`, after these statements.
pub async fn host(init: &[&str]) -> SessionContext {
    let config = SessionConfig::new().with_information_schema(true).with_target_partitions(2);
    let ctx = SessionContext::new_with_config(config).enable_url_table();
    datafusion_synopsis::register(&ctx).unwrap();
    for sql in init {
        run(&ctx, sql).await;
    }
    ctx
}

/// Stops serving when dropped.
pub struct Running {
    port: u16,
    _task: SpawnedTask<()>,
}

impl Running {
    pub fn start(server: Server, ctx: SessionContext) -> Self {
        let listener = server.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let port = listener.address().port();
        Self {
            port,
            _task: SpawnedTask::spawn(async { listener.serve(ctx, std::future::pending()).await.unwrap() }),
        }
    }

    pub async fn with_sales() -> Self {
        Self::start(Server::new(), host(&SALES).await)
    }

    /// A client that keeps no identity.
    pub async fn anonymous(&self) -> Client {
        let endpoint = Endpoint::new(format!("http://127.0.0.1:{}", self.port)).unwrap();
        Client(FlightSqlServiceClient::new(endpoint.connect().await.unwrap()))
    }

    pub async fn client(&self) -> Client {
        let mut client = self.anonymous().await;
        client.0.handshake("user", "").await.unwrap();
        client
    }
}

pub struct Client(pub FlightSqlServiceClient<Channel>);

impl Client {
    /// Also checks that the stream's schema is the one announced, as ADBC does.
    pub async fn fetch(&mut self, info: FlightInfo) -> Result<Vec<RecordBatch>, FlightError> {
        let mut stream = self.0.do_get(info.endpoint[0].ticket.clone().unwrap()).await?;
        let batches = (&mut stream).try_collect().await?;
        assert_eq!(**stream.schema().unwrap(), info.try_decode_schema().unwrap());
        Ok(batches)
    }

    pub async fn plan(&mut self, sql: &str) -> FlightInfo {
        self.0.execute(sql.into(), None).await.unwrap()
    }

    pub async fn try_run(&mut self, sql: &str) -> Result<Vec<RecordBatch>, Status> {
        let info = self.0.execute(sql.into(), None).await?;
        Ok(self.fetch(info).await?)
    }

    /// The result, with spaces between values and semicolons between rows.
    pub async fn run(&mut self, sql: &str) -> String {
        text(&self.try_run(sql).await.unwrap_or_else(|error| panic!("{sql}\nfailed: {error}")))
    }

    /// Fails unless the statement is refused with these words, as a query and as an update.
    pub async fn refused(&mut self, sql: &str, words: &str) {
        let as_query = self.try_run(sql).await.expect_err(sql);
        let as_update = Status::from(self.0.execute_update(sql.into(), None).await.expect_err(sql));
        for error in [as_query, as_update] {
            assert!(error.message().contains(words), "{sql}\nfailed with: {}", error.message());
        }
    }
}

pub fn text(batches: &[RecordBatch]) -> String {
    texts(batches).iter().map(|row| row.join(" ")).collect::<Vec<_>>().join("; ")
}
