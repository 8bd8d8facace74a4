//! Codes sparse tables, each against the margins that came before it.
//!
//! 1. A margin's *parent* lacks one of its dimensions. Unless an earlier margin holds it, it is coded first.
//! 2. The *faces* are the largest parts of the margin that earlier ones hold. The cells that may have facts
//!    are the parent's times the last dimension's members, less those that are empty in a face.
//! 3. Each of those gets its facts, often 0, and each that has facts gets its measures.
//!
//! Where those cells would be too many, and for tables that are no margins, the rows are listed instead.

use std::borrow::Cow;
use std::sync::Arc;

use itertools::{Itertools, izip};

use super::coder::{Coder, require};
use super::context_mixer::{Contexts, Kind};
use super::values::{Column, Groups, units};
use crate::Result;
use crate::table::{Cells, Dims, GroupIds, Margin, Measure, maximal, take};

/// A margin is predicted if it has at most this many dimensions, and possible cells in all and for each row.
const WIDEST: usize = 16;
pub(crate) const MOST_POSSIBLE: usize = 1 << 21;
const POSSIBLE_PER_ROW: usize = 256;
const MOST_FACES: usize = 12;
/// What a table costs to keep, in values.
const UPKEEP: usize = 64;

/// The margins coded so far.
#[derive(Clone)]
pub(super) struct Tables {
    shape: Vec<usize>,
    measures: usize,
    known: Vec<(Dims, Arc<Margin>)>,
}

/// A known face, with the keys of the margin's rows and of its own.
struct Face<'a> {
    cells: &'a Cells,
    rows: GroupIds,
    own: GroupIds,
}

impl Tables {
    pub fn new(shape: &[usize], measures: usize) -> Self {
        Self { shape: shape.to_vec(), measures, known: vec![] }
    }

    pub fn margin(&mut self, coder: &mut Coder, margin: Option<&Margin>) -> Result<Margin> {
        let dimensions = self.dimensions(coder, margin)?;
        self.margin_over(coder, dimensions, margin)
    }

    /// A table whose values predict nothing, and may be zero.
    pub fn factor(&self, coder: &mut Coder, factor: Option<&Margin>) -> Result<Margin> {
        let dimensions = self.dimensions(coder, factor)?;
        let cells = self.listed(coder, &dimensions, factor.map(|factor| &factor.cells))?;
        Ok(Margin { dimensions, cells })
    }

    fn dimensions(&self, coder: &mut Coder, table: Option<&Margin>) -> Result<Vec<usize>> {
        let given = table.map_or(&[][..], |table| &table.dimensions);
        let width = coder.length(given.len(), UPKEEP)?;
        let dimension = |column| coder.index(given.get(column).copied().unwrap_or(0), self.shape.len());
        let dimensions: Vec<usize> = (0..width).map(dimension).try_collect()?;
        require(width > 0 && dimensions.is_sorted_by(|a, b| a < b), "a table's dimensions are out of order")?;
        coder.spend(self.measures + 1, UPKEEP).map(|()| dimensions)
    }

    fn margin_over(
        &mut self,
        coder: &mut Coder,
        dimensions: Vec<usize>,
        given: Option<&Margin>,
    ) -> Result<Margin> {
        let dims =
            dimensions.iter().all(|&d| d < Dims::CAPACITY).then(|| Dims::of(dimensions.iter().copied()));
        let predicted = match dims {
            Some(dims) if (2..=WIDEST).contains(&dims.len()) => self.predicted(coder, dims, given)?,
            _ => None,
        };
        let cells = match predicted {
            Some(cells) => cells,
            None => self.listed(coder, &dimensions, given.map(|margin| &margin.cells))?,
        };
        let counts = cells.measures.iter().flat_map(|measure| &measure.count);
        let sound = cells.facts.iter().all(|&x| x > 0.0) && counts.into_iter().all(|&x| x >= 0.0);
        require(
            sound && !cells.is_empty() && cells.total().is_finite(),
            "a margin's counts are out of range",
        )?;
        let margin = Margin { dimensions, cells };
        self.known.extend(dims.map(|dims| (dims, Arc::new(margin.clone()))));
        Ok(margin)
    }

    fn holder(&self, dims: Dims) -> Option<&Margin> {
        let holders = self.known.iter().filter(|(known, _)| known.covers(dims));
        holders
            .map(|(_, margin)| &**margin)
            .min_by_key(|margin| (margin.cells.len(), margin.dimensions.len()))
    }

