//! Chooses exact margins and their value columns, greedily, by the workload error that they save for each byte.
//!
//! 1. A margin is a candidate once all its faces are chosen, and a margin that is one level coarser if there is any.
//!    Those predict most of its bytes.
//! 2. What it saves grows with the queries that touch it, and with the root of the information that no two of those
//!    hold: by Pinsker's inequality, that bounds the error of estimating it from them.
//! 3. Every margin has the modelled measures. Once it is chosen, each other measure's sums and each measure's extremes
//!    are candidates for it.
//! 4. The best candidate is coded for real, and kept if it fits.

use itertools::{Itertools, izip};
use rustc_hash::FxHashSet;

use super::counter::Counter;
use super::tuning::margins::{
    BY_NUMBER, CERTAINTY, LEAST_ADDED, LEEWAY, MOST_MARGINS, NUMBER_GROUPS, RARER, REFUSAL, SLOW_BYTES,
    SUMS_ERROR, TIME_GROUPS, WIDEST_WITH_VALUES,
};
use crate::base::float::ratio;
use crate::format::{margins_size, push};
use crate::table::{Cells, CubeLayout, DimensionKind, Dims, Entry, MarginSet, Role, Schema, Value, maximal};
use crate::workload::Workload;
use crate::{Control, Result};

/// About what any margin takes beside its cells.
const UPKEEP_BYTES: f64 = 8.0;

struct Candidate {
    attributes: Dims,
    /// The value columns to add to a chosen margin. `None` for a new margin.
    values: Option<Vec<Value>>,
    gain: f64,
    /// A guess.
    bytes: f64,
}

pub(super) struct Chooser<'a> {
    pub counter: Counter<'a>,
    workload: &'a Workload,
    layout: &'a CubeLayout,
    /// For each measure, the standard deviation of its cells' means over their mean size.
    variations: Vec<f64>,
}

impl<'a> Chooser<'a> {
    pub fn new(cells: &'a Cells, schema: &'a Schema, layout: &'a CubeLayout, workload: &'a Workload) -> Self {
        let variation = |measure: usize| {
            let (count, sum) = (cells.count(measure), cells.sum(measure));
            let mean = ratio(sum.iter().sum(), count.iter().sum());
            let squares = izip!(sum, count).map(|(sum, &n)| ratio((sum - n * mean).powi(2), n)).sum::<f64>();
            ratio(ratio(squares, count.iter().sum()).sqrt(), mean.abs()).min(10.0)
        };
        let variations = (0..cells.measures())
            .map(|measure| if schema.roles[measure] == Role::Modelled { 0.0 } else { variation(measure) })
            .collect();
        Self { counter: Counter::new(cells, schema), workload, layout, variations }
    }

    /// The totals that a margin over all dimensions or an `exact` one has: all but those that its facts determine.
    pub fn undetermined(&self, attributes: Dims, with_squares: bool) -> Vec<Value> {
        let is_stored = |&measure: &usize| {
            !self.counter.schema.determined_by(measure).is_some_and(|d| attributes.has(d))
                && (with_squares || !self.layout.measures[measure].is_squares)
        };
        Value::totals((0..self.layout.measures.len()).filter(is_stored))
    }

    /// The one-way margins, one that gives every value of the grand total, and the `exact` ones.
    pub fn required(&self, mut set: MarginSet, exact: &[Vec<usize>], control: &Control) -> Result<MarginSet> {
        let (counter, schema) = (&self.counter, self.counter.schema);
        let (measures, extremes) = (0..schema.roles.len(), Value::extremes(0..schema.roles.len()));
        let exact = exact
            .iter()
            .map(|dimensions| Dims::of(dimensions.iter().copied()))
            .filter(|dims| !dims.is_empty())
            .unique()
            .collect_vec();
        for d in 0..schema.width() {
            control.check()?;
            let own = measures
                .clone()
                .filter(|&m| [Role::Modelled, Role::OfDimension(d)].contains(&schema.roles[m]));
            push(&mut set, counter.margin(Dims::one(d), &Value::totals(own)));
        }
        let smallest = Dims::of((0..schema.shape.len()).min_by_key(|&a| schema.shape[a]));
        let lacking = counter
            .cells
            .kinds()
            .into_iter()
            .filter(|value| value.is_extreme() || schema.roles[value.measure()] == Role::Optional)
            .collect_vec();
        if !lacking.is_empty() {
            push(&mut set, counter.margin(smallest, &lacking));
        }
        for dims in maximal(exact).into_iter().rev() {
            control.check()?;
            let margin = counter.margin(dims, &[self.undetermined(dims, true), extremes.clone()].concat());
            if set.holder(dims, &margin.cells.kinds()).is_none() {
                push(&mut set, margin);
            }
        }
        Ok(set)
    }

