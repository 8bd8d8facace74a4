//! The `synopsis` binary, run as a process.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

pub fn synopsis(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_synopsis"));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Whether the process succeeded, then its stdout and stderr.
pub fn finish(child: Child) -> (bool, String, String) {
    let output = child.wait_with_output().unwrap();
    (
        output.status.success(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn piped(arguments: &[&str], input: &str) -> (bool, String, String) {
    let mut child = synopsis(arguments).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    finish(child)
}

#[test]
fn each_format_prints_results_only() {
    let sql = "CREATE TABLE t AS VALUES (1, 'a,b', [1]), (2, NULL, []); \
               SELECT column1 AS n, column2 AS s, column3 AS l FROM t; SELECT 1 AS none WHERE false";
    let (first, second) = (r#"{"n":1,"s":"a,b","l":[1]}"#, r#"{"n":2,"s":null,"l":[]}"#);
    for (format, expected) in [
        ("csv", "n,s,l\n1,\"a,b\",[1]\n2,,[]\nnone\n".to_string()),
        ("json", format!("[{first},{second}]\n[]\n")),
        ("ndjson", format!("{first}\n{second}\n")),
    ] {
        assert_eq!(piped(&["--format", format, "-c", sql], ""), (true, expected, String::new()));
    }
    let (_, table, timings) = piped(&["-c", sql], "");
    assert!(table.contains("| 2 | NULL | []  |") && table.contains("| none |"), "{table}");
    assert!(timings.contains("2 rows in "), "{timings}");
}

#[test]
fn a_script_splits_at_real_semicolons_only() {
    let script =
        "\u{feff}-- a comment;\r\nSELECT 'a;\n;' AS \"b;\"; /* ;\n*/;; SELECT 2 AS c -- no semicolon";
    assert_eq!(piped(&["--format", "ndjson"], script).1, "{\"b;\":\"a;\\n;\"}\n{\"c\":2}\n");
}

#[test]
fn a_script_runs_up_to_its_first_error() {
    for wrong in ["SELECT nothing;", "SELEKT 1;", "SELECT 'unfinished;"] {
        let (success, stdout, stderr) =
            piped(&["--format", "csv"], &format!("SELECT 1 AS a;\n\n{wrong}\nSELECT 2;\n"));
        assert_eq!((success, stdout.as_str()), (false, "a\n1\n"));
        assert!(stderr.starts_with("Error: ") && stderr.contains("at line 3 of the input"), "{stderr}");
    }
}

#[test]
fn explain_never_deletes() {
    let (success, _, stderr) = piped(&[], "CREATE TABLE t AS VALUES (1); EXPLAIN DELETE FROM t;");
    assert!(!success && stderr.contains("would change the rows"), "{stderr}");
}

#[test]
fn a_failing_or_replace_leaves_a_stored_cube() {
    let folder = tempfile::tempdir().unwrap();
    let run = |sql| piped(&["--format", "csv", "--store", folder.path().to_str().unwrap()], sql);
    assert!(run("SELECT * FROM nmf_fit((SELECT 1 AS a), [a], 1, name => 'c')").0);
    for sql in [
        "CREATE OR REPLACE TABLE c AS SELECT 1 / value FROM range(2)",
        "CREATE OR REPLACE EXTERNAL TABLE public.c STORED AS CUBE LOCATION 'none'",
    ] {
        assert!(run(sql).2.contains("is a stored cube"), "{sql}");
    }
    assert_eq!(run("SELECT count(*) AS n FROM c").1, "n\n1\n");
}

#[test]
fn files_are_tables() {
    let folder = tempfile::tempdir().unwrap();
    let sql = "COPY (SELECT value % 3 AS k FROM range(9)) TO 'x.parquet'; COPY (SELECT * FROM 'x.parquet') TO 'x.csv'; \
               SELECT count(*) AS members FROM nmf_fit((SELECT * FROM 'x.csv'), [k], 1)";
    let (success, stdout, stderr) =
        finish(synopsis(&["--format", "csv", "-c", sql]).current_dir(&folder).spawn().unwrap());
    assert!(success && stdout.ends_with("members\n3\n"), "{stdout}{stderr}");
}

#[test]
fn each_kind_of_file_opens_or_says_why_not() {
    let folder = tempfile::tempdir().unwrap();
    let late_text = format!("n\n{}none\n", "1\n".repeat(30_000));
    for (name, text) in [("x.jsonl", "{\"n\": 2}\n{\"n\": 3}\n"), ("x.csv", &late_text)] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let advised = "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'x.csv' OPTIONS ('schema_infer_max_rec' '1000000000'); \
                   SELECT count(TRY_CAST(n AS DOUBLE)) FROM t";
    for (sql, expected) in [
        (
            "SELECT * FROM cube_fit((SELECT * FROM 'x.jsonl'), [n], name => 'c'); SELECT * FROM cube_save(c, 'x.cube')",
            "x.cube,",
        ),
        ("SELECT sum(n) AS total FROM 'x.cube'", "total\n5\n"),
        ("SELECT * FROM 'y.parquet'", "y.parquet is meant as a file, it does not exist"),
        (
            "SELECT 1 FROM cube_fit((SELECT 9 AS n), [n], name => 'x.cube', replace => true); SELECT sum(n) FROM 'x.cube'",
            "\n9\n",
        ),
        ("SELECT sum(n) FROM 'x.csv'", "OPTIONS ('schema_infer_max_rec' '1000000000')"),
        (advised, "\n30000\n"),
        ("CREATE TABLE sales (n INT); SELECT * FROM cube_fit(sale, [n])", "Did you mean sales?"),
        ("SELECT avg(n) FROM (VALUES ('1'), ('NA')) t(n)", "CAST(x AS DOUBLE)"),
        ("SELECT cube_fit(1)", "SELECT * FROM cube_fit("),
    ] {
        let (_, stdout, stderr) =
            finish(synopsis(&["--format", "csv", "-c", sql]).current_dir(&folder).spawn().unwrap());
        assert!(stdout.contains(expected) || stderr.contains(expected), "{sql}: {stdout}{stderr}");
    }
}

#[test]
fn a_long_result_keeps_its_order_in_each_format() {
    let sql = "SET datafusion.execution.batch_size = 1500; SELECT value AS n FROM range(200000) ORDER BY n";
    let rows = |row: fn(usize) -> String| (0..200_000).map(row).collect::<Vec<_>>();
    let objects = rows(|n| format!("{{\"n\":{n}}}"));
    for (format, expected) in [
        ("csv", format!("n\n{}\n", rows(|n| n.to_string()).join("\n"))),
        ("json", format!("[{}]\n", objects.join(","))),
        ("ndjson", objects.join("\n") + "\n"),
    ] {
        assert!(piped(&["--format", format, "-c", sql], "").1 == expected, "{format}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let mut child = synopsis(&["--format", "csv", "-c", "SELECT * FROM range(1000000)"]).spawn().unwrap();
    drop(child.stdout.take());
    assert_eq!(finish(child), (true, String::new(), String::new()));
}

#[test]
fn the_examples_of_the_sql_reference_run() {
    let blocks = include_str!("../../docs/sql.md").split("```sql").skip(1);
    let script: String = blocks.map(|block| block.split("```").next().unwrap()).collect();
    let folder = tempfile::tempdir().unwrap();
    let (success, stdout, stderr) = finish(synopsis(&["-c", &script]).current_dir(&folder).spawn().unwrap());
    assert!(success && stdout.contains("CubeScan") && !stderr.contains("\n0 rows"), "{stderr}");
}

#[test]
fn the_log_of_queries_builds_cubes_that_answer_them() {
    let query = "SELECT a, count(*) FROM t WHERE b <> 'it''s' GROUP BY a";
    let sql = format!(
        "CREATE TABLE t AS SELECT value % 3 AS a, 'b' || (value % 2) AS b FROM range(600); SET synopsis.max_error = 0.1;
         {query}; SELECT exact FROM cube_build((SELECT query FROM cube_log())); {query};
         SELECT query, calls, cube FROM cube_log()"
    );
    let (success, stdout, stderr) = piped(&["--format", "csv", "-c", &sql], "");
    assert!(success && stdout.ends_with(&format!("\"{query}\",2,cube_1\n")), "{stdout}{stderr}");
}

#[test]
fn every_example_runs() {
    let folder = tempfile::tempdir().unwrap();
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("sql").read_dir().unwrap();
    let start = |path: &Path| synopsis(&["-f", path.to_str().unwrap()]).current_dir(&folder).spawn().unwrap();
    for example in examples.map(|file| file.unwrap().path()) {
        let (success, stdout, stderr) = finish(start(&example));
        assert!(success && !stdout.is_empty(), "{}: {stderr}", example.display());
    }
}

#[cfg(not(feature = "cluster"))]
#[test]
fn a_build_without_ballista_names_the_feature() {
    for arguments in
        [["scheduler", "--listen", "x"], ["executor", "--scheduler", "x"], ["--timing", "--cluster", "x"]]
    {
        let (succeeded, _, error) = finish(synopsis(&arguments).spawn().unwrap());
        assert!(!succeeded && error.contains("--features cluster"), "{error}");
    }
}

#[test]
fn a_statement_that_would_overflow_the_stack_or_lose_a_clause_is_refused() {
    let chain = |links: usize| {
        let conditions: Vec<_> = (0..links).map(|link| format!("value = {link}")).collect();
        format!("SELECT count(*) AS n FROM range(9) WHERE {};", conditions.join(" OR "))
    };
    assert_eq!(piped(&["--format", "csv"], &chain(300)).1, "n\n9\n");
    for (sql, cause) in [
        (chain(10_000).as_str(), "too long a chain"),
        ("SELECT count(*) FROM range(9) TABLESAMPLE BERNOULLI (10)", "TABLESAMPLE would be ignored"),
        ("EXPLAIN SELECT 1 FROM (SELECT 1) t TABLESAMPLE SYSTEM (1)", "TABLESAMPLE would be ignored"),
        ("SELECT value FROM range(9) PREWHERE value = 1", "PREWHERE would be ignored"),
        ("SELECT value FROM range(9) GROUP BY value WITH ROLLUP", "GROUP BY ROLLUP (a, b)"),
    ] {
        let (success, _, stderr) = piped(&[], sql);
        assert!(!success && stderr.contains(cause), "{stderr}");
    }
}
