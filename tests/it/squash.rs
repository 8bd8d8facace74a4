//! What `squash` promises, on awkward tables and at several partition counts. Sums are recomputed here.

use std::collections::HashSet;
use std::f64::consts::PI;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch};
use datafusion::datasource::MemTable;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use itertools::{Itertools, iproduct};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::common::{error_of, numbers, run, session_with};

/// Each row is a stratum, some columns (NaN for NULL) and a weight.
type Table = Vec<Vec<f64>>;

fn normal(rng: &mut StdRng) -> f64 {
    (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt() * (2.0 * PI * rng.random::<f64>()).cos()
}

fn table(rows: usize, mut row: impl FnMut(&mut StdRng) -> Vec<f64>) -> Table {
    let mut rng = StdRng::seed_from_u64(7);
    (0..rows).map(|_| [row(&mut rng), vec![1.0]].concat()).collect()
}

/// Three strata, one of them rare, and three columns of the given kind.
fn awkward(kind: &str) -> Table {
    table(6000, |rng| {
        let stratum = [0.0, 1.0, 2.0][[0.6, 0.995].partition_point({
            let draw = rng.random::<f64>();
            move |&edge| edge < draw
        })];
        let [a, b, c] = [(); 3].map(|()| normal(rng));
        let columns = match kind {
            "smooth" => [a + stratum, a + b, c],
            "heavy tails" => [a / b, (3.0 * b).exp(), c],
            "mostly zero" => [(a - 2.0).max(0.0), (b - 2.5).max(0.0) * 1e5, c.round()],
            "collinear" => [a, 2.0 * a + 1.0, 5.0],
            "far from zero" => [1e9 + a, 1e-9 * b, 1e12 * c],
            "with nulls" => [if c > 1.0 { f64::NAN } else { a }, if a > 2.0 { f64::NAN } else { b }, c],
            _ => unreachable!(),
        };
        [&[stratum][..], &columns].concat()
    })
}

/// A session with the table `t`, whose columns are `s`, `x0`, `x1`, … and `w`, and the list of the `x`s.
fn session(rows: &Table, partitions: usize) -> (SessionContext, String) {
    let columns = (0..rows[0].len() - 2).map(|column| format!("x{column}")).collect_vec();
    let names = ["s"].into_iter().chain(columns.iter().map(String::as_str)).chain(["w"]);
    let array = |c: usize| -> ArrayRef {
        Arc::new(rows.iter().map(|row| Some(row[c]).filter(|v| !v.is_nan())).collect::<Float64Array>())
    };
    let batch = RecordBatch::try_from_iter(names.enumerate().map(|(c, name)| (name, array(c)))).unwrap();
    let mut parts = vec![vec![]; partitions];
    for (number, start) in (0..rows.len()).step_by(333).enumerate() {
        parts[number % partitions].push(batch.slice(start, 333.min(rows.len() - start)));
    }
    let ctx = session_with(SessionConfig::new().with_target_partitions(partitions));
    ctx.register_table("t", Arc::new(MemTable::try_new(batch.schema(), parts).unwrap())).unwrap();
    (ctx, columns.join(", "))
}

async fn squash(rows: &Table, partitions: usize, arguments: &str) -> Table {
    let (ctx, columns) = session(rows, partitions);
    let call = format!("squash(t, {arguments}, strata => [s], columns => [{columns}], weight => w)");
    numbers(&ctx, &format!("SELECT * FROM {call}")).await
}

fn values(row: &[f64]) -> &[f64] {
    &row[1..row.len() - 1]
}

fn mean(rows: &[&Vec<f64>], function: impl Fn(&[f64]) -> f64) -> f64 {
    let weight = |row: &&Vec<f64>| row[row.len() - 1];
    rows.iter().map(|row| weight(row) * function(values(row))).sum::<f64>()
        / rows.iter().map(weight).sum::<f64>()
}

/// Checks weights and ranges, and gives the rows of both tables for each stratum and pattern of NULLs.
fn strata<'a>(rows: &'a Table, squashed: &'a Table) -> Vec<[Vec<&'a Vec<f64>>; 2]> {
    let key = |row: &&Vec<f64>| (row[0] as u8, values(row).iter().map(|v| v.is_nan()).collect_vec());
    let (whole, mut parts) = (rows.iter().into_group_map_by(key), squashed.iter().into_group_map_by(key));
    assert_eq!(whole.len(), parts.len());
    let check = |(key, whole): (_, Vec<&'a Vec<f64>>)| {
        let (part, last) = (parts.remove(&key).unwrap(), whole[0].len() - 1);
        let total = |rows: &[&Vec<f64>]| rows.iter().map(|row| row[last]).sum::<f64>();
        assert!(part.iter().all(|row| row[last] > 0.0));
        assert!((total(&part) / total(&whole) - 1.0).abs() < 1e-9);
        for column in (1..last).filter(|&column| !whole[0][column].is_nan()) {
            let (low, high) = whole.iter().map(|row| row[column]).minmax().into_option().unwrap();
            assert!(part.iter().all(|row| (low..=high).contains(&row[column])));
        }
        [whole, part]
    };
    whole.into_iter().map(check).collect()
}

