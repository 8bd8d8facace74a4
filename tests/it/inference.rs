//! The manual's analyses, and statistics that must survive a cube's file. `tests/slt` has the reference values.

use crate::common::{run, session, texts};
use crate::manual::run_page;

const PAGE: &str = include_str!("../../docs/inference.md");

#[tokio::test(flavor = "multi_thread")]
async fn the_manual_shows_what_its_examples_return_and_saved_cubes_say_the_same() {
    let ctx = session();
    assert!(run_page(&ctx, PAGE).await >= 8);

    let folder = tempfile::tempdir().unwrap();
    let with_covariate =
        "lca_fit(dilemmas, [a, b, c], 2, covariates => [d], weight => n, name => 'regressed')";
    run(&ctx, &format!("SELECT * FROM {with_covariate}")).await;
    let classes =
        ["cube_profiles(?)", "cube_effects(?)", "cube_search(?)", "cube_assign(?, dilemmas, all => true)"];
    let loglinear = ["cube_effects(?)", "cube_outliers(?, titanic)", "cube_compare(?, interactions)"];
    for (name, calls) in [("regressed", &classes[..]), ("additive", &loglinear)] {
        let path = folder.path().join(format!("{name}.cube")).display().to_string();
        run(&ctx, &format!("SELECT * FROM cube_save({name}, '{path}')")).await;
        run(&ctx, &format!("CREATE OR REPLACE EXTERNAL TABLE opened STORED AS CUBE LOCATION '{path}'")).await;
        let summary = "(SELECT * EXCEPT (name, fresh) FROM cubes() WHERE name = '?')";
        for call in calls.iter().chain(&[summary, "cube_cells(?)"]) {
            let [kept, opened] =
                [name, "opened"].map(|cube| format!("SELECT * FROM {}", call.replace('?', cube)));
            let [mut kept, mut opened] = [texts(&run(&ctx, &kept).await), texts(&run(&ctx, &opened).await)];
            kept.sort();
            opened.sort();
            assert!(!kept.is_empty() && kept == opened, "{call}: {kept:?} became {opened:?}");
        }
    }
}
