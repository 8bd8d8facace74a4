//! Log-linear fits and searches, against R 4.3.3's `loglin` and planted models.

use itertools::{Itertools, izip};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use synopsis_numerics::loglinear::{self, Direction, LogLinear, Options, Rule, Terms};
use synopsis_numerics::{Cells, Control, Criterion, Error, Estimator, Fitted, Request};

use crate::tables::{GOVERNANCE, HAIR_EYE_COLOR, TITANIC, Table, UCB_ADMISSIONS, VALUES};

pub fn given(terms: &[&[usize]]) -> Options {
    Options { terms: Terms::Given(terms.iter().map(|term| term.to_vec()).collect()), ..Options::default() }
}

fn all_pairs(width: usize) -> Options {
    Options { terms: Terms::Given((0..width).combinations(2).collect()), ..Options::default() }
}

fn search(direction: Direction, rule: Rule) -> Options {
    Options { terms: Terms::Search { direction, rule }, ..Options::default() }
}

fn try_fit(cells: &Cells, options: &Options) -> Result<Fitted<LogLinear>, Error> {
    let names = (0..cells.shape.len()).map(|d| format!("d{d}")).collect_vec();
    loglinear::fit(cells, &names, options, &Control::default())
}

pub fn fit(cells: &Cells, options: &Options) -> Fitted<LogLinear> {
    try_fit(cells, options).unwrap()
}

fn fit_table(table: &Table, options: &Options) -> Fitted<LogLinear> {
    let names = table.names.iter().map(ToString::to_string).collect_vec();
    loglinear::fit(&table.cells(), &names, options, &Control::default()).unwrap()
}

fn expected(model: &LogLinear, codes: &[Vec<u32>]) -> Vec<f64> {
    model.expected(codes, &Control::default()).unwrap()
}

/// The cells of `rows` facts, each drawn by `row`.
pub fn draw(shape: &[usize], rows: usize, mut row: impl FnMut(&mut Xoshiro256PlusPlus) -> Vec<u32>) -> Cells {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(4);
    let drawn = (0..rows).map(|_| row(&mut rng)).collect_vec();
    let codes = (0..shape.len()).map(|d| drawn.iter().map(|row| row[d]).collect()).collect();
    Cells { shape: shape.to_vec(), codes, facts: vec![1.0; rows], values: vec![] }.merged()
}

/// Binary dimensions, each of which copies the one before it in most facts.
fn chain(width: usize, rows: usize) -> Cells {
    draw(&vec![2; width], rows, |rng| {
        let mut bit = rng.random_range(0..2);
        let mut next = |_| {
            bit ^= u32::from(rng.random_bool(0.2));
            bit
        };
        (0..width).map(&mut next).collect()
    })
}

#[track_caller]
pub fn assert_close(actual: &[f64], wanted: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), wanted.len());
    assert!(izip!(actual, wanted).all(|(a, w)| (a - w).abs() <= tolerance), "{actual:?} is not {wanted:?}");
}

#[test]
fn fits_match_r() {
    // G², df, and the second and the last fitted cell.
    let references = [
        (GOVERNANCE, given(&[&[0, 2, 3], &[1, 0]]), [23.058_745, 21.0, 6.095_238, 1.403_509]),
        (GOVERNANCE, given(&[]), [98.989_831, 40.0, 3.168_992, 0.740_282]),
        (GOVERNANCE, all_pairs(4), [42.413_147, 23.0, 5.624_664, 1.185_041]),
        (HAIR_EYE_COLOR, given(&[&[0, 1]]), [19.856_561, 15.0, 56.082_770, 8.459_459]),
        (HAIR_EYE_COLOR, all_pairs(3), [6.761_250, 9.0, 52.521_413, 9.870_476]),
        (UCB_ADMISSIONS, given(&[&[0, 2], &[1, 2]]), [21.735_507, 6.0, 293.569_132, 319.030_812]),
        (UCB_ADMISSIONS, all_pairs(3), [20.204_275, 5.0, 295.730_081, 317.957_096]),
        (TITANIC, given(&[&[0, 1, 2]]), [671.962_215, 15.0, 7.446_615, 7.429_805]),
        (TITANIC, all_pairs(4), [116.588_033, 13.0, 7.053_986, 17.635_768]),
        (
            TITANIC,
            given(&[&[0, 1, 2], &[0, 3], &[1, 3], &[2, 3]]),
            [112.566_592, 10.0, 6.406_780, 17.619_238],
        ),
        (VALUES, all_pairs(4), [7.116_729, 5.0, 39.047_394, 37.560_013]),
    ];
    for (table, options, wanted) in references {
        let Fitted { model, score, converged, log_likelihood, .. } = fit_table(&table, &options);
        let cells = expected(&model, &table.codes());
        assert_close(
            &[score.g2, score.df(cells.len() as f64), cells[1], cells[cells.len() - 1]],
            &wanted,
            1e-6,
        );
        assert_close(&[2.0 * (table.cells().saturated_log_likelihood() - log_likelihood)], &[score.g2], 1e-8);
        assert!(converged);
    }
}

