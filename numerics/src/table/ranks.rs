use super::group_ids::{CodeColumn, GroupIds};

/// [`GroupIds`] without gaps.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ranks {
    pub of_row: Vec<u32>,
    pub distinct: usize,
}

impl Ranks {
    pub fn new<'a>(rows: usize, columns: impl IntoIterator<Item = CodeColumn<'a>>) -> Self {
        let GroupIds { of_row, bound } = GroupIds::ranked(rows, columns);
        Self { of_row, distinct: bound }
    }

    pub fn pick(&self, values: &[u32]) -> Vec<u32> {
        GroupIds { of_row: self.of_row.clone(), bound: self.distinct }.pick(values)
    }
}
