//! A cube's exact margins, each decoded when it is first needed.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use itertools::{Itertools, izip};

use super::cells::{Cells, select};
use super::dims::{Dims, maximal};
use super::group_ids::{GroupIds, sum_by, take};
use super::margin::Margin;
use super::request::{Axis, Request};
use super::schema::{Role, Schema};
use super::values::Value;
use crate::base::error::require;
use crate::base::lazy::cached;
use crate::{Error, Result};

/// Gives the cells of an entry that came from a file. It may read the entries before it.
pub(crate) type Decode = fn(&MarginSet, &Entry) -> Result<Cells>;

/// What is known of a margin without its cells.
#[derive(Debug, Default)]
pub(crate) struct Entry {
    /// Its position in the set.
    pub place: usize,
    /// Its attributes, in increasing order.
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

    pub fn has(&self, values: &[Value]) -> bool {
        values.iter().all(|value| self.values.contains(value))
    }

    /// Its column that is one of the attributes.
    fn column_among(&self, attributes: &[usize]) -> Option<usize> {
        self.dimensions.iter().position(|own| attributes.contains(own))
    }
}

/// Margins in the order of the file. A set only grows, and its clones share their entries.
#[derive(Debug, Clone)]
pub(crate) struct MarginSet {
    pub schema: Arc<Schema>,
    pub entries: Vec<Arc<Entry>>,
}

impl MarginSet {
    pub fn new(schema: impl Into<Arc<Schema>>) -> Self {
        Self { schema: schema.into(), entries: vec![] }
    }

