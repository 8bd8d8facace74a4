//! Answers requests from a fitted model.
//!
//! 1. A request inside a term reads the observed margin.
//! 2. Otherwise, components that hang off the rest and hold no requested dimension are dropped, and
//!    each of the others shrinks to an observed sub-margin if that holds all that is needed of it.
//! 3. Masks drop rows from every table, and each separator divides the smaller of its two sides.
//! 4. The tables are multiplied in pairs. A dimension is summed out, or pooled into its classes, as
//!    soon as no other table has it.

use itertools::Itertools;

use super::factor::{Factor, Matches};
use super::model::LogLinear;
use super::order::order;
use crate::estimator::Estimator;
use crate::table::{Axis, Cells, Dims, Form, Link, Request, ValueColumns, maximal};
use crate::{Control, Error, Result};

/// A bound on the rows below this is not worth reading the margins to improve.
const FEW_ROWS: f64 = 65_536.0;
/// A product may match this many pairs of rows for each cell of the limit on tables.
const PAIRS_PER_CELL: usize = 100;

/// Tables whose product is a component's margin, and the separator to divide it by.
pub(super) struct Conditional<'a> {
    pub tables: Vec<Factor<'a>>,
    pub divisor: Option<Factor<'a>>,
}

impl LogLinear {
    /// Conditionals whose product, summed over any other dimensions, is the margin over `wanted`.
    pub(super) fn conditionals(&self, wanted: Dims, lanes: &ValueColumns) -> Vec<Conditional<'_>> {
        if let Some(margin) = self.observed(wanted, lanes) {
            return vec![Conditional { tables: vec![margin], divisor: None }];
        }
        let (mut live, mut separators) = (self.components.clone(), self.separators.clone());
        let shared = |live: &[(Dims, Option<usize>)]| Dims::shared(live.iter().map(|component| component.0));
        while let Some((leaf, separator)) = find_leaf(&live, wanted | shared(&live), &separators) {
            live.remove(leaf);
            separators.remove(separator);
        }

        let needed = wanted | shared(&live);
        let tables = |(dims, fitted): (Dims, Option<usize>)| match self.observed(dims & needed, lanes) {
            Some(margin) => (dims, vec![margin]),
            None => {
                (dims, fitted.iter().flat_map(|&f| &self.parts.factors[f]).map(|t| t.view(lanes)).collect())
            }
        };
        let mut live = live.into_iter().map(tables).collect_vec();
        live.sort_by_key(|(_, tables)| tables.iter().map(Factor::len).sum::<usize>());
        let mut conditionals = vec![];
        while let Some((leaf, separator)) =
            find_leaf(&live, Dims::shared(live.iter().map(|c| c.0)), &separators)
        {
            let divisor = self.observed(separators.remove(separator), lanes);
            conditionals.push(Conditional { tables: live.remove(leaf).1, divisor });
        }
        conditionals.extend(live.into_iter().map(|(_, tables)| Conditional { tables, divisor: None }));
        conditionals
    }

    fn too_large(&self) -> Error {
        Error::TooLarge(format!(
            "the answer needs a table of more than {} cells from the log-linear model; group by fewer \
             dimensions, filter more, or raise synopsis.max_cells and fit the cube again",
            self.parts.max_cells
        ))
    }
}

/// The first component whose `needed` dimensions are just a separator, and that separator.
fn find_leaf<T>(components: &[(Dims, T)], needed: Dims, separators: &[Dims]) -> Option<(usize, usize)> {
    let separator = |dims: Dims| separators.iter().position(|&separator| separator == dims & needed);
    components.iter().enumerate().find_map(|(leaf, component)| Some((leaf, separator(component.0)?)))
}

impl<'a> Conditional<'a> {
    /// The tables as conditional probabilities, so that no product of many conditionals overflows.
    fn divided(mut self, lanes: &ValueColumns) -> Vec<Factor<'a>> {
        if let Some(divisor) = self.divisor {
            let table = self.tables.iter_mut().find(|table| table.dims.covers(divisor.dims));
            table.expect("a separator lies in a term").absorb(&divisor.inverse(lanes), lanes);
        }
        self.tables
    }
}

/// A request's axes, by what they ask of a table.
struct Axes<'a> {
    all: &'a [Axis],
    /// Those that exclude members, the most selective first.
    masks: Vec<&'a Axis>,
    /// Those that have or exclude more than one class.
    touched: Dims,
    /// Those that have more than one class.
    output: Dims,
    /// The output whose classes pool members.
    pooled: Dims,
    /// The combinations of the classes that have members.
    combinations: f64,
}

