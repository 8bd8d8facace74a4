//! The analyzer rule.

use std::sync::Weak;

use datafusion::catalog::CatalogProviderList;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;

use super::{named, transparent};
use crate::config::Settings;

#[derive(Debug)]
pub(crate) struct AnswerFromCubes {
    /// Where to look for the cubes of a source table. Rules are not shown the catalog.
    pub catalogs: Weak<dyn CatalogProviderList>,
}

impl AnalyzerRule for AnswerFromCubes {
    fn name(&self) -> &str {
        transparent::RULE
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let plan = named::answer_all(plan, options)?;
        match self.catalogs.upgrade().filter(|_| Settings::of(options).max_error > 0.0) {
            Some(catalogs) => transparent::defer(plan, catalogs.as_ref(), options),
            None => Ok(plan),
        }
    }
}
