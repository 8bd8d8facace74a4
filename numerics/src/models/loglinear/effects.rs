//! A model's effects: the logarithm of a fitted cell is the sum of its effects over all terms.
//!
//! 1. Each of the model's tables starts as the effect of its own dimensions, in logarithms.
//! 2. From the widest effect down, means along each dimension move to the effect without it.
//!
//! On full tables this is the usual analysis of variance. Where a margin has zeros, the combinations
//! that never occur have no finite effect, and the others sum to zero among themselves.

use std::collections::BTreeMap;

use itertools::{Itertools, izip};

use super::factor::Factor;
use super::model::LogLinear;
use super::query::Conditional;
use crate::base::anderson::{Convergence, iterate};
use crate::table::{Dims, GroupIds, ValueColumns};
use crate::{Control, Result};

/// An effect of at most this many combinations also lists those that never occur.
const LISTED_IN_FULL: f64 = 10_000.0;
/// Centring stops when no mean is larger than this, far below any effect that matters.
const CENTRED: f64 = 1e-10;
/// Or after about this many visits to rows, for a margin whose combinations barely connect.
const MAX_WORK: usize = 200_000_000;
const MAX_SWEEPS: usize = 2000;

/// The intercept, a main effect or an interaction.
#[derive(Debug, Clone, PartialEq)]
pub struct Effect {
    /// In increasing order; none for the intercept.
    pub dimensions: Vec<usize>,
    /// For each of the dimensions, each row's member. Rows are in lexicographic order.
    pub codes: Vec<Vec<u32>>,
    /// Each row's effect on the logarithm of the facts; NaN for a combination that never occurs.
    pub lambda: Vec<f64>,
    /// Each row's standard error, or NaN. It is empty until [`LogLinear::add_std_errors`] fills it in.
    pub std_error: Vec<f64>,
}

impl LogLinear {
    /// The intercept and the effect of every subset of a term, narrowest first.
    ///
    /// A term whose subsets could take more than `max_rows` rows is split into main effects and one
    /// interaction, which then includes those of the subsets between.
    pub fn effects(&self, max_rows: usize, control: &Control) -> Result<Vec<Effect>> {
        let shape = &self.parts.shape;
        let mut pending = BTreeMap::new();
        let add = |pending: &mut BTreeMap<_, Factor<'static>>, table: &Factor, values: Vec<f64>| {
            // Lane 0 only marks the rows that occur.
            let blank = || {
                let mut effect = table.sum_to(table.dims);
                effect.lanes = vec![vec![1.0; effect.len()].into(), vec![0.0; effect.len()].into()];
                effect
            };
            let effect = pending.entry((table.dims.len(), table.dims)).or_insert_with(blank);
            let [own, theirs] = effect.shared_keys(table);
            let by_key = theirs.sum(&values);
            izip!(effect.lanes[1].to_mut(), own.of_row).for_each(|(x, key)| *x += by_key[key as usize]);
        };
        let lanes = ValueColumns::facts();
        let conditionals = match self.parts.start() {
            // The effects multiply the starting table, which is no part of them.
            Some(_) => {
                let terms = &self.parts.factors[0][..self.terms.len()];
                vec![Conditional {
                    tables: terms.iter().map(|term| term.view(&lanes)).collect(),
                    divisor: None,
                }]
            }
            None => self.conditionals(Dims::of(0..shape.len()), &lanes),
        };
        for conditional in conditionals {
            let signed = conditional
                .tables
                .iter()
                .map(|t| (t, 1.0))
                .chain(conditional.divisor.iter().map(|t| (t, -1.0)));
            for (table, sign) in signed {
                add(&mut pending, table, table.lanes[0].iter().map(|x| sign * x.ln()).collect());
            }
        }

