//! Answers a request from the profiles.
//!
//! 1. Each axis pools its profile by class. An axis of one class is folded into the weights.
//! 2. A walk over the smaller axes multiplies the weights by one class at a time. It drops the components
//!    that become zero, and turns back where too few facts are left.
//! 3. The two largest axes are a matrix product over the components that remain.
//!
//! Facts, non-NULL counts and sums go through these steps side by side, as *layers*: the lanes of [`ValueColumns`].

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use itertools::{Itertools, izip};
use ndarray::Array2;

use super::expected_counts::{row, row_mut};
use super::kernel::vectorized;
use super::model::{Effects, Factors, Nmf};
use crate::base::float::ratio;
use crate::estimator::Estimator;
use crate::table::{Axis, Cells, Form, Request, ValueColumns};
use crate::{Control, Result};

/// The most cells of one matrix product, which keeps it in cache.
const TILE: usize = 1 << 14;
/// Fewer class combinations than this are not worth a tighter bound.
const FEW_ROWS: f64 = 65_536.0;

#[derive(Clone, Copy)]
enum Layer<'a> {
    Counts(&'a Factors),
    /// The sums of a measure whose counts are `factors`.
    Sums {
        effects: &'a Effects,
        factors: &'a Factors,
    },
}

impl Layer<'_> {
    fn weight(self, m: usize) -> f64 {
        match self {
            Self::Counts(factors) => factors.total * factors.weights[m],
            Self::Sums { effects, factors } => factors.total * factors.weights[m] * effects.means[m],
        }
    }
}

impl Estimator for Nmf {
    fn marginal(&self, request: &Request, _: &Control) -> Result<Cells> {
        Ok(estimate(self, request))
    }

    fn rows_at_most(&self, request: &Request, _: &Control) -> f64 {
        rows_at_most(&self.facts, request)
    }

    fn is_exact(&self, request: &Request) -> bool {
        request.axes.len() <= 1
    }

    fn expected(&self, codes: &[Vec<u32>], control: &Control) -> Result<Vec<f64>> {
        let mut parts = vec![0.0; self.components()];
        let expected = |cell: usize| {
            control.check()?;
            parts.iter_mut().zip(self.weights()).for_each(|(part, weight)| *part = weight * self.facts.total);
            for (profile, codes) in self.facts.profiles.iter().zip(codes) {
                if codes[cell] == Axis::EXCLUDED {
                    return Ok(0.0);
                }
                parts.iter_mut().zip(row(profile, codes[cell] as usize)).for_each(|(part, p)| *part *= p);
            }
            Ok(parts.iter().sum())
        };
        (0..codes.first().map_or(0, Vec::len)).map(expected).collect()
    }
}

/// An axis's factors: a row for each class, of each layer's components in turn.
fn pool(layers: &[Layer], components: usize, axis: &Axis) -> Array2<f64> {
    let mut pooled = Array2::zeros((axis.classes, layers.len() * components));
    vectorized(
        #[inline(always)]
        || {
            for (member, class) in axis.kept() {
                for (layer, sums) in
                    layers.iter().zip(row_mut(&mut pooled, class).chunks_exact_mut(components))
                {
                    let (Layer::Counts(factors) | Layer::Sums { factors, .. }) = layer;
                    let profile = row(&factors.profiles[axis.dimension], member);
                    if let Layer::Sums { effects, .. } = layer {
                        let offsets = row(&effects.offsets[axis.dimension], member);
                        let terms = izip!(sums, profile, offsets, &effects.means);
                        if effects.link.multiplies() {
                            // Only pruning leaves an average below zero.
                            terms.for_each(|(sum, p, offset, &mean)| {
                                *sum += p * ratio((mean + offset).max(0.0), mean)
                            });
                        } else {
                            terms.for_each(|(sum, p, offset, _)| *sum += p * offset);
                        }
                    } else {
                        izip!(sums, profile).for_each(|(sum, p)| *sum += p);
                    }
                }
            }
        },
    );
    pooled
}

