//! Standard errors against planted models, and estimates that do not exist against plain IPF.

use std::sync::Arc;

use itertools::{Itertools, iproduct, izip};
use rand::{Rng, SeedableRng};
use rand_distr::Poisson;
use rand_xoshiro::Xoshiro256PlusPlus;
use synopsis_numerics::inference::{Statistics, assess_loglinear};
use synopsis_numerics::loglinear::{self, Terms};
use synopsis_numerics::nmf::classes::{self, Covariate, Survey};
use synopsis_numerics::nmf::{self, Components};
use synopsis_numerics::{Caveat, Cells, Control, Synopsis};

/// How often the truth lies within 1.96 standard errors.
#[derive(Default)]
struct Coverage(Vec<bool>);

impl Coverage {
    fn add(&mut self, truth: f64, estimate: f64, std_error: f64) {
        self.0.push((estimate - truth).abs() <= 1.96 * std_error);
    }

    fn check(&self, what: &str) {
        let share = self.0.iter().filter(|&&covered| covered).count() as f64 / self.0.len() as f64;
        println!("{what}: {share:.3} of {}", self.0.len());
        assert!((0.93..=0.97).contains(&share), "{what}: {share}");
    }
}

#[test]
fn the_errors_of_latent_classes_cover_the_planted_model() {
    const PEOPLE: usize = 1500;
    const YES: [[f64; 2]; 6] = [[0.2, 0.8], [0.3, 0.85], [0.75, 0.25], [0.1, 0.6], [0.4, 0.9], [0.6, 0.2]];
    let (intercept, slope, ages) = (-2.4, 0.04, [20.0, 30.0, 40.0, 50.0, 60.0]);
    let prior = |stratum: usize| 1.0 / (1.0 + f64::exp(-intercept - slope * ages[stratum]));
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(1);
    let [mut answers, mut weights, mut coefficients] = [(); 3].map(|()| Coverage::default());
    for _ in 0..600 {
        let mut codes = vec![vec![]; 1 + YES.len()];
        for stratum in (0..ages.len()).cycle().take(PEOPLE) {
            let class = usize::from(rng.random_bool(prior(stratum)));
            codes[0].push(stratum as u32);
            for (item, yes) in YES.iter().enumerate() {
                // Those who say yes to the first item skip more: missing at random, but not completely.
                let skips =
                    item > 0 && rng.random_bool(if codes[1].last() == Some(&1) { 0.25 } else { 0.05 });
                codes[1 + item].push(if skips { 2 } else { u32::from(rng.random_bool(yes[class])) });
            }
        }
        let cells =
            Cells { shape: vec![5, 2, 3, 3, 3, 3, 3], codes, facts: vec![1.0; PEOPLE], ..Cells::default() };
        let survey = Survey {
            cells: cells.merged(),
            missing: (0..YES.len()).map(|item| (item > 0).then_some(2)).collect(),
            covariates: vec![Covariate { name: "age".into(), levels: None }],
            terms: vec![ages.to_vec()],
        };
        let options =
            nmf::Options { components: Components::Fixed(2), restarts: Some(1), ..Default::default() };
        let found = classes::fit(&survey, &options, &Control::default()).unwrap();
        assert!(found.fitted.converged && found.caveat.is_none());

        let model = found.classes.answers(&found.fitted.model);
        for (item, class) in iproduct!(0..YES.len(), 0..2) {
            answers.add(
                YES[item][class],
                model.profile(item)[[1, class]],
                found.classes.answer_errors[item][2 + class],
            );
        }
        weights.add((0..5).map(prior).sum::<f64>() / 5.0, model.weights()[1], found.classes.weight_errors[1]);
        for (truth, found) in izip!([intercept, slope], &found.classes.coefficients[0]) {
            coefficients.add(truth, found.estimate, found.std_error);
        }
    }
    answers.check("answers");
    weights.check("weights");
    coefficients.check("coefficients");
}

const PAIRS: [[usize; 2]; 3] = [[0, 1], [0, 2], [1, 2]];

fn members(cell: usize) -> [usize; 3] {
    [cell / 9, cell / 3 % 3, cell % 3]
}