#[test]
fn backward_elimination_selects_the_reference_models() {
    let test = Rule::Test { alpha: 0.05 };
    let references = [
        (GOVERNANCE, test, "qi*size*ussx, qi*duality"),
        (GOVERNANCE, Rule::Criterion(Criterion::Aic), "qi*size*ussx, qi*duality, duality*ussx"),
        (HAIR_EYE_COLOR, test, "Hair*Eye, Hair*Sex"),
        (UCB_ADMISSIONS, test, "Admit*Gender*Dept"),
        (TITANIC, test, "Class*Sex*Age, Class*Sex*Survived, Class*Age*Survived"),
    ];
    for (table, rule, wanted) in references {
        let fitted = fit_table(&table, &search(Direction::Backward, rule));
        assert_eq!(fitted.description, wanted);
        assert_eq!(fitted.search[0].model, table.names.join("*"));
        assert_eq!(fitted.search.iter().filter(|c| c.chosen).map(|c| &c.model).collect_vec(), [wanted]);
    }
}

#[test]
fn searches_recover_a_chain_and_score_candidates_as_fits_do() {
    for (width, direction) in [4, 40].into_iter().cartesian_product([Direction::Forward, Direction::Backward])
    {
        let cells = chain(width, 20_000);
        let fitted = fit(&cells, &search(direction, Rule::Test { alpha: 1e-5 }));
        assert_eq!(fitted.model.terms(), (1..width).map(|d| vec![d - 1, d]).collect_vec());

        for candidate in fitted.search.iter().step_by(fitted.search.len().div_ceil(8)) {
            let term = |term: &str| term.split('*').map(|name| name[1..].parse().unwrap()).collect();
            let terms = Terms::Given(candidate.model.split(", ").map(term).collect());
            let score = fit(&cells, &Options { terms, ..Options::default() }).score;
            assert_close(
                &[score.g2, score.parameters],
                &[candidate.score.g2, candidate.score.parameters],
                1e-3,
            );
        }
    }
}

#[test]
fn a_search_on_a_large_table_closes_a_cycle() {
    let mut cells = chain(14, 50_000);
    for (facts, first, fifth) in izip!(&mut cells.facts, &cells.codes[0], &cells.codes[4]) {
        *facts *= if first == fifth { 1.0 } else { 0.5 };
    }
    let terms = fit(&cells, &search(Direction::Backward, Rule::Criterion(Criterion::Bic))).model.terms();
    assert_eq!(terms, (1..14).map(|d| vec![d - 1, d]).chain([vec![0, 4]]).sorted().collect_vec());
}

#[test]
fn a_table_that_already_fits_is_a_fixed_point() {
    let model = fit_table(&VALUES, &all_pairs(4)).model;
    let cells =
        model.marginal(&Request::margin(VALUES.shape, &[0, 1, 2, 3]), &Control::default()).unwrap().merged();
    let again = fit(&cells, &all_pairs(4));
    assert_close(&expected(&again.model, &cells.codes), &cells.facts, 1e-8);
}

#[test]
fn an_empty_slice_is_fitted_as_zero_and_an_absent_cell_is_not() {
    let cells = Cells { shape: vec![4, 2, 4, 2], ..GOVERNANCE.cells() };
    let fitted = fit(&cells, &all_pairs(4));
    // A member with no facts, and a cell with none that R fits as 1.629473.
    let codes = [vec![3, 0], vec![0, 0], vec![0, 0], vec![0, 0]];
    assert_close(&expected(&fitted.model, &codes), &[0.0, 1.629_473], 1e-6);
    assert_close(&[fitted.score.g2], &[42.413_147], 1e-6);
}

#[test]
fn convergence_is_judged_on_the_margins_and_one_way_margins_hold_regardless() {
    let cells = TITANIC.cells();
    let worst = |model: &LogLinear, width| {
        let joint =
            model.marginal(&Request::margin(&cells.shape, &[0, 1, 2, 3]), &Control::default()).unwrap();
        let error = |dimensions: Vec<usize>| {
            let [fitted, observed] =
                [&joint, &cells].map(|c| c.marginal(&Request::margin(&c.shape, &dimensions)));
            izip!(fitted.facts, observed.facts).map(|(f, x)| (f - x).abs()).sum::<f64>() / cells.total()
        };
        (0..4).combinations(width).map(error).fold(0.0, f64::max)
    };
    let early = fit(&cells, &Options { max_iterations: Some(1), ..all_pairs(4) });
    assert!(!early.converged && worst(&early.model, 2) > 1e-3 && worst(&early.model, 1) < 1e-9);
    let loose = fit(&cells, &Options { tolerance: Some(1e-4), ..all_pairs(4) });
    assert!(loose.converged && worst(&loose.model, 2) < 1e-4);
}

