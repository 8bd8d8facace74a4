//! Fitting by NMF: known optima, planted models, odd input and limits.

use itertools::Itertools;
use synopsis_numerics::nmf::{self, Components, Nmf, Options};
use synopsis_numerics::{Cells, Control, Criterion, Error, Estimator, Fitted, Request};

use crate::planted::Planted;
use crate::tables::{GOVERNANCE, HAIR_EYE_COLOR, VALUES};

fn fixed(components: usize) -> Options {
    choosing(Components::Fixed(components))
}

fn choosing(components: Components) -> Options {
    Options { components, ..Options::default() }
}

fn fit(cells: &Cells, options: &Options) -> Fitted<Nmf> {
    nmf::fit(cells, options, &Control::default()).unwrap()
}

fn refusal(cells: &Cells, options: &Options) -> Error {
    nmf::fit(cells, options, &Control::default()).unwrap_err()
}

/// A fit from few starts, for tests that do not need the best optimum.
pub fn quick_fit(cells: &Cells, components: usize) -> Fitted<Nmf> {
    fit(cells, &Options { restarts: Some(1), max_iterations: Some(60), ..fixed(components) })
}

/// Checks what every finished model promises.
fn assert_consistent(cells: &Cells, fitted: &Fitted<Nmf>) {
    let model = &fitted.model;
    assert!(model.weights().is_sorted_by(|a, b| a >= b));
    for d in 0..cells.shape.len() {
        let request = Request::margin(&cells.shape, &[d]);
        let (estimate, exact) =
            (model.marginal(&request, &Control::default()).unwrap().merged(), cells.marginal(&request));
        assert_eq!(estimate.codes, exact.codes);
        assert!(estimate.facts.iter().zip(&exact.facts).all(|(a, b)| (a / b - 1.0).abs() < 1e-9));
    }
    let expected = model.expected(&cells.codes, &Control::default()).unwrap();
    let g2: f64 = cells.facts.iter().zip(expected).map(|(x, e)| 2.0 * x * (x / e).ln()).sum();
    assert!((g2 - fitted.score.g2).abs() < 1e-9 * cells.total(), "{g2} against {}", fitted.score.g2);
    let g2 = 2.0 * (cells.saturated_log_likelihood() - fitted.log_likelihood);
    assert!((g2 - fitted.score.g2).abs() < 1e-9 * cells.total());
}

#[test]
fn published_tables_reach_their_best_known_deviance() {
    // The best of hundreds of starts of poLCA 1.6.0.1 and of plain EM, for M = 1, 2, …
    let known: [(_, &[f64]); 3] = [
        (GOVERNANCE, &[98.990, 63.184, 39.462, 23.911, 10.646, 4.806]),
        (HAIR_EYE_COLOR, &[166.300, 31.8489, 9.2844]),
        (VALUES, &[81.084, 2.7199, 0.3869, 0.0]),
    ];
    for (table, deviances) in known {
        let cells = table.cells();
        for ((components, g2), seed) in (1..).zip(deviances).cartesian_product([1, 42]) {
            let fitted = fit(&cells, &Options { seed, ..fixed(components) });
            assert!((fitted.score.g2 - g2).abs() < 0.002, "M = {components}: {}", fitted.score.g2);
            assert!(fitted.converged);
            assert_consistent(&cells, &fitted);
        }
    }
}

#[test]
fn selection_picks_the_known_sizes_on_governance() {
    let cells = GOVERNANCE.cells();
    let aic = fit(&cells, &Options::default());
    assert_eq!((aic.description.as_str(), aic.score.parameters), ("M = 3", 23.0));
    assert!((aic.model.weights()[2] - 0.155).abs() < 0.001);
    let chosen = aic.search.iter().filter(|candidate| candidate.chosen).exactly_one().unwrap();
    assert_eq!((chosen.score, aic.search.len()), (aic.score, 5));
    assert_eq!(fit(&cells, &choosing(Components::Best(Criterion::Bic))).model.components(), 1);
    assert_eq!(fit(&cells, &choosing(Components::WithinG2(30.0))).model.components(), 4);
    assert!(fit(&cells, &choosing(Components::WithinG2(0.0))).score.g2 < 1e-6);

    let limited = Options { max_parameters: 25, ..choosing(Components::WithinG2(30.0)) };
    assert!(refusal(&cells, &limited).to_string().contains("G² is still 63.184 at M = 2"));
}

#[test]
fn selection_finds_a_planted_size_between_its_steps() {
    let cells = Planted::new(&[12; 5], 11, 8, 20_000, 1).rows.merged();
    let options = Options { restarts: Some(2), ..choosing(Components::Best(Criterion::Bic)) };
    assert_eq!(fit(&cells, &options).model.components(), 11);
}

#[test]
fn a_questionnaire_of_a_thousand_dimensions_is_recovered() {
    let planted = Planted::new(&[4; 1000], 8, 1, 2000, 2);
    let fitted = fit(&planted.rows.merged(), &fixed(8));
    assert_eq!(planted.agreement(&fitted.model.assign(&planted.rows.codes).0), 1.0);
    // Each row's probability is far below the smallest float.
    assert!((-1300.0..-1000.0).contains(&(fitted.log_likelihood / 2000.0)));
}

