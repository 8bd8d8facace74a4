//! The Flight SQL protocol, as drivers use it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use arrow::array::{Array, AsArray, record_batch};
// `record_batch!` expects the crate of that name.
use arrow::datatypes::{self as arrow_schema, DataType, Schema};
use arrow_flight::sql::{
    CommandGetDbSchemas, CommandGetPrimaryKeys, CommandGetTables, CommandStatementQuery, ProstMessageExt,
    SqlInfo,
};
use arrow_flight::{FlightDescriptor, IpcMessage};
use async_trait::async_trait;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion_synopsis::flight::Server;
use futures::StreamExt;
use prost::Message;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType};
use tonic::{Code, Status};

use crate::common::{session, texts};
use crate::flight_client::{Client, Running, SALES, host, text};

struct Remote {
    client: Client,
    _server: Running,
}

#[async_trait]
impl AsyncDB for Remote {
    type Error = std::io::Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> std::io::Result<DBOutput<DefaultColumnType>> {
        let batches =
            self.client.try_run(sql).await.map_err(|error| std::io::Error::other(error.message()))?;
        Ok(DBOutput::Rows { types: vec![], rows: texts(&batches) })
    }

    async fn shutdown(&mut self) {}

    /// A record that only an operator may run is marked `skipif flight`.
    fn engine_name(&self) -> &str {
        "flight"
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_scripts_pass_over_flight() {
    crate::slt::run_scripts(|| async {
        let server = Server::new().with_folder(std::env::temp_dir()).with_folder(env!("CARGO_MANIFEST_DIR"));
        let server = Running::start(server, session());
        Ok(Remote { client: server.client().await, _server: server })
    })
    .await;
}

/// Adds `counted(x)`, which gives `x` and counts the rows that it sees.
fn count_rows(ctx: &SessionContext) -> impl Fn() -> usize + use<> {
    let rows = Arc::new(AtomicUsize::new(0));
    let seen = Arc::clone(&rows);
    let count = move |arguments: &[ColumnarValue]| {
        seen.fetch_add(ColumnarValue::values_to_arrays(arguments)?[0].len(), Ordering::Relaxed);
        Ok(arguments[0].clone())
    };
    let int = DataType::Int64;
    ctx.register_udf(create_udf("counted", vec![int.clone()], int, Volatility::Volatile, Arc::new(count)));
    move || rows.load(Ordering::Relaxed)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fit_runs_once_when_it_is_fetched() {
    let ctx = host(&[]).await;
    let rows_read = count_rows(&ctx);
    let server = Running::start(Server::new(), ctx);
    let mut client = server.client().await;
    let fit = "SELECT * FROM nmf_fit((SELECT counted(value) % 3 AS k FROM range(9)), [k], 1, name => 'c')";

    let mut prepared = client.0.prepare(fit.into(), None).await.unwrap();
    let command = CommandStatementQuery { query: fit.into(), transaction_id: None };
    let descriptor = FlightDescriptor::new_cmd(command.as_any().encode_to_vec());
    let schema = client.0.inner_mut().get_schema(descriptor).await.unwrap().into_inner();
    assert_eq!(&Schema::try_from(schema).unwrap(), prepared.dataset_schema().unwrap());
    client.plan(fit).await;
    let info = prepared.execute().await.unwrap();
    assert_eq!((rows_read(), client.run("SELECT name FROM cubes()").await.as_str()), (0, ""));

    client.fetch(info.clone()).await.unwrap();
    assert_eq!(Status::from(client.fetch(info).await.unwrap_err()).code(), Code::NotFound);
    assert_eq!(rows_read(), 9);
    assert_eq!(server.anonymous().await.run("SELECT count(*) FROM c").await, "9");
}

#[tokio::test(flavor = "multi_thread")]
async fn planning_a_statement_changes_nothing() {
    let server = Running::with_sales().await;
    let mut client = server.client().await;
    for sql in [
        "DELETE FROM sales",
        "EXPLAIN ANALYZE DELETE FROM sales",
        "UPDATE sales SET day = 0",
        "INSERT INTO sales VALUES (1, 'x')",
        "DROP TABLE sales",
        "SET datafusion.catalog.default_schema = 'other'",
    ] {
        client.0.prepare(sql.into(), None).await.unwrap().execute().await.unwrap();
        assert_eq!(client.run("SELECT count(*), sum(day) FROM sales").await, "2100 6300", "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn results_stream_and_a_dropped_client_cancels_its_query() {
    let ctx = host(&[]).await;
    let rows_read = count_rows(&ctx);
    let server = Running::start(Server::new(), ctx);
    let endless = "(SELECT counted(value) AS v FROM range(1000000000000000))";
    for sql in [
        format!("SELECT * FROM {endless}"),
        format!("SELECT sum(v % 2) FROM {endless}"),
        format!("SELECT * FROM nmf_fit((SELECT v % 2 AS k FROM {endless}), [k], 1)"),
    ] {
        let (mut client, before) = (server.client().await, rows_read());
        let ticket = client.plan(&sql).await.endpoint[0].ticket.clone().unwrap();
        let read = async move { client.0.do_get(ticket).await.unwrap().count().await };
        let started = async {
            while rows_read() < before + 200_000 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::select! {
            _ = read => panic!("{sql} ended"),
            () = started => {}
        }
        let stopped = async {
            let mut last = 0;
            while std::mem::replace(&mut last, rows_read()) != last {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), stopped).await.expect(&sql);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn parameters_are_bound() {
    let server = Running::with_sales().await;
    let mut client = server.client().await;
    for sql in [
        "SELECT count(*) FROM sales_cube WHERE day >= $1 AND day <> $2",
        "SELECT count(*) FROM sales WHERE day >= ? AND day <> ? AND shop <> '?'",
    ] {
        let mut prepared = client.0.prepare(sql.into(), None).await.unwrap();
        assert_eq!(prepared.parameter_schema().unwrap().field(1).data_type(), &DataType::Int64);
        assert!(prepared.execute().await.unwrap_err().to_string().contains("2 parameters, but 0 are bound"));
        for (from, expected) in [(0.0, "1800"), (3.5, "600")] {
            prepared
                .set_parameters(record_batch!(("a", Float64, [from]), ("b", Int32, [6])).unwrap())
                .unwrap();
            assert_eq!(text(&client.fetch(prepared.execute().await.unwrap()).await.unwrap()), expected);
        }
        prepared.set_parameters(record_batch!(("a", Int64, [1, 2]), ("b", Int64, [1, 2])).unwrap()).unwrap();
        assert!(prepared.execute().await.unwrap_err().to_string().contains("one row of parameters"));
        prepared.close().await.unwrap();
    }
    client.refused("SELECT $2", "$1 is missing").await;
    client.refused("SELECT $1, ?", "mixes ?").await;
    client.refused("SELECT 1; SELECT 2", "Send one at a time").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn any_statement_works_by_any_path() {
    let server = Running::with_sales().await;
    let mut client = server.client().await;
    for (sql, rows) in [
        ("CREATE OR REPLACE TABLE t (a INT)", 0),
        ("INSERT INTO t VALUES (1), (2)", 2),
        ("SELECT * FROM nmf_fit(sales, [day], 1, name => 'c', replace => true)", 7),
    ] {
        assert_eq!(client.0.execute_update(sql.into(), None).await.unwrap(), rows);
        let mut prepared = client.0.prepare(sql.into(), None).await.unwrap();
        assert_eq!(prepared.dataset_schema().unwrap().fields().is_empty(), !sql.starts_with("SELECT"));
        assert_eq!(prepared.execute_update().await.unwrap(), rows);
        client.fetch(prepared.execute().await.unwrap()).await.unwrap();
    }
    assert_eq!(client.run("SELECT count(*) AS n, (SELECT count(*) FROM c) FROM t").await, "6 2100");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_query_has_its_own_now() {
    let server = Running::with_sales().await;
    let mut client = server.client().await;
    assert_ne!(client.run("SELECT now()").await, client.run("SELECT now()").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn estimates_are_marked() {
    let server = Running::with_sales().await;
    let mut client = server.client().await;
    for (sql, cubes) in [
        ("SELECT day, shop, count(*) FROM sales_cube GROUP BY day, shop", Some("sales_cube")),
        ("SELECT day, count(*) FROM sales_cube GROUP BY day", None),
        ("SELECT day, shop, count(*) FROM sales GROUP BY day, shop", None),
    ] {
        let marks = client.try_run(sql).await.unwrap()[0].schema().metadata.clone();
        assert_eq!(marks.get("synopsis.cubes").map(String::as_str), cubes);
        assert_eq!(marks.get("synopsis.estimated").map(String::as_str), cubes.map(|_| "true"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn parquet_comes_in_plain_types_and_as_announced() {
    let folder = tempfile::tempdir().unwrap();
    let location = format!("'{}/sales/'", folder.path().display());
    let copy = format!("COPY sales TO {location} STORED AS PARQUET PARTITIONED BY (day)");
    let declare = format!("CREATE EXTERNAL TABLE files STORED AS PARQUET LOCATION {location}");
    let server = Running::start(Server::new(), host(&[SALES[0], &copy, &declare]).await);
    let mut client = server.client().await;
    for sql in [
        "SELECT shop, day, [shop], struct(shop), map([shop], [day]), arrow_cast(shop, 'BinaryView') AS b FROM files",
        "SELECT count(*), min(shop), coalesce(max(shop), 'x') FROM files",
        "SELECT shop, 1 AS n FROM files UNION ALL SELECT NULL, 2.5",
    ] {
        let mut prepared = client.0.prepare(sql.into(), None).await.unwrap();
        let schema = client.fetch(prepared.execute().await.unwrap()).await.unwrap()[0].schema();
        assert_eq!(prepared.dataset_schema().unwrap(), schema.as_ref());
        assert!(!["View", "Dictionary"].iter().any(|kind| format!("{schema:?}").contains(kind)), "{schema}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tools_see_the_real_catalog() {
    let server = Running::with_sales().await;
    let mut client = server.client().await;
    client.run("CREATE SCHEMA extra").await;
    client.run("CREATE VIEW extra.days AS SELECT day FROM sales").await;

    let tables = CommandGetTables::default();
    let views = CommandGetTables { table_types: vec!["VIEW".into()], ..tables.clone() };
    let about = vec![SqlInfo::FlightSqlServerName, SqlInfo::FlightSqlServerReadOnly];
    for (info, expected) in [
        (client.0.get_catalogs().await, "datafusion"),
        (
            client.0.get_db_schemas(CommandGetDbSchemas::default()).await,
            "datafusion extra; datafusion public",
        ),
        (client.0.get_table_types().await, "TABLE; VIEW"),
        (client.0.get_tables(views).await, "datafusion extra days VIEW"),
        (client.0.get_primary_keys(CommandGetPrimaryKeys::default()).await, ""),
        (client.0.get_sql_info(about).await, "0 {string_value=datafusion-synopsis}; 3 {bool_value=false}"),
    ] {
        assert_eq!(text(&client.fetch(info.unwrap()).await.unwrap()), expected);
    }

    let cubes =
        CommandGetTables { table_name_filter_pattern: Some("%cube".into()), include_schema: true, ..tables };
    let info = client.0.get_tables(cubes).await.unwrap();
    let batches = client.fetch(info).await.unwrap();
    let schemas = &batches[0]["table_schema"];
    let columns = Schema::try_from(IpcMessage(schemas.as_binary::<i32>().value(0).to_vec().into())).unwrap();
    let columns: Vec<_> =
        columns.fields().iter().map(|f| format!("{} {}", f.name(), f.data_type())).collect();
    assert_eq!((schemas.len(), columns.join(", ").as_str()), (1, "day Int64, shop Utf8"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_error_arrives() {
    let server = Running::with_sales().await;
    server.client().await.refused(&format!("SELECT \"{}\"", "é".repeat(20_000)), "No field named").await;
}
