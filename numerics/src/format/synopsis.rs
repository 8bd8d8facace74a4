//! A synopsis as sections of a file.

use super::coder::Coder;
use super::metadata::Metadata;
use super::{margins, models, schema};
use crate::base::lazy::Lazy;
use crate::error_model::Exceptions;
use crate::models::maxent::{MaxEnt, Settings};
use crate::sections::{Sections, Tag};
use crate::synopsis::Synopsis;
use crate::table::MarginSet;
use crate::{Error, Result};

const MARGINS: Tag = *b"MARG";
const MODEL: Tag = *b"MODL";

/// The sections that hold a synopsis. A caller may add its own.
pub fn write(synopsis: &Synopsis) -> Result<Sections> {
    let (Synopsis { margins: exact, totals, fit, .. }, mut sections) =
        (synopsis, synopsis.fit.sections.clone());
    let Metadata { summary, findings, bars } = Metadata::of(synopsis);
    sections.put(&summary)?;
    sections.put(&findings)?;
    sections.put(&bars)?;

    let mut coder = Coder::writer();
    exact_margins(&mut coder, exact.shape(), synopsis.measures(), Some(synopsis))?;
    sections.put_coded(MARGINS, coder.into_section());
    let mut coder = Coder::writer();
    models::model(&mut coder, fit.model, exact, &totals.links, &synopsis.maxent, Some(synopsis.model()?))?;
    sections.put_coded(MODEL, coder.into_section());
    Ok(sections)
}

/// Reads what describes the cube, and leaves its margins and its model until they are needed. The caller has taken
/// its own sections out. Sections that are not a sound synopsis give [`Error::Invalid`], now or then.
pub fn read(mut sections: Sections) -> Result<Synopsis> {
    let metadata = Metadata { summary: sections.take()?, findings: sections.take()?, bars: sections.take()? };
    let (margins, model) = (sections.take_bytes(MARGINS)?, sections.take_bytes(MODEL)?);
    if let Some(tag) = sections.required() {
        let tag = tag.escape_ascii();
        return Err(Error::Invalid(format!(
            "the cube file has a section, {tag}, that this release cannot read. Upgrade datafusion-synopsis"
        )));
    }
    metadata.validate().map_err(Error::damaged)?;
    let (family, links) = (metadata.family(), metadata.links());
    let (margins, settings, exceptions) =
        exact_margins(&mut Coder::section_reader(&margins), &metadata.shape(), links.len(), None)
            .map_err(Error::damaged)?;
    let maxent = MaxEnt::new(&margins, &links, settings, None);
    let (exact, shared) = (margins.clone(), maxent.clone());
    let model = Lazy::new(move || {
        let mut coder = Coder::section_reader(&model);
        let model = models::model(&mut coder, family, &exact, &links, &shared, None);
        model.and_then(|model| coder.spend(0, 0).map(|()| model)).map_err(Error::damaged)
    });
    Ok(Synopsis { exceptions, ..metadata.into_synopsis(margins, maxent, model, sections) })
}

