//! A cube's *attributes*, which are what margins are over: its dimensions, and after them their levels.
//!
//! A margin has at most one attribute of each dimension. It also holds all that are coarser: its *closure*.

use std::borrow::Cow;

use itertools::{Itertools, izip};

use super::cells::Cells;
use super::dims::Dims;
use super::group_ids::take;
use super::layout::{CubeLayout, DimensionKind, DimensionLayout, MeasureLayout};
use super::request::Axis;
use super::tally::Tally;
use super::values::Value;
use crate::Result;
use crate::base::error::require;

/// A dimension of no more members gets no levels, since its margins are cheap at full detail.
const FEW_MEMBERS: usize = 32;
/// More rows are summed a chunk at a time, since a copy of a whole column would leave the cache.
const TALLIED_ROWS: usize = 1 << 18;

/// Where a measure's counts and sums are stored, and so how they are estimated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// In every margin, and in the model.
    Modelled,
    /// In the margin of this dimension, whose members' means are weighted by the facts. Other margins may have it.
    OfDimension(usize),
    /// In the margins where it is worth its bytes.
    Optional,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Schema {
    /// The number of members of each attribute.
    pub shape: Vec<usize>,
    /// For each dimension, its kind and whether it is single-valued.
    pub kinds: Vec<(DimensionKind, bool)>,
    /// Each level's dimension, and its member for each of that one's.
    pub levels: Vec<(usize, Vec<u32>)>,
    pub roles: Vec<Role>,
    /// For each attribute, the others that are functions of it. Empty without levels.
    coarser: Vec<Dims>,
}

impl Schema {
    /// Categories without levels, and modelled measures.
    pub fn plain(shape: &[usize], measures: usize) -> Self {
        Self::new(
            shape,
            vec![(DimensionKind::Category, true); shape.len()],
            vec![],
            vec![Role::Modelled; measures],
        )
    }

    /// With levels, the attributes must be fewer than [`Dims::CAPACITY`].
    pub fn new(
        shape: &[usize],
        kinds: Vec<(DimensionKind, bool)>,
        levels: Vec<(usize, Vec<u32>)>,
        roles: Vec<Role>,
    ) -> Self {
        let members =
            levels.iter().map(|(_, of_member)| of_member.iter().max().map_or(0, |&last| last as usize + 1));
        let shape = shape.iter().copied().chain(members).collect_vec();
        let mut schema = Self { shape, kinds, levels, roles, coarser: vec![] };
        let coarser = |fine: usize| {
            let fewer = schema
                .attributes(schema.dimension(fine))
                .filter(|&other| schema.shape[other] < schema.shape[fine]);
            Dims::of(fewer.filter(|&other| {
                other >= schema.width() && schema.is_constant(&schema.levels[other - schema.width()].1, fine)
            }))
        };
        if !schema.levels.is_empty() {
            schema.coarser = (0..schema.shape.len()).map(coarser).collect();
        }
        schema
    }

    /// Leaves out the levels that tell nothing new, and any that there is no room for.
    pub fn of(layout: &CubeLayout, cells: &Cells) -> Result<Self> {
        let (kinds, roles) = kinds_and_roles(layout, cells)?;
        let useful = |(d, dimension): (usize, &DimensionLayout)| {
            let levels = dimension
                .levels
                .iter()
                .filter(|_| cells.shape[d] > FEW_MEMBERS)
                .map(|level| by_first_member(&level.of_member));
            let levels = levels.filter(|(_, members)| (2..cells.shape[d]).contains(members)).unique();
            // Those of about 16 members are the most useful, and are the last to go.
            let levels = levels.sorted_by_key(|&(_, members)| members.ilog2().abs_diff(4));
            levels.enumerate().map(|(turn, (of_member, _))| (turn, d, of_member)).collect_vec()
        };
        let levels = layout.dimensions.iter().enumerate().flat_map(useful).sorted_by_key(|level| level.0);
        let levels = levels
            .take((Dims::CAPACITY - 1).saturating_sub(cells.shape.len()))
            .map(|(_, d, of_member)| (d, of_member));
        Ok(Self::new(&cells.shape, kinds, levels.collect(), roles))
    }

