//! Cube files: old ones open, and damaged ones give errors and nothing worse.

use std::fs;
use std::path::{Path, PathBuf};

use datafusion::prelude::SessionContext;
use datafusion_synopsis::Cube;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use synopsis_numerics::Sections;

use crate::common::{run, session, texts, try_run};

const TABLE: &str = "CREATE TABLE t AS SELECT arrow_cast('shop ' || (value % 4), 'Utf8View') AS shop, \
    nullif(value * value % 5, 4) AS product, arrow_cast('d' || (value / 7 % 3), 'Dictionary(Int8, Utf8)') AS day, \
    CASE WHEN value % 9 > 0 THEN CAST(value % 13 AS DECIMAL(6, 2)) END AS price FROM range(500)";
const FITS: [&str; 5] = [
    "nmf_fit(…, M => 3)",
    "loglinear_fit(…, formula => 'shop*product, product*day')",
    "loglinear_fit(…, formula => 'shop*product, product*day, day*shop')",
    "cube_fit(…)",
    "cube_fit(…, max_error => 1e9, exact => [[shop, product], [product, day], [day, shop]])",
];
const FIXTURES_TABLE: &str = "CREATE TABLE t AS SELECT arrow_cast('shop ' || (r % 9), 'Utf8View') AS shop, \
    nullif(r % 9 * 3 + r / 9 % 40, 4) AS product, \
    arrow_cast('d' || ((r % 3 + r / 360 % 6) % 7), 'Dictionary(Int8, Utf8)') AS day, \
    (r % 9 * 3 + r / 9 % 40) * 30 + r / 7 % 200 AS customer, \
    CASE WHEN r % 11 > 0 THEN CAST(r % 13 AS DECIMAL(6, 2)) END AS price, r % 9 - r % 17 AS gain \
    FROM (SELECT value * value * 7919 % 100003 AS r FROM range(30000))";
/// What `tests/fixtures/answers.txt` records of each file: its kind and deviance, estimates, and an error bar.
const PINNED: &str = "SELECT kind, round(g2, 3), n, total, gained, round(bar, 3) FROM cubes(), \
    (SELECT count(*) AS n, sum(price) AS total, sum(gain) AS gained, sum_error(price) AS bar FROM c \
    WHERE shop > 'shop 1' AND product = 21 AND day = 'd0' AND {})";
/// The file of each kind that the current format has among the fixtures, and the fit that it is saved from.
const FIXTURES: [(&str, &str); 7] = [
    ("nmf", "nmf_fit(t, [shop, product, day], 24, …)"),
    ("decomposable", "loglinear_fit(t, [shop, product, day], 'shop*product, product*day', …)"),
    ("cyclic", "loglinear_fit(t, [shop, product, day], 'shop*product, product*day, day*shop', …)"),
    ("exact", "cube_fit(t, [shop, product, day], …)"),
    (
        "sparse",
        "cube_fit(t, [shop, product, day, customer], exact => [[shop, day, customer]], max_error => 1e9, …)",
    ),
    (
        "margins",
        "cube_fit(t, [shop, product, day], exact => [[shop, day], [shop, product]], max_error => 1e9, …)",
    ),
    ("clusters", "cube_fit(t, [shop, product, day, customer], max_bytes => 16000, …)"),
];
/// The magic bytes and the version.
const PREFIX: usize = 12;

async fn files() -> Vec<Vec<u8>> {
    let ctx = session();
    run(&ctx, TABLE).await;
    let mut files = vec![];
    for call in FITS {
        let call =
            call.replace('…', "t, [shop, product, day], measures => [price], name => 'c', replace => true");
        run(&ctx, &format!("SELECT count(*) FROM {call}")).await;
        files.push(Cube::named(&ctx, "c").await.unwrap().to_bytes().unwrap());
    }
    files
}

fn damage(bytes: &mut Vec<u8>, rng: &mut StdRng) {
    let at = rng.random_range(0..bytes.len());
    match rng.random_range(0..4) {
        0 => bytes.truncate(at),
        _ => bytes[at] ^= 1 << rng.random_range(0..8),
    }
}

