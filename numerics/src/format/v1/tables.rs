//! Reads sparse tables, each against the margins that came before it.
//!
//! 1. A margin's *parent* lacks one of its dimensions. Unless an earlier margin holds it, it is coded first.
//! 2. The *faces* are the largest parts of the margin that earlier ones hold. The cells that may have facts
//!    are the parent's times the last dimension's members, less those that are empty in a face.
//! 3. Each of those gets its facts, often 0, and each that has facts gets its measures.
//!
//! Where those cells would be too many, and for tables that are no margins, the rows are listed instead.

use std::borrow::Cow;

use itertools::{Itertools, izip};

use super::context_mixer::{Contexts, Kind};
use super::decoder::Decoder;
use super::values::{Column, Groups};
use crate::Result;
use crate::base::error::require;
use crate::table::{Cells, Dims, GroupIds, Margin, maximal, take};

/// A margin is predicted if it has at most this many dimensions, and possible cells.
const WIDEST: usize = 16;
const MOST_POSSIBLE: usize = 1 << 21;
const MOST_FACES: usize = 12;
/// What a table costs to keep, in values.
const UPKEEP: usize = 64;

/// The margins coded so far.
pub(super) struct Tables {
    shape: Vec<usize>,
    measures: usize,
    known: Vec<(Dims, Margin)>,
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

    pub fn margin(&mut self, decoder: &mut Decoder) -> Result<Margin> {
        let dimensions = self.dimensions(decoder)?;
        self.margin_over(decoder, dimensions)
    }

    /// A table whose values predict nothing, and may be zero.
    pub fn factor(&self, decoder: &mut Decoder) -> Result<Margin> {
        let dimensions = self.dimensions(decoder)?;
        Ok(Margin { cells: self.listed(decoder, &dimensions)?, dimensions })
    }

    fn dimensions(&self, decoder: &mut Decoder) -> Result<Vec<usize>> {
        let width = decoder.length(UPKEEP)?;
        let dimensions: Vec<usize> =
            (0..width).map(|_| decoder.index(self.shape.len() as u64)).try_collect()?;
        require(width > 0 && dimensions.is_sorted_by(|a, b| a < b), "a table's dimensions are out of order")?;
        require(width == 1 || self.shape.len() <= 128, "its model has too many dimensions")?;
        decoder.spend(self.measures + 1, UPKEEP).map(|()| dimensions)
    }

    fn margin_over(&mut self, decoder: &mut Decoder, dimensions: Vec<usize>) -> Result<Margin> {
        let dims = dimensions.iter().all(|&d| d < 128).then(|| Dims::of(dimensions.iter().copied()));
        let predicted = match dims {
            Some(dims) if (2..=WIDEST).contains(&dims.len()) => self.predicted(decoder, dims)?,
            _ => None,
        };
        let cells = predicted.map_or_else(|| self.listed(decoder, &dimensions), Ok)?;
        require(cells.has_sound_counts(), "a margin's counts are out of range")?;
        let margin = Margin { dimensions, cells };
        self.known.extend(dims.map(|dims| (dims, margin.clone())));
        Ok(margin)
    }

    fn holder(&self, dims: Dims) -> Option<&Margin> {
        let holders = self.known.iter().filter(|(known, _)| known.covers(dims)).map(|(_, margin)| margin);
        holders.min_by_key(|margin| (margin.cells.len(), margin.dimensions.len()))
    }

    /// The margin, unless it is listed.
    fn predicted(&mut self, decoder: &mut Decoder, dims: Dims) -> Result<Option<Cells>> {
        decoder.spend(self.known.len(), 1)?;
        let is_known = |d: usize| self.holder(dims - Dims::one(d)).is_some();
        let last = dims.iter().min_by_key(|&d| (!is_known(d), self.shape[d])).expect("it has dimensions");
        let (parent, members) = (dims - Dims::one(last), self.shape[last]);
        if !decoder.choice() {
            return Ok(None);
        }
        if !is_known(last) {
            self.margin_over(decoder, parent.iter().collect())?;
        }

        let others = maximal(self.known.iter().map(|(known, _)| *known & dims).filter(|part| part.has(last)));
        let mut parts = vec![];
        for part in [parent].into_iter().chain(others).take(MOST_FACES) {
            let holder = self.holder(part).expect("a known margin holds it");
            decoder.spend(holder.cells.len(), part.len() + 2 * self.measures)?;
            parts.push(holder.part(&part.iter().collect_vec()));
        }
        decoder.spend(parts[0].cells.len(), members)?;
        require(parts[0].cells.len() * members <= MOST_POSSIBLE, "a margin has too many cells")?;
        let mut cells = possible_cells(&parts, dims, last, &self.shape);

        if !decoder.choice() {
            return Ok(None);
        }
        let mut faces = parts.iter().map(|part| Face::new(&cells, dims, part)).collect_vec();
        cells.facts = self.column(0, cells.len(), &faces, |cells| &cells.facts).read(decoder)?;
        let rows = (0..cells.len() as u32).filter(|&row| cells.facts[row as usize] != 0.0).collect_vec();
        decoder.spend(rows.len(), dims.len())?;
        faces.iter_mut().for_each(|face| face.rows.of_row = take(&face.rows.of_row, &rows));
        self.with_measures(decoder, cells.take(&rows), &faces).map(Some)
    }

