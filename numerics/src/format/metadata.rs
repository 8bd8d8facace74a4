//! The sections that describe a cube. These structs are the file's, and change only with its version.

use std::sync::Arc;

use itertools::izip;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::base::error::require;
use crate::base::lazy::Lazy;
use crate::error_model::{Bars, Calibration, Exceptions, Layout, MeasureBars, Surface};
use crate::models::maxent::MaxEnt;
use crate::models::{Family, Model};
use crate::sections::{Section, Sections, Tag};
use crate::selection::{Candidate, Fitted, Score};
use crate::synopsis::{Budget, Synopsis, Totals};
use crate::table::{Dims, Link, MarginSet};

pub(super) struct Metadata {
    pub summary: Summary,
    pub findings: Findings,
    pub bars: ErrorBars,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Summary {
    pub shape: Vec<u32>,
    pub facts: f64,
    pub measures: Vec<Measure>,
    pub family: FamilyCode,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Measure {
    pub magnitude: f64,
    pub multiplies: bool,
}

/// A place in [`FAMILIES`].
#[derive(Serialize, Deserialize)]
pub(super) struct FamilyCode(u8);

const FAMILIES: [Family; 4] = [Family::MaxEnt, Family::Nmf, Family::LogLinear, Family::Clusters];

#[derive(Serialize, Deserialize)]
pub(super) struct Findings {
    pub description: String,
    pub parameters: f64,
    pub g2: f64,
    pub nonzero_parameters: f64,
    pub log_likelihood: f64,
    pub converged: bool,
    pub search: Vec<Tried>,
    pub budget: Option<StoredBudget>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Tried {
    pub model: String,
    pub parameters: f64,
    pub g2: f64,
    pub chosen: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredBudget {
    pub spare: u64,
    pub exact: Vec<Vec<u32>>,
    pub names: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ErrorBars {
    pub facts: StoredSurface,
    pub whole: bool,
    pub measures: Vec<StoredMeasureBars>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredMeasureBars {
    pub count: Option<StoredSurface>,
    pub average: StoredSurface,
    pub sum: StoredSurface,
    pub unit: f64,
    pub whole: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredSurface {
    pub dimensions: u32,
    pub room: u8,
    pub sizes: [f32; 2],
    pub common: [f32; 5],
    pub effects: Vec<i8>,
}

impl Section for Summary {
    const TAG: Tag = *b"SUMM";
}

impl Section for Findings {
    const TAG: Tag = *b"FIND";
}

impl Section for ErrorBars {
    const TAG: Tag = *b"BARS";
}

impl From<Family> for FamilyCode {
    fn from(family: Family) -> Self {
        Self(FAMILIES.iter().position(|&other| other == family).expect("all are listed") as u8)
    }
}

impl Metadata {
    pub fn of(synopsis: &Synopsis) -> Self {
        let Synopsis { totals, fit, calibration: Calibration(bars), budget, .. } = synopsis;
        let Fitted { score: Score { parameters, g2 }, nonzero_parameters, log_likelihood, converged, .. } =
            *fit;
        let narrow = |numbers: &[usize]| numbers.iter().map(|&number| number as u32).collect();
        let measure =
            |(&magnitude, link): (&f64, &Link)| Measure { magnitude, multiplies: link.multiplies() };
        let tried = |Candidate { model, score: Score { parameters, g2 }, chosen }| Tried {
            model,
            parameters,
            g2,
            chosen,
        };
        let budget = budget.clone().map(|Budget { spare, exact, names }| StoredBudget {
            spare: spare as u64,
            exact: exact.iter().map(|margin| narrow(margin)).collect(),
            names,
        });
        let surface = |Surface { layout: Layout { dimensions, room }, sizes, common, effects }| {
            StoredSurface { dimensions, room, sizes, common, effects }
        };
        let measure_bars = |MeasureBars { count, average, sum, unit, whole }| StoredMeasureBars {
            count: Option::map(count, surface),
            average: surface(average),
            sum: surface(sum),
            unit,
            whole,
        };
        let (measures, search) = (
            izip!(&totals.magnitudes, &totals.links).map(measure).collect(),
            fit.search.iter().cloned().map(tried).collect(),
        );
        Self {
            summary: Summary {
                shape: narrow(synopsis.shape()),
                facts: totals.facts,
                measures,
                family: fit.model.into(),
            },
            findings: Findings {
                description: fit.description.clone(),
                parameters,
                g2,
                nonzero_parameters,
                log_likelihood,
                converged,
                search,
                budget,
            },
            bars: ErrorBars {
                facts: surface(bars.facts.clone()),
                whole: bars.whole,
                measures: bars.measures.iter().cloned().map(measure_bars).collect(),
            },
        }
    }

    /// Checks what queries and updates rely on. The methods below take that for granted.
    pub fn validate(&self) -> Result<()> {
        let (Summary { shape, facts, measures, family }, budget) =
            (&self.summary, self.findings.budget.as_ref());
        let width = shape.len();
        let widths = match FAMILIES.get(usize::from(family.0)) {
            None => 0..0,
            Some(Family::Clusters) => 2..Dims::CAPACITY,
            Some(Family::Nmf) if budget.is_none() => 1..usize::MAX,
            Some(_) => 1..Dims::CAPACITY + 1,
        };
        let suits = |budget: &StoredBudget| {
            budget.names.len() == width && budget.exact.iter().flatten().all(|&d| (d as usize) < width)
        };
        let sound = widths.contains(&width)
            && shape.iter().all(|members| (1..u32::MAX).contains(members))
            && budget.is_none_or(suits)
            && *facts > 0.0
            && facts.is_finite()
            && measures.iter().all(|measure| measure.magnitude >= 0.0);
        require(sound, "its model's summary is out of range")
    }

    pub fn shape(&self) -> Vec<usize> {
        self.summary.shape.iter().map(|&members| members as usize).collect()
    }

    pub fn links(&self) -> Vec<Link> {
        self.summary.measures.iter().map(|measure| Link::log_if(measure.multiplies)).collect()
    }

    pub fn family(&self) -> Family {
        FAMILIES[usize::from(self.summary.family.0)]
    }

    pub fn into_synopsis(
        self,
        margins: MarginSet,
        maxent: MaxEnt,
        model: Lazy<Model>,
        sections: Sections,
    ) -> Synopsis {
        let magnitudes = self.summary.measures.iter().map(|measure| measure.magnitude).collect();
        let (totals, family) =
            (Totals { facts: self.summary.facts, magnitudes, links: self.links() }, self.family());
        let Findings {
            description,
            parameters,
            g2,
            nonzero_parameters,
            log_likelihood,
            converged,
            search,
            budget,
        } = self.findings;
        let candidate = |Tried { model, parameters, g2, chosen }| Candidate {
            model,
            score: Score { parameters, g2 },
            chosen,
        };
        let (score, search) = (Score { parameters, g2 }, search.into_iter().map(candidate).collect());
        let fit = Fitted {
            model: family,
            description,
            score,
            nonzero_parameters,
            log_likelihood,
            converged,
            search,
            sections,
        };
        let budget = budget.map(|StoredBudget { spare, exact, names }| Budget {
            spare: usize::try_from(spare).unwrap_or(usize::MAX),
            exact: exact.iter().map(|margin| margin.iter().map(|&d| d as usize).collect()).collect(),
            names,
        });
        let surface = |StoredSurface { dimensions, room, sizes, common, effects }| Surface {
            layout: Layout { dimensions, room },
            sizes,
            common,
            effects,
        };
        let measure = |StoredMeasureBars { count, average, sum, unit, whole }| MeasureBars {
            count: count.map(surface),
            average: surface(average),
            sum: surface(sum),
            unit,
            whole,
        };
        let ErrorBars { facts, whole, measures } = self.bars;
        let calibration = Calibration(Bars {
            facts: surface(facts),
            whole,
            measures: measures.into_iter().map(measure).collect(),
        });
        Synopsis {
            totals,
            margins,
            model: Arc::new(model),
            maxent,
            fit,
            calibration,
            exceptions: Exceptions::default(),
            budget,
        }
    }
}
