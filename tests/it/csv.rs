//! CSV files as people save them give the clean file's result, or a message that names the cause.

use crate::cli::{finish, synopsis};
use crate::common::{error_of, run, session};

const CLEAN: &str = "shop,price\nnorth,1.5\n\"a, b; c\",2.25\nnorth,4.5\nsouth,7.75\n";
const FIT: &str = "CREATE TABLE profiles AS SELECT * FROM nmf_fit(t, [shop], 1, measures => [price], name => 'c'); \
    SELECT shop, count(*), sum(price) FROM c GROUP BY shop ORDER BY shop";

/// The output of `sql` on a table `t` of the file, which must be the same by either way of naming a file.
fn output(name: &str, text: &str, sql: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), text).unwrap();
    let declarations = [
        format!("CREATE VIEW t AS SELECT * FROM '{name}'"),
        format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{name}'"),
    ];
    let [by_path, declared] = declarations.map(|table| {
        let mut command = synopsis(&["--format", "csv", "-c", &format!("{table}; {sql}")]);
        let (_, stdout, stderr) = finish(command.current_dir(&folder).spawn().unwrap());
        stdout + &stderr
    });
    assert_eq!(by_path, declared);
    declared
}

fn separated_by(separator: &str) -> String {
    CLEAN.replace(',', separator).replace(&format!("a{separator} b"), "a, b")
}

#[test]
fn other_separators_and_line_ends_change_nothing() {
    for (name, text) in [
        ("x.csv", CLEAN.to_string()),
        ("x.csv", separated_by(";")),
        ("x.tsv", separated_by("\t")),
        ("X.CSV", separated_by("|")),
        ("x.csv", format!("\u{feff}{}", separated_by(";").replace('\n', "\r\n"))),
        ("x.csv", format!("\n{}", CLEAN.replace('\n', "\n\n"))),
    ] {
        let expected = "shop,count(*),sum(c.price)\n\"a, b; c\",1,2.25\nnorth,2,6.0\nsouth,1,7.75\n";
        assert_eq!(output(name, &text, FIT), expected, "{text:?}");
    }
}

#[test]
fn what_cannot_be_read_safely_is_named() {
    let decimal_commas = separated_by(";").replace('.', ",");
    for (text, sql, message) in [
        (format!("Sales in May\n\n{CLEAN}"), FIT, "title above its header, which starts with \"shop\""),
        (format!("Sales;\n;\n{}", separated_by(";")), FIT, "OPTIONS ('comment' '#', 'delimiter' ';')"),
        (format!("{CLEAN},\n,\n"), FIT, "has empty rows"),
        (format!("{CLEAN}{},\n", "east,1\n".repeat(20_000)), FIT, "has empty rows"),
        (CLEAN.replace("shop", "Shop"), FIT, "Did you mean \"Shop\"?"),
        (decimal_commas.clone(), FIT, "if it has decimal commas"),
        (
            decimal_commas,
            "SELECT * FROM squash(t, 1)",
            "price holds numbers, but is text because of values such as \"1,5\"",
        ),
        (format!("{CLEAN}west,n/a\n"), "SELECT * FROM squash(t, 1)", "such as \"n/a\""),
    ] {
        let output = output("x.csv", &text, sql);
        assert!(output.starts_with("Error: ") && output.contains(message), "{text:?}: {output}");
    }
}

#[tokio::test]
async fn a_host_that_reads_with_the_wrong_separator_is_told() {
    let (folder, ctx) = (tempfile::tempdir().unwrap(), session());
    let file = folder.path().join("x.csv");
    std::fs::write(&file, "a;b\n1;2\n").unwrap();
    run(&ctx, &format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{}'", file.display())).await;
    assert!(error_of(&ctx, "SELECT * FROM squash(t, 1)").await.contains("OPTIONS ('delimiter' ';')"));
}
