//! Cubes of numbers and times: margins at several levels, measures that follow a dimension, and extremes.

use itertools::{Itertools, izip};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use synopsis_numerics::fit::{self, Goal, Inputs, Limits, Options};
use synopsis_numerics::{
    Axis, Cells, Control, CubeLayout, DimensionKind, Estimator, Level, MeasureLayout, Request, Synopsis,
};

use crate::codec::{open, save};

const SHOPS: usize = 12;
const VALUES: usize = 256;
const REQUESTS: usize = 240;
const PRICE: usize = 0;
const SQUARES: usize = 1;
const COST: usize = 2;

/// Hour, shop, price and a size that goes with the price. The measures are the price, its squares, and a cost that is
/// no dimension, with its squares.
fn sales(hours: std::ops::Range<u32>, rows: usize) -> Cells {
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(hours.end.into());
    let sale = |_| {
        let (hour, shop) = (rng.random_range(hours.clone()), rng.random_range(0..SHOPS as u32));
        let hour =
            if shop % 2 == 0 { hour } else { hour / 24 * 24 + (hour % 24).max(rng.random_range(0..24)) };
        let price = 6 * shop + 2 * (hour % 24) + rng.random_range(0..60) + rng.random_range(0..60);
        [hour, shop, price, (price + rng.random_range(0..80)) * 3 / 4]
    };
    let rows = (0..rows).map(sale).collect_vec();
    let codes = (0..4).map(|d| rows.iter().map(|row| row[d]).collect()).collect();
    let shape = vec![hours.end as usize, SHOPS, VALUES, VALUES];
    let mut cells = Cells { shape, codes, facts: vec![1.0; rows.len()], values: vec![] };
    let (price, cost): (Vec<_>, Vec<_>) =
        rows.iter().map(|row| (f64::from(row[2]) - 20.0, f64::from(row[1] * 5 + row[3] % 7))).unzip();
    for (measure, values) in [(PRICE, &price), (COST, &cost)] {
        cells.push_measure(measure, cells.facts.clone(), values.clone());
        cells.push_measure(measure + 1, cells.facts.clone(), values.iter().map(|x| x * x).collect());
    }
    cells.push_extremes(COST, cost.clone(), cost);
    cells.merged()
}

fn level(members: usize, of: impl Fn(u32) -> u32) -> Level {
    let of_member = (0..members as u32).map(of).collect_vec();
    Level { members: *of_member.iter().max().unwrap() as usize + 1, of_member }
}

fn layout(cells: &Cells) -> CubeLayout {
    let (mut layout, hours) =
        (CubeLayout::plain(["hour", "shop", "price", "size"].map(String::from), 4), cells.shape[0]);
    layout.dimensions[0].kind = DimensionKind::Time;
    layout.dimensions[0].levels = vec![
        level(hours, |h| h / 24),
        level(hours, |h| h / 168),
        level(hours, |h| h % 24),
        level(hours, |h| h / 24 % 7),
    ];
    for number in &mut layout.dimensions[2..] {
        (number.kind, number.levels) =
            (DimensionKind::Number, [4, 16, 64].map(|width| level(VALUES, |value| value / width)).into());
    }
    let measure = |dimension, is_squares| MeasureLayout { dimension, is_squares };
    layout.measures =
        vec![measure(Some(2), false), measure(Some(2), true), measure(None, false), measure(None, true)];
    layout
}

fn fitted(cells: &Cells, bytes: usize) -> Synopsis {
    let (inputs, options) = (
        Inputs { layout: layout(cells), ..Inputs::default() },
        Options { goal: Goal::Bytes(bytes), ..Options::default() },
    );
    fit::fit(cells, &inputs, &options, &Control::default()).unwrap()
}