/// The largest error among the standardized moments up to `order` of the mapped columns, in any stratum.
fn moment_error(rows: &Table, squashed: &Table, order: usize, map: fn(f64) -> f64) -> f64 {
    let mut worst = 0.0_f64;
    for [whole, part] in strata(rows, squashed) {
        let standard = |column: usize| {
            let centre = mean(&whole, |x| map(x[column]));
            (column, centre, mean(&whole, |x| (map(x[column]) - centre).powi(2)).sqrt())
        };
        let varies =
            |&column: &usize| whole.iter().any(|row| (row[column + 1] - whole[0][column + 1]).abs() > 0.0);
        let standards = (0..values(whole[0]).len()).filter(varies).map(standard).collect_vec();
        for factors in (1..=order).flat_map(|degree| standards.iter().combinations_with_replacement(degree)) {
            let monomial =
                |x: &[f64]| factors.iter().map(|&&(c, centre, sd)| (map(x[c]) - centre) / sd).product();
            worst = worst.max((mean(&whole, monomial) - mean(&part, monomial)).abs());
        }
    }
    worst
}

fn are_rows_of(rows: &Table, squashed: &Table) -> bool {
    let bits = |row: &Vec<f64>| row[..row.len() - 1].iter().map(|value| value.to_bits()).collect_vec();
    let known: HashSet<_> = rows.iter().map(bits).collect();
    squashed.iter().all(|row| known.contains(&bits(row)))
}

