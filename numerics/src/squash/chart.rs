//! Coordinates in which one region's sums are well scaled.

use std::f64::consts::PI;

use itertools::Itertools;
use pulp::{Arch, Simd, WithSimd};
use serde::{Deserialize, Serialize};

use super::basis::{Basis, Functions};
use super::rows::{Range, Rows};
use super::transform::Map;
use crate::base::simd::{LANES, dot, extremes};

/// What is to be matched: a basis, up to an order, of the transformed columns.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Space {
    pub basis: Basis,
    pub order: usize,
    pub maps: Vec<Map>,
    /// Each column's range over the whole table.
    pub ranges: Vec<Range>,
}

impl Space {
    pub fn columns(&self) -> usize {
        self.maps.len()
    }

    pub fn size(&self, columns: usize) -> usize {
        self.basis.size(columns, self.order)
    }
}

/// A column that varies. Its coordinate is `(transformed value - centre) / scale`.
#[derive(Debug, Clone)]
pub(super) struct Axis<'a> {
    pub column: usize,
    map: &'a Map,
    centre: f64,
    scale: f64,
    /// Radians per unit of the coordinate, at the lowest Fourier frequency.
    frequency: f64,
}

impl Axis<'_> {
    pub fn coordinate(&self, value: f64) -> f64 {
        (self.map.apply(value) - self.centre) / self.scale
    }

    pub fn value(&self, coordinate: f64) -> f64 {
        self.map.invert(self.centre + coordinate * self.scale)
    }
}

/// Some rows' coordinates, and the basis over the columns that vary among them.
pub(super) struct Chart<'a> {
    basis: Basis,
    pub axes: Vec<Axis<'a>>,
    pub functions: Functions,
    /// The range of every continuous column.
    pub ranges: Vec<Range>,
    /// For each axis, the coordinate of each row.
    pub coordinates: Vec<Vec<f64>>,
}

impl<'a> Chart<'a> {
    pub fn new(space: &'a Space, rows: &Rows) -> Self {
        Arch::new().dispatch(NewChart { space, rows })
    }

    /// The variables at some coordinates.
    ///
    /// Fourier's are sin(θ) and 1 − cos(θ), scaled so that they tend to x and x²/2 in a small region.
    pub fn variables(&self, coordinates: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
        let mut variables = Vec::with_capacity(self.axes.len());
        for (axis, coordinates) in self.axes.iter().zip(coordinates) {
            if self.basis == Basis::Fourier {
                let f = axis.frequency;
                let halves = coordinates.iter().map(|x| (x * f / 2.0).sin_cos());
                let (sines, cosines) = halves.map(|(s, c)| (2.0 * s * c / f, 2.0 * (s / f).powi(2))).unzip();
                variables.extend([sines, cosines]);
            } else {
                variables.push(coordinates);
            }
        }
        variables
    }

    /// The axis that `variable` depends on, and its derivative along it at each of `points` points.
    pub fn derivative(&self, variables: &[Vec<f64>], variable: usize, points: usize) -> (usize, Vec<f64>) {
        let axis = variable / self.basis.variables_per_column();
        let slopes = match self.basis {
            Basis::Fourier if variable.is_multiple_of(2) => {
                let squared = self.axes[axis].frequency.powi(2);
                variables[variable + 1].iter().map(|cosine| 1.0 - squared * cosine).collect()
            }
            Basis::Fourier => variables[variable - 1].clone(),
            _ => vec![1.0; points],
        };
        (axis, slopes)
    }

    /// The weighted sum of each function.
    pub fn sums(&self, coordinates: Vec<Vec<f64>>, weights: &[f64]) -> Vec<f64> {
        self.functions.sums(self.variables(coordinates), weights)
    }

    /// The most memory that [`Chart::values`] takes.
    pub fn bytes_of_values(&self, points: usize) -> usize {
        2 * self.functions.len() * points * size_of::<f64>()
    }

    /// For each function, its value at each of `points` points.
    pub fn values(&self, coordinates: Vec<Vec<f64>>, points: usize) -> Vec<Vec<f64>> {
        let blocks = points.next_multiple_of(LANES);
        let values = self.functions.block_sums(self.variables(coordinates), &vec![1.0; points], blocks);
        values.chunks_exact(blocks).map(|values| values[..points].to_vec()).collect()
    }
}

struct NewChart<'a, 'r> {
    space: &'a Space,
    rows: &'r Rows,
}

impl<'a> WithSimd for NewChart<'a, '_> {
    type Output = Chart<'a>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Chart<'a> {
        let Self { space, rows } = self;
        let total = rows.total_weight();
        let (mut axes, mut coordinates) = (Vec::new(), Vec::new());
        let mut ranges = vec![Range::EMPTY; space.columns()];
        for (column, map) in space.maps.iter().enumerate() {
            if rows.is_empty() || rows.row(0)[column].is_nan() {
                continue;
            }
            // With room for the padding of `Functions::block_sums`.
            let mut values = Vec::with_capacity(2 * rows.len());
            values.extend(rows.column(column));
            let (low, high) = extremes(simd, &values);
            ranges[column] = Range { low, high };
            let scale = map.apply(high) - map.apply(low);
            if !scale.is_normal() {
                continue;
            }
            if !matches!(map, Map::Identity) {
                values.iter_mut().for_each(|value| *value = map.apply(*value));
            }
            let centre = dot(simd, &values, &rows.weights) / total;
            axes.push(Axis { column, map, centre, scale, frequency: 0.0 });
            coordinates.push(values);
        }
        // Products of different columns are pooled in a lag's function, so they need one scale.
        let widest = axes.iter().map(|axis| axis.scale).fold(0.0, f64::max);
        for (axis, values) in axes.iter_mut().zip(&mut coordinates) {
            if space.basis == Basis::Lags {
                axis.scale = widest;
            }
            let Range { low, high } = space.ranges[axis.column];
            axis.frequency = PI * axis.scale / (axis.map.apply(high) - axis.map.apply(low));
            let (centre, factor) = (axis.centre, axis.scale.recip());
            for value in values {
                *value = (*value - centre) * factor;
            }
        }
        let columns = axes.iter().map(|axis| axis.column).collect_vec();
        let functions = Functions::new(space.basis, &columns, space.order);
        Chart { basis: space.basis, axes, functions, ranges, coordinates }
    }
}
