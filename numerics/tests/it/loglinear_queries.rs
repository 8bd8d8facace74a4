//! A log-linear model's marginals, against sums over its own joint and over the source.

use itertools::{Itertools, izip};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use synopsis_numerics::loglinear::{Options, Terms};
use synopsis_numerics::{Axis, Cells, Control, Estimator, Request, Value};

use crate::loglinear::{assert_close, draw, fit, given};

/// A sparse cube with three measures: one without NULLs, one with some, and one with nothing else.
fn random_cube(rng: &mut impl Rng) -> Cells {
    let shape = (0..rng.random_range(1..7)).map(|_| rng.random_range(1..6)).collect_vec();
    let mut cells = draw(&shape, rng.random_range(1..400), |_| {
        shape.iter().map(|&n| rng.random_range(0..n as u32).min(rng.random_range(0..n as u32))).collect()
    });
    for present in [1.0, 0.7, 0.0] {
        let count = cells.facts.iter().map(|&x| x * f64::from(rng.random_bool(present))).collect_vec();
        let sum = count.iter().map(|n| n * rng.random_range(-5.0..9.0)).collect();
        cells.push_measure(cells.measures(), count, sum);
    }
    cells
}

fn random_request(shape: &[usize], rng: &mut impl Rng) -> Request {
    let mut axes = vec![];
    for (dimension, &members) in shape.iter().enumerate() {
        let (classes, kept) = (rng.random_range(1..=members), rng.random_range(0.5..1.3));
        match rng.random_range(0..4) {
            0 => axes.push(Axis::whole(dimension, members)),
            1 | 2 => {
                let class = |_| {
                    if rng.random::<f64>() < kept {
                        rng.random_range(0..classes as u32)
                    } else {
                        Axis::EXCLUDED
                    }
                };
                axes.push(Axis { dimension, class_of: (0..members).map(class).collect(), classes });
            }
            _ => {}
        }
    }
    axes.shuffle(rng);
    Request { axes, measures: (0..3).rev().filter(|_| rng.random()).collect(), extremes: vec![], floor: 0.0 }
}

#[track_caller]
fn assert_same(actual: &Cells, wanted: &Cells, tolerance: f64) {
    let sorted = actual.merged();
    assert_eq!((actual.len(), &sorted.shape, &sorted.codes), (wanted.len(), &wanted.shape, &wanted.codes));
    assert_close(&sorted.facts, &wanted.facts, tolerance);
    assert_eq!(sorted.measures(), wanted.measures());
    for column in &wanted.values {
        let slack = if matches!(column.value, Value::Sum(_)) { 10.0 } else { 1.0 };
        assert_close(&sorted.column(column.value).unwrap().data, &column.data, slack * tolerance);
    }
}

#[test]
fn every_marginal_is_a_sum_over_one_joint_that_has_the_observed_margins() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(9);
    for _ in 0..300 {
        let cells = random_cube(&mut rng);
        let width = cells.shape.len();
        let term = |_| (0..rng.random_range(2..4)).map(|_| rng.random_range(0..width)).collect();
        let terms = Terms::Given((0..width + 1).map(term).collect());
        let fitted = fit(&cells, &Options { terms, ..Options::default() });
        assert!(fitted.converged, "{}", fitted.description);
        let (model, tolerance) = (fitted.model, 1e-6 * cells.total());

        let whole = |dimensions: &[usize]| Request::margin(&cells.shape, dimensions).with_measures(0..3);
        let joint = model.marginal(&whole(&(0..width).collect_vec()), &Control::default()).unwrap();
        assert_close(&model.expected(&joint.codes, &Control::default()).unwrap(), &joint.facts, 1e-9);
        assert_eq!(joint.count(0), joint.facts);
        assert!(joint.count(1).iter().all(|&count| count >= 0.0));
        for request in model.terms().iter().map(|term| whole(term)) {
            assert!(model.is_exact(&request));
            assert_same(&joint.marginal(&request), &cells.marginal(&request), tolerance);
        }
        for request in (0..20).map(|_| random_request(&cells.shape, &mut rng)) {
            let answer = model.marginal(&request, &Control::default()).unwrap();
            assert_same(&answer, &joint.marginal(&request), tolerance);
            assert!(answer.len() as f64 <= model.rows_at_most(&request, &Control::default()));
            if model.is_exact(&request) {
                assert_same(&answer, &cells.marginal(&request), 1e-11);
            }
            let large = |cells: &Cells| cells.facts.iter().filter(|&&facts| facts >= 2.0).count();
            assert_eq!(
                large(&model.marginal(&Request { floor: 2.0, ..request }, &Control::default()).unwrap()),
                large(&answer)
            );
        }
    }
}

#[test]
fn a_signed_measure_that_adds_is_recovered_in_every_cell() {
    assert_recovered(|[a, b, c]| a * b - (b * c).sqrt());
}

#[test]
fn a_measure_that_multiplies_is_recovered_in_every_cell() {
    assert_recovered(|[a, b, c]| (a * b).powi(3) * (1.0 + b * c));
}

fn assert_recovered(mean: fn([f64; 3]) -> f64) {
    let drawn = draw(&[3, 4, 5], 2000, |rng| [3, 4, 5].map(|n| rng.random_range(0..n)).to_vec());
    // The facts follow the models too, or the effects would have to make up for their error.
    let chain = fit(&drawn, &given(&[&[0, 1], &[1, 2]])).model;
    let mut cells =
        chain.marginal(&Request::margin(&drawn.shape, &[0, 1, 2]), &Control::default()).unwrap().merged();
    let mean = |cells: &Cells, row: usize| mean([0, 1, 2].map(|d| f64::from(cells.codes[d][row])));
    let sum = (0..cells.len()).map(|row| cells.facts[row] * mean(&cells, row)).collect();
    cells.push_measure(0, cells.facts.clone(), sum);
    for options in [given(&[&[0, 1], &[1, 2]]), given(&[&[0, 1], &[1, 2], &[0, 2]])] {
        let request = Request::margin(&cells.shape, &[0, 1, 2]).with_measures([0]);
        let joint = fit(&cells, &options).model.marginal(&request, &Control::default()).unwrap();
        let means = izip!(joint.sum(0), &joint.facts).map(|(sum, facts)| sum / facts).collect_vec();
        assert_close(&means, &(0..joint.len()).map(|row| mean(&joint, row)).collect_vec(), 1e-8);
    }
}

#[test]
fn the_bound_on_rows_follows_a_sparse_chain() {
    let cells = draw(&[50; 20], 1000, |rng| vec![rng.random_range(0..50); 20]);
    let terms = Terms::Given((1..20).map(|d| vec![d - 1, d]).collect());
    let model = fit(&cells, &Options { terms, ..Options::default() }).model;
    let mut request = Request::margin(&cells.shape, &(0..20).collect_vec());
    assert_eq!(model.rows_at_most(&request, &Control::default()), 50.0);
    request.axes[0].class_of[..25].fill(Axis::EXCLUDED);
    request.axes[1].class_of[25..].fill(Axis::EXCLUDED);
    assert_eq!(model.rows_at_most(&request, &Control::default()), 0.0);
}

#[test]
fn a_large_fit_is_the_same_at_any_thread_count() {
    let cells = draw(&[60; 3], 50_000, |rng| (0..3).map(|_| rng.random_range(0..60)).collect());
    let [one, three] = [1, 3].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| fit(&cells, &given(&[&[0, 1], &[1, 2], &[0, 2]])))
    });
    assert!(one.converged && one.model.parts() == three.model.parts());
}