fn table(facts: Vec<f64>) -> Cells {
    let codes = (0..3).map(|d| (0..27).map(|cell| members(cell)[d] as u32).collect()).collect();
    Cells { shape: vec![3; 3], codes, facts, ..Cells::default() }.merged()
}

/// All pairs on a 3 × 3 × 3 table.
fn fit_pairs(cells: &Cells, start: Option<&Cells>) -> Statistics {
    let (names, control) = (["a", "b", "c"].map(String::from), &Control::default());
    let options =
        loglinear::Options { terms: Terms::Given(PAIRS.map(Vec::from).into()), ..Default::default() };
    let fitted = match start {
        Some(start) => loglinear::fit_from(start, cells, &names, &options, control),
        None => loglinear::fit(cells, &names, &options, control),
    };
    let fitted = assess_loglinear(cells, fitted.unwrap(), control).unwrap();
    Statistics::of(&Arc::new(Synopsis::new(cells, fitted, control).unwrap())).unwrap()
}

#[test]
fn the_errors_of_effects_cover_the_planted_model_and_its_test_keeps_its_level() {
    const CENTRED: [f64; 3] = [-0.5, 0.1, 0.4];
    let truth = |members: &[usize]| members.iter().map(|&member| CENTRED[member]).product::<f64>();
    // Two cells cannot occur, and the others have unequal exposures.
    let exposures =
        (0..27).map(|cell| if cell % 14 == 5 { 0.0 } else { 1.0 + f64::from(cell % 4) }).collect_vec();
    let mean = |cell: usize| {
        let own = members(cell);
        let logs =
            own.iter().map(|&m| truth(&[m])).chain(PAIRS.iter().map(|&[a, b]| truth(&[own[a], own[b]])));
        20.0 * exposures[cell] * logs.sum::<f64>().exp()
    };
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(2);
    let (mut effects, mut accepted) = (Coverage::default(), Coverage::default());
    for _ in 0..600 {
        let facts =
            (0..27).map(|cell| Poisson::new(mean(cell)).map_or(0.0, |poisson| rng.sample(poisson))).collect();
        let statistics = fit_pairs(&table(facts), Some(&table(exposures.clone())));
        assert_eq!(statistics.adjusted_df(), Some(6.0));
        accepted.0.push(statistics.p_value().unwrap() > 0.05);
        for effect in &statistics.effects(1000, &Control::default()).unwrap()[1..] {
            for (row, (&lambda, &error)) in izip!(&effect.lambda, &effect.std_error).enumerate() {
                effects.add(
                    truth(&effect.codes.iter().map(|codes| codes[row] as usize).collect_vec()),
                    lambda,
                    error,
                );
            }
        }
    }
    effects.check("effects");
    accepted.check("tests");
}

/// Under plain IPF a cell that vanishes keeps shrinking, at least as 1 / sweeps, while the others settle.
#[test]
fn cells_vanish_where_plain_ipf_never_settles() {
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(3);
    let mut diverging = 0;
    for _ in 0..150 {
        let facts = (0..27).map(|_| f64::from(rng.random_range(-2..4).max(0))).collect_vec();
        let mut fitted = vec![1.0; 27];
        let mut sweep = |sweeps: usize| {
            for [a, b] in PAIRS.into_iter().cycle().take(3 * sweeps) {
                let (mut sums, key) = ([[0.0; 2]; 9], |cell: usize| 3 * members(cell)[a] + members(cell)[b]);
                (0..27)
                    .for_each(|c| sums[key(c)] = [sums[key(c)][0] + facts[c], sums[key(c)][1] + fitted[c]]);
                (0..27).for_each(|c| fitted[c] *= sums[key(c)][0] / sums[key(c)][1].max(1e-300));
            }
            fitted.clone()
        };
        let vanishes = izip!(sweep(1000), sweep(3000)).any(|(before, after)| after < 0.7 * before);
        let statistics = fit_pairs(&table(facts.clone()), None);
        assert_eq!(statistics.caveat() == Some(Caveat::VanishingCells), vanishes, "{facts:?}");
        diverging += usize::from(vanishes);
    }
    assert!((15..135).contains(&diverging), "{diverging}");
}
