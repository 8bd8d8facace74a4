//! A scheduler and executors as real processes on loopback, checked against a local session.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

use ballista_core::extension::SessionStateExt;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion_synopsis::cluster::connect;
use tempfile::TempDir;

use crate::cli::{finish, synopsis};
use crate::common::{error_of, explain, numbers, run, session, texts, try_run};

const FILES: usize = 8;
const ROWS_PER_FILE: usize = 1000;
const FIT: &str = "SELECT * FROM nmf_fit(sales, [shop, day], 2, measures => [price], name => 'c')";
const ON_CUBE: &str = "SELECT shop, count(*), avg(price) FROM c WHERE day < 3 GROUP BY shop ORDER BY shop";

/// Killed when dropped.
struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    fn start(arguments: &[&str], folder: &Path, name: &str) -> Self {
        let log = folder.join(name);
        let mut command = synopsis(arguments);
        command.env("TMPDIR", folder).stdout(Stdio::null()).stderr(File::create(&log).unwrap());
        Self { child: command.spawn().unwrap(), log }
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    /// Waits for a whole line that has `text`, and gives what follows the text.
    async fn logged(&self, text: &str) -> String {
        for _ in 0..30_000 {
            if let Some((line, _)) = self.log().split_once(text).and_then(|(_, rest)| rest.split_once('\n')) {
                return line.to_string();
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        panic!("{text} is not in:\n{}", self.log())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

struct Cluster {
    executors: Vec<Process>,
    scheduler: Process,
    url: String,
    folder: TempDir,
}

impl Cluster {
    async fn start(executors: usize) -> Self {
        let folder = TempDir::new().unwrap();
        let scheduler =
            Process::start(&["scheduler", "-v", "--listen", "127.0.0.1:0"], folder.path(), "scheduler");
        let url = scheduler.logged("Scheduler listening on ").await;
        let arguments = ["executor", "-v", "--cores", "2", "--scheduler", url.trim_start_matches("df://")];
        let executors =
            (0..executors).map(|n| Process::start(&arguments, folder.path(), &n.to_string())).collect();
        let cluster = Self { executors, scheduler, url, folder };
        for file in 0..FILES {
            cluster.add_file(file).await;
        }
        for executor in &cluster.executors {
            executor.logged("flight server listening").await;
        }
        cluster
    }

    async fn add_file(&self, file: usize) {
        let (first, path) = (file * ROWS_PER_FILE, self.folder.path().join(format!("sales/{file}.parquet")));
        let rows = format!(
            "SELECT 'the shop at number ' || (value * value % 11) AS shop, value * value % 77 % 7 AS day, \
             nullif(value % 97, 5) * 0.5 AS price, sin(value) + value % 97 / 50 AS size, value % 3 + 1 AS copies \
             FROM range({first}, {first} + {ROWS_PER_FILE})"
        );
        run(&session(), &format!("COPY ({rows}) TO '{}'", path.display())).await;
    }

    fn table(&self) -> String {
        format!(
            "CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION '{}/sales/'",
            self.folder.path().display()
        )
    }

    async fn local(&self) -> SessionContext {
        let ctx = session();
        run(&ctx, &self.table()).await;
        ctx
    }

    async fn client(&self) -> SessionContext {
        let ctx = self.local().await;
        connect(&ctx, &self.url).await.unwrap();
        ctx
    }

    fn jobs(&self) -> usize {
        self.scheduler.log().matches("Job queued").count()
    }

    /// Checks that `sql` gives the same in both sessions, and gives the number of jobs that it took.
    async fn same(&self, local: &SessionContext, client: &SessionContext, sql: &str) -> usize {
        let (expected, before) = (run(local, sql).await, self.jobs());
        let found = run(client, sql).await;
        assert_eq!(texts(&found), texts(&expected), "{sql}");
        assert_eq!(found[0].schema(), expected[0].schema(), "{sql}");
        self.jobs() - before
    }
}

/// From an executor's log, the rows that its tasks wrote whose plans have `operator`.
fn rows_written(executor: &Process, operator: &str) -> usize {
    let log = executor.log();
    let tasks = log.split("Physical plan with metrics ===\n").skip(1).filter(|task| task.contains(operator));
    let metrics = tasks.flat_map(|task| task.lines().next().unwrap().split(['(', ')', ',']));
    let rows = metrics.filter(|metric| metric.trim().starts_with("output_rows"));
    rows.map(|metric| metric.rsplit('=').next().unwrap().parse::<usize>().unwrap()).sum()
}

#[tokio::test]
async fn both_executors_scan_and_only_cells_come_back() {
    let cluster = Cluster::start(2).await;
    let (local, client) = (cluster.local().await, cluster.client().await);
    assert_eq!(cluster.same(&local, &client, FIT).await, 1);

    let cells = texts(&run(&local, "SELECT DISTINCT shop, day FROM sales").await).len();
    assert!(cluster.executors.iter().all(|executor| rows_written(executor, "DataSourceExec") > 0));
    let sent: usize =
        cluster.executors.iter().map(|executor| rows_written(executor, "FinalPartitioned")).sum();
    assert_eq!(sent, cells);

    assert_eq!(cluster.same(&local, &client, ON_CUBE).await, 0);
    run(&client, "SET synopsis.max_error = 0.01").await;
    assert_eq!(
        cluster.same(&local, &client, "SELECT day, count(*) FROM sales GROUP BY day ORDER BY day").await,
        0
    );
    assert_eq!(cluster.same(&local, &client, "SELECT round(sum(size), 6) FROM sales").await, 1);
}

#[tokio::test]
async fn every_pass_runs_on_the_cluster() {
    let cluster = Cluster::start(2).await;
    let (local, client) = (cluster.local().await, cluster.client().await);
    for sql in [
        FIT,
        "SELECT * FROM loglinear_fit(sales, [shop, day], 'shop, day', weight => copies)",
        "SELECT model, facts, g2, fresh FROM cube_fit(sales, [shop, day])",
        "SELECT * FROM cube_check(c, sales)",
        "SELECT * FROM cube_outliers(c, sales) ORDER BY shop, day",
        "SELECT * FROM glm_fit(sales, size, [price, shop], weight => copies)",
    ] {
        assert!(cluster.same(&local, &client, sql).await > 0, "{sql}");
    }

    let moments = "sum(weight), sum(weight * price), sum(weight * price * size), sum(weight * size * size)";
    let exact = numbers(&local, &format!("SELECT {moments} FROM (SELECT *, 1 AS weight FROM sales)")).await;
    let before = cluster.jobs();
    run(&client, "CREATE TABLE small AS SELECT * FROM squash((SELECT shop, price, size FROM sales), 2)")
        .await;
    assert!(cluster.jobs() >= before + 2);
    let squashed = numbers(&client, &format!("SELECT {moments} FROM small")).await;
    for (found, exact) in squashed[0].iter().zip(&exact[0]) {
        assert!((found / exact - 1.0).abs() < 1e-6, "{found} is not {exact}");
    }
    let before = cluster.jobs();
    run(&client, "SELECT * FROM squash_report(sales, small)").await;
    assert!(cluster.jobs() > before);

    let bad = "SELECT * FROM nmf_fit(sales, [shop], 1, weight => size)";
    let error = error_of(&client, bad).await;
    assert!(error.starts_with("Execution error: the weight column size holds -"), "{error}");
}

#[tokio::test]
async fn ordinary_sql_is_exact_wherever_it_runs() {
    let cluster = Cluster::start(2).await;
    let (local, client) = (cluster.local().await, cluster.client().await);
    for ctx in [&local, &client] {
        run(ctx, "CREATE TABLE weeks (day BIGINT, part TEXT) AS VALUES (0, 'end'), (1, 'start')").await;
    }
    let days = "(SELECT day, count(*) AS n FROM sales GROUP BY day)";
    for (jobs, sql) in [
        (1, "SELECT shop, sum(price), count_error(1) FROM sales GROUP BY shop ORDER BY 2 LIMIT 4 OFFSET 1"),
        (1, "SELECT count(*) FROM sales WHERE price > (SELECT avg(price) FROM sales)"),
        (
            1,
            &format!(
                "SELECT a.day, b.day FROM {days} a FULL JOIN {days} b ON a.day = b.day + 1 ORDER BY 1, 2"
            ),
        ),
        (1, "SELECT x, count(*) FROM (SELECT unnest([day, copies]) AS x FROM sales) GROUP BY x ORDER BY x"),
        // Only the aggregates of these go to the cluster.
        (1, &format!("SELECT part, n FROM {days} JOIN weeks USING (day) ORDER BY part")),
        (2, &format!("SELECT count(*) FROM {days} a FULL JOIN {days} b ON a.day > b.day")),
        // And nothing of these.
        (0, "SELECT part, count(*) FROM sales JOIN weeks USING (day) GROUP BY part ORDER BY part"),
        (0, "SELECT count(*), sum(value) FROM sales, range(3)"),
        (0, "SELECT sum(day) FROM (SELECT day FROM sales UNION ALL SELECT 100)"),
        (0, "SELECT count(*) FROM sales"),
        (1, "INSERT INTO weeks SELECT day, min(shop) FROM sales GROUP BY day"),
        (0, "DELETE FROM weeks WHERE day = 1"),
    ] {
        assert_eq!(cluster.same(&local, &client, sql).await, jobs, "{sql}");
    }
    let several = "SELECT count(*) FROM sales WHERE day = (SELECT day FROM sales)";
    assert!(error_of(&client, several).await.contains("more than one row"));

    let before = cluster.jobs();
    assert!(explain(&client, "SELECT sum(price) FROM sales").await.contains("ClusterJob"));
    assert_eq!(cluster.jobs(), before);

    let script = format!("{}; SELECT count(*) AS n FROM sales WHERE copies > 0", cluster.table());
    let command = synopsis(&["--cluster", &cluster.url, "--format", "csv", "-c", &script]).spawn().unwrap();
    assert_eq!(finish(command), (true, format!("n\n{}\n", FILES * ROWS_PER_FILE), String::new()));
    assert_eq!(cluster.jobs(), before + 1);
}

#[tokio::test]
async fn a_refresh_counts_each_file_once_in_a_ballista_session_too() {
    let cluster = Cluster::start(1).await;
    let host = SessionState::new_ballista_state(cluster.url.replace("df:", "http:")).unwrap();
    let host = SessionContext::new_with_state(host);
    connect(&host, &cluster.url).await.unwrap();
    run(&host, &cluster.table()).await;
    let clients = [host, cluster.client().await];
    for client in &clients {
        run(client, FIT).await;
    }

    cluster.add_file(FILES).await;
    let totals = "SELECT count(*), sum(price), count_error(1) FROM";
    let exact = numbers(&cluster.local().await, &format!("{totals} sales")).await;
    for client in &clients {
        let before = cluster.jobs();
        let refreshed = numbers(client, "SELECT facts, fresh FROM cube_refresh(c)").await;
        assert_eq!(refreshed, [[((FILES + 1) * ROWS_PER_FILE) as f64, 1.0]]);
        assert_eq!(numbers(client, &format!("{totals} c")).await, exact);
        assert_eq!(cluster.jobs(), before + 1);
        assert_eq!(numbers(client, &format!("{totals} sales")).await, exact);
    }
    let ordinary = clients[0].sql("SELECT sum(price) FROM sales").await.unwrap();
    assert_eq!(ordinary.create_physical_plan().await.unwrap().name(), "DistributedQueryExec");
}

#[tokio::test]
async fn text_files_are_read_with_all_their_options() {
    let cluster = Cluster::start(1).await;
    let (local, client) = (cluster.local().await, cluster.client().await);
    let path = |name: &str| cluster.folder.path().join(name).display().to_string();
    let copy = format!(
        "COPY (VALUES (1, 2)) TO '{}' STORED AS CSV OPTIONS ('compression' 'gzip')",
        path("a.csv.gz")
    );
    run(&local, &copy).await;
    fs::write(path("b.csv"), "x;y\n# 5;6\n1;2\n").unwrap();
    fs::write(path("c.csv"), "x,y|1,2|").unwrap();
    fs::write(path("d.json"), r#"{"x": 1, "y": 2}"#).unwrap();
    fs::write(path("e.json"), r#"[{"x": 1, "y": 2}]"#).unwrap();
    for (jobs, file, format, options) in [
        (0, "a.csv.gz", "CSV", "'compression' 'gzip'"),
        (1, "b.csv", "CSV", "'delimiter' ';', 'comment' '#'"),
        (0, "c.csv", "CSV", "'terminator' '|'"),
        (1, "d.json", "JSON", "'newline_delimited' 'true'"),
        (0, "e.json", "JSON", "'newline_delimited' 'false'"),
    ] {
        let table =
            format!("t (x INT, y INT) STORED AS {format} LOCATION '{}' OPTIONS ({options})", path(file));
        run(&client, &format!("CREATE OR REPLACE EXTERNAL TABLE {table}")).await;
        let before = cluster.jobs();
        assert_eq!(numbers(&client, "SELECT sum(x + y) FROM t").await, [[3.0]], "{file}");
        assert_eq!(cluster.jobs() - before, jobs, "{file}");
    }
}

#[tokio::test]
async fn messages_may_pass_the_default_size() {
    const BYTES: usize = 17 << 20;
    let cluster = Cluster::start(1).await;
    let client = cluster.client().await;
    let file = cluster.folder.path().join("sales/0.parquet");
    run(&client, &format!("CREATE EXTERNAL TABLE one STORED AS PARQUET LOCATION '{}'", file.display())).await;
    // The text is a literal in the plan, and then one value of the result.
    let sql = format!("SELECT max(shop) || repeat('x', {BYTES}) AS text FROM one WHERE day > 0");
    let rows = texts(&run(&client, &sql).await);
    assert_eq!(rows[0][0].matches('x').count(), BYTES);
    assert_eq!(cluster.jobs(), 1);
}

#[tokio::test]
async fn a_killed_executor_leaves_the_right_cube_or_none() {
    for executors in [2, 1] {
        let mut cluster = Cluster::start(executors).await;
        let (local, client) = (cluster.local().await, cluster.client().await);
        let victim = cluster.executors.pop().unwrap();
        let kill = async move {
            victim.logged("Execute task").await;
            drop(victim);
        };
        let (fitted, ()) = tokio::join!(try_run(&client, FIT), kill);
        match fitted {
            Ok(profiles) => {
                assert_eq!(texts(&profiles), texts(&run(&local, FIT).await));
                cluster.same(&local, &client, ON_CUBE).await;
            }
            Err(error) => {
                assert!(error.to_string().contains("executor"), "{error}");
                assert!(!client.table_exist("c").unwrap());
            }
        }
    }
}

#[tokio::test]
async fn a_scheduler_that_cannot_work_is_an_error() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = format!("df://{}", silent.local_addr().unwrap());
    let command = synopsis(&["--cluster", &silent, "-c", "SELECT 1"]).spawn().unwrap();

    let (idle, dead) = tokio::join!(Cluster::start(0), Cluster::start(0));
    let (of_idle, of_dead) = (idle.client().await, dead.client().await);
    drop(dead.scheduler);
    let (idle, dead) = tokio::join!(error_of(&of_idle, FIT), error_of(&of_dead, FIT));
    assert!(idle.contains("has no executors"));
    assert!(dead.contains("cannot reach the scheduler"));

    let (succeeded, _, error) = finish(command);
    assert!(!succeeded && error.contains("cannot reach the scheduler"), "{error}");
    let error = connect(&session(), "http://127.0.0.1").await.unwrap_err().to_string();
    assert!(error.contains("df://HOST:PORT"), "{error}");
}

#[cfg(all(unix, feature = "flight"))]
#[tokio::test(flavor = "multi_thread")]
async fn executors_read_only_what_a_flight_server_allows() {
    let cluster = Cluster::start(1).await;
    let (open, closed) = (cluster.folder.path().join("open"), cluster.folder.path().join("closed.csv"));
    fs::create_dir(&open).unwrap();
    fs::write(open.join("own.csv"), "x\n1\n").unwrap();
    fs::write(&closed, "x\n2\n").unwrap();
    let server = datafusion_synopsis::flight::Server::new().with_folder(&open);
    let server = crate::flight_client::Running::start(server, cluster.client().await);
    let mut client = server.client().await;

    // With its columns given, declaring a table opens no file.
    let declare =
        |name| format!("CREATE EXTERNAL TABLE {name} (x INT) STORED AS CSV LOCATION '{}/'", open.display());
    client.run(&declare("t")).await;
    assert_eq!((client.run("SELECT sum(x) FROM t").await.as_str(), cluster.jobs()), ("1", 1));
    std::os::unix::fs::symlink(&closed, open.join("link.csv")).unwrap();
    client.run(&declare("u")).await;
    client.refused("SELECT sum(x) FROM u", "outside the folders").await;
}

#[tokio::test]
async fn a_fit_from_a_sample_gives_the_same_cube() {
    let cluster = Cluster::start(2).await;
    let (local, client) = (cluster.local().await, cluster.client().await);
    for ctx in [&local, &client] {
        run(ctx, "SET synopsis.max_cells = 2000").await;
    }
    // Sums of decimals are the same in any order, and so is the room that they take.
    let fit = "SELECT model, facts FROM cube_fit((SELECT * REPLACE (round(size, 1) AS size) FROM sales), max_bytes => 30000, name => 'c')";
    assert!(cluster.same(&local, &client, fit).await >= 3);
    cluster.same(&local, &client, ON_CUBE).await;
}