impl<'a> Axes<'a> {
    fn new(request: &'a Request) -> Self {
        let (mut touched, mut output, mut pooled) = (Dims::NONE, Dims::NONE, Dims::NONE);
        let (mut masks, mut combinations) = (vec![], 1.0);
        for axis in &request.axes {
            let (mut used, mut members) = (vec![false; axis.classes], 0);
            for (_, class) in axis.kept() {
                used[class] = true;
                members += 1;
            }
            let classes = used.iter().filter(|&&used| used).count();
            let dims_if = |holds: bool| if holds { Dims::one(axis.dimension) } else { Dims::NONE };
            if members < axis.class_of.len() {
                masks.push((members as f64 / axis.class_of.len() as f64, axis));
            }
            touched = touched | dims_if(classes > 1 || members < axis.class_of.len());
            output = output | dims_if(classes > 1);
            pooled = pooled | dims_if(classes > 1 && classes < members);
            combinations *= classes as f64;
        }
        masks.sort_by(|a, b| a.0.total_cmp(&b.0));
        let masks = masks.into_iter().map(|(_, axis)| axis).collect();
        Self { all: &request.axes, masks, touched, output, pooled, combinations }
    }

    /// Pools the dimensions in `dims` that need it, and says whether there were any.
    fn pool(&self, table: &mut Factor, dims: Dims) -> bool {
        let dims = dims & self.pooled & table.dims;
        self.all.iter().filter(|axis| dims.has(axis.dimension)).for_each(|axis| table.classify(axis));
        !dims.is_empty()
    }

    /// Masks a table, and sums out or pools its dimensions other than `shared`.
    fn reduce<'t>(&self, table: Factor<'t>, shared: Dims) -> Factor<'t> {
        let mut table = table.masked(&self.masks);
        let (kept, private) = (table.dims & (shared | self.output), table.dims - shared);
        if self.pool(&mut table, private) || kept != table.dims { table.sum_to(kept) } else { table }
    }

    /// Gives the final table a column of classes for each axis.
    fn answer(&self, table: Factor, lanes: &ValueColumns) -> Cells {
        let dims = table.dims;
        let mut cells = table.into_cells(lanes);
        let column = |axis: &Axis| {
            if !dims.has(axis.dimension) {
                return vec![axis.kept().next().map_or(0, |(_, class)| class as u32); cells.facts.len()];
            }
            let mut codes = std::mem::take(&mut cells.codes[dims.position(axis.dimension)]);
            if !self.pooled.has(axis.dimension) {
                codes.iter_mut().for_each(|code| *code = axis.class_of[*code as usize]);
            }
            codes
        };
        let codes = self.all.iter().map(column).collect();
        Cells { shape: self.all.iter().map(|axis| axis.classes).collect(), codes, ..cells }
    }
}

impl LogLinear {
    /// A marginal with one measure, number 0, whose count and sum per fact are the `rates` of one dimension's members.
    pub(crate) fn marginal_with_rates(
        &self,
        request: &Request,
        dimension: usize,
        rates: &[Vec<f64>; 2],
        control: &Control,
    ) -> Result<Cells> {
        let axes = Axes::new(request);
        let mut conditionals = self.conditionals(axes.touched | Dims::one(dimension), &ValueColumns::facts());
        for table in conditionals.iter_mut().flat_map(|part| part.tables.iter_mut().chain(&mut part.divisor))
        {
            table.lanes = vec![table.lanes[0].clone(); 3];
        }
        let mut tables = conditionals.iter_mut().flat_map(|part| &mut part.tables);
        let Factor { dims, codes, lanes, .. } =
            tables.find(|table| table.dims.has(dimension)).expect("it was wanted");
        for (lane, rates) in lanes[1..].iter_mut().zip(rates) {
            lane.to_mut()
                .iter_mut()
                .zip(&*codes[dims.position(dimension)])
                .for_each(|(x, &member)| *x *= rates[member as usize]);
        }
        let lanes = ValueColumns::new([0], &[Form { has_nulls: true, link: Link::Log }]);
        self.contract(request, &axes, conditionals, &lanes, control)
    }