fn rows_at_most(facts: &Factors, request: &Request) -> f64 {
    let rows = request.combinations().min((facts.total / request.floor.max(0.0)).ceil());
    if rows <= FEW_ROWS {
        return rows;
    }
    // Each component fills a box of classes.
    let mut boxes = vec![1.0; facts.weights.len()];
    for axis in &request.axes {
        let pooled = pool(&[Layer::Counts(facts)], boxes.len(), axis);
        let sides = pooled.fold_axis(ndarray::Axis(0), 0.0, |side, &p| side + f64::from(p > 0.0));
        izip!(&mut boxes, sides).for_each(|(volume, side)| *volume = (*volume * side).min(f64::MAX));
    }
    rows.min(boxes.iter().sum())
}

fn estimate(model: &Nmf, request: &Request) -> Cells {
    let components = model.components();
    let mut layers = vec![Layer::Counts(&model.facts)];
    for effects in request.measures.iter().map(|&measure| &model.measures[measure]) {
        layers.extend(effects.counts.as_ref().map(Layer::Counts));
        layers.push(Layer::Sums { effects, factors: effects.counts.as_ref().unwrap_or(&model.facts) });
    }
    let form = |effects: &Effects| Form { has_nulls: effects.counts.is_some(), link: effects.link };
    let columns =
        ValueColumns::new(request.measures.iter().copied(), &model.measures.iter().map(form).collect_vec());

    // Two axes of one class, which change nothing, stand in for those that a small request lacks.
    let identity = |(_, at): (usize, usize)| f64::from(columns.weight_of[at / components] == at / components);
    let identity = Array2::from_shape_fn((1, layers.len() * components), identity);
    let mut axes = vec![(None, identity); 2_usize.saturating_sub(request.axes.len())];
    let by_size = request.axes.iter().enumerate().sorted_by_key(|(_, axis)| axis.classes);
    axes.extend(by_size.map(|(column, axis)| (Some(column), pool(&layers, components, axis))));

    let walk =
        Walk { columns: &columns, components, axes: &axes, floor: request.floor.max(f64::MIN_POSITIVE) };
    let mut rows =
        Rows { codes: vec![Vec::new(); request.axes.len()], layers: vec![Vec::new(); layers.len()] };
    let weights = layers.iter().flat_map(|layer| (0..components).map(|m| layer.weight(m))).collect();
    walk.descend(Node { components: (0..components).collect(), weights }, &mut rows);

    columns.cells(request.shape(), rows.codes, rows.layers)
}

/// The answer so far.
struct Rows {
    codes: Vec<Vec<u32>>,
    layers: Vec<Vec<f64>>,
}

/// What is left of the model once the first axes have a class each.
struct Node {
    components: Vec<usize>,
    /// For each layer in turn, the weights of those components.
    weights: Vec<f64>,
}

struct Walk<'a> {
    columns: &'a ValueColumns,
    components: usize,
    /// Each axis's column in the answer, and its pooled factors. The largest come last.
    axes: &'a [(Option<usize>, Array2<f64>)],
    floor: f64,
}

