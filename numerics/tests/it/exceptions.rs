//! Planted outages and spikes: in a checked margin, no group is far outside its error bar.

use std::collections::HashMap;

use itertools::Itertools;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use synopsis_numerics::fit::Goal;
use synopsis_numerics::{Axis, Cells, Control, Estimator, Request};

use crate::budget::fit;
use crate::codec::{open, save};

const SHAPE: [usize; 4] = [40, 30, 24, 6];

/// Smooth counts, but for some cells of the first three dimensions that are empty or ten times as full.
fn planted(rng: &mut impl Rng) -> (Cells, [u32; 3]) {
    let odd = (0..12)
        .map(|at| ([0, 1, 2].map(|d| rng.random_range(0..SHAPE[d] as u32)), [10.0, 0.0][at % 2]))
        .collect_vec();
    let all = SHAPE.map(|members| 0..members as u32).into_iter().multi_cartesian_product().collect_vec();
    let facts = |cell: &Vec<u32>| {
        let factor = odd.iter().find(|(at, _)| at[..] == cell[..3]).map_or(1.0, |odd| odd.1);
        factor * f64::from(20 + cell[0] + cell[1] % 5 * cell[2] + rng.random_range(0..12))
    };
    let (codes, facts) =
        ((0..4).map(|d| all.iter().map(|cell| cell[d]).collect()).collect(), all.iter().map(facts).collect());
    (Cells { shape: SHAPE.to_vec(), codes, facts, values: vec![] }.merged(), odd[0].0)
}

fn groups(cells: &Cells) -> HashMap<Vec<u32>, f64> {
    (0..cells.len())
        .map(|row| (cells.codes.iter().map(|codes| codes[row]).collect(), cells.facts[row]))
        .collect()
}

#[test]
fn no_group_of_a_checked_margin_is_past_the_hard_limit() {
    let ((cells, spike), control) = (planted(&mut Xoshiro256PlusPlus::seed_from_u64(1)), Control::default());
    let file = save(&fit(&cells, Goal::Bytes(12_000), &[]).unwrap());
    let cube = open(&file).unwrap();
    assert!(file.len() <= 12_000 && cube.checked() >= 3, "{} bytes, {} checked", file.len(), cube.checked());
    assert!(!cube.is_exact(&Request::margin(&SHAPE, &[0, 1, 2])));
    for dimensions in (0..4).powerset().filter(|set| set.len() <= cube.checked()) {
        let request = Request::margin(&SHAPE, &dimensions);
        let (estimates, truth) =
            (groups(&cube.marginal(&request, &control).unwrap()), groups(&cells.marginal(&request)));
        let intervals = cube.intervals_for(&request, &dimensions);
        for group in estimates.keys().chain(truth.keys()) {
            let [estimate, truth] =
                [&estimates, &truth].map(|groups| groups.get(group).copied().unwrap_or(0.0));
            assert!(
                (estimate.round() - truth).abs() <= (3.0 * intervals.count(estimate)).max(10.0),
                "{group:?}: {estimate} for {truth}"
            );
        }
    }

    // A list of members that has the spike gets it too.
    let list = |d: usize| {
        let class_of = (0..SHAPE[d] as u32)
            .map(|member| if member.abs_diff(spike[d]) <= 1 { 0 } else { Axis::EXCLUDED })
            .collect();
        Axis { dimension: d, class_of, classes: 1 }
    };
    let request = Request { axes: (0..3).map(list).collect(), ..Request::default() };
    let [estimate, truth] =
        [cube.marginal(&request, &control).unwrap(), cells.marginal(&request)].map(|cells| cells.total());
    assert!((estimate / truth - 1.0).abs() < 0.03, "{estimate} for {truth}");
}

/// Each spike takes its facts from the other members of its margins, and a filter that keeps nearly all has both.
#[test]
fn exceptions_do_not_bias_a_wide_filter() {
    let (cells, spike) = planted(&mut Xoshiro256PlusPlus::seed_from_u64(1));
    let cube = fit(&cells, Goal::Bytes(12_000), &[]).unwrap();
    let axis = |d: usize, keeps: &dyn Fn(u32) -> bool| {
        let class_of = (0..SHAPE[d] as u32).map(|member| if keeps(member) { 0 } else { Axis::EXCLUDED });
        Axis { dimension: d, class_of: class_of.collect(), classes: 1 }
    };
    let left_out = (spike[2] + 1) % SHAPE[2] as u32;
    let axes = vec![
        axis(0, &|member| member == spike[0]),
        axis(1, &|member| member == spike[1]),
        axis(2, &|member| member != left_out),
    ];
    let request = Request { axes, ..Request::default() };
    let [estimate, truth] = [cube.marginal(&request, &Control::default()).unwrap(), cells.marginal(&request)]
        .map(|cells| cells.total());
    assert!((estimate / truth - 1.0).abs() < 0.03, "{estimate} for {truth}");
}
