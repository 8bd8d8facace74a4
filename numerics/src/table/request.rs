use serde::{Deserialize, Serialize};

use super::values::Value;

/// How a request looks at one dimension: which members it keeps, and which it tells apart.
///
/// `GROUP BY d` gives each member a class of its own, `WHERE d > 3` puts the kept members in one
/// class, and `GROUP BY d / 10` lies between the two.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Axis {
    pub dimension: usize,
    /// Each member's class, below `classes`, or [`Axis::EXCLUDED`].
    pub class_of: Vec<u32>,
    pub classes: usize,
}

impl Axis {
    pub const EXCLUDED: u32 = u32::MAX;

    /// Keeps all members, and tells them all apart.
    pub fn whole(dimension: usize, members: usize) -> Self {
        Self { dimension, class_of: (0..members as u32).collect(), classes: members }
    }

    /// Keeps only some classes, and numbers them from 0.
    pub(crate) fn narrow(&mut self, classes: std::ops::Range<usize>) {
        for class in &mut self.class_of {
            *class = if classes.contains(&(*class as usize)) {
                *class - classes.start as u32
            } else {
                Self::EXCLUDED
            };
        }
        self.classes = classes.len();
    }

    /// The kept members, each with its class.
    pub fn kept(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        let members = self.class_of.iter().enumerate();
        members.filter(|&(_, &class)| class != Self::EXCLUDED).map(|(m, &class)| (m, class as usize))
    }
}

/// A marginal to compute. Dimensions without an axis are summed out.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Request {
    /// At most one per dimension, in the order of the answer's columns.
    pub axes: Vec<Axis>,
    /// The measures to estimate beside the facts.
    pub measures: Vec<usize>,
    /// The measures whose minimum and maximum are wanted. Those are never estimated, so the request must be exact.
    pub extremes: Vec<usize>,
    /// Rows with fewer facts than this may be left out. Rows with none always are.
    pub floor: f64,
}

impl Request {
    /// The facts of the whole margin over `dimensions`, of a cube with `shape` members.
    pub fn margin(shape: &[usize], dimensions: &[usize]) -> Self {
        let axes = dimensions.iter().map(|&d| Axis::whole(d, shape[d])).collect();
        Self { axes, ..Self::default() }
    }

    /// The facts of all the cells.
    pub(crate) fn whole(shape: &[usize]) -> Self {
        Self::margin(shape, &Vec::from_iter(0..shape.len()))
    }

    pub fn with_measures(mut self, measures: impl IntoIterator<Item = usize>) -> Self {
        self.measures = measures.into_iter().collect();
        self
    }

    /// The value columns of the answer, in order.
    pub fn values(&self) -> Vec<Value> {
        [Value::totals(self.measures.iter().copied()), Value::extremes(self.extremes.iter().copied())]
            .concat()
    }

    pub fn dimensions(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.dimension).collect()
    }

    /// The class counts, which are the answer's shape.
    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.classes).collect()
    }

    /// How many class combinations the request tells apart.
    pub fn combinations(&self) -> f64 {
        self.axes.iter().map(|axis| axis.classes as f64).product()
    }
}