impl Walk<'_> {
    /// Visits the classes of all axes but the last two. The stack is explicit, since there may be thousands.
    fn descend(&self, root: Node, rows: &mut Rows) {
        let leading = &self.axes[..self.axes.len() - 2];
        let mut stack = vec![(root, 0)];
        while let Some(depth) = stack.len().checked_sub(1) {
            let (node, next_class) = &mut stack[depth];
            if depth == leading.len() {
                self.multiply_last_axes(node, rows);
                for ((column, _), (_, next_class)) in leading.iter().zip(&stack) {
                    if let Some(column) = *column {
                        rows.codes[column].resize(rows.layers[0].len(), *next_class as u32 - 1);
                    }
                }
                stack.pop();
            } else if *next_class == leading[depth].1.nrows() {
                stack.pop();
            } else {
                let factors = row(&leading[depth].1, *next_class);
                *next_class += 1;
                if self.has_facts(node, factors) {
                    let child = self.child(node, factors);
                    stack.push((child, 0));
                }
            }
        }
    }

    fn has_facts(&self, node: &Node, factors: &[f64]) -> bool {
        let mut facts = 0.0;
        // Most classes that pass do so on the first, heaviest components.
        izip!(&node.components, &node.weights).any(|(&m, weight)| {
            facts += weight * factors[m];
            facts >= self.floor
        })
    }

    fn child(&self, node: &Node, factors: &[f64]) -> Node {
        let mut weights = Vec::with_capacity(node.weights.len());
        self.push_product(node, factors, &mut weights);
        let alive = weights[..node.components.len()].iter().map(|&facts| facts > 0.0).collect_vec();
        let mut keep = alive.iter().cycle();
        weights.retain(|_| keep.next() == Some(&true));
        Node {
            components: izip!(&node.components, alive).filter_map(|(&m, alive)| alive.then_some(m)).collect(),
            weights,
        }
    }

    /// Appends the node's weights times one class's factors.
    fn push_product(&self, node: &Node, factors: &[f64], product: &mut Vec<f64>) {
        let count = node.components.len();
        product.resize(product.len() + node.weights.len(), 0.0);
        let first = product.len() - node.weights.len();
        for (layer, sums) in product[first..].chunks_exact_mut(count.max(1)).enumerate() {
            for (left, right) in self.columns.products(layer) {
                let (weights, factors) = (&node.weights[left * count..], &factors[right * self.components..]);
                izip!(&mut *sums, weights, &node.components)
                    .for_each(|(sum, weight, &m)| *sum += weight * factors[m]);
            }
        }
    }

    fn multiply_last_axes(&self, node: &Node, rows: &mut Rows) {
        let [.., (left_column, left_factors), (right_column, right_factors)] = self.axes else { return };
        let classes = |factors: &Array2<f64>| {
            (0..factors.nrows() as u32)
                .filter(|&c| self.has_facts(node, row(factors, c as usize)))
                .collect_vec()
        };
        let (left_classes, right_classes) = (classes(left_factors), classes(right_factors));
        if left_classes.is_empty() || right_classes.is_empty() {
            return;
        }
        let (count, width) = (node.components.len(), node.weights.len());
        let mut right = Vec::with_capacity(right_classes.len() * width);
        for &class in &right_classes {
            for factors in row(right_factors, class as usize).chunks_exact(self.components) {
                right.extend(node.components.iter().map(|&m| factors[m]));
            }
        }
        let right = MatRef::from_row_major_slice(&right, right_classes.len(), width).transpose();

        let (mut left, mut tile, mut kept) = (Vec::new(), Vec::new(), Vec::new());
        for left_classes in left_classes.chunks((TILE / right_classes.len()).max(8)) {
            left.clear();
            for &class in left_classes {
                self.push_product(node, row(left_factors, class as usize), &mut left);
            }
            let left = MatRef::from_row_major_slice(&left, left_classes.len(), width);
            tile.resize(left_classes.len() * right_classes.len(), 0.0);
            for index in 0..rows.layers.len() {
                for ((l, r), accumulate) in self.columns.products(index).zip([Accum::Replace, Accum::Add]) {
                    let tile = MatMut::from_row_major_slice_mut(&mut tile, left.nrows(), right.ncols());
                    let (left, right) = (left.subcols(l * count, count), right.subrows(r * count, count));
                    matmul(tile, accumulate, left, right, 1.0, Par::Seq);
                }
                if index == 0 {
                    positions_at_least(&tile, self.floor, &mut kept);
                }
                rows.layers[index].extend(kept.iter().map(|&at| tile[at as usize]));
            }
            let columns = right_classes.len() as u32;
            if let Some(column) = *left_column {
                rows.codes[column].extend(kept.iter().map(|at| left_classes[(at / columns) as usize]));
            }
            if let Some(column) = *right_column {
                rows.codes[column].extend(kept.iter().map(|at| right_classes[(at % columns) as usize]));
            }
        }
    }
}

/// Has no branch, since which values pass is unpredictable.
fn positions_at_least(values: &[f64], floor: f64, positions: &mut Vec<u32>) {
    positions.resize(values.len(), 0);
    let mut count = 0;
    for (at, &value) in values.iter().enumerate() {
        positions[count] = at as u32;
        count += usize::from(value >= floor);
    }
    positions.truncate(count);
}