    /// The same attributes and roles, with the `added` cells' members. Their levels' members keep their numbers.
    pub fn extended(&self, layout: &CubeLayout, added: &Cells) -> Result<Self> {
        let (kinds, _) = kinds_and_roles(layout, added)?;
        let extend = |(&(d, ref known), &members): (&(usize, Vec<u32>), &usize)| {
            let given = layout.dimensions[d].levels.iter().map(|level| by_first_member(&level.of_member).0);
            // Of levels that were one so far, the finest goes on. If the layout lacks it, each new member is its own.
            let same = given
                .filter(|of_member| of_member.starts_with(known))
                .max_by_key(|of_member| of_member.iter().max().copied());
            (
                d,
                same.unwrap_or_else(|| {
                    known.iter().copied().chain(members as u32..).take(added.shape[d]).collect()
                }),
            )
        };
        let levels = izip!(&self.levels, &self.shape[self.width()..]).map(extend).collect();
        Ok(Self::new(&added.shape, kinds, levels, self.roles.clone()))
    }

    /// Whether it has no levels, and only modelled measures. An answer is then all exact, or all estimated.
    pub fn is_flat(&self) -> bool {
        self.levels.is_empty() && self.roles.iter().all(|&role| role == Role::Modelled)
    }

    /// The number of dimensions.
    pub fn width(&self) -> usize {
        self.kinds.len()
    }

    pub fn dimension(&self, attribute: usize) -> usize {
        self.level(attribute).map_or(attribute, |level| level.0)
    }

    fn level(&self, attribute: usize) -> Option<&(usize, Vec<u32>)> {
        self.levels.get(attribute.checked_sub(self.width())?)
    }

    pub fn kind(&self, attribute: usize) -> DimensionKind {
        self.kinds[self.dimension(attribute)].0
    }

    /// The dimension itself, and its levels.
    pub fn attributes(&self, dimension: usize) -> impl Iterator<Item = usize> + Clone {
        let levels = izip!(self.width().., &self.levels).filter(move |(_, level)| level.0 == dimension);
        [dimension].into_iter().chain(levels.map(|(attribute, _)| attribute))
    }

    pub fn dimensions(&self, attributes: Dims) -> Dims {
        Dims::of(attributes.iter().map(|attribute| self.dimension(attribute)))
    }

    /// The other attributes that are functions of one of these.
    pub fn coarser(&self, attributes: Dims) -> Dims {
        if self.coarser.is_empty() {
            Dims::NONE
        } else {
            Dims::union(attributes.iter().filter_map(|a| self.coarser.get(a).copied()))
        }
    }

    pub fn closure(&self, attributes: Dims) -> Dims {
        attributes | self.coarser(attributes)
    }

    /// The fewest attributes that have the same closure.
    pub fn finest(&self, attributes: Dims) -> Dims {
        attributes - self.coarser(attributes)
    }

    /// The measures that the model has. It numbers them from 0.
    pub fn modelled(&self) -> Vec<usize> {
        self.roles.iter().positions(|&role| role == Role::Modelled).collect()
    }

    /// The dimension whose members each have one value of the measure, so that their facts give its sums exactly.
    pub fn determined_by(&self, measure: usize) -> Option<usize> {
        if let Role::OfDimension(d) = self.roles[measure] { self.kinds[d].1.then_some(d) } else { None }
    }