/// Groups by a level of one dimension, or by none, and keeps ranges of up to three others.
fn requests(cells: &Cells, count: usize) -> Vec<(Request, Vec<usize>)> {
    let (rng, layout) = (&mut Xoshiro256PlusPlus::seed_from_u64(7), layout(cells));
    let request = |number: usize| {
        let (row, touched) =
            (rng.random_range(0..cells.len()), rand::seq::index::sample(rng, 4, 1 + number % 4).into_vec());
        let grouped = touched[..usize::from(!number.is_multiple_of(3))].to_vec();
        let axis = |&dimension: &usize| {
            let (levels, member, members) =
                (&layout.dimensions[dimension].levels, cells.codes[dimension][row], cells.shape[dimension]);
            if grouped.contains(&dimension) {
                let Some(level) = levels.get(rng.random_range(1..4).min(levels.len().saturating_sub(1)))
                else {
                    return Axis::whole(dimension, members);
                };
                return Axis { dimension, class_of: level.of_member.clone(), classes: level.members };
            }
            let kept = match (levels.is_empty(), rng.random()) {
                (true, _) => member..=member,
                (_, true) => 0..=member,
                _ => member..=u32::MAX,
            };
            Axis {
                dimension,
                class_of: (0..members as u32)
                    .map(|m| if kept.contains(&m) { 0 } else { Axis::EXCLUDED })
                    .collect(),
                classes: 1,
            }
        };
        (
            Request {
                axes: touched.iter().map(axis).collect(),
                measures: vec![0, 1, 2, 3],
                ..Request::default()
            },
            grouped,
        )
    };
    (0..count).map(request).collect()
}

/// Checks every column that is said to be exact. Gives the mean errors of the facts and of each measure's sums, and the
/// share of groups whose bars hold the facts and the price's average.
fn assess(cube: &Synopsis, cells: &Cells) -> ([f64; 5], [f64; 2]) {
    let (requests, mut errors, mut covered, mut groups) =
        (requests(cells, REQUESTS), [0.0; 5], [0.0; 2], [0.0; 2]);
    for (request, grouped) in &requests {
        let (answer, truth) = (cube.marginal(request, &Control::default()).unwrap(), cells.marginal(request));
        let rows =
            (0..answer.len()).map(|row| (answer.codes.iter().map(|codes| codes[row]).collect_vec(), row));
        let rows: std::collections::HashMap<_, _> = rows.collect();
        let row = |at: usize| {
            rows.get(&truth.codes.iter().map(|codes| codes[at]).collect_vec())
                .copied()
                .expect("no group is missed")
        };
        let intervals = cube.intervals_for(request, grouped);
        for (column, error) in errors.iter_mut().enumerate() {
            let [ours, theirs] = [&answer, &truth]
                .map(|cells| if column == 0 { &cells.facts[..] } else { cells.sum(column - 1) });
            let missed = (0..truth.len()).map(|at| (ours[row(at)] - theirs[at]).abs()).sum::<f64>()
                / theirs.iter().map(|x| x.abs()).sum::<f64>();
            let is_exact = cube.is_exact(&Request {
                measures: column.checked_sub(1).into_iter().collect(),
                ..request.clone()
            });
            assert!(
                !is_exact || missed < 1e-12 && answer.len() == truth.len(),
                "column {column} of {:?}: {missed}",
                request.dimensions()
            );
            *error += missed / requests.len() as f64;
            for at in (0..truth.len()).filter(|_| column <= 1 && !is_exact) {
                let (n, sum) = (answer.facts[row(at)], answer.sum(PRICE)[row(at)]);
                let holds = match column {
                    0 => (n.round() - truth.facts[at]).abs() <= intervals.count(n),
                    _ => {
                        (sum / n - truth.sum(PRICE)[at] / truth.facts[at]).abs()
                            <= intervals.average(PRICE, n, sum)
                    }
                };
                covered[column] += f64::from(holds) / truth.len() as f64;
                groups[column] += 1.0 / truth.len() as f64;
            }
        }
    }
    (errors, [0, 1].map(|column| covered[column] / groups[column]))
}