    /// Adds margins of at most `widest` dimensions, and value columns, while all take at most `bytes`.
    pub fn grow(
        &mut self,
        mut chosen: MarginSet,
        widest: usize,
        bytes: usize,
        control: &Control,
    ) -> Result<MarginSet> {
        let (schema, widest) = (self.counter.schema, widest.min(self.workload.widest()));
        let (mut newest, mut used) =
            (chosen.iter().map(Entry::dims).unique().collect_vec(), margins_size(&chosen)?);
        // A one-way margin holds each of its levels.
        newest.extend(
            (schema.width()..schema.shape.len())
                .map(Dims::one)
                .filter(|level| !newest.contains(level))
                .collect_vec(),
        );
        let (mut held, mut seen, mut waiting) =
            (chosen.closures().collect_vec(), FxHashSet::default(), vec![]);
        while chosen.entries.len() < MOST_MARGINS && used < bytes {
            let is_held = |attributes: Dims| held.iter().any(|held| held.covers(attributes));
            let is_ready = |&next: &Dims| {
                let mut coarser = self.one_level_coarser(next).peekable();
                next.faces().all(is_held)
                    && (coarser.peek().is_none() || coarser.any(is_held))
                    && !is_held(next)
            };
            let ready = newest.iter().flat_map(|&attributes| self.successors(attributes, widest));
            let ready = ready
                .filter(|&next| self.demand(next) > 0.0)
                .filter(is_ready)
                .filter(|&next| seen.insert(next))
                .collect_vec();
            for attributes in self.counter.affordable(ready, control)? {
                waiting.push(self.margin_candidate(attributes, is_held));
            }
            newest.drain(..).for_each(|attributes| waiting.extend(self.value_candidates(attributes)));

            let Some(best) =
                waiting.iter().position_max_by(|a, b| (a.gain / a.bytes).total_cmp(&(b.gain / b.bytes)))
            else {
                break;
            };
            let Candidate { attributes, values, bytes: guess, .. } = waiting.swap_remove(best);
            control.check()?;
            control.advance(used as f64 / bytes as f64 - control.done());
            let is_new = values.is_none();
            let values = values.unwrap_or_else(|| Value::totals(schema.modelled()));
            // Sums that are known to take far more are not tried, since each try is a pass over the cells.
            let leeway = if is_new { LEEWAY[usize::from(guess > SLOW_BYTES)] } else { LEEWAY[1] };
            if guess >= leeway * (bytes - used) as f64 || chosen.holder(attributes, &values).is_some() {
                continue;
            }
            let mut more = chosen.clone();
            push(&mut more, self.counter.margin(attributes, &values));
            if let Some(size) = Some(margins_size(&more)?).filter(|&size| size <= bytes) {
                (chosen, used) = (more, size);
                newest.extend(is_new.then_some(attributes));
                held.extend(is_new.then(|| schema.closure(attributes)));
            }
        }
        Ok(chosen)
    }

    /// The margins with one more dimension, at any level, or with one attribute finer.
    fn successors(&self, attributes: Dims, widest: usize) -> Vec<Dims> {
        let (schema, dimensions) = (self.counter.schema, self.counter.schema.dimensions(attributes));
        let next = |a: usize| {
            let replaced = schema.coarser(Dims::one(a)) & attributes;
            let is_next = if dimensions.has(schema.dimension(a)) {
                !replaced.is_empty() && attributes.len() > 1
            } else {
                attributes.len() < widest
            };
            is_next.then_some((attributes - replaced) | Dims::one(a))
        };
        (0..schema.shape.len()).filter_map(next).collect()
    }

