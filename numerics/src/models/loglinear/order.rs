//! The order in which to multiply sparse tables, summing dimensions out as early as possible.
//!
//! 1. Pick the dimension whose neighbours span the smallest table, as variable elimination does.
//! 2. Take every table within that span: those without the dimension still rule out cells.
//! 3. Start from the sparsest, and keep multiplying by the one that adds the fewest rows.

use super::terms::neighbours;
use crate::table::Dims;

/// One product. Tables are numbered as given, and each step's result takes the next number.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Step {
    pub left: usize,
    pub right: usize,
    /// The dimensions that the result keeps.
    pub kept: Dims,
    /// The dimensions of the tables that are still to be multiplied in.
    pub pending: Dims,
    /// A guess at the number of matching pairs of rows.
    pub pairs: f64,
}

#[derive(Clone, Copy)]
struct Table {
    number: usize,
    dims: Dims,
    rows: f64,
}

/// Steps that turn `tables`, given by their dimensions and rows, into one table over `output`.
pub(crate) fn order(tables: &[(Dims, usize)], output: Dims, shape: &[usize]) -> Vec<Step> {
    let table = |(number, &(dims, rows))| Table { number, dims, rows: rows as f64 };
    let mut live: Vec<Table> = tables.iter().enumerate().map(table).collect();
    let mut steps = vec![];
    while live.len() > 1 {
        let span = next_span(&live, output, shape);
        let mut bucket: Vec<Table> = live.extract_if(.., |table| span.covers(table.dims)).collect();
        let mut product = take_least(&mut bucket, |table| table.rows / table.dims.cells(shape));
        while !bucket.is_empty() {
            let growth = |table: &Table| table.rows / (table.dims & product.dims).cells(shape);
            // A table that shares nothing multiplies the rows by all of its own, and rules out none.
            let apart = |table: &Table| if table.dims.meets(product.dims) { 1.0 } else { 1e30 };
            let next = take_least(&mut bucket, |table| growth(table) * apart(table));
            let pairs = product.rows * growth(&next);
            let pending = Dims::union(live.iter().chain(&bucket).map(|table| table.dims));
            let kept = (product.dims | next.dims) & (pending | output);
            let number = tables.len() + steps.len();
            steps.push(Step { left: product.number, right: next.number, kept, pending, pairs });
            product = Table { number, dims: kept, rows: pairs.min(kept.cells(shape)) };
        }
        live.push(product);
    }
    steps
}

/// The dimensions of the next two or more tables to multiply.
fn next_span(live: &[Table], output: Dims, shape: &[usize]) -> Dims {
    let sets: Vec<Dims> = live.iter().map(|table| table.dims).collect();
    let (all, shared) = (Dims::union(sets.iter().copied()), Dims::shared(sets.iter().copied()));
    let neighbours = neighbours(&sets);
    let spans = (shared - output).iter().map(|d| (neighbours[d].cells(shape), neighbours[d]));
    spans.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(all, |(_, span)| span)
}

fn take_least(tables: &mut Vec<Table>, cost: impl Fn(&Table) -> f64) -> Table {
    let least = tables.iter().map(cost).enumerate().min_by(|a, b| a.1.total_cmp(&b.1));
    tables.remove(least.expect("a bucket is not empty").0)
}
