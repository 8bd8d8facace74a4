//! A fitted cube.

use std::sync::{Arc, OnceLock};

use datafusion::common::{Result, exec_datafusion_err};
use synopsis_numerics::Synopsis;
use synopsis_numerics::inference::Statistics;
use synopsis_numerics::nmf::Nmf;

use super::columns::Columns;
use crate::exec::from_numerics;
use crate::lineage::Source;

#[derive(Debug)]
pub(crate) struct Cube {
    pub columns: Columns,
    pub synopsis: Arc<Synopsis>,
    pub source: Source,
    /// The size of its file, which takes a while to find out.
    pub(super) file_size: OnceLock<usize>,
}

impl Cube {
    pub fn new(columns: Columns, synopsis: impl Into<Arc<Synopsis>>, source: Source) -> Self {
        Self { columns, synopsis: synopsis.into(), source, file_size: OnceLock::new() }
    }

    pub fn statistics(&self) -> Result<Statistics> {
        Statistics::of(&self.synopsis).map_err(from_numerics)
    }

    pub fn nmf(&self) -> Result<&Nmf> {
        self.synopsis.model().map_err(from_numerics)?.nmf().ok_or_else(|| {
            exec_datafusion_err!(
                "this {} cube has no components. nmf_fit makes a cube that has",
                self.synopsis.kind()
            )
        })
    }
}
