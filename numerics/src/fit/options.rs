//! What a caller may ask of `cube_fit`.

use super::tuning::search::{DEFAULT_BYTES, DEFAULT_BYTES_PER_MEMBER, SLACK};
use crate::table::{Cells, CubeLayout, Dims};
use crate::workload::Workload;
use crate::{DEFAULT_SEED, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Goal {
    /// 128 KiB more than the smallest file, or if that is more, 2 bytes for each member's facts and each of its sums.
    Default,
    /// The most bytes of the file.
    Bytes(usize),
    /// This many bytes more than the smallest file.
    Spare(usize),
    /// The largest mean error on the workload, of the counts and of each measure's average.
    Error(f64),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Options {
    pub goal: Goal,
    /// The dimensions of each margin that must be exact.
    pub exact: Vec<Vec<usize>>,
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { goal: Goal::Default, exact: vec![], seed: DEFAULT_SEED }
    }
}

/// The session's limits.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The most cells of a table.
    pub max_cells: usize,
    /// The most components of an NMF, or clusters, times the members of all dimensions.
    pub max_parameters: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_cells: usize::MAX, max_parameters: usize::MAX }
    }
}

/// What a fit needs to know beside the cells and its options.
#[derive(Debug, Clone, Default)]
pub struct Inputs {
    pub layout: CubeLayout,
    pub workload: Workload,
    /// The bytes of the file beside the model's.
    pub other_bytes: usize,
    /// [`Goal::Default`] allows a file of at least this many bytes.
    pub default_bytes: usize,
    pub limits: Limits,
}

impl Inputs {
    /// A source's name or time stamp should seldom change the model.
    fn rounded_other_bytes(&self) -> usize {
        self.other_bytes.next_multiple_of(SLACK)
    }

    /// What the goal allows a model of these cells, of which the smallest takes `least` bytes.
    pub(super) fn bytes_for(&self, goal: Goal, least: usize, cells: &Cells) -> usize {
        match goal {
            Goal::Default => (least + default_spare(&cells.shape, cells.measures()))
                .max(self.default_bytes.saturating_sub(self.rounded_other_bytes())),
            Goal::Spare(spare) => least.saturating_add(spare),
            Goal::Bytes(bytes) => bytes.saturating_sub(self.rounded_other_bytes()),
            Goal::Error(_) => usize::MAX,
        }
    }

    pub(super) fn too_few_bytes(&self, least: usize, options: &Options) -> Error {
        Error::Invalid(format!(
            "max_bytes is too small for the members and the {} margins, which are always stored. Give \
             max_bytes => {} or more, or use fewer or coarser dimensions",
            if options.exact.is_empty() { "one-way" } else { "one-way and exact" },
            (least + self.rounded_other_bytes() + SLACK).next_multiple_of(SLACK),
        ))
    }
}

pub(super) fn validate(cells: &Cells, options: &Options) -> Result<()> {
    cells.validate()?;
    let (width, most) = (cells.shape.len(), Dims::CAPACITY);
    if width > most {
        return Err(Error::TooLarge(format!(
            "cube_fit takes at most {most} dimensions, not {width}. nmf_fit takes more"
        )));
    }
    let problem = match options.goal {
        Goal::Error(error) if !(error >= 0.0 && error.is_finite()) => "max_error must be a number, 0 or more",
        _ if options.exact.iter().flatten().any(|&d| d >= width) => {
            "exact names a dimension that the cube lacks"
        }
        _ => return Ok(()),
    };
    Err(Error::Invalid(problem.into()))
}

/// The bytes that are spent by default, beyond those of the smallest model.
pub(super) fn default_spare(shape: &[usize], measures: usize) -> usize {
    DEFAULT_BYTES.max(DEFAULT_BYTES_PER_MEMBER * shape.iter().sum::<usize>() * (1 + measures))
}