    fn contract(
        &self,
        request: &Request,
        axes: &Axes,
        conditionals: Vec<Conditional>,
        lanes: &ValueColumns,
        control: &Control,
    ) -> Result<Cells> {
        let shared = Dims::shared(
            conditionals.iter().flat_map(|conditional| &conditional.tables).map(|table| table.dims),
        );
        let prepare = |Conditional { tables, divisor }| {
            let tables = tables.into_iter().map(|table| axes.reduce(table, shared)).collect();
            Conditional { tables, divisor }.divided(lanes)
        };
        let tables = conditionals.into_iter().flat_map(prepare).collect_vec();

        let sizes = tables.iter().map(|table| (table.dims, table.len())).collect_vec();
        let mut shape = self.parts.shape.clone();
        request.axes.iter().for_each(|axis| shape[axis.dimension] = axis.kept().count().max(1));
        let steps = order(&sizes, axes.output, &shape);
        let mut tables = tables.into_iter().map(Some).collect_vec();
        for (done, step) in steps.iter().enumerate() {
            control.check()?;
            let [mut left, mut right] =
                [step.left, step.right].map(|table| tables[table].take().expect("a table is used once"));
            if right.dims.covers(left.dims) || !left.dims.covers(right.dims) && right.len() > left.len() {
                std::mem::swap(&mut left, &mut right);
            }
            let released = (left.dims & right.dims) - step.pending;
            let product = if left.dims.covers(right.dims) {
                left.absorb(&right, lanes);
                if axes.pool(&mut left, released) || step.kept != left.dims {
                    left.sum_to(step.kept)
                } else {
                    left.at_least(0.0)
                }
            } else {
                let matches = Matches::new(&left, &right);
                if matches.pairs() / PAIRS_PER_CELL > self.parts.max_cells {
                    return Err(self.too_large());
                }
                axes.pool(&mut left, released);
                let floor = if done + 1 == steps.len() { request.floor } else { 0.0 };
                let product = matches.product([&left, &right], step.kept, lanes, floor, self.parts.max_cells);
                product.ok_or_else(|| self.too_large())?
            };
            tables.push(Some(product));
        }
        let table = tables.pop().flatten().expect("the last table is the product of all");
        Ok(axes.answer(table.at_least(request.floor), lanes))
    }
}

impl Estimator for LogLinear {
    fn marginal(&self, request: &Request, control: &Control) -> Result<Cells> {
        let axes = Axes::new(request);
        let lanes = ValueColumns::new(request.measures.iter().copied(), &self.forms);
        let conditionals = self.conditionals(axes.touched, &lanes);
        self.contract(request, &axes, conditionals, &lanes, control)
    }

    /// Covers the output with terms, one by one. Each multiplies the bound by the most rows that it
    /// has for any one combination of the dimensions covered before.
    fn rows_at_most(&self, request: &Request, _: &Control) -> f64 {
        let axes = Axes::new(request);
        if axes.combinations <= FEW_ROWS {
            return axes.combinations;
        }
        let parts = maximal(self.terms.iter().map(|&term| term & axes.touched));
        let margins = parts.into_iter().filter_map(|dims| self.observed(dims, &ValueColumns::facts()));
        let mut tables = margins.map(|margin| axes.reduce(margin, Dims::NONE)).collect_vec();
        let density =
            |table: &Factor| table.shape.iter().fold(table.len() as f64, |rows, &n| rows / n as f64);
        tables.sort_by(|a, b| density(a).total_cmp(&density(b)));

        let (mut covered, mut rows) = (Dims::NONE, 1.0);
        while !tables.is_empty() && rows > 0.0 {
            let table = tables.remove(tables.iter().position(|table| table.dims.meets(covered)).unwrap_or(0));
            let per_key = table.keys(table.dims & covered).sum(&vec![1.0; table.len()]);
            rows *= per_key.into_iter().fold(0.0, f64::max);
            covered = covered | table.dims;
        }
        rows.min(axes.combinations)
    }

    fn is_exact(&self, request: &Request) -> bool {
        let touched = Axes::new(request).touched;
        self.terms.iter().any(|term| term.covers(touched))
    }

    fn expected(&self, codes: &[Vec<u32>], control: &Control) -> Result<Vec<f64>> {
        let (dims, lanes) = (Dims::of(0..codes.len()), ValueColumns::facts());
        let ones = vec![1.0; codes.first().map_or(0, Vec::len)];
        let codes = codes.iter().map(Into::into).collect();
        let mut cells = Factor { dims, shape: self.parts.shape.clone(), codes, lanes: vec![ones.into()] };
        for table in self
            .conditionals(dims, &lanes)
            .into_iter()
            .rev()
            .flat_map(|conditional| conditional.divided(&lanes))
        {
            control.check()?;
            cells.absorb(&table, &lanes);
        }
        Ok(cells.lanes.swap_remove(0).into_owned())
    }
}
