//! Cubes that last: restarts, crashes, damage, odd names, and other threads and processes.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use datafusion::common::utils::quote_identifier;
use datafusion::prelude::SessionContext;
use datafusion_synopsis::{Extension, Store};
use itertools::Itertools;
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::common::{error_of, numbers, run, session, texts, try_run};

fn with_store(store: Store) -> SessionContext {
    let ctx = session();
    Extension::new().with_store(store).register(&ctx).unwrap();
    ctx
}

async fn open(folder: &Path) -> SessionContext {
    with_store(Store::in_folder(folder).await.unwrap())
}

/// A fit whose every answer shows which `size` it had.
fn fit(name: &str, size: usize) -> String {
    let table = format!("(SELECT value % 2 AS a, value % 3 AS b FROM range({}))", 6 * size);
    format!(
        "SELECT count(*) FROM nmf_fit({table}, [a, b], 1, name => '{}', replace => true)",
        name.replace('\'', "''")
    )
}

const SIZE: &str = "SELECT count(*) FROM c WHERE a = 0 AND b = 0";

fn files(folder: &Path) -> Vec<String> {
    let names = folder.read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    names.filter(|name| !name.starts_with('.')).sorted().collect()
}

#[tokio::test]
async fn cubes_survive_a_restart_until_they_are_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let ctx = open(folder.path()).await;
    for sql in [
        fit("c", 1),
        fit("c", 2),
        fit("gone", 1),
        "DROP TABLE gone".into(),
        "CREATE TABLE t AS VALUES (1)".into(),
    ] {
        run(&ctx, &sql).await;
    }
    run(&ctx, "SELECT * FROM cube_update(c, (SELECT value % 2 AS a, value % 3 AS b FROM range(6)))").await;
    assert_eq!(files(folder.path()), ["c.cube"]);

    let ctx = open(folder.path()).await;
    assert_eq!(numbers(&ctx, SIZE).await, [[3.0]]);
    run(&ctx, "SELECT * FROM nmf_fit((SELECT 1 AS other), [other], 1, name => 'c', replace => true)").await;
    assert_eq!(numbers(&open(folder.path()).await, "SELECT sum(other) FROM c").await, [[1.0]]);
    run(&ctx, "DROP TABLE c").await;
    assert!(files(folder.path()).is_empty());
}

#[tokio::test]
async fn any_name_is_safe() {
    let outer = tempfile::tempdir().unwrap();
    let folder = outer.path().join("store");
    let long = "é".repeat(300);
    let names = [
        "../up",
        "/abs",
        "a/b",
        ".",
        "..",
        "Big",
        "big",
        "x#1",
        "=41",
        "a.cube",
        "it's \"q\"\n*",
        ".lock",
        &long,
    ];
    let ctx = open(&folder).await;
    for (size, name) in (1..).zip(names) {
        run(&ctx, &fit(name, size)).await;
    }
    assert!(error_of(&ctx, &fit(&"x".repeat(2000), 1)).await.contains("at most 1000 bytes"));
    assert_eq!(files(outer.path()), ["store"]);

    let ctx = open(&folder).await;
    for (size, name) in (1..).zip(names) {
        assert_eq!(
            numbers(&ctx, &format!("SELECT count(*) FROM {}", quote_identifier(name))).await,
            [[6.0 * f64::from(size)]]
        );
        run(&ctx, &format!("DROP TABLE {}", quote_identifier(name))).await;
    }
    assert_eq!(numbers(&open(&folder).await, "SELECT count(*) FROM cubes()").await, [[0.0]]);
}

