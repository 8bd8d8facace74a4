//! One type for a model of any family.

use crate::estimator::Estimator;
use crate::models::clusters::Clusters;
use crate::models::loglinear::LogLinear;
use crate::models::maxent::MaxEnt;
use crate::models::nmf::Nmf;

/// What answers the requests that no exact margin covers.
#[derive(Debug, Clone)]
pub enum Model {
    MaxEnt(MaxEnt),
    Clusters(Box<Clusters>),
    Nmf(Nmf),
    LogLinear(LogLinear),
}

/// Which variant a [`Model`] is, which a file says without decoding it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    MaxEnt,
    Clusters,
    Nmf,
    LogLinear,
}

impl Model {
    pub fn family(&self) -> Family {
        match self {
            Self::MaxEnt(_) => Family::MaxEnt,
            Self::Clusters(_) => Family::Clusters,
            Self::Nmf(_) => Family::Nmf,
            Self::LogLinear(_) => Family::LogLinear,
        }
    }

    pub fn estimator(&self) -> &dyn Estimator {
        match self {
            Self::MaxEnt(model) => model,
            Self::Clusters(model) => model.as_ref(),
            Self::Nmf(model) => model,
            Self::LogLinear(model) => model,
        }
    }

    /// The model's components, if it has any. Those of clusters describe the facts only.
    pub fn nmf(&self) -> Option<&Nmf> {
        match self {
            Self::Nmf(nmf) => Some(nmf),
            Self::Clusters(clusters) => Some(clusters.as_nmf()),
            Self::MaxEnt(_) | Self::LogLinear(_) => None,
        }
    }

    pub fn loglinear(&self) -> Option<&LogLinear> {
        if let Self::LogLinear(model) = self { Some(model) } else { None }
    }
}