#[test]
fn a_fit_with_zeros_that_no_margin_shows_converges() {
    // Haberman's example: the fit is the table itself, and plain IPF's error falls only as 1/sweeps.
    let table = Table { names: &["a", "b", "c"], shape: &[2, 2, 2], counts: &[0, 5, 7, 3, 9, 4, 6, 0] };
    let fitted = fit_table(&table, &Options { max_iterations: Some(200), ..all_pairs(3) });
    assert!(fitted.converged && fitted.score.g2 < 1e-5, "{:?}", fitted.score);
}

#[test]
fn effects_match_r() {
    // loglin(HairEyeColor, list(1:2, c(1, 3), 2:3), param = TRUE, eps = 1e-12, iter = 1000)$param
    let effects = fit_table(&HAIR_EYE_COLOR, &all_pairs(3)).model.effects(1000, &Control::default()).unwrap();
    let dimensions = effects.iter().map(|effect| effect.dimensions.clone()).collect_vec();
    assert_eq!(dimensions, (0..3).powerset().take(7).collect_vec());
    assert_close(&effects[0].lambda, &[2.476_791], 1e-6);
    assert_close(&effects[1].lambda, &[-0.298_274, 0.966_489, -0.332_193, -0.336_023], 1e-6);
    assert_close(&effects[4].lambda[..4], &[1.000_382, -0.407_899, 0.103_673, -0.696_155], 1e-6);
}

#[test]
fn effects_with_zeros_sum_to_zero_and_add_up_to_the_fit() {
    let models = [given(&[&[0, 2, 3], &[0, 1]]), all_pairs(4), given(&[&[0, 1, 2, 3]])];
    for (options, max_rows) in models.iter().cartesian_product([1000, 1]) {
        let (model, codes) = (fit_table(&GOVERNANCE, options).model, GOVERNANCE.codes());
        let mut logs = vec![0.0; 48];
        for effect in model.effects(max_rows, &Control::default()).unwrap() {
            for (cell, log) in logs.iter_mut().enumerate() {
                let holds = |&row: &usize| {
                    izip!(&effect.codes, &effect.dimensions).all(|(c, &d)| c[row] == codes[d][cell])
                };
                *log += effect.lambda[(0..effect.lambda.len()).find(holds).unwrap()];
            }
            for members in effect.codes.iter().filter(|_| effect.codes.len() > 1) {
                let finite = izip!(members, &effect.lambda).filter(|(_, lambda)| lambda.is_finite());
                assert!(
                    finite
                        .map(|(m, &lambda)| (m, lambda))
                        .into_grouping_map()
                        .sum()
                        .values()
                        .all(|sum| sum.abs() < 1e-8)
                );
            }
        }
        let cells = logs.iter().map(|log| if log.is_nan() { 0.0 } else { log.exp() }).collect_vec();
        assert_close(&cells, &expected(&model, &codes), 1e-8);
    }
}

#[test]
fn a_saturated_model_of_a_huge_cube_holds_only_its_cells() {
    let cells = draw(&[9; 30], 500, |rng| (0..30).map(|_| rng.random_range(0..9)).collect());
    let all = (0..30).collect_vec();
    let (model, request) = (fit(&cells, &given(&[&all])).model, Request::margin(&cells.shape, &all));
    assert_eq!(model.rows_at_most(&request, &Control::default()), 500.0);
    assert_eq!(model.marginal(&request, &Control::default()).unwrap(), cells);
    assert_eq!(model.effects(1_000_000, &Control::default()).unwrap().len(), 32);
}

#[test]
fn limits_and_bad_options_are_errors() {
    let cells = chain(12, 2000);
    let message = |options: Options| try_fit(&cells, &options).unwrap_err().to_string();
    assert!(message(Options { max_cells: 1000, ..all_pairs(12) }).contains("cycle of terms among d0, d1,"));
    assert!(
        message(Options { max_cells: 7, ..given(&[&[0, 1, 2]]) }).contains("d0, d1, d2 needs more than 7")
    );
    assert!(message(Options { tolerance: Some(f64::NAN), ..given(&[]) }).contains("tolerance"));
    assert!(message(search(Direction::Forward, Rule::Test { alpha: 1.0 })).contains("alpha"));
    assert!(message(Options { max_cells: 1, ..Options::default() }).contains("synopsis.max_cells"));

    let model = fit(&cells, &Options { max_cells: 1000, ..given(&[]) }).model;
    let whole = Request::margin(&cells.shape, &(0..12).collect_vec());
    assert!(matches!(model.marginal(&whole, &Control::default()), Err(Error::TooLarge(_))));

    let mut parts = model.parts().clone();
    parts.margins[3].cells.codes[0][1] = 2;
    assert!(matches!(LogLinear::try_from(parts), Err(Error::Invalid(_))));
}