#[tokio::test]
async fn a_damaged_file_is_left_alone_and_spares_the_others() {
    let folder = tempfile::tempdir().unwrap();
    let ctx = open(folder.path()).await;
    run(&ctx, &fit("c", 1)).await;
    run(&ctx, &fit("bad", 1)).await;
    let path = folder.path().join("bad.cube");
    let damaged = fs::read(&path).unwrap()[..100].to_vec();
    fs::write(&path, &damaged).unwrap();

    let store = Store::in_folder(folder.path()).await.unwrap();
    assert!(store.problems().exactly_one().ok().unwrap().contains("bad.cube"));
    let ctx = with_store(store);
    assert_eq!(texts(&run(&ctx, "SELECT name FROM cubes()").await), [["c"]]);
    run(&ctx, "SHOW TABLES").await;
    for sql in ["SELECT count(*) FROM bad", &fit("bad", 1)] {
        assert!(error_of(&ctx, sql).await.contains("the cube file is damaged"), "{sql}");
    }
    assert!(try_run(&ctx, "DROP TABLE bad").await.is_err());
    assert_eq!(fs::read(&path).unwrap(), damaged);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn files_with_odd_names_are_passed_over() {
    use std::os::unix::ffi::OsStrExt;

    let folder = tempfile::tempdir().unwrap();
    run(&open(folder.path()).await, &fit("c", 1)).await;
    for name in [&b"Icon\r"[..], b"caf\xe9.cube"] {
        fs::write(folder.path().join(std::ffi::OsStr::from_bytes(name)), "").unwrap();
    }
    assert_eq!(numbers(&open(folder.path()).await, SIZE).await, [[1.0]]);
}

/// The file's checksums are right, so only decoding it finds the damage.
#[tokio::test]
async fn a_cube_is_not_decoded_until_it_is_named() {
    let folder = tempfile::tempdir().unwrap();
    run(&open(folder.path()).await, &fit("c", 1)).await;
    let hollow = b"SYNCUBE\n\x02\0\0\0\0";
    fs::write(folder.path().join("bad.cube"), hollow).unwrap();

    let store = Store::in_folder(folder.path()).await.unwrap();
    assert_eq!(store.problems().count(), 0);
    let ctx = with_store(store);
    run(&ctx, "SHOW TABLES").await;
    assert_eq!(texts(&run(&ctx, "SELECT name FROM cubes()").await), [["c"]]);
    for sql in ["SELECT count(*) FROM bad", &fit("bad", 1)] {
        assert!(error_of(&ctx, sql).await.contains("the cube file is damaged"), "{sql}");
    }
    assert!(try_run(&ctx, "DROP TABLE bad").await.is_err());
    assert_eq!(fs::read(folder.path().join("bad.cube")).unwrap(), hollow);
}

#[tokio::test]
async fn one_process_does_not_silently_undo_another() {
    let (folder, objects) = (tempfile::tempdir().unwrap(), Arc::new(InMemory::new()));
    let remote = async || with_store(Store::open(objects.clone()).await.unwrap());
    for (first, second) in
        [(open(folder.path()).await, open(folder.path()).await), (remote().await, remote().await)]
    {
        run(&first, &fit("c", 1)).await;
        let create = fit("c", 2).replace(", replace => true", "");
        assert!(error_of(&second, &create).await.contains("another process has changed the cube c"));
        run(&second, &fit("c", 2)).await;
        let update = "SELECT * FROM cube_update(c, (SELECT 0 AS a, 0 AS b))";
        assert!(error_of(&first, update).await.contains("another process has changed the cube c"));
        assert_eq!(numbers(&first, SIZE).await, [[1.0]]);
    }
    assert_eq!(numbers(&open(folder.path()).await, SIZE).await, [[2.0]]);
    assert_eq!(numbers(&remote().await, SIZE).await, [[2.0]]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 16)]
async fn threads_that_query_refit_refresh_and_drop_see_whole_cubes() {
    let folder = tempfile::tempdir().unwrap();
    let ctx = open(folder.path()).await;
    let work = async |ctx: SessionContext, seed| {
        let mut rng = StdRng::seed_from_u64(seed);
        for _ in 0..15 {
            let sql = match rng.random_range(0..6) {
                0 | 1 => fit("c", rng.random_range(1..9)),
                2 => "SELECT facts FROM cube_refresh(c)".to_string(),
                3 => "DROP TABLE IF EXISTS c".to_string(),
                _ => "SELECT count(*) FROM c GROUP BY a, b".to_string(),
            };
            match try_run(&ctx, &sql).await.map(|batches| texts(&batches)).map_err(|error| error.to_string())
            {
                Ok(cells) if sql.contains("GROUP BY") => {
                    assert!(cells.len() == 6 && cells.iter().all_equal(), "{cells:?}")
                }
                Ok(_) => {}
                Err(error) => assert!(
                    ["not found", "no table", "dropped"].iter().any(|gone| error.contains(gone)),
                    "{error}"
                ),
            }
        }
    };
    let threads = (0..16).map(|seed| tokio::spawn(work(ctx.clone(), seed)));
    futures::future::try_join_all(threads).await.unwrap();

    let cubes = "SELECT name, facts FROM cubes()";
    assert_eq!(texts(&run(&open(folder.path()).await, cubes).await), texts(&run(&ctx, cubes).await));
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn a_process_killed_at_any_moment_leaves_the_old_cube_or_the_new() {
    use std::io::{BufRead, BufReader};

    let folder = tempfile::tempdir().unwrap();
    // Each step, and the size of the cube once it is done. A step prints one line.
    let drop = "DROP TABLE c; SELECT 0".to_string();
    let steps =
        [(fit("c", 1), 1), (fit("c", 2), 2), ("SELECT 0 FROM cube_refresh(c)".to_string(), 2), (drop, 0)];
    let script = format!(
        "DROP TABLE IF EXISTS c; SELECT 0; {}",
        steps.iter().cycle().take(40).map(|(sql, _)| sql).join(";")
    );
    let size_after = |done: usize| if done == 0 { 0 } else { steps[(done - 1) % steps.len()].1 };

    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..100 {
        let flags = ["--store", folder.path().to_str().unwrap(), "--format", "json", "-c", &script];
        let mut child = crate::cli::synopsis(&flags).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let waited = lines.by_ref().take(1 + rng.random_range(0..4)).count();
        std::thread::sleep(std::time::Duration::from_micros(rng.random_range(0..30_000)));
        child.kill().unwrap();
        child.wait().unwrap();
        let done = waited + lines.count() - 1;

        let store = Store::in_folder(folder.path()).await.unwrap();
        assert_eq!(store.problems().count(), 0);
        let size = try_run(&with_store(store), SIZE)
            .await
            .map_or(0, |batches| texts(&batches)[0][0].parse().unwrap());
        assert!([size_after(done), size_after(done + 1)].contains(&size), "size {size} after {done} steps");
    }
}