    /// The number of members of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.schema.shape[..self.schema.width()]
    }

    pub fn push(&mut self, margin: Margin, is_scaffold: bool) {
        let entry = Entry { place: self.entries.len(), is_scaffold, ..Entry::describing(&margin) };
        self.entries.push(Arc::new(Entry { decoded: margin.into(), ..entry }));
    }

    /// Checks what queries rely on in a set that came from a file.
    pub fn validate(&self) -> Result<()> {
        let (schema, modelled) = (&self.schema, Value::totals(self.schema.modelled()));
        let held = self.iter().filter(|entry| entry.has(&modelled)).flat_map(|entry| &entry.dimensions);
        require(
            held.filter(|&&d| d < schema.width()).unique().count() == schema.width(),
            "its model lacks a dimension's margin",
        )?;
        for (measure, role) in schema.roles.iter().enumerate() {
            let own = if let Role::OfDimension(d) = *role { vec![d] } else { vec![] };
            let holds = |entry: &Entry| {
                entry.has(&Value::totals([measure])) && own.iter().all(|d| entry.dimensions.contains(d))
            };
            require(self.iter().any(holds), "its model lacks a measure's margin")?;
        }
        let is_sound =
            |entry: &Arc<Entry>| entry.dimensions.iter().map(|&a| schema.dimension(a)).all_unique();
        let narrow = self.entries.iter().all(|entry| entry.dimensions.len() == 1);
        require(
            (narrow || schema.width() <= Dims::CAPACITY) && self.entries.iter().all(is_sound),
            "its model has too many dimensions",
        )
    }

    /// The margins that queries may use.
    pub fn iter(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.iter().map(Arc::as_ref).filter(|entry| !entry.is_scaffold)
    }

    /// The attributes that each margin holds.
    pub fn closures(&self) -> impl Iterator<Item = Dims> {
        self.iter().map(|entry| self.schema.closure(entry.dims()))
    }

    pub fn read<'a>(&self, entry: &'a Entry) -> Result<&'a Margin> {
        cached(&entry.decoded, || {
            let decode = entry.decode.expect("an entry has its cells, or came from a file");
            Ok(Margin { dimensions: entry.dimensions.clone(), cells: decode(self, entry)? })
        })
    }

    /// The smallest of the margins that hold the attributes and have the values.
    pub fn holder(&self, attributes: Dims, values: &[Value]) -> Option<&Entry> {
        let holders = self
            .iter()
            .filter(|entry| self.schema.closure(entry.dims()).covers(attributes) && entry.has(values));
        holders.min_by_key(|entry| entry.rows)
    }

    /// The margin over some attributes that an entry holds.
    pub fn part(&self, entry: &Entry, attributes: Dims, values: &[Value]) -> Result<Cells> {
        Ok(self.schema.margin(
            &self.read(entry)?.cells,
            &entry.dimensions,
            &attributes.iter().collect_vec(),
            values,
        ))
    }

    /// One dimension's margin, with values that the set is known to have for it.
    pub fn one_way(&self, dimension: usize, values: &[Value]) -> Result<Cells> {
        let holders = self.iter().filter(|entry| entry.dimensions.contains(&dimension) && entry.has(values));
        let entry = holders.min_by_key(|entry| entry.rows).expect("the set is valid");
        Ok(self.schema.margin(&self.read(entry)?.cells, &entry.dimensions, &[dimension], values))
    }

    /// For each member of a dimension, a measure's count and its sum per fact.
    pub fn rates(&self, dimension: usize, measure: usize) -> Result<[Vec<f64>; 2]> {
        let cells = self.one_way(dimension, &Value::totals([measure]))?;
        let rates =
            |totals: &[f64]| izip!(totals, &cells.facts).map(|(total, facts)| total / facts).collect_vec();
        Ok([cells.count(measure), cells.sum(measure)]
            .map(|totals| sum_by(&cells.codes[0], cells.shape[0], &rates(totals))))
    }

    /// The margins that tell all of a request's classes apart, smallest first.
    pub fn refining(&self, request: &Request) -> Vec<&Entry> {
        let attributes = request.axes.iter().map(|axis| self.schema.refining(axis)).collect_vec();
        let refines =
            |entry: &&Entry| attributes.iter().all(|attributes| entry.column_among(attributes).is_some());
        self.iter().filter(refines).sorted_by_key(|entry| entry.rows).collect()
    }

    /// Whether a margin that refines a request gives a value exactly.
    pub fn knows(&self, entry: &Entry, value: Value) -> bool {
        let determining = self.schema.determined_by(value.measure()).filter(|_| !value.is_extreme());
        entry.values.contains(&value) || determining.is_some_and(|d| entry.dimensions.contains(&d))
    }

    /// Those of the `axes` whose dimension a margin has, over its columns. It must refine them.
    fn axes_over<'a>(&self, entry: &Entry, axes: impl IntoIterator<Item = &'a Axis>) -> Vec<Axis> {
        let own = |axis: &Axis| {
            let column = entry.dimensions.iter().position(|&a| self.schema.dimension(a) == axis.dimension)?;
            Some(Axis { dimension: column, ..self.schema.axis_over(axis, entry.dimensions[column]) })
        };
        axes.into_iter().filter_map(own).collect()
    }

    /// The exact facts of a request, if a margin refines it, and those of its values that are known exactly too.
    pub fn exact(&self, request: &Request) -> Result<Option<Cells>> {
        let (refining, mut wanted) = (self.refining(request), request.values());
        let mut answer: Option<Cells> = None;
        // Every margin gives the same rows, so each may add its columns.
        for &entry in &refining {
            let values = wanted.extract_if(.., |value| self.knows(entry, *value)).collect_vec();
            if values.is_empty()
                && (answer.is_some()
                    || refining.iter().any(|entry| wanted.iter().any(|&value| self.knows(entry, value))))
            {
                continue;
            }
            let mut cells = Cow::Borrowed(&self.read(entry)?.cells);
            for measure in values.iter().map(|value| value.measure()).dedup() {
                let Some(d) = self.schema.determined_by(measure).filter(|d| entry.dimensions.contains(d))
                else {
                    continue;
                };
                if cells.column(Value::Sum(measure)).is_none() && values.contains(&Value::Sum(measure)) {
                    let members = self.schema.column(&cells, &entry.dimensions, d);
                    let totals = |rates: Vec<f64>| {
                        izip!(&*members, &cells.facts)
                            .map(|(&member, n)| rates[member as usize] * n)
                            .collect()
                    };
                    let [count, sum] = self.rates(d, measure)?.map(totals);
                    cells.to_mut().push_measure(measure, count, sum);
                }
            }
            let part = cells.pooled(&self.axes_over(entry, &request.axes), &values);
            match &mut answer {
                None => answer = Some(part),
                Some(answer) if answer.codes == part.codes => answer.values.extend(part.values),
                Some(_) => return Err(Error::damaged("its margins contradict each other")),
            }
        }
        Ok(answer)
    }

    /// Whether each row of an estimate has facts in every margin, other than in the parts that it is known to `respect`.
    pub fn possible(&self, request: &Request, codes: &[Vec<u32>], respect: &[Dims]) -> Result<Vec<bool>> {
        let mut possible = vec![true; codes.first().map_or(0, Vec::len)];
        let attributes = request.axes.iter().map(|axis| self.schema.refining(axis)).collect_vec();
        let refined = |entry: &Entry| {
            let axes = izip!(&request.axes, &attributes)
                .filter(|(_, attributes)| entry.column_among(attributes).is_some());
            Dims::of(axes.map(|(axis, _)| axis.dimension))
        };
        let parts =
            self.iter().filter(|entry| entry.dimensions.len() > 1).map(|entry| (refined(entry), entry));
        let parts = parts
            .filter(|(part, _)| part.len() > 1 && !respect.iter().any(|term| term.covers(*part)))
            .collect_vec();
        for part in maximal(parts.iter().map(|&(part, _)| part)) {
            let (_, entry) = parts
                .iter()
                .filter(|(other, _)| *other == part)
                .min_by_key(|(_, entry)| entry.rows)
                .expect("it is one");
            let shared =
                izip!(&request.axes, codes).filter(|(axis, _)| part.has(axis.dimension)).collect_vec();
            let observed = self
                .read(entry)?
                .cells
                .pooled(&self.axes_over(entry, shared.iter().map(|&(axis, _)| axis)), &[]);
            let columns = shared.iter().map(|(axis, codes)| (codes.as_slice(), axis.classes)).collect_vec();
            let [rows, own] = GroupIds::shared(
                (possible.len(), &columns),
                (observed.len(), &observed.columns(0..columns.len())),
            );
            izip!(&mut possible, take(&own.sum(&observed.facts), &rows.of_row))
                .for_each(|(possible, facts)| *possible &= facts > 0.0);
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
        let request = Request::whole(self.shape());
        let cells = expected.into_iter().zip(self.possible(&request, codes, respect)?);
        Ok(cells.map(|(facts, possible)| if possible { facts } else { 0.0 }).collect())
    }
}
