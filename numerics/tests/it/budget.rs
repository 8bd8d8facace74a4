//! Models chosen for a size or an error.

use itertools::{Itertools, izip};
use synopsis_numerics::fit::{self as budget, Goal, Inputs, Limits, Options};
use synopsis_numerics::{
    Cells, Control, CubeLayout, Error, Estimator, Memory, QueryShape, Request, Result, Synopsis, Workload,
};

use crate::codec::{open, save};
use crate::coverage::{Query, workload};
use crate::planted::Planted;

pub fn names(cells: &Cells) -> Vec<String> {
    (0..cells.shape.len()).map(|d| format!("d{d}")).collect()
}

pub fn inputs(cells: &Cells) -> Inputs {
    Inputs { layout: CubeLayout::plain(names(cells), cells.measures()), ..Inputs::default() }
}

pub fn update(earlier: &Synopsis, added: &Cells, limits: Limits, control: &Control) -> Result<Synopsis> {
    budget::update(earlier, added, &inputs(added).layout, limits, control)
}

pub fn fit(cells: &Cells, goal: Goal, exact: &[&[usize]]) -> Result<Synopsis> {
    let options =
        Options { goal, exact: exact.iter().map(|margin| margin.to_vec()).collect(), ..Options::default() };
    budget::fit(cells, &inputs(cells), &options, &Control::default())
}

pub fn bytes(synopsis: &Synopsis) -> usize {
    save(synopsis).len()
}

/// Of the counts, on queries that the fit has not seen.
fn mean_error(synopsis: &Synopsis, queries: &[Query]) -> f64 {
    let error = |Query { request, exact, .. }: &Query| {
        let mut both = synopsis.marginal(request, &Control::default()).unwrap();
        izip!(&mut both.codes, &exact.codes).for_each(|(codes, more)| codes.extend(more));
        both.facts.extend(exact.facts.iter().map(|facts| -facts));
        both.values.clear();
        both.merged().facts.iter().map(|error| error.abs()).sum::<f64>() / exact.total()
    };
    queries.iter().map(error).sum::<f64>() / queries.len() as f64
}

fn cube() -> Cells {
    Planted::new(&[12, 9, 15, 7, 5, 8], 6, 3, 30_000, 1).rows.merged()
}

#[test]
fn more_bytes_give_less_error_until_the_cube_is_exact() {
    let cells = cube();
    let queries = workload(&cells, 200, 1);
    let error = |budget: usize| {
        let synopsis = fit(&cells, Goal::Bytes(budget), &[]).unwrap();
        assert!(bytes(&synopsis) <= budget);
        assert_eq!(synopsis.fit().search.iter().filter(|candidate| candidate.chosen).count(), 1);
        mean_error(&synopsis, &queries)
    };
    let whole = fit(&cells, Goal::Default, &[]).unwrap();
    assert_eq!((whole.kind(), whole.fit().score.g2), ("exact", 0.0));
    // A draft leaves room for the longest record of its budget.
    let errors = [1000, 3000, 9000, bytes(&whole) + 16].map(error);
    assert!(errors.is_sorted_by(|a, b| a > b) && errors[3] == 0.0, "{errors:?}");
}

#[test]
fn an_error_is_reached_on_other_queries_too() {
    let cells = cube();
    let queries = workload(&cells, 400, 2);
    for goal in [0.2, 0.08] {
        let synopsis = fit(&cells, Goal::Error(goal), &[]).unwrap();
        let error = mean_error(&synopsis, &queries);
        assert!(
            error <= goal && synopsis.kind() != "exact",
            "{goal}: {error} of {}",
            synopsis.fit().description
        );
    }
}

#[test]
fn a_budget_that_is_too_small_names_one_that_works() {
    let cells = cube();
    for exact in [&[][..], &[&[0, 2, 3][..], &[5, 1]]] {
        let message = fit(&cells, Goal::Bytes(50), exact).unwrap_err().to_string();
        let enough = message.split(' ').find_map(|word| word.parse().ok()).unwrap();
        let synopsis = fit(&cells, Goal::Bytes(enough), exact).unwrap();
        assert!(bytes(&synopsis) <= enough && fit(&cells, Goal::Bytes(enough - 300), exact).is_err());
        for request in exact.iter().map(|margin| Request::margin(&cells.shape, margin)) {
            assert!(synopsis.is_exact(&request));
            assert_eq!(synopsis.marginal(&request, &Control::default()).unwrap(), cells.marginal(&request));
        }
    }
}

