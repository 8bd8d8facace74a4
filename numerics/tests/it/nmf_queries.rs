//! What a fitted NMF model answers: marginals, measures and assignments.

use itertools::{Itertools, izip};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use synopsis_numerics::{Axis, Cells, Control, Estimator, Request};

use crate::nmf::quick_fit;
use crate::planted::Planted;

const SHAPE: [usize; 5] = [7, 1, 12, 4, 5];

/// Its measures have no NULLs, some NULLs (all, for one member), and only NULLs.
fn cube() -> Cells {
    let planted = Planted::new(&SHAPE, 5, 6, 3000, 1)
        .with_measure(|row, m, members| Some((row % 7 + m) as f64 - f64::from(members[0] * members[2])))
        .with_measure(|row, _, members| (members[3] != 2 && row % 3 > 0).then_some(row as f64))
        .with_measure(|_, _, _| None);
    planted.rows.merged()
}

fn whole(cells: &Cells, dimensions: &[usize]) -> Request {
    Request::margin(&cells.shape, dimensions).with_measures(0..cells.measures())
}

fn assert_close(estimate: &Cells, truth: &Cells) {
    let estimate = estimate.merged();
    assert_eq!((&estimate.shape, &estimate.codes), (&truth.shape, &truth.codes));
    let columns = |cells: &Cells| cells.clone().into_columns().1.concat();
    for (a, b) in columns(&estimate).into_iter().zip_eq(columns(truth)) {
        assert!((a - b).abs() < 1e-9 * (1.0 + b.abs()), "{a} against {b}");
    }
}

fn random_request(rng: &mut impl Rng) -> Request {
    let mut dimensions = [0, 1, 2, 3, 4];
    let count = rng.random_range(0..=dimensions.len());
    let (dimensions, _) = dimensions.partial_shuffle(rng, count);
    let axis = |&dimension: &usize| {
        let classes = rng.random_range(1..=SHAPE[dimension]);
        let class =
            |_| if rng.random_bool(0.2) { Axis::EXCLUDED } else { rng.random_range(0..classes as u32) };
        Axis { dimension, class_of: (0..SHAPE[dimension]).map(class).collect(), classes }
    };
    let axes = dimensions.iter().map(axis).collect();
    Request {
        axes,
        measures: (0..count % 4).map(|_| rng.random_range(0..3)).collect(),
        extremes: vec![],
        floor: 0.0,
    }
}

#[test]
fn every_marginal_is_a_sum_of_the_joint() {
    let cells = cube();
    let model = quick_fit(&cells, 6).model;
    let joint = model.marginal(&whole(&cells, &[0, 1, 2, 3, 4]), &Control::default()).unwrap();
    let expected = model.expected(&joint.codes, &Control::default()).unwrap();
    assert!(izip!(&joint.facts, expected).all(|(a, b)| (a / b - 1.0).abs() < 1e-12));

    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for _ in 0..300 {
        let mut request = random_request(&mut rng);
        let truth = joint.marginal(&request);
        assert_close(&model.marginal(&request, &Control::default()).unwrap(), &truth);
        assert!(model.rows_at_most(&request, &Control::default()) >= truth.len() as f64);
        assert_eq!(model.components_used(&request) == 0, truth.is_empty());

        request.floor = 2.71;
        let kept = (0..truth.len() as u32).filter(|&row| truth.facts[row as usize] >= 2.71).collect_vec();
        assert_close(&model.marginal(&request, &Control::default()).unwrap(), &truth.take(&kept));
        assert!(model.rows_at_most(&request, &Control::default()) >= kept.len() as f64);
    }
}

#[test]
fn one_way_margins_of_measures_are_exact() {
    let cells = cube();
    let model = quick_fit(&cells, 6).model;
    for dimensions in (0..SHAPE.len()).powerset().take_while(|dimensions| dimensions.len() < 2) {
        let request = whole(&cells, &dimensions);
        assert!(model.is_exact(&request));
        assert_close(&model.marginal(&request, &Control::default()).unwrap(), &cells.marginal(&request));
    }
    assert!(!model.is_exact(&whole(&cells, &[0, 2])));
}

#[test]
fn counts_follow_the_nulls() {
    let cells = cube();
    let estimate =
        quick_fit(&cells, 6).model.marginal(&whole(&cells, &[3, 0, 2]), &Control::default()).unwrap();

    assert_eq!(estimate.count(0), estimate.facts);
    assert!(estimate.codes[0].contains(&2));
    for (&member, &count, &sum) in izip!(&estimate.codes[0], estimate.count(1), estimate.sum(1)) {
        assert!(if member == 2 { count == 0.0 && sum == 0.0 } else { count >= 0.0 });
    }
    assert!(estimate.count(2).iter().chain(estimate.sum(2)).all(|&value| value == 0.0));
}

