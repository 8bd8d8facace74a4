//! The half-width of the 95% interval around a group's estimate.
//!
//! It has two parts. The model's is scaled from the errors that the fit measured. That of cut bins is a hard bound:
//! any of their facts may lie on either side of the cut.
//!
//! A term `c · measure` counts as `scale` times the plain measure over `n` facts, where `scale = Σc² / Σ|c|` and
//! `n = Σ|c| / scale`. For a `CASE` that gives 1 or 0, those are the facts that it picks.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::functions::math::expr_fn::abs;
use datafusion::logical_expr::{Expr, lit};
use itertools::Itertools;
use synopsis_numerics::Intervals;

use super::distribution::{Distribution, summarize};
use super::linear::Linear;
use super::regroup::Totals;
use super::requirements::{Requirements, Total};
use super::units::only_if;
use crate::rewrite::error_functions::Statistic;
use crate::rewrite::kernel::Kernel;

/// What adding up floats can lose of their size.
const ROUNDING: f64 = 1e-12;

/// Why a marginal may be off.
#[derive(Clone)]
pub(super) struct Uncertainty {
    /// `None` if the cube has its bins' totals exactly.
    pub intervals: Option<Arc<Intervals>>,
    /// A row's facts that cut bins leave in doubt, over its facts. `None` if no bin is cut.
    pub doubt: Option<Expr>,
}

impl Uncertainty {
    /// A group's sum of what is in doubt of `part`.
    pub fn in_doubt(&self, part: Expr, totals: &mut Totals) -> Expr {
        self.doubt.clone().map_or(lit(0.0), |doubt| totals.sum(part * doubt))
    }

    fn count(&self, count: f64) -> f64 {
        self.intervals.as_ref().map_or(0.0, |intervals| intervals.count(count))
    }

    /// For the facts that `counted` gives of each row, which are values of the `measures` if there are any.
    pub fn of_count(&self, counted: &Expr, measures: Vec<usize>, totals: &mut Totals) -> Expr {
        let (arguments, own) =
            (vec![totals.sum(counted.clone()), self.in_doubt(counted.clone(), totals)], self.clone());
        Kernel::by_row("half_width", arguments, move |row| {
            let of_measures =
                own.intervals.iter().flat_map(|bars| measures.iter().map(|&m| bars.measure_count(m, row[0])));
            // Rounding the estimate may move it by half a fact.
            let of_cuts = if row[1] > 0.0 { row[1] + 0.5 } else { 0.0 };
            Some(of_measures.reduce(f64::max).unwrap_or_else(|| own.count(row[0])) + of_cuts)
        })
    }

    /// For a sum or an average, in the units of `linear`.
    pub fn of_sum(
        &self,
        statistic: Statistic,
        linear: &Linear,
        needs: &Requirements,
        totals: &mut Totals,
    ) -> Result<Expr> {
        let (count, sum) = (linear.count.clone(), linear.sum(needs));
        let squares = only_if(count.clone().gt(lit(0.0)), sum.clone() * sum.clone() / count.clone());
        let (mut of_terms, mut spreads) = (vec![], vec![]);
        for (&(measure, _), term) in &linear.terms {
            let own = measure
                .map_or_else(|| term.facts.clone(), |measure| needs.column(Total::Sum(measure).name()));
            let sized = |part: Expr| match linear.as_plain_measure() {
                Some(_) => part,
                None => only_if(term.facts.clone().gt(lit(0.0)), abs(term.coefficient.clone()) * part),
            };
            if self.intervals.is_some() {
                let weighted = sized(term.facts.clone());
                of_terms.extend([weighted.clone(), sized(weighted), sized(own)].map(|part| totals.sum(part)));
            }
            if let Some(measure) = measure.filter(|_| self.doubt.is_some()) {
                spreads.push(sized(term.facts.clone()) * lit(needs.spread(measure)?));
            }
        }
        // The facts on one side of a cut may have other values than those on the other.
        let within_rows = self.in_doubt(spreads.into_iter().fold(lit(0.0), |a, b| a + b), totals);
        let of_rows =
            self.in_doubt(if statistic == Statistic::Sum { abs(sum.clone()) } else { count.clone() }, totals);
        let arguments =
            [count, sum, squares].map(|part| totals.sum(part)).into_iter().chain([within_rows, of_rows]);
        let (measures, own) = (linear.terms.keys().map(|key| key.0).collect_vec(), self.clone());
        Ok(Kernel::by_row("half_width", arguments.chain(of_terms).collect(), move |row| {
            let [count, sum, squares, within_rows, of_rows] = [0, 1, 2, 3, 4].map(|column| row[column]);
            let terms = own.intervals.iter().flat_map(|bars| {
                measures
                    .iter()
                    .zip(row[5..].chunks(3))
                    .map(move |(measure, term)| of_term(statistic, *measure, count, term, bars))
            });
            let error = terms.sum::<f64>();
            if statistic == Statistic::Sum {
                return Some(error + within_rows + of_rows + ROUNDING * (squares * count).sqrt());
            }
            // An average also moves when facts are misplaced between rows of high and of low values.
            let spread = (squares / count - (sum / count).powi(2)).max(0.0).sqrt();
            let misplaced = own.count(count / 2.0) / (count / 2.0) + of_rows / count;
            (count > 0.0)
                .then(|| error + within_rows / count + spread * misplaced + ROUNDING * (sum / count).abs())
        }))
    }

