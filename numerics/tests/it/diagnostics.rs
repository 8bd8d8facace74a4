//! Checks and outliers, against hand calculation and against listing every cell.

use itertools::{Itertools, izip};
use rand::Rng;
use synopsis_numerics::outliers::{self, Outlier};
use synopsis_numerics::{Cells, Control, Estimator, check};

use crate::loglinear::{assert_close, draw, fit, given};
use crate::tables::{GOVERNANCE, Table};

fn find(observed: &Cells, fitted_on: &Cells, limit: usize) -> Vec<Outlier> {
    let model = fit(fitted_on, &given(&[])).model;
    outliers::find(observed, &model, &fitted_on.shape, limit, &Control::default()).unwrap()
}

fn one_way(facts: &[f64]) -> Cells {
    let codes = vec![(0..facts.len() as u32).collect()];
    Cells { shape: vec![facts.len()], codes, facts: facts.to_vec(), values: vec![] }.merged()
}

#[test]
fn a_check_counts_empty_cells_and_new_members() {
    // Independence expects 8.1, 0.9, 0.9 and 0.1, and nothing of a third member.
    let fitted_on = Table { names: &[], shape: &[2, 2], counts: &[9, 0, 0, 1] }.cells();
    let observed = Table { names: &[], shape: &[2, 3], counts: &[9, 0, 0, 1, 2, 0] }.cells();
    let model = fit(&fitted_on, &given(&[])).model;
    let compare =
        |max_cells| check::compare(&observed, &model, &[2, 2], &[1, 0], max_cells, &Control::default());
    let check = compare(100).unwrap();
    assert_eq!((check.invented, check.missed, check.all.cells, check.empty.cells), (2, 2, 6.0, 3.0));
    let figures = [check.all.mean, check.all.deviation, check.empty.mean, check.empty.deviation];
    assert_close(&figures.map(Option::unwrap), &[0.933_333, 0.634_560, 0.6, 0.519_615], 1e-6);
    assert_close(&[check.error], &[5.6 / 12.0], 1e-12);
    assert!(compare(3).unwrap_err().to_string().contains("fewer dimensions"));
}

#[test]
fn p_values_match_r_and_rank_past_underflow() {
    let observed = one_way(&[30.0, 2.0, 0.0, 1e5, 1e6, 10.5, 1.0]);
    let found = find(&observed, &one_way(&[10.0; 6]), 10);
    assert_eq!(found.iter().map(|outlier| outlier.codes[0]).collect_vec(), [6, 4, 3, 0, 2, 1, 5]);
    // 2 * ppois(29, 10, lower.tail = FALSE), 2 * ppois(0, 10), 2 * ppois(2, 10)
    let wanted = [0.0, 0.0, 0.0, 5.019_902e-7, 9.079_986e-5, 5.538_791e-3];
    assert!(izip!(&found, wanted).all(|(outlier, p)| (outlier.p_value - p).abs() <= 1e-6 * p));
    assert!(found[6].p_value > 0.9);
    assert_close(&[found[3].residual], &[20.0 / 10_f64.sqrt()], 1e-12);
}

#[test]
fn the_leaders_are_the_top_of_the_list_of_all_cells() {
    let cells = GOVERNANCE.cells();
    let all = find(&cells, &cells, 1000);
    assert_eq!(all.iter().map(|outlier| &outlier.codes).unique().count(), 48);
    assert!(all.is_sorted_by(|a, b| a.p_value <= b.p_value));
    for limit in [0, 1, 5, 20] {
        assert_eq!(find(&cells, &cells, limit), all[..limit]);
    }
}

#[test]
fn planted_cells_lead_in_a_cube_too_large_to_list() {
    let member = |rng: &mut _| if Rng::random_bool(rng, 0.93) { 0 } else { Rng::random_range(rng, 1..10) };
    let mut cells = draw(&[10; 25], 20_000, |rng| (0..25).map(|_| member(rng)).collect());
    let model = fit(&cells, &given(&[])).model;
    let (emptied, inflated) = (1, cells.len() - 1);
    (cells.facts[emptied], cells.facts[inflated]) = (0.0, 50.0);
    let planted = cells.take(&[inflated as u32, emptied as u32]).codes;

    let found = outliers::find(&cells.merged(), &model, &cells.shape, 5000, &Control::default()).unwrap();
    let cell = |row: usize| planted.iter().map(|codes| codes[row]).collect_vec();
    assert_eq!(found[0].codes, cell(0));
    let first_empty = found.iter().find(|outlier| outlier.observed == 0.0).unwrap();
    assert_eq!(first_empty.codes, cell(1));
    assert_close(&[first_empty.expected], &model.expected(&planted, &Control::default()).unwrap()[1..], 1e-9);
}