#[test]
fn planted_effects_are_recovered() {
    let value =
        |_, m: usize, members: &[u32]| Some(f64::from(members[0]) * (m as f64 - 1.0) + f64::from(members[1]));
    let cells = Planted::new(&[10; 12], 3, 6, 30_000, 2).with_measure(value).rows.merged();
    let request = whole(&cells, &[0, 1]);
    let exact = cells.marginal(&request);
    let estimate = quick_fit(&cells, 3).model.marginal(&request, &Control::default()).unwrap();
    let rows = |cells: &Cells| {
        let averages = izip!(cells.sum(0), &cells.facts).map(|(sum, facts)| sum / facts);
        izip!(cells.codes[0].clone(), cells.codes[1].clone()).zip(averages).into_group_map()
    };
    let (averages, estimates) = (rows(&exact), rows(&estimate));
    let error =
        |(&i, &j, facts): (&u32, &u32, &f64)| facts * (averages[&(i, j)][0] - estimates[&(i, j)][0]).abs();
    let error: f64 = izip!(&exact.codes[0], &exact.codes[1], &exact.facts).map(error).sum();
    assert!(error < 0.03 * exact.magnitude(0), "{error}");
}

#[test]
fn assignments_follow_bayes_rule_at_every_width() {
    for (dimensions, components) in [(3, 1), (3, 7), (8, 17), (11, 9)] {
        let cells = Planted::new(&vec![6; dimensions], 3, 2, 300, 1).rows.merged();
        let model = quick_fit(&cells, components).model;
        let (assigned, posteriors) = model.assign(&cells.codes);
        for (cell, (best, posterior)) in izip!(assigned, posteriors).enumerate() {
            let factor = |d: usize, m| model.profile(d)[[cells.codes[d][cell] as usize, m]];
            let joint = |m| model.weights()[m] * (0..dimensions).map(|d| factor(d, m)).product::<f64>();
            let total: f64 = (0..components).map(joint).sum();
            assert!((joint(best as usize) / total - posterior).abs() < 1e-9);
            assert!((0..components).all(|m| joint(m) / total < posterior + 1e-9));
        }
    }
}

#[test]
fn a_measure_that_is_never_negative_stays_so_and_adds_up() {
    // Rare and skewed, and zero for half of one dimension. The model is large enough to be rounded.
    let cost = |row: usize, _, members: &[u32]| {
        Some(if row.is_multiple_of(23) && members[1].is_multiple_of(2) {
            f64::from(members[0] + 1).powi(3)
        } else {
            0.0
        })
    };
    let cells = Planted::new(&[60, 50, 40], 8, 6, 30_000, 3).with_measure(cost).rows.merged();
    let model = quick_fit(&cells, 8).model;
    let joint = model.marginal(&whole(&cells, &[0, 1, 2]), &Control::default()).unwrap();
    for (member, &sum) in izip!(&joint.codes[1], joint.sum(0)) {
        assert!(if member % 2 == 0 { sum >= 0.0 } else { sum == 0.0 }, "{sum}");
    }
    for request in (0..3).map(|dimension| whole(&cells, &[dimension])) {
        assert_close(&joint.marginal(&request), &cells.marginal(&request));
    }
}

#[test]
fn slices_skip_components_and_rows_are_assigned() {
    // Two boxes with no member in common, of 30 and 10 facts.
    let cells = Cells {
        shape: vec![4, 4],
        codes: vec![vec![0, 0, 1, 1, 2, 2, 3, 3], vec![0, 1, 0, 1, 2, 3, 2, 3]],
        facts: vec![7.5, 7.5, 7.5, 7.5, 2.5, 2.5, 2.5, 2.5],
        values: vec![],
    };
    let fitted = quick_fit(&cells, 2);
    assert_eq!(fitted.nonzero_parameters, 5.0);
    let unseen = Axis::EXCLUDED;
    let slice = Axis { dimension: 0, class_of: vec![unseen, unseen, 0, unseen], classes: 1 };
    assert_eq!(fitted.model.components_used(&Request { axes: vec![slice], ..Request::default() }), 1);

    // Possible rows, rows with unseen members, and a row that neither component allows.
    let (components, posteriors) =
        fitted.model.assign(&[vec![1, 2, unseen, unseen, 0], vec![0, 3, 3, unseen, 3]]);
    assert_eq!(components, [0, 1, 1, 0, 0]);
    assert!(izip!(posteriors, [1.0, 1.0, 1.0, 0.75, 0.75]).all(|(a, b)| (a - b).abs() < 1e-9));
}
