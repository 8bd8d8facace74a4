//! A cube that has had rows added is about as good as one fitted to all of them.

use itertools::{Itertools, izip};
use synopsis_numerics::fit::Limits;
use synopsis_numerics::{Cells, Control, Error, Estimator, Request, Synopsis};

use crate::budget::update;
use crate::calibration::{chained_rows, log_linear_cube, nmf_cube, sized_cube};
use crate::codec::{open, save};
use crate::coverage::{Aggregate, assess, workload};

const SHAPE: [usize; 4] = [30, 12, 7, 9];
const CHAIN: &[&[usize]] = &[&[0, 1], &[2, 3]];
const CYCLE: &[&[usize]] = &[&[0, 1], &[1, 2], &[0, 2], &[2, 3]];

fn part(rows: &Cells, keeps: impl Fn(usize) -> bool) -> Cells {
    rows.take(&(0..rows.len() as u32).filter(|&row| keeps(row as usize)).collect_vec()).merged()
}

/// Two members of dimension 2, and then each further one.
fn by_member(rows: &Cells) -> Vec<Cells> {
    let with_member = |last: usize| {
        let mut cells = part(rows, |row| rows.codes[2][row].max(1) as usize == last);
        cells.shape[2] = last + 1;
        cells
    };
    (1..SHAPE[2]).map(with_member).collect()
}

fn at_random(rows: &Cells) -> Vec<Cells> {
    (0..6).map(|slice| part(rows, |row| row % 6 == slice)).collect()
}

fn grown(parts: &[Cells], fit: impl Fn(&Cells) -> Synopsis) -> Synopsis {
    let add = |cube: Synopsis, added| update(&cube, added, Limits::default(), &Control::default()).unwrap();
    parts[1..].iter().fold(fit(&parts[0]), add)
}

fn assert_close(actual: &Cells, expected: &Cells, tolerance: f64) {
    let columns = |cells: Cells| {
        let (codes, values) = cells.into_columns();
        (codes, values.concat())
    };
    let [(codes, values), (expected_codes, expected)] =
        [actual, expected].map(|cells| columns(cells.merged()));
    assert_eq!(codes, expected_codes);
    for (value, expected) in izip!(values, expected) {
        assert!((value - expected).abs() <= tolerance * (1.0 + expected.abs()), "{value} is not {expected}");
    }
}

#[test]
fn five_updates_keep_the_accuracy_of_a_refit_and_honest_intervals() {
    let rows = chained_rows(&SHAPE, 40_000, 1);
    let (all, queries) = (rows.merged(), workload(&rows.merged(), 200, 2));
    let fits: [&dyn Fn(&Cells) -> Synopsis; 2] =
        [&|cells| nmf_cube(cells, 4), &|cells| log_linear_cube(cells, CHAIN)];
    for (fit, parts) in fits.into_iter().cartesian_product([by_member(&rows), at_random(&rows)]) {
        let (cube, refit) = (grown(&parts, fit), fit(&all));
        assert_eq!((cube.shape(), cube.facts()), (refit.shape(), refit.facts()));
        for aggregate in Aggregate::all(1) {
            let (report, best) = (assess(&cube, &queries, aggregate), assess(&refit, &queries, aggregate));
            let covers = report.by_group.min(report.by_query).min(report.bounded) >= 0.93;
            assert!(covers && report.error <= 1.25 * best.error, "{aggregate:?}: {report:?} beside {best:?}");
        }
    }
}

#[test]
fn a_cube_fitted_to_a_size_stays_near_it_and_keeps_the_margins_asked_for() {
    let rows = chained_rows(&SHAPE, 20_000, 9);
    let (queries, asked) =
        (workload(&rows.merged(), 200, 10), Request::margin(&SHAPE, &[1, 3]).with_measures([0]));
    let cases = [(5000, by_member(&rows)), (9000, at_random(&rows)), (40_000, at_random(&rows))];
    for (bytes, parts) in cases {
        let file = save(&grown(&parts, |cells| sized_cube(cells, bytes, &[&[1, 3]])));
        assert!(file.len() <= bytes * 4 / 3, "{bytes} bytes became {}", file.len());
        let cube = open(&file).unwrap();
        assert!(cube.is_exact(&asked));
        for query in queries.iter().filter(|query| cube.is_exact(&query.request)) {
            assert_close(&cube.marginal(&query.request, &Control::default()).unwrap(), &query.exact, 1e-9);
        }
        for aggregate in Aggregate::all(1) {
            let report = assess(&cube, &queries, aggregate);
            assert!(report.by_group.min(report.by_query) >= 0.93, "{bytes} {aggregate:?}: {report:?}");
        }
    }
}

#[test]
fn an_exact_cube_stays_exact_while_it_fits() {
    let rows = chained_rows(&SHAPE, 2000, 11);
    let cube = grown(&at_random(&rows), |cells| sized_cube(cells, 100_000, &[]));
    let request = Request::margin(&SHAPE, &[0, 1, 2, 3]).with_measures([0]);
    assert_close(&cube.marginal(&request, &Control::default()).unwrap(), &rows, 1e-12);
    assert_eq!((cube.kind(), cube.fit().score.g2), ("exact", 0.0));
}

