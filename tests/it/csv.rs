//! Files as people save them give the clean file's result, or a message that names the cause.

use std::fs;

use arrow::array::{ArrayRef, DictionaryArray, RecordBatch};
use arrow::datatypes::{Int8Type, Int16Type};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion_synopsis::session::Session;
use futures::TryStreamExt;
use tempfile::TempDir;

use crate::common::{error_of, run, session, texts};

const CLEAN: &str = "shop,day,price\nnorth,2024-01-31,1.5\n\"a, b; c\",2024-02-01,1250\nnorth,2024-02-01,\n";
const ROWS: &str = "SELECT shop, day, price + 0 FROM t ORDER BY 1, 2";
const RESULT: &str = "a, b; c|2024-02-01|1250 north|2024-01-31|1.5 north|2024-02-01|NULL";

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| folder.add(name, text));
        folder
    }

    fn add(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// The last statement's rows or the first error, and then any warnings. `@` stands for the folder.
    async fn output(&self, script: &str) -> String {
        self.output_in(&mut Session::open(None, None).await.unwrap(), script).await
    }

    async fn output_in(&self, session: &mut Session, script: &str) -> String {
        let mut output = String::new();
        for sql in script.replace('@', self.0.path().to_str().unwrap()).split(";\n") {
            let rows = async { session.sql(sql, vec![]).await?.stream.try_collect::<Vec<_>>().await };
            match rows.await {
                Ok(rows) => {
                    output = texts(&rows).iter().map(|row| row.join("|")).collect::<Vec<_>>().join(" ")
                }
                Err(error) => return format!("Error: {error}"),
            }
        }
        session
            .warnings()
            .take()
            .iter()
            .fold(output, |output, warning| format!("{output} Warning: {warning}"))
    }

    async fn query(&self, columns: &str, options: &str, sql: &str) -> String {
        self.output(&format!(
            "CREATE EXTERNAL TABLE t {columns} STORED AS CSV LOCATION '@/' {options};\n{sql}"
        ))
        .await
    }
}

async fn read(text: &str, options: &str, sql: &str) -> String {
    Folder::with(&[("x.csv", text)]).query("", options, sql).await
}

fn separated_by(separator: &str) -> String {
    CLEAN.replace(',', separator).replace(&format!("a{separator} b"), "a, b")
}