/// What every request may need: the schema, the directory of the margins, and how estimates are made from them.
fn exact_margins(
    coder: &mut Coder,
    shape: &[usize],
    measures: usize,
    given: Option<&Synopsis>,
) -> Result<(MarginSet, Settings, Exceptions)> {
    let schema = schema::schema(coder, shape, measures, given.map(|synopsis| &*synopsis.margins.schema))?;
    coder.forget(256);
    let settings =
        models::settings(coder, given.map_or(Settings::default(), |synopsis| synopsis.maxent.settings))?;
    let margins = margins::margins(coder, MarginSet::new(schema), given.map(|synopsis| &synopsis.margins))?;
    let exceptions = schema::exceptions(coder, &margins.schema, given.map(|synopsis| &synopsis.exceptions))?;
    Ok((margins, settings, exceptions))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;
    use crate::Control;
    use crate::estimator::Estimator;
    use crate::models::Model;
    use crate::models::loglinear::Parts;
    use crate::selection::Fitted;
    use crate::synopsis::Totals;
    use crate::table::{Cells, Link, Margin, Request, Schema};

    fn table(rng: &mut impl Rng, shape: &[usize], dimensions: &[usize]) -> Margin {
        let rows = rng.random_range(1..12);
        let codes = shape
            .iter()
            .map(|&members| (0..rows).map(|_| rng.random_range(0..members as u32)).collect())
            .collect();
        let scale = [1.0, 0.25, 1e-300, 1e300][rng.random_range(0..4)];
        let mut column =
            |least: i32| (0..rows).map(|_| scale * f64::from(rng.random_range(least..4))).collect();
        let mut cells = Cells { shape: shape.to_vec(), codes, facts: column(1), values: vec![] };
        cells.push_measure(0, column(0), column(-4));
        Margin { dimensions: dimensions.to_vec(), cells: cells.margin(dimensions) }
    }

    fn reopened(margins: &MarginSet, link: Link, model: Option<Model>) -> Synopsis {
        let model =
            model.unwrap_or_else(|| Model::MaxEnt(MaxEnt::new(margins, &[link], Settings::default(), None)));
        let totals = Totals { facts: 1.0, magnitudes: vec![1.0], links: vec![link] };
        read(write(&Synopsis::uncalibrated(totals, margins.clone(), Fitted::new(model, 0.0))).unwrap())
            .unwrap()
    }

    /// Damage to a range coder's bytes seldom leaves a model, so these are forged before they are coded.
    #[test]
    fn tables_that_contradict_each_other_are_kept_and_answer() {
        let (rng, control, shape) =
            (&mut Xoshiro256PlusPlus::seed_from_u64(1), Control::default(), vec![3, 4, 2, 3]);
        for round in 0..200 {
            let (link, mut forged) = (Link::log_if(round % 4 < 2), MarginSet::new(Schema::plain(&shape, 1)));
            let cycle: [&[usize]; 4] = [&[0, 1], &[0, 2], &[1, 2], &[2, 3]];
            for dimensions in cycle.into_iter().chain([&[0, 1, 3][..]]) {
                margins::push(&mut forged, table(rng, &shape, dimensions));
            }
            let model = (round % 2 == 1).then(|| {
                let factors = vec![cycle[..3].iter().map(|term| table(rng, &shape, term)).collect()];
                let margins = cycle.map(|term| table(rng, &shape, term)).into();
                Model::LogLinear(
                    Parts { shape: shape.clone(), margins, factors, links: vec![link], max_cells: 99 }
                        .try_into()
                        .unwrap(),
                )
            });
            let opened = reopened(&forged, link, model);
            for (ours, theirs) in opened.margins.iter().zip_eq(forged.iter()) {
                assert_eq!(opened.margins.read(ours), forged.read(theirs));
            }
            for request in (0..4).powerset().map(|set| Request::margin(&shape, &set).with_measures([0])) {
                let rows = opened.marginal(&request, &control).map_or(0, |cells| cells.len());
                assert!(rows as f64 <= opened.rows_at_most(&request, &control));
            }
            opened.expected(&table(rng, &shape, &[0, 1, 2, 3]).cells.codes, &control).unwrap();
        }
    }

    #[test]
    fn a_request_decodes_only_its_margin_and_that_margins_faces() {
        let cells = table(&mut Xoshiro256PlusPlus::seed_from_u64(2), &[3, 4, 2], &[0, 1, 2]);
        let mut all = MarginSet::new(Schema::plain(&cells.cells.shape, 1));
        (0..3).powerset().skip(1).for_each(|set| margins::push(&mut all, cells.part(&set).into_owned()));
        let opened = reopened(&all, Link::Identity, None);
        let decoded = || {
            opened
                .margins
                .iter()
                .filter(|entry| entry.decoded.get().is_some())
                .map(|entry| entry.dimensions.clone())
                .collect_vec()
        };
        assert!(decoded().is_empty());
        opened.marginal(&Request::margin(opened.shape(), &[2, 0]), &Control::default()).unwrap();
        assert_eq!(decoded(), [&[0][..], &[2], &[0, 2]]);
    }
}
