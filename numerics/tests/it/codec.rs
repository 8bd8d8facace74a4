//! A model's bytes: nothing is lost, little is spent, and no bytes do harm.

use itertools::Itertools;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use synopsis_numerics::fit::Goal;
use synopsis_numerics::loglinear::{self, Terms};
use synopsis_numerics::{
    Cells, Control, Error, Estimator, Model, Request, Result, Section, Sections, Synopsis, format, nmf,
};

use crate::budget::{self, names};
use crate::planted::Planted;
use crate::tables::GOVERNANCE;

pub fn save(synopsis: &Synopsis) -> Vec<u8> {
    format::write(synopsis).unwrap().to_bytes().unwrap()
}

pub fn open(bytes: &[u8]) -> Result<Synopsis> {
    format::read(Sections::from_bytes(bytes)?)
}

/// With a whole measure, a decimal one that has NULLs, one of any floats and one of single precision.
fn cells(shape: &[usize], facts: usize) -> Cells {
    Planted::new(shape, 3, 4, facts, 1)
        .with_measure(|row, _, members| Some(f64::from(members[0]) * 10.0 - (row % 7) as f64))
        .with_measure(|row, m, _| (row % 5 > 0).then(|| (m * 100 + row % 33) as f64 / 100.0))
        .with_measure(|row, _, _| Some((row as f64).sin() * 1e-20))
        .with_measure(|row, _, _| Some(f64::from(1.0 + (row as f32).sqrt())))
        .rows
        .merged()
}

fn nmf_of(cells: &Cells, components: usize) -> Synopsis {
    let components = nmf::Components::Fixed(components);
    let options =
        nmf::Options { components, restarts: Some(1), max_iterations: Some(30), ..Default::default() };
    let control = Control::default();
    Synopsis::new(cells, nmf::fit(cells, &options, &control).unwrap().map(Model::Nmf), &control).unwrap()
}

fn loglinear_of(cells: &Cells, terms: &[&[usize]]) -> Synopsis {
    let terms = Terms::Given(terms.iter().map(|term| term.to_vec()).collect());
    let (options, control) = (loglinear::Options { terms, ..Default::default() }, Control::default());
    let fit = loglinear::fit(cells, &names(cells), &options, &control).unwrap();
    Synopsis::new(cells, fit.map(Model::LogLinear), &control).unwrap()
}

/// A model of each kind, for a cube of four dimensions.
fn models(cells: &Cells) -> Vec<Synopsis> {
    let whole = budget::fit(cells, Goal::Error(0.0), &[]).unwrap();
    let smallest = budget::fit(cells, Goal::Error(1e9), &[&[0, 1], &[1, 2], &[0, 2]]).unwrap();
    let (chain, cycle) =
        (loglinear_of(cells, &[&[0, 1, 2], &[2, 3]]), loglinear_of(cells, &[&[0, 1], &[1, 2], &[0, 2]]));
    vec![whole, smallest, chain, cycle, nmf_of(cells, 3)]
}

/// Everything that can be asked about the first four dimensions.
fn answers(synopsis: &Synopsis) -> Vec<String> {
    let shape = synopsis.shape();
    let answer = |dimensions: Vec<usize>| {
        let request = Request::margin(shape, &dimensions).with_measures(0..synopsis.measures());
        let (rows, intervals) =
            (synopsis.rows_at_most(&request, &Control::default()), synopsis.intervals(&dimensions, &[]));
        let cells = (rows < 1e6).then(|| synopsis.marginal(&request, &Control::default()));
        format!("{rows} {} {cells:?} {}", intervals.count(10.0), synopsis.is_exact(&request))
    };
    let first = synopsis.expected(&vec![vec![0]; shape.len()], &Control::default());
    let fit = synopsis.fit();
    let summary =
        format!("{first:?} {} {:?} {:?}", synopsis.kind(), fit.search, fit.score.p_value(synopsis.cells()));
    (0..shape.len().min(4)).powerset().map(answer).chain([summary]).collect()
}

#[test]
fn every_model_answers_the_same_after_opening() {
    let mut weighted = cells(&[3, 4, 2, 5], 300);
    weighted.facts.iter_mut().for_each(|facts| *facts *= std::f64::consts::PI);
    for cells in [GOVERNANCE.cells(), cells(&[6, 5, 4, 7], 3000), cells(&[400, 3, 2, 2], 2000), weighted] {
        for synopsis in models(&cells) {
            let bytes = save(&synopsis);
            let opened = open(&bytes).unwrap();
            assert!(answers(&opened) == answers(&synopsis), "{}", synopsis.fit().description);
            assert!(save(&opened) == bytes);
        }
    }
}