        let mut effects = vec![];
        while let Some((_, mut effect)) = pending.pop_last() {
            let with_subsets: f64 = effect.shape.iter().map(|&members| members as f64 + 1.0).product();
            let rows = with_subsets.min(effect.len() as f64 * 2_f64.powi(effect.dims.len() as i32));
            let lower = match effect.dims.len() {
                width if width > 2 && rows > max_rows as f64 => {
                    effect.dims.iter().map(Dims::one).collect_vec()
                }
                _ => effect.dims.faces().collect(),
            };
            let groups = lower.iter().map(|&dims| effect.ranks(dims)).collect_vec();
            let means = centre(effect.lanes[1].to_mut(), &groups, control)?;
            for (dims, keys, means) in izip!(lower, groups, means) {
                let ones = vec![vec![1.0; keys.bound].into()];
                add(&mut pending, &Factor::assemble(&[(&effect, dims, &keys.examples())], ones), means);
            }
            effects.push(effect);
        }
        effects.sort_by_key(|effect| (effect.dims.len(), effect.dims.alphabetical()));
        Ok(effects.into_iter().map(|effect| list(effect, shape)).collect())
    }
}

/// Takes from `values` a mean for each key of each grouping, so that the rest sums to zero in all.
fn centre(values: &mut [f64], groups: &[GroupIds], control: &Control) -> Result<Vec<Vec<f64>>> {
    let ones = vec![1.0; values.len()];
    let sizes = groups.iter().flat_map(|keys| keys.sum(&ones)).collect_vec();
    let starts =
        groups.iter().scan(0, |end, keys| Some(std::mem::replace(end, *end + keys.bound))).collect_vec();
    let subtract = |rest: &mut [f64], keys: &GroupIds, means: &[f64]| {
        izip!(rest, &keys.of_row).for_each(|(value, &key)| *value -= means[key as usize]);
    };
    let subtract_all = |rest: &mut [f64], means: &[f64]| {
        izip!(groups, &starts).for_each(|(keys, &start)| subtract(rest, keys, &means[start..]));
    };

    let mut means = vec![0.0; sizes.len()];
    let max_sweeps = (MAX_WORK / (values.len() * groups.len() + 1)).clamp(10, MAX_SWEEPS);
    let done = |sweeps: usize, deviation: f64| deviation <= CENTRED || sweeps >= max_sweeps;
    iterate(&mut means, &sizes, &done, &mut |means| {
        control.check()?;
        let (mut rest, mut deviation) = (values.to_vec(), 0.0_f64);
        subtract_all(&mut rest, means);
        for (keys, &start) in izip!(groups, &starts) {
            let mut shifts = keys.sum(&rest);
            for (shift, size, mean) in izip!(&mut shifts, &sizes[start..], &mut means[start..]) {
                *shift /= size;
                *mean += *shift;
                deviation = deviation.max(shift.abs());
            }
            subtract(&mut rest, keys, &shifts);
        }
        Ok(Convergence { deviation, objective: 0.0 })
    })?;
    subtract_all(values, &means);
    Ok(izip!(groups, starts).map(|(keys, start)| means[start..][..keys.bound].to_vec()).collect())
}

fn list(mut effect: Factor, shape: &[usize]) -> Effect {
    let (dimensions, cells) = (effect.dims.iter().collect(), effect.dims.cells(shape));
    let lambda = effect.lanes.swap_remove(1).into_owned();
    if cells > LISTED_IN_FULL {
        return Effect {
            dimensions,
            codes: effect.codes.into_iter().map(Into::into).collect(),
            lambda,
            std_error: vec![],
        };
    }
    let mut dense = vec![f64::NAN; cells as usize];
    for (row, lambda) in lambda.into_iter().enumerate() {
        let columns = izip!(&effect.codes, &effect.shape);
        dense[columns.fold(0, |cell, (codes, size)| cell * size + codes[row] as usize)] = lambda;
    }
    let column = |c: usize| {
        let stride: usize = effect.shape[c + 1..].iter().product();
        (0..dense.len()).map(|cell| (cell / stride % effect.shape[c]) as u32).collect()
    };
    Effect {
        dimensions,
        codes: (0..effect.shape.len()).map(column).collect(),
        lambda: dense,
        std_error: vec![],
    }
}
