//! Reads the parts of a version 1 model in turn, and makes today's cube of them.

use itertools::{Itertools, izip};
use ndarray::ArrayView1;
use serde::Deserialize;

use super::decoder::Decoder;
use super::profiles;
use super::tables::Tables;
use crate::base::error::require;
use crate::base::lazy::Lazy;
use crate::format::margins::push;
use crate::format::metadata::{self, Metadata};
use crate::models::clusters::Clusters;
use crate::models::loglinear::Parts;
use crate::models::maxent::{MaxEnt, Settings};
use crate::models::nmf::{Effects, Nmf};
use crate::models::{Family, Model};
use crate::sections::Sections;
use crate::synopsis::Synopsis;
use crate::table::{Axis, MarginSet, Schema};
use crate::{Error, Result};

/// What that release's estimates were made with.
const SETTINGS: Settings = Settings {
    large_members: 500,
    predicted_share: 0.25,
    most_proxies: 3,
    widest_cycle: 4,
    tree_effort: 32,
    tolerance: 1e-2,
    sweeps: 5,
    most_cells: 1_000_000,
    most_raked: 0,
    fine_members: 0,
};

#[derive(Deserialize)]
struct Summary {
    shape: Vec<u32>,
    facts: f64,
    magnitudes: Vec<f64>,
    scales: Vec<bool>,
    description: String,
    parameters: f64,
    g2: f64,
    nonzero_parameters: f64,
    log_likelihood: f64,
    converged: bool,
    search: Vec<(String, f64, f64, bool)>,
    facts_surface: Surface,
    whole_counts: bool,
    measure_surfaces: Vec<(Option<Surface>, Surface, Surface, f64, bool)>,
    budget: Option<(u64, Vec<Vec<u32>>, Vec<String>)>,
}

type Surface = (u32, u8, [f32; 2], [f32; 5], Vec<i8>);

/// Any bytes that are not a sound model give [`Error::Invalid`].
pub fn read(bytes: &[u8]) -> Result<Synopsis> {
    synopsis(&mut Decoder::new(bytes)).map_err(Error::damaged)
}

fn synopsis(decoder: &mut Decoder) -> Result<Synopsis> {
    let unreadable = |error| Error::Invalid(format!("its model's summary is unreadable ({error})"));
    let mut metadata = Metadata::from(postcard::from_bytes::<Summary>(&decoder.text()?).map_err(unreadable)?);
    metadata.validate()?;
    let (shape, links) = (metadata.shape(), metadata.links());
    shape.iter().try_for_each(|&members| decoder.spend(members, 1))?;
    let (mut tables, mut margins) =
        (Tables::new(&shape, links.len()), MarginSet::new(Schema::plain(&shape, links.len())));
    decoder.list(|decoder| tables.margin(decoder))?.into_iter().for_each(|margin| push(&mut margins, margin));
    margins.validate()?;

    let maxent = MaxEnt::new(&margins, &links, SETTINGS, None);
    let model = match decoder.index(3)? {
        0 => Model::MaxEnt(maxent.clone()),
        1 => {
            let mut nmf = profiles::nmf(decoder, &shape, links.len())?;
            let may_cluster = metadata.findings.budget.is_some() && (2..128).contains(&shape.len());
            match SETTINGS.large(&shape).filter(|_| may_cluster).find_map(|d| partition(&nmf, d)) {
                None => Model::Nmf(nmf),
                Some(axis) => {
                    remove_dimension(&mut nmf, axis.dimension);
                    nmf.insert_components_as_dimension(axis.dimension);
                    Model::Clusters(Box::new(Clusters::new(axis, nmf, &margins, &links, SETTINGS)?))
                }
            }
        }
        _ => {
            let max_cells = decoder.index(u64::MAX)?;
            let margins = decoder.list(|decoder| tables.margin(decoder))?;
            decoder.spend(margins.len(), margins.len())?;
            let factors = decoder.list(|decoder| decoder.list(|decoder| tables.factor(decoder)))?;
            Model::LogLinear(Parts { shape, margins, factors, links, max_cells }.try_into()?)
        }
    };
    require(decoder.choice(), "its model has no end")?;
    decoder.spend(0, 0)?;
    metadata.summary.family = model.family().into();
    metadata.validate()?;
    Ok(metadata.into_synopsis(margins, maxent, Lazy::Ready(model), Sections::default()))
}

/// That release stored clusters as an NMF in which each member of a large dimension has one component.
fn partition(nmf: &Nmf, dimension: usize) -> Option<Axis> {
    let cluster = |row: ArrayView1<f64>| {
        let only = row.iter().positions(|&p| p > 0.0).at_most_one().ok()?;
        Some(only.map_or(Axis::EXCLUDED, |cluster| cluster as u32))
    };
    let class_of = nmf.profile(dimension).rows().into_iter().map(cluster).collect::<Option<_>>()?;
    Some(Axis { dimension, class_of, classes: nmf.components() }).filter(|axis| axis.classes <= 64)
}

fn remove_dimension(nmf: &mut Nmf, dimension: usize) {
    nmf.facts.profiles.remove(dimension);
    for Effects { counts, offsets, .. } in &mut nmf.measures {
        counts.iter_mut().for_each(|counts| drop(counts.profiles.remove(dimension)));
        offsets.remove(dimension);
    }
}

impl From<Summary> for Metadata {
    fn from(old: Summary) -> Self {
        let Summary {
            shape,
            facts,
            description,
            parameters,
            g2,
            nonzero_parameters,
            log_likelihood,
            converged,
            ..
        } = old;
        let surface = |(dimensions, room, sizes, common, effects)| metadata::StoredSurface {
            dimensions,
            room,
            sizes,
            common,
            effects,
        };
        let bars =
            |(count, average, sum, unit, whole): (Option<Surface>, _, _, _, _)| metadata::StoredMeasureBars {
                count: count.map(surface),
                average: surface(average),
                sum: surface(sum),
                unit,
                whole,
            };
        let measure = |(magnitude, multiplies)| metadata::Measure { magnitude, multiplies };
        let tried = |(model, parameters, g2, chosen)| metadata::Tried { model, parameters, g2, chosen };
        let budget = old.budget.map(|(spare, exact, names)| metadata::StoredBudget { spare, exact, names });
        let (measures, search) = (
            izip!(old.magnitudes, old.scales).map(measure).collect(),
            old.search.into_iter().map(tried).collect(),
        );
        Self {
            summary: metadata::Summary { shape, facts, measures, family: Family::Nmf.into() },
            findings: metadata::Findings {
                description,
                parameters,
                g2,
                nonzero_parameters,
                log_likelihood,
                converged,
                search,
                budget,
            },
            bars: metadata::ErrorBars {
                facts: surface(old.facts_surface),
                whole: old.whole_counts,
                measures: old.measure_surfaces.into_iter().map(bars).collect(),
            },
        }
    }
}