#[test]
fn one_way_margins_stay_exact_in_the_cube_and_in_its_profiles() {
    let rows = chained_rows(&SHAPE, 5000, 3);
    for parts in [by_member(&rows), at_random(&rows)] {
        let cube = grown(&parts, |cells| nmf_cube(cells, 3));
        let model = cube.model().unwrap().nmf().unwrap();
        assert!(model.weights().is_sorted_by(|a, b| a >= b));
        for dimension in 0..SHAPE.len() {
            let request = Request::margin(&SHAPE, &[dimension]).with_measures([0]);
            assert_close(
                &cube.marginal(&request, &Control::default()).unwrap(),
                &rows.marginal(&request),
                1e-12,
            );
            assert_close(
                &model.marginal(&request, &Control::default()).unwrap(),
                &rows.marginal(&request),
                1e-9,
            );
        }
        assert!(cube.fit().score.g2.is_nan() && cube.fit().score.p_value(cube.cells()).is_none());
    }
}

#[test]
fn an_updated_log_linear_model_is_the_refit() {
    let rows = chained_rows(&SHAPE, 20_000, 4);
    let request = Request::margin(&SHAPE, &[0, 1, 3]).with_measures([0]);
    for terms in [CHAIN, CYCLE] {
        let refit = log_linear_cube(&rows.merged(), terms);
        for (parts, knows_g2) in [(by_member(&rows), true), (at_random(&rows), false)] {
            let cube = grown(&parts, |cells| log_linear_cube(cells, terms));
            assert_close(
                &cube.marginal(&request, &Control::default()).unwrap(),
                &refit.marginal(&request, &Control::default()).unwrap(),
                1e-3,
            );
            let (fit, best) = (cube.fit(), refit.fit());
            assert_eq!((&fit.description, fit.score.parameters), (&best.description, best.score.parameters));
            assert!((fit.log_likelihood - best.log_likelihood).abs() < 1e-2);
            assert!(if knows_g2 {
                (fit.score.g2 - best.score.g2).abs() < 1e-2
            } else {
                fit.score.g2.is_nan()
            });
        }
    }
}

#[test]
fn a_measure_may_get_its_first_nulls_or_values_in_an_update() {
    let rows = chained_rows(&SHAPE, 3000, 5);
    let (values, nulls) = (part(&rows, |r| rows.count(0)[r] > 0.0), part(&rows, |r| rows.count(0)[r] == 0.0));
    let request = Request::margin(&SHAPE, &[0, 3]).with_measures([0]);
    for parts in [[values.clone(), nulls.clone()], [nulls, values]] {
        for cube in
            [grown(&parts, |cells| nmf_cube(cells, 2)), grown(&parts, |cells| log_linear_cube(cells, CYCLE))]
        {
            let answer = cube.marginal(&request, &Control::default()).unwrap();

            for (estimated, observed) in [(answer.count(0), rows.count(0)), (answer.sum(0), rows.sum(0))] {
                assert!((estimated.iter().sum::<f64>() / observed.iter().sum::<f64>() - 1.0).abs() < 1e-6);
            }
        }
    }
}

#[test]
fn one_row_of_new_members_is_learned() {
    let cells = chained_rows(&SHAPE, 3000, 6).merged();
    let shape = SHAPE.map(|members| members + 1).to_vec();
    let row = Cells {
        shape,
        codes: SHAPE.iter().map(|&members| vec![members as u32]).collect(),
        ..cells.take(&[0])
    };
    for cube in [nmf_cube(&cells, 3), log_linear_cube(&cells, CHAIN)] {
        let updated = update(&cube, &row, Limits::default(), &Control::default()).unwrap();
        assert!(updated.expected(&row.codes, &Control::default()).unwrap()[0] > 0.0);
    }
}

#[test]
fn many_tiny_updates_leave_the_intervals_about_as_they_were() {
    let rows = chained_rows(&SHAPE, 5000, 6);
    let parts = [rows.merged()].into_iter().chain((0..10).map(|row| rows.take(&[row]))).collect_vec();
    let widths = [&parts[..1], &parts].map(|parts| {
        let intervals = grown(parts, |cells| log_linear_cube(cells, CHAIN)).intervals(&[0], &[3]);
        [intervals.count(40.0), intervals.sum(0, 30.0, 400.0), intervals.average(0, 30.0, 400.0)]
    });
    assert!(
        izip!(widths[0], widths[1]).all(|(before, after)| (0.85..1.3).contains(&(after / before))),
        "{widths:?}"
    );
}

#[test]
fn unfit_additions_are_refused_and_no_rows_change_nothing() {
    let cells = chained_rows(&SHAPE, 500, 7).merged();
    let (cube, control) = (nmf_cube(&cells, 2), Control::default());
    assert_eq!(save(&update(&cube, &cells.take(&[]), Limits::default(), &control).unwrap()), save(&cube));
    let fewer_dimensions = chained_rows(&SHAPE[1..], 10, 8).merged();
    let fewer_members = chained_rows(&[2; 4], 10, 8).merged();
    for added in [fewer_dimensions, fewer_members, Cells { values: vec![], ..cells.clone() }] {
        assert!(matches!(update(&cube, &added, Limits::default(), &control), Err(Error::Invalid(_))));
    }
    let limited = |max_cells, max_parameters| {
        update(&cube, &cells, Limits { max_cells, max_parameters }, &control)
            .map(drop)
            .map_err(|error| error.to_string())
    };
    assert!(
        limited(10, 1000).unwrap_err().contains("max_cells")
            && limited(1000, 100).unwrap_err().contains("max_parameters")
    );
    assert_eq!(limited(40, 1000), Ok(()));
    control.cancel();
    assert!(matches!(update(&cube, &cells, Limits::default(), &control), Err(Error::Cancelled)));
}