#[tokio::test]
async fn the_form_of_a_file_changes_nothing() {
    let semicolons = separated_by(";");
    let dates = |first: &str, second: &str| CLEAN.replace("2024-01-31", first).replace("2024-02-01", second);
    for text in [
        CLEAN.to_string(),
        separated_by("\t"),
        separated_by("|"),
        format!("\u{feff}{}", semicolons.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_string(),
        format!("\n{}", CLEAN.replace('\n', "\n\n")),
        format!("{CLEAN},,\n   \n,,\n"),
        CLEAN.replace('\n', ",\n"),
        format!("Sales in May\n{CLEAN}"),
        format!("Sales;;\n;;\n{semicolons}"),
        format!("# Exported: 2024-03-01\n# Source: till\n{CLEAN}"),
        format!("sep=;\r\n{semicolons}"),
        CLEAN.replace("shop,day,price", " shop , day ,price ").replace("north,", " north , "),
        CLEAN.replace("shop,day,price", "SHOP,Day,Price"),
        CLEAN.replace(",\n", ",NA\n"),
        CLEAN.replace("1250", "\"1,250\""),
        semicolons.replace("1.5", "1,5"),
        semicolons.replace("1.5", "1,5").replace("1250", "1.250"),
        semicolons.replace("1.5", "1,5").replace("1250", "1\u{a0}250,0"),
        dates("31/01/2024", "01/02/2024"),
        dates("1/31/2024", "2/1/2024"),
        dates("31.01.2024", "01.02.2024"),
        dates("2024/01/31", "1 Feb 2024"),
    ] {
        assert_eq!(read(&text, "", ROWS).await, RESULT, "{text:?}");
    }
}

#[tokio::test]
async fn values_keep_their_meaning() {
    for (text, options, expected) in [
        ("zip\n007\n7\n", "", "007 7"),
        ("id\n12345678901234567890\n", "", "12345678901234567890"),
        ("country,n\nNA,1\nFR,2\n", "", "NA|1 FR|2"),
        ("\"country\",\"n\"\n\"NA\",1\nNA,NA\n", "", "NA|1 NULL|NULL"),
        ("item,n\nNA,1\nx,NA\n", "OPTIONS ('null_regex' '^NA$')", "NULL|1 x|NULL"),
        (
            "at,n\n1/31/2024 2:05 PM,1\n2024-02-01T00:00:00+01:00,2\n",
            "",
            "2024-01-31T14:05:00|1 2024-01-31T23:00:00|2",
        ),
        ("note,n,note\nx,1,y\n", "", "x|1|y"),
        ("x\n1\n\"\"\n2\n", "", "1 NULL 2"),
        (",a\n0,x\n1,y\n", "", "0|x 1|y"),
        ("a,b\n x ,1\n,\n", "OPTIONS ('spaces' 'keep', 'empty_rows' 'keep')", " x |1 NULL|NULL"),
        ("a,b\nx,1\nTotal,1\n", "OPTIONS ('total_rows' 'skip')", "x|1"),
        ("a,b\nTotal,1\nBP,2\nTotal,3\n", "", "Total|1 BP|2 Total|3"),
        ("a;b\nx;1,250\n", "OPTIONS ('decimal' ',')", "x|1.25"),
        ("a\n01/02/2024\n", "OPTIONS ('date_order' 'mdy')", "2024-01-02"),
        ("Title\na,b\nx,y\n", "OPTIONS ('skip_rows' '1')", "x|y"),
        (
            "1,2\n3\n",
            "OPTIONS ('has_header' 'false', 'truncated_rows' 'true', 'delimiter' ',')",
            "1|2 3|NULL",
        ),
    ] {
        assert_eq!(read(text, options, "SELECT * FROM t").await, expected, "{text:?}");
    }
}

#[tokio::test]
async fn what_cannot_be_read_safely_is_named() {
    let late = |value: &str| format!("n\n{}{value}\n", "1\n".repeat(20_000));
    for (text, message) in [
        ("a;b\nx;1,250\n", "x.csv, line 2: \"1,250\" in the column b may be 1250 or 1.250"),
        ("a,b\r\nx,01/02/2024\r\n", "line 2: \"01/02/2024\" in the column b may be 2024-02-01 or 2024-01-02"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "line 4: the last row seems to be a total"),
        ("a,b\nx,1\ny\nz,2\n", "line 3: the row that starts \"y\" has 1 values"),
        ("Title\na,b\nx,y\n", "'skip_rows' '1'"),
        ("price\n1,5\n2,5\n", "has 2 values, but the file has 1 columns"),
        ("a,b\nx,1\ny,\"2\nz,3\n", "line 3: a quote is opened and never closed"),
        ("n\n1\nabout 2\n", "Warning: the column n has numbers or dates, but is text because of \"about 2\""),
        ("n\n$1\n$2\n", "is text because of \"$1\""),
        ("a,n\nNA,1\nx,NA\n", "Warning: NA is read as a word in the column a"),
        (&late("1.5"), "line 20002: \"1.5\" does not fit the column n"),
        (&late("007"), "\"007\" does not fit the column n"),
    ] {
        let output = read(text, "", "SELECT * FROM t").await;
        assert!(output.contains(message), "{text:.60}: {output:.400}");
    }
    let folder = Folder::with(&[]);
    folder.add("x.csv", b"shop\nCaf\xe9 Noir\n");
    assert!(folder.output("SELECT * FROM '@/x.csv'").await.contains("line 2: the text is not UTF-8"));
}

#[tokio::test]
async fn each_file_is_read_by_its_own_header() {
    let folder = Folder::with(&[
        ("1.csv", "shop,units\nA,1\n"),
        ("2.csv", "PRICE;Units;shop\n2,5;20;B\n"),
        ("3.CSV", "shop,price,units\nC,4,300\n"),
        ("_SUCCESS", ""),
    ]);
    assert_eq!(folder.query("", "", "SELECT sum(units), sum(price), count(price) FROM t").await, "321|6.5|2");
    assert_eq!(folder.query("(units INT, shop TEXT)", "", "SELECT sum(units) FROM t").await, "321");
    assert_eq!(folder.output("SELECT sum(units) FROM '@/'").await, "321");

    let folder = Folder::with(&[("1.csv", "a,b\n1,20\n"), ("2.csv", "b,a\n40,3\n")]);
    let renamed = "INSERT INTO t VALUES (5, 60);\nSELECT sum(x), sum(y) FROM t";
    assert_eq!(folder.query("(x INT, y DECIMAL(5, 1))", "", renamed).await, "9|120.0");

    let (folder, mut session) =
        (Folder::with(&[("1.csv", "a,b\n1,2\n")]), Session::open(None, None).await.unwrap());
    folder.output_in(&mut session, "CREATE VIEW t AS SELECT * FROM '@/'").await;
    folder.add("2.csv", "a,c\n3,4\n");
    assert!(
        folder
            .output_in(&mut session, "SELECT sum(b) FROM t")
            .await
            .contains("2.csv has no column b, but has c")
    );
}

#[tokio::test]
async fn a_file_split_among_threads_gives_each_row_once() {
    let split = "SET datafusion.execution.target_partitions = 7;\nSET datafusion.optimizer.repartition_file_min_size = 1";
    let query = |options: &str| {
        format!(
            "{split};\nCREATE EXTERNAL TABLE t STORED AS CSV LOCATION '@/' {options};\nSELECT count(*), sum(n) FROM t"
        )
    };
    let rows = |note: &str| (1..=200).map(|n| format!("{n},{note}\n")).collect::<String>();
    for line_end in ["\n", "\r\n", "\r"] {
        let text = format!("{}\n\nn,note\n{}", "A long title ".repeat(40), rows("x")).replace('\n', line_end);
        assert_eq!(Folder::with(&[("x.csv", &text)]).output(&query("")).await, "200|20100", "{line_end:?}");
    }
    let folder = Folder::with(&[("x.csv", &format!("n,note\n0,x\n{}", rows("\"1,a\n2,b\n3,c\"")))]);
    assert_eq!(folder.output(&query("")).await, "201|20100");
    let unseen = folder.output(&query("OPTIONS ('schema_infer_max_rec' '1')")).await;
    assert!(unseen.contains("'newlines_in_values' 'true'"), "{unseen}");
}

#[tokio::test]
async fn a_name_without_quotes_finds_a_column_in_any_case() {
    let folder = Folder::with(&[("x.csv", "Shop,UNITS\nb,1\nb,2\na,4\n")]);
    for (sql, expected) in [
        ("SELECT shop, sum(units) AS units FROM t WHERE t.units > 0 GROUP BY shop ORDER BY units", "b|3 a|4"),
        ("SELECT \"Shop\", round(avg(units + 1) * max(units)) FROM t GROUP BY 1 ORDER BY shop", "a|20 b|5"),
        (
            "SELECT count(*) FROM t WHERE EXISTS (SELECT 1 FROM (VALUES ('a')) u(shop) WHERE shop = t.\"Shop\")",
            "1",
        ),
    ] {
        assert_eq!(folder.query("", "", sql).await, expected, "{sql}");
    }
    assert!(folder.query("", "", "SELECT \"shop\" FROM t").await.starts_with("Error"));
}

#[tokio::test]
async fn a_pattern_may_span_folders_and_sees_new_ones() {
    let folder = Folder::with(&[
        ("hive/year=2023/a.csv", "n\n1\n"),
        ("hive/year=2024/a.csv", "n\n2\n"),
        ("hive/year=2024/deeper/a.csv", "n\n100\n"),
        ("plain/jan/a.csv", "n\n4\n"),
        ("plain/a.csv", "n\n100\n"),
        ("odd [1].csv", "n\n5\n"),
    ]);
    assert_eq!(folder.output("SELECT year, n FROM '@/hive/*/*.csv' ORDER BY n").await, "2023|1 2024|2");
    assert_eq!(folder.output("SELECT n FROM '@/hive/year=*3/*.csv' WHERE year = '2023'").await, "1");
    assert_eq!(folder.output("SELECT sum(n) FROM '@/hive/**/*.csv'").await, "103");
    assert_eq!(folder.output("SELECT n FROM '@/odd [1].csv'").await, "5");

    let mut session = Session::open(None, None).await.unwrap();
    let fit = "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '@/plain/*/*.csv';\nSELECT facts, fresh FROM cube_fit(t, [n], name => 'c')";
    assert_eq!(folder.output_in(&mut session, fit).await, "1|true");
    folder.add("plain/feb/a.csv", "n\n8\n");
    assert_eq!(folder.output_in(&mut session, "SELECT fresh FROM cubes()").await, "false");
    assert_eq!(
        folder.output_in(&mut session, "SELECT 1 FROM cube_refresh(c);\nSELECT sum(n) FROM c").await,
        "12"
    );

    folder.add("hive/stray.csv", "n\n1\n");
    assert!(
        folder.output("SELECT * FROM '@/hive/'").await.contains("stray.csv is not in folders named year=")
    );
}

#[tokio::test]
async fn categoricals_may_differ_between_parquet_files() {
    let folder = Folder::with(&[]);
    for file in 0..3 {
        let names: Vec<_> = (0..100).map(|n| format!("sku {}", 100 * file + n)).collect();
        let names = names.iter().map(String::as_str);
        let skus: ArrayRef = match file {
            2 => std::sync::Arc::new(names.collect::<DictionaryArray<Int16Type>>()),
            _ => std::sync::Arc::new(names.collect::<DictionaryArray<Int8Type>>()),
        };
        let batch = RecordBatch::try_from_iter([("sku", skus)]).unwrap();
        let mut writer = ArrowWriter::try_new(vec![], batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        folder.add(&format!("{file}.parquet"), writer.into_inner().unwrap());
    }
    assert_eq!(
        folder.output("SELECT facts, cells FROM cube_fit((SELECT * FROM '@/'), [sku])").await,
        "300|300"
    );
}

#[tokio::test]
async fn a_host_that_reads_with_the_wrong_separator_is_told() {
    let (folder, ctx) = (Folder::with(&[("x.csv", "a;b\n1;2\n")]), session());
    run(
        &ctx,
        &format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{}/x.csv'", folder.0.path().display()),
    )
    .await;
    assert!(error_of(&ctx, "SELECT * FROM squash(t, 1)").await.contains("OPTIONS ('delimiter' ';')"));
}