    /// The attribute's member for each of its dimension's.
    pub fn of_member(&self, attribute: usize) -> Cow<'_, [u32]> {
        self.level(attribute)
            .map_or_else(|| (0..self.shape[attribute] as u32).collect(), |level| Cow::from(&level.1))
    }

    /// Given a label for each of a dimension's members, that of each of an attribute's. It is any of its members'.
    pub fn lift(&self, labels: &[u32], attribute: usize) -> Vec<u32> {
        let Some((_, of_member)) = self.level(attribute) else { return labels.to_vec() };
        let mut lifted = vec![0; self.shape[attribute]];
        izip!(of_member, labels).for_each(|(&member, &label)| lifted[member as usize] = label);
        lifted
    }

    /// Whether the labels of a dimension's members are a function of the attribute.
    pub fn is_constant(&self, labels: &[u32], attribute: usize) -> bool {
        self.level(attribute).is_none_or(|(_, of_member)| {
            let lifted = self.lift(labels, attribute);
            izip!(of_member, labels).all(|(&member, &label)| lifted[member as usize] == label)
        })
    }

    /// The attributes that tell the axis's classes apart.
    pub fn refining(&self, axis: &Axis) -> Vec<usize> {
        self.attributes(axis.dimension)
            .filter(|&attribute| self.is_constant(&axis.class_of, attribute))
            .collect()
    }

    /// The axis whose classes are the attribute's members.
    pub fn axis(&self, attribute: usize) -> Axis {
        let class_of = self.of_member(attribute).into_owned();
        Axis { dimension: self.dimension(attribute), class_of, classes: self.shape[attribute] }
    }

    /// The same axis, over an attribute that refines it.
    pub fn axis_over(&self, axis: &Axis, attribute: usize) -> Axis {
        Axis { dimension: attribute, class_of: self.lift(&axis.class_of, attribute), classes: axis.classes }
    }

    /// Which of a table's `own` attributes the `wanted` one is a function of, and the function unless they are one.
    pub fn source(&self, own: &[usize], wanted: usize) -> (usize, Option<Vec<u32>>) {
        if let Some(column) = own.iter().position(|&attribute| attribute == wanted) {
            return (column, None);
        }
        let column =
            own.iter().position(|&a| self.coarser(Dims::one(a)).has(wanted)).expect("it is in their closure");
        (column, Some(self.lift(&self.of_member(wanted), own[column])))
    }

    /// Each row's member of an attribute in the closure of the table's `own`.
    pub fn column<'a>(&self, cells: &'a Cells, own: &[usize], wanted: usize) -> Cow<'a, [u32]> {
        match self.source(own, wanted) {
            (column, None) => Cow::from(&cells.codes[column]),
            (column, Some(map)) => take(&map, &cells.codes[column]).into(),
        }
    }

    /// What counts such a [`margin`](Self::margin).
    pub fn tally(&self, cells: &Cells, own: &[usize], wanted: &[usize], values: &[Value]) -> Tally {
        let axis = |&attribute: &usize| match self.source(own, attribute) {
            (column, None) => Axis::whole(column, self.shape[attribute]),
            (dimension, Some(class_of)) => Axis { dimension, class_of, classes: self.shape[attribute] },
        };
        let values = values.iter().copied().filter(|&value| cells.column(value).is_some());
        Tally { axes: wanted.iter().map(axis).collect(), values: values.collect() }
    }

    /// The margin over the `wanted` attributes of a table over its `own`, with those of the `values` that it has.
    pub fn margin(&self, cells: &Cells, own: &[usize], wanted: &[usize], values: &[Value]) -> Cells {
        if cells.len() > TALLIED_ROWS
            && let tally = self.tally(cells, own, wanted, values)
            && tally.is_dense()
        {
            return tally.finish(tally.count(cells));
        }
        let columns = wanted.iter().map(|&attribute| self.column(cells, own, attribute)).collect_vec();
        cells.grouped(
            &izip!(&columns, wanted).map(|(codes, &a)| (&codes[..], self.shape[a])).collect_vec(),
            values,
        )
    }
}

/// A level's members numbered in the order in which they first occur, which later members cannot change.
fn by_first_member(of_member: &[u32]) -> (Vec<u32>, usize) {
    let mut numbers = rustc_hash::FxHashMap::default();
    let number = |member: &u32| {
        let next = numbers.len() as u32;
        *numbers.entry(*member).or_insert(next)
    };
    (of_member.iter().map(number).collect(), numbers.len())
}

type KindsAndRoles = (Vec<(DimensionKind, bool)>, Vec<Role>);

fn kinds_and_roles(layout: &CubeLayout, cells: &Cells) -> Result<KindsAndRoles> {
    let CubeLayout { dimensions, measures } = layout;
    let maps_all = |(dimension, &members): (&DimensionLayout, &usize)| {
        dimension.levels.iter().all(|level| level.of_member.len() == members)
    };
    let suits = (dimensions.len(), measures.len()) == (cells.shape.len(), cells.measures())
        && izip!(dimensions, &cells.shape).all(maps_all)
        && measures.iter().filter_map(|measure| measure.dimension).all(|d| d < dimensions.len());
    require(suits, "the layout does not describe the cells' dimensions and measures")?;
    let role = |measure: &MeasureLayout| match measure.dimension {
        Some(d) => Role::OfDimension(d),
        None if measure.is_squares => Role::Optional,
        None => Role::Modelled,
    };
    Ok((dimensions.iter().map(|d| (d.kind, d.single_valued)).collect(), measures.iter().map(role).collect()))
}