#[tokio::test(flavor = "multi_thread")]
async fn moments_match_on_awkward_tables() {
    let schemes = ["adaptive", "rectangles", "spheres", "none"];
    let mut settings = iproduct!([1, 2, 7], schemes).cycle().step_by(5);
    for kind in ["smooth", "heavy tails", "mostly zero", "collinear", "far from zero", "with nulls"] {
        let rows = awkward(kind);
        for (method, order) in iproduct!(["moments", "subset"], [2, 3]) {
            let (partitions, regions) = settings.next().unwrap();
            let arguments = format!("{order}, points => 300, method => '{method}', regions => '{regions}'");
            let squashed = squash(&rows, partitions, &arguments).await;
            let error = moment_error(&rows, &squashed, order, |x| x);
            assert!(squashed.len() <= 300 && error < 1e-8, "{kind}, {arguments}: {} {error}", squashed.len());
            assert!(method == "moments" || are_rows_of(&rows, &squashed));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn factors_keep_totals_means_and_even_weights_on_awkward_tables() {
    let kinds = ["smooth", "heavy tails", "mostly zero", "collinear", "far from zero"];
    for (kind, partitions) in kinds.into_iter().zip([1, 2, 7].into_iter().cycle()) {
        let rows = awkward(kind);
        let (ctx, columns) = session(&rows, partitions);
        let call =
            format!("squash(t, 3, factors => [s], columns => [{columns}], weight => w, points => 150)");
        let squashed = numbers(&ctx, &format!("SELECT * FROM {call}")).await;
        let pooled = |rows: &Table| rows.iter().map(|row| [&[0.0], &row[1..]].concat()).collect_vec();
        let error = moment_error(&pooled(&rows), &pooled(&squashed), 3, |x| x);
        let error = error.max(moment_error(&rows, &squashed, 1, |x| x));
        let effective = 6000_f64.powi(2) / squashed.iter().map(|row| row[4] * row[4]).sum::<f64>();
        assert!(squashed.len() <= 150 && are_rows_of(&rows, &squashed));
        assert!(error < 1e-5 && effective > 60.0, "{kind}: {error} {effective}");
    }
}

/// The samples have a small part of these rows, and so miss the few that are unlike the rest.
#[tokio::test(flavor = "multi_thread")]
async fn rows_that_no_sample_has_are_matched() {
    let ctx = session_with(SessionConfig::new().with_target_partitions(2));
    let table = "SELECT CASE WHEN value = 77 THEN 9 ELSE value % 3 END AS kind, sin(value) AS x, \
                 2 * sin(value) + CAST(value = 150001 AS INT) AS y, \
                 CASE WHEN value IN (5, 99999) THEN value ELSE value % 2 END AS flag FROM range(300000)";
    run(&ctx, &format!("CREATE TABLE t AS {table}")).await;
    let sums = "sum(weight) FILTER (WHERE kind = 9), sum(weight * (y - 2 * x)), sum(weight * flag)";
    let exact = &numbers(&ctx, &format!("SELECT {sums} FROM (SELECT *, 1 AS weight FROM t)")).await[0];
    for roles in ["factors => [kind], points => 60", "strata => [kind], points => 200"] {
        let small = format!("squash(t, 1, {roles})");
        let found = &numbers(&ctx, &format!("SELECT {sums} FROM {small}")).await[0];
        assert!(exact.iter().zip(found).all(|(a, b)| (a - b).abs() < 1e-4 * a), "{roles}: {found:?}");
        assert!(numbers(&ctx, &format!("SELECT 1 FROM {small} WHERE flag <> round(flag)")).await.is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_regression_on_the_logarithm_of_a_mostly_zero_column_survives() {
    let rows = table(40_000, |rng| {
        let amount = if rng.random::<f64>() < 0.1 { (6.0 + 1.5 * normal(rng)).exp() } else { 0.0 };
        let x = normal(rng);
        let log_odds = -2.0 + 0.4 * amount.ln_1p() + x;
        vec![f64::from(rng.random::<f64>() * (1.0 + (-log_odds).exp()) < 1.0), amount, x]
    });
    let (ctx, _) = session(&rows, 2);
    for roles in ["strata => [s]", "factors => [s]"] {
        let small = format!("SELECT * FROM squash(t, 3, columns => [x0, x1], {roles}, points => 400)");
        let model = "response => s, family => 'binomial', predictors => [ln(1 + x0), x1]";
        let sql = format!(
            "SELECT squashed FROM squash_report(t, ({small}), {model}) WHERE statistic = 'coefficients'"
        );
        // A random sample of one row in 100 scores about 100.
        let error = numbers(&ctx, &sql).await[0][0];
        assert!(error < 5.0, "{roles}: {error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn conditions_on_whole_numbers_are_closer_than_in_a_sample() {
    let rows = table(30_000, |rng| vec![0.0, f64::from(rng.random_range(0..24)), normal(rng), normal(rng)]);
    let squashed = squash(&rows, 2, "3, points => 1000").await;
    let [whole, part] = &strata(&rows, &squashed)[0];
    let squared_error = |hour: i32| {
        let share = |rows| mean(rows, |x| f64::from(x[0] >= f64::from(hour)));
        (share(whole) - share(part)).powi(2) / (share(whole) * (1.0 - share(whole)) / 1000.0)
    };
    // A sample of this size scores 1 on average.
    let error = (1..24).map(squared_error).sum::<f64>() / 23.0;
    assert!(error < 0.6 && are_rows_of(&rows, &squashed), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wide_table_gets_real_rows_with_even_weights_and_its_moments() {
    let rows = table(4000, |rng| {
        [f64::from(rng.random::<bool>())].into_iter().chain((0..10).map(|_| normal(rng))).collect()
    });
    let squashed = squash(&rows, 2, "2, points => 400").await;
    let effective = 4000_f64.powi(2) / squashed.iter().map(|row| row[11] * row[11]).sum::<f64>();
    assert!(are_rows_of(&rows, &squashed) && effective > 330.0, "{effective}");
    assert!(moment_error(&rows, &squashed, 2, |x| x) < 1e-8);
}

#[tokio::test(flavor = "multi_thread")]
async fn wavelets_spend_points_only_on_features_of_the_density() {
    let mut sizes = vec![];
    for shape in ["flat", "chequered", "peaked"] {
        let rows = table(20_000, |rng| {
            let [x, y, draw] = [(); 3].map(|()| rng.random::<f64>());
            match shape {
                // Each column is flat by itself.
                "chequered" if draw < 0.5 => vec![0.0, x, (x.round() + y) / 2.0],
                "peaked" if draw < 0.3 => vec![0.0, 0.3 + x / 100.0, 0.6 + y / 100.0],
                _ => vec![0.0, x, y],
            }
        });
        sizes.push(squash(&rows, 2, "1, regions => 'wavelet'").await.len());
    }
    assert!(sizes[0] == 1 && (4..=8).contains(&sizes[1]) && sizes[2] > 12, "{sizes:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn moment_weights_trade_one_order_against_another() {
    let rows = awkward("smooth").into_iter().filter(|row| row[0] == 0.0).collect_vec();
    let mut errors = vec![];
    for weights in ["[1, 1e-6]", "[1e-6, 1]"] {
        let squashed =
            squash(&rows, 2, &format!("2, points => 2, exact => false, moment_weights => {weights}")).await;
        let [whole, part] = &strata(&rows, &squashed)[0];
        let centres = [0, 1, 2].map(|c| mean(whole, |x| x[c]));
        let squared_error = |order| {
            let error = |columns: Vec<usize>| {
                let monomial = |x: &[f64]| columns.iter().map(|&c| x[c] - centres[c]).product();
                (mean(whole, monomial) - mean(part, monomial)).powi(2)
            };
            (0..3).combinations_with_replacement(order).map(error).sum::<f64>()
        };
        errors.push([squared_error(1), squared_error(2)]);
    }
    assert!(errors[0][0] < errors[1][0] && errors[0][1] > errors[1][1], "{errors:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn weights_of_any_size_count_as_frequencies() {
    let mut rows = awkward("smooth");
    rows.iter_mut().for_each(|row| row[4] = (5.0 * row[3]).exp());
    for method in ["moments", "subset"] {
        let squashed = squash(&rows, 3, &format!("3, points => 200, method => '{method}'")).await;
        assert!(moment_error(&rows, &squashed, 3, |x| x) < 1e-8);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pseudo_points_need_a_third_of_the_rows() {
    for (columns, order, moments) in [(3, 3, 20), (5, 3, 56), (20, 2, 231)] {
        let rows = table(1000, |rng| [0.0].into_iter().chain((0..columns).map(|_| normal(rng))).collect());
        let squashed = squash(&rows, 2, &format!("{order}, regions => 'none'")).await;
        assert!(3 * squashed.len() <= moments, "{} points for {moments} moments", squashed.len());
        assert!(moment_error(&rows, &squashed, order, |x| x) < 1e-8);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn samples_are_real_rows_with_the_promised_moments() {
    let rows = awkward("smooth").into_iter().filter(|row| row[0] < 2.0).collect_vec();
    for (method, tolerance) in [("empirical_likelihood", 1e-8), ("reweighted", 1e-4), ("stratified", 0.2)] {
        let squashed = squash(&rows, 3, &format!("2, points => 400, method => '{method}'")).await;
        let error = moment_error(&rows, &squashed, 2, |x| x);
        assert!(
            squashed.len() == 400 && are_rows_of(&rows, &squashed) && error < tolerance,
            "{method}: {error}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn transforms_match_the_transformed_moments() {
    let rows = awkward("heavy tails");
    let squashed = squash(&rows, 2, "3, points => 100, transform => 'log'").await;
    assert!(moment_error(&rows, &squashed, 3, |x| x.abs().ln_1p().copysign(x)) < 1e-8);

    // Ranks are uniform, and the Gauss nodes of a uniform distribution lie 1/√12 from its middle.
    let rows = table(5000, |rng| vec![0.0, (3.0 * normal(rng)).exp()]);
    for point in squash(&rows, 2, "3, points => 2, transform => 'rank'").await {
        let rank = rows.iter().filter(|row| row[1] < point[1]).count() as f64 / 5000.0;
        assert!(((rank - 0.5).abs() - 12_f64.sqrt().recip()).abs() < 0.002, "{rank}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn fourier_sums_match() {
    let rows = awkward("smooth");
    let range = |c: usize| rows.iter().map(|row| row[c + 1]).minmax().into_option().unwrap();
    let spans = [0, 1, 2].map(range).map(|(low, high)| high - low);
    for method in ["moments", "subset"] {
        let squashed =
            squash(&rows, 2, &format!("2, points => 200, basis => 'fourier', method => '{method}'")).await;
        let waves =
            iproduct!(0..=2_i32, -2..=2_i32, -2..=2_i32).filter(|(a, b, c)| a + b.abs() + c.abs() <= 2);
        for ([whole, part], (a, b, c), phase) in iproduct!(&strata(&rows, &squashed), waves, [0.0, PI / 2.0])
        {
            let angle =
                |x: &[f64]| (0..3).map(|i| f64::from([a, b, c][i]) * PI * x[i] / spans[i]).sum::<f64>();
            let wave = |x: &[f64]| (angle(x) + phase).cos();
            assert!((mean(whole, wave) - mean(part, wave)).abs() < 1e-8);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn lags_match_means_and_pooled_products() {
    let rows = table(1500, |rng| {
        let series = (0..40).scan(0.0, |level, step| {
            *level = 0.7 * *level + normal(rng);
            Some(*level + f64::from(step) / 10.0)
        });
        [0.0].into_iter().chain(series).collect()
    });
    for method in ["moments", "subset"] {
        let squashed =
            squash(&rows, 3, &format!("5, points => 100, basis => 'lags', method => '{method}'")).await;
        let [whole, part] = &strata(&rows, &squashed)[0];
        let matches =
            |function: &dyn Fn(&[f64]) -> f64| (mean(whole, function) - mean(part, function)).abs() < 1e-8;
        assert!((0..40).all(|column| matches(&|x| x[column])));
        assert!(
            (0..=5).all(|lag| matches(&|x| x.iter().zip(&x[lag..]).map(|(a, b)| a * b).sum::<f64>() / 40.0))
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rerun_gives_the_same_points() {
    let rows = awkward("smooth");
    for method in ["moments", "random"] {
        let arguments = format!("2, points => 100, method => '{method}'");
        assert_eq!(squash(&rows, 4, &arguments).await, squash(&rows, 4, &arguments).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sharp_oblique_boundary_survives() {
    let rows = table(50_000, |rng| {
        let (a, b) = (normal(rng), normal(rng));
        vec![f64::from(rng.random::<f64>() * (1.0 + (3.0 - 12.0 * a + 9.0 * b).exp()) < 1.0), a, b]
    });
    let (ctx, _) = session(&rows, 2);
    for method in ["'moments'", "'likelihood', response => s, family => 'binomial'"] {
        let small = format!("SELECT * FROM squash((SELECT s, x0, x1 FROM t), 3, method => {method})");
        let report = format!("squash_report(t, ({small}), response => s, family => 'binomial')");
        let sql = format!("SELECT squashed, random FROM {report} WHERE statistic = 'coefficients'");
        let errors = &numbers(&ctx, &sql).await[0];
        assert!(errors[0] < 0.02 && errors[1] > 1.0, "{method}: {errors:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn solvers_and_held_rows_take_their_memory_from_the_pool() {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(4 << 20, 1.0).build_arc().unwrap();
    let ctx =
        SessionContext::new_with_config_rt(SessionConfig::new().with_target_partitions(1), runtime.clone());
    datafusion_synopsis::register(&ctx).unwrap();
    let columns = (1..=5).map(|column| format!("sin(value * {column}.1) AS x{column}")).join(", ");
    run(&ctx, &format!("CREATE TABLE t AS SELECT {columns} FROM range(2000)")).await;

    let call = |order| format!("SELECT * FROM squash(t, {order}, method => 'reweighted', points => 1500)");
    run(&ctx, &call(2)).await;
    let error = error_of(&ctx, &call(5)).await;
    assert!(error.contains("more than the memory limit leaves"), "{error}");

    // These rows do not fit, so each pass draws them anew.
    let volatile = "SELECT * FROM glm_fit((SELECT random() AS y, value FROM range(400000)), y, [value])";
    let error = error_of(&ctx, volatile).await;
    assert!(error.contains("gave different rows"), "{error}");
    assert_eq!(runtime.memory_pool.reserved(), 0);
}