    /// The margin, unless it is to be listed.
    fn predicted(&mut self, coder: &mut Coder, dims: Dims, given: Option<&Margin>) -> Result<Option<Cells>> {
        coder.spend(self.known.len(), 1)?;
        let is_known = |d: usize| self.holder(dims - Dims::one(d)).is_some();
        let last = dims.iter().min_by_key(|&d| (!is_known(d), self.shape[d])).expect("it has dimensions");
        let (parent, members) = (dims - Dims::one(last), self.shape[last]);
        let small = |margin: &&Margin| margin.cells.len() <= MOST_POSSIBLE;
        let given_parent = given.filter(small).map(|margin| margin.part(&parent.iter().collect_vec()));
        let worth_it = given.zip(given_parent.as_ref()).is_some_and(|(margin, parent)| {
            parent.cells.len().saturating_mul(members)
                <= MOST_POSSIBLE.min(POSSIBLE_PER_ROW * margin.cells.len())
        });
        if !coder.choice(worth_it) {
            return Ok(None);
        }
        if !is_known(last) {
            let scaffold =
                given_parent.zip(given).map(|(parent, child)| scaffold(parent.into_owned(), child));
            self.margin_over(coder, parent.iter().collect(), scaffold.as_ref())?;
        }

        let others = maximal(self.known.iter().map(|(known, _)| *known & dims).filter(|part| part.has(last)));
        let mut parts = vec![];
        for part in [parent].into_iter().chain(others).take(MOST_FACES) {
            let holder = self.holder(part).expect("a known margin holds it");
            coder.spend(holder.cells.len(), part.len() + 2 * self.measures)?;
            parts.push(holder.part(&part.iter().collect_vec()));
        }
        coder.spend(parts[0].cells.len(), members)?;
        require(parts[0].cells.len() * members <= MOST_POSSIBLE, "a margin has too many cells")?;
        let mut cells = possible_cells(&parts, dims, last, &self.shape);

        // Margins that contradict each other are stored too, by listing.
        let given = given.map(|margin| &margin.cells);
        let facts = given.and_then(|given| {
            let [possible, own] = shared_keys(&cells, 0..dims.len(), given);
            let facts = take(&own.sum(&given.facts), &possible.of_row);
            facts.iter().filter(|&&x| x > 0.0).eq(&given.facts).then_some(facts)
        });
        if !coder.choice(facts.is_some()) {
            return Ok(None);
        }
        let mut faces = parts.iter().map(|part| Face::new(&cells, dims, part)).collect_vec();
        cells.facts =
            self.column(0, cells.len(), &faces, |cells| &cells.facts).code(coder, facts.as_deref())?;
        let rows = (0..cells.len() as u32).filter(|&row| cells.facts[row as usize] != 0.0).collect_vec();
        coder.spend(rows.len(), dims.len())?;
        faces.iter_mut().for_each(|face| face.rows.of_row = take(&face.rows.of_row, &rows));
        self.with_measures(coder, cells.take(&rows), &faces, given).map(Some)
    }

    /// Each row has the first column in which it differs from the row before, and its members from there on.
    fn listed(&self, coder: &mut Coder, dimensions: &[usize], given: Option<&Cells>) -> Result<Cells> {
        let shape = dimensions.iter().map(|&d| self.shape[d]).collect_vec();
        let rows = coder.length(given.map_or(0, Cells::len), shape.len() + 1)?;
        let mut codes = vec![Vec::with_capacity(rows); shape.len()];
        let (mut members, table) = (vec![0; shape.len()], self.known.len());
        for row in 0..rows {
            let mut same = row > 0;
            for (column, codes) in codes.iter_mut().enumerate() {
                let member = given.map_or(0, |given| given.codes[column][row].into());
                // A column starts again after a change further left, and the last one must change.
                let least =
                    if same { members[column] as u64 + u64::from(column + 1 == shape.len()) } else { 0 };
                let (own, d) = (if same { members[column] + 1 } else { 0 }, dimensions[column]);
                let left = |by: usize| column.checked_sub(by).map_or(0, |column| members[column]);
                let gaps = [table, d, usize::from(same)];
                let near = if shape.len() == 1 {
                    [&gaps[..]; 3]
                } else {
                    [&gaps, &[d, own, left(1)][..], &[d, own, left(2)]]
                };
                let step = coder.number(Contexts::new(Kind::Member, near), u64::wrapping_sub(member, least));
                let member = least.saturating_add(step);
                require(member < shape[column] as u64, "a member in its model is out of range")?;
                same &= member == members[column] as u64;
                members[column] = member as usize;
                codes.push(member as u32);
            }
        }
        let facts = self
            .column(0, rows, &[], |cells| &cells.facts)
            .code(coder, given.map(|cells| &cells.facts[..]))?;
        self.with_measures(coder, Cells { shape, codes, facts, measures: vec![] }, &[], given)
    }