#[test]
fn a_rounded_nmf_is_small_and_keeps_its_margins() {
    let cells = cells(&[60, 50, 40], 50_000);
    let synopsis = nmf_of(&cells, 24);
    let model = synopsis.model().unwrap().nmf().unwrap();
    // The profiles, the counts of one measure and the offsets of four.
    let entries = 6 * 24 * 150;
    assert!(save(&synopsis).len() < 2 * entries);
    for d in 0..3 {
        let request = Request::margin(&cells.shape, &[d]).with_measures(0..4);
        let (estimated, observed) =
            (model.marginal(&request, &Control::default()).unwrap().merged(), cells.marginal(&request));
        let columns = |cells: Cells| cells.into_columns().1.into_iter();
        for (estimated, observed) in columns(estimated).zip(columns(observed)) {
            let size = observed.iter().fold(0.0, |size, x| x.abs().max(size));
            assert!(estimated.iter().zip_eq(observed).all(|(a, b)| (a - b).abs() <= 1e-12 * size));
        }
        assert!(model.profile(d).columns().into_iter().all(|column| (column.sum() - 1.0).abs() < 1e-12));
    }
    let expected = model.expected(&cells.codes, &Control::default()).unwrap();
    let g2: f64 = cells.facts.iter().zip(expected).map(|(x, e)| 2.0 * x * (x / e).ln()).sum();
    assert!((g2 / synopsis.fit().score.g2 - 1.0).abs() < 1e-9);
}

#[test]
fn a_cube_that_compresses_to_nearly_nothing_still_opens() {
    let column = |d: u32| (0..1 << 20).map(|cell: u32| cell >> (4 * (4 - d)) & 15).collect();
    let (codes, facts) = ((0..5).map(column).collect(), vec![1.0; 1 << 20]);
    let cells = Cells { shape: vec![16; 5], codes, facts, values: vec![] };
    let bytes = save(&loglinear_of(&cells, &[&[0, 1, 2, 3, 4]]));
    assert!(bytes.len() < 12_000, "{}", bytes.len());
    assert_eq!(open(&bytes).unwrap().model().unwrap().loglinear().unwrap().parts().margins[0].cells, cells);
}

/// Set `SYNOPSIS_MUTATIONS` for a longer run.
#[test]
fn damaged_bytes_give_an_error_or_a_model_that_answers() {
    let mutations = std::env::var("SYNOPSIS_MUTATIONS").map_or(300, |count| count.parse().unwrap());
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(1);
    for synopsis in models(&cells(&[3, 4, 2, 3], 200)) {
        let (sound, mut refused) = (format::write(&synopsis).unwrap(), 0);
        for _ in 0..mutations {
            let (mut sections, tag) = (
                sound.clone(),
                *[b"SUMM", b"FIND", b"BARS", b"MARG", b"MARG", b"MODL", b"MODL"][rng.random_range(0..7)],
            );
            let mut bytes = sections.take_bytes(tag).unwrap();
            let at = rng.random_range(0..bytes.len());
            match rng.random_range(0..4) {
                0 => bytes.truncate(at),
                1 => rng.fill(&mut bytes[at..]),
                _ => bytes[at] ^= 1 << rng.random_range(0..8),
            }
            sections.put_bytes(tag, &bytes).unwrap();
            match format::read(sections) {
                Ok(model) => drop(answers(&model)),
                Err(Error::Invalid(_)) => refused += 1,
                Err(other) => panic!("{other:?}"),
            }
        }
        assert!(refused > mutations / 8 && refused < mutations);
    }
}

#[test]
fn an_unknown_section_is_kept_if_it_is_optional_and_else_refused() {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Note(String);
    impl Section for Note {
        const TAG: [u8; 4] = *b"note";
    }
    let mut sections = format::write(&nmf_of(&GOVERNANCE.cells(), 2)).unwrap();
    sections.put(&Note("kept".into())).unwrap();
    let saved_again = open(&save(&format::read(sections.clone()).unwrap())).unwrap();
    assert_eq!(saved_again.fit().sections.get(), Ok(Some(Note("kept".into()))));

    sections.put_bytes(*b"NOTE", &[]).unwrap();
    assert!(
        format::read(sections)
            .unwrap_err()
            .to_string()
            .contains("a section, NOTE, that this release cannot read")
    );
}