    /// For the variance of a measure, in its units, given the `parts` of its count, sum and squares.
    pub fn of_variance(
        &self,
        measure: usize,
        parts: &[Expr; 3],
        needs: &Requirements,
        totals: &mut Totals,
    ) -> Result<Expr> {
        let (columns, own) = (&needs.cube.columns, self.clone());
        let (squares, centre, usual) =
            (columns.measures.len() + measure, columns.centres[measure], needs.spread(measure)?);
        let mut arguments = parts.iter().map(|part| totals.sum(part.clone())).collect_vec();
        arguments.push(self.in_doubt(parts[2].clone() + parts[0].clone() * lit(usual * usual), totals));
        Ok(Kernel::by_row("half_width", arguments, move |row| {
            let of_model = own.intervals.as_ref().map_or(0.0, |bars| {
                let of_mean = bars.average(measure, row[0], row[1]);
                bars.average(squares, row[0], row[2])
                    + of_mean * (2.0 * (row[1] / row[0] - centre).abs() + of_mean)
            });
            Some(of_model + row[3] / row[0])
        }))
    }

    pub fn of_quantile(&self, masses: &[Expr; 3], share: f64, totals: &mut Totals) -> Result<Expr> {
        let own = self.clone();
        let error = move |all: &Distribution| {
            all.quantile_error(share, own.count(all.count() * share.min(1.0 - share)) + all.in_doubt())
        };
        let mut call = summarize(masses.clone(), error);
        call.params.args[3] = self.doubt.clone().unwrap_or(lit(0.0));
        totals.call(call)
    }

    /// For a variance or a standard deviation from a distribution, given the count and the estimate.
    pub fn of_spread(
        &self,
        statistic: Statistic,
        masses: &[Expr; 3],
        [count, value]: [&Expr; 2],
        totals: &mut Totals,
    ) -> Result<Expr> {
        let of_bins = totals.call(summarize(masses.clone(), |all| all.deviation_error()))?;
        let (arguments, own) = (
            vec![count.clone(), value.clone(), of_bins, self.in_doubt(masses[2].clone(), totals)],
            self.clone(),
        );
        Ok(Kernel::by_row("half_width", arguments, move |row| {
            let variance = if is_root(statistic) { row[1] * row[1] } else { row[1] };
            // Most of a variance comes from the outer tenth of the values.
            let misplaced = own.count(row[0] / 10.0) / (row[0] / 10.0) + row[3] / row[0];
            Some(deviation_error(
                statistic,
                row[1],
                variance * misplaced + row[2] * (2.0 * variance.sqrt() + row[2]),
            ))
        }))
    }
}

/// `totals` are the term's sums of `|c|·facts`, `c²·facts` and `|c|·sum`.
fn of_term(
    statistic: Statistic,
    measure: Option<usize>,
    count: f64,
    totals: &[f64],
    intervals: &Intervals,
) -> f64 {
    let (sizes, scale, sum) = (totals[0], totals[1] / totals[0], totals[2]);
    match (measure, statistic) {
        // The group may yet have facts that the model does not see.
        (Some(measure), Statistic::Sum) if count <= 0.0 => intervals.sum(measure, 0.0, 0.0),
        _ if sizes <= 0.0 => 0.0,
        (Some(measure), Statistic::Sum) => scale * intervals.sum(measure, sizes / scale, sum / scale),
        (Some(measure), _) => sizes / count * intervals.average(measure, sizes / scale, sum / scale),
        (None, Statistic::Sum) => scale * intervals.count(sizes / scale),
        (None, _) => 0.0,
    }
}

fn is_root(statistic: Statistic) -> bool {
    matches!(statistic, Statistic::Variance { is_root: true, .. })
}

/// The variance or the standard deviation of `count` values, given their squared deviations from their mean.
pub(super) fn variance(statistic: Option<Statistic>, count: f64, squares: f64) -> Option<f64> {
    let Some(Statistic::Variance { of_sample, is_root }) = statistic else { return None };
    let divisor = count - f64::from(of_sample);
    (divisor >= 0.5)
        .then(|| squares / divisor)
        .map(|variance| if is_root { variance.sqrt() } else { variance })
}

/// How far a variance or a standard deviation of this `value` may be off, if the variance may be by so much.
pub(super) fn deviation_error(statistic: Statistic, value: f64, of_variance: f64) -> f64 {
    if !is_root(statistic) {
        return of_variance;
    }
    let [least, most] = [-of_variance, of_variance].map(|error| (value * value + error).max(0.0).sqrt());
    (value - least).max(most - value)
}
