//! The cells that a model explains worst, empty ones included.
//!
//! 1. Each observed cell gets a *surprise*: −ln of its nearer Poisson tail.
//! 2. An empty cell's surprise is its expected count, so only those expected to hold more than the
//!    least surprise among the leaders can join them.
//! 3. They are found one dimension at a time. The model's facts under a prefix of members, less those
//!    that it expects in the observed cells there, bound every empty cell under that prefix.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::f64::consts::{LN_2, TAU};
use std::ops::Range;

use itertools::{Itertools, izip};
use statrs::function::erf::erfc;
use statrs::function::gamma::{gamma_lr, gamma_ur, ln_gamma};

use crate::estimator::Estimator;
use crate::table::{Axis, Cells, GroupIds, Request};
use crate::{Control, Result};

/// The most rows asked of the model at once, unless one dimension has more members.
const BATCH_ROWS: f64 = 1e6;
/// Up to this many cells, a cube may also list empty cells whose p-value is 1.
const SMALL_CUBE: f64 = 1e6;

#[derive(Debug, Clone, PartialEq)]
pub struct Outlier {
    /// The cell's member of each dimension.
    pub codes: Vec<u32>,
    pub observed: f64,
    pub expected: f64,
    /// Pearson's (observed − expected) / √expected; infinite for a cell that the model rules out.
    pub residual: f64,
    /// `residual` over its standard error, where that is known.
    pub std_residual: Option<f64>,
    /// Twice the nearer Poisson tail, at most 1.
    pub p_value: f64,
}

/// The `limit` most surprising cells, most surprising first.
///
/// `observed` is in lexicographic order. Its members beyond `model_shape` are expected 0.
pub fn find(
    observed: &Cells,
    model: &dyn Estimator,
    model_shape: &[usize],
    limit: usize,
    control: &Control,
) -> Result<Vec<Outlier>> {
    if limit == 0 {
        return Ok(vec![]);
    }
    let expected = expected(observed, model, model_shape, control)?;
    let mut leaders = Leaders { heap: BinaryHeap::new(), limit };
    for (row, (&x, &mean)) in izip!(&observed.facts, &expected).enumerate() {
        if row % 4096 == 0 {
            control.check()?;
        }
        if surprise_at_most(x, mean) >= leaders.threshold() {
            leaders.offer(observed.codes.iter().map(|codes| codes[row]).collect(), x, mean);
        }
    }

    let cells: f64 = model_shape.iter().map(|&members| members as f64).product();
    // An empty cell expected to hold less than ln 2 has a p-value of 1, and a huge cube is full of them.
    let least = if cells <= SMALL_CUBE { 0.0 } else { LN_2 };
    let mut descent = Descent { observed, expected, model, model_shape, least, leaders, control };
    descent.extend(&[Prefix { codes: vec![], rows: 0..observed.len() }])?;
    Ok(descent.leaders.heap.into_sorted_vec().into_iter().map(|ranked| ranked.outlier).collect())
}

fn expected(observed: &Cells, model: &dyn Estimator, shape: &[usize], control: &Control) -> Result<Vec<f64>> {
    if izip!(&observed.shape, shape).all(|(members, known)| members <= known) {
        return model.expected(&observed.codes, control);
    }
    let known =
        |&row: &u32| izip!(&observed.codes, shape).all(|(codes, &n)| (codes[row as usize] as usize) < n);
    let rows = (0..observed.len() as u32).filter(known).collect_vec();
    let mut expected = vec![0.0; observed.len()];
    for (&row, mean) in izip!(&rows, model.expected(&observed.take(&rows).codes, control)?) {
        expected[row as usize] = mean;
    }
    Ok(expected)
}

/// −ln min(P(X ≤ x), P(X ≥ x)), through the gamma function, which also serves fractional counts.
fn surprise(x: f64, mean: f64) -> f64 {
    if x == 0.0 || mean <= 0.0 {
        return if x == 0.0 { mean } else { f64::INFINITY };
    }
    // Far out, the tail is nearly a geometric series from its first term, and this never underflows.
    let ratio = if x > mean { mean / (x + 1.0) } else { x / mean };
    let far = || mean - x * mean.ln() + ln_gamma(x + 1.0) + (1.0 - ratio).ln();
    // e^−600 is still a normal float, and the library takes arguments below 1e-15 for 0.
    if half_deviance(x, mean) > 600.0 || mean < 1e-12 && x > mean {
        return far();
    }
    // The series take about √x terms, and here the signed root of the deviance is normal to 5 digits.
    if x > 1e10 {
        return -(erfc(half_deviance(x, mean).max(0.0).sqrt()) / 2.0).ln();
    }
    -if x > mean { gamma_lr(x, mean) } else { gamma_ur(x + 1.0, mean) }.ln()
}

/// A cheap bound: a tail is at least its first term, which Stirling's formula bounds.
fn surprise_at_most(x: f64, mean: f64) -> f64 {
    half_deviance(x, mean) + (TAU * (x + 1.0)).ln() / 2.0
}

fn half_deviance(x: f64, mean: f64) -> f64 {
    x * (x / mean).ln() - (x - mean)
}

/// Orders outliers from the most surprising.
struct Ranked {
    surprise: f64,
    outlier: Outlier,
}

