//! What a fit is told of a cube's columns. It never sees a value or the edge of a bin.

/// A coarser dimension that is a function of another's members, as the month is of the day.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Level {
    /// For each of the finest members, its member here.
    pub of_member: Vec<u32>,
    pub members: usize,
}

/// How queries tend to treat a dimension.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DimensionKind {
    /// They group by its members, or name some.
    #[default]
    Category,
    /// They keep ranges of its members, or group by its levels.
    Number,
    /// As with a number, and they look at all else over it.
    Time,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DimensionLayout {
    pub name: String,
    pub kind: DimensionKind,
    pub levels: Vec<Level>,
    /// Whether no member is a bin of several values.
    pub single_valued: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MeasureLayout {
    /// The dimension whose column the measure is a function of.
    pub dimension: Option<usize>,
    /// Whether it only holds the squared deviations of another measure, which matter less than a sum.
    pub is_squares: bool,
}

/// A layout for each dimension and each measure.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CubeLayout {
    pub dimensions: Vec<DimensionLayout>,
    pub measures: Vec<MeasureLayout>,
}

impl CubeLayout {
    /// Categories without levels, and measures that are no dimensions.
    pub fn plain(names: impl IntoIterator<Item = String>, measures: usize) -> Self {
        let dimension = |name| DimensionLayout { name, single_valued: true, ..DimensionLayout::default() };
        Self {
            dimensions: names.into_iter().map(dimension).collect(),
            measures: vec![MeasureLayout::default(); measures],
        }
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.dimensions.iter().map(|dimension| dimension.name.clone()).collect()
    }
}