#[tokio::test]
async fn every_truncation_and_flipped_bit_is_noticed() {
    let (files, mut rng) = (files().await, StdRng::seed_from_u64(1));
    for _ in 0..10_000 {
        let mut bytes = files.choose(&mut rng).unwrap().clone();
        damage(&mut bytes, &mut rng);
        let error = Cube::from_bytes(&bytes).unwrap_err().to_string();
        assert!(
            ["damaged", "not a cube file", "format version"].iter().any(|cause| error.contains(cause)),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name() {
    let mut bytes = files().await.remove(0);
    bytes[8] = 3;
    assert!(Cube::from_bytes(&bytes).unwrap_err().to_string().contains("has format version 3"));
}

/// `FUZZ_ROUNDS` makes this run longer.
#[tokio::test]
async fn damage_behind_the_checksum_gives_an_error_or_a_cube_that_can_be_queried() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(1500, |rounds| rounds.parse().unwrap());
    let (files, mut rng, ctx) = (files().await, StdRng::seed_from_u64(rounds), session());
    let mut opened = 0;
    for _ in 0..rounds {
        let file = files.choose(&mut rng).unwrap();
        let mut sections = Sections::from_bytes(&file[PREFIX..]).unwrap();
        let tag = **[b"COLS", b"COLS", b"SRCE", b"SUMM", b"FIND", b"BARS", b"MARG", b"MODL"]
            .choose(&mut rng)
            .unwrap();
        let mut part = sections.take_bytes(tag).unwrap();
        for _ in 0..rng.random_range(1..4) {
            part.push(0);
            damage(&mut part, &mut rng);
            part.pop();
        }
        sections.put_bytes(tag, &part).unwrap();
        let bytes = [&file[..PREFIX], &sections.to_bytes().unwrap()].concat();

        if let Ok(cube) = Cube::from_bytes(&bytes) {
            opened += 1;
            cube.store(&ctx, "c", true).await.unwrap();
            let queries = [
                "SELECT * FROM cube_cells(c)",
                "SELECT shop, avg(price), avg_error(price) FROM c WHERE product > 0 GROUP BY 1",
            ];
            let _ = try_run(&ctx, queries.choose(&mut rng).unwrap()).await;
        }
    }
    assert!(opened > 0 && opened < rounds);
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

#[tokio::test]
async fn damage_behind_the_checksum_of_version_1_gives_an_error_or_a_cube() {
    let (file, mut rng) =
        (fs::read(fixtures().join("v1-margins-nmf.cube")).unwrap(), StdRng::seed_from_u64(1));
    let is_refused = |_: &u32| {
        let mut body = file[PREFIX..file.len() - 4].to_vec();
        damage(&mut body, &mut rng);
        let mut bytes = [&file[..PREFIX], &body].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        Cube::from_bytes(&bytes).is_err()
    };
    assert!((0..300).filter(is_refused).count() > 200);
}

/// Checks the one-way margins of the cube `c` against `table`, and gives its [`PINNED`] answer.
async fn answer(ctx: &SessionContext, table: &str, file: &str) -> String {
    for dimension in ["shop", "product", "day"] {
        let margin =
            format!("SELECT {dimension}, count(*), count(price), sum(price) FROM {{}} GROUP BY 1 ORDER BY 1");
        let (ours, exact) = (margin.replace("{}", "c"), margin.replace("{}", table));
        assert_eq!(texts(&run(ctx, &ours).await), texts(&run(ctx, &exact).await), "{file}");
    }
    let has_customers =
        Cube::named(ctx, "c").await.unwrap().columns().dimensions.iter().any(|name| name == "customer");
    let pinned = PINNED.replace("{}", if has_customers { "customer < 700" } else { "true" });
    texts(&run(ctx, &pinned).await).concat().join(" ")
}

/// Each was saved from a fit of [`FIXTURES_TABLE`]. Those of a released format are never saved again.
#[tokio::test]
async fn the_files_of_every_release_open_whole_and_can_be_saved_and_updated() {
    let ctx = session();
    run(&ctx, FIXTURES_TABLE).await;
    let answers =
        ["answers.txt", "v2-answers.txt"].map(|file| fs::read_to_string(fixtures().join(file)).unwrap());
    for (file, pinned) in answers.concat().lines().filter_map(|line| line.split_once(' ')) {
        let cube = Cube::from_bytes(&fs::read(fixtures().join(file)).unwrap()).unwrap();
        for cube in [Cube::from_bytes(&cube.to_bytes().unwrap()).unwrap(), cube] {
            cube.store(&ctx, "c", true).await.unwrap();
            assert_eq!(answer(&ctx, "t", file).await, pinned, "{file}");
        }
        run(&ctx, "SELECT * FROM cube_update(c, t)").await;
        answer(&ctx, "(SELECT * FROM t UNION ALL SELECT * FROM t)", file).await;
    }
}

#[tokio::test]
#[ignore = "saves the fixtures of the current format again, which is allowed only until that is released"]
async fn save_fixtures() {
    let (ctx, mut answers) = (session(), String::new());
    run(&ctx, FIXTURES_TABLE).await;
    for (kind, call) in FIXTURES {
        let (file, call) = (
            format!("v2-{kind}.cube"),
            call.replace('…', "measures => [price, gain], name => 'c', replace => true"),
        );
        run(&ctx, &format!("SELECT count(*) FROM {call}")).await;
        fs::write(fixtures().join(&file), Cube::named(&ctx, "c").await.unwrap().to_bytes().unwrap()).unwrap();
        answers += &format!("{file} {}\n", answer(&ctx, "t", &file).await);
    }
    fs::write(fixtures().join("v2-answers.txt"), answers).unwrap();
}
