//! What the Flight SQL server refuses.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use arrow_flight::sql::{CommandStatementQuery, ProstMessageExt};
use arrow_flight::{Action, FlightDescriptor};
use datafusion_synopsis::Extension;
use datafusion_synopsis::flight::Server;
use prost::Message;
use tonic::{Code, Status};

use crate::flight_client::{Client, Running, SALES, host};

const OUTSIDE: &str = "outside the folders that this server allows";
const LIMIT: &str = "SELECT value FROM information_schema.df_settings WHERE name = 'synopsis.max_cells'";

#[tokio::test]
async fn unsafe_options_are_refused_before_a_port_is_opened() {
    let (everywhere, loopback) = (SocketAddr::from(([0, 0, 0, 0], 0)), SocketAddr::from(([127, 0, 0, 1], 0)));
    for (server, address, words) in [
        (Server::new(), everywhere, "needs a token"),
        (Server::new().with_plaintext(true), everywhere, "needs a token"),
        (Server::new().with_token("secret"), everywhere, "needs TLS"),
        (Server::new().with_token(""), loopback, "the token is empty"),
        (Server::new().with_tls("no", "no"), loopback, "must be a pair, in PEM"),
        (Server::new().with_folder("no such folder"), loopback, "cannot allow the folder"),
    ] {
        let error = server.bind(address).err().expect(words).to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_call_needs_the_token() {
    let server = Running::start(Server::new().with_token("se:cret"), host(&[]).await);
    let (mut by_password, mut by_bearer) = (server.anonymous().await, server.anonymous().await);
    by_password.0.handshake("anyone", "se:cret").await.unwrap();
    by_bearer.0.set_token("se:cret".into());
    assert_eq!(by_password.run("SELECT 1").await, by_bearer.run("SELECT 1").await);

    let issued = by_password.0.token().unwrap();
    let without_password = format!("{}.", issued.rsplit_once('.').unwrap().0);
    for token in [None, Some("se:cre"), Some("se:crets"), Some(&without_password)] {
        let mut client = server.anonymous().await;
        assert!(client.0.handshake("se:cret", "wrong").await.is_err());
        token.into_iter().for_each(|token| client.0.set_token(token.into()));
        let ticket = by_bearer.plan("SELECT 1").await;
        for error in [
            client.0.execute("SELECT 1".into(), None).await.err(),
            client.0.execute_update("SELECT 1".into(), None).await.err(),
            client.0.prepare("SELECT 1".into(), None).await.err(),
            client.0.get_catalogs().await.err(),
            client.fetch(ticket).await.err(),
        ] {
            assert_eq!(Status::from(error.unwrap()).code(), Code::Unauthenticated);
        }
    }
}

/// A client that has sent back the cookie from a first call.
async fn with_cookie(server: &Running) -> Client {
    let mut client = server.anonymous().await;
    let command = CommandStatementQuery { query: "SELECT 1".into(), transaction_id: None };
    let response =
        client.0.inner_mut().get_schema(FlightDescriptor::new_cmd(command.as_any().encode_to_vec()));
    let cookie = response.await.unwrap().metadata().get("set-cookie").unwrap().to_str().unwrap().to_string();
    client.0.set_header("cookie", format!("other=1; {cookie}"));
    client
}

#[tokio::test(flavor = "multi_thread")]
async fn settings_belong_to_one_client() {
    let server = Running::start(Server::new(), host(&["SET synopsis.max_cells = 1000"]).await);
    let mut clients =
        [server.client().await, with_cookie(&server).await, server.client().await, server.anonymous().await];
    clients[0].run("SET synopsis.max_cells = 10").await;
    clients[0].run("PREPARE mine AS SELECT 5").await;
    clients[1].run("SET synopsis.max_cells = 20").await;
    for sql in ["SET synopsis.max_cells = 30", "PREPARE p AS SELECT 1"] {
        clients[3].refused(sql, "the client keeps no session").await;
    }
    for (client, expected) in clients.iter_mut().zip(["10", "20", "1000", "1000"]) {
        assert_eq!(client.run(LIMIT).await, expected);
    }
    assert_eq!(clients[0].run("EXECUTE mine").await, "5");
    clients[1].refused("EXECUTE mine", "does not exist").await;

    clients[0].0.do_action(Action::new("CloseSession", "")).await.unwrap();
    assert_eq!(clients[0].run(LIMIT).await, "1000");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_is_told_once_that_its_settings_are_gone() {
    let start = async |idle| Running::start(Server::new().with_idle_timeout(idle), host(&[]).await);
    let (server, restarted) = (start(Duration::from_millis(200)).await, start(Duration::MAX).await);
    let (mut client, mut unchanged) = (server.client().await, server.client().await);
    let default = client.run(LIMIT).await;
    client.0.execute_update("SET synopsis.max_cells = 10".into(), None).await.unwrap();
    let ticket = unchanged.plan("SELECT 1").await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(unchanged.fetch(ticket).await.unwrap_err().to_string().contains("has expired"));

    let mut returning = restarted.anonymous().await;
    returning.0.set_token(client.0.token().unwrap().clone());
    for client in [&mut client, &mut returning] {
        assert!(client.try_run(LIMIT).await.unwrap_err().message().contains("this session expired"));
    }
    for client in [&mut client, &mut returning, &mut unchanged] {
        assert_eq!(client.run(LIMIT).await, default);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn limits_cannot_be_raised() {
    let server = Running::start(Server::new(), host(&["SET synopsis.max_cells = 1000"]).await);
    let mut client = server.client().await;
    let limits = "SELECT name, value FROM information_schema.df_settings \
                  WHERE name LIKE 'synopsis.max%' AND name NOT IN ('synopsis.max_error', 'synopsis.max_staleness')";
    for limit in client.run(limits).await.split("; ") {
        let (name, value) = limit.split_once(' ').unwrap();
        let value: u64 = value.parse().unwrap();
        client.run(&format!("SET {name} = {}", value - 1)).await;
        client.run(&format!("SET {name} = {value}")).await;
        client.refused(&format!("SET {name} = {}", value + 1), name).await;
    }
    for (sql, words) in [
        ("SET synopsis.max_cells = 1001", "limited to 1000 on this server"),
        ("SET datafusion.execution.target_partitions = 1000000", "is limited to"),
        ("SET datafusion.execution.batch_size = 1000000000", "is limited to"),
        ("SET datafusion.sql_parser.recursion_limit = 100000", "is limited to"),
        ("SET datafusion.runtime.memory_limit = '100G'", "for the server's operator"),
        ("SET datafusion.runtime.temp_directory = 'elsewhere'", "for the server's operator"),
        ("RESET datafusion.runtime.memory_limit", "for the server's operator"),
    ] {
        client.refused(sql, words).await;
    }
    assert_eq!(client.run(LIMIT).await, "1000");
    client.run("SET synopsis.max_error = 0.5").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_sees_only_its_own_queries() {
    let server = Running::start(Server::new(), host(&["CREATE TABLE logged AS VALUES (1)"]).await);
    let (mut first, mut second) = (server.client().await, server.client().await);
    for client in [&mut first, &mut second] {
        client.run("SET synopsis.max_error = 0.1").await;
    }
    first.run("SELECT DISTINCT column1 FROM logged").await;
    assert_eq!(second.run("SELECT query FROM cube_log()").await, "");
    assert_eq!(first.run("SELECT query FROM cube_log()").await, "SELECT DISTINCT column1 FROM logged");
}

#[tokio::test(flavor = "multi_thread")]
async fn read_only_changes_nothing() {
    let (folder, ctx) = (tempfile::tempdir().unwrap(), host(&SALES).await);
    Extension::new().with_read_only(true).register(&ctx).unwrap();
    let server = Running::start(Server::new().with_folder(folder.path()), ctx);
    let mut client = server.client().await;
    for sql in [
        "SELECT * FROM nmf_fit(sales, [day], 1, name => 'c')",
        "SELECT * FROM nmf_fit((SELECT * FROM nmf_fit(sales, [day], 1, name => 'c')), [member], 1)",
        &format!("SELECT * FROM cube_save(sales_cube, '{}/x.cube')", folder.path().display()),
        &format!("COPY sales TO '{}/x.csv'", folder.path().display()),
        "DROP TABLE sales_cube",
        "DROP SCHEMA public CASCADE",
        "CREATE VIEW v AS SELECT 1",
        "SELECT 1 AS a INTO t",
        "INSERT INTO sales VALUES (1, 'x')",
        "UPDATE sales SET day = 0",
        "EXPLAIN DELETE FROM sales",
        "PREPARE p AS DELETE FROM sales",
    ] {
        client.refused(sql, "read-only").await;
    }
    client.run("SET synopsis.max_cells = 1000").await;
    client.run("SELECT * FROM nmf_fit(sales, [day], 1)").await;
    assert_eq!(client.run("SELECT count(*) AS n, (SELECT count(*) FROM cubes()) FROM sales").await, "2100 1");
    assert_eq!(files(folder.path()), Vec::<String>::new());
}

/// Everything under the folder, with each file's size.
fn files(folder: &Path) -> Vec<String> {
    let describe = |entry: std::io::Result<fs::DirEntry>| {
        let (path, about) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?))).unwrap();
        let inside = if about.is_dir() { files(&path) } else { vec![] };
        format!("{} {} {inside:?}", path.display(), about.len())
    };
    folder.read_dir().unwrap().map(describe).collect()
}

/// Each way to read `file.csv` or `file.cube`, then each way to write beside it.
fn routes(file: &str) -> Vec<String> {
    vec![
        format!("SELECT * FROM '{file}.csv'"),
        format!("SELECT * FROM '{file}*.csv'"),
        format!("SELECT * FROM 'file://{file}.csv'"),
        format!("DESCRIBE '{file}.csv'"),
        format!("SELECT * FROM nmf_fit((SELECT * FROM '{file}.csv'), [day], 1)"),
        format!("CREATE OR REPLACE EXTERNAL TABLE t STORED AS CSV LOCATION '{file}.csv'"),
        format!("CREATE OR REPLACE EXTERNAL TABLE t STORED AS CUBE LOCATION '{file}.cube'"),
        format!("CREATE OR REPLACE EXTERNAL TABLE t (a INT) STORED AS CSV LOCATION '{file}-new/'"),
        format!("COPY sales TO '{file}-new/deep/' STORED AS CSV PARTITIONED BY (shop)"),
        format!("EXPLAIN ANALYZE COPY sales TO '{file}-new.csv'"),
        format!("SELECT * FROM cube_save(sales_cube, '{file}-new.cube')"),
        format!("SELECT * FROM cube_save(sales_cube, '{file}.cube', replace => true)"),
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn files_outside_the_allowed_folders_are_out_of_reach() {
    let temporary = tempfile::tempdir().unwrap();
    let root = temporary.path().display();
    let mut init = SALES.map(String::from).to_vec();
    for file in ["open/x", "open-not/x", "open-not/declared/x", "open-not/viewed"] {
        init.push(format!("COPY sales TO '{root}/{file}.csv'"));
        init.push(format!("SELECT * FROM cube_save(sales_cube, '{root}/{file}.cube')"));
    }
    init.push(format!("CREATE EXTERNAL TABLE declared STORED AS CSV LOCATION '{root}/open-not/declared/'"));
    init.push(format!("CREATE VIEW viewed AS SELECT day FROM '{root}/open-not/viewed.csv'"));
    let ctx = host(&init.iter().map(String::as_str).collect::<Vec<_>>()).await;
    let (open, closed) = (temporary.path().join("open"), temporary.path().join("open-not"));
    let server = Running::start(Server::new().with_folder(&open), ctx);
    let (mut client, before) = (server.client().await, files(&closed));

    let mut outside = vec!["open-not/x", "open/../open-not/x", "open-not/declared/x", "open-not/viewed"];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&closed, open.join("link")).unwrap();
        std::os::unix::fs::symlink(closed.join("missing"), open.join("dangling")).unwrap();
        outside.extend(["open/link/x", "open/dangling/x"]);
        std::os::unix::fs::symlink(closed.join("x.csv"), open.join("linked.csv")).unwrap();
        client.refused(&format!("SELECT * FROM '{root}/open/linked*.csv'"), OUTSIDE).await;
    }
    for sql in outside.iter().flat_map(|file| routes(&format!("{root}/{file}"))) {
        client.refused(&sql, OUTSIDE).await;
    }
    client.refused("INSERT INTO declared VALUES (1, 'x')", OUTSIDE).await;
    let stream =
        format!("CREATE UNBOUNDED EXTERNAL TABLE t (a INT) STORED AS CSV LOCATION '{root}/open/x.csv'");
    client.refused(&stream, "cannot create UNBOUNDED").await;
    assert_eq!(files(&closed), before);

    assert_eq!(
        client.run("SELECT sum(day) AS n, (SELECT sum(day) FROM viewed) FROM declared").await,
        "6300 6300"
    );
    client.run("SELECT * FROM nmf_fit(declared, [day], 1)").await;
    for sql in routes(&format!("{root}/open/x")) {
        client.run(&sql).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_folder_is_allowed_by_default() {
    let (folder, server) = (tempfile::tempdir().unwrap(), Running::with_sales().await);
    let mut client = server.client().await;
    for sql in routes(&format!("{}/x", folder.path().display())) {
        client.refused(&sql, OUTSIDE).await;
    }
}
