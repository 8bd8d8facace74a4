//! A cube's exact margins, each decoded when it is first needed.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;

use super::cells::{Cells, select};
use super::dims::{Dims, maximal};
use super::margin::Margin;
use super::request::Request;
use super::values::Value;
use crate::Result;
use crate::base::error::require;
use crate::base::lazy::cached;

/// Gives the cells of an entry that came from a file. It may read the entries before it.
pub(crate) type Decode = fn(&MarginSet, &Entry) -> Result<Cells>;

/// What is known of a margin without its cells.
#[derive(Debug, Default)]
pub(crate) struct Entry {
    /// Its position in the set.
    pub place: usize,
    /// In increasing order.
    pub dimensions: Vec<usize>,
    pub rows: usize,
    pub values: Vec<Value>,
    /// Whether it is only there to predict a later margin in the file. No query sees it then.
    pub is_scaffold: bool,
    pub decoded: OnceLock<Margin>,
    /// Its bytes in the file, which depend on the entries before it.
    pub encoded: OnceLock<Vec<u8>>,
    pub decode: Option<Decode>,
}

impl Entry {
    pub fn describing(margin: &Margin) -> Self {
        let values = margin.cells.values.iter().map(|column| column.value).collect();
        Self { dimensions: margin.dimensions.clone(), rows: margin.cells.len(), values, ..Self::default() }
    }

    pub fn dims(&self) -> Dims {
        Dims::of(self.dimensions.iter().copied())
    }

    pub fn covers(&self, dimensions: &[usize]) -> bool {
        dimensions.iter().all(|dimension| self.dimensions.contains(dimension))
    }
}

/// Margins in the order of the file. A set only grows, and its clones share their entries.
#[derive(Debug, Clone)]
pub(crate) struct MarginSet {
    /// The number of members of each of the cube's dimensions.
    pub shape: Vec<usize>,
    pub entries: Vec<Arc<Entry>>,
}

impl MarginSet {
    pub fn new(shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), entries: vec![] }
    }

    pub fn push(&mut self, margin: Margin, is_scaffold: bool) {
        let entry = Entry { place: self.entries.len(), is_scaffold, ..Entry::describing(&margin) };
        self.entries.push(Arc::new(Entry { decoded: margin.into(), ..entry }));
    }

    /// Checks what queries rely on in a set that came from a file.
    pub fn validate(&self) -> Result<()> {
        let held = self.iter().flat_map(|entry| &entry.dimensions).unique().count();
        require(held == self.shape.len(), "its model lacks a dimension's margin")?;
        let narrow = self.entries.iter().all(|entry| entry.dimensions.len() == 1);
        require(narrow || self.shape.len() <= Dims::CAPACITY, "its model has too many dimensions")
    }

    /// The margins that queries may use.
    pub fn iter(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.iter().map(Arc::as_ref).filter(|entry| !entry.is_scaffold)
    }

    pub fn dims(&self) -> impl Iterator<Item = Dims> {
        self.iter().map(Entry::dims)
    }

    pub fn read<'a>(&self, entry: &'a Entry) -> Result<&'a Margin> {
        cached(&entry.decoded, || {
            let decode = entry.decode.expect("an entry has its cells, or came from a file");
            Ok(Margin { dimensions: entry.dimensions.clone(), cells: decode(self, entry)? })
        })
    }

    /// The smallest of the margins that have all of `dimensions`.
    pub fn smallest(&self, dimensions: &[usize]) -> Option<&Entry> {
        self.iter().filter(|entry| entry.covers(dimensions)).min_by_key(|entry| entry.rows)
    }

    /// The margin over `dimensions`, which are in increasing order and lie in a stored one.
    pub fn part(&self, dimensions: &[usize]) -> Result<Cow<'_, Margin>> {
        Ok(self.read(self.smallest(dimensions).expect("a margin has the dimensions"))?.part(dimensions))
    }

    /// Whether each row of an estimate has facts in every margin, other than the parts that it is known to `respect`.
    pub fn possible(&self, request: &Request, codes: &[Vec<u32>], respect: &[Dims]) -> Result<Vec<bool>> {
        let mut possible = vec![true; codes.first().map_or(0, Vec::len)];
        let wide = self.iter().filter(|entry| entry.dimensions.len() > 1);
        let parts =
            wide.map(|entry| entry.dims() & Dims::of(request.dimensions())).filter(|part| part.len() > 1);
        for part in maximal(parts).into_iter().filter(|part| !respect.contains(part)) {
            let holder = self.smallest(&part.iter().collect_vec()).expect("it is part of one");
            self.read(holder)?.rule_out(&request.axes, codes, &mut possible);
        }
        Ok(possible)
    }

    /// An estimate without the rows that are not [possible](Self::possible).
    pub fn without_impossible(&self, request: &Request, estimate: Cells, respect: &[Dims]) -> Result<Cells> {
        let possible = self.possible(request, &estimate.codes, respect)?;
        if !possible.contains(&false) {
            return Ok(estimate);
        }
        Ok(estimate.take(&select(0..estimate.len() as u32, |row| possible[row as usize])))
    }

    /// The `expected` facts of some of the cube's cells, with 0 for those that are not [possible](Self::possible).
    pub fn zero_impossible(
        &self,
        codes: &[Vec<u32>],
        expected: Vec<f64>,
        respect: &[Dims],
    ) -> Result<Vec<f64>> {
        let request = Request::margin(&self.shape, &Vec::from_iter(0..self.shape.len()));
        let cells = expected.into_iter().zip(self.possible(&request, codes, respect)?);
        Ok(cells.map(|(facts, possible)| if possible { facts } else { 0.0 }).collect())
    }
}