    /// Each row has the first column in which it differs from the row before, and its members from there on.
    fn listed(&self, decoder: &mut Decoder, dimensions: &[usize]) -> Result<Cells> {
        let shape = dimensions.iter().map(|&d| self.shape[d]).collect_vec();
        let rows = decoder.length(shape.len() + 1)?;
        let mut codes = vec![Vec::with_capacity(rows); shape.len()];
        let (mut members, table) = (vec![0_u64; shape.len()], self.known.len() as u64);
        for row in 0..rows {
            let mut same = row > 0;
            for (column, codes) in codes.iter_mut().enumerate() {
                // A column starts again after a change further left, and the last one must change.
                let least = if same { members[column] + u64::from(column + 1 == shape.len()) } else { 0 };
                let (own, d) = (if same { members[column] + 1 } else { 0 }, dimensions[column] as u64);
                let left = |by: usize| column.checked_sub(by).map_or(0, |column| members[column]);
                let gaps = [table, d, u64::from(same)];
                let near = if shape.len() == 1 {
                    [&gaps[..]; 3]
                } else {
                    [&gaps, &[d, own, left(1)][..], &[d, own, left(2)]]
                };
                let step = decoder.number(Contexts::new(Kind::Member, near));
                let member = least.saturating_add(step);
                require(member < shape[column] as u64, "a member in its model is out of range")?;
                same &= member == members[column];
                members[column] = member;
                codes.push(member as u32);
            }
        }
        let facts = self.column(0, rows, &[], |cells| &cells.facts).read(decoder)?;
        self.with_measures(decoder, Cells { shape, codes, facts, values: vec![] }, &[])
    }

    fn with_measures(&self, decoder: &mut Decoder, mut cells: Cells, faces: &[Face]) -> Result<Cells> {
        decoder.spend(cells.len() + UPKEEP, 2 * self.measures)?;
        for m in 0..self.measures {
            let count = if decoder.choice() {
                cells.facts.clone()
            } else {
                let column = self.column(2 * m + 1, cells.len(), faces, |cells| cells.count(m));
                Column { weights: Some(&cells.facts), ..column }.read(decoder)?
            };
            let column = self.column(2 * m + 2, cells.len(), faces, |cells| cells.sum(m));
            let sum = Column { weights: Some(&count), ..column }.read(decoder)?;
            cells.push_measure(m, count, sum);
        }
        Ok(cells)
    }

    fn column<'a>(
        &self,
        column: usize,
        rows: usize,
        faces: &'a [Face],
        of: impl Fn(&Cells) -> &[f64],
    ) -> Column<'a> {
        let faces =
            faces.iter().map(|face| Groups { keys: &face.rows, totals: face.own.sum(of(face.cells)) });
        Column {
            place: [self.known.len() as u64, column as u64],
            rows,
            faces: faces.collect(),
            weights: None,
        }
    }
}

impl<'a> Face<'a> {
    fn new(cells: &Cells, dims: Dims, part: &'a Margin) -> Self {
        let [rows, own] = shared_keys(cells, part.dimensions.iter().map(|&d| dims.position(d)), &part.cells);
        Self { cells: &part.cells, rows, own }
    }
}

/// Ids on one scale for some columns of `cells`, and for all of `part`.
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
    let mut cells = Cells { shape, codes, facts: vec![1.0; rows], values: vec![] };
    for part in &faces[1..] {
        let face = Face::new(&cells, dims, part);
        let totals = face.own.sum(&face.cells.facts);
        izip!(&mut cells.facts, face.rows.of_row)
            .for_each(|(x, key)| *x *= f64::from(totals[key as usize] > 0.0));
    }
    cells.merged()
}
