//! The model that is nothing but exact margins.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::local_fit::LocalFit;
use super::proxies::{Hidden, Proxies};
use super::refine::raked;
use super::settings::Settings;
use crate::base::lazy::cached;
use crate::estimator::Estimator;
use crate::selection::Fitted;
use crate::table::{Axis, Cells, DimensionKind, Dims, Link, MarginSet, Request, Role, take};
use crate::{Control, Result};

/// All fits are forgotten once their margins hold this many values between them, which take 64 MB.
const REMEMBERED_VALUES: usize = 1 << 23;
/// What a table costs to keep, in rows.
const UPKEEP: usize = 64;
/// A bound on the rows below this is not worth a fit to improve.
const FEW_ROWS: f64 = 256.0;

/// Answers each request by a fit of the exact margins over just its dimensions. Clones share those fits.
#[derive(Debug, Clone)]
pub struct MaxEnt {
    margins: MarginSet,
    /// For each of the cube's measures.
    links: Vec<Link>,
    pub(crate) settings: Settings,
    hidden: Option<Arc<Hidden>>,
    proxies: Arc<OnceLock<Proxies>>,
    cache: Arc<Mutex<Cache>>,
}

#[derive(Debug, Default)]
struct Cache {
    fits: FxHashMap<(Dims, Option<usize>), Arc<LocalFit>>,
    values: usize,
}

impl MaxEnt {
    pub(crate) fn new(
        margins: &MarginSet,
        links: &[Link],
        settings: Settings,
        hidden: Option<Hidden>,
    ) -> Self {
        let (proxies, cache) = Default::default();
        Self {
            margins: margins.clone(),
            links: links.to_vec(),
            settings,
            hidden: hidden.map(Arc::new),
            proxies,
            cache,
        }
    }

    /// The statistics of the fit over all dimensions, for cells of the `saturated` log-likelihood.
    pub(crate) fn assess(&self, saturated: f64, control: &Control) -> Result<Fitted<()>> {
        let whole = self.fit(Dims::of(0..self.margins.shape().len()), None, control)?;
        let mut fit = whole.model.clone().assessed(true).map(drop);
        let g2 = 2.0 * (saturated - fit.log_likelihood);
        fit.score.g2 = if whole.terms.len() == 1 || g2 < 0.0 { 0.0 } else { g2 };
        Ok(fit)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The fit for the modelled measures, or else for one other.
    fn fit(&self, wanted: Dims, measure: Option<usize>, control: &Control) -> Result<Arc<LocalFit>> {
        if let Some(fit) = self.cache().fits.get(&(wanted, measure)) {
            return Ok(Arc::clone(fit));
        }
        // Without the lock, since a thread that waits for parallel work may take up another request.
        let proxies =
            cached(&self.proxies, || Proxies::new(&self.margins, self.hidden.as_deref(), self.settings))?;
        let measures = measure.map_or_else(|| self.margins.schema.modelled(), |measure| vec![measure]);
        let measures = measures.into_iter().map(|measure| (measure, self.links[measure])).collect_vec();
        let fit = Arc::new(LocalFit::new(wanted, &measures, proxies, self.settings, control)?);
        let mut cache = self.cache();
        if cache.values > REMEMBERED_VALUES {
            *cache = Cache::default();
        }
        for cells in fit
            .model
            .parts()
            .margins
            .iter()
            .map(|term| &term.cells)
            .chain(fit.parts.iter().map(|part| &part.1))
        {
            cache.values += (cells.len() + UPKEEP) * (cells.shape.len() + cells.values.len() + 1);
        }
        cache.fits.insert((wanted, measure), Arc::clone(&fit));
        Ok(fit)
    }

    /// Each axis, with the attribute to fit it over: the coarsest that refines it and is still fine enough to show how
    /// a number goes with other dimensions. A `measured` dimension needs all its members.
    pub(crate) fn resolve<'a>(
        &self,
        request: &'a Request,
        measured: Option<usize>,
    ) -> Vec<(&'a Axis, usize)> {
        let schema = &self.margins.schema;
        let attribute = |axis: &'a Axis| {
            let is_fine = |&a: &usize| {
                schema.kind(a) != DimensionKind::Number || schema.shape[a] >= self.settings.fine_members
            };
            let levels = schema
                .refining(axis)
                .into_iter()
                .filter(is_fine)
                .filter(|_| measured != Some(axis.dimension));
            (axis, levels.min_by_key(|&a| schema.shape[a]).unwrap_or(axis.dimension))
        };
        request.axes.iter().map(attribute).collect()
    }

    fn axes_over(&self, axes: &[(&Axis, usize)]) -> Vec<Axis> {
        axes.iter().map(|&(axis, attribute)| self.margins.schema.axis_over(axis, attribute)).collect()
    }

    /// An estimate of the request's facts and of one measure that is not modelled, as measure 0.
    pub(crate) fn measure(&self, request: &Request, measure: usize, control: &Control) -> Result<Cells> {
        let Role::OfDimension(dimension) = self.margins.schema.roles[measure] else {
            let axes = self.resolve(request, None);
            let fit = self.fit(Dims::of(axes.iter().map(|axis| axis.1)), Some(measure), control)?;
            return fit.model.marginal(&fit.request(&self.axes_over(&axes), &[0], request.floor), control);
        };
        let (axes, rates) = (self.resolve(request, Some(dimension)), self.margins.rates(dimension, measure)?);
        let fit = self.fit(Dims::of(axes.iter().map(|axis| axis.1)) | Dims::one(dimension), None, control)?;
        let estimate = |axes: &[Axis], floor| {
            fit.model.marginal_with_rates(
                &fit.request(axes, &[], floor),
                fit.dims.position(dimension),
                &rates,
                control,
            )
        };
        let raked = raked(&fit, &self.margins.schema, &axes, Some(dimension), self.settings, |axes| {
            estimate(axes, 0.0)
        })?;
        raked.map_or_else(|| estimate(&self.axes_over(&axes), request.floor), Ok)
    }
}