#[test]
fn a_dimension_of_a_million_members_is_recovered() {
    let planted = Planted::new(&[20, 1_000_000, 20, 20, 20], 3, 12, 1_000_000, 3);
    let cells = planted.rows.merged();
    let fitted = fit(&cells, &Options { max_iterations: Some(30), ..fixed(3) });
    assert!(planted.agreement(&fitted.model.assign(&planted.rows.codes).0) > 0.97);
    assert_consistent(&cells, &fitted);
}

#[test]
fn every_kernel_width_and_head_length_is_consistent() {
    for (dimensions, components) in [1, 2, 4, 5, 30].into_iter().cartesian_product([2, 17, 40, 64, 128]) {
        let cells = Planted::new(&vec![23; dimensions], 4, 4, 600, 4).rows.merged();
        assert_consistent(&cells, &quick_fit(&cells, components));
    }
}

#[test]
fn the_thread_count_changes_nothing() {
    let large = Planted::new(&[300, 40, 30, 20], 5, 2, 150_000, 5).rows.merged();
    for (cells, restarts) in [(large, 2), (GOVERNANCE.cells(), 50)] {
        let options = Options { restarts: Some(restarts), max_iterations: Some(30), ..fixed(5) };
        let [one, three] = [1, 3].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| fit(&cells, &options).model)
        });
        assert_eq!(one, three);
    }
}

#[test]
fn other_seeds_give_the_same_components_in_the_same_order() {
    let [a, b] = [1, 2].map(|seed| fit(&GOVERNANCE.cells(), &Options { seed, ..fixed(3) }).model);
    assert!((0..4).all(|d| (&a.profile(d) - &b.profile(d)).iter().all(|gap| gap.abs() < 1e-3)));
}

#[test]
fn weights_of_any_size_give_the_same_fit() {
    for scale in [1e-200, 0.37, 1e200] {
        let mut cells = GOVERNANCE.cells();
        cells.facts.iter_mut().for_each(|facts| *facts *= scale);
        let fitted = fit(&cells, &fixed(3));
        assert!((fitted.score.g2 / scale - 39.462).abs() < 0.002);
        assert_consistent(&cells, &fitted);
    }
    let mut uneven = Planted::new(&[200, 9, 7], 3, 4, 500, 6).rows.merged();
    uneven.facts.iter_mut().zip((-15..15).cycle()).for_each(|(facts, power)| *facts = 10_f64.powi(power));
    assert_consistent(&uneven, &quick_fit(&uneven, 4));
}

#[test]
fn tiny_cubes_and_too_many_components_give_the_exact_cube() {
    let cube = |shape: &[usize], codes: &[&[u32]], facts: &[f64]| Cells {
        shape: shape.to_vec(),
        codes: codes.iter().map(|codes| codes.to_vec()).collect(),
        facts: facts.to_vec(),
        values: vec![],
    };
    let one_cell = cube(&[1, 3], &[&[0], &[1]], &[2.5]);
    let one_dimension = cube(&[5], &[&[0, 2, 3]], &[1.0, 7.0, 2.0]);
    let sparse = cube(&[100_000; 3], &[&[0, 99_999], &[5, 6], &[70_000, 1]], &[30.0, 40.0]);
    for cells in [one_cell, one_dimension, sparse] {
        for components in [Components::Fixed(2), Components::WithinG2(0.0)] {
            let fitted = fit(&cells, &choosing(components));
            assert!(fitted.score.g2 < 1e-9 && fitted.converged);
            assert_consistent(&cells, &fitted);
        }
    }
    let cells = GOVERNANCE.cells();
    let exact = fit(&cells, &fixed(usize::MAX));
    assert_eq!(exact.description, "M = 35");
    assert_eq!(
        exact
            .model
            .marginal(&Request::margin(&cells.shape, &[0, 1, 2, 3]), &Control::default())
            .unwrap()
            .len(),
        35
    );
    assert!(exact.score.g2 < 1e-9);
}

#[test]
fn a_fit_cut_short_says_so() {
    let cells = GOVERNANCE.cells();
    let fitted = fit(&cells, &Options { max_iterations: Some(3), ..fixed(3) });
    assert!(!fitted.converged);
    assert_consistent(&cells, &fitted);
}

#[test]
fn a_fit_ends_with_all_its_work_reported() {
    for options in [fixed(1), fixed(3), Options::default()] {
        let control = Control::default();
        nmf::fit(&GOVERNANCE.cells(), &options, &control).unwrap();
        assert!(control.done() > 0.999, "{options:?}");
    }
}

#[test]
fn bad_input_is_refused_by_name() {
    let cells = GOVERNANCE.cells();
    let bad_options = [
        (fixed(0), "components"),
        (choosing(Components::WithinG2(f64::NAN)), "max_g2"),
        (Options { restarts: Some(0), ..fixed(2) }, "restarts"),
        (Options { tolerance: Some(-1.0), ..fixed(2) }, "tolerance"),
        (Options { max_iterations: Some(0), ..fixed(2) }, "max_iterations"),
        (Options { max_parameters: 21, ..fixed(2) }, "synopsis.max_parameters"),
    ];
    for (options, named) in bad_options {
        assert!(refusal(&cells, &options).to_string().contains(named), "{named}");
    }
    assert!(refusal(&cells.take(&[]), &fixed(1)).to_string().contains("no facts"));
    let mut poisoned = cells.clone();
    poisoned.facts[3] = f64::NAN;
    assert!(refusal(&poisoned, &fixed(2)).to_string().contains("NaN"));

    let control = Control::default();
    control.cancel();
    assert_eq!(nmf::fit(&cells, &fixed(2), &control).unwrap_err(), Error::Cancelled);
}
