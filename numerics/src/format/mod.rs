//! A model's bytes. `docs/file-format.md` describes them.
//!
//! Nothing is lost here, so a cube answers the same before saving and after opening. Fits round their own
//! numbers, and those are then cheap to code.
//!
//! 1. `context_mixer` learns probabilities, and `coder` turns values into decisions for the range coder.
//! 2. `tables` and `values` code margins, each against those before it. `profiles` codes an NMF.
//! 3. Reading checks all that a query relies on, and the work it does is bounded by the bytes it has.

mod coder;
mod context_mixer;
mod profiles;
mod tables;
mod values;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use coder::{Coder, require};
pub(crate) use tables::MOST_POSSIBLE;
use tables::Tables;

use crate::error_model::Calibration;
use crate::fit::Budget;
use crate::models::loglinear::{LogLinear, Parts};
use crate::models::nmf::Nmf;
use crate::table::Dims;
use crate::{Error, Fitted, Margin, Model, Result, Synopsis};

/// All but the tables.
#[derive(Serialize, Deserialize)]
struct Summary {
    shape: Vec<usize>,
    facts: f64,
    magnitudes: Vec<f64>,
    scales: Vec<bool>,
    fit: Fitted<()>,
    calibration: Calibration,
    allowance: Option<Budget>,
}

impl Synopsis {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut coder = Coder::writer();
        synopsis(&mut coder, Some(self))?;
        Ok(coder.into_bytes())
    }

    /// Any bytes that are not a sound model give [`Error::Invalid`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        synopsis(&mut Coder::reader(bytes), None)
    }
}

/// Here and below, `given` is what to write, and `None` when reading.
fn synopsis(coder: &mut Coder, given: Option<&Synopsis>) -> Result<Synopsis> {
    let Summary { shape, facts, magnitudes, scales, fit, calibration, allowance } = summary(coder, given)?;
    let mut tables = Tables::new(&shape, magnitudes.len());
    let margins = list(coder, given.map(|synopsis| &synopsis.margins[..]), |coder, margin| {
        tables.margin(coder, margin)
    })?;
    let held = margins.iter().flat_map(|margin| &margin.dimensions).unique().count();
    require(held == shape.len(), "its model lacks a dimension's margin")?;

    let model = given.map(|synopsis| &synopsis.fit.model);
    let family = match model {
        None | Some(Model::Margins) => 0,
        Some(Model::Nmf(_)) => 1,
        Some(Model::LogLinear(_)) => 2,
    };
    let model = match coder.index(family, 3)? {
        0 => Model::Margins,
        1 => Model::Nmf(profiles::nmf(coder, &shape, magnitudes.len(), model.and_then(Model::nmf))?),
        _ => Model::LogLinear(loglinear(
            coder,
            &mut tables,
            &shape,
            &scales,
            model.and_then(Model::loglinear),
        )?),
    };
    let joins_margins =
        matches!(model, Model::Margins) || margins.iter().any(|margin| margin.dimensions.len() > 1);
    require(!joins_margins || shape.len() <= Dims::CAPACITY, "its model has too many dimensions")?;
    require(coder.choice(true), "its model has no end")?;
    coder.spend(0, 0)?;
    Ok(Synopsis {
        shape,
        facts,
        magnitudes,
        scales,
        margins,
        fit: fit.map(|()| model),
        calibration,
        allowance,
        joins: Default::default(),
    })
}

fn summary(coder: &mut Coder, given: Option<&Synopsis>) -> Result<Summary> {
    let invalid = |error| Error::Invalid(format!("its model's summary is unreadable ({error})"));
    let summary = given.map(|synopsis| Summary {
        shape: synopsis.shape.clone(),
        facts: synopsis.facts,
        magnitudes: synopsis.magnitudes.clone(),
        scales: synopsis.scales.clone(),
        fit: synopsis.fit.with(()),
        calibration: synopsis.calibration.clone(),
        allowance: synopsis.allowance.clone(),
    });
    let bytes = summary.as_ref().map(postcard::to_stdvec).transpose().map_err(invalid)?;
    let summary: Summary = postcard::from_bytes(&coder.text(&bytes.unwrap_or_default())?).map_err(invalid)?;
    let sound = !summary.shape.is_empty()
        && summary.shape.iter().all(|&members| (1..u32::MAX as usize).contains(&members))
        && summary.allowance.as_ref().is_none_or(|allowance| allowance.suits(summary.shape.len()))
        && summary.scales.len() == summary.magnitudes.len()
        && summary.facts > 0.0
        && summary.facts.is_finite()
        && summary.magnitudes.iter().all(|&magnitude| magnitude >= 0.0);
    require(sound, "its model's summary is out of range")?;
    summary.shape.iter().try_for_each(|&members| coder.spend(members, 1))?;
    Ok(summary)
}