impl Estimator for MaxEnt {
    fn marginal(&self, request: &Request, control: &Control) -> Result<Cells> {
        let (axes, schema) = (self.resolve(request, None), &self.margins.schema);
        let fit = self.fit(Dims::of(axes.iter().map(|axis| axis.1)), None, control)?;
        let estimate =
            |axes: &[Axis], floor| fit.model.marginal(&fit.request(axes, &request.measures, floor), control);
        if let Some(raked) = raked(&fit, schema, &axes, None, self.settings, |axes| estimate(axes, 0.0))? {
            return Ok(raked);
        }
        let respected = fit
            .terms
            .iter()
            .map(|&term| Dims::of(axes.iter().filter(|axis| term.has(axis.1)).map(|axis| axis.0.dimension)));
        self.margins.without_impossible(
            request,
            estimate(&self.axes_over(&axes), request.floor)?,
            &respected.collect_vec(),
        )
    }

    fn rows_at_most(&self, request: &Request, control: &Control) -> f64 {
        if request.combinations() <= FEW_ROWS {
            return request.combinations();
        }
        let axes = self.resolve(request, None);
        let fit = self.fit(Dims::of(axes.iter().map(|axis| axis.1)), None, control);
        fit.map_or(request.combinations(), |fit| {
            fit.model.rows_at_most(&fit.request(&self.axes_over(&axes), &[], request.floor), control)
        })
    }

    fn is_exact(&self, request: &Request) -> bool {
        !self.margins.refining(request).is_empty()
    }

    fn expected(&self, codes: &[Vec<u32>], control: &Control) -> Result<Vec<f64>> {
        let (fit, schema) = (self.fit(Dims::of(0..codes.len()), None, control)?, &self.margins.schema);
        let column = |attribute: usize| match &self.hidden {
            Some(hidden) if attribute == schema.shape.len() => take(&hidden.of_member, &codes[hidden.child]),
            _ => take(&schema.of_member(attribute), &codes[schema.dimension(attribute)]),
        };
        let columns = if fit.dims.len() == codes.len() {
            Cow::Borrowed(codes)
        } else {
            fit.dims.iter().map(column).collect()
        };
        self.margins.zero_impossible(codes, fit.model.expected(&columns, control)?, &fit.terms)
    }
}