/// A row has about 27 bits of information. Sorted, a sample's rows take less, and are given 2.5 bytes each here.
fn assert_beats_a_sample(errors: [f64; 5], cells: &Cells, bytes: usize) {
    let (share, rng) = (bytes as f64 / 2.5 / cells.total(), &mut Xoshiro256PlusPlus::seed_from_u64(3));
    // The sample's error is the total of this table, which has its scaled rows less all the rows.
    let (mut difference, mut of_sample) = (cells.clone(), [0.0; 5]);
    for row in 0..cells.len() {
        let weight = if rng.random_bool(share) { 1.0 / share - 1.0 } else { -1.0 };
        difference.facts[row] *= weight;
        difference.values.iter_mut().for_each(|column| column.data[row] *= weight);
    }
    for (request, _) in requests(cells, REQUESTS) {
        let [missed, truth] = [&difference, cells].map(|cells| cells.marginal(&request));
        let size = |cells: &Cells, column: usize| match column {
            0 => cells.facts.iter().map(|x| x.abs()).sum(),
            _ => cells.magnitude(column - 1),
        };
        (0..5).for_each(|column| {
            of_sample[column] += size(&missed, column) / size(&truth, column) / REQUESTS as f64
        });
    }
    println!("the cube errs by {errors:?}, and a sample by {of_sample:?}");
    assert!(izip!(errors, of_sample).all(|(ours, theirs)| ours < theirs));
}

#[test]
fn ranges_and_levels_are_exact_where_they_are_said_to_be_and_else_near_and_within_their_bars() {
    let cells = sales(0..1008, 60_000);
    let cube = fitted(&cells, 24_000);
    let file = save(&cube);
    assert!((20_000..=24_000).contains(&file.len()), "{}", file.len());
    let (errors, coverage) = assess(&cube, &cells);
    assert_beats_a_sample(errors, &cells, file.len());
    assert!(coverage.iter().all(|&share| share > 0.9), "{coverage:?}");
    let (opened, control) = (open(&file).unwrap(), Control::default());
    for (request, _) in requests(&cells, 24) {
        assert_eq!(opened.marginal(&request, &control), cube.marginal(&request, &control));
    }
}

#[test]
fn extremes_are_exact_or_refused() {
    let (cells, control) = (sales(0..336, 20_000), Control::default());
    let cube = open(&save(&fitted(&cells, 12_000))).unwrap();
    for (dimensions, is_known) in [(&[][..], true), (&[1], true), (&[0, 2, 3], false)] {
        let request = Request {
            extremes: vec![COST],
            ..Request::margin(&cells.shape, dimensions).with_measures([COST])
        };
        assert_eq!(cube.is_exact(&request), is_known, "{dimensions:?}");
        assert_eq!(cube.marginal(&request, &control).ok(), is_known.then(|| cells.marginal(&request)));
    }
}

#[test]
fn a_small_cube_is_exact_in_every_column() {
    let cells = sales(0..336, 500);
    let cube = open(&save(&fitted(&cells, 100_000))).unwrap();
    let request = Request {
        extremes: vec![COST],
        ..Request::margin(&cells.shape, &[0, 1, 3]).with_measures([3, SQUARES, PRICE, COST])
    };
    assert!(cube.kind() == "exact" && cube.is_exact(&request));
    assert_eq!(cube.marginal(&request, &Control::default()).unwrap(), cells.marginal(&request));
}

#[test]
fn time_moves_on_in_an_update() {
    let (earlier, added) = (sales(0..504, 20_000), sales(504..672, 7000));
    let mut all = added.clone();
    izip!(&mut all.codes, &earlier.codes).for_each(|(all, more)| all.extend(more));
    izip!(&mut all.values, &earlier.values).for_each(|(all, more)| all.data.extend(&more.data));
    all.facts.extend(&earlier.facts);
    let cube = fit::update(
        &fitted(&earlier, 16_000),
        &added,
        &layout(&added),
        Limits::default(),
        &Control::default(),
    )
    .unwrap();
    let (file, all) = (save(&cube), all.merged());
    let (errors, coverage) = assess(&open(&file).unwrap(), &all);
    assert_beats_a_sample(errors, &all, file.len());
    assert!(coverage.iter().all(|&share| share > 0.9), "{coverage:?}");
}
