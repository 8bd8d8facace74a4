//! Ways to sort rows into numbered groups.

use serde::{Deserialize, Serialize};

use crate::squash::chart::Space;
use crate::squash::masses::ColumnMasses;
use crate::squash::regions::Partition;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Grouping {
    /// By stratum. Holds the group of each.
    Strata(Vec<usize>),
    /// By the code in a column.
    Factor { column: usize, levels: usize },
    /// 0 for a column's ordinary values, and then each of its point masses.
    Masses { column: usize, masses: ColumnMasses },
    /// 1 where a column is NULL.
    Nulls { column: usize },
    /// By the first of the ascending `edges` that a column does not pass. NULL comes last.
    Bins { column: usize, edges: Vec<f64> },
    /// By region. `groups` has that of each leaf.
    Regions { partition: Partition, groups: Vec<usize> },
}

impl Grouping {
    pub fn len(&self) -> usize {
        match self {
            Self::Strata(groups) => groups.len(),
            Self::Factor { levels, .. } => *levels,
            Self::Masses { masses, .. } => masses.masses.len() + 1,
            Self::Nulls { .. } => 2,
            Self::Bins { edges, .. } => edges.len() + 2,
            Self::Regions { partition, .. } => partition.forest.leaves().count(),
        }
    }

    /// The group of each row.
    pub fn groups(&self, space: &Space, columns: &[&[f64]], strata: &[usize]) -> Vec<usize> {
        match self {
            Self::Strata(groups) => strata.iter().map(|&stratum| groups[stratum]).collect(),
            Self::Factor { column, .. } => columns[*column].iter().map(|&code| code as usize).collect(),
            Self::Masses { column, masses } => {
                columns[*column].iter().map(|&value| masses.code(value)).collect()
            }
            Self::Nulls { column } => {
                columns[*column].iter().map(|value| usize::from(value.is_nan())).collect()
            }
            Self::Bins { column, edges } => {
                let passed = |&value: &f64| edges.iter().filter(|&&edge| edge < value).count();
                columns[*column]
                    .iter()
                    .map(|v| if v.is_nan() { edges.len() + 1 } else { passed(v) })
                    .collect()
            }
            Self::Regions { partition, groups } => {
                let mut nodes = strata.to_vec();
                partition.descend(space, columns, strata, &mut nodes);
                nodes.into_iter().map(|leaf| groups[leaf]).collect()
            }
        }
    }
}
