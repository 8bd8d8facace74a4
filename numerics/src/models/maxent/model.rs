//! The model that is nothing but exact margins.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use super::local_fit::LocalFit;
use super::proxies::{Hidden, Proxies};
use super::settings::Settings;
use crate::base::lazy::cached;
use crate::estimator::Estimator;
use crate::selection::Fitted;
use crate::table::{Cells, Dims, Link, Margin, MarginSet, Request, take};
use crate::{Control, Result};

/// All fits are forgotten once their margins hold this many values between them, which take 64 MB.
const REMEMBERED_VALUES: usize = 1 << 23;
/// What a table costs to keep, in rows.
const UPKEEP: usize = 64;

/// Answers each request by a fit of the exact margins over just its dimensions. Clones share those fits.
#[derive(Debug, Clone)]
pub struct MaxEnt {
    margins: MarginSet,
    links: Vec<Link>,
    pub(crate) settings: Settings,
    hidden: Option<Arc<Hidden>>,
    proxies: Arc<OnceLock<Proxies>>,
    cache: Arc<Mutex<Cache>>,
}

#[derive(Debug, Default)]
struct Cache {
    fits: FxHashMap<Dims, Arc<LocalFit>>,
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
        let whole = self.fit(Dims::of(0..self.margins.shape.len()), control)?;
        let mut fit = whole.model.clone().assessed(true).map(drop);
        let g2 = 2.0 * (saturated - fit.log_likelihood);
        fit.score.g2 = if whole.terms.len() == 1 || g2 < 0.0 { 0.0 } else { g2 };
        Ok(fit)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fit(&self, wanted: Dims, control: &Control) -> Result<Arc<LocalFit>> {
        if let Some(fit) = self.cache().fits.get(&wanted) {
            return Ok(Arc::clone(fit));
        }
        // Without the lock, since a thread that waits for parallel work may take up another request.
        let proxies =
            cached(&self.proxies, || Proxies::new(&self.margins, self.hidden.as_deref(), self.settings))?;
        let fit = Arc::new(LocalFit::new(wanted, proxies, &self.links, self.settings, control)?);
        let mut cache = self.cache();
        if cache.values > REMEMBERED_VALUES {
            *cache = Cache::default();
        }
        for Margin { cells, .. } in &fit.model.parts().margins {
            cache.values += (cells.len() + UPKEEP) * (cells.shape.len() + cells.values.len() + 1);
        }
        cache.fits.insert(wanted, Arc::clone(&fit));
        Ok(fit)
    }
}

impl Estimator for MaxEnt {
    fn marginal(&self, request: &Request, control: &Control) -> Result<Cells> {
        let fit = self.fit(Dims::of(request.dimensions()), control)?;
        self.margins.without_impossible(
            request,
            fit.model.marginal(&fit.translate(request), control)?,
            &fit.terms,
        )
    }

    fn rows_at_most(&self, request: &Request, control: &Control) -> f64 {
        let fit = self.fit(Dims::of(request.dimensions()), control);
        fit.map_or(request.combinations(), |fit| fit.model.rows_at_most(&fit.translate(request), control))
    }

    fn is_exact(&self, request: &Request) -> bool {
        self.margins.smallest(&request.dimensions()).is_some()
    }

    fn expected(&self, codes: &[Vec<u32>], control: &Control) -> Result<Vec<f64>> {
        let (fit, mut columns) = (self.fit(Dims::of(0..codes.len()), control)?, Cow::Borrowed(codes));
        if let Some(hidden) = self.hidden.as_ref().filter(|_| fit.dims.has(codes.len())) {
            columns.to_mut().push(take(&hidden.of_member, &codes[hidden.child]));
        }
        self.margins.zero_impossible(codes, fit.model.expected(&columns, control)?, &fit.terms)
    }
}