fn list<T>(
    coder: &mut Coder,
    given: Option<&[T]>,
    mut item: impl FnMut(&mut Coder, Option<&T>) -> Result<T>,
) -> Result<Vec<T>> {
    let length = coder.length(given.map_or(0, <[T]>::len), 64)?;
    (0..length).map(|at| item(coder, given.map(|items| &items[at]))).collect()
}

fn loglinear(
    coder: &mut Coder,
    tables: &mut Tables,
    shape: &[usize],
    scales: &[bool],
    given: Option<&LogLinear>,
) -> Result<LogLinear> {
    let given = given.map(LogLinear::parts);
    let max_cells =
        coder.index(given.map_or(0, |parts| parts.max_cells.min(u32::MAX as usize)), usize::MAX)?;
    let margins =
        list(coder, given.map(|parts| &parts.margins[..]), |coder, term| tables.margin(coder, term))?;
    coder.spend(margins.len(), margins.len())?;
    let factors = list(coder, given.map(|parts| &parts.factors[..]), |coder, factors| {
        list(coder, factors.map(Vec::as_slice), |coder, factor| tables.factor(coder, factor))
    })?;
    Parts { shape: shape.to_vec(), margins, factors, scales: scales.to_vec(), max_cells }.try_into()
}

/// Counts the bytes of a model's parts, as they would be written one after another.
#[derive(Clone)]
pub(crate) struct SizeCounter {
    coder: Coder,
    tables: Tables,
}

impl SizeCounter {
    pub fn new(shape: &[usize], measures: usize) -> Self {
        Self { coder: Coder::writer(), tables: Tables::new(shape, measures) }
    }

    pub fn bytes(&self) -> usize {
        self.coder.bytes()
    }

    pub fn with_margin(&self, margin: &Margin) -> Result<Self> {
        let mut meter = self.clone();
        meter.tables.margin(&mut meter.coder, Some(margin))?;
        Ok(meter)
    }

    pub fn with_nmf(&self, nmf: &Nmf) -> Result<Self> {
        let mut meter = self.clone();
        let shape = nmf.facts.profiles.iter().map(|profile| profile.nrows()).collect_vec();
        profiles::nmf(&mut meter.coder, &shape, nmf.measures.len(), Some(nmf))?;
        Ok(meter)
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;
    use crate::{Cells, Control, Estimator, Measure, Request, fit};

    /// Damage to a range coder's bytes seldom leaves a model, so these are forged before they are coded.
    #[test]
    fn tables_that_contradict_each_other_are_kept_and_answer() {
        let (rng, control) = (&mut Xoshiro256PlusPlus::seed_from_u64(1), Control::default());
        let shape = vec![3, 4, 2, 3];
        let mut table = |dimensions: &[usize]| {
            let rows = rng.random_range(1..12);
            let members = |&members: &usize| (0..rows).map(|_| rng.random_range(0..members as u32)).collect();
            let codes = shape.iter().map(members).collect();
            let scale = [1.0, 0.25, 1e-300, 1e300][rng.random_range(0..4)];
            let mut column =
                |least: i32| (0..rows).map(|_| scale * f64::from(rng.random_range(least..4))).collect();
            let measures = vec![Measure { count: column(0), sum: column(-4) }];
            let cells = Cells { shape: shape.clone(), codes, facts: column(1), measures };
            Margin { dimensions: dimensions.to_vec(), cells: cells.margin(dimensions) }
        };
        let (cells, names) = (table(&[0, 1, 2, 3]).cells, vec![String::new(); 4]);
        let sound = fit::fit(&cells, &names, 0, &fit::Options::default(), &control).unwrap();
        for round in 0..200 {
            let mut forged =
                Synopsis { joins: Default::default(), scales: vec![round % 4 < 2], ..sound.clone() };
            let cycle: [&[usize]; 4] = [&[0, 1], &[0, 2], &[1, 2], &[2, 3]];
            forged.margins = cycle.into_iter().chain([&[0, 1, 3][..]]).map(&mut table).collect();
            if round % 2 == 1 {
                let factors = vec![cycle[..3].iter().map(|term| table(term)).collect()];
                let parts = Parts {
                    shape: shape.clone(),
                    margins: cycle.map(&mut table).into(),
                    factors,
                    scales: forged.scales.clone(),
                    max_cells: 99,
                };
                forged.fit.model = Model::LogLinear(parts.try_into().unwrap());
            }
            let opened = Synopsis::from_bytes(&forged.to_bytes().unwrap()).unwrap();
            assert_eq!(opened.margins, forged.margins);
            for request in (0..4).powerset().map(|set| Request::margin(&shape, &set).with_measures([0])) {
                let rows = opened.marginal(&request).map_or(0, |cells| cells.len());
                assert!(rows as f64 <= opened.rows_at_most(&request));
            }
            opened.expected(&cells.codes, &control).unwrap();
        }
    }
}
