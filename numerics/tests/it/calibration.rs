//! Error bars hold the truth on queries that calibration never saw, and are not needlessly wide.

use itertools::Itertools;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use synopsis_numerics::{Cells, Control, Model, Synopsis, fit as budget, loglinear, nmf};

use crate::budget::{inputs, names};
use crate::coverage::{Aggregate, Query, assess, queries_of, workload};
use crate::tables::{GOVERNANCE, HAIR_EYE_COLOR, TITANIC, UCB_ADMISSIONS};

/// Unmerged rows in which each skewed dimension leans on the one before. The measure has NULLs, and an
/// interaction of the first and last dimensions.
pub fn chained_rows(shape: &[usize], rows: usize, seed: u64) -> Cells {
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut codes: Vec<Vec<u32>> = vec![];
    for &members in shape {
        let member = |row: usize| match codes.last() {
            Some(before) if rng.random_bool(0.3) => {
                (before[row] * 3 + rng.random_range(0..2)) % members as u32
            }
            _ => (rng.random::<f64>().powi(2) * members as f64) as u32,
        };
        let column = (0..rows).map(member).collect();
        codes.push(column);
    }
    let count = (0..rows)
        .map(|row| f64::from(rng.random_bool(0.6 + 0.3 * f64::from(codes[0][row] % 2))))
        .collect_vec();
    let value = |row: usize| f64::from((codes[0][row] + codes[shape.len() - 1][row]) % 3) * 4.0;
    let sum = (0..rows).map(|row| count[row] * (value(row) + rng.random_range(0.0..20.0))).collect();
    let mut cells = Cells { shape: shape.to_vec(), codes, facts: vec![1.0; rows], values: vec![] };
    cells.push_measure(0, count, sum);
    cells
}

pub fn nmf_cube(cells: &Cells, components: usize) -> Synopsis {
    let options = nmf::Options {
        components: nmf::Components::Fixed(components),
        restarts: Some(1),
        max_iterations: Some(60),
        ..nmf::Options::default()
    };
    let fit = nmf::fit(cells, &options, &Control::default()).unwrap();
    Synopsis::new(cells, fit.map(Model::Nmf), &Control::default()).unwrap()
}

pub fn log_linear_cube(cells: &Cells, terms: &[&[usize]]) -> Synopsis {
    let terms = loglinear::Terms::Given(terms.iter().map(|term| term.to_vec()).collect());
    let options = loglinear::Options { terms, ..loglinear::Options::default() };
    let fit = loglinear::fit(cells, &names(cells), &options, &Control::default()).unwrap();
    Synopsis::new(cells, fit.map(Model::LogLinear), &Control::default()).unwrap()
}

pub fn sized_cube(cells: &Cells, bytes: usize, exact: &[&[usize]]) -> Synopsis {
    let exact = exact.iter().map(|margin| margin.to_vec()).collect();
    let options = budget::Options { goal: budget::Goal::Bytes(bytes), exact, ..budget::Options::default() };
    budget::fit(cells, &inputs(cells), &options, &Control::default()).unwrap()
}

fn assert_honest(cube: &Synopsis, queries: &[Query], coverage: f64, width: f64) {
    for aggregate in Aggregate::all(cube.measures()) {
        let report = assess(cube, queries, aggregate);
        let covers = report.by_group.min(report.by_query).min(report.bounded) >= coverage;
        assert!(covers && report.width <= width, "{aggregate:?} of {:?}: {report:?}", cube.shape());
    }
}

#[test]
fn intervals_hold_on_a_planted_cube() {
    let cells = chained_rows(&[60, 12, 7, 24, 3], 40_000, 1).merged();
    let usual = workload(&cells, 150, 2);
    let (ungrouped, wide) =
        (queries_of(&cells, 0..=0, 2..=4, 150, 3), queries_of(&cells, 2..=2, 3..=3, 100, 4));
    for cube in [
        nmf_cube(&cells, 4),
        log_linear_cube(&cells, &[&[0, 1], &[1, 2], &[3, 4]]),
        sized_cube(&cells, 20_000, &[]),
    ] {
        assert_honest(&cube, &usual, 0.93, 5.0);
        assert_honest(&cube, &ungrouped, 0.9, 8.0);
        assert_honest(&cube, &wide, 0.85, 8.0);
    }
}

#[test]
fn intervals_hold_on_tiny_tables() {
    for table in [GOVERNANCE, HAIR_EYE_COLOR, TITANIC, UCB_ADMISSIONS] {
        let cells = table.cells();
        for cube in [nmf_cube(&cells, 1), nmf_cube(&cells, 2), log_linear_cube(&cells, &[&[0, 1], &[1, 2]])] {
            assert_honest(&cube, &workload(&cells, 300, 5), 0.93, 5.0);
        }
    }
}

#[test]
fn intervals_hold_with_many_dimensions_or_members() {
    for (shape, rows) in [(vec![4; 40], 5000), (vec![3; 1000], 1000), (vec![100_000, 4, 5], 20_000)] {
        let cells = chained_rows(&shape, rows, 6).merged();
        let queries = workload(&cells, if shape.len() > 3 { 300 } else { 20 }, 7);
        let report = assess(&nmf_cube(&cells, 2), &queries, Aggregate::Facts);
        assert!(report.by_group >= 0.93 && report.width <= 5.0, "{}: {report:?}", shape.len());
    }
}

#[test]
fn intervals_hold_with_fractional_weights() {
    let mut cells = chained_rows(&[20, 12, 7, 5], 20_000, 8).merged();
    cells.values.clear();
    cells.facts.iter_mut().for_each(|facts| *facts *= 0.137);
    assert_honest(&nmf_cube(&cells, 3), &workload(&cells, 150, 9), 0.93, 5.0);
}

#[test]
fn half_widths_are_finite_for_any_query_and_estimate() {
    let cube = nmf_cube(&chained_rows(&[3; 12], 500, 9).merged(), 2);
    let all = (0..12).collect_vec();
    for (grouped, filtered) in [(&all[..0], &all[..0]), (&all[..1], &all[1..]), (&all[..], &[99][..])] {
        let intervals = cube.intervals(grouped, filtered);
        let values = [0.0, 1e-300, 0.3, 7.5, 1e300, f64::INFINITY, f64::NAN];
        for (count, sum) in values.into_iter().cartesian_product(values) {
            let (of_facts, of_values) = (intervals.count(count), intervals.measure_count(0, count));
            let widths =
                [of_facts, of_values, intervals.sum(0, count, -sum), intervals.average(0, count, sum)];
            assert!(
                widths.iter().all(|width| width.is_finite() && *width >= 0.0),
                "{count} {sum}: {widths:?}"
            );
        }
    }
}

#[test]
fn calibration_does_not_depend_on_the_threads() {
    let cells = chained_rows(&[40, 12, 7, 24], 5000, 10).merged();
    let cube = nmf_cube(&cells, 2);
    let fit = cube.fit().clone().map(|_| cube.model().unwrap().clone());
    let with_threads = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let cube = pool.install(|| Synopsis::new(&cells, fit.clone(), &Control::default())).unwrap();
        format!("{:?}", cube.intervals(&[0], &[1, 3]))
    };
    assert_eq!(with_threads(1), with_threads(3));
}
