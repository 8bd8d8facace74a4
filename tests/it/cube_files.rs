//! Cube files: old ones open, and damaged ones give errors and nothing worse.

use std::path::Path;

use datafusion_synopsis::Cube;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::common::{run, session, texts, try_run};

const TABLE: &str = "CREATE TABLE t AS SELECT arrow_cast('shop ' || (value % 4), 'Utf8View') AS shop, \
    nullif(value * value % 5, 4) AS product, arrow_cast('d' || (value / 7 % 3), 'Dictionary(Int8, Utf8)') AS day, \
    CASE WHEN value % 9 > 0 THEN CAST(value % 13 AS DECIMAL(6, 2)) END AS price FROM range(500)";
const FITS: [&str; 4] = [
    "nmf_fit(…, M => 3)",
    "loglinear_fit(…, formula => 'shop*product, product*day')",
    "loglinear_fit(…, formula => 'shop*product, product*day, day*shop')",
    "cube_fit(…)",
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
    bytes[8] = 2;
    assert!(Cube::from_bytes(&bytes).unwrap_err().to_string().contains("has format version 2"));
}

/// `FUZZ_ROUNDS` makes this run longer.
#[tokio::test]
async fn damage_behind_the_checksum_gives_an_error_or_a_cube_that_can_be_queried() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(1500, |rounds| rounds.parse().unwrap());
    let (files, mut rng, ctx) = (files().await, StdRng::seed_from_u64(rounds), session());
    let mut opened = 0;
    for _ in 0..rounds {
        let file = files.choose(&mut rng).unwrap();
        let (header, model): (&[u8], _) = postcard::take_from_bytes(&file[PREFIX..file.len() - 4]).unwrap();
        let (mut header, mut model) = (zstd::decode_all(header).unwrap(), model.to_vec());
        let part = if rng.random_bool(0.6) { &mut header } else { &mut model };
        for _ in 0..rng.random_range(1..4) {
            part.push(0);
            damage(part, &mut rng);
            part.pop();
        }
        let mut bytes =
            postcard::to_extend(&zstd::encode_all(&header[..], 1).unwrap(), file[..PREFIX].to_vec()).unwrap();
        bytes.extend(model);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());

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

/// Each was saved by the release that brought its format, from a fit of [`FIXTURES_TABLE`]. None is ever saved again.
#[tokio::test]
async fn the_files_of_every_release_open_whole() {
    let ctx = session();
    run(&ctx, FIXTURES_TABLE).await;
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    for line in std::fs::read_to_string(folder.join("answers.txt")).unwrap().lines() {
        let (file, answer) = line.split_once(' ').unwrap();
        let cube = Cube::from_bytes(&std::fs::read(folder.join(file)).unwrap()).unwrap();
        cube.store(&ctx, "c", true).await.unwrap();
        for dimension in ["shop", "product", "day"] {
            let margin = format!(
                "SELECT {dimension}, count(*), count(price), sum(price) FROM {{}} GROUP BY 1 ORDER BY 1"
            );
            let (ours, exact) = (margin.replace("{}", "c"), margin.replace("{}", "t"));
            assert_eq!(texts(&run(&ctx, &ours).await), texts(&run(&ctx, &exact).await), "{file}");
        }
        let has_customers = cube.columns().dimensions.iter().any(|name| name == "customer");
        let pinned = PINNED.replace("{}", if has_customers { "customer < 700" } else { "true" });
        assert_eq!(texts(&run(&ctx, &pinned).await).concat().join(" "), answer, "{file}");
    }
}