impl Ord for Ranked {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.surprise.total_cmp(&self.surprise))
            .then(other.outlier.observed.total_cmp(&self.outlier.observed))
            .then_with(|| self.outlier.codes.cmp(&other.outlier.codes))
    }
}

impl PartialOrd for Ranked {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ranked {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ranked {}

/// The most surprising cells so far, with the least of them on top.
struct Leaders {
    heap: BinaryHeap<Ranked>,
    limit: usize,
}

impl Leaders {
    /// The surprise that a cell needs to join.
    fn threshold(&self) -> f64 {
        self.heap.peek().filter(|_| self.heap.len() == self.limit).map_or(0.0, |least| least.surprise)
    }

    fn offer(&mut self, codes: Vec<u32>, observed: f64, expected: f64) {
        let surprise = surprise(observed, expected);
        let (residual, p_value) = ((observed - expected) / expected.sqrt(), (LN_2 - surprise).exp().min(1.0));
        self.heap.push(Ranked {
            surprise,
            outlier: Outlier { codes, observed, expected, residual, std_residual: None, p_value },
        });
        if self.heap.len() > self.limit {
            self.heap.pop();
        }
    }
}

/// Members of the first few dimensions, and the observed cells under them.
struct Prefix {
    codes: Vec<u32>,
    rows: Range<usize>,
}

struct Descent<'a> {
    observed: &'a Cells,
    /// For each observed cell.
    expected: Vec<f64>,
    model: &'a dyn Estimator,
    model_shape: &'a [usize],
    /// The least expected count of an empty cell that is worth listing.
    least: f64,
    leaders: Leaders,
    control: &'a Control,
}

impl Descent<'_> {
    /// Offers the empty cells under sorted prefixes of one length.
    fn extend(&mut self, prefixes: &[Prefix]) -> Result<()> {
        self.control.check()?;
        let Some(depth) = prefixes.first().map(|prefix| prefix.codes.len()) else { return Ok(()) };
        let Some(&members) = self.model_shape.get(depth) else { return Ok(()) };

        // One request serves all the prefixes, unless most of its rows would lie under none of them.
        let used =
            |d: usize| prefixes.iter().map(|prefix| prefix.codes[d]).sorted_unstable().dedup().collect_vec();
        let used = (0..depth).map(used).collect_vec();
        let axis = |(dimension, used): (usize, &Vec<u32>)| {
            let mut class_of = vec![Axis::EXCLUDED; self.model_shape[dimension]];
            izip!(used, 0..).for_each(|(&member, class)| class_of[member as usize] = class);
            Axis { dimension, class_of, classes: used.len() }
        };
        let axes = used.iter().enumerate().map(axis).chain([Axis::whole(depth, members)]).collect();
        let request = Request {
            axes,
            measures: vec![],
            extremes: vec![],
            floor: self.leaders.threshold().max(self.least),
        };
        let affordable = (16.0 * (prefixes.len() * members) as f64).clamp(4096.0, BATCH_ROWS);
        if prefixes.len() > 1 && self.model.rows_at_most(&request, self.control) > affordable {
            let (first, second) = prefixes.split_at(prefixes.len() / 2);
            return self.extend(first).and_then(|()| self.extend(second));
        }

        let mut longer = vec![];
        for (prefix, member, mass) in self.children(prefixes, &request)? {
            let column = &self.observed.codes[depth][prefix.rows.clone()];
            let end = |member: u32| prefix.rows.start + column.partition_point(|&code| code < member);
            let rows = end(member)..end(member + 1);
            let unexplained = mass - self.expected[rows.clone()].iter().sum::<f64>();
            if unexplained < self.leaders.threshold().max(self.least) {
                continue;
            }
            let codes = [&prefix.codes[..], &[member]].concat();
            if codes.len() < self.model_shape.len() {
                longer.push(Prefix { codes, rows });
            } else if rows.is_empty() {
                self.leaders.offer(codes, 0.0, mass);
            }
        }
        longer.sort_unstable_by(|a, b| a.codes.cmp(&b.codes));
        self.extend(&longer)
    }

    /// The rows of the model's answer that lie under a prefix: the prefix, the next member, the facts.
    fn children<'p>(&self, prefixes: &'p [Prefix], request: &Request) -> Result<Vec<(&'p Prefix, u32, f64)>> {
        let answer = self.model.marginal(request, self.control)?;
        let depth = request.axes.len() - 1;
        let classes = |axis: &Axis| -> Vec<u32> {
            prefixes.iter().map(|prefix| axis.class_of[prefix.codes[axis.dimension] as usize]).collect()
        };
        let classes = request.axes[..depth].iter().map(classes).collect_vec();
        let [wanted, given] = [&classes[..], &answer.codes[..depth]]
            .map(|codes| izip!(codes, &answer.shape).map(|(codes, &size)| (&codes[..], size)).collect_vec());
        let [wanted, given] = GroupIds::shared((prefixes.len(), &wanted), (answer.len(), &given));
        let wanted = wanted.buckets();
        let rows = izip!(given.of_row, &answer.codes[depth], &answer.facts);
        let child =
            |(key, &member, &mass)| Some((&prefixes[*wanted.get(key).first()? as usize], member, mass));
        Ok(rows.filter_map(child).collect())
    }
}