    fn one_level_coarser(&self, attributes: Dims) -> impl Iterator<Item = Dims> + use<'a> {
        let schema = self.counter.schema;
        let coarser = move |a: usize| {
            schema
                .finest(schema.coarser(Dims::one(a)))
                .iter()
                .map(move |level| (attributes - Dims::one(a)) | Dims::one(level))
        };
        attributes.iter().flat_map(coarser)
    }

    /// The share of an attribute's detail that queries see.
    fn resolution(&self, attribute: usize) -> f64 {
        let schema = self.counter.schema;
        let groups = match schema.kind(attribute) {
            _ if schema.attributes(schema.dimension(attribute)).count() == 1 => f64::INFINITY,
            DimensionKind::Category => f64::INFINITY,
            DimensionKind::Number => NUMBER_GROUPS,
            DimensionKind::Time => TIME_GROUPS,
        };
        (groups / schema.shape[attribute] as f64).min(1.0)
    }

    fn demand(&self, attributes: Dims) -> f64 {
        let schema = self.counter.schema;
        self.workload.demand(schema.dimensions(attributes), schema.width())
            * attributes.iter().map(|a| self.resolution(a)).product::<f64>()
    }

    fn margin_candidate(&mut self, attributes: Dims, is_held: impl Fn(Dims) -> bool) -> Candidate {
        let (schema, own) = (self.counter.schema, self.counter.profile(attributes));
        let coarser = self.one_level_coarser(attributes).filter(|&coarser| is_held(coarser)).collect_vec();
        // Refining a level serves the queries that saw all of the level before.
        let demand = coarser
            .iter()
            .map(|&coarser| self.demand(coarser))
            .reduce(f64::min)
            .unwrap_or_else(|| self.demand(attributes));
        let predictors = attributes.faces().chain(coarser.iter().copied()).collect_vec();
        let mut entropy = |attributes: Dims| self.counter.profile(schema.finest(attributes)).entropy;
        let information = |[&a, &b]: [&Dims; 2]| {
            entropy(a) + entropy(b) - entropy(schema.closure(a) & schema.closure(b)) - own.entropy
        };
        // Only two that have all its attributes between them can estimate it.
        let pairs = predictors.iter().array_combinations().filter(|&[&a, &b]| (a | b).covers(attributes));
        let information = pairs.map(information).fold(f64::MAX, f64::min);
        let known = coarser.iter().map(|&coarser| self.counter.profile(coarser).bytes).fold(0.0, f64::max);
        // A modelled measure's sum costs as much again as a count.
        let bytes = (own.bytes - known).max(LEAST_ADDED * own.bytes) * (1 + schema.modelled().len()) as f64;
        Candidate {
            attributes,
            values: None,
            gain: demand * (information.max(0.0).sqrt() + CERTAINTY),
            bytes: UPKEEP_BYTES + bytes,
        }
    }

    fn value_candidates(&mut self, attributes: Dims) -> Vec<Candidate> {
        let (schema, cells) = (self.counter.schema, self.counter.cells);
        let has_extremes = |measure: usize| cells.column(Value::Min(measure)).is_some();
        let has_any = !schema.is_flat() || (0..schema.roles.len()).any(has_extremes);
        if !has_any
            || attributes.len() > WIDEST_WITH_VALUES
            || attributes.iter().any(|a| self.resolution(a) < 0.4)
        {
            return vec![];
        }
        let (profile, dimensions) = (self.counter.profile(attributes), schema.dimensions(attributes));
        // Half of the queries are taken to ask for one measure each. Only those over just these dimensions gain.
        let shown = self.layout.measures.iter().filter(|measure| !measure.is_squares).count().max(1);
        let [own, wider] = self.workload.shares(dimensions, schema.width());
        let demand = (own + if dimensions.len() == 1 { RARER * wider } else { 0.0 }) / shown as f64;
        let has_number = attributes.iter().any(|a| schema.kind(a) == DimensionKind::Number);
        let by_number = if has_number { BY_NUMBER } else { 1.0 };
        let of_spread = if dimensions.len() > 1 { RARER * demand } else { demand };
        let mut candidates = vec![];
        for (measure, role) in schema.roles.iter().enumerate() {
            let mut offer = |values, gain: f64, bytes_per_row: f64| {
                candidates.push(Candidate {
                    attributes,
                    values: Some(values),
                    gain,
                    bytes: UPKEEP_BYTES + bytes_per_row * profile.rows as f64,
                });
            };
            let is_own = matches!(*role, Role::OfDimension(d) if dimensions.has(d));
            let (rarity, bytes) = (
                if self.layout.measures[measure].is_squares { RARER } else { 1.0 },
                self.counter.bytes_per_sum(measure),
            );
            if *role != Role::Modelled && !is_own {
                let demand = match role {
                    // Nothing else tells how such a measure goes with a number, so wider queries gain too.
                    Role::Optional if has_number => {
                        self.workload.demand(dimensions, schema.width()) / shown as f64
                    }
                    Role::Optional => of_spread,
                    _ => by_number * demand,
                };
                let error = (self.variations[measure] * (SUMS_ERROR + profile.noise)).min(1.0);
                offer(Value::totals([measure]), demand * rarity * error, bytes);
            }
            if has_extremes(measure) && !is_own && attributes.len() < WIDEST_WITH_VALUES {
                offer(Value::extremes([measure]), by_number * of_spread * RARER * REFUSAL, 2.0 * bytes);
            }
        }
        candidates
    }
}