    fn with_measures(
        &self,
        coder: &mut Coder,
        mut cells: Cells,
        faces: &[Face],
        given: Option<&Cells>,
    ) -> Result<Cells> {
        coder.spend(cells.len() + UPKEEP, 2 * self.measures)?;
        for m in 0..self.measures {
            let given = given.map(|cells| &cells.measures[m]);
            let count = if coder.choice(given.is_some_and(|measure| measure.count == cells.facts)) {
                cells.facts.clone()
            } else {
                let column = self.column(2 * m + 1, cells.len(), faces, |cells| &cells.measures[m].count);
                Column { weights: Some(&cells.facts), ..column }
                    .code(coder, given.map(|given| &given.count[..]))?
            };
            let column = self.column(2 * m + 2, cells.len(), faces, |cells| &cells.measures[m].sum);
            let sum =
                Column { weights: Some(&count), ..column }.code(coder, given.map(|given| &given.sum[..]))?;
            cells.measures.push(Measure { count, sum });
        }
        Ok(cells)
    }

    fn column<'a>(
        &self,
        column: usize,
        rows: usize,
        faces: &'a [Face],
        of: impl Fn(&Cells) -> &Vec<f64>,
    ) -> Column<'a> {
        let faces =
            faces.iter().map(|face| Groups { keys: &face.rows, totals: face.own.sum(of(face.cells)) });
        Column { place: [self.known.len(), column], rows, faces: faces.collect(), weights: None }
    }
}

impl<'a> Face<'a> {
    fn new(cells: &Cells, dims: Dims, part: &'a Margin) -> Self {
        let [rows, own] = shared_keys(cells, part.dimensions.iter().map(|&d| dims.position(d)), &part.cells);
        Self { cells: &part.cells, rows, own }
    }
}

/// A parent that is coded only to predict its `child`, without the bits that would predict nothing.
fn scaffold(mut parent: Margin, child: &Margin) -> Margin {
    let round =
        |sums: &mut [f64], units: f64| sums.iter_mut().for_each(|x| *x = (*x * units).round() / units);
    units(&child.cells.facts).inspect(|&units| round(&mut parent.cells.facts, units));
    for (sums, values) in izip!(&mut parent.cells.measures, &child.cells.measures) {
        for (sums, values) in [(&mut sums.count, &values.count), (&mut sums.sum, &values.sum)] {
            match units(values) {
                Some(units) => round(sums, units),
                None => sums.fill(0.0),
            }
        }
    }
    parent
}

/// GroupIds on one scale for some columns of `cells`, and for all of `part`.
fn shared_keys(cells: &Cells, columns: impl Iterator<Item = usize>, part: &Cells) -> [GroupIds; 2] {
    GroupIds::shared((cells.len(), &cells.columns(columns)), (part.len(), &part.columns(0..part.shape.len())))
}

/// The cells over `dims` that no face rules out, in order. The first face lacks only the `last` dimension.
fn possible_cells(faces: &[Cow<Margin>], dims: Dims, last: usize, shape: &[usize]) -> Cells {
    let (parent, members) = (&faces[0].cells, shape[last]);
    let rows = parent.len() * members;
    let repeated =
        |codes: &Vec<u32>| codes.iter().flat_map(|&code| std::iter::repeat_n(code, members)).collect();
    let mut codes: Vec<Vec<u32>> = parent.codes.iter().map(repeated).collect();
    codes.insert(dims.position(last), (0..members as u32).cycle().take(rows).collect());
    let shape = dims.iter().map(|d| shape[d]).collect();
    let mut cells = Cells { shape, codes, facts: vec![1.0; rows], measures: vec![] };
    for part in &faces[1..] {
        let face = Face::new(&cells, dims, part);
        let totals = face.own.sum(&face.cells.facts);
        izip!(&mut cells.facts, face.rows.of_row)
            .for_each(|(x, key)| *x *= f64::from(totals[key as usize] > 0.0));
    }
    cells.merged()
}