#[test]
fn a_wide_cube_of_hidden_groups_gets_an_nmf_that_invents_no_pairs() {
    let cells = Planted::new(&[5; 40], 4, 8, 2000, 1).with_measure(|_, m, _| Some(m as f64)).rows.merged();
    let synopsis = fit(&cells, Goal::Bytes(6000), &[&[0, 1]]).unwrap();
    assert_eq!((synopsis.kind(), synopsis.fit().search.len()), ("nmf", 2));
    assert!(bytes(&synopsis) <= 6000 && mean_error(&synopsis, &workload(&cells, 100, 1)) < 0.1);
    assert!(synopsis.expected(&cells.codes, &Control::default()).unwrap().iter().all(|&facts| facts > 0.0));

    let request = Request::margin(&cells.shape, &[0, 1, 20, 39]).with_measures([0]);
    let (estimated, observed) =
        (synopsis.marginal(&request, &Control::default()).unwrap(), cells.margin(&[0, 1]));
    assert!(observed.len() < 25);
    assert_eq!(estimated.margin(&[0, 1]).codes, observed.codes);
    assert_eq!(open(&save(&synopsis)).unwrap().marginal(&request, &Control::default()).unwrap(), estimated);
}

#[test]
fn a_dimension_may_have_very_many_members() {
    let rows = 0..150_000_u32;
    let codes = [100_000, 7, 11].map(|members| rows.clone().map(|row| row % members).collect()).to_vec();
    let facts = rows.map(|row| f64::from(1 + row % 13)).collect();
    let cells = Cells { shape: vec![100_000, 7, 11], codes, facts, values: vec![] }.merged();
    let synopsis = fit(&cells, Goal::Bytes(70_000), &[]).unwrap();
    assert!(bytes(&synopsis) <= 70_000);
    for request in [&[0][..], &[1, 2]].map(|margin| Request::margin(&cells.shape, margin)) {
        assert_eq!(synopsis.marginal(&request, &Control::default()).unwrap(), cells.marginal(&request));
    }
}

#[test]
fn sums_of_decimals_cost_no_more_than_whole_numbers() {
    let size = |unit: f64| {
        let planted = Planted::new(&[12, 9, 15], 3, 2, 20_000, 1);
        let cells = planted.with_measure(|row, _, _| Some((row * row % 997) as f64 * unit)).rows.merged();
        bytes(&fit(&cells, Goal::Default, &[]).unwrap()) as f64
    };
    assert!(size(0.01) < 1.05 * size(1.0));
}

#[test]
fn the_model_is_the_same_on_any_number_of_threads() {
    let cells = cube();
    let file = |threads: usize| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        save(&pool.install(|| fit(&cells, Goal::Bytes(2500), &[])).unwrap())
    };
    assert!([1, 3].map(file).iter().all_equal());
}

#[test]
fn a_fit_and_an_update_end_as_done() {
    let (cells, controls) = (cube(), [Control::default(), Control::default()]);
    let options = Options { goal: Goal::Bytes(2500), ..Options::default() };
    let synopsis = budget::fit(&cells, &inputs(&cells), &options, &controls[0]).unwrap();
    update(&synopsis, &cells, Limits::default(), &controls[1]).unwrap();
    assert!(controls.iter().all(|control| control.done() > 0.999), "{controls:?}");
}

#[test]
fn a_given_workload_gets_the_margins_that_it_touches() {
    let (cells, control) = (cube(), Control::default());
    let (options, request) = (
        Options { goal: Goal::Spare(1500), ..Options::default() },
        Request::margin(&cells.shape, &[0, 1, 2]),
    );
    let workload =
        Workload::Queries(vec![QueryShape { grouped: vec![0, 2], filtered: vec![1], weight: 1.0 }]);
    let is_exact = |workload| {
        budget::fit(&cells, &Inputs { workload, ..inputs(&cells) }, &options, &control)
            .unwrap()
            .is_exact(&request)
    };
    assert!(is_exact(workload) && !is_exact(Workload::AdHoc));
}

#[test]
fn max_parameters_limits_the_mixture() {
    let cells = Planted::new(&[5; 40], 4, 8, 2000, 1).rows.merged();
    let inputs = Inputs { limits: Limits { max_parameters: 600, ..Limits::default() }, ..inputs(&cells) };
    let options = Options { goal: Goal::Bytes(4000), ..Options::default() };
    let synopsis = budget::fit(&cells, &inputs, &options, &Control::default()).unwrap();
    assert_eq!(synopsis.model().unwrap().nmf().unwrap().components(), 3);
}

#[test]
fn a_fit_that_a_query_needs_obeys_the_querys_control() {
    #[derive(Debug)]
    struct Full;
    impl Memory for Full {
        fn take(&self, bytes: usize) -> Result<()> {
            if bytes == 0 { Ok(()) } else { Err(Error::OutOfMemory("full".into())) }
        }
        fn give_back(&self, _: usize) {}
    }
    let cells = cube();
    let synopsis =
        open(&save(&fit(&cells, Goal::Error(1e9), &[&[0, 1], &[1, 2], &[0, 2]]).unwrap())).unwrap();
    let (request, cancelled) = (Request::margin(&cells.shape, &[0, 1, 2]), Control::default());
    cancelled.cancel();
    assert_eq!(synopsis.marginal(&request, &cancelled), Err(Error::Cancelled));
    let limited = Control::with_memory(std::sync::Arc::new(Full));
    assert_eq!(synopsis.marginal(&request, &limited), Err(Error::OutOfMemory("full".into())));
    assert!(synopsis.marginal(&request, &Control::default()).is_ok());
}
